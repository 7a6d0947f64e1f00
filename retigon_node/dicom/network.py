"""pynetdicom, hardened: bounded reads, timeouts on every socket, and errors that name their cause."""

import select
import socket
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from queue import Queue
from typing import Any

from pydicom import uid
from pynetdicom import AE, Association, _config, evt
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.presentation import PresentationContext
from pynetdicom.transport import AssociationSocket

from retigon_node.errors import PeerError
from retigon_node.headers import MAX_OBJECT_BYTES
from retigon_node.settings.destinations import Destination
from retigon_node.tls import tls_context

PDU_BYTES = 2**18
CONNECT_SECONDS = 10
ANSWER_SECONDS = 20
SILENCE_SECONDS = 30
IDLE_SECONDS = 300
POLL_SECONDS = 0.001
TURN_SECONDS = 0.01

NATIVE = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
TRANSFER_SYNTAXES = (
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEGLSNearLossless,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.RLELossless,
    *NATIVE,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
)

_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False
_config.STORE_SEND_CHUNKED_DATASET = True  # A file then goes out byte for byte.
_config.VALIDATORS["AE"] = lambda title: (len(title) <= 16, "too long")  # Cameras pad titles with NULs.


def _await_item(queue: Queue[Any], seconds: float) -> None:
    with queue.not_empty:
        queue.not_empty.wait_for(lambda: queue.queue, seconds)
        queue.not_empty.notify()  # The wake-up may have been meant for a thread that will take the item.


class BoundedSocket(AssociationSocket):
    """Reads a PDU in few calls, and hangs up on a peer that sends more than one object's worth unanswered."""

    unanswered = 0
    overflowed = False

    @property
    def ready(self) -> bool:
        """In place of pynetdicom's sleep between polls, a listener waits for the side whose turn it is."""
        provider = self.assoc.dul
        if super().ready:
            return True
        if self.assoc.is_requestor or not provider.event_queue.empty():
            return False
        if not self.socket:
            time.sleep(POLL_SECONDS)
        elif self.unanswered and self.assoc.dimse.message is None:
            _await_item(provider.to_provider_queue, TURN_SECONDS)
        else:
            with suppress(OSError, ValueError):  # Closed meanwhile, which the next poll reports.
                select.select([self.socket], [], [], POLL_SECONDS)
        return False

    def recv(self, nr_bytes: int) -> bytearray:
        self.unanswered += nr_bytes
        limit = 1.01 * MAX_OBJECT_BYTES if self.assoc.is_established else 4 * PDU_BYTES
        if self.unanswered > limit or not self.socket:
            self.overflowed = self.assoc.is_established
            raise ConnectionAbortedError
        buffer, filled = bytearray(nr_bytes), 0
        while filled < nr_bytes and (count := self.socket.recv_into(memoryview(buffer)[filled:])):
            filled += count
            self._acknowledge()
        return buffer if filled == nr_bytes else buffer[:filled]

    def send(self, bytestream: bytes) -> None:
        self.unanswered = 0
        super().send(bytestream)

    def _acknowledge(self) -> None:
        """A peer that leaves Nagle's algorithm on would otherwise wait 40 ms for each delayed ACK."""
        if self.socket and hasattr(socket, "TCP_QUICKACK"):
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


class FairMessages(DIMSEServiceProvider):
    """Between two quick requests, pynetdicom's background thread can take the second one's answer.

    The sender then waits out its timeout. Here that thread gets nothing while a request is in flight.
    """

    def get_msg(self, block: bool = False) -> Any:
        if block:
            return super().get_msg(block)
        if self.message and self.assoc.is_acceptor:  # One is arriving, so do not go back to sleep.
            _await_item(self.msg_queue, TURN_SECONDS)
        with self.msg_queue.mutex:
            free = self.msg_queue.queue and self.assoc._reactor_checkpoint.is_set()
            return self.msg_queue.queue.popleft() if free else (None, None)


def _harden(event: evt.Event) -> None:
    connection = event.assoc.dul.socket
    assert connection and connection.socket
    # pynetdicom has no hook for choosing these classes.
    connection.__class__, event.assoc.dimse.__class__ = BoundedSocket, FairMessages
    if event.assoc.is_acceptor:
        event.assoc.dul._run_loop_delay = 0
    connection.socket.settimeout(SILENCE_SECONDS)
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


HARDEN = (evt.EVT_CONN_OPEN, _harden)


def application_entity(title: str) -> AE:
    entity = AE(title)
    entity.maximum_pdu_size = PDU_BYTES
    entity.connection_timeout = entity.acse_timeout = CONNECT_SECONDS
    entity.dimse_timeout = ANSWER_SECONDS
    entity.network_timeout = IDLE_SECONDS
    return entity


def _why_unreachable(destination: Destination) -> str:
    """pynetdicom only logs the socket's error, so find it again."""
    try:
        with socket.create_connection((destination.host, destination.port or 0), 2) as connection:
            if destination.tls:
                tls_context(destination.tls).wrap_socket(connection, server_hostname=destination.host).close()
    except OSError as error:
        return f"cannot be reached ({error.strerror or error})"
    return (
        "closed the connection or did not answer: check the port, and whether it expects TLS or a certificate"
    )


def associate(
    title: str,
    destination: Destination,
    contexts: Iterable[PresentationContext],
    handlers: Sequence[Any] = (),
    roles: Sequence[Any] = (),
) -> Association:
    """The result is not established if the peer accepted none of the contexts."""
    assert destination.host and destination.port and destination.ae_title
    peer = f"{destination.ae_title} at {destination.host}:{destination.port}"
    try:
        association = application_entity(title).associate(
            destination.host,
            destination.port,
            list(contexts),
            destination.ae_title,
            max_pdu=PDU_BYTES,
            ext_neg=list(roles),
            tls_args=(tls_context(destination.tls), destination.host) if destination.tls else None,
            evt_handlers=[HARDEN, *handlers],
        )
    except OSError as error:
        raise PeerError(f"{peer} cannot be reached ({error.strerror})") from error
    if association.is_rejected:
        reason = association.acceptor.primitive.reason_str if association.acceptor.primitive else "no reason"
        raise PeerError(f"{peer} rejected the association ({reason}): check that it knows {title}")
    if not association.is_established and not association.rejected_contexts:
        raise PeerError(f"{peer} {_why_unreachable(destination)}")
    return association


def unpadded(title: str) -> str:
    return title.strip("\0 ")


def caller_of(association: Association) -> str:
    request = association.requestor.primitive
    return f"{unpadded(request.calling_ae_title) if request else '?'}@{association.requestor.address}"

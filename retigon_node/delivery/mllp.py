"""Delivery of HL7 v2 messages by the minimal lower layer protocol."""

import re
import socket
import time
from collections.abc import Iterator, Sequence

import hl7

from retigon_node.delivery.transport import Answer, Fate
from retigon_node.errors import PeerError
from retigon_node.settings.destinations import Hl7Destination
from retigon_node.store.deliveries import Parcel
from retigon_node.tls import tls_context

START, END = b"\x0b", b"\x1c"
CONNECT_SECONDS, ANSWER_SECONDS = 10, 30
REFUSAL_SECONDS = 0.25
MAX_ANSWER_BYTES = 2**20
UNSUPPORTED = {"200", "201", "202", "203"}
"""Of table 0357: the message type, event, processing ID or version. Sending again cannot help."""
NO_PATIENT_ID = Answer(
    Fate.REFUSED, "the patient has no ID to file it by: give one with `retigon patients correct`"
)


def _value(message: hl7.Message, segment: str, field: int) -> str:
    try:
        return str(message.extract_field(segment, field_num=field))
    except KeyError, IndexError:
        return ""


def _judge(answer: hl7.Message) -> Answer:
    """By MSA-1 (HL7 v2.5.1, 2.9.2). Only codes are quoted, since an error's text may name the patient."""
    verdict, error = _value(answer, "MSA", 1), _value(answer, "ERR", 3)
    if verdict in ("AA", "CA"):
        return Answer(Fate.STORED)
    if verdict not in ("AE", "AR", "CE", "CR"):
        return Answer(Fate.UNKNOWN, "its acknowledgement has no known code")
    cause = f"it answered {verdict}" + (f", error {error}" if re.fullmatch(r"\d{1,3}", error) else "")
    may_pass = verdict in ("AR", "CE") and error not in UNSUPPORTED
    return Answer(Fate.BUSY if may_pass else Fate.REFUSED, f"{cause}: the receiver's log has the reason")


def _answers(connection: socket.socket) -> Iterator[hl7.Message]:
    """Until the peer hangs up, or has had its time."""
    received, deadline = b"", time.monotonic() + ANSWER_SECONDS
    while len(received) < MAX_ANSWER_BYTES and (left := deadline - time.monotonic()) > 0:
        connection.settimeout(left)
        if not (more := connection.recv(2**16)):
            return
        *frames, received = (received + more).split(END)
        for frame in frames:
            # The fields that are read are ASCII, whatever the rest is in. Some receivers end lines with LF.
            text = re.sub(r"[\r\n]+", "\r", frame.rpartition(START)[2].decode("ascii", "replace")).strip()
            if re.match(r"MSH[^\w\s]{5}", text) and len(set(text[3:8])) == 5:  # Five distinct delimiters.
                yield hl7.parse(text)


class Mllp:
    """The `Transport` to an HL7 receiver. Each message has a connection of its own, as receivers differ.

    Some hang up after an acknowledgement, and a message sent meanwhile would look lost.
    """

    def __init__(self, destination: Hl7Destination) -> None:
        self.destination = destination
        self.connection: socket.socket | None = None

    def _connect(self) -> socket.socket:
        host, port, tls = self.destination.host, self.destination.port, self.destination.tls
        context = tls and tls_context(tls)
        try:
            connection = socket.create_connection((host, port), CONNECT_SECONDS)
            return context.wrap_socket(connection, server_hostname=host) if context else connection
        except OSError as error:
            cause = error.strerror or type(error).__name__
            raise PeerError(f"{host}:{port} cannot be reached ({cause}): check host, port and tls") from error

    def open(self, parcels: Sequence[Parcel]) -> None:
        self.close()
        self.connection = self._connect()

    def probe(self) -> None:
        """HL7 has no echo, so this only connects."""
        self.close()
        with self._connect() as connection:
            # A receiver turns away an unlisted address, or a certificate under TLS 1.3, only after accepting.
            connection.settimeout(REFUSAL_SECONDS)
            try:
                if connection.recv(1):
                    return
            except TimeoutError:
                return
            except OSError:
                pass
        peer = f"{self.destination.host}:{self.destination.port}"
        raise PeerError(f"{peer} hangs up at once: check that it admits this node's address and certificate")

    def send(self, parcel: Parcel, data: bytes) -> Answer:
        message = hl7.parse(b"\r".join(data.split(b"\r", 2)[:2]))
        if not _value(message, "PID", 3):
            return NO_PATIENT_ID
        connection, self.connection = self.connection or self._connect(), None
        try:
            with connection:
                connection.settimeout(ANSWER_SECONDS)
                with connection.makefile("wb") as stream:  # Unlike sendall's, its timeout measures silence.
                    stream.write(START + data + END + b"\r")
                for answer in _answers(connection):
                    if _value(answer, "MSA", 2) == _value(message, "MSH", 10):
                        return _judge(answer)
        except OSError as error:
            return Answer(Fate.UNKNOWN, f"no acknowledgement of this message ({type(error).__name__})")
        return Answer(Fate.UNKNOWN, "no acknowledgement of this message")

    def close(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None

"""All that reaches into pynetdicom's internals. `tests/test_internals.py` fails if they change.

pynetdicom keeps the state machine, the negotiation and every service but one. Three things are replaced:
its two threads wait where they would poll; reads are bounded, and a fault keeps its cause; and C-STORE goes
straight between the socket and its handler, without seven copies and two changes of thread.
"""

import io
import select
import socket
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty
from typing import Any, cast

from pynetdicom import Association, _config, evt
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dul import DULServiceProvider
from pynetdicom.pdu_primitives import P_DATA

from retigon_node.dicom import wire
from retigon_node.dicom.encode import file_start
from retigon_node.dicom.wire import Command, ProtocolError, Wire
from retigon_node.headers import MAX_OBJECT_BYTES, TOO_LARGE

SILENCE_SECONDS = 30
LOOK_UP_SECONDS = 0.25
"""How often a waiting thread looks at its timers."""
MAX_MESSAGE_BYTES = 2**20
"""For all but C-STORE."""

# The states, events and actions of PS3.8 9.2.
IDLE, CONNECTING, ESTABLISHED, CLOSING = "Sta1", "Sta4", "Sta6", "Sta13"
LOCAL_ABORT, CLOSED, INVALID_PDU = "Evt15", "Evt17", "Evt19"
ASSOCIATE_RQ, TLS_HANDSHAKE = 1, 0x16

StoreHandler = Callable[[bytes], tuple[int, str]]
"""From a DICOM file's bytes to a status and its comment."""


def configure() -> None:
    """pynetdicom's settings are global, so they are set when an application entity is made, not on import."""
    _config.LOG_HANDLER_LEVEL = "none"
    _config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False
    _config.VALIDATORS["AE"] = lambda title: (len(title) <= 16, "too long")  # Cameras pad titles with NULs.


@dataclass
class _Arriving:
    context_id: int
    request: Command
    file: io.BytesIO = field(default_factory=io.BytesIO)


def _why_undecodable(pdu: bytes) -> str:
    if pdu[0] != ASSOCIATE_RQ:
        return f"it sent a malformed PDU of type {pdu[0]}"
    for name, title in (("calling", pdu[26:42]), ("called", pdu[10:26])):
        if not title.strip() or not title.isascii():
            return f"its {name} AE title is empty or not ASCII"
    return "its association request is malformed, or has a UID of over 64 characters"


class _Provider(DULServiceProvider):
    """The thread that owns the socket."""

    def take_over(self, connection: socket.socket) -> None:
        self.wire, self.socket_lock = Wire(connection, SILENCE_SECONDS), threading.RLock()
        self.on_store: StoreHandler | None = None
        self.fault: str | None = None
        """Empty once the node has chosen to end the association."""
        self.arriving: _Arriving | None = None
        self.command, self.message_bytes, self.last_message_id = bytearray(), 0, 0
        self.stirred = threading.Event()
        """Set when the association's thread may have something to do."""
        self.bell, self.ringer = socket.socketpair()
        self.poller = select.poll()
        for end in (self.bell, self.ringer):
            end.setblocking(False)
            weakref.finalize(self, end.close)
        for source in (connection, self.bell):
            self.poller.register(source, select.POLLIN)

    def note_fault(self, cause: str) -> None:
        self.fault = self.fault or cause

    def send_pdu(self, primitive: Any) -> None:
        super().send_pdu(primitive)
        with suppress(OSError):  # It is ringing already, or the association is over.
            self.ringer.send(b"!")

    def _send(self, pdu: Any) -> None:
        with self.socket_lock:
            super()._send(pdu)
        self.wire.last_progress = time.monotonic()

    def idle_timer_expired(self) -> bool:
        """pynetdicom's timer follows the wall clock, and does not count sending."""
        if expired := self.wire.silent_for > (self.network_timeout or float("inf")):
            self.fault = self.fault or ("it fell silent in the middle of an object" if self.arriving else "")
        return expired

    def _process_recv_primitive(self) -> bool:
        """Not after an abort, nor behind an event that may be one: the state machine would raise."""
        may_send = self.event_queue.empty() and self.state_machine.current_state != CLOSING
        return may_send and super()._process_recv_primitive()

    def _is_transport_event(self) -> bool:
        if self.state_machine.current_state in (IDLE, CONNECTING, CLOSING):
            return super()._is_transport_event()
        while self.event_queue.empty() and not self._kill_thread and not self._process_recv_primitive():
            if not self.wire.has_unread:
                ready = [source for source, _ in self.poller.poll(1000 * LOOK_UP_SECONDS)]
                if not ready:
                    break
                if self.bell.fileno() in ready:
                    self.bell.recv(2**16)
                    continue
                with self.socket_lock:
                    if not self.wire.take_waiting():
                        continue
            self._read_pdu_data()
        return False

    def _read_pdu(self) -> tuple[memoryview, memoryview]:
        start = self.wire.read(6)
        kind, length = start[0], int.from_bytes(start[2:])
        if kind == TLS_HANDSHAKE:
            raise ProtocolError("it speaks TLS, which is not set up on this side")
        if not 1 <= kind <= 7:
            raise ProtocolError("it sent something other than DICOM")
        may_hold_object = kind == wire.P_DATA and self.on_store and self.assoc.is_established
        if length > (MAX_OBJECT_BYTES if may_hold_object else 0) + MAX_MESSAGE_BYTES:
            raise ProtocolError(TOO_LARGE if may_hold_object else "it sent a PDU of over 1 MiB")
        self.within_pdu = True
        return start, self.wire.read(length)

    def _read_pdu_data(self) -> None:
        self.within_pdu = False
        try:
            with self.socket_lock:
                start, body = self._read_pdu()
            if start[0] == wire.P_DATA and self.state_machine.current_state == ESTABLISHED:
                for fragment in wire.fragments(body):
                    self._take_fragment(*fragment)
            else:
                self._pass_on_pdu(b"".join((start, body)))
        except TimeoutError:
            self.note_fault(f"it was silent for {SILENCE_SECONDS} s in the middle of a message")
            self.event_queue.put(CLOSED)
        except EOFError, OSError:
            if self.within_pdu or self.wire.unread:
                self.note_fault("the connection ended in the middle of a message")
            self.event_queue.put(CLOSED)
        except Exception as error:  # The protocol boundary.
            self.note_fault(str(error) if isinstance(error, ProtocolError) else "it sent a malformed message")
            self.event_queue.put(INVALID_PDU)

    def _pass_on_pdu(self, pdu: bytes) -> None:
        try:
            decoded, event = self._decode_pdu(bytearray(pdu))
            if pdu[0] == ASSOCIATE_RQ:
                decoded.to_primitive()  # If this failed in the state machine, the thread would just end.
        except Exception as error:
            raise ProtocolError(_why_undecodable(pdu)) from error
        self._recv_pdu.put(decoded)
        self.event_queue.put(event)

    def _pass_on_fragment(self, context_id: int, control: int, fragment: bytearray | memoryview) -> None:
        primitive = P_DATA()
        primitive.presentation_data_value_list.append((context_id, bytes([control]) + fragment))
        self.assoc.dimse.receive_primitive(primitive)
        if self.assoc.dimse.message is None:
            self.message_bytes = 0
            self.stirred.set()

    def _take_fragment(self, context_id: int, control: int, fragment: memoryview) -> None:
        if self.arriving:
            self._take_object(self.arriving, context_id, control, fragment)
            return
        self.message_bytes += len(fragment) + 6
        if self.message_bytes > MAX_MESSAGE_BYTES:
            raise ProtocolError("it sent a message of over 1 MiB that is no C-STORE")
        if not control & wire.COMMAND:
            self._pass_on_fragment(context_id, control, fragment)
            return
        self.command += fragment
        if control & wire.LAST:
            command, self.command = self.command, bytearray()
            self._take_command(context_id, command)

    def _take_command(self, context_id: int, data: bytearray) -> None:
        command = wire.read_command(data)
        kind = command.get(wire.COMMAND_FIELD)
        if kind == wire.STORE_RESPONSE and self.last_message_id:
            self.message_bytes = 0
            self.assoc.dimse.msg_queue.put((context_id, cast(Any, command)))
        elif kind == wire.STORE_REQUEST and self.on_store:
            self.message_bytes = 0
            if not (context := self.assoc._accepted_cx.get(context_id)):
                raise ProtocolError("it sent an object in a presentation context that was not accepted")
            if command.get(wire.DATA_SET_TYPE) == wire.NO_DATA_SET:
                raise ProtocolError("it sent a C-STORE without an object")
            names = (
                command.get(uid, b"")[:64].decode("latin_1") for uid in (wire.SOP_CLASS, wire.SOP_INSTANCE)
            )
            sop_class, sop_instance = (name.rstrip("\0 ") for name in names)
            self.arriving = _Arriving(context_id, command)
            self.arriving.file.write(file_start(sop_class, sop_instance, context.transfer_syntax[0]))
        else:
            self._pass_on_fragment(context_id, wire.COMMAND | wire.LAST, data)

    def _take_object(self, arriving: _Arriving, context_id: int, control: int, fragment: memoryview) -> None:
        if control & wire.COMMAND or context_id != arriving.context_id:
            raise ProtocolError("it began another message in the middle of an object")
        if arriving.file.tell() + len(fragment) > MAX_OBJECT_BYTES:
            raise ProtocolError(TOO_LARGE)
        arriving.file.write(fragment)
        if control & wire.LAST:
            assert self.on_store
            self.arriving = None
            status, comment = self.on_store(arriving.file.getvalue())
            self.send_message(context_id, wire.store_response(arriving.request, status, comment))

    def send_message(self, context_id: int, command: bytes, data: bytes | memoryview = b"") -> None:
        with self.socket_lock:
            self.wire.send_message(context_id, self.assoc.dimse.maximum_pdu_size, command, data)


class _Messages(DIMSEServiceProvider):
    def get_msg(self, block: bool = False) -> Any:
        return self._answer() if block else self._request()

    def _answer(self) -> Any:
        """For whoever made a request. The time limit is on silence, as a C-GET's objects come meanwhile."""
        patience, wire = self.dimse_timeout or float("inf"), _provider(self.assoc).wire
        asked = time.monotonic()
        while (left := patience - min(wire.silent_for, time.monotonic() - asked)) > 0:
            with suppress(Empty):
                return self.msg_queue.get(timeout=min(left, LOOK_UP_SECONDS))
            if not self.dul.is_alive():
                break
        return None, None

    def _request(self) -> Any:
        """For the association's thread, which gets nothing while a request is in flight.

        Between two quick requests it could take the second one's answer, and the sender would time out.
        """
        association, stirred = self.assoc, _provider(self.assoc).stirred
        if self.msg_queue.empty():
            association._is_paused = True
            stirred.wait(LOOK_UP_SECONDS)
            stirred.clear()
            association._reactor_checkpoint.wait()
            association._is_paused = False
        with self.msg_queue.mutex:
            free = self.msg_queue.queue and association._reactor_checkpoint.is_set()
            context_id, message = self.msg_queue.queue.popleft() if free else (None, None)
        return (None, None) if isinstance(message, dict) else (context_id, message)


def _provider(association: Association) -> _Provider:
    return cast(_Provider, association.dul)


def _after_transition(event: evt.Event) -> None:
    provider, change = _provider(event.assoc), cast(Any, event)
    if change.action in ("AA-1", "AA-8") and change.fsm_event != LOCAL_ABORT:
        provider.note_fault("it sent a message that is invalid, or out of turn")
    elif change.action == "AE-6" and change.next_state == CLOSING:
        provider.note_fault("it asked for another version of the DICOM protocol")
    elif change.fsm_event == LOCAL_ABORT and provider.fault is None:
        provider.note_fault("the node aborted, as it could not serve a request")
    if change.next_state == IDLE:
        provider.bell.close()
        provider.ringer.close()
        if event.assoc.is_acceptor and not event.assoc.requestor.primitive:
            provider.to_user_queue.put(cast(Any, None))  # Or it would keep its place, waiting for a request.
        if provider.arriving:  # Or its memory would wait for the garbage collector.
            provider.arriving.file.close()
    provider.stirred.set()


def _harden(event: evt.Event) -> None:
    association = event.assoc
    assert association.dul.socket and association.dul.socket.socket
    # pynetdicom has no hook for choosing these classes.
    _Provider.take_over(_provider(association), association.dul.socket.socket)
    association.dul.__class__, association.dimse.__class__ = _Provider, _Messages
    association.bind(evt.EVT_FSM_TRANSITION, _after_transition)


HARDEN = (evt.EVT_CONN_OPEN, _harden)
"""The handler that puts all this in place. The functions below need an association that had it."""


def take_objects(association: Association, handler: StoreHandler) -> None:
    """Give each C-STORE to the handler, in place of pynetdicom's event."""
    _provider(association).on_store = handler


def fault_of(association: Association) -> str | None:
    """What went wrong with an association that has ended, if anything did."""
    provider = _provider(association)
    return provider.fault or (provider.arriving and "it stopped in the middle of an object") or None


def abort(association: Association) -> None:
    """End an association for the node's own reasons, which are no fault."""
    provider = _provider(association)
    provider.fault, provider.arriving = "", None
    association.abort()


def store(
    association: Association, context_id: int, sop_class: str, sop_instance: str, data: bytes | memoryview
) -> int | None:
    """Send an encoded data set by C-STORE. The status; or None, with the association aborted."""
    provider = _provider(association)
    provider.last_message_id = message_id = provider.last_message_id % 0xFFFF + 1
    association._reactor_checkpoint.clear()
    try:
        provider.send_message(context_id, wire.store_request(message_id, sop_class, sop_instance), data)
        _, answer = association.dimse.get_msg(block=True)
    except OSError:
        answer = None
    finally:
        association._reactor_checkpoint.set()
    is_ours = (
        isinstance(answer, dict) and int.from_bytes(answer.get(wire.ANSWERS_ID, b""), "little") == message_id
    )
    if is_ours and len(status := cast(Command, answer).get(wire.STATUS, b"")) == 2:
        return int.from_bytes(status, "little")
    with suppress(OSError):  # A peer that has stopped reading would not take an A-ABORT either.
        provider.wire.socket.shutdown(socket.SHUT_RDWR)
    association.kill()
    return None

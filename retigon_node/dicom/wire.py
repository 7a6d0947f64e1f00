"""PDUs on a socket (PS3.8 9.3), and C-STORE's two commands (PS3.7 9.3.1). Every wait measures silence."""

import socket
import ssl
import struct
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

P_DATA = 4
COMMAND, LAST = 1, 2
"""The bits of a fragment's control byte."""
READ_BYTES = 2**18
UNSENT_BYTES = 2**17
TCP_NOTSENT_LOWAT = 25  # Linux's number. A Python that was built on an old system has no name for it.

SOP_CLASS, COMMAND_FIELD, MESSAGE_ID, ANSWERS_ID = 0x0002, 0x0100, 0x0110, 0x0120
PRIORITY, DATA_SET_TYPE, STATUS, COMMENT, SOP_INSTANCE = 0x0700, 0x0800, 0x0900, 0x0902, 0x1000
STORE_REQUEST, STORE_RESPONSE, NO_DATA_SET = b"\x01\x00", b"\x01\x80", b"\x01\x01"

Command = Mapping[int, bytes]
"""A command set's values, by their element numbers in group 0."""


class ProtocolError(Exception):
    """The peer sent what cannot be taken. The message quotes none of it."""


def socket_options() -> list[tuple[int, int, int]]:
    """No waiting to fill a packet; and little queued, or the wait for an answer would include the upload."""
    return [
        (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
        (socket.IPPROTO_TCP, TCP_NOTSENT_LOWAT, UNSENT_BYTES),
    ]


def read_command(data: bytes | bytearray) -> Command:
    command, at = {}, 0
    while at + 8 <= len(data):
        _, number, length = struct.unpack_from("<HHI", data, at)
        command[number] = bytes(data[at + 8 : at + 8 + length])
        at += 8 + length
    return command


def _command(values: Command) -> bytes:
    def element(number: int, value: bytes) -> bytes:
        value += (b" " if number == COMMENT else b"\0") if len(value) % 2 else b""
        return struct.pack("<HHI", 0, number, len(value)) + value

    data = b"".join(element(number, values[number]) for number in sorted(values))
    return element(0, len(data).to_bytes(4, "little")) + data


def store_request(message_id: int, sop_class: str, sop_instance: str) -> bytes:
    return _command(
        {
            SOP_CLASS: sop_class.encode(),
            COMMAND_FIELD: STORE_REQUEST,
            MESSAGE_ID: message_id.to_bytes(2, "little"),
            PRIORITY: bytes(2),
            DATA_SET_TYPE: b"\x01\x00",
            SOP_INSTANCE: sop_instance.encode(),
        }
    )


def store_response(request: Command, status: int, comment: str) -> bytes:
    values = {
        SOP_CLASS: request.get(SOP_CLASS, b"")[:64],
        COMMAND_FIELD: STORE_RESPONSE,
        ANSWERS_ID: request.get(MESSAGE_ID, bytes(2))[:2],
        DATA_SET_TYPE: NO_DATA_SET,
        STATUS: status.to_bytes(2, "little"),
        SOP_INSTANCE: request.get(SOP_INSTANCE, b"")[:64],
    }
    return _command(values | {COMMENT: comment.encode("ascii", "replace")[:64]} if comment else values)


def fragments(body: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """Each context ID, control byte and fragment in the body of a P-DATA-TF."""
    while body:
        length = int.from_bytes(body[:4])
        if not 2 <= length <= len(body) - 4:
            raise ProtocolError("it sent a malformed P-DATA")
        yield body[4], body[5], body[6 : 4 + length]
        body = body[4 + length :]


class Wire:
    def __init__(self, connection: socket.socket, silence: float) -> None:
        self.socket, self.unread, self.last_progress = connection, memoryview(b""), time.monotonic()
        connection.settimeout(silence)
        for option in socket_options():
            connection.setsockopt(*option)

    @property
    def silent_for(self) -> float:
        return time.monotonic() - self.last_progress

    @property
    def has_unread(self) -> bool:
        return bool(self.unread) or (isinstance(self.socket, ssl.SSLSocket) and self.socket.pending() > 0)

    def take_waiting(self) -> bool:
        """Of a readable socket: false if all that came was TLS's own, such as a session ticket."""
        if not isinstance(self.socket, ssl.SSLSocket):
            return True
        silence = self.socket.gettimeout()
        try:
            self.socket.setblocking(False)
            self.unread = memoryview(self.socket.recv(READ_BYTES))
        except ssl.SSLWantReadError, ssl.SSLWantWriteError:
            return False
        except OSError:
            pass  # The next read meets it again.
        finally:
            with suppress(OSError):
                self.socket.settimeout(silence)
        return True

    def read(self, count: int) -> memoryview:
        """Exactly so many bytes, in few calls, each of which gives up the interpreter to other threads."""
        if len(self.unread) < count:
            pieces: list[bytes | memoryview] = [self.unread] if self.unread else []
            held = len(self.unread)
            while held < count:
                if not (piece := self.socket.recv(READ_BYTES)):
                    self.unread = memoryview(b"".join(pieces))
                    raise EOFError
                pieces.append(piece)
                held, self.last_progress = held + len(piece), time.monotonic()
                if len(piece) < READ_BYTES:
                    # A peer that leaves Nagle's algorithm on would wait 40 ms for each delayed ACK.
                    self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            self.unread = memoryview(b"".join(pieces))
        data, self.unread = self.unread[:count], self.unread[count:]
        return data

    def _send(self, data: bytes | bytearray) -> None:
        """Not by `sendall`, whose timeout covers the whole."""
        left = memoryview(data)
        while left:
            # A TLS socket writes all that it is given under one timeout.
            left = left[self.socket.send(left[: 2**14] if isinstance(self.socket, ssl.SSLSocket) else left) :]
            self.last_progress = time.monotonic()

    def send_message(
        self, context_id: int, max_pdu: int, command: bytes, data: bytes | memoryview = b""
    ) -> None:
        """`max_pdu` is the peer's; 0 for no limit."""
        room, waiting = max(2, (min(max_pdu or READ_BYTES, READ_BYTES) - 6) // 2 * 2), bytearray()
        for kind, whole in ((COMMAND, memoryview(command)), (0, memoryview(data))):
            for at in range(0, len(whole), room):
                fragment, control = whole[at : at + room], kind | (LAST if at + room >= len(whole) else 0)
                waiting += struct.pack(
                    ">BxIIBB", P_DATA, len(fragment) + 6, len(fragment) + 2, context_id, control
                )
                waiting += fragment
                if len(waiting) >= READ_BYTES:
                    self._send(waiting)
                    waiting = bytearray()
        self._send(waiting)

"""A network link that is slow, or stalls."""

import math
import socket
import threading
from contextlib import suppress

from tests.rig.basics import LOOPBACK, free_port


class Link:
    """A proxy to a port on loopback. Of each caller it passes on `bytes_a_second`, up to `stall_after`."""

    def __init__(self, target, bytes_a_second=math.inf, stall_after=math.inf):
        self.target, self.bytes_a_second, self.stall_after = target, bytes_a_second, stall_after
        self.port, self.over = free_port(), threading.Event()

    def start(self):
        self.server = socket.create_server((LOOPBACK, self.port))
        self.server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)  # So that the caller feels it.
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._connect, args=[self.server.accept()[0]], daemon=True).start()

    def _connect(self, caller):
        with caller, suppress(OSError), socket.create_connection((LOOPBACK, self.target)) as callee:
            (back := threading.Thread(target=self._pump, args=(callee, caller), daemon=True)).start()
            self._pump(caller, callee, is_slow=True)
            back.join()

    def _pump(self, source, target, is_slow=False):
        passed = 0
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(2**14):
                target.sendall(data)
                passed += len(data)
                pause = len(data) / self.bytes_a_second if passed < self.stall_after else None
                if is_slow and self.over.wait(pause):
                    break
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def stop(self):
        self.over.set()
        self.server.shutdown(socket.SHUT_RDWR)
        self.server.close()

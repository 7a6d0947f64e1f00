"""A network link that is slow, or stalls."""

import socket
import threading
from contextlib import suppress

from tests.rig.basics import LOOPBACK, free_port


def slow_link(stack, port, bytes_a_second, stall_after=float("inf")):
    """The port of a one-connection proxy that passes on the caller's bytes at this rate."""
    server, over = stack.enter_context(socket.create_server((LOOPBACK, free_port()))), threading.Event()
    server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    stack.callback(over.set)

    def pump(source, target, rate, limit):
        with suppress(OSError):
            while data := source.recv(2**15):
                target.sendall(data)
                limit -= len(data)
                if over.wait(len(data) / rate if limit > 0 else None):
                    break
            target.shutdown(socket.SHUT_WR)

    def serve():
        with server.accept()[0] as caller, socket.create_connection((LOOPBACK, port)) as callee:
            back = threading.Thread(target=pump, args=(callee, caller, 1e12, float("inf")), daemon=True)
            back.start()
            pump(caller, callee, bytes_a_second, stall_after)
            back.join()

    threading.Thread(target=serve, daemon=True).start()
    return server.getsockname()[1]

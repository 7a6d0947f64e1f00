"""pynetdicom's server, made to keep serving while some peers connect and then say nothing."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from socketserver import BaseServer
from typing import Any

from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from retigon_node.dicom.network import CONNECT_SECONDS

MAX_ASSOCIATIONS = 64
MAX_OPENING = 256


class Server(ThreadedAssociationServer):
    daemon_threads = True
    request_queue_size = MAX_OPENING

    def __init__(self, *arguments: Any, handshake_failed: Callable[[str, str], None], **options: Any) -> None:
        self.handshake_failed = handshake_failed
        self.opening = threading.BoundedSemaphore(MAX_OPENING)
        options["request_handler"] = Opening
        super().__init__(*arguments, **options)

    def get_request(self) -> tuple[socket.socket, tuple[str, int]]:
        """Without the TLS handshake, which would block every other caller."""
        assert self.socket
        return self.socket.accept()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self.opening.acquire(blocking=False)

    def service_actions(self) -> None:
        """pynetdicom would collect garbage here, stalling a busy listener; Python does it anyway."""

    def shutdown(self) -> None:
        BaseServer.shutdown(self)
        self.server_close()


class Opening(RequestHandler):
    """A connection takes an association's place, and its two polling threads, only once it speaks."""

    server: Server

    def handle(self) -> None:
        spoke = False
        try:
            with suppress(OSError):
                self.request.settimeout(CONNECT_SECONDS)
                spoke = bool(self.request.recv(1, socket.MSG_PEEK))
            if spoke and self.server.ssl_context:
                self.request = self.server.ssl_context.wrap_socket(self.request, server_side=True)
        except OSError as error:
            spoke = False
            self.server.handshake_failed(
                self.client_address[0], getattr(error, "reason", None) or "no answer"
            )
        finally:
            self.server.opening.release()
        if spoke:
            super().handle()
        else:
            self.request.close()

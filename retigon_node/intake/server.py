"""pynetdicom's server, made to keep serving while some peers connect and then say nothing."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from socketserver import BaseServer
from typing import Any

from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from retigon_node.dicom.network import CONNECT_SECONDS
from retigon_node.log import log

MAX_ASSOCIATIONS = 64
MAX_OPENING = 256


class Server(ThreadedAssociationServer):
    daemon_threads = True
    request_queue_size = MAX_OPENING

    def __init__(self, *arguments: Any, refused: Callable[[str, str], None], **options: Any) -> None:
        self.refused = refused
        """Takes a caller's address and the cause."""
        self.last_crowded = float("-inf")
        self.opening = threading.BoundedSemaphore(MAX_OPENING)
        options["request_handler"] = Opening
        super().__init__(*arguments, **options)

    def get_request(self) -> tuple[socket.socket, tuple[str, int]]:
        """Without the TLS handshake, which would block every other caller."""
        assert self.socket
        return self.socket.accept()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if self.opening.acquire(blocking=False):
            return True
        if time.monotonic() - self.last_crowded > CONNECT_SECONDS:  # Recording it must not hold up callers.
            self.last_crowded = time.monotonic()
            cause = f"{MAX_OPENING} connections are open that have not yet spoken"
            threading.Thread(target=self.refused, args=(client_address[0], cause), daemon=True).start()
        return False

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
            cause = getattr(error, "reason", None) or "no answer"
            self.server.refused(
                self.client_address[0], f"the TLS handshake failed ({cause}): see listener.tls"
            )
        finally:
            self.server.opening.release()
        if spoke:
            super().handle()
        else:
            log.debug("closed_without_a_request", peer=self.client_address[0])
            self.request.close()

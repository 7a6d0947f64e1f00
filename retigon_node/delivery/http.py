"""The HTTP client of a destination. It calls no other host: it uses no proxy, and follows no redirect."""

import io
from dataclasses import dataclass
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from retigon_node.dicom.wire import socket_options
from retigon_node.settings.fields import ClientTls

SILENCE_SECONDS = 20
MAX_ANSWER_BYTES = 2**23


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    media_type: str

    @property
    def ok(self) -> bool:
        return self.status < 300


class NoReplyError(Exception):
    def __init__(self, error: BaseException, *, may_have_arrived: bool) -> None:
        while inner := error.__cause__ or error.__context__:  # The socket's own, from under the libraries'.
            error = inner
        super().__init__(getattr(error, "strerror", None) or "no answer")
        self.may_have_arrived = may_have_arrived


class _Adapter(HTTPAdapter):
    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, **options, socket_options=socket_options())


class Client:
    def __init__(self, tls: ClientTls | None) -> None:
        self.session = requests.Session()
        self.session.trust_env = False
        for scheme in ("http://", "https://"):
            self.session.mount(scheme, _Adapter())
        if tls and tls.ca:
            self.session.verify = str(tls.ca)
        if tls and tls.certificate:
            self.session.cert = str(tls.certificate), str(tls.key or tls.certificate)

    def request(self, url: str, body: bytes | None = None, **options: Any) -> Reply:
        """A POST of `body`, or else a GET. Raises `NoReplyError`."""
        # From a stream, the body goes in blocks that each have their own timeout.
        stream, answer = None if body is None else io.BytesIO(body), bytearray()
        options |= {"timeout": SILENCE_SECONDS, "allow_redirects": False, "stream": True, "data": stream}
        try:
            with self.session.request("POST" if stream else "GET", url, **options) as response:
                for piece in response.iter_content(MAX_ANSWER_BYTES):
                    answer += piece
                    if len(answer) > MAX_ANSWER_BYTES:
                        break
        except OSError as error:
            raise NoReplyError(error, may_have_arrived=bool(stream and stream.tell())) from error
        return Reply(response.status_code, bytes(answer), response.headers.get("Content-Type", ""))

    def close(self) -> None:
        self.session.close()

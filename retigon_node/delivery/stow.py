"""Delivery by STOW-RS (PS3.18 10.5). An object goes as the bytes that are stored."""

import io
import secrets
from collections.abc import Sequence
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from retigon_node.delivery.transport import Answer, Fate, answer_to
from retigon_node.dicom.build import new_uid
from retigon_node.dicom.network import ANSWER_SECONDS
from retigon_node.dicom.receipt import JSON, XML, read_receipt
from retigon_node.dicom.wire import socket_options
from retigon_node.errors import PeerError
from retigon_node.log import log
from retigon_node.settings.destinations import StowDestination
from retigon_node.store.deliveries import Parcel

MAX_RECEIPT_BYTES = 2**20
OBJECT_REFUSED = {400, 409, 413, 415, 422}
TRY_LATER = {408, 429, 503, 507}
NO_ARCHIVE_BEHIND = {502, 503, 504}
ONLY_STORES = {405, 501}
ALREADY_STORED = {0x0111, 0xB00E}
"""The standard's duplicate instance, and Azure's."""


class _Adapter(HTTPAdapter):
    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, **options, socket_options=socket_options())


def _cause(error: BaseException) -> str:
    """The socket's own error, from under those of requests and urllib3."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or "no answer"


def _answer_to_failure(reason: int) -> Answer:
    if reason in ALREADY_STORED:
        return Answer(Fate.STORED)
    answer = answer_to(reason)
    # Among the failures, a code from the range of warnings, such as Azure's B00F, is still a failure.
    return Answer(Fate.REFUSED, f"refused with status {reason:04X}") if answer.fate is Fate.STORED else answer


class Stow:
    """The `Transport` to a destination that has a URL. It calls no other host: no proxy, and no redirect."""

    def __init__(self, destination: StowDestination) -> None:
        self.url, self.session = destination.url.rstrip("/"), requests.Session()
        self.in_doubt = False
        """Whether the last failure may have been the archive's and not the object's."""
        self.session.trust_env = False
        for scheme in ("http://", "https://"):
            self.session.mount(scheme, _Adapter())
        self.session.headers["Accept"] = f"{JSON}, {XML};q=0.5"
        if tls := destination.tls:
            self.session.verify = str(tls.ca) if tls.ca else True
            self.session.cert = (
                (str(tls.certificate), str(tls.key or tls.certificate)) if tls.certificate else None
            )
        if destination.authorization:
            self.session.headers["Authorization"] = destination.authorization.get_secret_value()

    def _unusable(self, cause: str) -> PeerError:
        return PeerError(f"{self.url} cannot be used ({cause}): check url, authorization and tls")

    def _request(self, method: str, **options: Any) -> tuple[int, bytes, str]:
        """The status, the body and its media type. The timeout is for each read and write, not the whole."""
        options |= {"timeout": ANSWER_SECONDS, "allow_redirects": False, "stream": True}
        body = b""
        with self.session.request(method, f"{self.url}/studies", **options) as response:
            for piece in response.iter_content(MAX_RECEIPT_BYTES):
                if len(body := body + piece) > MAX_RECEIPT_BYTES:
                    break
        return response.status_code, body, response.headers.get("Content-Type", "")

    def _search(self) -> int:
        """Ask for a study that does not exist, which stores nothing and discloses nothing."""
        try:
            return self._request("GET", params={"StudyInstanceUID": new_uid()}, headers={"Accept": JSON})[0]
        except OSError as error:
            raise self._unusable(_cause(error)) from error

    def probe(self) -> None:
        if (status := self._search()) >= 300 and status not in ONLY_STORES:
            raise self._unusable(f"HTTP {status}")

    def open(self, parcels: Sequence[Parcel]) -> None:
        """HTTP connects when it sends. But an outage must not be counted against one object after another."""
        if self.in_doubt and (status := self._search()) in NO_ARCHIVE_BEHIND:
            raise self._unusable(f"HTTP {status}")
        self.in_doubt = False

    def send(self, parcel: Parcel, data: bytes) -> Answer:
        boundary = secrets.token_hex(16)
        start = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        # From a stream, the body goes in blocks that each have their own timeout.
        body = io.BytesIO(b"".join((start, data, f"\r\n--{boundary}--\r\n".encode())))
        kind = f'multipart/related; type="application/dicom"; boundary={boundary}'
        try:
            status, receipt, media_type = self._request("POST", data=body, headers={"Content-Type": kind})
        except OSError as error:
            if not body.tell():
                raise self._unusable(_cause(error)) from error
            self.in_doubt = True
            return Answer(Fate.UNKNOWN, f"the connection failed ({_cause(error)})")
        log.debug("http_answered", peer=self.url, status=status, bytes=len(receipt))
        for entry in read_receipt(receipt, media_type):
            if entry.failure is not None:
                return _answer_to_failure(entry.failure)
            if entry.sop_instance_uid == parcel.uid and status < 300:
                return Answer(Fate.STORED)
        return self._without_receipt(status, media_type)

    def _without_receipt(self, status: int, media_type: str) -> Answer:
        if status in OBJECT_REFUSED or (status == 403 and self._search() < 300):
            return Answer(Fate.REFUSED, f"refused with HTTP {status}")
        if status in TRY_LATER or (status >= 500 and status not in ONLY_STORES):
            self.in_doubt = True
            return Answer(Fate.BUSY if status in TRY_LATER else Fate.UNKNOWN, f"it answered HTTP {status}")
        if status < 300 and "html" not in media_type.lower():  # A proxy's login page is a 200 too.
            return Answer(Fate.UNKNOWN, f"it answered HTTP {status}, with no receipt for the object")
        raise self._unusable(f"HTTP {status} with no receipt")

    def close(self) -> None:
        self.session.close()

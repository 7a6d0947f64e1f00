"""Delivery by STOW-RS (PS3.18 10.5). An object goes as the bytes that are stored."""

import secrets
from collections.abc import Sequence

from retigon_node.delivery.http import Client, NoReplyError, Reply
from retigon_node.delivery.transport import Answer, Fate, answer_to
from retigon_node.dicom.build import new_uid
from retigon_node.dicom.receipt import JSON, XML, read_receipt
from retigon_node.errors import PeerError
from retigon_node.log import log
from retigon_node.settings.destinations import StowDestination
from retigon_node.store.deliveries import Parcel

OBJECT_REFUSED = {400, 409, 413, 415, 422}
TRY_LATER = {408, 429, 503, 507}
NO_ARCHIVE_BEHIND = {502, 503, 504}
ONLY_STORES = {405, 501}
ALREADY_STORED = {0x0111, 0xB00E}
"""The standard's duplicate instance, and Azure's."""


def _answer_to_failure(reason: int) -> Answer:
    if reason in ALREADY_STORED:
        return Answer(Fate.STORED)
    answer = answer_to(reason)
    # Among the failures, a code from the range of warnings, such as Azure's B00F, is still a failure.
    return Answer(Fate.REFUSED, f"refused with status {reason:04X}") if answer.fate is Fate.STORED else answer


class Stow:
    """The `Transport` to a destination that has a URL."""

    def __init__(self, destination: StowDestination) -> None:
        self.url, self.client = destination.url.rstrip("/"), Client(destination.tls)
        self.headers = {"Accept": f"{JSON}, {XML};q=0.5"}
        if destination.authorization:
            self.headers["Authorization"] = destination.authorization.get_secret_value()
        self.in_doubt = False
        """Whether the last failure may have been the archive's and not the object's."""

    def _unusable(self, cause: object) -> PeerError:
        return PeerError(f"{self.url} cannot be used ({cause}): check url, authorization and tls")

    def _search(self) -> int:
        """Ask for a study that does not exist, which stores nothing and discloses nothing."""
        headers, query = self.headers | {"Accept": JSON}, {"StudyInstanceUID": new_uid()}
        try:
            return self.client.request(f"{self.url}/studies", headers=headers, params=query).status
        except NoReplyError as error:
            raise self._unusable(error) from error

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
        body = b"".join((start, data, f"\r\n--{boundary}--\r\n".encode()))
        kind = f'multipart/related; type="application/dicom"; boundary={boundary}'
        try:
            reply = self.client.request(
                f"{self.url}/studies", body, headers=self.headers | {"Content-Type": kind}
            )
        except NoReplyError as error:
            if not error.may_have_arrived:
                raise self._unusable(error) from error
            self.in_doubt = True
            return Answer(Fate.UNKNOWN, f"the connection failed ({error})")
        log.debug("http_answered", peer=self.url, status=reply.status, bytes=len(reply.body))
        for entry in read_receipt(reply.body, reply.media_type):
            if entry.failure is not None:
                return _answer_to_failure(entry.failure)
            if entry.sop_instance_uid == parcel.uid and reply.ok:
                return Answer(Fate.STORED)
        return self._without_receipt(reply)

    def _without_receipt(self, reply: Reply) -> Answer:
        status = reply.status
        if status in OBJECT_REFUSED or (status == 403 and self._search() < 300):
            return Answer(Fate.REFUSED, f"refused with HTTP {status}")
        if status in TRY_LATER or (status >= 500 and status not in ONLY_STORES):
            self.in_doubt = True
            return Answer(Fate.BUSY if status in TRY_LATER else Fate.UNKNOWN, f"it answered HTTP {status}")
        if reply.ok and "html" not in reply.media_type.lower():  # A proxy's login page is a 200 too.
            return Answer(Fate.UNKNOWN, f"it answered HTTP {status}, with no receipt for the object")
        raise self._unusable(f"HTTP {status} with no receipt")

    def close(self) -> None:
        self.client.close()

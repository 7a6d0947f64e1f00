"""Delivery by STOW-RS."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Any
from xml.etree.ElementTree import ParseError

import requests
from dicomweb_client import DICOMwebClient

from retigon_node.delivery.transport import Answer, Fate, answer_to
from retigon_node.dicom.network import ANSWER_SECONDS, CONNECT_SECONDS
from retigon_node.dicom.parse import parse
from retigon_node.errors import PeerError
from retigon_node.settings.destinations import Destination
from retigon_node.store.outbox import Parcel

OBJECT_REFUSED = {400, 409, 413, 415, 422}


class _Session(requests.Session):
    """Calls only the configured host, and keeps the last response, whose status the client does not give."""

    last: requests.Response | None = None

    def request(self, *arguments: Any, **options: Any) -> requests.Response:
        options |= {"timeout": (CONNECT_SECONDS, ANSWER_SECONDS), "allow_redirects": False}
        self.last = super().request(*arguments, **options)
        return self.last


class Stow:
    def __init__(self, destination: Destination) -> None:
        assert destination.url
        self.url, self.session = destination.url.rstrip("/"), _Session()
        self.session.trust_env = False
        if tls := destination.tls:
            self.session.verify = str(tls.ca) if tls.ca else True
            self.session.cert = (
                (str(tls.certificate), str(tls.key or tls.certificate)) if tls.certificate else None
            )
        if destination.authorization:
            self.session.headers["Authorization"] = destination.authorization.get_secret_value()
        self.client = DICOMwebClient(self.url, session=self.session, chunk_size=2**31)
        self.client.set_http_retry_params(retry=False)

    def open(self, parcels: Sequence[Parcel]) -> None:
        """HTTP connects when it sends."""

    def _unusable(self, cause: object) -> PeerError:
        return PeerError(f"{self.url} cannot be used ({cause}): check url, authorization and tls")

    def probe(self) -> None:
        """Ask for one study, which stores nothing. A server that only stores may answer 405 or 501."""
        try:
            status = self.session.get(f"{self.url}/studies", params={"limit": 1}).status_code
        except OSError as error:
            raise self._unusable(type(error).__name__) from error
        if status >= 300 and status not in (405, 501):
            raise self._unusable(f"HTTP {status}")

    def send(self, parcel: Parcel, data: bytes) -> Answer:
        self.session.last = None
        try:
            receipt = self.client.store_instances([parse(data)])
        except (requests.HTTPError, ValueError, ParseError):
            receipt = None
        except OSError as error:
            raise self._unusable(type(error).__name__) from error
        assert self.session.last is not None
        status = self.session.last.status_code
        for failure in receipt.get("FailedSOPSequence", ()) if receipt else ():
            return answer_to(failure.get("FailureReason") or 0x0110)
        # A proxy's login page is a 200 too, so only a receipt that names the object counts.
        stored = receipt.get("ReferencedSOPSequence", ()) if receipt else ()
        if any(
            entry.get("ReferencedSOPInstanceUID") == parcel.reference.sop_instance_uid for entry in stored
        ):
            return Answer(Fate.STORED)
        if status == HTTPStatus.INTERNAL_SERVER_ERROR:
            return Answer(Fate.UNKNOWN, "it failed with HTTP 500")
        if status in OBJECT_REFUSED:
            return Answer(Fate.REFUSED, f"refused with HTTP {status}")
        raise self._unusable(f"HTTP {status} with no receipt")

    def close(self) -> None:
        self.session.close()

"""Delivery of FHIR transactions."""

import json
import re
import time
from collections.abc import Sequence
from http import HTTPStatus
from urllib.parse import quote_plus, urlencode

from pydantic import BaseModel, Field, ValidationError

from retigon_node.delivery.http import Client, NoReplyError, Reply
from retigon_node.delivery.mllp import NO_PATIENT_ID
from retigon_node.delivery.transport import Answer, Fate
from retigon_node.errors import PeerError
from retigon_node.settings.destinations import FhirDestination, OAuthClient
from retigon_node.store.deliveries import Parcel

MEDIA_TYPE = "application/fhir+json"
REFUSED = {400, 404, 412, 413, 422}
BUSY = {403, 408, 409, 429, 503}
"""Nothing was stored, and later it may be. A 403 may concern one patient, so it does not stop the others."""
NOT_SEARCHABLE = {400, 404, 405, 501}
RENEW_EARLY_SECONDS = 30


class _Token(BaseModel):
    access_token: str = Field(pattern=r"^[!-~]+$")
    expires_in: float = 300


class _Result(BaseModel):
    status: str = ""


class _Entry(BaseModel):
    response: _Result = _Result()


class _Issue(BaseModel):
    code: str = ""


class _Resource(BaseModel):
    """What is read of a server's answer."""

    resource_type: str = Field(default="", alias="resourceType")
    type: str = ""
    entry: list[_Entry] = []
    issue: list[_Issue] = []

    @classmethod
    def of(cls, reply: Reply) -> _Resource:
        try:
            return cls.model_validate_json(reply.body)
        except ValidationError:
            return cls()


class Fhir:
    """The `Transport` to a FHIR server."""

    def __init__(self, destination: FhirDestination) -> None:
        self.destination, self.url = destination, destination.url.rstrip("/")
        self.client = Client(destination.tls)
        self.authorization = destination.authorization and destination.authorization.get_secret_value()
        self.renew_at = 0.0

    def _unusable(self, cause: object) -> PeerError:
        login = "oauth" if self.destination.oauth else "authorization"
        return PeerError(f"{self.url} cannot be used ({cause}): check url, {login} and tls")

    def _log_in(self, oauth: OAuthClient) -> None:
        """The client credentials grant (RFC 6749, 4.4 and 2.3.1)."""
        form = {"grant_type": "client_credentials"} | ({"scope": oauth.scope} if oauth.scope else {})
        login = quote_plus(oauth.client_id), quote_plus(oauth.client_secret.get_secret_value())
        headers = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}
        try:
            reply = self.client.request(
                oauth.token_url, urlencode(form).encode(), auth=login, headers=headers
            )
            token = _Token.model_validate_json(reply.body)
        except (NoReplyError, ValidationError) as error:
            cause = error if isinstance(error, NoReplyError) else f"HTTP {reply.status}"
            raise PeerError(f"{oauth.token_url} gave no token ({cause}): check oauth and tls") from None
        self.authorization = f"Bearer {token.access_token}"
        self.renew_at = time.monotonic() + max(token.expires_in - RENEW_EARLY_SECONDS, token.expires_in / 2)

    def _request(self, path: str, body: bytes | None = None) -> Reply:
        def ask() -> Reply:
            headers = {"Accept": MEDIA_TYPE, "Authorization": self.authorization}
            headers |= {"Content-Type": MEDIA_TYPE, "Prefer": "return=minimal"} if body else {}
            return self.client.request(self.url + path, body, headers=headers)

        if not (oauth := self.destination.oauth):
            return ask()
        # A server may revoke a token before its time.
        if time.monotonic() < self.renew_at and (reply := ask()).status != HTTPStatus.UNAUTHORIZED:
            return reply
        self._log_in(oauth)
        return ask()

    def open(self, parcels: Sequence[Parcel]) -> None:
        """HTTP connects when it sends."""

    def probe(self) -> None:
        """Search as a transaction will. A server that only takes transactions still describes itself."""
        try:
            reply = self._request("/DiagnosticReport?identifier=retigon-check")
            if reply.status in NOT_SEARCHABLE:
                reply = self._request("/metadata")
        except NoReplyError as error:
            raise self._unusable(error) from error
        if not reply.ok or _Resource.of(reply).resource_type not in ("Bundle", "CapabilityStatement"):
            raise self._unusable("it is no FHIR server" if reply.ok else f"HTTP {reply.status}")

    def send(self, parcel: Parcel, data: bytes) -> Answer:
        entries = json.loads(data)["entry"]
        if "identifier" not in entries[0]["resource"].get("subject", {}):
            return NO_PATIENT_ID
        try:
            reply = self._request("", data)
        except NoReplyError as error:
            if error.may_have_arrived:
                return Answer(Fate.UNKNOWN, f"the connection failed ({error})")
            raise self._unusable(error) from error
        answer = _Resource.of(reply)
        if not reply.ok:
            return self._failure(reply.status, answer)
        # A proxy's login page is a 200 too, so only a success for every entry counts.
        stored = sum(entry.response.status.startswith("2") for entry in answer.entry)
        if answer.type == "transaction-response" and stored == len(entries):
            return Answer(Fate.STORED)
        return Answer(Fate.UNKNOWN, f"its answer confirms {stored} of {len(entries)} resources: check url")

    def _failure(self, status: int, answer: _Resource) -> Answer:
        # Only the code: an issue's text may name the patient.
        issues = [f" ({one.code})" for one in answer.issue[:1] if re.fullmatch(r"[a-z-]{1,24}", one.code)]
        cause = f"it answered HTTP {status}{''.join(issues)}"
        if status == HTTPStatus.NOT_FOUND:
            self.probe()  # Either the URL is wrong, or this patient is unknown there.
        if status in REFUSED or status in BUSY:
            return Answer(Fate.BUSY if status in BUSY else Fate.REFUSED, cause)
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            return Answer(Fate.UNKNOWN, cause)
        raise self._unusable(f"HTTP {status}")

    def close(self) -> None:
        self.client.close()

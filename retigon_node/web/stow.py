"""STOW-RS intake (PS3.18 10.5), for senders that have a token."""

import asyncio
import hmac
from collections.abc import AsyncIterator
from contextlib import suppress
from email.message import Message
from email.utils import collapse_rfc2231_value

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from starlette.requests import ClientDisconnect

from retigon_node.dicom.parse import parse
from retigon_node.dicom.receipt import JSON, XML, Entry, write_receipt
from retigon_node.dicom.values import text
from retigon_node.errors import UnreadableError
from retigon_node.headers import TOO_LARGE
from retigon_node.intake.accept import OUT_OF_RESOURCES, Origin, Refusal, receive
from retigon_node.intake.multipart import Parts
from retigon_node.intake.senders import host_matches, refuse
from retigon_node.settings import Settings
from retigon_node.settings.intake import Sender
from retigon_node.store.database import Store
from retigon_node.text import one_line
from retigon_node.web.access import NodeSettings, NodeStore

ROOT = "/dicomweb/"
SILENCE_SECONDS = 30
OTHER_STUDY = 0xC409

router = APIRouter()


def _sender(settings: Settings, authorization: str, address: str) -> Sender | None:
    scheme, _, token = authorization.partition(" ")
    for sender in settings.senders:
        known = sender.token and hmac.compare_digest(
            sender.token.get_secret_value().encode(), token.strip().encode()
        )
        if scheme.lower() == "bearer" and known and host_matches(sender.host, address):
            return sender
    return None


def _boundary(content_type: str) -> str | None:
    """Only of a body of DICOM files. Names and media types are in any letter case; the boundary is not."""
    header = Message()
    header["Content-Type"] = content_type
    of_parts = collapse_rfc2231_value(header.get_param("type") or "application/dicom")
    is_dicom = of_parts.partition(";")[0].strip().lower() == "application/dicom"
    return header.get_boundary() if is_dicom and header.get_content_type() == "multipart/related" else None


async def _parts(request: Request, boundary: str) -> AsyncIterator[bytes]:
    """One at a time, so that memory holds one object however many the request has."""
    parts, chunks = Parts(boundary), request.stream()
    while chunk := await asyncio.wait_for(anext(chunks, b""), SILENCE_SECONDS):
        for part in parts.feed(chunk):
            yield part
    parts.finish()


def _uids(data: bytes) -> tuple[str, str, str]:
    """Of the SOP class, the instance and the study; empty if the part cannot be read."""
    with suppress(UnreadableError):
        dataset = parse(data)
        names = ("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID")
        sop_class, sop_instance, study = (one_line(text(dataset, name)) for name in names)
        return sop_class, sop_instance, study
    return "", "", ""


def _store_part(store: Store, settings: Settings, data: bytes, origin: Origin, study: str | None) -> Entry:
    sop_class, sop_instance, own_study = _uids(data)
    if study and own_study and own_study != study:
        refuse(store, origin.sender, "an object was not stored: it is not of the study in the URL")
        return Entry(sop_class, sop_instance, OTHER_STUDY, "It is not of the study in the URL")
    answer = receive(store, settings, data, origin)
    if isinstance(answer, Refusal):
        return Entry(sop_class, sop_instance, answer.status, answer.comment)
    return Entry(sop_class, sop_instance)


def _response(entries: list[Entry], accept: str) -> Response:
    failures = [entry.failure for entry in entries if entry.failure is not None]
    # Many clients take any 2xx as "delete your copy", so a failure that a retry can mend is never a 202.
    if OUT_OF_RESOURCES in failures:
        status = 503
    elif len(failures) == len(entries):
        status = 409
    else:
        status = 202 if failures else 200
    media_type = XML if XML in accept.lower() and "json" not in accept.lower() else JSON
    return Response(write_receipt(entries, media_type), status, media_type=media_type)


@router.post(f"{ROOT}studies")
@router.post(f"{ROOT}studies/")
@router.post(f"{ROOT}studies/{{study}}")
async def store_instances(request: Request, store: NodeStore, settings: NodeSettings) -> Response:
    address, headers = request.client.host if request.client else "", request.headers
    sender = await run_in_threadpool(_sender, settings, headers.get("authorization", ""), address)
    peer = f"{sender.ae_title if sender else '?'}@{address}"

    async def refused(status: int, reason: str) -> Response:
        await run_in_threadpool(refuse, store, peer, reason)
        return PlainTextResponse(reason, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)

    if not sender:
        return await refused(401, "STOW-RS without the token of a [[senders]] entry for this host")
    if not (boundary := _boundary(headers.get("content-type", ""))):
        return await refused(
            415, 'STOW-RS needs multipart/related; type="application/dicom", with a boundary'
        )
    origin, study = Origin(peer, character_set=sender.character_set), request.path_params.get("study")
    try:
        entries = [
            await run_in_threadpool(_store_part, store, settings, data, origin, study)
            async for data in _parts(request, boundary)
        ]
    except UnreadableError as error:
        return await refused(413 if str(error) == TOO_LARGE else 400, str(error))
    except TimeoutError:
        return await refused(408, f"it was silent for {SILENCE_SECONDS} s in the middle of a STOW-RS request")
    except ClientDisconnect:
        return await refused(400, "the connection ended in the middle of a STOW-RS request")
    if not entries:
        return await refused(400, "the multipart body has no part")
    return _response(entries, headers.get("accept", ""))

"""STOW-RS intake (PS3.18 10.5), for senders that have a token."""

import hmac
from collections.abc import AsyncIterator

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, PlainTextResponse
from python_multipart import MultipartParser
from python_multipart.exceptions import MultipartParseError
from python_multipart.multipart import parse_options_header

from retigon_node.dicom.build import item, pointer
from retigon_node.errors import UnreadableError
from retigon_node.headers import MAX_OBJECT_BYTES, TOO_LARGE
from retigon_node.intake.accept import OUT_OF_RESOURCES, Origin, Receipt, Refusal, receive
from retigon_node.intake.senders import host_matches, refuse
from retigon_node.settings import Settings
from retigon_node.web.access import NodeSettings, NodeStore

ROOT = "/dicomweb/"

router = APIRouter()


def _sender(settings: Settings, authorization: str, address: str) -> str | None:
    scheme, _, token = authorization.partition(" ")
    for sender in settings.senders:
        known = sender.token and hmac.compare_digest(
            sender.token.get_secret_value().encode(), token.strip().encode()
        )
        if scheme.lower() == "bearer" and known and host_matches(sender.host, address):
            return f"{sender.ae_title}@{address}"
    return None


async def _parts(request: Request, boundary: bytes) -> AsyncIterator[bytes]:
    """One at a time, so that memory holds one object however many the request has."""
    part, whole, ended = bytearray(), [], []

    def end_part() -> None:
        whole.append(bytes(part))
        part.clear()

    parser = MultipartParser(
        boundary,
        {
            "on_part_data": lambda data, start, end: part.extend(data[start:end]),
            "on_part_end": end_part,
            "on_end": lambda: ended.append(True),
        },
    )
    async for chunk in request.stream():
        parser.write(chunk)
        while whole:
            yield whole.pop(0)
        if len(part) > MAX_OBJECT_BYTES:
            raise UnreadableError(TOO_LARGE)
    if not ended:
        raise UnreadableError("the multipart body is cut short")


def _response(answers: list[Receipt | Refusal]) -> Response:
    stored = [
        pointer(a.header.sop_class_uid, a.header.sop_instance_uid) for a in answers if isinstance(a, Receipt)
    ]
    failed = [a for a in answers if isinstance(a, Refusal)]
    body = item(ReferencedSOPSequence=stored)
    if failed:
        body.OtherFailuresSequence = [item(FailureReason=a.status, ErrorComment=a.comment) for a in failed]
    busy = any(answer.status == OUT_OF_RESOURCES for answer in failed)
    # Many clients take any 2xx as "delete your copy", so a failure that a retry can mend is never a 202.
    status = 503 if busy else 409 if not stored else 202 if failed else 200
    return JSONResponse(body.to_json_dict(), status, media_type="application/dicom+json")


@router.post(f"{ROOT}studies")
async def store_instances(request: Request, store: NodeStore, settings: NodeSettings) -> Response:
    address = request.client.host if request.client else ""
    if not (
        sender := await run_in_threadpool(
            _sender, settings, request.headers.get("authorization", ""), address
        )
    ):
        reason = "STOW-RS without the token of a [[senders]] entry for this host"
        await run_in_threadpool(refuse, store, f"?@{address}", reason)
        return PlainTextResponse(reason, 401, {"WWW-Authenticate": "Bearer"})
    kind, options = parse_options_header(request.headers.get("content-type"))
    if (
        kind != b"multipart/related"
        or options.get(b"type", b"application/dicom") != b"application/dicom"
        or not options.get(b"boundary")
    ):
        return PlainTextResponse('Send multipart/related; type="application/dicom".', 415)
    answers: list[Receipt | Refusal] = []
    try:
        async for data in _parts(request, options[b"boundary"]):
            answers.append(await run_in_threadpool(receive, store, settings, data, Origin(sender)))
    except (UnreadableError, MultipartParseError) as error:
        reason = str(error) if isinstance(error, UnreadableError) else "the multipart body is malformed"
        await run_in_threadpool(refuse, store, sender, reason)
        return PlainTextResponse(reason, 413 if reason == TOO_LARGE else 400)
    return _response(answers)

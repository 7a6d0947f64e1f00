"""The one way in, for C-STORE, STOW-RS, import and backfill."""

from concurrent.futures import Future
from dataclasses import dataclass

from pydicom import Dataset

from retigon_node.dicom.header import STORAGE_CLASSES, read_header, text
from retigon_node.dicom.parse import parse
from retigon_node.errors import UnreadableError, UnsupportedClassError
from retigon_node.headers import MANUFACTURER, Header
from retigon_node.intake.senders import refuse
from retigon_node.log import describe, log
from retigon_node.records import Kind
from retigon_node.settings import Settings
from retigon_node.store import arrivals, outbox
from retigon_node.store.database import Store
from retigon_node.store.files import start_checksum
from retigon_node.store.tables.chart import Priority

OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0xA700, 0xC000
PIXEL_DATA = 0x7FE00010


@dataclass(frozen=True)
class Origin:
    sender: str
    priority: Priority = Priority.LIVE
    silent: bool = False


@dataclass(frozen=True)
class Receipt:
    header: Header
    is_new: bool


def _identify(dataset: Dataset) -> Header:
    header = read_header(dataset)
    if header.sop_class_uid not in STORAGE_CLASSES:
        if text(dataset.file_meta, "MediaStorageSOPClassUID") in STORAGE_CLASSES:
            raise UnreadableError("it is announced as a photograph, but its data set is damaged")
        raise UnsupportedClassError("its SOP class is not a photograph's")
    uids = {"SOP": header.sop_instance_uid, "Series": header.series_uid, "Study": header.study_uid}
    for name, value in uids.items():
        if not 0 < len(value) <= 64 or "\\" in value or not value.isascii():
            raise UnreadableError(f"it has no usable {name} Instance UID, so no result could be filed")
    if not text(dataset.file_meta, "TransferSyntaxUID"):
        raise UnreadableError("it names no transfer syntax")
    return header


def _pixels_checksum(dataset: Dataset) -> Future[str]:
    element = dataset.get_item(PIXEL_DATA)
    pixels = element.value or b"" if element else text(dataset, "SOPInstanceUID").encode()
    return start_checksum(text(dataset, "PhotometricInterpretation").encode(), pixels)


def accept(store: Store, settings: Settings, data: bytes, origin: Origin) -> Receipt:
    """When this returns, the bytes and the queue row are on disk. Pixels are never decoded here."""
    dataset = parse(data)
    header = _identify(dataset)
    store.files.require_room(len(data))
    pixels_checksum = _pixels_checksum(dataset)
    arrival = arrivals.Arrival(
        header=header,
        file=store.files.put("photographs", data),
        pixels_sha256=pixels_checksum.result(),
        size=len(data),
        sender=origin.sender,
        priority=origin.priority,
        silent=origin.silent or settings.in_shadow(header),
        audit_share=settings.review.audit_share,
    )
    # Also in shadow: for a camera that sends only here, this is the photograph's way to the archive.
    passed_on = origin.priority is Priority.LIVE and text(dataset, "Manufacturer") != MANUFACTURER
    onward, may_be_committed = settings.routes(Kind.ORIGINAL) if passed_on else [], False
    try:
        with store.write() as db:
            admitted = arrivals.admit(db, arrival)
            if onward and admitted.file and not outbox.has_original(db, admitted.case_ids[0]):
                original = outbox.Made(
                    kind=Kind.ORIGINAL,
                    reference=header.reference,
                    transfer_syntax=dataset.file_meta.TransferSyntaxUID,
                    file=admitted.file,
                )
                outbox.add(db, admitted.visit_id, admitted.case_ids[0], original, onward)
            may_be_committed = admitted.file == arrival.file
    finally:
        # A commit whose answer is lost may have succeeded, so its file stays.
        if not may_be_committed:
            store.files.remove(arrival.file.path)
    log.info("received" if admitted.is_new else "duplicate", case=admitted.case_ids[0], sender=origin.sender)
    return Receipt(header, admitted.is_new)


@dataclass(frozen=True)
class Refusal:
    status: int
    comment: str


def receive(store: Store, settings: Settings, data: bytes, origin: Origin) -> Receipt | Refusal:
    """`accept` for a network peer: on any fault it is told to keep its copy, and the cause is recorded."""
    try:
        return accept(store, settings, data, origin)
    except Exception as error:  # The protocol boundary.
        refuse(store, origin.sender, f"an object was not stored: {describe(error)}")
        if isinstance(error, UnreadableError):
            return Refusal(CANNOT_UNDERSTAND, str(error)[:64])
        return Refusal(OUT_OF_RESOURCES, "Not stored: see retigon status, and send again")

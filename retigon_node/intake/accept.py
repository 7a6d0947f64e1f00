"""The one way in, for C-STORE, STOW-RS, import and backfill."""

from dataclasses import dataclass

from pydicom import Dataset

from retigon_node.dicom.header import STORAGE_CLASSES, is_own_object, read_header, text
from retigon_node.dicom.parse import parse
from retigon_node.errors import UnreadableError, UnsupportedClassError
from retigon_node.headers import Header
from retigon_node.intake.own_reports import note_own_report
from retigon_node.intake.senders import refuse
from retigon_node.log import describe, log
from retigon_node.records import Kind, envelope_of
from retigon_node.services.reconcile import changed
from retigon_node.settings import Settings
from retigon_node.store import arrivals, forgetting, outbox
from retigon_node.store.database import Store
from retigon_node.store.files import checksum
from retigon_node.store.tables.chart import Priority

OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0xA700, 0xC000
PIXEL_DATA = 0x7FE00010


@dataclass(frozen=True)
class Origin:
    sender: str
    priority: Priority = Priority.LIVE
    silent: bool = False
    character_set: str | None = None


@dataclass(frozen=True)
class Receipt:
    header: Header
    is_new: bool
    is_dropped: bool = False
    """It is one of the node's own results, or has been erased or outlived the retention period here."""


def _check(dataset: Dataset, header: Header) -> None:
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


def _pixels_checksum(dataset: Dataset) -> str:
    element = dataset.get_item(PIXEL_DATA)
    pixels = element.value or b"" if element else text(dataset, "SOPInstanceUID").encode()
    return checksum(text(dataset, "PhotometricInterpretation").encode(), pixels)


def accept(store: Store, settings: Settings, data: bytes, origin: Origin) -> Receipt:
    """When this returns, the bytes and the queue row are on disk. Pixels are never decoded here."""
    dataset = parse(data)
    header = read_header(dataset, origin.character_set)
    if is_own_object(dataset):
        note_own_report(store, dataset, header)
        log.info("own_object_dropped", sender=origin.sender)
        return Receipt(header, is_new=False, is_dropped=True)
    _check(dataset, header)
    store.files.require_room(len(data))
    arrival = arrivals.Arrival(
        header=header,
        file=store.files.put("photographs", data),
        pixels_sha256=_pixels_checksum(dataset),
        size=len(data),
        sender=origin.sender,
        priority=origin.priority,
        silent=origin.silent or settings.in_shadow(header),
        audit_share=settings.review.audit_share,
    )
    # Also in shadow: for a camera that sends only here, this is the photograph's way to the archive.
    onward = settings.routes(Kind.ORIGINAL) if origin.priority is Priority.LIVE else []
    may_be_committed = False
    try:
        with store.write() as db:
            bulk = origin.priority is Priority.BULK
            if forgetting.is_forgotten(db, header, arrival.pixels_sha256, from_archive=bulk):
                log.info("forgotten_photograph_dropped", sender=origin.sender)
                return Receipt(header, is_new=False, is_dropped=True)
            admitted = arrivals.admit(db, arrival, store.files.is_whole)
            if onward:
                envelope = envelope_of(header.reference, text(dataset.file_meta, "TransferSyntaxUID"))
                original = outbox.Made(uid=header.sop_instance_uid, envelope=envelope, file=admitted.file)
                outbox.pass_on(db, admitted.visit_id, admitted.case_ids[0], original, onward)
            if admitted.made_live:
                changed(db, settings, [admitted.visit_id], origin.sender, origin.priority)
            may_be_committed = admitted.file == arrival.file
    finally:
        # A commit whose answer is lost may have succeeded, so its file stays.
        if not may_be_committed:
            store.files.remove(arrival.file.path)
    if admitted.displaced:
        store.files.remove(admitted.displaced)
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

"""Enters a received photograph in the queue, or recognises it as one already there."""

from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, insert, select, update

from retigon_node.findings import Eye
from retigon_node.headers import Header
from retigon_node.records import Stored
from retigon_node.store import history, queue, visits
from retigon_node.store.sql import NOW
from retigon_node.store.tables.chart import CaseState, Priority, cases, instances, objects
from retigon_node.store.wake import Topic, wake

UID_REUSED = "the camera reused this instance UID for another picture, eye or patient"
PIXELS_REUSED = "the same pixels arrived under another patient"

_KNOWN = select(instances.c.id).where(instances.c.fingerprint == bindparam("fingerprint"))
_SAME_UID = select(instances.c.id).where(instances.c.sop_instance_uid == bindparam("uid")).limit(1)
_SAME_PIXELS = (
    select(instances.c.header)
    .where(instances.c.pixels_sha256 == bindparam("pixels"))
    .order_by(instances.c.id)
    .limit(1)
)
_NEW_INSTANCE = insert(instances).values(received_at=NOW).returning(instances.c.id)
_NEW_CASE = insert(cases).values(received_at=NOW, queued_at=NOW, state=CaseState.QUEUED).returning(cases.c.id)


@dataclass(frozen=True, kw_only=True)
class Arrival:
    header: Header
    file: Stored
    size: int
    pixels_sha256: str
    sender: str
    priority: Priority
    silent: bool
    audit_share: float


@dataclass(frozen=True)
class Admitted:
    visit_id: int
    case_ids: list[int]
    is_new: bool
    file: Stored | None
    """The kept copy: the arrival's, or for a duplicate the first one's, unless retention removed it."""


def _flag(db: Connection, arrival: Arrival) -> str | None:
    header = arrival.header
    first = None if header.exclusion else db.scalar(_SAME_PIXELS, {"pixels": arrival.pixels_sha256})
    if first and (first["patient_id"], first["issuer"]) != (header.patient_id, header.issuer):
        return PIXELS_REUSED
    return UID_REUSED if db.scalar(_SAME_UID, {"uid": header.sop_instance_uid[: visits.INDEXABLE]}) else None


def _arrived_again(db: Connection, arrival: Arrival, visit_id: int, instance_id: int) -> Admitted:
    known = db.execute(
        select(*cases.c["id", "state", "silent"]).where(cases.c.instance_id == instance_id)
    ).all()
    case_ids = [case.id for case in known]
    history.record(db, case_ids, arrival.sender, "received again")
    this = instances.c.id == instance_id
    path, sha256 = db.execute(select(instances.c.path, instances.c.sha256).where(this)).one()
    kept = Stored(path, sha256) if path else None
    if failed := [case.id for case in known if case.state == CaseState.FAILED]:
        # The stored file may be why it failed, so the new copy takes its place.
        kept, copy = arrival.file, {"path": arrival.file.path, "sha256": arrival.file.sha256}
        db.execute(update(instances).where(this).values(**copy, size=arrival.size))
        db.execute(
            update(objects).where(objects.c.visit_id == visit_id, objects.c.path == (path or "")).values(copy)
        )
        queue.enqueue(db, failed, arrival.sender, "revived")
    if not arrival.silent:
        queue.make_live(db, case_ids, arrival.sender, arrival.priority)
    return Admitted(visit_id, case_ids, False, kept)


def admit(db: Connection, arrival: Arrival) -> Admitted:
    """Identical pixel bytes are a duplicate at once. A transcoded copy is found out by the worker."""
    header = arrival.header
    visit_id, visit_key = visits.find_and_lock(db, header), visits.visit_key(header)
    fingerprint = visits.digest(visit_key, header.sop_instance_uid, header.eye, arrival.pixels_sha256)
    if known := db.execute(_KNOWN, {"fingerprint": fingerprint}).first():
        return _arrived_again(db, arrival, visit_id, known.id)
    flag = _flag(db, arrival)
    instance = {
        "fingerprint": fingerprint,
        "sop_instance_uid": header.sop_instance_uid[: visits.INDEXABLE],
        "pixels_sha256": arrival.pixels_sha256,
        "sha256": arrival.file.sha256,
        "path": arrival.file.path,
        "size": arrival.size,
        "sender": arrival.sender,
        "from_archive": arrival.priority is Priority.BULK,
        "camera": header.camera[: visits.INDEXABLE],
        "header": vars(header),
    }
    case = {
        "instance_id": db.scalar(_NEW_INSTANCE, instance),
        "visit_id": visit_id,
        "eye": header.eye,
        "priority": arrival.priority,
        "silent": arrival.silent,
        "flag": flag,
    }
    case_ids = []
    for frame in range(header.frames):
        eye_key = visits.digest(fingerprint, frame) if header.eye is Eye.UNKNOWN else header.eye
        # The lot is drawn for the eye before any result, so that audited eyes are a fair sample.
        audit = int(visits.digest(visit_key, eye_key)[:8], 16) / 16**8 < arrival.audit_share
        case_ids.append(
            db.execute(_NEW_CASE, case | {"frame": frame, "eye_key": eye_key, "audit": audit}).scalar_one()
        )
    history.record(db, case_ids, arrival.sender, "received", flag or "")
    wake(db, Topic.CASES)
    return Admitted(visit_id, case_ids, True, arrival.file)

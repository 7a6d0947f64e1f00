"""Enters a received photograph in the queue, or recognises it as one already there."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection, bindparam, func, insert, select, update

from retigon_node.chart.facts import CaseState
from retigon_node.chart.standing import Place
from retigon_node.findings import Eye
from retigon_node.headers import Header
from retigon_node.records import Stored
from retigon_node.store import history, queue, results, twins, visits
from retigon_node.store.facts import HEADER
from retigon_node.store.sql import NOW
from retigon_node.store.tables.chart import Priority, cases, instances, objects
from retigon_node.store.wake import Topic, wake

_KNOWN = select(*instances.c["id", "path", "sha256"]).where(
    instances.c.fingerprint == bindparam("fingerprint")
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


@dataclass(frozen=True, kw_only=True)
class Admitted:
    visit_id: int
    case_ids: list[int]
    is_new: bool
    file: Stored
    """The kept copy: the arrival's or, for a duplicate, the first one's."""
    made_live: list[int] = field(default_factory=list)
    displaced: str | None = None
    """The path of a damaged first copy, which no row names any more."""


def make_live(db: Connection, case_ids: list[int], actor: str, priority: Priority) -> list[int]:
    """A silent photograph that arrives live becomes live, whichever of its encodings it is."""
    originals = select(func.coalesce(cases.c.duplicate_of, cases.c.id)).where(cases.c.id.in_(case_ids))
    chosen = cases.c.id.in_([*case_ids, *db.scalars(originals)]) & cases.c.silent
    silent = list(db.scalars(update(cases).where(chosen).values(priority=priority).returning(cases.c.id)))
    if silent:
        results.publish(db, silent, by_a_person=False)
        history.record(db, silent, actor, "released")
    return silent


def _arrived_again(
    db: Connection, arrival: Arrival, visit_id: int, instance_id: int, kept: Stored | None
) -> Admitted:
    """`kept` is the first copy, if it is still whole."""
    known = db.execute(select(cases.c.id, cases.c.state).where(cases.c.instance_id == instance_id)).all()
    case_ids = sorted(case.id for case in known)
    history.record(db, case_ids, arrival.sender, "received again", "" if kept else "in place of a lost file")
    if not kept:
        this, copy = instances.c.id == instance_id, vars(arrival.file)
        same_file = objects.c.path == select(instances.c.path).where(this).scalar_subquery()
        db.execute(update(objects).where(objects.c.visit_id == visit_id, same_file).values(copy))
        db.execute(update(instances).where(this).values(**copy, size=arrival.size))
    if failed := [case.id for case in known if case.state == CaseState.FAILED]:
        queue.enqueue(db, failed, arrival.sender, "revived")
    live = [] if arrival.silent else make_live(db, case_ids, arrival.sender, arrival.priority)
    return Admitted(
        visit_id=visit_id, case_ids=case_ids, is_new=False, file=kept or arrival.file, made_live=live
    )


def admit(db: Connection, arrival: Arrival, is_whole: Callable[[Stored], bool]) -> Admitted:
    """Identical pixel bytes are a duplicate at once. A transcoded copy is found out by the worker."""
    header, visit_key = arrival.header, visits.visit_key(arrival.header)
    visit_id = visits.find_or_add(db, header, visit_key)
    fingerprint = visits.digest(visit_key, header.sop_instance_uid, header.eye, arrival.pixels_sha256)
    if known := db.execute(_KNOWN, {"fingerprint": fingerprint}).first():
        first = Stored(known.path, known.sha256)
        kept = first if known.path and is_whole(first) else None
        return replace(
            _arrived_again(db, arrival, visit_id, known.id, kept), displaced=None if kept else known.path
        )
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
        "header": HEADER.dump_python(header, mode="json"),
    }
    instance_id = db.execute(_NEW_INSTANCE, instance).scalar_one()
    case = {
        "instance_id": instance_id,
        "visit_id": visit_id,
        "eye": header.eye,
        "priority": arrival.priority,
        "silent": arrival.silent,
        "place": Place.SILENT if arrival.silent else Place.PENDING,
    }
    case_ids = []
    for frame in range(header.frames):
        eye_key = visits.digest(fingerprint, frame) if header.eye is Eye.UNKNOWN else header.eye
        # The lot is drawn for the eye before any result, so that audited eyes are a fair sample.
        audit = int(visits.digest(visit_key, eye_key)[:8], 16) / 16**8 < arrival.audit_share
        case_ids.append(
            db.execute(_NEW_CASE, case | {"frame": frame, "eye_key": eye_key, "audit": audit}).scalar_one()
        )
    if not header.exclusion:
        twins.link_arrival(db, instance_id, case_ids, arrival.pixels_sha256, header.sop_instance_uid)
    history.record(db, case_ids, arrival.sender, "received")
    wake(db, Topic.CASES)
    return Admitted(visit_id=visit_id, case_ids=case_ids, is_new=True, file=arrival.file)

"""The objects that the node has made, and who is to get them. It holds bytes, and knows no protocol."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, bindparam, insert, select, update

from retigon_node.chart.plan import Missing, Sent
from retigon_node.records import Kind, Stored
from retigon_node.store import history
from retigon_node.store.sql import NOW
from retigon_node.store.tables.chart import DeliveryState, cases, deliveries, instances, objects
from retigon_node.store.wake import Topic, wake

THERE = (DeliveryState.DELIVERED, DeliveryState.UNCOMMITTED)
PENDING = (DeliveryState.WAITING, DeliveryState.FAILED)

_NEW_OBJECT = insert(objects).values(created_at=NOW).returning(objects.c.id)
_NEW_DELIVERY = (
    insert(deliveries).values(created_at=NOW, not_before=NOW, state=DeliveryState.WAITING).inline()
)
_SENT = (
    select(
        *deliveries.c["id", "object_id", "destination", "state", "may_be_there"],
        *objects.c["kind", "visit_id", "case_id", "basis", "replaces", "series", "identity_id", "recalls"],
    )
    .join_from(objects, deliveries)
    .where(objects.c.visit_id.in_(bindparam("visits", expanding=True)), objects.c.uid != "")
)


@dataclass(frozen=True, kw_only=True)
class Made:
    """An object on disk."""

    uid: str
    """What its destination knows it by."""
    envelope: Mapping[str, str]
    """Whatever else its transport needs to know."""
    file: Stored
    recalls: Sequence[int] = ()
    """The cases of an earlier visit that it shows for comparison."""


@dataclass(frozen=True, kw_only=True)
class Listed:
    """An object and one of its deliveries, for people."""

    delivery_id: int
    kind: Kind
    uid: str
    file: Stored | None
    destination: str | None
    state: DeliveryState | None
    attempts: int | None
    error: str | None
    may_be_there: bool


def _add(db: Connection, made: Made, to: Collection[str], row: Mapping[str, object]) -> None:
    object_id = db.scalar(
        _NEW_OBJECT, {**row, **vars(made.file), "uid": made.uid, "envelope": dict(made.envelope)}
    )
    db.execute(_NEW_DELIVERY, [{"object_id": object_id, "destination": name} for name in to])
    wake(db, Topic.OUTBOX)


def add(db: Connection, visit_id: int, missing: Missing, made: Made, to: Collection[str]) -> None:
    """Enter the object that was built for `missing`, with a waiting delivery to each destination."""
    row = {name: getattr(missing, name) for name in ("case_id", "kind", "basis", "series", "identity_id")}
    row |= {"visit_id": visit_id, "replaces": sorted(missing.replaces), "recalls": list(made.recalls) or None}
    _add(db, made, to, row)


def pass_on(db: Connection, visit_id: int, case_id: int, original: Made, to: Collection[str]) -> None:
    """The photograph itself, once. It is no result, so nothing ever makes it stale."""
    if not db.scalar(
        select(objects.c.id).where(objects.c.case_id == case_id, objects.c.kind == Kind.ORIGINAL)
    ):
        row = {"visit_id": visit_id, "case_id": case_id, "kind": Kind.ORIGINAL, "basis": "", "replaces": []}
        _add(db, original, to, row)


def sent(db: Connection, visit_ids: Collection[int]) -> list[Sent]:
    """Oldest first, without those that an erasure has blanked."""
    rows = sorted(db.execute(_SENT, {"visits": list(visit_ids)}), key=lambda row: row.object_id)
    return [
        Sent(
            delivery_id=row.id,
            object_id=row.object_id,
            destination=row.destination,
            kind=Kind(row.kind),
            visit_id=row.visit_id,
            case_id=row.case_id,
            basis=row.basis,
            replaces=frozenset(row.replaces),
            recalls=tuple(row.recalls or ()),
            series=row.series,
            identity_id=row.identity_id,
            is_there=row.state in THERE,
            may_be_there=row.may_be_there,
            is_pending=row.state in PENDING,
        )
        for row in rows
    ]


def recalling(db: Connection, visit_ids: Collection[int], case_ids: Collection[int]) -> set[int]:
    """Those of these visits whose summary shows one of these cases for comparison."""
    theirs = objects.c.visit_id.in_(visit_ids) & objects.c.recalls.is_not(None)
    rows = db.execute(select(objects.c.visit_id, objects.c.recalls).where(theirs))
    return {row.visit_id for row in rows if not set(case_ids).isdisjoint(row.recalls)}


def addresses(db: Connection, object_ids: Collection[int]) -> list[tuple[str, dict[str, str]]]:
    """The UID and envelope of each, oldest first."""
    query = (
        select(objects.c.uid, objects.c.envelope).where(objects.c.id.in_(object_ids)).order_by(objects.c.id)
    )
    return [(row.uid, row.envelope) for row in db.execute(query)] if object_ids else []


def note(db: Connection, visit_id: int, case_id: int | None, actor: str, action: str, detail: str) -> None:
    """A visit's object belongs to the history of each of its cases."""
    of_visit = select(cases.c.id).where(cases.c.visit_id == visit_id)
    history.record(db, [case_id] if case_id else db.scalars(of_visit).all(), actor, action, detail)


def cancel(db: Connection, delivery_ids: Collection[int]) -> None:
    """One that is on the wire keeps its lease, so that its answer is still recorded."""
    chosen = deliveries.c.id.in_(delivery_ids)
    for row in db.execute(select(objects, deliveries.c.destination).join(deliveries).where(chosen)).all():
        note(db, row.visit_id, row.case_id, row.destination, "cancelled", row.kind)
    db.execute(update(deliveries).where(chosen).values(state=DeliveryState.CANCELLED))


def concerning(visit_id: int, case_ids: Collection[int]) -> ColumnElement[bool]:
    """The objects of these cases, and those of their visit as a whole."""
    return (objects.c.visit_id == visit_id) & (objects.c.case_id.in_(case_ids) | objects.c.case_id.is_(None))


def listed(db: Connection, visit_id: int, case_ids: Collection[int]) -> Sequence[Listed]:
    """What was made for these cases, and for their visit."""
    columns = deliveries.c["id", "destination", "state", "attempts", "error", "may_be_there"]
    query = select(*objects.c["kind", "uid", "path", "sha256"], *columns).outerjoin(deliveries)
    return [
        Listed(
            delivery_id=row.id,
            kind=Kind(row.kind),
            uid=row.uid,
            file=Stored(row.path, row.sha256) if row.path else None,
            destination=row.destination,
            state=DeliveryState(row.state) if row.state else None,
            attempts=row.attempts,
            error=row.error,
            may_be_there=bool(row.may_be_there),
        )
        for row in db.execute(
            query.where(concerning(visit_id, case_ids)).order_by(objects.c.id, deliveries.c.id)
        )
    ]


def uids_of_visit(db: Connection, visit_id: int) -> set[str]:
    """Of its photographs, and of everything that the node made from them."""
    made = select(objects.c.uid).where(objects.c.visit_id == visit_id)
    received = select(instances.c.sop_instance_uid).join(cases).where(cases.c.visit_id == visit_id)
    return set(db.scalars(made.union(received)))

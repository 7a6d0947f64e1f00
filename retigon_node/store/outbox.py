"""The objects that the node has made, and their delivery to each destination."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, select, update

from retigon_node.headers import Reference
from retigon_node.records import Kind, Stored
from retigon_node.store import history
from retigon_node.store.queue import LEASE_SECONDS, backoff
from retigon_node.store.sql import NOW, AnyRow, upsert
from retigon_node.store.tables.chart import DeliveryState, cases, commitments, deliveries, instances, objects
from retigon_node.store.tables.operations import destinations, node
from retigon_node.store.wake import Topic, wake

MAX_STRIKES = 6

_NEW_OBJECT = insert(objects).values(created_at=NOW).returning(objects.c.id)
_NEW_DELIVERY = (
    insert(deliveries).values(created_at=NOW, not_before=NOW, state=DeliveryState.WAITING).inline()
)
_CHOSEN = deliveries.c.id.in_(bindparam("ids", expanding=True))
_IS_DUE = (deliveries.c.state == bindparam("wanted")) & (deliveries.c.not_before <= NOW)
_PARCELS = select(deliveries, *(column for column in objects.c if column.name not in deliveries.c)).join(
    objects
)
_DUE = (
    _PARCELS.where(_IS_DUE, deliveries.c.destination == bindparam("name"))
    .where(~select(node.c.delivery_paused).scalar_subquery())
    .order_by(deliveries.c.not_before, deliveries.c.id)
    .limit(bindparam("limit"))
)
_CLAIM = (
    update(deliveries)
    .where(_CHOSEN, _IS_DUE)
    .values(not_before=NOW + bindparam("seconds"))
    .returning(deliveries.c.id)
)
_SENT = update(deliveries).where(_CHOSEN).values(delivered_at=NOW, not_before=NOW, error=None)


@dataclass(frozen=True, kw_only=True)
class Made:
    """An object on disk, about to enter the outbox."""

    kind: Kind
    reference: Reference
    transfer_syntax: str
    file: Stored
    predecessor_id: int | None = None


@dataclass(frozen=True, kw_only=True)
class Parcel:
    """One object on its way to one destination."""

    id: int
    destination: str
    visit_id: int
    case_id: int | None
    kind: Kind
    reference: Reference
    transfer_syntax: str
    file: Stored


def _reference(row: AnyRow) -> Reference:
    return Reference(
        sop_class_uid=row.sop_class_uid, sop_instance_uid=row.sop_instance_uid, series_uid=row.series_uid
    )


def _parcel(row: AnyRow) -> Parcel:
    return Parcel(
        id=row.id,
        destination=row.destination,
        visit_id=row.visit_id,
        case_id=row.case_id,
        kind=Kind(row.kind),
        reference=_reference(row),
        transfer_syntax=row.transfer_syntax,
        file=Stored(row.path, row.sha256),
    )


def _note(db: Connection, parcel: Parcel, action: str, cause: str = "") -> None:
    """A visit's PDF belongs to the history of each of its cases."""
    of_visit = select(cases.c.id).where(cases.c.visit_id == parcel.visit_id)
    case_ids = [parcel.case_id] if parcel.case_id else db.scalars(of_visit).all()
    history.record(
        db, case_ids, parcel.destination, action, f"{parcel.kind}: {cause}" if cause else parcel.kind
    )


def add(db: Connection, visit_id: int, case_id: int | None, made: Made, to: Collection[str]) -> None:
    row = {"visit_id": visit_id, "case_id": case_id, "kind": made.kind, "predecessor_id": made.predecessor_id}
    object_id = db.scalar(
        _NEW_OBJECT, row | vars(made.reference) | vars(made.file) | {"transfer_syntax": made.transfer_syntax}
    )
    if to:
        db.execute(_NEW_DELIVERY, [{"object_id": object_id, "destination": name} for name in to])
        wake(db, Topic.OUTBOX)


def latest(db: Connection, visit_id: int, case_id: int | None) -> dict[Kind, tuple[int, Reference]]:
    """The newest object of each kind made for a case or, with no case, for the visit."""
    query = (
        select(objects)
        .where(objects.c.visit_id == visit_id, objects.c.case_id == case_id)
        .order_by(objects.c.id)
    )
    return {Kind(row.kind): (row.id, _reference(row)) for row in db.execute(query)}


def uids_of_visit(db: Connection, visit_id: int) -> set[str]:
    """Of its photographs, and of everything that the node made from them."""
    made = select(objects.c.sop_instance_uid).where(objects.c.visit_id == visit_id)
    received = select(instances.c.sop_instance_uid).join(cases).where(cases.c.visit_id == visit_id)
    return set(db.scalars(made.union(received)))


def has_original(db: Connection, case_id: int) -> bool:
    return (
        db.scalar(select(objects.c.id).where(objects.c.case_id == case_id, objects.c.kind == Kind.ORIGINAL))
        is not None
    )


def due(db: Connection, destination: str, state: DeliveryState, limit: int) -> list[Parcel]:
    return [_parcel(row) for row in db.execute(_DUE, {"name": destination, "wanted": state, "limit": limit})]


def claim(
    db: Connection, parcels: Sequence[Parcel], state: DeliveryState, seconds: float = LEASE_SECONDS
) -> list[Parcel]:
    """Those still due. They fall due again by themselves; sending the same UID twice is harmless."""
    won = set(
        db.scalars(_CLAIM, {"ids": [parcel.id for parcel in parcels], "wanted": state, "seconds": seconds})
    )
    return [parcel for parcel in parcels if parcel.id in won]


def give_back(db: Connection, parcels: Sequence[Parcel]) -> None:
    if parcels:
        db.execute(update(deliveries).where(_CHOSEN).values(not_before=NOW), {"ids": [p.id for p in parcels]})


def mark_sent(db: Connection, parcels: Sequence[Parcel], *, needs_commitment: bool) -> None:
    """Also one that was cancelled while on the wire: the destination does have it."""
    if not parcels:
        return
    state = DeliveryState.UNCOMMITTED if needs_commitment else DeliveryState.DELIVERED
    db.execute(_SENT, {"ids": [parcel.id for parcel in parcels], "state": state})
    upsert(db, destinations, {"name": parcels[0].destination}, {"last_success_at": NOW, "error": None})
    for parcel in parcels:
        _note(db, parcel, "sent" if needs_commitment else "delivered")


def set_trouble(db: Connection, destination: str, cause: str | None) -> None:
    upsert(db, destinations, {"name": destination}, {"error": cause})


def _change(db: Connection, parcel: Parcel, expected: DeliveryState, **values: Any) -> bool:
    current = (deliveries.c.id == parcel.id) & (deliveries.c.state == expected)
    return db.execute(update(deliveries).where(current).values(values)).rowcount == 1


def mark_refused(db: Connection, parcel: Parcel, cause: str) -> None:
    failed = {"state": DeliveryState.FAILED, "error": cause, "attempts": deliveries.c.attempts + 1}
    if _change(db, parcel, DeliveryState.WAITING, **failed):
        _note(db, parcel, "delivery failed", cause)


def mark_unsure(db: Connection, parcel: Parcel, cause: str, *, out_of_resources: bool) -> None:
    """Retried for ever while the destination is at fault; it fails once others have kept passing it."""
    row = db.execute(select(deliveries).where(deliveries.c.id == parcel.id)).one()
    passed = (
        db.scalar(select(destinations.c.last_success_at).where(destinations.c.name == parcel.destination))
        or 0
    )
    strike = row.last_failed_at is not None and passed > row.last_failed_at
    if row.strikes and not strike and not out_of_resources:
        # With no traffic since, it stays the odd one out unless another object has begun to fail as well.
        waiting = (deliveries.c.state == DeliveryState.WAITING) & (
            deliveries.c.destination == parcel.destination
        )
        strike = passed > (db.scalar(select(func.max(deliveries.c.first_failed_at)).where(waiting)) or 0)
    if row.strikes + strike >= MAX_STRIKES:
        mark_refused(db, parcel, f"{cause}, every time, while other objects passed")
        return
    retried = _change(
        db,
        parcel,
        DeliveryState.WAITING,
        attempts=row.attempts + 1,
        strikes=row.strikes + strike,
        first_failed_at=row.first_failed_at or NOW,
        last_failed_at=NOW,
        not_before=NOW + backoff(row.attempts + 1),
        error=cause,
    )
    set_trouble(db, parcel.destination, cause)
    if retried and cause != row.error:
        _note(db, parcel, "will retry", cause)


def _move(db: Connection, which: ColumnElement[bool], **values: Any) -> list[Parcel]:
    parcels = [
        _parcel(row)
        for row in db.execute(_PARCELS.where(which).with_for_update(of=deliveries, key_share=True))
    ]
    if parcels:
        db.execute(
            update(deliveries).where(_CHOSEN).values(values), {"ids": [parcel.id for parcel in parcels]}
        )
    return parcels


def _of_cases(visit_id: int, case_ids: Collection[int]) -> ColumnElement[bool]:
    return (objects.c.visit_id == visit_id) & (objects.c.case_id.in_(case_ids) | objects.c.case_id.is_(None))


def cancel_unsent(db: Connection, visit_id: int, case_ids: Collection[int]) -> None:
    """Results only: the photograph itself must still reach the archive."""
    unsent = deliveries.c.state.in_([DeliveryState.WAITING, DeliveryState.FAILED])
    which = _of_cases(visit_id, case_ids) & unsent & (objects.c.kind != Kind.ORIGINAL)
    for parcel in _move(db, which, state=DeliveryState.CANCELLED):
        _note(db, parcel, "cancelled")


def revive(db: Connection, visit_id: int, case_ids: Collection[int]) -> list[Parcel]:
    fresh = {"attempts": 0, "strikes": 0, "first_failed_at": None, "last_failed_at": None, "error": None}
    which = _of_cases(visit_id, case_ids) & (deliveries.c.state == DeliveryState.FAILED)
    parcels = _move(db, which, state=DeliveryState.WAITING, not_before=NOW, **fresh)
    for parcel in parcels:
        _note(db, parcel, "revived")
        wake(db, Topic.OUTBOX)
    return parcels


def of_case(db: Connection, visit_id: int, case_id: int) -> Sequence[AnyRow]:
    columns = (
        *objects.c["kind", "sop_instance_uid", "path"],
        *deliveries.c["destination", "state", "attempts", "error"],
    )
    query = select(*columns).outerjoin(deliveries).where(_of_cases(visit_id, [case_id]))
    return db.execute(query.order_by(objects.c.id, deliveries.c.id)).all()


def ask_commitment(db: Connection, parcels: Sequence[Parcel], transaction_uid: str) -> None:
    db.execute(
        insert(commitments), [{"delivery_id": p.id, "transaction_uid": transaction_uid} for p in parcels]
    )


def settle_commitment(
    db: Connection, transaction_uid: str, committed: Collection[str], lost: Collection[str]
) -> None:
    """An answer to any earlier request counts. What the archive does not have is sent again."""
    asked = select(commitments.c.delivery_id).where(commitments.c.transaction_uid == transaction_uid)
    uncommitted = deliveries.c.state == DeliveryState.UNCOMMITTED
    query = _PARCELS.where(deliveries.c.id.in_(asked), uncommitted)
    for row in db.execute(query).all():
        parcel, cause = _parcel(row), "the archive would not commit to it"
        if row.sop_instance_uid in lost:
            newest = latest(db, row.visit_id, row.case_id)[parcel.kind][0] == row.object_id
            state = DeliveryState.FAILED if row.strikes + 1 >= MAX_STRIKES else DeliveryState.WAITING
            again = {"strikes": row.strikes + 1, "not_before": NOW + backoff(row.strikes + 1), "error": cause}
            _change(
                db,
                parcel,
                DeliveryState.UNCOMMITTED,
                state=state if newest else DeliveryState.CANCELLED,
                **again,
            )
            _note(db, parcel, "not committed", cause)
        elif row.sop_instance_uid in committed:
            _change(db, parcel, DeliveryState.UNCOMMITTED, state=DeliveryState.DELIVERED)
            _note(db, parcel, "committed")
        else:
            continue
        db.execute(delete(commitments).where(commitments.c.delivery_id == parcel.id))


def waive_commitment(db: Connection, destination: str) -> None:
    """For a destination that no longer has the option: what it accepted now counts as delivered."""
    which = (deliveries.c.state == DeliveryState.UNCOMMITTED) & (deliveries.c.destination == destination)
    for parcel in _move(db, which, state=DeliveryState.DELIVERED):
        _note(db, parcel, "delivered", "commitment is no longer asked for")

"""Each object's way to each destination: attempts, answers and commitment."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, intersect, select, update

from retigon_node.records import Kind, Stored
from retigon_node.store import outbox
from retigon_node.store.leases import FRESH, SENDING, UNCLAIMED, Lease, backoff
from retigon_node.store.selection import ERASED
from retigon_node.store.sql import NOW, AnyRow, upsert
from retigon_node.store.tables.chart import UNDELIVERED, DeliveryState, commitments, deliveries, objects
from retigon_node.store.tables.operations import destinations, node
from retigon_node.store.wake import Topic, wake

MAX_STRIKES = 6

_CHOSEN = deliveries.c.id.in_(bindparam("ids", expanding=True))
_PARCELS = select(
    *deliveries.c["id", "destination", "may_be_there", "run_alone", "strikes"],
    *objects.c["visit_id", "case_id", "kind", "uid", "envelope", "path", "sha256"],
).join_from(deliveries, objects)
_flying, _flown = deliveries.alias("flying"), objects.alias("flown")
_ON_THE_WIRE = (
    select(_flown.c.visit_id)
    .join_from(_flying, _flown, _flown.c.id == _flying.c.object_id)
    .where(_flying.c.holder.is_not(None), _flying.c.destination + "" == bindparam("name"))
)
_FOLLOWS_ANOTHER = (
    select(_flown.c.id)
    .join(_flying, _flown.c.id == _flying.c.object_id)
    .where(_flown.c.visit_id == objects.c.visit_id, _flown.c.id < objects.c.id)
    .where(_flying.c.destination == bindparam("name"), _flying.c.state + "" == DeliveryState.WAITING)
    .exists()
)
_DUE = (
    _PARCELS.where(deliveries.c.state == bindparam("wanted"), deliveries.c.destination == bindparam("name"))
    .where(deliveries.c.not_before <= NOW, ~select(node.c.delivery_paused).scalar_subquery())
    # A visit's objects go one courier at a time, so that none overtakes the one that it replaces.
    .where(objects.c.visit_id.not_in(_ON_THE_WIRE))
    # A message names no predecessor, so its order is all that a reader has.
    .where((objects.c.series == "") | ~_FOLLOWS_ANOTHER)
    .order_by(deliveries.c.not_before, deliveries.c.id)
    .limit(bindparam("limit"))
)
_CANCELLED = select(deliveries.c.id).where(_CHOSEN, deliveries.c.state + "" == DeliveryState.CANCELLED)
_SENT = (
    update(deliveries)
    .where(_CHOSEN, deliveries.c.error.is_distinct_from(ERASED))
    .values(**UNCLAIMED, delivered_at=NOW, not_before=NOW, error=None)
)


@dataclass(frozen=True, kw_only=True)
class Parcel:
    """One object on its way to one destination."""

    id: int
    destination: str
    visit_id: int
    case_id: int | None
    kind: Kind
    uid: str
    envelope: Mapping[str, str]
    file: Stored
    may_be_there: bool = False
    """From earlier attempts."""
    run_alone: bool = False


def _parcel(row: AnyRow) -> Parcel:
    return Parcel(
        id=row.id,
        destination=row.destination,
        visit_id=row.visit_id,
        case_id=row.case_id,
        kind=Kind(row.kind),
        uid=row.uid,
        envelope=row.envelope,
        file=Stored(row.path, row.sha256),
        may_be_there=row.may_be_there,
        run_alone=row.run_alone,
    )


def _note(db: Connection, parcel: Parcel, action: str, cause: str = "") -> None:
    detail = f"{parcel.kind}: {cause}" if cause else parcel.kind
    outbox.note(db, parcel.visit_id, parcel.case_id, parcel.destination, action, detail)


def due(db: Connection, destination: str, state: DeliveryState, limit: int) -> list[Parcel]:
    return [_parcel(row) for row in db.execute(_DUE, {"name": destination, "wanted": state, "limit": limit})]


def claim(
    db: Connection, holder: str, destination: str, wanted: Sequence[Parcel]
) -> list[tuple[Parcel, Lease]]:
    """Those that are still due, in order. Until their answers are recorded, the destination may have them."""
    ids = {parcel.id for parcel in wanted}
    parcels = {one.id: one for one in due(db, destination, DeliveryState.WAITING, len(ids)) if one.id in ids}
    leases = SENDING.claim(
        db, holder, [(one.id, one.run_alone) for one in parcels.values()], may_be_there=True
    )
    return [(parcels[lease.id], lease) for lease in leases]


def cancelled(db: Connection, ids: Collection[int]) -> set[int]:
    return set(db.scalars(_CANCELLED, {"ids": list(ids)}))


def give_back(db: Connection, parcel: Parcel, lease: Lease) -> None:
    """It was not tried."""
    SENDING.release(db, SENDING.held(lease), may_be_there=parcel.may_be_there)


def give_back_all(db: Connection, holder: str, destination: str) -> None:
    """They may have been sent."""
    SENDING.release(db, (deliveries.c.holder == holder) & (deliveries.c.destination + "" == destination))


def mark_sent(db: Connection, parcels: Sequence[Parcel], *, needs_commitment: bool) -> None:
    """Also one that was cancelled, or lost its lease, while on the wire: the destination does have it."""
    if not parcels:
        return
    state = DeliveryState.UNCOMMITTED if needs_commitment else DeliveryState.DELIVERED
    db.execute(_SENT, {"ids": [parcel.id for parcel in parcels], "state": state, "may_be_there": True})
    upsert(db, destinations, {"name": parcels[0].destination}, {"last_success_at": NOW, "error": None})
    for parcel in parcels:
        _note(db, parcel, "sent" if needs_commitment else "delivered")


def set_trouble(db: Connection, destination: str, cause: str | None) -> None:
    upsert(db, destinations, {"name": destination}, {"error": cause})


def mark_refused(db: Connection, parcel: Parcel, lease: Lease, cause: str) -> None:
    if SENDING.retry(db, lease, cause, give_up=True, may_be_there=parcel.may_be_there):
        _note(db, parcel, "delivery failed", cause)


def _is_odd_one_out(db: Connection, row: AnyRow, *, busy: bool) -> bool:
    """Whether this failure tells against the object, rather than against the destination."""
    passed = (
        db.scalar(select(destinations.c.last_success_at).where(destinations.c.name == row.destination)) or 0
    )
    if row.last_failed_at is not None and passed > row.last_failed_at:
        return True
    if busy or not row.strikes:
        return False
    # With no traffic since, it stays the odd one out unless another object has begun to fail as well.
    waiting = (deliveries.c.state == DeliveryState.WAITING) & (deliveries.c.destination == row.destination)
    return bool(passed > (db.scalar(select(func.max(deliveries.c.first_failed_at)).where(waiting)) or 0))


def mark_unsure(db: Connection, parcel: Parcel, lease: Lease, cause: str, *, busy: bool) -> None:
    """Retried for ever while the destination is at fault; it fails once others have kept passing it."""
    if not (row := db.execute(select(deliveries).where(SENDING.held(lease))).first()):
        return
    strikes = row.strikes + 1 if _is_odd_one_out(db, row, busy=busy) else row.strikes
    give_up = strikes >= MAX_STRIKES
    if give_up:
        cause = f"{cause}, every time, while other objects passed"
    else:
        set_trouble(db, parcel.destination, cause)
    failures = {"strikes": strikes, "first_failed_at": row.first_failed_at or NOW, "last_failed_at": NOW}
    SENDING.retry(db, lease, cause, give_up=give_up, may_be_there=parcel.may_be_there or not busy, **failures)
    if cause != row.error:
        _note(db, parcel, "delivery failed" if give_up else "will retry", cause)


def _move(
    db: Connection, which: ColumnElement[bool], action: str, cause: str = "", **values: Any
) -> list[Parcel]:
    parcels = [_parcel(row) for row in db.execute(_PARCELS.where(which))]
    for parcel in parcels:
        db.execute(update(deliveries).where(deliveries.c.id == parcel.id).values(values))
        _note(db, parcel, action, cause)
        wake(db, Topic.OUTBOX)
    return parcels


def revive(db: Connection, visit_id: int, case_ids: Collection[int]) -> list[Parcel]:
    which = outbox.concerning(visit_id, case_ids) & (deliveries.c.state + "" == DeliveryState.FAILED)
    fresh: dict[str, Any] = FRESH | {
        "strikes": 0,
        "first_failed_at": None,
        "last_failed_at": None,
        "not_before": NOW,
    }
    return _move(db, which, "revived", state=DeliveryState.WAITING, **fresh)


def _undelivered(destination: str) -> ColumnElement[bool]:
    return deliveries.c.state.in_(UNDELIVERED) & (deliveries.c.destination == destination)


def kinds_for(db: Connection, destination: str) -> set[Kind]:
    query = select(objects.c.kind).join(deliveries).where(_addressed(destination)).distinct()
    return set(map(Kind, db.scalars(query)))


def discard(db: Connection, destination: str) -> list[Parcel]:
    db.execute(delete(destinations).where(destinations.c.name == destination))
    return _move(db, _undelivered(destination), "discarded", state=DeliveryState.CANCELLED)


def _addressed(destination: str) -> ColumnElement[bool]:
    return deliveries.c.state.in_(DeliveryState) & (deliveries.c.destination == destination)


def served_apart(db: Connection, one: str, other: str) -> set[int]:
    """The visits of which `one` has an object that `other` lacks, while `other` has some too."""
    theirs = select(deliveries.c.object_id).where(_addressed(other))
    lacking = select(deliveries.c.object_id).where(_addressed(one)).except_(theirs)
    visits = (select(objects.c.visit_id).where(objects.c.id.in_(ids)) for ids in (lacking, theirs))
    return set(db.scalars(intersect(*visits)))


def redirect(db: Connection, old: str, new: str) -> list[Parcel]:
    """`new` takes over the whole record of `old`, so that later reports still cite what `old` was sent."""
    parcels = _move(db, _undelivered(old), "redirected", f"to {new}", state=DeliveryState.WAITING, **FRESH)
    other = deliveries.alias("other")
    has_it = select(other.c.id).where(other.c.object_id == deliveries.c.object_id, other.c.destination == new)
    db.execute(
        update(deliveries).where(deliveries.c.destination == old, ~has_it.exists()).values(destination=new)
    )
    discard(db, old)
    return parcels


def ask_commitment(db: Connection, parcels: Sequence[Parcel], transaction_uid: str) -> None:
    db.execute(
        insert(commitments), [{"delivery_id": p.id, "transaction_uid": transaction_uid} for p in parcels]
    )


def postpone(db: Connection, parcels: Sequence[Parcel], seconds: float) -> None:
    db.execute(
        update(deliveries).where(_CHOSEN).values(not_before=NOW + seconds), {"ids": [p.id for p in parcels]}
    )


def settle_commitment(
    db: Connection, transaction_uid: str, committed: Collection[str], lost: Collection[str]
) -> set[int]:
    """An answer to any earlier request counts. What the archive lacks waits again; returns those visits."""
    asked = select(commitments.c.delivery_id).where(commitments.c.transaction_uid == transaction_uid)
    uncommitted = deliveries.c.id.in_(asked) & (deliveries.c.state + "" == DeliveryState.UNCOMMITTED)
    changed = set()
    for row in db.execute(_PARCELS.where(uncommitted)).all():
        this, cause, strikes = (
            deliveries.c.id == row.id,
            "the archive would not commit to it",
            row.strikes + 1,
        )
        if row.uid in lost:
            state = DeliveryState.FAILED if strikes >= MAX_STRIKES else DeliveryState.WAITING
            again = {"strikes": strikes, "not_before": NOW + backoff(strikes), "error": cause}
            _move(db, this, "not committed", cause, state=state, **again)
            changed.add(row.visit_id)
        elif row.uid in committed:
            _move(db, this, "committed", state=DeliveryState.DELIVERED)
        else:
            continue
        db.execute(delete(commitments).where(commitments.c.delivery_id == row.id))
    return changed


def waive_commitment(db: Connection, destination: str) -> None:
    """For a destination that no longer has the option: what it accepted now counts as delivered."""
    which = (deliveries.c.state == DeliveryState.UNCOMMITTED) & (deliveries.c.destination == destination)
    _move(db, which, "delivered", "commitment is no longer asked for", state=DeliveryState.DELIVERED)

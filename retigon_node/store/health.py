"""Facts about the node as a whole: its identity, its processes, its peers, and whose turn a job is."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, func, select, update

from retigon_node.store.sql import DAY, NOW, AnyRow, insert_new, upsert
from retigon_node.store.tables.chart import instances
from retigon_node.store.tables.operations import backfills, destinations, node, processes, refusals, turns
from retigon_node.store.wake import Topic, wake

ALIVE_SECONDS = 35
STARTING = "starting"
KEPT_REFUSALS = 100
RECENT = 200


def now(db: Connection) -> float:
    return float(db.execute(select(NOW)).scalar_one())


def identity(db: Connection) -> AnyRow:
    """The one row of `node`."""
    return db.execute(select(node)).one()


def pause_delivery(db: Connection, *, paused: bool) -> None:
    db.execute(update(node).values(delivery_paused=paused))
    wake(db, Topic.OUTBOX)


def take_turn(db: Connection, job: str, every: float) -> bool:
    """True for one caller in each period, however many nodes ask."""
    db.execute(insert_new(db.dialect.name, turns), {"job": job, "due": 0})
    take = update(turns).where(turns.c.job == job, turns.c.due <= NOW).values(due=NOW + every)
    return db.execute(take).rowcount == 1


def beat(
    db: Connection, name: str, role: str, error: str | None, running: dict[str, Any] | None = None
) -> None:
    upsert(db, processes, {"name": name}, {"role": role, "seen_at": NOW, "error": error, "running": running})


def sign_off(db: Connection, prefix: str) -> None:
    """Forget the processes whose names start so, and any that has been silent for a day."""
    gone = processes.c.name.startswith(prefix, autoescape=True) | (processes.c.seen_at < NOW - DAY)
    db.execute(delete(processes).where(gone))


_LIVING = (
    select(*processes.c["name", "role", "error", "running"])
    .where(processes.c.seen_at.between(NOW - ALIVE_SECONDS, NOW + ALIVE_SECONDS))
    .order_by(processes.c.name)
)


def living(db: Connection) -> Sequence[AnyRow]:
    """The processes that have had a heartbeat within `ALIVE_SECONDS`."""
    return db.execute(_LIVING).all()


def last_beat(db: Connection) -> float | None:
    """Of any process that did not sign off."""
    latest: float | None = db.scalar(select(func.max(processes.c.seen_at)))
    return latest


def refuse(db: Connection, sender: str, reason: str) -> None:
    """Count a refusal for `status`. Only the latest `KEPT_REFUSALS` kinds are kept."""
    latest = {"count": 1, "last_at": NOW, "resolved": False}
    upsert(db, refusals, {"sender": sender, "reason": reason}, latest, count=refusals.c.count + 1)
    kept = select(refusals.c.id).order_by(refusals.c.last_at.desc()).limit(KEPT_REFUSALS)
    db.execute(delete(refusals).where(refusals.c.id.not_in(kept)))


def _has_stored_since() -> ColumnElement[bool]:
    latest = (
        select(*instances.c["sender", "received_at"]).order_by(instances.c.id.desc()).limit(RECENT).subquery()
    )
    since = (latest.c.sender == refusals.c.sender) & latest.c.received_at.between(refusals.c.last_at, NOW)
    return select(latest).where(since).exists()


_OF_THE_DAY = refusals.c.last_at > NOW - DAY
_MENDED = _has_stored_since()
_REFUSALS = (
    select(*refusals.c["sender", "reason", "last_at"], refusals.c.count.label("times"))
    .add_columns((refusals.c.resolved | _MENDED).label("resolved"))
    .where(_OF_THE_DAY)
    .order_by(refusals.c.last_at.desc())
)


def recent_refusals(db: Connection) -> Sequence[AnyRow]:
    """Of the last day. One is resolved once that sender has stored a photograph since, or it is dismissed."""
    return db.execute(_REFUSALS).all()


def keep_resolved(db: Connection) -> None:
    """Before the photograph that resolved a refusal is no longer among the recent ones."""
    db.execute(update(refusals).where(_OF_THE_DAY, ~refusals.c.resolved, _MENDED).values(resolved=True))


def dismiss_refusals(db: Connection, sender: str | None) -> int:
    """One sender's, or all, until they happen again. Returns how many there were."""
    chosen = update(refusals).where(_OF_THE_DAY, ~refusals.c.resolved).values(resolved=True)
    return db.execute(chosen.where(refusals.c.sender == sender) if sender else chosen).rowcount


def note_contact(db: Connection, destination: str, trouble: str | None) -> None:
    """The outcome of a probe or of an attempt to connect; None if it answered."""
    answered = {} if trouble else {"answered_at": NOW}
    upsert(db, destinations, {"name": destination}, {"error": trouble, "checked_at": NOW, **answered})


def note_refusal(db: Connection, destination: str, cause: str) -> None:
    upsert(db, destinations, {"name": destination}, {"refusal": cause, "refused_at": NOW})


def destination_states(db: Connection) -> dict[str, AnyRow]:
    return {row.name: row for row in db.execute(select(destinations))}


def is_backfilled(db: Connection, key: str) -> bool:
    return db.scalar(select(backfills.c.id).where(backfills.c.key == key)) is not None


def mark_backfilled(db: Connection, key: str) -> None:
    db.execute(insert_new(db.dialect.name, backfills), {"key": key})

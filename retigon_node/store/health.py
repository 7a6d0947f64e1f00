"""Facts about the node as a whole: its identity, its processes, whom it refused, and what is waiting."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Table, case, delete, func, select, update

from retigon_node.chart.facts import CaseState
from retigon_node.store.sql import DAY, NOW, AnyRow, insert_new, upsert
from retigon_node.store.tables.chart import (
    UNDELIVERED,
    analyses,
    cases,
    deliveries,
    instances,
    referrals,
    reviews,
)
from retigon_node.store.tables.operations import backfills, destinations, node, processes, refusals, turns
from retigon_node.store.wake import Topic, wake

ALIVE_SECONDS = 35
STARTING = "starting"
KEPT_REFUSALS = 100
RECENT = 200


def now(db: Connection) -> float:
    return float(db.execute(select(NOW)).scalar_one())


def identity(db: Connection) -> AnyRow:
    return db.execute(select(node)).one()


def pause_delivery(db: Connection, *, paused: bool) -> None:
    db.execute(update(node).values(delivery_paused=paused))
    wake(db, Topic.OUTBOX)


def take_turn(db: Connection, job: str, every: float) -> bool:
    """True for one caller in each period, however many nodes ask."""
    db.execute(insert_new(db.dialect.name, turns), {"job": job, "due": 0})
    return (
        db.execute(
            update(turns).where(turns.c.job == job, turns.c.due <= NOW).values(due=NOW + every)
        ).rowcount
        == 1
    )


def postpone(db: Connection, job: str, seconds: float) -> None:
    upsert(db, turns, {"job": job}, {"due": NOW + seconds})


def beat(db: Connection, name: str, role: str, error: str | None) -> None:
    upsert(db, processes, {"name": name}, {"role": role, "seen_at": NOW, "error": error})


def sign_off(db: Connection, prefix: str) -> None:
    gone = processes.c.name.startswith(prefix, autoescape=True) | (processes.c.seen_at < NOW - DAY)
    db.execute(delete(processes).where(gone))


def living(db: Connection) -> Sequence[AnyRow]:
    query = select(*processes.c["name", "role", "error"]).where(processes.c.seen_at > NOW - ALIVE_SECONDS)
    return db.execute(query.order_by(processes.c.name)).all()


def refuse(db: Connection, sender: str, reason: str) -> None:
    upsert(
        db,
        refusals,
        {"sender": sender, "reason": reason},
        {"count": 1, "last_at": NOW},
        count=refusals.c.count + 1,
    )
    kept = select(refusals.c.id).order_by(refusals.c.last_at.desc()).limit(KEPT_REFUSALS)
    db.execute(delete(refusals).where(refusals.c.id.not_in(kept)))


def recent_refusals(db: Connection) -> Sequence[AnyRow]:
    """Of the last day. A refusal is resolved once that sender has stored a photograph since."""
    latest = (
        select(instances.c.sender, instances.c.received_at)
        .order_by(instances.c.id.desc())
        .limit(RECENT)
        .subquery()
    )
    since = select(latest).where(
        latest.c.sender == refusals.c.sender, latest.c.received_at > refusals.c.last_at
    )
    query = select(*refusals.c["sender", "reason", "last_at"], refusals.c.count.label("times"))
    query = query.add_columns(since.exists().label("resolved")).where(refusals.c.last_at > NOW - DAY)
    return db.execute(query.order_by(refusals.c.last_at.desc())).all()


def _count(db: Connection, table: Table, *conditions: Any) -> int:
    return db.execute(select(func.count()).select_from(table).where(*conditions)).scalar_one()


def case_counts(db: Connection) -> dict[str, int]:
    return {state.value: _count(db, cases, cases.c.state == state) for state in CaseState}


def outcome_counts(db: Connection) -> dict[str, int]:
    query = (
        select(cases.c.outcome, func.count()).where(cases.c.outcome.is_not(None)).group_by(cases.c.outcome)
    )
    return {outcome: count for outcome, count in db.execute(query)}  # noqa: C416


def silent_count(db: Connection) -> int:
    return _count(db, cases, cases.c.place == "silent")


def flag_counts(db: Connection) -> Sequence[AnyRow]:
    flagged = select(cases.c.flag, cases.c.state).where(cases.c.flag.is_not(None)).subquery()
    settled = flagged.c.state.concat("") == CaseState.DONE  # Until then it may turn out to be a duplicate.
    return db.execute(select(flagged.c.flag, func.count()).where(settled).group_by(flagged.c.flag)).all()


def oldest_queued(db: Connection) -> AnyRow:
    """The longest wait among live cases, and an error that some waiting case has met."""
    wait = func.max(case((cases.c.priority == 0, NOW - cases.c.queued_at)))
    query = select(func.coalesce(wait, 0).label("seconds"), func.max(cases.c.error).label("error"))
    return db.execute(query.where(cases.c.state == CaseState.QUEUED)).one()


def undelivered(db: Connection) -> Sequence[AnyRow]:
    key = deliveries.c["destination", "state"]
    oldest = (NOW - func.min(deliveries.c.created_at)).label("oldest")
    query = select(*key, func.count().label("objects"), oldest, func.max(deliveries.c.error).label("error"))
    return db.execute(query.where(deliveries.c.state.in_(UNDELIVERED)).group_by(*key)).all()


def destination_states(db: Connection) -> dict[str, AnyRow]:
    return {row.name: row for row in db.execute(select(destinations))}


def backlog(db: Connection, *, of_referrals: bool, overdue_days: float) -> AnyRow:
    table = referrals if of_referrals else reviews
    overdue = func.count(case((table.c.opened_at < NOW - overdue_days * DAY, 1))).label("overdue")
    oldest = func.coalesce(NOW - func.min(table.c.opened_at), 0).label("oldest_seconds")
    return db.execute(
        select(func.count().label("waiting"), overdue, oldest).where(table.c.closed_at.is_(None))
    ).one()


def recent_step_seconds(db: Connection) -> dict[str, Sequence[float]]:
    took = deliveries.c.delivered_at - deliveries.c.created_at
    delivered = db.scalars(select(took).order_by(deliveries.c.id.desc()).limit(RECENT))
    return {
        "grading": db.scalars(select(analyses.c.seconds).order_by(analyses.c.id.desc()).limit(RECENT)).all(),
        "delivery": [seconds for seconds in delivered if seconds is not None],
    }


def is_backfilled(db: Connection, key: str) -> bool:
    return bool(_count(db, backfills, backfills.c.key == key))


def mark_backfilled(db: Connection, key: str) -> None:
    db.execute(insert_new(db.dialect.name, backfills), {"key": key})

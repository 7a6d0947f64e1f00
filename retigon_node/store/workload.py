"""What is done, waiting and failed. No query here takes longer as finished cases accumulate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Select, Table, bindparam, case, func, literal, select, union_all

from retigon_node.chart.facts import CaseState
from retigon_node.store.selection import failed_cases
from retigon_node.store.sql import DAY, NOW, AnyRow
from retigon_node.store.tables.chart import (
    UNDELIVERED,
    DeliveryState,
    Priority,
    analyses,
    cases,
    changes,
    deliveries,
    referrals,
    reviews,
)
from retigon_node.store.tables.operations import counts

RECENT = 200
_PENDING = (CaseState.QUEUED, CaseState.WORKING)


@dataclass(frozen=True)
class Waiting:
    """The work of one of the workers' queues that could be done now."""

    since: float | None
    live_since: float | None
    """Leaving out imports and backfills, which may wait for long."""
    error: str | None
    """What some job has met, and is being retried for."""


@dataclass(frozen=True)
class Failure:
    step: str
    """grading, building or delivery."""
    destination: str | None
    cause: str | None
    count: int


def _heads(table: Table, since: Any, ranks: Sequence[int], order: Any, *due: Any) -> Select[Any, Any, Any]:
    """Jobs are taken in order, so the oldest and the retried ones are at the head of each priority."""
    row = table.c
    columns = select(since.label("since"), row.priority, row.error)
    parts = [columns.where(row.state == CaseState.WORKING)]
    for rank in ranks:
        head = columns.where(row.state == CaseState.QUEUED, row.priority == rank, *due)
        parts.append(select(head.order_by(order).limit(RECENT).subquery()))
    heads = union_all(*parts).subquery()
    live = case((heads.c.priority < ranks[-1], heads.c.since))
    return select(func.min(heads.c.since), func.min(live), func.max(heads.c.error))


_TO_GRADE = _heads(cases, cases.c.queued_at, list(Priority), cases.c.id)
# A summary's quiet time is no wait; a retry's pause is.
_IS_DUE = (changes.c.not_before <= NOW) | changes.c.error.is_not(None)
_DUE_SINCE = case(
    (changes.c.error.is_(None) & (changes.c.not_before > changes.c.queued_at), changes.c.not_before),
    else_=changes.c.queued_at,
)
_TO_BUILD = _heads(changes, _DUE_SINCE, range(3), changes.c.not_before, _IS_DUE)
_CHANGES = select(func.count()).where(changes.c.state.in_(_PENDING))
_COUNTS = select(*counts.c["state", "place", "outcome", "flag", "number"]).where(counts.c.number != 0)
_UNDELIVERED = (
    select(*deliveries.c["destination", "state"], func.count().label("objects"))
    .add_columns(
        func.min(deliveries.c.created_at).label("since"), func.max(deliveries.c.error).label("error")
    )
    .where(deliveries.c.state.in_(UNDELIVERED))
    .group_by(*deliveries.c["destination", "state"])
)
_FAILURES = union_all(
    *(
        select(literal(step), literal(None), table.c.error, func.count())
        .where(table.c.state == CaseState.FAILED)
        .group_by(table.c.error)
        for step, table in (("grading", cases), ("building", changes))
    )
)
_REFUSED = (
    select(literal("delivery"), *deliveries.c["destination", "error"], func.count())
    .where(deliveries.c.state == DeliveryState.FAILED)
    .group_by(*deliveries.c["destination", "error"])
)


def _backlog(table: Table) -> Select[Any, Any, Any]:
    def of_open(measure: Any, *conditions: Any) -> Any:
        return (
            select(measure)
            .select_from(table)
            .where(table.c.closed_at.is_(None), *conditions)
            .scalar_subquery()
        )

    return select(
        of_open(func.count()).label("waiting"),
        of_open(func.count(), table.c.opened_at < NOW - bindparam("allowed", type_=NOW.type)).label(
            "overdue"
        ),
        func.coalesce(NOW - of_open(func.min(table.c.opened_at)), 0).label("oldest_seconds"),
    )


_BACKLOGS = {"reviews": _backlog(reviews), "referrals": _backlog(referrals)}


def case_counts(db: Connection) -> Sequence[AnyRow]:
    """The number of cases for each state, place, outcome and flag that occur together. None reads as ""."""
    return db.execute(_COUNTS).all()


def to_grade(db: Connection) -> Waiting:
    return Waiting(*db.execute(_TO_GRADE).one())


def to_build(db: Connection) -> Waiting:
    return Waiting(*db.execute(_TO_BUILD).one())


def count_changes(db: Connection) -> int:
    """Those in their quiet time too."""
    return db.execute(_CHANGES).scalar_one()


def undelivered(db: Connection) -> Sequence[AnyRow]:
    """By destination and state."""
    return db.execute(_UNDELIVERED).all()


def failures(db: Connection) -> list[Failure]:
    """By cause, the commonest first."""
    found = (Failure(*row) for query in (_FAILURES, _REFUSED) for row in db.execute(query))
    return sorted(found, key=lambda failure: -failure.count)


def count_failed_cases(db: Connection) -> int:
    return db.execute(select(func.count()).select_from(failed_cases().subquery())).scalar_one()


def backlog(db: Connection, name: str, overdue_days: float) -> dict[str, Any]:
    """Of "reviews" or "referrals": how many are waiting and overdue, and the oldest's age."""
    return db.execute(_BACKLOGS[name], {"allowed": overdue_days * DAY}).one()._asdict()


_STEP_SECONDS = {
    "grading": select(analyses.c.seconds).order_by(analyses.c.id.desc()).limit(RECENT),
    "delivery": select(deliveries.c.delivered_at - deliveries.c.created_at)
    .order_by(deliveries.c.id.desc())
    .limit(RECENT),
}


def recent_step_seconds(db: Connection) -> dict[str, list[float]]:
    return {
        step: [seconds for seconds in db.scalars(query).all() if seconds is not None]
        for step, query in _STEP_SECONDS.items()
    }

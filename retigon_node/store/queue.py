"""The workers' two queues: cases to grade, and changed visits whose objects are to be built."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, delete, select, update

from retigon_node.chart.facts import Case, CaseState
from retigon_node.chart.formats import PHOTOGRAPHS
from retigon_node.store import facts, history
from retigon_node.store.leases import BUILDING, FRESH, GRADING, MAX_ATTEMPTS, UNCLAIMED, Lease, Queue
from retigon_node.store.sql import NOW, upsert
from retigon_node.store.tables.chart import Priority, cases, changes
from retigon_node.store.wake import Topic, wake

_NEXT_CASES = (
    select(cases.c.id, cases.c.run_alone, cases.c.priority)
    .where(cases.c.state == CaseState.QUEUED, cases.c.not_before <= NOW)
    .order_by(cases.c.priority, cases.c.id)
    .limit(bindparam("limit"))
)
_NEXT_CHANGE = (
    select(*changes.c["id", "visit_id", "job", "priority"])
    .where(changes.c.state == CaseState.QUEUED, changes.c.not_before <= NOW)
    .order_by(changes.c.priority, changes.c.not_before)
    .limit(1)
)
_IS_HELD = (cases.c.id == bindparam("case")) & (cases.c.token == bindparam("held"))
_HELD = select(*cases.c["priority", "silent", "released"]).where(_IS_HELD)
_FINISH = update(cases).where(_IS_HELD).values(**UNCLAIMED, error=None)


@dataclass(frozen=True)
class Held:
    """What may have changed about a case while it was being graded."""

    priority: Priority
    silent: bool
    released: bool


@dataclass(frozen=True)
class Grading:
    lease: Lease
    case: Case


@dataclass(frozen=True)
class Building:
    lease: Lease
    visit_id: int
    job: str


def claim(db: Connection, holder: str, limit: int) -> Building | list[Grading]:
    """The most urgent work: one changed visit, or up to `limit` cases, oldest first."""
    due, change = db.execute(_NEXT_CASES, {"limit": limit}).all(), db.execute(_NEXT_CHANGE).first()
    if change and (not due or change.priority <= due[0].priority):
        [lease] = BUILDING.claim(db, holder, [(change.id, True)])
        return Building(lease, change.visit_id, change.job)
    if not (leases := GRADING.claim(db, holder, [(case.id, case.run_alone) for case in due])):
        return []
    claimed = {case.id: case for case in facts.cases_by_id(db, [lease.id for lease in leases])}
    history.record(db, claimed, holder, "claimed")
    return [Grading(lease, claimed[lease.id]) for lease in leases]


def still_held(db: Connection, lease: Lease) -> Held | None:
    """None if the claim has been lost; the caller must then write nothing."""
    row = db.execute(_HELD, {"case": lease.id, "held": lease.token}).first()
    return Held(Priority(row.priority), row.silent, row.released) if row else None


def finish(db: Connection, lease: Lease, state: CaseState, **values: Any) -> None:
    db.execute(_FINISH, {"case": lease.id, "held": lease.token, "state": state, **values})


def retry(db: Connection, queue: Queue, lease: Lease, cause: str, *, for_ever: bool) -> None:
    """A fault of the disk, the database or the device is retried for ever; any other soon fails visibly."""
    give_up = not for_ever and lease.attempts + 1 >= MAX_ATTEMPTS
    if queue.retry(db, lease, cause, give_up=give_up):
        queue.note(db, [lease.id], lease.holder, "failed" if give_up else "will retry", cause)
        if give_up and queue is GRADING:  # Its visit's summary must not pass for complete.
            mark_changed(db, facts.get_case(db, lease.id).visit_id, PHOTOGRAPHS, Priority.LIVE)


def enqueue(db: Connection, case_ids: Collection[int], actor: str, action: str, **values: Any) -> None:
    """For a new analysis."""
    queued = GRADING.release(
        db, cases.c.id.in_(case_ids), state=CaseState.QUEUED, queued_at=NOW, **FRESH, **values
    )
    history.record(db, queued, actor, action)


def _change(job: str, priority: Priority, delay: float) -> dict[str, Any]:
    # Against cases, a live report goes first, a live summary between live and bulk, and anything else last.
    live_rank = 0 if job == PHOTOGRAPHS else 1
    rank = 2 if priority is Priority.BULK else live_rank
    return {"priority": rank, "state": CaseState.QUEUED, "not_before": NOW + delay, "queued_at": NOW}


def mark_changed(db: Connection, visit_id: int, job: str, priority: Priority, delay: float = 0) -> None:
    """Starts the job's wait again, and takes it from any worker that has it."""
    upsert(db, changes, {"visit_id": visit_id, "job": job}, UNCLAIMED | FRESH | _change(job, priority, delay))
    wake(db, Topic.CASES)


def ensure_changed(db: Connection, visit_id: int, job: str, delay: float) -> None:
    """Leaves a job that is there already as it is, with its wait and its failures."""
    if not db.scalar(select(changes.c.id).where(changes.c.visit_id == visit_id, changes.c.job == job)):
        mark_changed(db, visit_id, job, Priority.LIVE, delay)


def finish_change(db: Connection, lease: Lease) -> None:
    db.execute(delete(changes).where(BUILDING.held(lease)))


def postpone_change(db: Connection, lease: Lease, seconds: float) -> None:
    BUILDING.release(db, BUILDING.held(lease), not_before=NOW + seconds)


def failed_changes(db: Connection, visit_id: int) -> dict[str, str]:
    """The cause, by job."""
    failed = (changes.c.visit_id == visit_id) & (changes.c.state == CaseState.FAILED)
    return {row.job: row.error for row in db.execute(select(changes.c.job, changes.c.error).where(failed))}


def revive_changes(db: Connection, visit_id: int) -> bool:
    failed = (changes.c.visit_id == visit_id) & (changes.c.state == CaseState.FAILED)
    return bool(BUILDING.release(db, failed, state=CaseState.QUEUED, **FRESH))

"""The one way that background work is claimed, retried, watched and failed: grading, building and sending."""

import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Table, Update, bindparam, case, select, update

from retigon_node.store import history
from retigon_node.store.sql import NOW
from retigon_node.store.tables.chart import cases, changes, deliveries, objects
from retigon_node.store.wake import Topic, wake

LEASE_SECONDS = 30
MAX_ATTEMPTS = 4
MAX_CRASHES = 3
MAX_RETRY_SECONDS = 30
SWEEP_SECONDS = 5
"""How often a live process gives back what it does not know that it holds, and would renew for ever.

The answer to a claim's commit can be lost, and a database that crashes can forget that a job was finished.
"""
FAILED = "failed"
CRASHES = "it crashes or hangs the process, every time"

UNCLAIMED = {"holder": None, "token": None, "lease_until": None, "claimed_at": None}
FRESH: dict[str, Any] = {"attempts": 0, "crashes": 0, "not_before": 0, "error": None}


def backoff(failures: int) -> float:
    return float(min(0.25 * 2 ** min(failures, 10), MAX_RETRY_SECONDS))


@dataclass(frozen=True, kw_only=True)
class Lease:
    """Whatever changes a job takes its token away, and the holder's outcome then counts for nothing."""

    id: int
    token: str
    holder: str
    attempts: int
    crashes: int


@dataclass(frozen=True, kw_only=True)
class Queue:
    table: Table
    waiting: str
    working: str
    topic: Topic
    time_limit: float
    """Seconds after which the watchdog ends a process that still holds one of its jobs."""
    cases_of: Callable[[Collection[int]], Select[Any]]
    """The cases in whose history the jobs belong."""

    @cached_property
    def _claim(self) -> Update:
        row = self.table.c
        free = (
            row.id.in_(bindparam("ids", expanding=True)) & (row.state == self.waiting) & row.holder.is_(None)
        )
        claimed = {"state": self.working, "claimed_at": NOW, "lease_until": NOW + LEASE_SECONDS}
        return update(self.table).where(free).values(claimed).returning(row.id, row.attempts, row.crashes)

    def claim(
        self, db: Connection, holder: str, due: Sequence[tuple[int, bool]], **values: Any
    ) -> list[Lease]:
        """From ids in order, each with whether a failure has made it suspect. Such a one comes by itself."""
        if not due:
            return []
        ids = [due[0][0]] if due[0][1] else [job_id for job_id, alone in due if not alone]
        token = uuid.uuid4().hex
        won = db.execute(self._claim, {"ids": ids, "holder": holder, "token": token, **values})
        leases = (
            Lease(id=r.id, token=token, holder=holder, attempts=r.attempts, crashes=r.crashes) for r in won
        )
        return sorted(leases, key=lambda lease: ids.index(lease.id))

    def held(self, lease: Lease) -> ColumnElement[bool]:
        return (self.table.c.id == lease.id) & (self.table.c.token == lease.token)

    def note(self, db: Connection, ids: Collection[int], actor: str, action: str, detail: str = "") -> None:
        if ids:
            history.record(db, db.scalars(self.cases_of(ids)).all(), actor, action, detail)

    def release(
        self, db: Connection, which: ColumnElement[bool], *, fail: Any = False, **values: Any
    ) -> list[int]:
        """Take any claim away. A job that was cancelled meanwhile stays so."""
        state = self.table.c.state
        failed = case((fail, FAILED), else_=self.waiting) if fail is not False else self.waiting
        after = {"state": case((state == self.working, failed), else_=state), **UNCLAIMED, **values}
        if released := db.scalars(
            update(self.table).where(which).values(after).returning(self.table.c.id)
        ).all():
            wake(db, self.topic)
        return list(released)

    def retry(self, db: Connection, lease: Lease, cause: str, *, give_up: bool, **values: Any) -> bool:
        """Count the attempt, and run the job again later or fail it visibly. False if the lease was lost."""
        attempts = lease.attempts + 1
        again = {
            "attempts": attempts,
            "not_before": NOW + backoff(attempts),
            "run_alone": True,
            "error": cause,
        }
        fail = self.table.c.id == lease.id if give_up else False
        return bool(self.release(db, self.held(lease), fail=fail, **again | values))


GRADING = Queue(
    table=cases,
    waiting="queued",
    working="working",
    topic=Topic.CASES,
    time_limit=120,
    cases_of=lambda ids: select(cases.c.id).where(cases.c.id.in_(ids)),
)
BUILDING = Queue(
    table=changes,
    waiting="queued",
    working="working",
    topic=Topic.CASES,
    time_limit=60,
    cases_of=lambda ids: (
        select(cases.c.id).join(changes, changes.c.visit_id == cases.c.visit_id).where(changes.c.id.in_(ids))
    ),
)
SENDING = Queue(
    table=deliveries,
    waiting="waiting",
    working="waiting",
    topic=Topic.OUTBOX,
    time_limit=3600,  # Transports time out on silence; this is for the largest object on the slowest link.
    cases_of=lambda ids: (
        select(objects.c.case_id)
        .join(deliveries)
        .where(deliveries.c.id.in_(ids), objects.c.case_id.is_not(None))
        .distinct()
    ),
)
QUEUES = (GRADING, BUILDING, SENDING)


def renew(db: Connection, holder: str) -> bool:
    """Extend a live process's leases. False if it has held one beyond its time limit, and must be ended."""
    on_time = True
    for queue in QUEUES:
        row = queue.table.c
        extend = update(queue.table).where(row.holder == holder).values(lease_until=NOW + LEASE_SECONDS)
        on_time &= (
            max(db.scalars(extend.returning(NOW - row.claimed_at)).all(), default=0) <= queue.time_limit
        )
    return on_time


def give_back(db: Connection, holder: str, *, crashed: bool) -> None:
    """A crash counts against a job only when the process held no other."""
    held = {q: db.scalars(select(q.table.c.id).where(q.table.c.holder == holder)).all() for q in QUEUES}
    to_blame = crashed and sum(map(len, held.values())) == 1
    for queue, ids in held.items():
        row = queue.table.c
        values: dict[str, Any] = {"run_alone": True} if crashed else {}
        if to_blame:
            last = row.crashes >= MAX_CRASHES
            values |= {
                "crashes": row.crashes + 1,
                "fail": last,
                "error": case((last, CRASHES), else_=row.error),
            }
        if ids:
            queue.release(db, row.id.in_(ids), **values)
            queue.note(db, ids, holder, "worker crashed" if crashed else "given back")


def recover_expired(db: Connection, actor: str) -> None:
    """A lease that ends too far ahead was given before the clock stepped back."""
    for queue in QUEUES:
        row = queue.table.c
        expired = row.holder.is_not(None) & ~row.lease_until.between(NOW, NOW + 2 * LEASE_SECONDS)
        queue.note(db, queue.release(db, expired), actor, "lease expired")

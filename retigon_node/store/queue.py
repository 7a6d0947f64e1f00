"""The queue of cases: claims under a lease, retries and recovery."""

import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, select, update

from retigon_node.findings import Eye
from retigon_node.headers import Header
from retigon_node.records import Stored
from retigon_node.store import history
from retigon_node.store.sql import NOW, AnyRow
from retigon_node.store.tables.chart import CaseState, Priority, cases, instances
from retigon_node.store.wake import Topic, wake

LEASE_SECONDS = 30
MAX_ATTEMPTS = 4
MAX_CRASHES = 3
MAX_RETRY_SECONDS = 30

_UNCLAIMED = {"holder": None, "token": None, "lease_until": None, "claimed_at": None}
_WORKING = cases.c.state == CaseState.WORKING
_NEXT = (
    select(cases.c.id, cases.c.run_alone)
    .where(cases.c.state == CaseState.QUEUED, cases.c.not_before <= NOW)
    .order_by(cases.c.priority, cases.c.id)
    .limit(bindparam("limit"))
    .with_for_update(skip_locked=True, key_share=True)
)
_CHOSEN = cases.c.id.in_(bindparam("ids", expanding=True))
_CLAIM = (
    update(cases)
    .where(_CHOSEN)
    .values(state=CaseState.WORKING, claimed_at=NOW, lease_until=NOW + LEASE_SECONDS)
)
_JOBS = select(cases, *instances.c["path", "sha256", "header"]).join(instances).where(_CHOSEN)
_FINISH = (
    update(cases)
    .where(cases.c.id == bindparam("case"), cases.c.token == bindparam("held"))
    .values(**_UNCLAIMED, needs_analysis=False, error=None)
)


@dataclass(frozen=True, kw_only=True)
class Job:
    """A claimed case. Whatever changes the case takes the token away, and the work is then done again."""

    case_id: int
    visit_id: int
    token: str
    holder: str
    header: Header
    file: Stored | None
    frame: int
    eye_key: str
    priority: Priority
    silent: bool
    needs_analysis: bool
    is_first_analysis: bool
    has_pixels: bool
    flag: str | None
    attempts: int
    crashes: int


def header_of(row: AnyRow) -> Header:
    return Header(**row.header | {"eye": Eye(row.header["eye"])})


def file_of(row: AnyRow) -> Stored | None:
    return Stored(row.path, row.sha256) if row.path else None


def claim(db: Connection, holder: str, limit: int) -> list[Job]:
    """Live work first, then oldest first. A case that a crash has made suspect comes by itself."""
    due = db.execute(_NEXT, {"limit": limit}).all()
    if not due:
        return []
    ids = [due[0].id] if due[0].run_alone else [case.id for case in due if not case.run_alone]
    token = uuid.uuid4().hex
    db.execute(_CLAIM, {"ids": ids, "holder": holder, "token": token})
    history.record(db, ids, holder, "claimed")
    return [
        Job(
            case_id=row.id,
            visit_id=row.visit_id,
            token=token,
            holder=holder,
            header=header_of(row),
            file=file_of(row),
            frame=row.frame,
            eye_key=row.eye_key,
            priority=Priority(row.priority),
            silent=row.silent,
            needs_analysis=row.needs_analysis,
            is_first_analysis=row.outcome is None,
            has_pixels=row.signature is not None,
            flag=row.flag,
            attempts=row.attempts,
            crashes=row.crashes,
        )
        for row in sorted(db.execute(_JOBS, {"ids": ids}), key=lambda row: ids.index(row.id))
    ]


def finish(db: Connection, job: Job, state: CaseState, **values: Any) -> bool:
    """False if the claim has been lost; the caller must then write nothing."""
    return (
        db.execute(_FINISH, {"case": job.case_id, "held": job.token, "state": state, **values}).rowcount == 1
    )


def _release(db: Connection, which: ColumnElement[bool], **values: Any) -> Sequence[int]:
    statement = update(cases).where(which).values({**_UNCLAIMED, "state": CaseState.QUEUED, **values})
    if released := db.scalars(statement.returning(cases.c.id)).all():
        wake(db, Topic.CASES)
    return released


def retry(db: Connection, job: Job, cause: str, *, for_ever: bool) -> None:
    """A fault of the disk, the database or the device is retried for ever; any other soon fails visibly."""
    attempts = job.attempts + 1
    failed = not for_ever and attempts >= MAX_ATTEMPTS
    released = _release(
        db,
        (cases.c.id == job.case_id) & (cases.c.token == job.token),
        state=CaseState.FAILED if failed else CaseState.QUEUED,
        attempts=attempts,
        not_before=NOW + backoff(attempts),
        run_alone=True,
        error=cause,
    )
    history.record(db, released, job.holder, "failed" if failed else "will retry", cause)


def backoff(failures: int) -> float:
    return float(min(0.25 * 2 ** min(failures, 10), MAX_RETRY_SECONDS))


def enqueue(db: Connection, case_ids: Collection[int], actor: str, action: str, **values: Any) -> None:
    fresh = {"attempts": 0, "crashes": 0, "not_before": 0, "error": None, "queued_at": NOW}
    history.record(db, _release(db, cases.c.id.in_(case_ids), **fresh, **values), actor, action)


def make_live(db: Connection, case_ids: Collection[int], actor: str, priority: Priority) -> Sequence[int]:
    """Silent cases among these are queued again, to be reported."""
    silent = db.scalars(
        select(cases.c.id).where(
            cases.c.id.in_(case_ids), cases.c.silent, cases.c.state != CaseState.DUPLICATE
        )
    ).all()
    if silent:
        enqueue(db, silent, actor, "released", silent=False, priority=priority)
    return silent


def renew(db: Connection, holder: str) -> float:
    """Extend a live worker's leases; return for how many seconds it has held the oldest."""
    statement = (
        update(cases).where(_WORKING, cases.c.holder == holder).values(lease_until=NOW + LEASE_SECONDS)
    )
    return max(db.scalars(statement.returning(NOW - cases.c.claimed_at)), default=0.0)


def give_back(db: Connection, holder: str, *, crashed: bool) -> None:
    """A crash counts against a photograph only when it was running alone."""
    held = _WORKING & (cases.c.holder == holder)
    alone = crashed and len(db.scalars(select(cases.c.id).where(held)).all()) == 1
    released = _release(db, held, crashes=cases.c.crashes + int(alone), run_alone=cases.c.run_alone | crashed)
    history.record(db, released, holder, "worker crashed" if crashed else "given back")


def recover_expired(db: Connection, actor: str) -> None:
    history.record(db, _release(db, _WORKING & (cases.c.lease_until < NOW)), actor, "lease expired")

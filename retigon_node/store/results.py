"""Analyses and decisions. Both are append-only; `Result.outcome` says which prevails."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Connection, Select, bindparam, func, insert, select, update

from retigon_node.errors import NotFoundError
from retigon_node.findings import Finding, Outcome
from retigon_node.headers import Header
from retigon_node.records import Decision, Result, Stored
from retigon_node.store import history, queue
from retigon_node.store.sql import NOW, AnyRow
from retigon_node.store.tables.chart import (
    WITHDRAWN,
    CaseState,
    Priority,
    analyses,
    cases,
    decisions,
    instances,
)

_FINDING = TypeAdapter(Finding)
_earlier = analyses.alias("earlier")
_LATEST = (
    select(func.max(_earlier.c.id)).where(_earlier.c.case_id == cases.c.id).correlate(cases).scalar_subquery()
)
_NEW_ANALYSIS = insert(analyses).values(created_at=NOW).inline()

_CASE_RESULTS: Select[Any] = (
    select(
        cases,
        *instances.c["path", "sha256", "header", "sender", "camera"],
        analyses.c.finding,
        *decisions.c["verdict", "signer", "comment", "signed_at", "selection"],
    )
    .select_from(cases)
    .join(instances)
    .outerjoin(analyses, analyses.c.id == _LATEST)
    .outerjoin(decisions, decisions.c.id == cases.c.decision_id)
)
_OF_CASE = _CASE_RESULTS.where(cases.c.id == bindparam("case"))
_SAME_UID = (
    select(cases.c.id, cases.c.signature)
    .join(instances)
    .where(cases.c.visit_id == bindparam("visit"), instances.c.sop_instance_uid == bindparam("uid"))
    .where(cases.c.eye == bindparam("eye"), cases.c.frame == bindparam("frame"))
    .where(cases.c.signature.is_not(None), cases.c.id != bindparam("case"))
)


@dataclass(frozen=True, kw_only=True)
class Case:
    id: int
    visit_id: int
    eye_key: str
    frame: int
    state: CaseState
    silent: bool
    audit: bool
    reviewed_elsewhere: bool
    flag: str | None
    error: str | None
    sender: str
    received_at: float
    header: Header
    file: Stored | None
    result: Result
    decision_id: int | None
    selection: str | None
    has_pixels: bool
    """A worker has decoded them, so others can without risking a crash."""

    @property
    def is_withdrawn(self) -> bool:
        return bool(self.result.decision and not self.result.outcome)

    @property
    def is_blind(self) -> bool:
        """Drawn for audit and not yet read: a reviewer is not shown the model's answer."""
        return self.audit and self.is_reportable and not self.decision_id and not self.reviewed_elsewhere

    @property
    def is_reportable(self) -> bool:
        """Whether it has a result that belongs in the patient's chart."""
        return not self.silent and self.result.outcome not in (None, Outcome.DECLINED)


def _case_of(row: AnyRow) -> Case:
    decision = None
    if row.decision_id:
        verdict = Outcome(row.verdict) if row.verdict else None
        decision = Decision(verdict=verdict, signer=row.signer, comment=row.comment, signed_at=row.signed_at)
    return Case(
        id=row.id,
        visit_id=row.visit_id,
        eye_key=row.eye_key,
        frame=row.frame,
        state=CaseState(row.state),
        silent=row.silent,
        audit=row.audit,
        reviewed_elsewhere=row.reviewed_elsewhere,
        flag=row.flag,
        error=row.error,
        sender=row.sender,
        received_at=row.received_at,
        header=queue.header_of(row),
        file=queue.file_of(row),
        result=Result(row.finding and _FINDING.validate_python(row.finding), decision),
        decision_id=row.decision_id,
        selection=row.selection,
        has_pixels=row.signature is not None,
    )


def get_case(db: Connection, case_id: int) -> Case:
    if not 0 < case_id < 2**63 or not (row := db.execute(_OF_CASE, {"case": case_id}).first()):
        raise NotFoundError(f"There is no case {case_id}.")
    return _case_of(row)


def cases_where(db: Connection, condition: ColumnElement[bool]) -> list[Case]:
    return [_case_of(row) for row in db.execute(_CASE_RESULTS.where(condition).order_by(cases.c.id))]


def of_visit(db: Connection, visit_id: int) -> list[Case]:
    return cases_where(db, cases.c.visit_id == visit_id)


def add_analysis(db: Connection, job: queue.Job, finding: Finding, seconds: float) -> None:
    row = {"case_id": job.case_id, "outcome": finding.outcome, "unfamiliarity": finding.unfamiliarity}
    db.execute(
        _NEW_ANALYSIS, row | {"finding": _FINDING.dump_python(finding, mode="json"), "seconds": seconds}
    )
    history.record(db, [job.case_id], job.holder, "analysed", f"{finding.outcome}, model {finding.model}")


def stored_outcome(result: Result) -> str:
    return result.outcome or WITHDRAWN


def same_uid_signatures(db: Connection, job: queue.Job) -> Sequence[AnyRow]:
    """The analysed cases that differ from this one in nothing but their pixel bytes."""
    same = {
        "visit": job.visit_id,
        "eye": job.header.eye,
        "frame": job.frame,
        "uid": job.header.sop_instance_uid,
    }
    return db.execute(_SAME_UID, same | {"case": job.case_id}).all()


def forget_uid_reuse(db: Connection, case_id: int, duplicate: queue.Job) -> None:
    """The later arrival bears the flag; if it was graded first, it takes over its earlier copy's instead."""
    if case_id > duplicate.case_id:
        db.execute(update(cases).where(cases.c.id == case_id).values(flag=duplicate.flag))


def add_decision(
    db: Connection,
    visit_id: int,
    case_ids: Collection[int],
    *,
    verdict: Outcome | None,
    actor: str,
    signer: str,
    comment: str,
    selection: str,
) -> None:
    """The cases are queued again, for a worker to report the decision."""
    values = {
        "verdict": verdict,
        "actor": actor,
        "signer": signer,
        "comment": comment,
        "selection": selection,
    }
    decision_id = db.scalar(
        insert(decisions).values(visit_id=visit_id, signed_at=NOW, **values).returning(decisions.c.id)
    )
    outcome = verdict or WITHDRAWN
    history.audit(db, actor, "signed" if verdict else "withdrawn", verdict or "", case_ids)
    decided = {"decision_id": decision_id, "outcome": outcome, "needs_analysis": False, "flag": None}
    queue.enqueue(db, case_ids, actor, "queued for reporting", **decided, priority=Priority.LIVE)

"""Writes the facts. Analyses and decisions are append-only; a case points to those that count."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, func, insert, update

from retigon_node.chart.facts import Case, Step
from retigon_node.findings import Finding
from retigon_node.records import Decision
from retigon_node.store import history
from retigon_node.store.facts import FINDING
from retigon_node.store.sql import NOW
from retigon_node.store.tables.chart import analyses, cases, decisions, handlings, referral_steps, visits

_NEW_ANALYSIS = insert(analyses).values(created_at=NOW).returning(analyses.c.id)


def _set(db: Connection, case_ids: Collection[int], **values: Any) -> None:
    db.execute(update(cases).where(cases.c.id.in_(case_ids)).values(values))


def add_analysis(db: Connection, case: Case, finding: Finding, seconds: float, actor: str) -> int:
    """Returns its id. It counts only once the case is made to point to it."""
    row = {"case_id": case.id, "outcome": finding.outcome, "unfamiliarity": finding.unfamiliarity}
    row |= {"finding": FINDING.dump_python(finding, mode="json"), "seconds": seconds}
    history.record(db, [case.id], actor, "analysed", f"{finding.outcome}, model {finding.model}")
    return int(db.execute(_NEW_ANALYSIS, row).scalar_one())


def add_decision(
    db: Connection, visit_id: int, case_ids: Collection[int], decision: Decision, actor: str
) -> None:
    """A signature or, with no verdict, a withdrawal. The database gives it its id and time."""
    row = vars(decision) | {"visit_id": visit_id, "actor": actor, "signed_at": NOW}
    del row["id"]
    decision_id = db.scalar(insert(decisions).values(row).returning(decisions.c.id))
    _set(db, case_ids, **{"decision_id" if decision.verdict else "withdrawal_id": decision_id})


def restore(db: Connection, case_ids: Collection[int]) -> None:
    _set(db, case_ids, withdrawal_id=None)


def set_visits_withdrawn(db: Connection, visit_ids: Collection[int], *, withdrawn: bool) -> None:
    db.execute(
        update(visits).where(visits.c.id.in_(visit_ids)).values(withdrawn_at=NOW if withdrawn else None)
    )


def confirm(db: Connection, case_ids: Collection[int], *, confirmed: bool = True) -> None:
    _set(db, case_ids, confirmed=confirmed)


def mark_reviewed_elsewhere(db: Connection, case_ids: Collection[int]) -> None:
    _set(db, case_ids, reviewed_elsewhere=True)


def silence(db: Connection, case_ids: Collection[int]) -> None:
    _set(db, case_ids, silent=True)


def publish(db: Connection, case_ids: Collection[int], *, by_a_person: bool) -> None:
    """End the silence of these cases, and let any analysis that was made in shadow count."""
    latest = func.coalesce(cases.c.shadow_analysis_id, cases.c.analysis_id)
    asked = {"released": True, "analysis_id": latest, "shadow_analysis_id": None} if by_a_person else {}
    _set(db, case_ids, silent=False, **asked)


def add_step(
    db: Connection,
    findings: Collection[tuple[int, int | None]],
    step: Step,
    note: str,
    diagnosis: str,
    actor: str,
) -> int:
    """Returns its id. It deals with `findings`: each a case and its signature, or None for the model's."""
    row = {"step": step, "note": note, "diagnosis": diagnosis, "actor": actor, "at": NOW}
    step_id = db.execute(insert(referral_steps).values(row).returning(referral_steps.c.id)).scalar_one()
    rows = [{"step_id": step_id, "case_id": case_id, "decision_id": signed} for case_id, signed in findings]
    db.execute(insert(handlings), rows)
    return int(step_id)

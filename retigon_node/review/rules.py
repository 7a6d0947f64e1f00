"""When an eye needs a person. One item and one referral per eye per visit, whatever changed its results."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from retigon_node.findings import Outcome
from retigon_node.store import history, reviews
from retigon_node.store.database import Db

VERDICTS = {Outcome.GLAUCOMA_SUSPECTED, Outcome.NO_GLAUCOMA}


class Reason(StrEnum):
    """Most urgent first."""

    CONFLICT = "conflict"
    UNCERTAIN = "uncertain"
    UNGRADABLE = "ungradable"
    AUDIT = "audit"

    @property
    def label(self) -> str:
        return {
            Reason.CONFLICT: "Photographs disagree",
            Reason.UNCERTAIN: "Model is uncertain",
            Reason.UNGRADABLE: "Ungradable",
            Reason.AUDIT: "Random audit",
        }[self]


def unread(cases: Sequence[Any]) -> list[Any]:
    return [case for case in cases if not case.decision_id and not case.reviewed_elsewhere]


def _need(cases: Sequence[Any]) -> tuple[Reason, int] | None:
    """Why the eye needs review, and the case that shows it."""
    outcomes = {case.outcome for case in cases}
    causes = {
        Reason.CONFLICT: VERDICTS if outcomes >= VERDICTS else set(),
        Reason.UNCERTAIN: {Outcome.UNCERTAIN},
        Reason.UNGRADABLE: set() if outcomes & {*VERDICTS, Outcome.UNCERTAIN} else {Outcome.UNGRADABLE},
        Reason.AUDIT: VERDICTS if any(case.audit for case in cases) else set(),
    }
    for reason, triggers in causes.items():
        for case in unread(cases):
            if case.outcome in triggers:
                return reason, case.id
    return None


def _settle_review(db: Db, visit_id: int, eye_key: str, cases: Sequence[Any], actor: str) -> None:
    need, item = _need(cases), reviews.eye_item(db, visit_id, eye_key)
    if need:
        reason, case_id = need
        values = {"reason": reason, "urgency": list(Reason).index(reason), "case_id": case_id}
        if item:
            reviews.change_item(db, item.id, **values)
        else:
            reviews.open_item(db, visit_id, eye_key, **values)
            history.record(db, [case_id], actor, "review opened", reason)
    elif item:
        reviews.close_item(db, item.id, "no longer needed")
        history.record(db, [item.case_id], actor, "review closed", "no longer needed")


def _settle_referral(db: Db, visit_id: int, eye_key: str, cases: Sequence[Any], actor: str) -> None:
    suspected = [case.id for case in cases if case.outcome == Outcome.GLAUCOMA_SUSPECTED]
    referrals = reviews.eye_referrals(db, visit_id, eye_key)
    pending = [referral for referral in referrals if not referral.closed_at]
    if suspected and not pending and not any(referral.action for referral in referrals):
        reviews.open_referral(db, visit_id, eye_key, suspected[0])
        history.record(db, suspected[:1], actor, "referral opened")
    for referral in pending:
        if not suspected:
            reviews.change_referral(db, referral.id, closed=True)
            history.record(db, [referral.case_id], actor, "referral lapsed")
        elif referral.case_id not in suspected:
            reviews.change_referral(db, referral.id, closed=False, case_id=suspected[0])


def settle(db: Db, visit_id: int, eye_key: str, actor: str) -> None:
    """Call with the visit locked, after any change to the eye's results."""
    counted = {*VERDICTS, Outcome.UNCERTAIN, Outcome.UNGRADABLE}
    cases = [case for case in reviews.eye_cases(db, visit_id, eye_key) if case.outcome in counted]
    _settle_review(db, visit_id, eye_key, cases, actor)
    _settle_referral(db, visit_id, eye_key, cases, actor)

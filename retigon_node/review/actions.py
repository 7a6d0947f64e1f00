"""What people do to a case: claim, sign, withdraw and record a referral."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from retigon_node.errors import RefusedError
from retigon_node.findings import Outcome
from retigon_node.review.rules import settle
from retigon_node.settings import Settings
from retigon_node.store import history, outbox, results, reviews, visits
from retigon_node.store.database import Db
from retigon_node.store.results import Case
from retigon_node.store.tables.chart import CaseState
from retigon_node.text import one_line

SIGNABLE = (Outcome.GLAUCOMA_SUSPECTED, Outcome.NO_GLAUCOMA, Outcome.UNGRADABLE)
MAX_COMMENT = 1000


@dataclass(frozen=True)
class EyeReview:
    """The photographs that one signature covers."""

    cases: list[Case]
    item: Any

    @property
    def last_decision(self) -> int:
        return max((case.decision_id or 0 for case in self.cases), default=0)


def eye_review(db: Db, case: Case) -> EyeReview:
    same_eye = [other for other in results.of_visit(db, case.visit_id) if other.eye_key == case.eye_key]
    return EyeReview(
        [other for other in same_eye if other.is_reportable],
        reviews.eye_item(db, case.visit_id, case.eye_key),
    )


def locked_case(db: Db, case_id: int) -> Case:
    visits.lock(db, results.get_case(db, case_id).visit_id)
    return results.get_case(db, case_id)


def claim(db: Db, settings: Settings, case_id: int, actor: str, step: Any = None) -> str | None:
    """Take or renew the claim on the case's eye. Returns who else holds it, if someone does."""
    case = locked_case(db, case_id)
    item = reviews.eye_item(db, case.visit_id, case.eye_key)
    if not item or item.claimant not in (None, actor):
        return str(item.claimant) if item else None
    reviews.set_claim(db, item.id, actor, settings.review.claim_minutes * 60, step)
    if not item.claimant:
        history.record(db, [item.case_id], actor, "review claimed")
    return None


def give_up(db: Db, case_id: int, actor: str) -> None:
    case = locked_case(db, case_id)
    if (item := reviews.eye_item(db, case.visit_id, case.eye_key)) and item.claimant == actor:
        reviews.set_claim(db, item.id, None, 0)
        history.record(db, [item.case_id], actor, "review given up")


def _text(comment: str) -> str:
    if len(comment) > MAX_COMMENT:
        raise RefusedError(f"The text has {len(comment)} characters; the limit is {MAX_COMMENT}.")
    return one_line(comment).strip()


def _decide(db: Db, case: Case, case_ids: Collection[int], actor: str, **decision: Any) -> None:
    outbox.cancel_unsent(db, case.visit_id, case_ids)
    visits.hold_pdf(db, case.visit_id)
    results.add_decision(db, case.visit_id, case_ids, actor=actor, **decision)
    settle(db, case.visit_id, case.eye_key, actor)


def sign(
    db: Db,
    case_id: int,
    *,
    seen: Collection[int],
    seen_decision: int,
    verdict: Outcome,
    comment: str,
    actor: str,
    signer: str,
) -> None:
    """`seen` and `seen_decision` are what the reviewer saw; if either has changed, nothing is signed."""
    case = locked_case(db, case_id)
    eye = eye_review(db, case)
    if verdict not in SIGNABLE:
        raise RefusedError("Choose glaucoma suspected, no glaucoma or ungradable.")
    if not case.is_reportable:
        raise RefusedError("This case has no result in the chart, so there is nothing to sign.")
    if eye.last_decision != seen_decision:
        raise RefusedError("Someone has signed this eye since you opened it. Nothing was changed.")
    if eye.item and eye.item.claimant not in (None, actor):
        raise RefusedError(f"{eye.item.claimant} is reviewing this eye. Nothing was changed.")
    if set(seen) != {photograph.id for photograph in eye.cases}:
        raise RefusedError("This eye's photographs have changed since you opened it. Look again, then sign.")
    earlier = next((photograph.selection for photograph in eye.cases if photograph.selection), None)
    selection = earlier or ("random" if case.audit else "model" if eye.item else "reviewer")
    if eye.item:
        reviews.close_item(db, eye.item.id, "signed")
    _decide(
        db, case, seen, actor, verdict=verdict, signer=signer, comment=_text(comment), selection=selection
    )


def withdraw(db: Db, case_id: int, reason: str, actor: str) -> Case:
    case = locked_case(db, case_id)
    if case.is_withdrawn:
        raise RefusedError(f"Case {case_id} is already withdrawn.")
    if case.state is CaseState.DUPLICATE:
        raise RefusedError(
            f"Case {case_id} is a duplicate with no result. Its history names the case to withdraw."
        )
    _decide(
        db,
        case,
        [case_id],
        actor,
        verdict=None,
        signer=f"{actor}^",
        comment=_text(reason),
        selection="reviewer",
    )
    return case


def record_referral(db: Db, case_id: int, action: str, actor: str) -> None:
    case = locked_case(db, case_id)
    pending = [r for r in reviews.eye_referrals(db, case.visit_id, case.eye_key) if not r.closed_at]
    if not pending:
        raise RefusedError(f"Case {case_id} is not on the referral list.")
    if not (action := _text(action)):
        raise RefusedError("Say what was done, for example: booked for the glaucoma clinic.")
    reviews.change_referral(db, pending[0].id, closed=True, action=action)
    history.audit(db, actor, "referral recorded", action, [case_id])

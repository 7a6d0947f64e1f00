"""What a reviewer does: look at an eye, claim it, and sign."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from retigon_node.chart.facts import Case
from retigon_node.chart.standing import EyeStanding, Photograph, Place, Reason, Standing
from retigon_node.errors import RefusedError
from retigon_node.findings import Outcome
from retigon_node.records import Decision, Result
from retigon_node.services.acting import Acting, changeable, free_text
from retigon_node.services.paging import Page, Window, page_of
from retigon_node.services.reconcile import changed
from retigon_node.store import facts, history, results, reviews
from retigon_node.store.database import Db
from retigon_node.store.reviews import Item, Wanted

SIGNABLE = (Outcome.GLAUCOMA_SUSPECTED, Outcome.NO_GLAUCOMA, Outcome.UNGRADABLE)


@dataclass(frozen=True)
class Seen:
    """What a signer was shown. If the eye has changed since, nothing is signed."""

    cases: Collection[int]
    signature: int
    """The latest on any of them, or 0."""
    analysis: int | None = None
    """The latest of any of them, if the model's results were shown."""


@dataclass(frozen=True)
class EyeReview:
    standing: Standing
    photograph: Photograph
    """The one that was asked for, which may not be in the chart."""
    eye: EyeStanding
    item: Item | None

    @property
    def seen(self) -> Seen:
        signatures = [one.signature.id for one in self.eye.photographs if one.signature]
        analyses = [one.case.analysis_id or 0 for one in self.eye.photographs]
        cases = {one.case.id for one in self.eye.photographs}
        return Seen(cases, max(signatures, default=0), max(analyses, default=0))


def eye_review(db: Db, case_id: int) -> EyeReview:
    standing, photograph = facts.standing_of_case(db, case_id)
    case = photograph.case
    return EyeReview(
        standing, photograph, standing.eye_of(case), reviews.eye_item(db, case.visit_id, case.eye_key)
    )


def look(acting: Acting, case_id: int) -> EyeReview:
    """Without claiming the eye."""
    with acting.store.write() as db:
        review = eye_review(db, case_id)
        history.audit(db, acting.actor, "viewed", case_ids=[case_id])
    return review


def worklist(acting: Acting, *, limit: int) -> list[Item]:
    with acting.store.read() as db:
        found = reviews.worklist(db, limit=limit)
    acting.audit("listed the worklist")
    return found


def matching(acting: Acting, wanted: Wanted, window: Window) -> Page[Item]:
    """The worklist as the pages show it, which gives no audited eye's result away."""
    with acting.store.read() as db:
        found = page_of(reviews.matching(db, wanted), window, lambda ids: reviews.by_id(db, ids))
    acting.audit("listed the worklist")
    return found


def next_item(acting: Acting, wanted: Wanted, after: tuple[int, int] | None = None) -> Item | None:
    with acting.store.read() as db:
        return reviews.next_free(db, acting.actor, wanted, after)


def take(db: Db, acting: Acting, item: Item, step: dict[str, Any] | None = None) -> None:
    """Take or renew the claim on an item that nobody else holds."""
    reviews.set_claim(db, item.id, acting.actor, acting.settings.review.claim_minutes * 60, step)
    if not item.claimant:
        history.record(db, [item.case_id], acting.actor, "review claimed")


def _release(db: Db, actor: str, but: int = 0) -> None:
    history.record(db, reviews.release_claims(db, actor, but=but), actor, "review given up")


def try_claim(db: Db, acting: Acting, case: Case) -> str | None:
    """A reviewer holds one eye at a time. Returns who else holds the case's, if someone does."""
    item = reviews.eye_item(db, case.visit_id, case.eye_key)
    _release(db, acting.actor, but=item.id if item else 0)
    if item and item.claimant in (None, acting.actor):
        take(db, acting, item)
        return None
    return item.claimant if item else None


def take_over(acting: Acting, case_id: int) -> None:
    """From whoever holds the case's eye. They can no longer sign it."""
    with acting.store.write() as db:
        if (item := eye_review(db, case_id).item) and item.claimant not in (None, acting.actor):
            take(db, acting, item)
            history.audit(db, acting.actor, "review taken over", f"from {item.claimant}", [item.case_id])


def give_up(acting: Acting) -> None:
    """Free whatever they hold."""
    with acting.store.write() as db:
        _release(db, acting.actor)


def lost_files(acting: Acting, cases: Iterable[Case]) -> set[int]:
    """Those whose stored file is missing or damaged. It reads each file, so call it outside a write."""
    kept = {case.id: case.file for case in cases if case.file}
    damaged = {file for file in set(kept.values()) if not acting.store.files.is_whole(file)}
    return {case_id for case_id, file in kept.items() if file in damaged}


def _require_files(acting: Acting, case_id: int, seen: Seen) -> None:
    with acting.store.read() as db:
        standing, _ = changeable(db, case_id)
    if lost := lost_files(acting, (case for case in standing.visit.cases if case.id in seen.cases)):
        raise RefusedError(
            f"The stored file of case {min(lost)} is missing or damaged, so nothing was signed. "
            "Send the photograph again."
        )


def _repeats(review: EyeReview, seen: Seen, decision: Decision) -> bool:
    """Whether this very signature has just been made, as by a double click."""
    signatures = {one.signature for one in review.eye.photographs}
    if len(signatures) != 1 or not (made := signatures.pop()) or made.id == seen.signature:
        return False
    same = replace(decision, id=made.id, signed_at=made.signed_at, selection=made.selection)
    return same == made and set(seen.cases) == review.seen.cases


def _check(review: EyeReview, seen: Seen, actor: str) -> None:
    if review.photograph.place is Place.HELD:
        raise RefusedError(f"This case is held: {review.photograph.hold}. Settle that first.")
    if review.photograph.place is not Place.CHART:
        raise RefusedError("This case has no result in the chart, so there is nothing to sign.")
    if review.seen.signature != seen.signature:
        raise RefusedError("Someone has signed this eye since you opened it. Nothing was changed.")
    if review.item and review.item.claimant not in (None, actor):
        raise RefusedError(f"{review.item.claimant} is reviewing this eye. Nothing was changed.")
    if set(seen.cases) != review.seen.cases:
        raise RefusedError("This eye's photographs have changed since you opened it. Look again, then sign.")
    if seen.analysis not in (None, review.seen.analysis):
        raise RefusedError("This eye has been analysed again since you opened it. Look again, then sign.")


def _selection(review: EyeReview) -> str:
    """Why the eye was first read. An amendment does not change that."""
    for photograph in review.eye.photographs:
        if photograph.signature:
            return photograph.signature.selection
    if review.photograph.case.audit:
        return "random"
    return "model" if review.item else "reviewer"


def sign(acting: Acting, case_id: int, seen: Seen, decision: Decision) -> EyeReview:
    """One signature for the eye's photographs in the chart; a held one stays held.

    Returns the eye as it was. The same signature again changes nothing. Raises `RefusedError` if the eye is
    not as `seen`, someone else holds it, or a photograph's file is lost.
    """
    if decision.verdict not in SIGNABLE:
        raise RefusedError("Choose glaucoma suspected, no glaucoma or ungradable.")
    decision = replace(
        decision, comment=free_text(decision.comment), other_finding=free_text(decision.other_finding)
    )
    if decision.urgent and not Result(None, decision).refers:
        raise RefusedError("Only a referral can be urgent. Name the other finding, or leave out urgent.")
    _require_files(acting, case_id, seen)
    with acting.store.write() as db:
        changeable(db, case_id)
        review = eye_review(db, case_id)
        if _repeats(review, seen, decision):
            return review
        _check(review, seen, acting.actor)
        photographs, visit_id = review.eye.photographs, review.standing.visit.id
        if review.item and review.item.reason is not Reason.HOLD:
            reviews.close_item(db, review.item.id, "signed")
        # The copies that these replace are signed too, so that the decision stays with them after a split.
        covered = [case.id for one in photographs for case in (one.case, *one.replaces)]
        results.add_decision(
            db, visit_id, covered, replace(decision, selection=_selection(review)), acting.actor
        )
        history.audit(db, acting.actor, "signed", decision.verdict or "", covered)
        changed(db, acting.settings, [visit_id], acting.actor)
    return review

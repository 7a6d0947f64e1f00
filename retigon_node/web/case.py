"""One eye of one visit: look and compare, then sign, settle a hold or skip."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from retigon_node.chart.standing import Photograph
from retigon_node.findings import Outcome
from retigon_node.records import Decision, Result
from retigon_node.reports import wording
from retigon_node.services import holds, review, viewing
from retigon_node.services.acting import Acting
from retigon_node.services.holds import Settlement
from retigon_node.web import notices
from retigon_node.web.access import AnyUser, AsReviewer, AsStaff
from retigon_node.web.queries import Listed, Listing
from retigon_node.web.render import page

SETTLED = {
    Settlement.MERGE_INTO_THIS: "Merged {other} into {this}.",
    Settlement.MERGE_INTO_OTHER: "Merged {this} into {other}.",
    Settlement.WITHDRAW_THIS: "Withdrew {what} of {this}.",
    Settlement.WITHDRAW_OTHER: "Withdrew {what} of {other}.",
    Settlement.CONFIRM: "Confirmed {what} of {this} as labelled.",
}

router = APIRouter()


class Onward(BaseModel):
    """Where on the worklist the eye was when it was opened, if it was on it."""

    urgency: int = Field(default=0, ge=0, lt=100)
    item: int = Field(default=0, ge=0, lt=2**63)

    def url(self, acting: Acting, listing: Listing, otherwise: str) -> str:
        if not self.item:
            return listing.url(otherwise)
        following = review.next_item(acting, listing.of_reviews, (self.urgency, self.item))
        return listing.url(f"/cases/{following.case_id}" if following else "/worklist")


class Signing(Onward):
    verdict: Outcome
    seen: list[int]
    seen_decision: int
    seen_analysis: int | None = None
    comment: str = ""
    urgent: bool = False
    other_finding: str = ""


class Settling(Onward):
    settlement: Settlement
    seen: str
    whole_visit: bool = False
    comment: str = ""


@router.get("/next")
def next_case(acting: AsReviewer, listing: Listed) -> Response:
    item = review.next_item(acting, listing.of_reviews)
    return RedirectResponse(listing.url(f"/cases/{item.case_id}" if item else "/worklist"), 303)


@router.get("/cases/{case_id}")
def show(case_id: int, request: Request, acting: AsStaff, user: AnyUser, listing: Listed) -> Response:
    view = viewing.eye(acting, case_id, claim=user.reviewer)
    asked = view.review.photograph
    doubt = {"settlements": holds.choices(asked), "doubt": holds.doubt_of(asked)}
    return page(request, "case.html", view=view, listing=listing, **doubt)


def _eye_of(acting: Acting, case_id: int) -> str:
    standing, photograph = viewing.standing_of_case(acting, case_id)
    return f"{notices.whom(standing.visit.identity)}, {photograph.case.header.eye.label.lower()}"


def _models_answer(photographs: tuple[Photograph, ...]) -> str:
    findings = (one.case.finding for one in photographs if one.case.audit)
    answers = dict.fromkeys(finding.outcome.headline.partition(":")[0] for finding in findings if finding)
    return f" The model said: {'; '.join(answers)}." if answers else ""


@router.post("/cases/{case_id}/sign")
def sign(
    case_id: int,
    request: Request,
    acting: AsReviewer,
    user: AnyUser,
    listing: Listed,
    form: Annotated[Signing, Form()],
) -> Response:
    said = form.model_dump(include={"verdict", "comment", "urgent", "other_finding"})
    decision = Decision(signer=user.full_name, **said)
    seen = review.Seen(form.seen, form.seen_decision, form.seen_analysis)
    covered = review.sign(acting, case_id, seen, decision).eye.photographs
    verdict = wording.headline(Result(None, decision))
    text = f"Signed {_eye_of(acting, case_id)}: {verdict}.{_models_answer(covered)}"
    here = f"/cases/{case_id}"
    return notices.done(
        request, form.url(acting, listing, here), text, *((here, "Amend") if form.item else ())
    )


@router.post("/cases/{case_id}/settle")
def settle(
    case_id: int, request: Request, acting: AsReviewer, listing: Listed, form: Annotated[Settling, Form()]
) -> Response:
    before = holds.settle(
        acting, case_id, form.settlement, seen=form.seen, whole_visit=form.whole_visit, reason=form.comment
    )
    whole = form.whole_visit and form.settlement is not Settlement.CONFIRM
    text = (SETTLED[form.settlement] if before.flag else "The doubt about {this} is settled already.").format(
        this=notices.whom(before.case.header.identity),
        other=before.twin and notices.whom(before.twin.header.identity),
        what="the visit" if whole else "the photograph",
    )
    here = f"/cases/{case_id}"
    review.give_up(acting)
    return notices.done(request, form.url(acting, listing, here), text, here, "Open")


@router.post("/cases/{case_id}/skip")
def skip(
    case_id: int, request: Request, acting: AsReviewer, listing: Listed, form: Annotated[Onward, Form()]
) -> Response:
    review.give_up(acting)
    notice = notices.Notice(
        f"Skipped {_eye_of(acting, case_id)}.", listing.url(f"/cases/{case_id}"), "Go back"
    )
    return notices.redirect(request, form.url(acting, listing, "/worklist"), notice)


@router.post("/cases/{case_id}/take")
def take_over(case_id: int, request: Request, acting: AsReviewer, listing: Listed) -> Response:
    review.take_over(acting, case_id)
    notice = notices.Notice(f"You have taken over {_eye_of(acting, case_id)}.")
    return notices.redirect(request, listing.url(f"/cases/{case_id}"), notice)

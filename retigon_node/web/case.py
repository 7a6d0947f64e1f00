"""One eye of one visit: look, then sign or skip."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from retigon_node.findings import Outcome
from retigon_node.records import Decision
from retigon_node.services import review
from retigon_node.services.acting import MAX_TEXT, Acting
from retigon_node.store import facts, patients, reviews
from retigon_node.web.access import NodeSettings, NodeStore, Reviewer
from retigon_node.web.render import page

EARLIER_VISITS = 6

router = APIRouter()


def _to_next(store: NodeStore, reviewer: str, after: tuple[int, int] | None = None) -> Response:
    with store.read() as db:
        item = reviews.next_free(db, reviewer, after)
    return RedirectResponse(f"/cases/{item.case_id}" if item else "/worklist", 303)


@router.get("/next")
def next_case(store: NodeStore, user: Reviewer) -> Response:
    return _to_next(store, user.name)


@router.get("/cases/{case_id}")
def show(
    case_id: int, request: Request, store: NodeStore, settings: NodeSettings, user: Reviewer
) -> Response:
    acting = Acting(store, settings, user.name)
    holder, eye = review.claim(acting, case_id), review.look(acting, case_id)
    visit = eye.standing.visit
    with store.read() as db:
        others = [other for other in patients.visits_of(db, visit.patient) if other != visit.id][
            -EARLIER_VISITS:
        ]
        standings = facts.standings(db, others)
    context = {
        "case": eye.photograph,
        "eye": eye,
        "shown": eye.eye.photographs if eye.photograph.place == "chart" else [eye.photograph],
        "fellow": [one for one in eye.standing.charted if one.case.eye_key != eye.eye.key],
        "earlier": [one for other in reversed(others) for one in standings[other].charted],
        "holder": holder,
    }
    return page(request, "case.html", **context, verdicts=review.SIGNABLE, max_comment=MAX_TEXT)


@router.post("/cases/{case_id}/sign")
def sign(
    case_id: int,
    store: NodeStore,
    settings: NodeSettings,
    user: Reviewer,
    verdict: Annotated[Outcome, Form()],
    seen: Annotated[list[int], Form()],
    seen_decision: Annotated[int, Form()],
    comment: Annotated[str, Form()] = "",
) -> Response:
    decision = Decision(verdict=verdict, signer=user.full_name, comment=comment)
    signed = review.sign(
        Acting(store, settings, user.name), case_id, review.Seen(seen, seen_decision), decision
    )
    return _to_next(store, user.name) if signed.item else RedirectResponse(f"/cases/{case_id}", 303)


@router.post("/cases/{case_id}/skip")
def skip(case_id: int, store: NodeStore, settings: NodeSettings, user: Reviewer) -> Response:
    item = review.give_up(Acting(store, settings, user.name), case_id)
    return _to_next(store, user.name, (item.urgency, item.id) if item else None)

"""One eye of one visit: look, then sign or skip."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from retigon_node.findings import Outcome
from retigon_node.review import actions
from retigon_node.store import history, results, reviews, search
from retigon_node.store.database import Db
from retigon_node.web.access import NodeSettings, NodeStore, Reviewer
from retigon_node.web.render import page

router = APIRouter()


def _to_next(db: Db, reviewer: str, after: tuple[int, int] | None = None) -> Response:
    item = reviews.next_free(db, reviewer, after)
    return RedirectResponse(f"/cases/{item.case_id}" if item else "/worklist", 303)


@router.get("/next")
def next_case(store: NodeStore, user: Reviewer) -> Response:
    with store.read() as db:
        return _to_next(db, user.name)


@router.get("/cases/{case_id}")
def show(
    case_id: int, request: Request, store: NodeStore, settings: NodeSettings, user: Reviewer
) -> Response:
    with store.write() as db:
        holder = actions.claim(db, settings, case_id, user.name)
        history.audit(db, user.name, "viewed", case_ids=[case_id])
        case = results.get_case(db, case_id)
        eye = actions.eye_review(db, case)
        fellow = [
            c for c in results.of_visit(db, case.visit_id) if c.eye_key != case.eye_key and c.is_reportable
        ]
        earlier = [c for c in search.of_other_visits(db, case.visit_id) if c.is_reportable]
    earlier.sort(key=lambda other: (other.header.study_date, other.id), reverse=True)
    shown = eye.cases if case.is_reportable else [case]
    context = {
        "case": case,
        "eye": eye,
        "shown": shown,
        "fellow": fellow,
        "earlier": earlier,
        "holder": holder,
    }
    return page(request, "case.html", **context, verdicts=actions.SIGNABLE, max_comment=actions.MAX_COMMENT)


@router.post("/cases/{case_id}/sign")
def sign(
    case_id: int,
    store: NodeStore,
    user: Reviewer,
    verdict: Annotated[Outcome, Form()],
    seen: Annotated[list[int], Form()],
    seen_decision: Annotated[int, Form()],
    comment: Annotated[str, Form()] = "",
) -> Response:
    with store.write() as db:
        from_worklist = actions.eye_review(db, results.get_case(db, case_id)).item
        actions.sign(
            db,
            case_id,
            seen=seen,
            seen_decision=seen_decision,
            verdict=verdict,
            comment=comment,
            actor=user.name,
            signer=user.full_name,
        )
        return _to_next(db, user.name) if from_worklist else RedirectResponse(f"/cases/{case_id}", 303)


@router.post("/cases/{case_id}/skip")
def skip(case_id: int, store: NodeStore, user: Reviewer) -> Response:
    with store.write() as db:
        actions.give_up(db, case_id, user.name)
        item = actions.eye_review(db, results.get_case(db, case_id)).item
        return _to_next(db, user.name, (item.urgency, item.id) if item else None)

"""The worklist, the referral list and the search. Queries are posted, so that no name is ever in a URL."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from retigon_node.chart.standing import Reason
from retigon_node.findings import Outcome
from retigon_node.services import referrals as referral_service
from retigon_node.services.acting import Acting
from retigon_node.store import facts, history, reviews, search
from retigon_node.web.access import NodeSettings, NodeStore, Reviewer
from retigon_node.web.render import page

ROWS = 50

router = APIRouter()


class Query(BaseModel):
    text: str = Field(default="", max_length=200)
    reason: Reason | Literal[""] = ""
    eye: Literal["R", "L", "unknown", ""] = ""
    outcome: Outcome | Literal["withdrawn", ""] = ""
    page: int = Field(default=0, ge=0, le=10_000)

    @property
    def window(self) -> dict[str, int]:
        """One row more than a page, which tells whether there is a next one."""
        return {"limit": ROWS + 1, "offset": self.page * ROWS}


Posted = Annotated[Query, Form()]


@router.api_route("/worklist", methods=["GET", "POST"])
def worklist(
    request: Request, store: NodeStore, settings: NodeSettings, user: Reviewer, query: Posted
) -> Response:
    with store.read() as db:
        rows = reviews.worklist(
            db, text=query.text.strip(), reason=query.reason, eye=query.eye, **query.window
        )
        waiting = reviews.waiting(db)
    with store.write() as db:
        history.audit(db, user.name, "listed the worklist")
    overdue = settings.review.overdue_days * 86_400
    return page(
        request,
        "worklist.html",
        rows=rows[:ROWS],
        more=len(rows) > ROWS,
        query=query,
        waiting=waiting,
        overdue=overdue,
    )


@router.api_route("/referrals", methods=["GET", "POST"])
def referrals(
    request: Request, store: NodeStore, settings: NodeSettings, user: Reviewer, query: Posted
) -> Response:
    with store.write() as db:
        rows = reviews.referral_list(db, **query.window)
        history.audit(db, user.name, "listed referrals")
    overdue = settings.review.referral_overdue_days * 86_400
    return page(
        request, "referrals.html", rows=rows[:ROWS], more=len(rows) > ROWS, query=query, overdue=overdue
    )


@router.post("/referrals/{case_id}")
def record_referral(
    case_id: int,
    store: NodeStore,
    settings: NodeSettings,
    user: Reviewer,
    action: Annotated[str, Form()] = "",
) -> Response:
    referral_service.record_referral(Acting(store, settings, user.name), case_id, action)
    return RedirectResponse("/referrals", 303)


@router.api_route("/search", methods=["GET", "POST"])
def find(request: Request, store: NodeStore, user: Reviewer, query: Posted) -> Response:
    with store.read() as db:
        ids = search.by_name(db, query.text.strip(), query.outcome or None, **query.window)
        found = [photograph for _, photograph in facts.photographs(db, ids)]
    with store.write() as db:
        history.audit(db, user.name, "searched cases")
    rows = [case for case in found[:ROWS] if not (query.outcome and case.is_blind)]
    return page(request, "search.html", rows=rows, more=len(found) > ROWS, query=query)

"""The worklist and the search."""

from fastapi import APIRouter, Request, Response

from retigon_node.services import review, viewing
from retigon_node.store.sql import DAY
from retigon_node.web.access import AsReviewer, AsStaff
from retigon_node.web.queries import Listed, Posted, to_list
from retigon_node.web.render import page

router = APIRouter()


@router.get("/worklist")
def worklist(request: Request, acting: AsReviewer, listing: Listed) -> Response:
    found = review.matching(acting, listing.of_reviews, listing.window)
    overdue = acting.settings.review.overdue_days * DAY
    return page(request, "worklist.html", found=found, listing=listing, overdue=overdue)


@router.post("/worklist")
def filter_worklist(request: Request, _: AsReviewer, typed: Posted) -> Response:
    return to_list(request, typed)


@router.get("/search")
def search(request: Request, acting: AsStaff, listing: Listed) -> Response:
    found = viewing.find(acting, listing.text, listing.chosen.outcome or None, listing.window)
    return page(request, "search.html", found=found, listing=listing)


@router.post("/search")
def start_search(request: Request, _: AsStaff, typed: Posted) -> Response:
    return to_list(request, typed)

"""The programme's figures for a period. It shows no patient, so every role may see it."""

from datetime import date, datetime, timedelta

from fastapi import APIRouter, Request, Response

from retigon_node.services import programme
from retigon_node.web.access import AsAnyone
from retigon_node.web.render import page

USUAL_DAYS = 30

router = APIRouter()


@router.get("/programme")
def show(request: Request, acting: AsAnyone, first: date | None = None, last: date | None = None) -> Response:
    today = datetime.now().astimezone().date()
    starts = {f"Last {days} days": today - timedelta(days - 1) for days in (7, USUAL_DAYS, 90, 365)}
    first, last = sorted((first or today - timedelta(USUAL_DAYS - 1), last or today))
    figures = programme.figures(acting, first, last)
    return page(request, "programme.html", figures=figures, first=first, last=last, starts=starts)

"""Fills the templates. Everything is escaped."""

from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from retigon_node import records
from retigon_node.reports import wording
from retigon_node.review.rules import Reason

_TEMPLATES = Environment(
    loader=PackageLoader("retigon_node.web"), autoescape=True, undefined=StrictUndefined, auto_reload=False
)
_TEMPLATES.globals |= {"records": records, "wording": wording, "Reason": Reason}
_TEMPLATES.filters |= {
    "person": records.person,
    "day": records.calendar_date,
    "duration": records.duration,
    "zip": zip,
    "time": lambda timestamp: records.local_time(timestamp)[:16],
}


def page(request: Request, template: str, status: int = 200, /, **context: Any) -> HTMLResponse:
    user = getattr(request.state, "user", None)
    return HTMLResponse(
        _TEMPLATES.get_template(template).render(context, user=user, path=request.scope["path"]), status
    )

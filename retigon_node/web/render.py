"""Fills the templates. Everything is escaped."""

from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from retigon_node import text
from retigon_node.chart.standing import Reason
from retigon_node.findings import Eye, Outcome
from retigon_node.reports import wording

_TEMPLATES = Environment(
    loader=PackageLoader("retigon_node.web"), autoescape=True, undefined=StrictUndefined, auto_reload=False
)
_TEMPLATES.globals |= {"text": text, "Eye": Eye, "Outcome": Outcome, "wording": wording, "Reason": Reason}
_TEMPLATES.filters |= {
    "person": text.person,
    "day": text.calendar_date,
    "duration": text.duration,
    "zip": zip,
    "time": lambda timestamp: text.local_time(timestamp)[:16],
}


def page(request: Request, template: str, status: int = 200, /, **context: Any) -> HTMLResponse:
    user = getattr(request.state, "user", None)
    return HTMLResponse(
        _TEMPLATES.get_template(template).render(context, user=user, path=request.scope["path"]), status
    )

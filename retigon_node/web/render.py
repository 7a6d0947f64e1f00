"""Fills the templates. Everything is escaped."""

import zlib
from functools import cache
from pathlib import Path
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from retigon_node import text
from retigon_node.chart.diagnosis import Diagnosis
from retigon_node.chart.rates import Rate
from retigon_node.chart.standing import Reason
from retigon_node.findings import Eye, Outcome
from retigon_node.reports import panels, score, visit, wording
from retigon_node.services.acting import MAX_TEXT
from retigon_node.services.referrals import STEPS
from retigon_node.web import notices
from retigon_node.web.pictures import QUICK_SIDE

STATIC = Path(__file__).with_name("static")


@cache
def _asset(name: str) -> str:
    """Its URL changes with its content, so a browser never has to ask for it twice."""
    return f"/static/{name}?{zlib.crc32((STATIC / name).read_bytes()):x}"


_TEMPLATES = Environment(
    loader=PackageLoader("retigon_node.web"), autoescape=True, undefined=StrictUndefined, auto_reload=False
)
_TEMPLATES.globals |= {kind.__name__: kind for kind in (Diagnosis, Eye, Outcome, Rate, Reason)}
_TEMPLATES.globals |= {
    "text": text,
    "wording": wording,
    "visit_words": visit,
    "score": score,
    "panels": panels,
}
_TEMPLATES.globals |= {
    "asset": _asset,
    "STEPS": STEPS,
    "MAX_TEXT": MAX_TEXT,
    "SHARPENED_FROM": 2 * QUICK_SIDE,
}
_TEMPLATES.filters |= {
    "person": text.person,
    "day": text.calendar_date,
    "duration": text.duration,
    "counted": text.counted,
    "zip": zip,
    "time": lambda timestamp: text.local_time(timestamp)[:16],
}


def page(request: Request, template: str, status: int = 200, /, **context: Any) -> HTMLResponse:
    user = getattr(request.state, "user", None)
    notice = notices.waiting(request) if user and status == 200 else None
    html = _TEMPLATES.get_template(template).render(
        context, user=user, path=request.scope["path"], notice=notice
    )
    response = HTMLResponse(html, status)
    if notice:
        response.delete_cookie(notices.COOKIE)
    return response

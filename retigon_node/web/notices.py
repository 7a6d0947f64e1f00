"""Each page says what was just done, and to whom. A form's answer is a redirect, so Back always works."""

from dataclasses import asdict, dataclass, replace
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from retigon_node.headers import Identity
from retigon_node.reports.wording import bounded
from retigon_node.text import person
from retigon_node.web.access import set_cookie
from retigon_node.web.sealed import seal, unseal

COOKIE = "retigon_notice"
SECONDS = 120


@dataclass(frozen=True)
class Notice:
    text: str
    href: str = ""
    link: str = ""
    refused: bool = False
    saved: str = ""
    """The draft that the browser can now forget."""


def whom(identity: Identity) -> str:
    """The name is isolated, so that one written from right to left cannot reorder the sentence."""
    name = bounded(person(identity.patient_name)) or "No name"
    return f"\u2068{name}\u2069 (ID {bounded(identity.patient_id) or 'not stated'})"


def local_path(url: str) -> str:
    """Its path and query, which cannot lead to another site."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return "/"
    return "/" + parts.path.lstrip("/\\") + (f"?{parts.query}" if parts.query else "")


def came_from(request: Request) -> str | None:
    """The node's own page on which a browser posted this form."""
    own = request.method == "POST" and request.headers.get("sec-fetch-site") == "same-origin"
    return local_path(request.headers["referer"]) if own and "referer" in request.headers else None


def redirect(request: Request, url: str, notice: Notice) -> Response:
    response = RedirectResponse(url, 303)
    short = replace(notice, text=bounded(notice.text, 600) if len(notice.text) > 600 else notice.text)
    set_cookie(request, response, COOKIE, seal(request, COOKIE, asdict(short)), SECONDS)
    return response


def done(request: Request, url: str, text: str, href: str = "", link: str = "") -> Response:
    """What the form held has been saved."""
    return redirect(request, url, Notice(text, href, link, saved=request.state.draft))


def waiting(request: Request) -> Notice | None:
    found = unseal(request, COOKIE, request.cookies.get(COOKIE), SECONDS)
    return Notice(**found) if found else None

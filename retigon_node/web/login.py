"""Logging in and out, with a local account or at the provider. A login leads to the page asked for."""

import secrets
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from retigon_node.accounts import sessions
from retigon_node.accounts.sessions import User
from retigon_node.errors import PeerError, RefusedError
from retigon_node.log import log
from retigon_node.services import review
from retigon_node.settings import Settings
from retigon_node.store import users
from retigon_node.store.database import Store
from retigon_node.web import notices
from retigon_node.web.access import (
    SESSION_COOKIE,
    AnyUser,
    AsAnyone,
    NodeSettings,
    NodeStore,
    SentToken,
    Visitor,
    check_csrf,
    set_cookie,
)
from retigon_node.web.render import page
from retigon_node.web.sealed import seal, unseal

if TYPE_CHECKING:
    from retigon_node.accounts.oidc import Provider

FORM_COOKIE, WANTED_COOKIE, ATTEMPT_COOKIE = "retigon_login", "retigon_wanted", "retigon_attempt"
LEFT_COOKIE = "retigon_left"
"""Someone has logged out here, so the provider must not let the next person in as them."""
CALLBACK = "/login/callback"
LOGIN_SECONDS = 30 * 60
UNSAVED = "Your session had ended, so that was not saved."

router = APIRouter()


class Wanted(BaseModel):
    """Where a login leads."""

    to: str = Field(default="/", max_length=3000)
    unsaved: bool = False


class Credentials(Wanted):
    name: str = ""
    password: str = ""


def to_login(request: Request) -> Response:
    """For a request that had no session."""
    response, path = RedirectResponse("/login", 303), request.scope["path"]
    if request.method == "POST":
        wanted = {"to": notices.came_from(request) or "/", "unsaved": "1"}
    else:
        wanted = {"to": notices.local_path(str(request.url))}
    if path != "/logout" and not path.endswith(".jpg") and len(value := urlencode(wanted)) < 3000:
        set_cookie(request, response, WANTED_COOKIE, value, LOGIN_SECONDS)
    return response


def _wanted(request: Request) -> Wanted:
    kept = dict(parse_qsl(request.cookies.get(WANTED_COOKIE, "")[:3000]))
    return Wanted(to=kept.get("to", "/"), unsaved="unsaved" in kept)


def _form(request: Request, store: Store, wanted: Wanted, status: int = 200, message: str = "") -> Response:
    with store.read() as db:
        has_users = users.any_local(db)
    cookie = request.cookies.get(FORM_COOKIE) or secrets.token_urlsafe()
    response = page(
        request,
        "login.html",
        status,
        csrf=sessions.csrf_token(cookie),
        has_users=has_users,
        provider=request.app.state.settings.web.oidc,
        wanted=wanted,
        message=message or (f"{UNSAVED} Log in, and what you typed will be there." if wanted.unsaved else ""),
    )
    set_cookie(request, response, FORM_COOKIE, cookie)
    return response


def _enter(request: Request, store: Store, token: str, earlier: User | None, wanted: Wanted) -> Response:
    if earlier:
        sessions.log_out(store, earlier)
    request.state.user, url = sessions.session_user(store, token), notices.local_path(wanted.to)
    again = notices.Notice(f"{UNSAVED} Check it, and send it again.", refused=True)
    response = notices.redirect(request, url, again) if wanted.unsaved else RedirectResponse(url, 303)
    set_cookie(request, response, SESSION_COOKIE, token)
    for spent in {WANTED_COOKIE, ATTEMPT_COOKIE, LEFT_COOKIE} & set(request.cookies):
        response.delete_cookie(spent)
    return response


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


@router.get("/")
def home(user: AnyUser) -> Response:
    if user.reviewer:
        return RedirectResponse("/worklist", 303)
    return RedirectResponse("/referrals" if user.coordinator else "/operations", 303)


@router.get("/login")
def login_form(request: Request, store: NodeStore, user: Visitor) -> Response:
    wanted = _wanted(request)
    return RedirectResponse(notices.local_path(wanted.to), 303) if user else _form(request, store, wanted)


@router.post("/login")
def log_in(
    request: Request,
    store: NodeStore,
    sent: SentToken,
    earlier: Visitor,
    form: Annotated[Credentials, Form()],
) -> Response:
    check_csrf(request.cookies.get(FORM_COOKIE, ""), sent)
    try:
        token = sessions.log_in(store, form.name, form.password, _address(request))
    except RefusedError as error:
        return _form(
            request, store, form, 429 if isinstance(error, sessions.ThrottledError) else 401, str(error)
        )
    return _enter(request, store, token, earlier, form)


def _provider(settings: Settings) -> Provider:
    if not (oidc := settings.web.oidc):
        raise HTTPException(404, "This node has no login provider.")
    from retigon_node.accounts.oidc import Provider  # Its libraries cost memory that most sites need not pay.

    return Provider(oidc, (oidc.node_url or settings.web.url).rstrip("/") + CALLBACK)


def _provider_failed(request: Request, store: Store, wanted: Wanted, error: Exception) -> Response:
    log.warning("provider_login_failed", cause=str(error))
    return _form(request, store, wanted, 502 if isinstance(error, PeerError) else 401, str(error))


@router.get("/login/provider")
def to_provider(
    request: Request, store: NodeStore, settings: NodeSettings, to: str = "/", unsaved: bool = False
) -> Response:
    provider, wanted = _provider(settings), Wanted(to=to[:2000], unsaved=unsaved)
    from retigon_node.accounts.oidc import Attempt

    attempt = Attempt()
    try:
        response = RedirectResponse(
            provider.authorization_url(attempt, ask_again=LEFT_COOKIE in request.cookies), 303
        )
    except (PeerError, RefusedError) as error:
        return _provider_failed(request, store, wanted, error)
    sealed = seal(request, ATTEMPT_COOKIE, [asdict(attempt), wanted.model_dump()])
    set_cookie(request, response, ATTEMPT_COOKIE, sealed, LOGIN_SECONDS)
    return response


@router.get(CALLBACK)
def from_provider(request: Request, store: NodeStore, settings: NodeSettings, earlier: Visitor) -> Response:
    provider = _provider(settings)
    from retigon_node.accounts import provided
    from retigon_node.accounts.oidc import Attempt

    if not (kept := unseal(request, ATTEMPT_COOKIE, request.cookies.get(ATTEMPT_COOKIE), LOGIN_SECONDS)):
        late = "That login took too long, or began in another browser or at another address. Start again."
        return RedirectResponse("/", 303) if earlier else _form(request, store, Wanted(), 401, late)
    attempt, wanted = Attempt(**kept[0]), Wanted(**kept[1])
    try:
        claims = provider.claims(attempt, request.query_params)
        token = provided.log_in(store, provider.settings, claims, _address(request))
    except (PeerError, RefusedError) as error:
        response = _provider_failed(request, store, wanted, error)
        set_cookie(request, response, LEFT_COOKIE, "1")  # So that they can try another account.
        return response
    return _enter(request, store, token, earlier, wanted)


@router.post("/logout")
def log_out(request: Request, acting: AsAnyone, user: AnyUser) -> Response:
    review.give_up(acting)
    sessions.log_out(acting.store, user)
    response = RedirectResponse("/login", 303)
    for cookie in (SESSION_COOKIE, WANTED_COOKIE, notices.COOKIE):
        response.delete_cookie(cookie)
    if acting.settings.web.oidc:
        set_cookie(request, response, LEFT_COOKIE, "1", 30 * 86_400)
    return response

"""Who is asking. Every page takes one of these, and each checks the CSRF token of a POST."""

import hmac
from typing import Annotated

from fastapi import Depends, HTTPException, Path, Request, Response

from retigon_node.accounts.sessions import User, csrf_token, session_user
from retigon_node.services.acting import Acting
from retigon_node.settings import Settings
from retigon_node.store.database import Store

SESSION_COOKIE = "retigon_session"


class LoginNeededError(Exception):
    pass


class StaleFormError(HTTPException):
    def __init__(self) -> None:
        super().__init__(403, "That form was from an earlier login, so nothing was saved. Try again.")


async def _store(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


async def _settings(request: Request) -> Settings:
    settings: Settings = request.app.state.settings
    return settings


async def _sent_token(request: Request) -> str | None:
    if request.method != "POST":
        return None
    form = await request.form()
    request.state.draft = str(form.get("draft", ""))[:100]
    return str(form.get("csrf", ""))


NodeStore = Annotated[Store, Depends(_store)]
NodeSettings = Annotated[Settings, Depends(_settings)]
SentToken = Annotated[str | None, Depends(_sent_token)]
RowNumber = Annotated[int, Path(gt=0, lt=2**63)]


def check_csrf(cookie: str, sent: str | None) -> None:
    if sent is not None and not (cookie and hmac.compare_digest(csrf_token(cookie).encode(), sent.encode())):
        raise StaleFormError


def set_cookie(
    request: Request, response: Response, name: str, value: str, seconds: int | None = None
) -> None:
    """Lax, so that a link from another site finds its user logged in. No other site can post a form."""
    secure = request.scope["scheme"] == "https"
    response.set_cookie(name, value, seconds, httponly=True, samesite="lax", secure=secure)


def _visitor(request: Request, store: NodeStore) -> User | None:
    token = request.cookies.get(SESSION_COOKIE)
    return session_user(store, token) if token else None


Visitor = Annotated[User | None, Depends(_visitor)]


async def _user(request: Request, user: Visitor, sent: SentToken) -> User:
    if not user:
        raise LoginNeededError
    request.state.user = user
    check_csrf(user.token, sent)
    return user


AnyUser = Annotated[User, Depends(_user)]


def _require(allowed: bool, role: str) -> None:
    if not allowed:
        raise HTTPException(403, f"This page needs the {role} role.")


async def _administrator(user: AnyUser) -> User:
    _require(user.administrator, "administrator")
    return user


async def _acting(user: AnyUser, store: NodeStore, settings: NodeSettings) -> Acting:
    return Acting(store, settings, user.name)


AsAnyone = Annotated[Acting, Depends(_acting)]


async def _as_reviewer(user: AnyUser, acting: AsAnyone) -> Acting:
    _require(user.reviewer, "reviewer")
    return acting


async def _as_staff(user: AnyUser, acting: AsAnyone) -> Acting:
    _require(user.sees_patients, "reviewer or coordinator")
    return acting


Administrator = Annotated[User, Depends(_administrator)]
AsReviewer = Annotated[Acting, Depends(_as_reviewer)]
AsStaff = Annotated[Acting, Depends(_as_staff)]
"""Whoever may see patients."""

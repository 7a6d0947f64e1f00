"""Who is asking. Every page takes one of these, and each checks the CSRF token of a POST."""

import hmac
from typing import Annotated

from fastapi import Depends, HTTPException, Request, Response

from retigon_node.accounts.sessions import User, csrf_token, session_user
from retigon_node.settings import Settings
from retigon_node.store.database import Store

SESSION_COOKIE = "retigon_session"


class LoginNeededError(Exception):
    pass


async def _store(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


async def _settings(request: Request) -> Settings:
    settings: Settings = request.app.state.settings
    return settings


async def _sent_token(request: Request) -> str | None:
    return str((await request.form()).get("csrf", "")) if request.method == "POST" else None


NodeStore = Annotated[Store, Depends(_store)]
NodeSettings = Annotated[Settings, Depends(_settings)]
SentToken = Annotated[str | None, Depends(_sent_token)]


def check_csrf(cookie: str, sent: str | None) -> None:
    if sent is not None and not (cookie and hmac.compare_digest(csrf_token(cookie).encode(), sent.encode())):
        raise HTTPException(403, "The form has expired. Reload the page and try again.")


def set_cookie(request: Request, response: Response, name: str, value: str) -> None:
    response.set_cookie(
        name, value, httponly=True, samesite="strict", secure=request.scope["scheme"] == "https"
    )


def _user(request: Request, store: NodeStore, sent: SentToken) -> User:
    token = request.cookies.get(SESSION_COOKIE)
    if not token or not (user := session_user(store, token)):
        raise LoginNeededError
    request.state.user = user
    check_csrf(token, sent)
    return user


AnyUser = Annotated[User, Depends(_user)]


async def _reviewer(user: AnyUser) -> User:
    if not user.reviewer:
        raise HTTPException(403, "This page needs the reviewer role.")
    return user


async def _administrator(user: AnyUser) -> User:
    if not user.administrator:
        raise HTTPException(403, "This page needs the administrator role.")
    return user


Reviewer = Annotated[User, Depends(_reviewer)]
Administrator = Annotated[User, Depends(_administrator)]

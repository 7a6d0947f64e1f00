"""Logging in and out."""

import secrets
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from retigon_node.accounts import sessions
from retigon_node.errors import RefusedError
from retigon_node.store import users
from retigon_node.web.access import SESSION_COOKIE, AnyUser, NodeStore, SentToken, check_csrf, set_cookie
from retigon_node.web.render import page

FORM_COOKIE = "retigon_login"

router = APIRouter()


def _form(request: Request, store: NodeStore, status: int, message: str) -> Response:
    with store.read() as db:
        has_users = bool(users.everyone(db))
    cookie = request.cookies.get(FORM_COOKIE) or secrets.token_urlsafe()
    response = page(
        request, "login.html", status, csrf=sessions.csrf_token(cookie), has_users=has_users, message=message
    )
    set_cookie(request, response, FORM_COOKIE, cookie)
    return response


@router.get("/")
def home(user: AnyUser) -> Response:
    return RedirectResponse("/worklist" if user.reviewer else "/operations", 303)


@router.get("/login")
def login_form(request: Request, store: NodeStore) -> Response:
    return _form(request, store, 200, "")


@router.post("/login")
def log_in(
    request: Request,
    store: NodeStore,
    sent: SentToken,
    name: Annotated[str, Form()] = "",
    password: Annotated[str, Form()] = "",
) -> Response:
    check_csrf(request.cookies.get(FORM_COOKIE, ""), sent)
    try:
        token = sessions.log_in(store, name, password, request.client.host if request.client else "")
    except RefusedError as error:
        return _form(request, store, 429 if isinstance(error, sessions.ThrottledError) else 401, str(error))
    response = RedirectResponse("/", 303)
    set_cookie(request, response, SESSION_COOKIE, token)
    return response


@router.post("/logout")
def log_out(store: NodeStore, user: AnyUser) -> Response:
    sessions.log_out(store, user)
    response = RedirectResponse("/login", 303)
    response.delete_cookie(SESSION_COOKIE)
    return response

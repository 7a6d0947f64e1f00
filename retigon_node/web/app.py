"""The web application: its routes, the headers on every answer, and its error pages."""

from collections.abc import Awaitable, Callable

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from retigon_node.errors import DamagedFileError, NotFoundError, RefusedError, StoreError
from retigon_node.log import describe, log
from retigon_node.settings import Settings
from retigon_node.store.database import Store
from retigon_node.web import (
    api,
    case,
    labelling,
    lists,
    login,
    monitoring,
    notices,
    operations,
    patient,
    pictures,
    programme,
    referrals,
    stow,
)
from retigon_node.web.access import LoginNeededError, StaleFormError
from retigon_node.web.render import STATIC, page

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
MAX_FORM_BYTES = 2**16
STATUSES: dict[type[Exception], int] = {
    NotFoundError: 404,
    DamagedFileError: 404,
    RefusedError: 409,
    StoreError: 503,
}
PAGES = (login, lists, case, pictures, patient, referrals, labelling, programme, operations)
ROUTERS = tuple(module.router for module in (*PAGES, monitoring, stow))


def _error_page(request: Request, error: Exception) -> Response:
    if isinstance(error, LoginNeededError):
        return login.to_login(request)
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        status, message = 400, "The request is incomplete or not valid."
    else:
        status, message = next(code for kind, code in STATUSES.items() if isinstance(error, kind)), str(error)
    if isinstance(error, StoreError):
        log.warning("page_failed", cause=message)
        message = "The database is not answering, so nothing was saved. Go back, and try again shortly."
    elif isinstance(error, RefusedError | StaleFormError) and (form_page := notices.came_from(request)):
        # The browser has kept what was typed, and puts it back in the form.
        return notices.redirect(request, form_page, notices.Notice(message, refused=True))
    return page(request, "error.html", status, message=message)


def _refusal(request: Request, settings: Settings) -> Response | None:
    path = request.scope["path"]
    if request.scope["scheme"] != "https" and not settings.web.is_loopback and path not in monitoring.PATHS:
        return PlainTextResponse("This node is served only through its HTTPS proxy.", 403)
    if request.method == "POST" and not path.startswith(stow.ROOT):
        length = request.headers.get("content-length", "0")
        if "transfer-encoding" in request.headers or int(length) > MAX_FORM_BYTES:
            return PlainTextResponse("The form is too large.", 413)
    return None


def create_app(store: Store, settings: Settings) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.store, app.state.settings = store, settings
    for router in ROUTERS:
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=STATIC))
    app.mount(api.ROOT, api.results_api(store, settings))
    for kind in (LoginNeededError, HTTPException, RequestValidationError, *STATUSES):
        app.add_exception_handler(kind, _error_page)

    @app.middleware("http")
    async def guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        try:
            response = _refusal(request, settings) or await call_next(request)
        except Exception as error:  # The protocol boundary.
            log.error("page_failed", cause=describe(error))
            response = page(
                request, "error.html", 500, message="Something went wrong. The node's log has the cause."
            )
        response.headers.update(HEADERS)
        is_asset = request.scope["path"].startswith("/static/") and response.status_code in (200, 304)
        response.headers["Cache-Control"] = "max-age=31536000, immutable" if is_asset else "no-store"
        return response

    return app

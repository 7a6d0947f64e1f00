"""The read-only results API. It is an application of its own, so that its errors are JSON."""

from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from retigon_node import __version__
from retigon_node.errors import NotFoundError, RefusedError, StoreError
from retigon_node.log import log
from retigon_node.services import api
from retigon_node.services.acting import Acting
from retigon_node.settings import Settings
from retigon_node.store.api import Position
from retigon_node.store.database import Store
from retigon_node.text import RESEARCH_NOTICE
from retigon_node.web.api_records import Page, Problem, Search, VisitResult, visit_result

ROOT = "/api/v1"
MAX_PAGE = 200
BEARER = HTTPBearer(auto_error=False, description="From `retigon tokens add`.")


def _acting(
    request: Request, sent: Annotated[HTTPAuthorizationCredentials | None, Depends(BEARER)]
) -> Acting:
    store, settings = request.app.state.store, request.app.state.settings
    if not (actor := sent and api.actor_of(store, sent.credentials)):
        log.warning("token_refused", peer=request.client and request.client.host)
        raise HTTPException(401, "A valid token is needed.", {"WWW-Authenticate": "Bearer"})
    return Acting(store, settings, actor)


Reader = Annotated[Acting, Depends(_acting)]
router = APIRouter(
    responses={"default": {"model": Problem, "description": "400, 401, 404, 409 or 503, with the cause."}},
    generate_unique_id_function=lambda route: route.name,
)


@router.get("/results")
def list_results(
    reader: Reader,
    after: Annotated[
        str, Query(pattern=r"^[0-9]{1,18}-[0-9]{1,18}$", description="A page's `next`.")
    ] = "0-0",
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 100,
) -> Page:
    """Every visit, in the order of its last change. One that changes again is listed again."""
    found, position, more = api.changed_after(reader, Position(*map(int, after.split("-"))), limit)
    results = [visit_result(standing, reader.settings.advice) for standing in found]
    return Page(results=results, next=f"{position.change}-{position.visit}", more=more)


@router.get("/results/{visit}")
def get_result(reader: Reader, visit: Annotated[int, Path(ge=1, lt=2**63)]) -> VisitResult:
    """What stands for one visit."""
    return visit_result(api.visit(reader, visit), reader.settings.advice)


@router.post("/results/search")
def search_results(reader: Reader, search: Search) -> list[VisitResult]:
    """One patient's results, oldest first. It changes nothing: it is a POST to keep the ID out of URLs."""
    found = api.of_patient(reader, search.patient_id, search.issuer)
    return [visit_result(standing, reader.settings.advice) for standing in found]


def _problem(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        causes = (f"{one['loc'][-1]}: {one['msg']}" for one in error.errors())
        return JSONResponse({"detail": "; ".join(causes)}, 400)
    if isinstance(error, StoreError):
        log.warning("page_failed", cause=str(error))
        return JSONResponse({"detail": "The database is not answering. Try again shortly."}, 503)
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, NotFoundError) else 409)


def results_api(store: Store, settings: Settings) -> FastAPI:
    """To be mounted at `ROOT`."""
    # FastAPI's own documentation pages would load their scripts from another host.
    app = FastAPI(
        title="retigon-node results",
        description=RESEARCH_NOTICE,
        version=__version__,
        docs_url=None,
        redoc_url=None,
    )
    app.state.store, app.state.settings = store, settings
    app.include_router(router)
    for kind in (RequestValidationError, NotFoundError, RefusedError, StoreError):
        app.add_exception_handler(kind, _problem)
    return app

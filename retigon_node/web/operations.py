"""The administrator's page. It shows no patient."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import groupby
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from retigon_node.operations.drift import SHARES, CameraDrift, mean_unfamiliarity, total
from retigon_node.operations.refusals import dismiss
from retigon_node.operations.status import survey
from retigon_node.services.acting import Acting
from retigon_node.services.requeue import requeue
from retigon_node.store import facts, outbox, queue, selection
from retigon_node.store.database import Db
from retigon_node.store.sql import DAY
from retigon_node.store.tables.chart import DeliveryState
from retigon_node.web.access import Administrator, NodeSettings, NodeStore
from retigon_node.web.render import page

FAILURES_SHOWN = 50
WEEKS = 13

router = APIRouter()


def _weekly(camera: CameraDrift, today: int) -> dict[str, list[tuple[int, float]]]:
    """For each measure, (week, value), with this week last."""
    weeks = groupby(camera.days, lambda day: WEEKS - 1 - (today - day.day) // 7)
    used = {week: list(days) for week, days in weeks if 0 <= week < WEEKS}
    series = {
        name: [(week, total(days, name) / total(days, "photographs")) for week, days in used.items()]
        for name in SHARES
    }
    return series | {
        "unfamiliarity": [(week, mean) for week, days in used.items() if (mean := mean_unfamiliarity(days))]
    }


@lru_cache(256)
def _drawn(macro: Callable[..., str], camera: CameraDrift, today: int) -> str:
    """Once for each tally: the plots would otherwise be most of the page's time."""
    return macro(_weekly(camera, today), WEEKS)


def _newest_failures(db: Db) -> Iterator[dict[str, Any]]:
    for case in facts.cases_by_id(db, selection.newest(db, selection.Selection(failed=True), FAILURES_SHOWN)):
        refused = (
            row for row in outbox.listed(db, case.visit_id, [case.id]) if row.state == DeliveryState.FAILED
        )
        causes = [
            case.error,
            *(f"building {job}: {cause}" for job, cause in queue.failed_changes(db, case.visit_id).items()),
            *(f"{row.kind} to {row.destination}: {row.error}" for row in refused),
        ]
        yield {"id": case.id, "received_at": case.received_at, "causes": list(filter(None, causes))}


@router.get("/operations")
def operations(request: Request, store: NodeStore, settings: NodeSettings, _: Administrator) -> Response:
    found, failures = survey(store, settings), []
    if found.status["failed_cases"]:
        with store.read() as db:
            failures = sorted(_newest_failures(db), key=lambda failure: -failure["id"])
    drawn = partial(_drawn, today=int(found.status["at"] // DAY))
    return page(
        request, "operations.html", status=found.status, failures=failures, cameras=found.drift, drawn=drawn
    )


@router.post("/operations/dismiss")
def dismiss_sender(
    store: NodeStore, settings: NodeSettings, user: Administrator, sender: Annotated[str, Form(min_length=1)]
) -> Response:
    dismiss(Acting(store, settings, user.name), sender)
    return RedirectResponse("/operations#refused", 303)


@router.post("/operations/requeue")
def requeue_failed(
    store: NodeStore,
    settings: NodeSettings,
    user: Administrator,
    case: Annotated[int | None, Form(gt=0, lt=2**63)] = None,
) -> Response:
    with store.read() as db:
        ids = selection.ids_of(db, selection.Selection(failed=True, ids=[case] if case else ()))
    list(requeue(Acting(store, settings, user.name), ids))
    return RedirectResponse("/operations", 303)

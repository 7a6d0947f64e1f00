"""The administrator's page. It shows no patient."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from retigon_node.operations.drift import SHARES, CameraDrift, mean_unfamiliarity, total
from retigon_node.operations.status import drift_of, node_status
from retigon_node.services.acting import Acting
from retigon_node.services.requeue import requeue
from retigon_node.store import facts, health, outbox, selection
from retigon_node.store.sql import DAY
from retigon_node.store.tables.chart import DeliveryState
from retigon_node.web.access import Administrator, NodeSettings, NodeStore
from retigon_node.web.render import page

FAILURES_SHOWN = 50
WEEKS = 13

router = APIRouter()


def _weekly(camera: CameraDrift, today: int) -> dict[str, list[tuple[int, float]]]:
    """For each measure, (week, value), with this week last."""
    weeks = {
        WEEKS - 1 - ago: [day for day in camera.days if (today - day.day) // 7 == ago]
        for ago in reversed(range(WEEKS))
    }
    used = {week: days for week, days in weeks.items() if days}
    series = {
        name: [(week, total(days, name) / total(days, "photographs")) for week, days in used.items()]
        for name in SHARES
    }
    return series | {
        "unfamiliarity": [(week, mean) for week, days in used.items() if (mean := mean_unfamiliarity(days))]
    }


@router.get("/operations")
def operations(request: Request, store: NodeStore, settings: NodeSettings, _: Administrator) -> Response:
    failures: list[dict[str, Any]] = []
    with store.read() as db:
        today = int(health.now(db) // DAY)
        cameras = [(camera, _weekly(camera, today)) for camera in drift_of(db, settings)]
        for case in facts.cases_by_id(
            db, selection.newest(db, selection.Selection(failed=True), FAILURES_SHOWN)
        ):
            refused = (
                row
                for row in outbox.listed(db, case.visit_id, [case.id])
                if row.state == DeliveryState.FAILED
            )
            causes = [case.error, *(f"{row.kind} to {row.destination}: {row.error}" for row in refused)]
            failures.append(
                {"id": case.id, "received_at": case.received_at, "causes": list(filter(None, causes))}
            )
    return page(
        request,
        "operations.html",
        status=node_status(store, settings),
        failures=failures,
        cameras=cameras,
        weeks=WEEKS,
    )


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

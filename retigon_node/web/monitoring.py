"""Health and Prometheus metrics. They need no login, and hold no patient data."""

from collections.abc import Iterator
from statistics import median
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from retigon_node.errors import StoreError
from retigon_node.findings import Outcome
from retigon_node.operations.status import ESSENTIAL_ROLES, missing_roles, node_status
from retigon_node.store import health
from retigon_node.store.tables.chart import UNDELIVERED
from retigon_node.web.access import NodeSettings, NodeStore

PATHS = ("/healthz", "/readyz", "/metrics")

router = APIRouter()


@router.get("/healthz")
async def healthz() -> Response:
    return PlainTextResponse("ok\n")


@router.get("/readyz")
def readyz(store: NodeStore) -> Response:
    """Whether a photograph sent now would be stored, graded and reported."""
    try:
        store.files.require_room(0)
        with store.read() as db:
            missing = missing_roles([row._asdict() for row in health.living(db)], count_starting=False)
    except (StoreError, OSError):
        return PlainTextResponse("the database or the disk cannot take a photograph\n", 503)
    return PlainTextResponse(f"no {', '.join(missing)}\n", 503) if missing else PlainTextResponse("ready\n")


def _samples(
    status: dict[str, Any], steps: dict[str, Any]
) -> Iterator[tuple[str, str, dict[str, str], float]]:
    """Name, help, labels and value."""
    yield "problems", "Things that need a person; retigon status lists them", {}, len(status["problems"])
    for state, count in status["cases"].items():
        yield "cases", "Cases by state", {"state": state}, count
    for outcome in Outcome:
        yield (
            "outcomes",
            "Cases by prevailing outcome",
            {"outcome": outcome},
            status["outcomes"].get(outcome, 0),
        )
    waits = {
        "grading": (status["cases"]["queued"], status["queue"]["oldest_seconds"]),
        "delivery": (
            sum(to["waiting"] + to["uncommitted"] for to in status["destinations"]),
            max((to["oldest_seconds"] for to in status["destinations"]), default=0),
        ),
        **{
            step: (status[f"{step}s"]["waiting"], status[f"{step}s"]["oldest_seconds"])
            for step in ("review", "referral")
        },
    }
    for step, (depth, oldest) in waits.items():
        yield "waiting", "Work waiting at each step", {"step": step}, depth
        yield "oldest_wait_seconds", "The longest wait at each step", {"step": step}, oldest
    for step in ("review", "referral"):
        yield "overdue", "Waiting past the configured age", {"step": step}, status[f"{step}s"]["overdue"]
    for step, seconds in steps.items():
        for statistic, of in (("median", median), ("max", max)) if seconds else ():
            yield "step_seconds", "Over the latest 200", {"step": step, "statistic": statistic}, of(seconds)
    for to in status["destinations"]:
        yield (
            "destination_up",
            "0 while objects wait on an error",
            {"destination": to["name"]},
            not to["error"],
        )
        for state in UNDELIVERED:
            yield "deliveries", "Undelivered objects", {"destination": to["name"], "state": state}, to[state]
    missing = missing_roles(status["processes"], count_starting=False)
    for role in ESSENTIAL_ROLES:
        yield "role_up", "Whether some process has this role", {"role": role}, role not in missing
    for camera in status["cameras"]:
        yield (
            "camera_drift",
            "Drift findings for a camera",
            {"camera": camera["camera"]},
            len(camera["problems"]),
        )
    yield (
        "refused_senders",
        "Unresolved refusals of the last day",
        {},
        sum(not r["resolved"] for r in status["refused"]),
    )
    yield "disk_free_bytes", "Free space in data_dir", {}, status["disk"]["free_mb"] * 2**20
    yield "disk_reserve_bytes", "Photographs are refused below this", {}, status["disk"]["reserve_mb"] * 2**20


@router.get("/metrics")
def metrics(store: NodeStore, settings: NodeSettings) -> Response:
    """Read from the database, so every web server gives the whole site's figures."""
    with store.read() as db:
        steps = health.recent_step_seconds(db)
    registry, gauges = CollectorRegistry(), {}
    for name, description, labels, value in _samples(node_status(store, settings), steps):
        if name not in gauges:
            gauges[name] = Gauge(f"retigon_{name}", description, labels, registry=registry)
        (gauges[name].labels(**labels) if labels else gauges[name]).set(value)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

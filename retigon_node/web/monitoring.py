"""Health and Prometheus metrics. They need no login, and hold no patient data."""

from collections.abc import Iterator
from statistics import median
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from retigon_node.errors import StoreError
from retigon_node.findings import Outcome
from retigon_node.operations.problems import ESSENTIAL_ROLES, LEAST_FREE_MB, STALLED_SECONDS, missing_roles
from retigon_node.operations.status import node_status
from retigon_node.store import workload
from retigon_node.store.tables.chart import UNDELIVERED
from retigon_node.web.access import NodeSettings, NodeStore

PATHS = ("/healthz", "/readyz", "/metrics")
CANNOT_STORE = "the database or the disk cannot take a photograph"
GAUGES = {
    "problems": "Things that need a person; retigon status lists them",
    "cases": "Cases by state",
    "outcomes": "Cases by prevailing outcome",
    "failed_cases": "Cases whose grading, building or delivery failed",
    "held_cases": "Cases whose verdict waits until a person says whose eye it is",
    "waiting": "Work waiting at each step",
    "oldest_wait_seconds": "The longest wait at each step",
    "stalled_seconds": "How long work has waited at a step without any being finished",
    "overdue": "Waiting past the configured age",
    "step_seconds": "Over the latest 200",
    "destination_up": "0 while it does not answer, objects wait on an error, or it refuses",
    "destination_checked_timestamp_seconds": "When it was last probed or sent to",
    "deliveries": "Undelivered objects",
    "role_up": "Whether some process with this role is working",
    "restart_needed": "Whether the configuration was edited since the start",
    "camera_drift": "Drift findings for a camera",
    "refused_senders": "Unresolved refusals of the last day",
    "disk_free_bytes": "Free space in data_dir",
    "disk_reserve_bytes": "Photographs are refused below this",
}

Sample = tuple[str, dict[str, str], float]
"""A gauge's name, labels and value."""

router = APIRouter()


@router.get("/healthz")
async def healthz() -> Response:
    return PlainTextResponse("ok\n")


def _obstacle(status: dict[str, Any]) -> str | None:
    disk = status["disk"]
    if status["read_only"] or disk["free_mb"] < max(disk["reserve_mb"], LEAST_FREE_MB):
        return CANNOT_STORE
    if missing := missing_roles(status["processes"], count_starting=False):
        return f"no {', '.join(missing)}"
    if max(status[work]["stalled_seconds"] for work in ("queue", "building")) > STALLED_SECONDS:
        return "the workers are making no progress"
    return None


@router.get("/readyz")
def readyz(store: NodeStore, settings: NodeSettings) -> Response:
    """Whether a photograph sent now would be stored, graded and reported."""
    try:
        obstacle = _obstacle(node_status(store, settings))
    except StoreError, OSError:
        obstacle = CANNOT_STORE
    return PlainTextResponse(f"{obstacle or 'ready'}\n", 503 if obstacle else 200)


def _of_steps(status: dict[str, Any], seconds_by_step: dict[str, list[float]]) -> Iterator[Sample]:
    destinations = status["destinations"]
    steps = {
        "grading": status["queue"] | {"waiting": status["cases"]["queued"]},
        "building": status["building"],
        "delivery": {
            "waiting": sum(to["waiting"] + to["uncommitted"] for to in destinations),
            "oldest_seconds": max((to["oldest_seconds"] for to in destinations), default=0),
            "stalled_seconds": max((to["stalled_seconds"] for to in destinations), default=0),
        },
        "review": status["reviews"],
        "referral": status["referrals"],
    }
    names = {"oldest_seconds": "oldest_wait_seconds"}
    for step, figures in steps.items():
        for key in ("waiting", "oldest_seconds", "stalled_seconds", "overdue"):
            if key in figures:
                yield names.get(key, key), {"step": step}, figures[key]
    for step, seconds in seconds_by_step.items():
        if seconds:
            yield "step_seconds", {"step": step, "statistic": "median"}, median(seconds)
            yield "step_seconds", {"step": step, "statistic": "max"}, max(seconds)


def _samples(status: dict[str, Any]) -> Iterator[Sample]:
    yield "problems", {}, len(status["problems"])
    for state, count in status["cases"].items():
        yield "cases", {"state": state}, count
    for outcome in Outcome:
        yield "outcomes", {"outcome": outcome}, status["outcomes"].get(outcome, 0)
    yield "failed_cases", {}, status["failed_cases"]
    yield "held_cases", {}, sum(status["holds"].values())
    for to in status["destinations"]:
        yield "destination_up", {"destination": to["name"]}, to["up"]
        if to["checked_at"]:
            yield "destination_checked_timestamp_seconds", {"destination": to["name"]}, to["checked_at"]
        for state in UNDELIVERED:
            yield "deliveries", {"destination": to["name"], "state": state}, to[state]
    missing = missing_roles(status["processes"], count_starting=False)
    for role in ESSENTIAL_ROLES:
        yield "role_up", {"role": role}, role not in missing and not status["read_only"]
    yield "restart_needed", {}, bool(status["restart_needed"])
    for camera in status["cameras"]:
        yield "camera_drift", {"camera": camera["camera"]}, len(camera["problems"])
    yield "refused_senders", {}, sum(not refusal["resolved"] for refusal in status["refused"])
    yield "disk_free_bytes", {}, status["disk"]["free_mb"] * 2**20
    yield "disk_reserve_bytes", {}, status["disk"]["reserve_mb"] * 2**20


@router.get("/metrics")
def metrics(store: NodeStore, settings: NodeSettings) -> Response:
    """Read from the database, so every web server gives the whole site's figures."""
    with store.read() as db:
        steps = workload.recent_step_seconds(db)
    registry, gauges = CollectorRegistry(), {}
    status = node_status(store, settings)
    for name, labels, value in (*_samples(status), *_of_steps(status, steps)):
        if name not in gauges:
            gauges[name] = Gauge(f"retigon_{name}", GAUGES[name], labels, registry=registry)
        (gauges[name].labels(**labels) if labels else gauges[name]).set(value)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

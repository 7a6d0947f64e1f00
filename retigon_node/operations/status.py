"""The node at a glance, and what needs a person. The command, the page and the metrics all read this."""

from contextlib import suppress
from typing import Any

from retigon_node.errors import BundleError
from retigon_node.model.bundle import read_manifest
from retigon_node.operations.drift import CameraDrift, camera_drift
from retigon_node.settings import Settings
from retigon_node.store import cameras, health
from retigon_node.store.database import Db, Store
from retigon_node.store.facts import HEADER
from retigon_node.store.tables.chart import UNDELIVERED, DeliveryState
from retigon_node.text import counted, duration

LONG_WAIT_SECONDS = 600
ESSENTIAL_ROLES = ("listener", "worker", "delivery")


def drift_of(db: Db, settings: Settings) -> list[CameraDrift]:
    def reference(camera: str) -> float | None:
        latest = cameras.latest_instance(db, camera) if settings.cameras else None
        with suppress(BundleError):
            folder = (
                settings.bundle_for(HEADER.validate_python(latest.header))
                if latest
                else settings.model.bundle
            )
            return read_manifest(folder).thresholds.usual_unfamiliarity
        return None

    return camera_drift(db, health.now(db), reference)


def _destinations(db: Db, settings: Settings) -> list[dict[str, Any]]:
    states, open_rows = health.destination_states(db), health.undelivered(db)
    configured = [destination.name for destination in settings.destinations]
    described = []
    for name in dict.fromkeys([*configured, *(row.destination for row in open_rows)]):
        rows = {row.state: row for row in open_rows if row.destination == name}
        counts = {s.value: rows[s].objects if s in rows else 0 for s in UNDELIVERED}
        pending = [row for state, row in rows.items() if state != DeliveryState.FAILED]
        state, failed = states.get(name), rows.get(DeliveryState.FAILED)
        trouble = state and state.error if name in configured else "it is no longer in the configuration"
        described.append(
            {
                "name": name,
                **counts,
                "oldest_seconds": round(max((row.oldest for row in pending), default=0)),
                "error": (trouble or next((row.error for row in pending if row.error), None))
                if pending
                else None,
                "refusal": failed.error if failed else None,
                "last_success_at": state.last_success_at if state else None,
            }
        )
    return described


def missing_roles(processes: list[dict[str, Any]], *, count_starting: bool) -> list[str]:
    well = (None, health.STARTING) if count_starting else (None,)
    return [
        role
        for role in ESSENTIAL_ROLES
        if not any(p["role"] == role and p["error"] in well for p in processes)
    ]


def _process_problems(status: dict[str, Any]) -> list[str]:
    if not status["running"]:
        return ["The node is not running. Start it: retigon serve"]
    problems = [
        f"No {role} process is running." for role in missing_roles(status["processes"], count_starting=True)
    ]
    troubled = (process for process in status["processes"] if process["error"] not in (None, health.STARTING))
    return problems + [f"{process['name']} is being restarted: {process['error']}" for process in troubled]


def _delivery_problems(status: dict[str, Any]) -> list[str]:
    problems = ["Delivery is paused after a restore. Check the archive, then: retigon resume"] * status[
        "delivery_paused"
    ]
    for to in status["destinations"]:
        pending = to["waiting"] + to["uncommitted"]
        if to["error"] or to["oldest_seconds"] > LONG_WAIT_SECONDS:
            cause = to["error"] or ("not committed yet" if to["uncommitted"] else "not sent yet")
            problems.append(
                f"{counted(pending, 'object')} waiting for {to['name']}, "
                f"for up to {duration(to['oldest_seconds'])}: {cause}"
            )
        if to["failed"]:
            problems.append(
                f"{counted(to['failed'], 'object')} failed at {to['name']}: {to['refusal']}. "
                "Fix that, then: retigon requeue --failed"
            )
    return problems


def _problems(status: dict[str, Any]) -> list[str]:
    problems = _process_problems(status) + _delivery_problems(status)
    if failed := status["cases"]["failed"]:
        problems.append(
            f"{counted(failed, 'case')} failed. See `cases list --failed`, then: retigon requeue --failed"
        )
    if status["queue"]["error"]:
        problems.append(f"Grading is being retried: {status['queue']['error']}")
    if status["queue"]["oldest_seconds"] > LONG_WAIT_SECONDS:
        problems.append(
            f"A photograph has waited {duration(status['queue']['oldest_seconds'])} to be graded."
        )
    if status["disk"]["free_mb"] < 2 * status["disk"]["reserve_mb"]:
        problems.append(
            f"The disk has {status['disk']['free_mb']} MB free. Photographs are refused below reserve_mb."
        )
    for name in ("reviews", "referrals"):
        if overdue := status[name]["overdue"]:
            problems.append(
                f"{counted(overdue, name[:-1])} overdue; "
                f"the oldest has waited {duration(status[name]['oldest_seconds'])}."
            )
    problems += [
        f"{counted(count, 'case')} flagged: {flag}. See: retigon cases list --flagged"
        for flag, count in status["flags"].items()
    ]
    problems += [f"Refused {r['sender']}: {r['reason']}" for r in status["refused"] if not r["resolved"]]
    return problems + [
        f"Camera {c['camera']}: {problem}." for c in status["cameras"] for problem in c["problems"]
    ]


def node_status(store: Store, settings: Settings) -> dict[str, Any]:
    """It holds no patient data."""
    with store.read() as db:
        processes, waiting, review = health.living(db), health.oldest_queued(db), settings.review
        status: dict[str, Any] = {
            "running": bool(processes),
            "processes": [process._asdict() for process in processes],
            "shadow": settings.shadow,
            "shadow_cameras": [camera.name for camera in settings.cameras if camera.shadow],
            "delivery_paused": health.identity(db).delivery_paused,
            "cases": health.case_counts(db),
            "silent": health.silent_count(db),
            "outcomes": health.outcome_counts(db),
            "queue": {"oldest_seconds": round(waiting.seconds), "error": waiting.error},
            "destinations": _destinations(db, settings),
            "reviews": health.backlog(db, of_referrals=False, overdue_days=review.overdue_days)._asdict(),
            "referrals": health.backlog(
                db, of_referrals=True, overdue_days=review.referral_overdue_days
            )._asdict(),
            "flags": {flag: count for flag, count in health.flag_counts(db)},  # noqa: C416
            "refused": [refusal._asdict() for refusal in health.recent_refusals(db)],
            "cameras": [
                {"camera": c.camera, "new": c.is_new, "problems": c.problems} for c in drift_of(db, settings)
            ],
            "disk": {"free_mb": store.files.free() >> 20, "reserve_mb": settings.reserve_mb},
        }
    return status | {"problems": _problems(status)}

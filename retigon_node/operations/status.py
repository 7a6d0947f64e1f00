"""The node at a glance. The command, the page and the metrics all read this."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from retigon_node.chart.facts import CaseState
from retigon_node.chart.standing import Place
from retigon_node.errors import BundleError
from retigon_node.headers import Header
from retigon_node.model.bundle import read_manifest
from retigon_node.operations.drift import CameraDrift, camera_drift
from retigon_node.operations.problems import problems
from retigon_node.services.running import Running, processes
from retigon_node.settings import Settings
from retigon_node.store import cameras, health, workload
from retigon_node.store.database import Db, Store
from retigon_node.store.sql import DAY, AnyRow
from retigon_node.store.tables.chart import UNDELIVERED, DeliveryState

CAUSES_SHOWN = 20

_JUDGED: WeakKeyDictionary[Store, tuple[object, list[CameraDrift]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Survey:
    status: dict[str, Any]
    drift: list[CameraDrift]


def _age(now: float, *times: float | None) -> int:
    """Seconds since the latest of these."""
    return round(max(0, now - max(filter(None, times), default=now)))


def _drift(store: Store, db: Db, now: float, running: Running, seen: dict[str, Header]) -> list[CameraDrift]:
    """Judged again only when the tallies have changed, which they do every few minutes."""
    bundles = {camera: running.bundle_for(header) for camera, header in seen.items()}

    def reference(camera: str) -> float | None:
        with suppress(BundleError):
            return read_manifest(bundles.get(camera, running.bundle)).thresholds.usual_unfamiliarity
        return None

    today = int(now // DAY)
    basis = (today, running.bundle, bundles, cameras.mark_since(db, today - cameras.HISTORY_DAYS))
    if (judged := _JUDGED.get(store)) is None or judged[0] != basis:
        judged = _JUDGED[store] = (basis, camera_drift(db, now, reference))
    return judged[1]


def _destination(name: str, rows: dict[str, AnyRow], state: AnyRow | None, now: float) -> dict[str, Any]:
    def noted(column: str) -> Any:
        return getattr(state, column, None)

    pending = [row for kind, row in rows.items() if kind != DeliveryState.FAILED]
    waiting, failed = rows.get(DeliveryState.WAITING), rows.get(DeliveryState.FAILED)
    error = noted("error") or next((row.error for row in pending if row.error), None)
    delivered_at, refused_at = noted("last_success_at"), noted("refused_at") or 0
    # A requeue proves nothing: until those objects have gone, the refusal is the last word on them.
    retrying = waiting is not None and waiting.since <= refused_at
    refusing = (retrying or failed is not None) and refused_at > (delivered_at or 0)
    answered_at = max(filter(None, (delivered_at, noted("answered_at"))), default=None)
    checked_at = max(filter(None, (answered_at, refused_at, noted("checked_at"))), default=None)
    if error or refusing:
        condition = "down" if error else "refuses"
    else:
        condition = "answers" if checked_at else "not tried yet"
    refusal = noted("refusal") if retrying else None
    return {
        "name": name,
        **{kind.value: rows[kind].objects if kind in rows else 0 for kind in UNDELIVERED},
        "oldest_seconds": max((_age(now, row.since) for row in pending), default=0),
        "stalled_seconds": _age(now, waiting.since, delivered_at) if waiting else 0,
        "error": error,
        "refusal": failed.error if failed else refusal,
        "up": not error and not refusing,
        "state": condition,
        "last_success_at": delivered_at,
        "last_answer_at": answered_at,
        "last_refusal_at": refused_at or None,
        "checked_at": checked_at,
    }


def _destinations(db: Db, now: float, configured: Sequence[str]) -> list[dict[str, Any]]:
    states, open_rows = health.destination_states(db), workload.undelivered(db)
    removed = {"state": "removed", "up": False, "error": "it is no longer in the configuration"}
    return [
        _destination(
            name, {row.state: row for row in open_rows if row.destination == name}, states.get(name), now
        )
        | ({} if name in configured else removed)
        for name in dict.fromkeys([*configured, *(row.destination for row in open_rows)])
    ]


def _cases(db: Db) -> dict[str, Any]:
    tally: dict[str, Counter[str]] = {
        name: Counter() for name in ("state", "place", "outcome", "flag", "hold")
    }
    for state, place, outcome, flag, number in workload.case_counts(db):
        settled = flag if state == CaseState.DONE else ""  # Until then it may turn out to be a duplicate.
        hold = flag if place == Place.HELD else ""
        for name, value in zip(tally, (state, place, outcome, settled, hold), strict=True):
            if value:
                tally[name][value] += number
    return {
        "cases": {state.value: tally["state"][state] for state in CaseState},
        "silent": tally["place"][Place.SILENT],
        "outcomes": dict(sorted(tally["outcome"].items())),
        "flags": dict(tally["flag"]),
        "holds": dict(tally["hold"]),
    }


def _work(db: Db, now: float, worked_at: float | None) -> dict[str, Any]:
    def described(waiting: workload.Waiting) -> dict[str, Any]:
        stalled = _age(now, waiting.since, worked_at) if waiting.since else 0
        return {
            "oldest_seconds": _age(now, waiting.live_since),
            "stalled_seconds": stalled,
            "error": waiting.error,
        }

    failures = workload.failures(db)
    totals: Counter[str] = Counter()
    for failure in failures:
        totals[failure.step] += failure.count
    return {
        "queue": described(workload.to_grade(db)),
        "building": described(workload.to_build(db))
        | {"waiting": workload.count_changes(db), "failed": totals["building"]},
        "failed_cases": workload.count_failed_cases(db) if failures else 0,
        "failures": [vars(failure) for failure in failures[:CAUSES_SHOWN]],
        "other_failures": sum(failure.count for failure in failures[CAUSES_SHOWN:]),
    }


def _settings_in_force(
    published: Sequence[Running], running: Running, seen: dict[str, Header]
) -> dict[str, Any]:
    files = {(one.host, one.file, str(one.digests)): one for one in published}.values()
    return {
        "shadow": all(one.shadow for one in published) and running.shadow,
        "shadow_cameras": [camera.name for camera in running.cameras if camera.shadow],
        "unmatched_cameras": [
            one.name for one in running.cameras if not any(map(one.matches, seen.values()))
        ],
        "restart_needed": sorted({key for one in files for key in one.edited_keys()}),
        "machines_disagree": any(one.routing() != running.routing() for one in published),
        "devices": sorted({one.device for one in published if one.device}),
        "concerns": list(dict.fromkeys(concern for one in published for concern in one.concerns)),
    }


def survey(store: Store, settings: Settings) -> Survey:
    """`settings` stand in for the running ones only while no node runs."""
    with store.read() as db:
        now, node = health.now(db), health.identity(db)
        living = processes(db)
        published = [process.running for process in living if process.running]
        running = published[0] if published else Running.of(settings)
        seen = cameras.latest_headers(db) if running.cameras else {}
        drift = _drift(store, db, now, running, seen)
        status: dict[str, Any] = {
            "at": now,
            "running": bool(living),
            "last_seen_at": now if living else health.last_beat(db),
            "processes": [{"name": one.name, "role": one.role, "error": one.error} for one in living],
            **_settings_in_force(published, running, seen),
            "delivery_paused": node.delivery_paused,
            **_cases(db),
            **_work(db, now, node.worked_at),
            "destinations": _destinations(db, now, running.destinations),
            **{name: workload.backlog(db, name, days) for name, days in running.overdue_days.items()},
            "refused": [
                row._asdict() | {"resolved": bool(row.resolved)} for row in health.recent_refusals(db)
            ],
            "cameras": [{"camera": c.camera, "new": c.is_new, "problems": c.problems} for c in drift],
            "disk": {"free_mb": store.files.free() >> 20, "reserve_mb": running.reserve_mb},
        }
    status["read_only"] = store.is_read_only()
    return Survey(status | {"problems": problems(status)}, drift)


def node_status(store: Store, settings: Settings) -> dict[str, Any]:
    """What `status --json` prints. It holds no patient data."""
    return survey(store, settings).status

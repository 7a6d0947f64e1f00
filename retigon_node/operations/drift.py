"""Notices when a camera's results change: against its own past, and against the bundle's reference."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from retigon_node.store.cameras import HISTORY_DAYS, days_since
from retigon_node.store.database import Db
from retigon_node.store.sql import DAY

SHARES = ("positive", "uncertain", "ungradable")
RECENT_DAYS = 7
MIN_PHOTOGRAPHS = 30
MIN_CHANGE = 0.10
MIN_Z = 4.0
"""High, because both eyes of a patient and repeated shots are not independent."""
MAX_UNFAMILIARITY_RISE = 1.2
MAX_UNCERTAIN = 0.25
REGULAR_DAYS = 12
"""Days with photographs, in the four weeks before the recent one, that make a camera a regular."""


@dataclass(frozen=True, eq=False)
class CameraDrift:
    camera: str
    days: list[Any]
    problems: list[str]
    is_new: bool


def total(days: Sequence[Any], column: str) -> int:
    return sum(getattr(day, column) for day in days)


def mean_unfamiliarity(days: Sequence[Any]) -> float | None:
    scored = [(day.unfamiliarity, day.photographs - day.ungradable) for day in days if day.unfamiliarity]
    count = sum(weight for _, weight in scored)
    return sum(mean * weight for mean, weight in scored) / count if count else None


def _against_past(recent: Sequence[Any], past: Sequence[Any]) -> list[str]:
    now, before, problems = total(recent, "photographs"), total(past, "photographs"), []
    if before < MIN_PHOTOGRAPHS:
        return []
    for name in SHARES:
        share, usual = total(recent, name) / now, total(past, name) / before
        pooled = (total(recent, name) + total(past, name)) / (now + before)
        noise = math.sqrt(pooled * (1 - pooled) * (1 / now + 1 / before))
        if abs(share - usual) >= max(MIN_CHANGE, MIN_Z * noise):
            problems.append(f"{share:.0%} {name} this week, against {usual:.0%} before")
    strange, was = mean_unfamiliarity(recent), mean_unfamiliarity(past)
    if strange and was and strange > MAX_UNFAMILIARITY_RISE * was:
        problems.append(f"unfamiliarity {strange:.2f} this week, against {was:.2f} before")
    return problems


def _against_bundle(recent: Sequence[Any], usual_unfamiliarity: float | None) -> list[str]:
    problems, strange = [], mean_unfamiliarity(recent)
    if (share := total(recent, "uncertain") / total(recent, "photographs")) > MAX_UNCERTAIN:
        problems.append(f"{share:.0%} uncertain this week; the model was fitted for under 10%")
    if strange and usual_unfamiliarity and strange > MAX_UNFAMILIARITY_RISE * usual_unfamiliarity:
        problems.append(
            f"unfamiliarity {strange:.2f} this week, against the model's {usual_unfamiliarity:.2f}"
        )
    return problems


def camera_drift(db: Db, now: float, usual_unfamiliarity: Callable[[str], float | None]) -> list[CameraDrift]:
    today, by_camera = int(now // DAY), defaultdict(list)
    for day in days_since(db, today - HISTORY_DAYS):
        by_camera[day.camera].append(day)
    report, cut = [], today - RECENT_DAYS
    for camera, days in sorted(by_camera.items()):
        recent, past, problems = [d for d in days if d.day > cut], [d for d in days if d.day <= cut], []
        if total(recent, "photographs") >= MIN_PHOTOGRAPHS:
            problems = _against_past(recent, past) + _against_bundle(recent, usual_unfamiliarity(camera))
        elif not recent and sum(day.day > cut - 28 for day in past) >= REGULAR_DAYS:
            problems = [f"no photograph for {today - past[-1].day} days"]
        report.append(CameraDrift(camera, days, problems, is_new=not past))
    return report

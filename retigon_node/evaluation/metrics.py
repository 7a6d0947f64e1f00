"""Accuracy figures. Each is given with every scored case and again without the flagged ones."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from retigon_node.evaluation.intervals import Figures, auroc, auroc_interval, rate
from retigon_node.findings import Outcome

BINS = 10
THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
OUTCOMES = (Outcome.GLAUCOMA_SUSPECTED, Outcome.UNCERTAIN, Outcome.UNGRADABLE, Outcome.NO_GLAUCOMA)


def ended_as(frame: pd.DataFrame, outcome: Outcome) -> Any:
    """Marks those rows. A declined photograph counts as ungradable: it has a label, and got no score."""
    return frame.gravity.clip(lower=Outcome.UNGRADABLE.gravity) == outcome.gravity


def is_flagged(frame: pd.DataFrame) -> Any:
    return ended_as(frame, Outcome.UNCERTAIN)


def roc(labels: NDArray[np.bool_], scores: NDArray[np.float64]) -> tuple[NDArray[np.float64], ...]:
    """Each score, from the highest down; and the sensitivity and specificity with the threshold there."""
    cuts = np.unique(scores)[::-1]
    ill, well = np.sort(scores[labels]), np.sort(scores[~labels])
    return cuts, (len(ill) - np.searchsorted(ill, cuts)) / len(ill), np.searchsorted(well, cuts) / len(well)


def calibration_bins(scored: pd.DataFrame) -> pd.DataFrame:
    """For each tenth of the score that has cases: their mean score, share with glaucoma and number."""
    bins = scored.groupby(np.minimum((scored.probability * BINS).astype(int), BINS - 1))
    return bins.agg(predicted=("probability", "mean"), observed=("label", "mean"), cases=("label", "size"))


def _rates(scored: pd.DataFrame, positive: Any) -> Figures:
    return {
        **rate("sensitivity", scored[scored.label], positive),
        **rate("specificity", scored[~scored.label], ~positive),
        **rate("ppv", scored[positive], scored.label),
        **rate("npv", scored[~positive], ~scored.label),
    }


def _accuracy(scored: pd.DataFrame) -> Figures:
    both, bins = scored.label.nunique() == 2, calibration_bins(scored)
    gap = (bins.predicted - bins.observed).abs()
    return {
        "cases": len(scored),
        "glaucoma": int(scored.label.sum()),
        "auroc": auroc(scored) if both else None,
        "auroc_interval": auroc_interval(scored) if both else None,
        **_rates(scored, scored.positive),
        "calibration_error": float(np.average(gap, weights=bins.cases)) if len(scored) else None,
        "brier": float(np.square(scored.probability - scored.label).mean()) if len(scored) else None,
    }


def _outcomes(cases: pd.DataFrame) -> Figures:
    marks = {outcome.value: ended_as(cases, outcome) for outcome in OUTCOMES}
    return {name: {"cases": int(ended.sum()), **rate("share", cases, ended)} for name, ended in marks.items()}


def figures(frame: pd.DataFrame) -> Figures:
    """For a frame from `as_frame`. `outcomes` counts every case; `all`, those with a score."""
    scored = frame[frame.probability.notna()]
    return {
        "cases": len(frame),
        "patients": int(frame.patient.nunique()),
        "glaucoma": int(frame.label.sum()),
        **rate("flagged", frame, is_flagged(frame)),
        **rate("ungradable", frame, frame.probability.isna()),
        "outcomes": {
            "glaucoma": _outcomes(frame[frame.label]),
            "no_glaucoma": _outcomes(frame[~frame.label]),
        },
        "all": _accuracy(scored),
        "without_flagged": _accuracy(scored[~is_flagged(scored)]),
    }


def rolled_up(frame: pd.DataFrame, level: str) -> pd.DataFrame:
    """One row per eye or patient: glaucoma if any photograph is so labelled, and its most serious result."""
    worst = frame.sort_values(["gravity", "probability"]).groupby(level).tail(1)
    return worst.assign(label=worst[level].map(frame.groupby(level).label.max()))


def by_threshold(frame: pd.DataFrame) -> list[Figures]:
    """What other thresholds would give on every scored photograph, with none sent to review."""
    scored = frame[frame.probability.notna()]
    used = set(map(float, scored.threshold)) if scored.threshold.nunique() == 1 else set()
    return [
        {"threshold": cut, "in_use": cut in used, **_rates(scored, scored.probability >= cut)}
        for cut in sorted({*THRESHOLDS, *used})
    ]


def at_prevalence(frame: pd.DataFrame, prevalence: float) -> Figures | None:
    """What 1,000 photographs would bring where glaucoma is this common.

    A figure made of two rates takes the ends of both their intervals, so its own is wider than 95%.
    """
    if frame.label.nunique() < 2:
        return None

    def expected(label: bool, happened: Any) -> Any:
        """The number, then the ends of its interval."""
        share, bounds = rate("share", frame[frame.label == label], happened).values()
        return 1000 * (prevalence if label else 1 - prevalence) * np.array([share, *bounds])

    referred = ended_as(frame, Outcome.GLAUCOMA_SUSPECTED)
    reviewed = is_flagged(frame) | frame.probability.isna()
    true, false = expected(True, referred), expected(False, referred)
    usual_false, fewest_false, most_false = false
    all_referrals = true + np.array([usual_false, most_false, fewest_false])  # PPV is lowest with most false.
    numbers = {
        "ppv": true / all_referrals if all_referrals.all() else None,
        "true_referrals": true,
        "false_referrals": false,
        "missed": expected(True, ended_as(frame, Outcome.NO_GLAUCOMA)),
        "reviews": expected(True, reviewed) + expected(False, reviewed),
    }
    result: Figures = {"prevalence": prevalence}
    for name, values in numbers.items():
        result[name] = None if values is None else float(values[0])
        result[f"{name}_interval"] = None if values is None else values[1:].tolist()
    return result

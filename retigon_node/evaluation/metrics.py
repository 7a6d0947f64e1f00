"""Accuracy figures. Each is given with every scored case and again without the flagged ones."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import brier_score_loss, roc_auc_score

from retigon_node.findings import Outcome

RESAMPLES = 1000
BINS = 10

Figures = dict[str, Any]


def _share(of: Any) -> float | None:
    return float(of.mean()) if len(of) else None


def is_flagged(frame: pd.DataFrame) -> Any:
    return frame.gravity == Outcome.UNCERTAIN.gravity


def weighted_auroc(ranks: NDArray[np.intp], labels: NDArray[np.bool_], weights: NDArray[np.intp]) -> float:
    """scikit-learn's figure, from scores ranked once rather than in each of thousands of resamples."""
    positive, negative = (np.bincount(ranks, weights * side) for side in (labels, ~labels))
    pairs = positive.sum() * negative.sum()
    return float((positive * (np.cumsum(negative) - negative / 2)).sum() / pairs) if pairs else float("nan")


def _interval(scored: pd.DataFrame) -> list[float]:
    """95%, by resampling patients, since one patient's photographs are not independent."""
    patients, names = pd.factorize(scored.patient)
    ranks, labels = np.unique(scored.probability, return_inverse=True)[1], scored.label.to_numpy(bool)
    rng = np.random.default_rng(0)
    draws = (
        np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names)) for _ in range(RESAMPLES)
    )
    return list(
        map(
            float,
            np.nanpercentile([weighted_auroc(ranks, labels, draw[patients]) for draw in draws], (2.5, 97.5)),
        )
    )


def calibration_bins(scored: pd.DataFrame) -> pd.DataFrame:
    bins = scored.groupby(np.minimum((scored.probability * BINS).astype(int), BINS - 1))
    return bins.agg(predicted=("probability", "mean"), observed=("label", "mean"), cases=("label", "size"))


def _accuracy(scored: pd.DataFrame) -> Figures:
    both, bins = scored.label.nunique() == 2, calibration_bins(scored)
    gap = (bins.predicted - bins.observed).abs()
    return {
        "cases": len(scored),
        "auroc": float(roc_auc_score(scored.label, scored.probability)) if both else None,
        "auroc_interval": _interval(scored) if both else None,
        "sensitivity": _share(scored.positive[scored.label]),
        "specificity": _share(~scored.positive[~scored.label]),
        "ppv": _share(scored.label[scored.positive]),
        "npv": _share(~scored.label[~scored.positive]),
        "calibration_error": float(np.average(gap, weights=bins.cases)) if len(scored) else None,
        "brier": float(brier_score_loss(scored.label, scored.probability, pos_label=True))
        if len(scored)
        else None,
    }


def figures(frame: pd.DataFrame) -> Figures:
    scored = frame[frame.probability.notna()]
    return {
        "cases": len(frame),
        "glaucoma": int(frame.label.sum()),
        "flagged": _share(is_flagged(frame)),
        "ungradable": _share(frame.probability.isna()),
        "all": _accuracy(scored),
        "without_flagged": _accuracy(scored[~is_flagged(scored)]),
    }


def rolled_up(frame: pd.DataFrame, level: str) -> pd.DataFrame:
    """One row per eye or patient: glaucoma if any photograph is so labelled, and its most serious result."""
    worst = frame.sort_values(["gravity", "probability"]).groupby(level).tail(1)
    return worst.assign(label=worst[level].map(frame.groupby(level).label.max()))


def at_prevalence(frame: pd.DataFrame, prevalence: float) -> Figures | None:
    """What 1,000 photographs would bring where glaucoma is this common."""
    if frame.label.nunique() < 2:
        return None

    def expected(happens: Any) -> tuple[float, float]:
        return 1000 * prevalence * happens[frame.label].mean(), 1000 * (1 - prevalence) * happens[
            ~frame.label
        ].mean()

    true, false = expected(frame.gravity == Outcome.GLAUCOMA_SUSPECTED.gravity)
    return {
        "prevalence": prevalence,
        "ppv": true / (true + false) if true + false else None,
        "true_referrals": true,
        "false_referrals": false,
        "missed": expected(frame.gravity == Outcome.NO_GLAUCOMA.gravity)[0],
        "reviews": sum(expected(is_flagged(frame) | frame.probability.isna())),
    }

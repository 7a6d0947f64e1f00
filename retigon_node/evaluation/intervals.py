"""95% intervals that allow for one patient's photographs not being independent."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from retigon_node.chart.rates import Rate

RESAMPLES = 1000

Figures = dict[str, Any]


def rate(name: str, cases: pd.DataFrame, happened: Any) -> Figures:
    """`name`: the share of `cases` marked in the series `happened`; `name_interval`: its Wilson interval.

    Both are None where there are no cases.
    """
    marks, patients = happened.loc[cases.index].to_numpy(bool), pd.factorize(cases.patient)[0]
    counts = (np.bincount(patients, marks).astype(int).tolist(), np.bincount(patients).tolist())
    estimate = Rate.of(zip(*counts, strict=True)).estimate
    if not estimate or not estimate.interval:
        return {name: None, f"{name}_interval": None}
    share, (low, high) = estimate.value, estimate.interval
    return {name: share, f"{name}_interval": [min(low, share), max(high, share)]}


def weighted_auroc(ranks: NDArray[np.intp], labels: NDArray[np.bool_], weights: NDArray[np.intp]) -> float:
    """From scores that are ranked once, rather than in each of thousands of resamples. Ties count half."""
    positive = np.bincount(ranks, np.where(labels, weights, 0))
    negative = np.bincount(ranks, np.where(labels, 0, weights))
    pairs = positive.sum() * negative.sum()
    return float((positive * (np.cumsum(negative) - negative / 2)).sum() / pairs) if pairs else float("nan")


def _ranked(scored: pd.DataFrame) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    return np.unique(scored.probability, return_inverse=True)[1], scored.label.to_numpy(bool)


def auroc(scored: pd.DataFrame) -> float:
    return weighted_auroc(*_ranked(scored), np.ones(len(scored), np.intp))


def auroc_interval(scored: pd.DataFrame) -> list[float] | None:
    """By resampling patients. None where every resample agrees, which says nothing of other patients."""
    patients, names = pd.factorize(scored.patient)
    ranks, labels = _ranked(scored)
    rng, count = np.random.default_rng(0), len(names)
    draws = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    low, high = np.nanpercentile(
        [weighted_auroc(ranks, labels, draw[patients]) for draw in draws], (2.5, 97.5)
    )
    return [float(low), float(high)] if low < high else None

"""95% intervals that allow for one patient's photographs not being independent."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from statsmodels.stats.proportion import proportion_confint

RESAMPLES = 1000

Figures = dict[str, Any]


def effective_cases(happened: NDArray[np.bool_], patients: NDArray[np.intp]) -> float:
    """How many independent cases would measure the rate as closely. `patients` are numbered from 0."""
    sizes, rate = np.bincount(patients), happened.mean()
    if rate in (0, 1) or len(sizes) == 1:
        # Nothing shows how alike one patient's cases are, so they are taken to be the same.
        return float(sizes.sum() ** 2 / np.square(sizes).sum())
    residuals = np.bincount(patients, happened) - rate * sizes
    design_effect = np.square(residuals).sum() / (len(happened) * rate * (1 - rate))
    return float(len(happened) / max(1, design_effect))


def rate(name: str, cases: pd.DataFrame, happened: Any) -> Figures:
    """`name`: the share of `cases` marked in the series `happened`; `name_interval`: its Wilson interval.

    Both are None where there are no cases.
    """
    if cases.empty:
        return {name: None, f"{name}_interval": None}
    marks = happened.loc[cases.index].to_numpy(bool)
    share, count = float(marks.mean()), effective_cases(marks, pd.factorize(cases.patient)[0])
    low, high = proportion_confint(share * count, count, method="wilson")
    return {name: share, f"{name}_interval": [min(float(low), share), max(float(high), share)]}


def weighted_auroc(ranks: NDArray[np.intp], labels: NDArray[np.bool_], weights: NDArray[np.intp]) -> float:
    """From scores that are ranked once, rather than in each of thousands of resamples. Ties count half."""
    positive, negative = (np.bincount(ranks, weights * side) for side in (labels, ~labels))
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

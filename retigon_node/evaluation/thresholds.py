"""Fits a bundle's temperature and thresholds to labelled photographs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from rich.progress import Progress
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

from retigon_node.errors import RetigonError, TableError
from retigon_node.evaluation.metrics import roc
from retigon_node.evaluation.photos import Row
from retigon_node.findings import Outcome
from retigon_node.grading import read_photo, side_by_side
from retigon_node.model.bundle import Thresholds
from retigon_node.model.decision import Familiarity, centred_entropy, decide, log_odds, probability_of
from retigon_node.model.locate import sigmoid
from retigon_node.model.pipeline import Networks, Score

REVIEW_SHARE = 0.085
"""For every reason together. It leaves room, under the method's 10%, for chance in the next photographs."""
UNFAMILIAR_SHARE = 0.01
MIN_MARGIN_ENTROPY = 0.98
"""However many cases lie near the threshold, odds within 1.4 times of it are never a verdict."""
MAX_REVIEW_SHARE = 0.5
MAX_CUTS = 400
SLOPE_PENALTY = 0.1
"""Keeps the temperature finite where the two classes do not overlap."""


@dataclass(frozen=True)
class Aim:
    """The operating point: a wanted sensitivity, specificity or both or, with neither, the highest G-mean."""

    sensitivity: float | None = None
    specificity: float | None = None


def score_rows(
    networks: Networks, rows: Sequence[Row], progress: Progress, task: str
) -> Iterator[tuple[Row, Score]]:
    """The gradable rows, through the served path."""

    def score(row: Row) -> Score | None:
        try:
            photo = read_photo(row.path)
        except RetigonError as error:
            progress.console.print(f"Left out {row.path}: {error}", markup=False)
            return None
        [reading] = networks.read([photo])
        return reading.result if isinstance(reading.result, Score) else None

    for row, result in zip(progress.track(rows, description=task), side_by_side(score, rows), strict=True):
        if result:
            yield row, result


def operating_point(labels: NDArray[np.bool_], probabilities: NDArray[np.float64], aim: Aim) -> float:
    cuts, sensitivity, specificity = roc(labels, probabilities)
    if aim.sensitivity:
        index = int(np.argmax(sensitivity >= aim.sensitivity))
    elif aim.specificity:
        index = max(0, int(np.sum(specificity >= aim.specificity - 1e-9)) - 1)
    else:
        index = int(np.argmax(sensitivity * specificity))
    # Midway to the next case, so that none lies on the line.
    return float(np.clip(round(cuts[index : index + 2].mean(), 4), 0.0005, 0.9995))


def narrowest_band(
    labels: NDArray[np.bool_], probabilities: NDArray[np.float64], sensitivity: float, specificity: float
) -> tuple[float, float]:
    """Where to stop clearing and start referring, so that verdicts meet both aims with the fewest reviews.

    The two are equal if one threshold meets both. Raises `TableError` if no usable band does.
    """
    scores = np.unique(probabilities)
    cuts = (scores[1:] + scores[:-1]) / 2
    cuts = cuts[:: len(cuts) // MAX_CUTS + 1]
    ill_below, well_below = (
        np.searchsorted(np.sort(probabilities[side]), cuts) for side in (labels, ~labels)
    )
    # A row for each lower end, and a column for each upper.
    missed, cleared = ill_below[:, None], well_below[:, None]
    found, false_alarms = labels.sum() - ill_below, (~labels).sum() - well_below
    margin = np.minimum(
        found / np.maximum(found + missed, 1) - sensitivity,
        cleared / np.maximum(cleared + false_alarms, 1) - specificity,
    )
    reviews = len(labels) - (missed + cleared + found + false_alarms)
    usable = np.argwhere((margin >= -1e-9) & (reviews >= 0) & (reviews <= MAX_REVIEW_SHARE * len(labels)))
    if not len(usable):
        raise TableError(
            f"No thresholds give a sensitivity of {sensitivity:g} and a specificity of {specificity:g} here, "
            f"even with {MAX_REVIEW_SHARE:.0%} of the photographs sent to review. Lower one of the aims."
        )
    low, high = min(map(tuple, usable), key=lambda ends: (reviews[ends], -margin[ends]))
    return float(cuts[low]), float(cuts[high])


def _band_between(low: float, high: float) -> tuple[float, float]:
    """Its threshold and its entropy. A band is as wide on either side, in log-odds."""
    decision = float(np.clip(round(sigmoid((log_odds(low) + log_odds(high)) / 2), 4), 0.0005, 0.9995))
    return decision, centred_entropy(low, decision)


def _entropy_within_budget(
    scores: Sequence[Score], distances: Sequence[float], bandless: Thresholds
) -> float:
    """The band gets what is left once the unfamiliar and the doubted photographs have gone to review."""
    probabilities = [probability_of(score.logit, bandless) for score in scores]
    outcomes = [
        decide(probability, distance, bandless, score.doubt)[0]
        for probability, distance, score in zip(probabilities, distances, scores, strict=True)
    ]
    left = max(0, REVIEW_SHARE - outcomes.count(Outcome.UNCERTAIN) / len(outcomes))
    entropies = [centred_entropy(probability, bandless.decision) for probability in probabilities]
    return float(np.quantile(entropies, 1 - left))


def platt_scaling(labels: NDArray[np.bool_], logits: NDArray[np.float64]) -> tuple[float, float]:
    """The intercept and slope of a logistic regression of the labels on the logits."""
    regression = GLM(labels.astype(float), np.column_stack([np.ones_like(logits), logits]), Binomial())
    fit = regression.fit_regularized(alpha=np.array([0, SLOPE_PENALTY / len(labels)]), L1_wt=0)
    return float(fit.params[0]), float(fit.params[1])


def fit_thresholds(scored: Sequence[tuple[Row, Score]], familiarity: Familiarity, aim: Aim) -> Thresholds:
    """Raises `TableError` if the scores do not rank the labels, or cannot meet both aims."""
    labels = np.array([row.label for row, _ in scored], bool)
    logits = np.array([score.logit for _, score in scored])
    bias, slope = platt_scaling(labels, logits)
    if slope <= 0:
        raise TableError(
            "The model ranks these photographs no better than chance. Check that 1 means glaucoma."
        )
    probabilities = 1 / (1 + np.exp(-(slope * logits + bias)))
    distances = [familiarity.distance(score.features) for _, score in scored]
    bandless = Thresholds(
        temperature=round(1 / slope, 4),
        bias=round(bias, 4),
        decision=operating_point(labels, probabilities, aim),
        entropy=1,
        unfamiliarity=round(float(np.quantile(distances, 1 - UNFAMILIAR_SHARE)), 3),
        usual_unfamiliarity=round(float(np.mean(distances)), 3),
    )
    if aim.sensitivity and aim.specificity:
        band = narrowest_band(labels, probabilities, aim.sensitivity, aim.specificity)
        decision, entropy = _band_between(*band)
    else:
        decision = bandless.decision
        entropy = _entropy_within_budget([score for _, score in scored], distances, bandless)
    return bandless.model_copy(
        update={"decision": decision, "entropy": round(min(entropy, MIN_MARGIN_ENTROPY), 4)}
    )

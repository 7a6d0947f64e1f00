"""Fits a bundle's temperature and thresholds to labelled photographs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from rich.progress import Progress
from sklearn.covariance import LedoitWolf
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve

from retigon_node.errors import RetigonError, TableError
from retigon_node.evaluation.photos import Row
from retigon_node.grading import read_photo
from retigon_node.images import Floats
from retigon_node.model.bundle import Thresholds
from retigon_node.model.decision import Familiarity, centred_entropy
from retigon_node.model.pipeline import Networks, Score

BORDERLINE_SHARE = 0.07
UNFAMILIAR_SHARE = 0.015
"""Together under the method's 10% of cases for review."""
MIN_MARGIN_ENTROPY = 0.97
"""However few validation cases lie near the threshold, odds within 1.5 times of it are never a verdict."""


@dataclass(frozen=True)
class Aim:
    """The operating point: a wanted sensitivity or specificity or, with neither, the highest G-mean."""

    sensitivity: float | None = None
    specificity: float | None = None


def score_rows(
    networks: Networks, rows: Sequence[Row], progress: Progress, task: str
) -> Iterator[tuple[Row, Score]]:
    """The gradable rows, through the served path."""
    for row in progress.track(rows, description=task):
        try:
            [reading] = networks.read([read_photo(row.path).pixels])
        except RetigonError as error:
            progress.console.print(f"Left out {row.path}: {error}", markup=False)
            continue
        if isinstance(reading.result, Score):
            yield row, reading.result


def fit_familiarity(features: Floats) -> Familiarity:
    spread = LedoitWolf().fit(features.astype(np.float64))
    whitening = np.linalg.cholesky(spread.precision_)
    return Familiarity(spread.location_.astype(np.float32), np.ascontiguousarray(whitening, np.float32))


def operating_point(labels: NDArray[np.bool_], probabilities: NDArray[np.float64], aim: Aim) -> float:
    false_positive, sensitivity, cuts = (
        part[1:] for part in roc_curve(labels, probabilities, drop_intermediate=False)
    )
    specificity = 1 - false_positive
    if aim.sensitivity:
        index = int(np.argmax(sensitivity >= aim.sensitivity))
    elif aim.specificity:
        index = max(0, int(np.sum(specificity >= aim.specificity - 1e-9)) - 1)
    else:
        index = int(np.argmax(sensitivity * specificity))
    # Midway to the next case, so that none lies on the line.
    return float(np.clip(round(cuts[index : index + 2].mean(), 4), 0.0005, 0.9995))


def fit_thresholds(scored: Sequence[tuple[Row, Score]], familiarity: Familiarity, aim: Aim) -> Thresholds:
    labels = np.array([row.label for row, _ in scored], bool)
    logits = np.array([[score.logit] for _, score in scored])
    scaling = LogisticRegression(C=10).fit(logits, labels)
    if scaling.coef_.item() <= 0:
        raise TableError(
            "The model ranks these photographs no better than chance. Check that 1 means glaucoma."
        )
    probabilities = scaling.predict_proba(logits)[:, 1]
    decision = operating_point(labels, probabilities, aim)
    entropies = [centred_entropy(probability, decision) for probability in probabilities]
    distances = [familiarity.distance(score.features) for _, score in scored]
    return Thresholds(
        temperature=round(1 / scaling.coef_.item(), 4),
        bias=round(scaling.intercept_.item(), 4),
        decision=decision,
        entropy=round(min(float(np.quantile(entropies, 1 - BORDERLINE_SHARE)), MIN_MARGIN_ENTROPY), 4),
        unfamiliarity=round(float(np.quantile(distances, 1 - UNFAMILIAR_SHARE)), 3),
        usual_unfamiliarity=round(float(np.mean(distances)), 3),
    )

"""From the classifier's logit to a probability, an uncertainty and an outcome."""

import math
from dataclasses import dataclass

import numpy as np

from retigon_node.findings import Outcome
from retigon_node.images import Floats
from retigon_node.model.bundle import Thresholds
from retigon_node.model.locate import sigmoid

BORDERLINE = "the score is too close to the decision threshold"
UNFAMILIAR = "the photograph is unlike those the model was trained on"


@dataclass(frozen=True)
class Familiarity:
    """The spread of the training photographs' features."""

    mean: Floats
    whitening: Floats

    def distance(self, features: Floats) -> float:
        """The Mahalanobis distance per dimension: about 1 for a photograph like the training ones."""
        whitened = np.einsum("f,fw->w", features - self.mean, self.whitening)
        return math.sqrt(float(np.square(whitened).mean()))


def centred_entropy(probability: float, threshold: float) -> float:
    """Entropy in bits, after shifting the odds so that it peaks at the threshold rather than at 0.5."""
    odds_for, odds_against = probability * (1 - threshold), (1 - probability) * threshold
    centred = odds_for / (odds_for + odds_against)
    return sum(-p * math.log2(p) for p in (centred, 1 - centred) if p > 0)


def probability_of(logit: float, thresholds: Thresholds) -> float:
    return sigmoid(logit / thresholds.temperature + thresholds.bias)


def decide(probability: float, unfamiliarity: float, thresholds: Thresholds) -> tuple[Outcome, str | None]:
    if unfamiliarity > thresholds.unfamiliarity:
        return Outcome.UNCERTAIN, UNFAMILIAR
    if centred_entropy(probability, thresholds.decision) > thresholds.entropy:
        return Outcome.UNCERTAIN, BORDERLINE
    return Outcome.GLAUCOMA_SUSPECTED if probability >= thresholds.decision else Outcome.NO_GLAUCOMA, None

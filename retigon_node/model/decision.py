"""From the classifier's logit to a probability, an uncertainty and an outcome."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from retigon_node.findings import Outcome
from retigon_node.images import Floats
from retigon_node.model.bundle import Thresholds
from retigon_node.model.locate import Located, sigmoid
from retigon_node.model.outputs import Sign

BORDERLINE = "the score is too close to the decision threshold"
UNFAMILIAR = "the photograph is unlike those the model was trained on"


@dataclass(frozen=True)
class Doubt:
    """A kind of eye whose healthy disc often scores high, so that referring it takes a higher score."""

    sign: Sign
    above: float
    """The sign's mean logit over both looks, from which the eye is of this kind."""
    caution: float
    """Log-odds by which the review band reaches higher."""
    reason: str


DOUBTS = (
    Doubt(Sign.HAZY, -2.5, 3, "the score is raised, but the view is hazy, which can mimic glaucoma"),
    Doubt(
        Sign.MYOPIC, 0, 1.5, "the score is raised, but the eye looks highly myopic, which can mimic glaucoma"
    ),
)
"""The most cautious first."""


def doubt_about(located: Located) -> Doubt | None:
    if not located.sees_the_eye:
        return None
    return next((d for d in DOUBTS if (located.whole[d.sign] + located.close[d.sign]) / 2 > d.above), None)


@dataclass(frozen=True)
class Familiarity:
    """The spread of the training photographs' features."""

    mean: Floats
    whitening: Floats

    def distance(self, features: Floats) -> float:
        """The Mahalanobis distance per dimension: about 1 for a photograph like the training ones."""
        whitened = np.einsum("f,fw->w", features - self.mean, self.whitening)
        return math.sqrt(float(np.square(whitened).mean()))


def log_odds(probability: float) -> float:
    return math.log(probability / (1 - probability))


def centred_entropy(probability: float, threshold: float) -> float:
    """Entropy in bits, after shifting the odds so that it peaks at the threshold rather than at 0.5."""
    odds_for, odds_against = probability * (1 - threshold), (1 - probability) * threshold
    centred = odds_for / (odds_for + odds_against)
    return sum(-p * math.log2(p) for p in (centred, 1 - centred) if p > 0)


def probability_of(logit: float, thresholds: Thresholds) -> float:
    return sigmoid(logit / thresholds.temperature + thresholds.bias)


def shifted(thresholds: Thresholds, shift: float) -> Thresholds:
    """With the threshold, and the review band around it, moved by so many log-odds."""
    moved = round(sigmoid(log_odds(thresholds.decision) + shift), 4)
    return (
        thresholds.model_copy(update={"decision": min(max(moved, 0.0001), 0.9999)}) if shift else thresholds
    )


@lru_cache
def review_band(thresholds: Thresholds, doubt: Doubt | None = None) -> tuple[float, float]:
    """The probabilities between which an eye is neither cleared nor referred."""
    inside, outside = 0.0, 20.0
    for _ in range(30):  # Entropy has no inverse in closed form.
        reach = (inside + outside) / 2
        is_inside = centred_entropy(sigmoid(reach), 0.5) > thresholds.entropy
        inside, outside = (reach, outside) if is_inside else (inside, reach)
    centre = log_odds(thresholds.decision)
    return sigmoid(centre - inside), sigmoid(centre + inside + (doubt.caution if doubt else 0))


def decide(
    probability: float, unfamiliarity: float, thresholds: Thresholds, doubt: Doubt | None = None
) -> tuple[Outcome, str | None]:
    if unfamiliarity > thresholds.unfamiliarity:
        return Outcome.UNCERTAIN, UNFAMILIAR
    if centred_entropy(probability, thresholds.decision) > thresholds.entropy:
        return Outcome.UNCERTAIN, BORDERLINE
    if probability < thresholds.decision:
        return Outcome.NO_GLAUCOMA, None
    if doubt and probability < review_band(thresholds, doubt)[1]:
        return Outcome.UNCERTAIN, doubt.reason
    return Outcome.GLAUCOMA_SUSPECTED, None

"""SWAD (Cha et al. 2021): the mean of every step's weights across the valley of the validation loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

N_CONVERGE = 3
N_TOLERANCE = 6
TOLERANCE_RATIO = 0.3


@dataclass(frozen=True)
class Valley:
    segments: range
    tolerance: float
    closed: bool
    """The loss has left the valley for good, so training can stop."""


def find_valley(losses: Sequence[float]) -> Valley | None:
    """None while the loss is still falling."""
    for start in range(len(losses) - N_CONVERGE + 1):
        window = losses[start : start + N_CONVERGE]
        if window[0] <= min(window):
            break
    else:
        return None
    tolerance = (1 + TOLERANCE_RATIO) * fmean(window)
    last = start
    for index in range(start, len(losses)):
        if losses[index] <= tolerance:
            last = index
        elif index - last == N_TOLERANCE:
            return Valley(range(start, last + 1), tolerance, closed=True)
    return Valley(range(start, last + 1), tolerance, closed=False)

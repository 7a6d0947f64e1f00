"""Rates and medians with 95% intervals, from sums that a database can make."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, median

Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None
    """None where there are too few to give one."""


@dataclass(frozen=True)
class Rate:
    """Sums over patients, of each one's number of cases `n` and the number `h` in which it happened."""

    h: int = 0
    n: int = 0
    hh: int = 0
    hn: int = 0
    nn: int = 0

    @classmethod
    def of(cls, patients: Iterable[tuple[int, int]]) -> Rate:
        """From each patient's `h` and `n`."""
        terms = ((h, n, h * h, h * n, n * n) for h, n in patients)
        return cls(*(sum(column) for column in zip(*terms, strict=True)))

    @classmethod
    def of_patients(cls, happened: int, among: int) -> Rate:
        """Where each patient counts once."""
        return cls(happened, among, happened, happened, among)

    @property
    def effective_cases(self) -> float:
        """How many independent cases would measure it as closely, since one patient's are alike."""
        share = self.h / self.n
        if share in (0, 1) or self.nn == self.n**2:
            return self.n**2 / self.nn
        residuals = self.hh - 2 * share * self.hn + share**2 * self.nn
        return self.n / max(1, residuals / (self.n * share * (1 - share)))

    @property
    def estimate(self) -> Estimate | None:
        """With Wilson's interval. None without cases."""
        if not self.n:
            return None
        share, weight = self.h / self.n, Z**2 / self.effective_cases
        centre = (share + weight / 2) / (1 + weight)
        half = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
        return Estimate(share, (max(0, centre - half), min(1, centre + half)))


def median_of(values: Sequence[float]) -> Estimate | None:
    """Its interval lies between two of the values, and assumes nothing about how they are spread."""
    if not values:
        return None
    ordered = sorted(values)
    outside = math.floor((len(ordered) + 1 - Z * math.sqrt(len(ordered))) / 2) - 1
    return Estimate(median(ordered), (ordered[outside], ordered[-1 - outside]) if outside >= 0 else None)

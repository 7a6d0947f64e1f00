"""How the screening programme is doing. It shows no patient."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date

from retigon_node.chart.rates import Estimate, Rate, median_of
from retigon_node.chart.standing import Place, Reason
from retigon_node.findings import Outcome
from retigon_node.services.acting import Acting
from retigon_node.store import programme
from retigon_node.store.programme import Reading, Referred, Screened


@dataclass(frozen=True)
class ReviewTime:
    signed: int
    waiting: int
    median: Estimate | None
    """Seconds, of those that are signed."""


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """Of photographs. All but `undecided` are of those on which both gave a verdict."""

    read: int
    same: Rate
    sensitivity: Rate
    specificity: Rate
    undecided: Rate
    """Of the reader's verdicts: the model was uncertain, or found the photograph ungradable."""


@dataclass(frozen=True, kw_only=True)
class Figures:
    screened: Screened
    silent: Screened
    ungradable: dict[str, Rate]
    review_times: dict[Reason, ReviewTime]
    referred: Referred
    audit: Agreement
    labels: Agreement


def _rate(readings: Iterable[Reading], happened: Callable[[Reading], bool]) -> Rate:
    by_patient = defaultdict(list)
    for reading in readings:
        by_patient[reading.patient].append(happened(reading))
    return Rate.of((sum(marks), len(marks)) for marks in by_patient.values())


def _agreement(readings: Sequence[Reading]) -> Agreement:
    def agree(reading: Reading) -> bool:
        return reading.model is reading.reader

    decided = [one for one in readings if one.reader.is_verdict]
    both = [one for one in decided if one.model.is_verdict]
    return Agreement(
        read=len(readings),
        same=_rate(both, agree),
        sensitivity=_rate((one for one in both if one.reader is Outcome.GLAUCOMA_SUSPECTED), agree),
        specificity=_rate((one for one in both if one.reader is Outcome.NO_GLAUCOMA), agree),
        undecided=_rate(decided, lambda one: not one.model.is_verdict),
    )


def _review_time(times: Sequence[float | None]) -> ReviewTime:
    signed = [seconds for seconds in times if seconds is not None]
    return ReviewTime(len(signed), len(times) - len(signed), median_of(signed))


def figures(acting: Acting, first: date, last: date) -> Figures:
    """For the visits made on those days or between them."""
    period = (first.isoformat().replace("-", ""), last.isoformat().replace("-", ""))
    with acting.store.read() as db:
        screened, times = programme.screened(db, period), programme.review_times(db, period)
        return Figures(
            screened=screened[Place.CHART],
            silent=screened[Place.SILENT],
            ungradable=programme.ungradable_by_camera(db, period),
            review_times={reason: _review_time(seconds) for reason, seconds in times.items()},
            referred=programme.referred(db, period),
            audit=_agreement(programme.audited(db, period)),
            labels=_agreement(programme.labelled(db, period)),
        )

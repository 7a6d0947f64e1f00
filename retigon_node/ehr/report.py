"""What both kinds of message say of a visit, so that they cannot disagree."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from retigon_node.chart.contents import VisitContent
from retigon_node.chart.standing import Photograph, Recommendation
from retigon_node.findings import MEASUREMENTS, PRIVATE, Code, Eye, Measurement, Outcome
from retigon_node.records import Decision
from retigon_node.reports import codes, visit, wording
from retigon_node.settings.advice import Advice
from retigon_node.text import RESEARCH_NOTICE, SCOPE_NOTICE

REPORT = Code("18748-4", "LN", "Diagnostic Imaging Report")
SCREENING = Code("screening", PRIVATE, "Glaucoma screening")
RECOMMENDATION = Code("recommendation", PRIVATE, "Recommendation")
AUTOMATIC = Code("123110", "DCM", "Artificial Intelligence")
SIDES = {Eye.RIGHT: "R", Eye.LEFT: "L", Eye.UNKNOWN: "U"}
MAX_UNKNOWN_EYES = 4
"""So many are told in words. A camera that names no side may send a hundred frames."""


class Status(Enum):
    PRELIMINARY = auto()
    FINAL = auto()
    CORRECTED = auto()
    WITHDRAWN = auto()


@dataclass(frozen=True, kw_only=True)
class Observation:
    """An eye's verdict or a measurement. Each message has the same ones, so that it overwrites the last."""

    name: str
    code: Code
    side: Eye
    status: Status
    coded: tuple[Code, ...] = ()
    measurement: Measurement | None = None
    """None for the verdict."""
    number: float | None = None
    flag: str = ""
    """N, A or AA, which mean the same in HL7 table 0078 and in FHIR."""
    signature: Decision | None = None
    model: str = ""
    """Only where the value is the model's."""

    @property
    def local_code(self) -> Code:
        """It holds the side, as many records tell observations apart by their code alone."""
        meaning = f"{self.code.meaning}, {self.side.label.lower()}"
        return Code(f"{self.name}-{SIDES[self.side]}", PRIVATE, meaning)


@dataclass(frozen=True, kw_only=True)
class Report:
    status: Status
    recommendation: Code | None
    flag: str
    paragraphs: tuple[str, ...]
    observations: tuple[Observation, ...]
    signatures: tuple[Decision, ...]
    """The latest first."""


def _verdict(side: Eye, lead: Photograph | None, status: Status) -> Observation:
    empty = Observation(name="glaucoma", code=codes.GLAUCOMA, side=side, status=status)
    if not lead or not (outcome := lead.result.outcome):
        return empty
    own_code = Code(codes.OUTCOME_VALUES[outcome], PRIVATE, wording.headline(lead.result))
    return replace(
        empty,
        coded=(codes.VERDICTS.get(outcome, codes.UNDETERMINED), own_code),
        flag={Outcome.GLAUCOMA_SUSPECTED: "A", Outcome.NO_GLAUCOMA: "N"}.get(outcome, ""),
        signature=lead.signature,
        model="" if lead.signature else _model(lead),
    )


def _model(lead: Photograph | None) -> str:
    return lead.result.finding.model if lead and lead.result.finding else ""


def _observations(side: Eye, lead: Photograph | None, status: Status) -> list[Observation]:
    """Without a photograph, they retract what was said of that side."""
    if not lead:
        status = Status.WITHDRAWN
    elif not lead.signature:  # Each eye is as final as the whole, but a model's verdict is never final.
        status = Status.PRELIMINARY
    measured = (
        Observation(
            name=name,
            code=measurement.concept,
            side=side,
            status=status,
            measurement=measurement,
            number=visit.measured(lead, name),
            model=_model(lead),
        )
        for name, measurement in MEASUREMENTS.items()
        if measurement.of_the_eye and measurement.concept
    )
    return [_verdict(side, lead, status), *measured]


def _withdrawal(content: VisitContent) -> Report:
    told = [side for side in Eye if side in content.sides_told]
    return Report(
        status=Status.WITHDRAWN,
        recommendation=None,
        flag="",
        paragraphs=(str(visit.WITHDRAWN), RESEARCH_NOTICE),
        observations=tuple(one for side in told for one in _observations(side, None, Status.WITHDRAWN)),
        signatures=(),
    )


def report(content: VisitContent, advice: Advice) -> Report:
    standing = content.standing
    if content.withdrawn or not (advised := visit.advised(standing, advice)):
        return _withdrawal(content)
    assert standing.recommendation
    first = Status.FINAL if standing.is_signed else Status.PRELIMINARY
    status = Status.CORRECTED if content.amends_final else first
    paragraphs, observations = [str(advised)], []
    for side in Eye:
        eyes = visit.leads(standing, side)
        for eye in eyes[:MAX_UNKNOWN_EYES]:
            assert eye.lead
            said = wording.statement(eye.lead.result, eye.lead.case.header)
            paragraphs.append(" ".join([said, *visit.other_photographs(eye)]))
        if more := eyes[MAX_UNKNOWN_EYES:]:
            paragraphs.append(f"Further photographs of unknown side, none more serious: {len(more)}.")
        if side in content.sides_told and not eyes:
            paragraphs.append(f"{side.label}: the earlier result is withdrawn.")
        if eyes or side in content.sides_told:
            observations += _observations(side, eyes[0].lead if eyes else None, status)
    scored = any(one.model and one.coded for one in observations)
    notes = [visit.asymmetry(standing), wording.SCORE_NOTE if scored else ""]
    paragraphs += filter(None, [*notes, f"{SCOPE_NOTICE} {RESEARCH_NOTICE}"])
    flags = {
        Recommendation.REFER_URGENTLY: "AA",
        Recommendation.REFER: "A",
        Recommendation.ROUTINE_RECALL: "N",
    }
    signatures = {eye.lead.signature for eye in standing.eyes if eye.lead and eye.lead.signature}
    return Report(
        status=status,
        recommendation=Code(standing.recommendation.value, PRIVATE, advised.headline),
        flag=flags.get(standing.recommendation, ""),
        paragraphs=tuple(paragraphs),
        observations=tuple(observations),
        signatures=tuple(sorted(signatures, key=lambda signature: signature.id, reverse=True)),
    )

"""A visit's standing in words, the same in the PDF, the messages, the API and the pages."""

from dataclasses import dataclass

from retigon_node.chart.standing import GRADABLE, EyeStanding, Photograph, Recommendation, Standing
from retigon_node.findings import Eye
from retigon_node.reports import wording
from retigon_node.settings.advice import Advice

HEADLINES = {
    Recommendation.REFER_URGENTLY: "Refer urgently",
    Recommendation.REFER: "Refer",
    Recommendation.AWAITING_REVIEW: "Awaiting review",
    Recommendation.RETAKE: "Retake",
    Recommendation.ROUTINE_RECALL: "Routine recall",
}


@dataclass(frozen=True)
class Advised:
    """A recommendation, for a referrer."""

    headline: str
    advice: str
    notes: tuple[str, ...] = ()
    """What the recommendation does not cover."""

    def __str__(self) -> str:
        return " ".join((f"{self.headline}.", self.advice, *self.notes))


WITHDRAWN = Advised(
    "Result withdrawn", "Disregard every earlier result of this visit. It may be of another patient or eye."
)


def _gaps(standing: Standing) -> list[str]:
    sides = [eye.label.lower() for eye in standing.unassessed]
    unlabelled = any(
        p.case.header.eye is Eye.UNKNOWN and p.result.outcome in GRADABLE for p in standing.charted
    )
    gaps = []
    if sides and unlabelled:
        gaps.append(f"The {' and the '.join(sides)} may not have been assessed: a photograph names no side.")
    elif sides:
        gaps.append(f"The {sides[0]} was not assessed." if len(sides) == 1 else "Neither eye was assessed.")
    if standing.awaited:
        gaps.append("The result of a further photograph is awaited.")
    return gaps


def advised(standing: Standing, advice: Advice) -> Advised | None:
    """None while nothing is in the chart."""
    if not (recommendation := standing.recommendation):
        return None
    return Advised(HEADLINES[recommendation], advice.wording(recommendation), tuple(_gaps(standing)))


def leads(standing: Standing, side: Eye) -> list[EyeStanding]:
    """The eyes of that side that have a result, most serious first. Only an unknown side has several."""

    def seriousness(eye: EyeStanding) -> tuple[bool, bool, int]:
        assert eye.lead and eye.lead.result.outcome
        result = eye.lead.result
        return bool(eye.referral and eye.referral.urgent), result.refers, eye.lead.result.outcome.gravity

    return sorted(
        (eye for eye in standing.eyes if eye.eye is side and eye.lead), key=seriousness, reverse=True
    )


def other_photographs(eye: EyeStanding) -> list[str]:
    """What the photograph that speaks for an eye leaves out."""
    assert eye.lead
    notes = []
    if len(eye.photographs) > 1:
        notes.append(f"The prevailing result of {len(eye.photographs)} photographs.")
    signatures = {p.signature.id: p for p in eye.photographs if p.signature}
    if signatures and eye.lead.signature != (latest := signatures[max(signatures)]).signature:
        assert latest.signature
        notes.append(f"On other photographs, a clinician decided: {wording.headline(latest.result)}.")
        notes += wording.remarks(latest.signature, 200)
    return notes


def measured(photograph: Photograph | None, name: str) -> float | None:
    """The model's measurement of the eye, unless a clinician has found the eye ungradable."""
    if photograph and photograph.result.finding and photograph.result.outcome in GRADABLE:
        return getattr(photograph.result.finding, name) or None
    return None


def cup_to_disc(photograph: Photograph | None) -> float | None:
    return measured(photograph, "vcdr")


def asymmetry(standing: Standing) -> str:
    """The difference between the eyes; empty unless both were measured."""
    ratios = {eye.eye: cup_to_disc(eye.lead) for eye in standing.eyes}
    right, left = ratios.get(Eye.RIGHT), ratios.get(Eye.LEFT)
    if not (right and left):
        return ""
    if not (difference := round(right - left, 2)):
        return "The vertical cup-to-disc ratio is the same in both eyes."
    larger = "right" if difference > 0 else "left"
    return f"The vertical cup-to-disc ratio is larger in the {larger} eye, by {abs(difference):.2f}."

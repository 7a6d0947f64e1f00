"""What the model makes of a photograph."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

Outline = tuple[tuple[float, float], ...]
"""An open polygon of (column, row) points; (0, 0) is the top left corner of the top left pixel."""


class Outcome(StrEnum):
    GLAUCOMA_SUSPECTED = "glaucoma_suspected"
    NO_GLAUCOMA = "no_glaucoma"
    UNCERTAIN = "uncertain"
    UNGRADABLE = "ungradable"
    DECLINED = "declined"

    @property
    def is_verdict(self) -> bool:
        return self in (Outcome.GLAUCOMA_SUSPECTED, Outcome.NO_GLAUCOMA)

    @property
    def gravity(self) -> int:
        """Orders several results for one eye: the most serious gradable one is the highest."""
        order = ("declined", "ungradable", "no_glaucoma", "uncertain", "glaucoma_suspected")
        return order.index(self.value)

    @property
    def headline(self) -> str:
        """The outcome in the words that people read."""
        return {
            Outcome.GLAUCOMA_SUSPECTED: "Glaucoma suspected",
            Outcome.NO_GLAUCOMA: "No signs of glaucoma in this photograph",
            Outcome.UNCERTAIN: "Uncertain: awaiting review",
            Outcome.UNGRADABLE: "Ungradable: retake or refer",
            Outcome.DECLINED: "Declined: not analysed",
        }[self]


class Eye(StrEnum):
    RIGHT = "R"
    LEFT = "L"
    UNKNOWN = "unknown"

    @property
    def label(self) -> str:
        return {Eye.RIGHT: "Right eye", Eye.LEFT: "Left eye", Eye.UNKNOWN: "Eye unknown"}[self]

    @property
    def opposite(self) -> Eye:
        return {Eye.RIGHT: Eye.LEFT, Eye.LEFT: Eye.RIGHT}.get(self, self)


class OperatingPoint(StrEnum):
    """Where between missed glaucoma and false referrals a site wants the thresholds."""

    SENSITIVE = "sensitive"
    BALANCED = "balanced"
    SPECIFIC = "specific"


class Code(NamedTuple):
    """A coded concept, as DICOM, HL7 and FHIR all name one."""

    value: str
    scheme: str
    meaning: str


PRIVATE = "99RETIGON"
"""The scheme of the concepts that have no standard code."""


@dataclass(frozen=True)
class Measurement:
    digits: int
    concept: Code | None = None
    """With one, it is in the Structured Report and the CSV export."""
    unit: Code = Code("1", "UCUM", "no units")  # noqa: RUF009
    in_json: bool = True
    of_the_eye: bool = False
    """It describes the eye rather than the score, so an EHR gets it too, and it outlasts a signature.

    Zero then means that there was nothing to measure.
    """

    def rounded(self, value: float) -> float:
        return round(value, self.digits)


MEASUREMENTS = {
    "probability": Measurement(4, Code("122157", "DCM", "Probability")),
    "threshold": Measurement(4, Code("threshold", PRIVATE, "Decision threshold"), in_json=False),
    "uncertainty": Measurement(
        4, Code("uncertainty", PRIVATE, "Uncertainty (entropy)"), Code("bit", "UCUM", "bit")
    ),
    "vcdr": Measurement(
        2,
        Code("131257", "DCM", "Cup to disc ratio vertical"),
        Code("{ratio}", "UCUM", "ratio"),
        of_the_eye=True,
    ),
    "unfamiliarity": Measurement(3, in_json=False),
}
"""The numbers of a scored photograph. A new one is a field of `Finding`, and a row here under its name."""


@dataclass(frozen=True, kw_only=True)
class Disc:
    """The optic disc, in pixels of the source photograph."""

    x: float
    y: float
    diameter: float
    outline: Outline
    cup_outline: Outline


@dataclass(frozen=True, kw_only=True)
class Saliency:
    """How far each patch of the crop pushed the score."""

    side: float
    """The crop's width in source pixels. It is centred on the disc."""
    heat: tuple[int, ...] = ()
    """Only in analyses stored by release 0.1.0: 0 to 100, toward the verdict, on a scale of their own."""
    evidence: tuple[int, ...] = ()
    """Each patch of a square grid, row by row: -100 (reassuring) to 100 (suspicious), on a fixed scale."""
    angle: float = 0.0
    """Radians by which the crop is turned in the source, clockwise on the screen."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """What the model made of one photograph. An ungradable or declined one has a reason and no numbers."""

    outcome: Outcome
    model: str
    reason: str | None = None
    probability: float | None = None
    threshold: float | None = None
    band: tuple[float, float] | None = None
    """The probabilities between which a photograph goes to review. Release 0.1.0 did not store it."""
    uncertainty: float | None = None
    unfamiliarity: float | None = None
    vcdr: float | None = None
    disc: Disc | None = None
    saliency: Saliency | None = None
    eye_seen: Eye | None = None
    """The side that the pixels show, if the model is sure of it."""
    eye_likely: Eye | None = None
    """The same on weaker evidence. It is never shown, but a header that contradicts it is in doubt."""

    def summary(self) -> dict[str, Any]:
        """The public JSON form."""
        disc = self.disc and {name: round(getattr(self.disc, name)) for name in ("x", "y", "diameter")}
        return {
            "outcome": self.outcome.value,
            **{
                name: getattr(self, name) for name, measurement in MEASUREMENTS.items() if measurement.in_json
            },
            "disc": disc,
            "eye_seen": self.eye_seen and self.eye_seen.value,
            "reason": self.reason,
            "model": self.model,
        }


def is_high_myopia(spherical_equivalent: float | None, axial_length: float | None) -> bool | None:
    """From dioptres and millimetres; None when neither is known."""
    if spherical_equivalent is None and axial_length is None:
        return None
    return (spherical_equivalent or 0) <= -6 or (axial_length or 0) >= 26

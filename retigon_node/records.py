"""The records that pass between the parts of the node."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

from retigon_node.errors import UnreadableError

Outline = tuple[tuple[float, float], ...]
"""An open polygon of (column, row) points; (0, 0) is the top left corner of the top left pixel."""

MANUFACTURER = "retigon-node"
RESEARCH_NOTICE = "For research and evaluation only. Not a cleared medical device."
SCOPE_NOTICE = "Other eye disease was not assessed, and early glaucoma is not excluded."

MAX_OBJECT_BYTES = 320 * 2**20
TOO_LARGE = f"the object is above the limit of {MAX_OBJECT_BYTES >> 20} MiB"
MAX_FRAMES = 200
PREAMBLE = 132


def check_frames(frames: int) -> None:
    if frames > MAX_FRAMES:
        raise UnreadableError(f"{frames} frames is above the limit of {MAX_FRAMES}")


def is_dicom(data: bytes) -> bool:
    return data[PREAMBLE - 4 : PREAMBLE] == b"DICM"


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
    """How far each patch of the crop pushed the score toward the side of the threshold that it ended on."""

    side: float
    """The crop's width in source pixels. It is centred on the disc."""
    heat: tuple[int, ...]
    """0 to 100 for each patch of a square grid, row by row."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """What the model made of one photograph. An ungradable or declined one has a reason and no numbers."""

    outcome: Outcome
    model: str
    reason: str | None = None
    probability: float | None = None
    threshold: float | None = None
    uncertainty: float | None = None
    unfamiliarity: float | None = None
    vcdr: float | None = None
    disc: Disc | None = None
    saliency: Saliency | None = None

    def summary(self) -> dict[str, Any]:
        """The public JSON form."""
        disc = self.disc and {name: round(getattr(self.disc, name)) for name in ("x", "y", "diameter")}
        return {
            "outcome": self.outcome.value,
            "probability": self.probability,
            "uncertainty": self.uncertainty,
            "vcdr": self.vcdr,
            "disc": disc,
            "reason": self.reason,
            "model": self.model,
        }


@dataclass(frozen=True, kw_only=True)
class Decision:
    """A person's word on a photograph. Without a verdict, it withdraws the result."""

    verdict: Outcome | None
    signer: str
    comment: str
    signed_at: float


@dataclass(frozen=True)
class Result:
    """A case's latest analysis and latest decision."""

    finding: Finding | None
    decision: Decision | None = None

    @property
    def outcome(self) -> Outcome | None:
        """The outcome that prevails: a person's over the model's, whichever came later. None if withdrawn."""
        if self.decision:
            return self.decision.verdict
        return self.finding.outcome if self.finding else None

    @property
    def headline(self) -> str:
        return self.outcome.headline if self.outcome else "Result withdrawn"


class Kind(StrEnum):
    """What an object in the outbox is."""

    SR = "sr"
    ENHANCED_SR = "enhanced_sr"
    SR_3D = "3d_sr"
    IMAGE = "image"
    PDF = "pdf"
    ORIGINAL = "original"


@dataclass(frozen=True, kw_only=True)
class Reference:
    """Names a DICOM object within a known study."""

    sop_class_uid: str
    sop_instance_uid: str
    series_uid: str


@dataclass(frozen=True, kw_only=True)
class Header:
    """The attributes of a source object that the node uses, tidied. An absent one is empty."""

    sop_class_uid: str
    sop_instance_uid: str
    series_uid: str
    study_uid: str
    patient_id: str = field(repr=False)
    issuer: str
    universal_issuer: str
    universal_issuer_type: str
    patient_name: str = field(repr=False)
    birth_date: str = field(repr=False)
    sex: str
    study_date: str
    study_time: str
    study_id: str
    accession_number: str = field(repr=False)
    study_description: str
    referring_physician: str = field(repr=False)
    eye: Eye
    frames: int
    rows: int
    columns: int
    station: str
    camera_model: str
    camera_serial: str
    high_myopia: bool | None
    """None when the header does not say."""
    ophthalmic: bool
    """Whether the header says that this is a picture of an eye."""
    exclusion: str | None
    """Why the header rules out a colour fundus photograph, if it does."""

    @property
    def reference(self) -> Reference:
        return Reference(
            sop_class_uid=self.sop_class_uid,
            sop_instance_uid=self.sop_instance_uid,
            series_uid=self.series_uid,
        )

    @property
    def camera(self) -> str:
        """A forwarding PACS gives every camera one AE title, so the header has to name it."""
        return " / ".join(filter(None, (self.station, self.camera_model, self.camera_serial))) or "unnamed"


def person(name: str) -> str:
    """A DICOM person name, for reading."""
    groups = (" ".join(group.replace("^", ", ", 1).split("^")).strip(", ") for group in name.split("="))
    return " / ".join(filter(None, groups))


def calendar_date(dicom_date: str) -> str:
    return dicom_date and f"{dicom_date[:4]}-{dicom_date[4:6]}-{dicom_date[6:]}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def local_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).astimezone().isoformat(" ", "seconds")


def one_line(text: str) -> str:
    """Other people's text, unable to move a cursor or start a new line."""
    return "".join(c if c.isprintable() else " " for c in text)


def is_high_myopia(spherical_equivalent: float | None, axial_length: float | None) -> bool | None:
    """From dioptres and millimetres; None when neither is known."""
    if spherical_equivalent is None and axial_length is None:
        return None
    return (spherical_equivalent or 0) <= -6 or (axial_length or 0) >= 26

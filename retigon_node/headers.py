"""What the node knows of a DICOM object, and the limits on one."""

from dataclasses import dataclass, field, fields, replace

from retigon_node.errors import UnreadableError
from retigon_node.findings import Eye

MANUFACTURER = "retigon-node"

MAX_OBJECT_BYTES = 320 * 2**20
TOO_LARGE = f"the object is above the limit of {MAX_OBJECT_BYTES >> 20} MiB"
MAX_FRAMES = 200
PREAMBLE = 132


def check_frames(frames: int) -> None:
    if frames > MAX_FRAMES:
        raise UnreadableError(f"{frames} frames is above the limit of {MAX_FRAMES}")


def is_dicom(data: bytes) -> bool:
    return data[PREAMBLE - 4 : PREAMBLE] == b"DICM"


@dataclass(frozen=True, kw_only=True)
class Reference:
    """Names a DICOM object."""

    sop_class_uid: str
    sop_instance_uid: str
    series_uid: str
    study_uid: str = ""


@dataclass(frozen=True, kw_only=True)
class Identity:
    """Who a header says that the patient is."""

    patient_id: str = field(repr=False)
    issuer: str = ""
    universal_issuer: str = ""
    universal_issuer_type: str = ""
    patient_name: str = field(default="", repr=False)
    birth_date: str = field(default="", repr=False)

    @property
    def chart(self) -> tuple[str, str, str]:
        """What an archive or an EHR files by."""
        return self.patient_id, self.issuer, self.universal_issuer


@dataclass(frozen=True, kw_only=True)
class Header:
    """The attributes of a source object that the node uses, tidied. An absent one is empty.

    Text is at most 256 characters, except in headers that release 0.1.0 stored.
    It is stored as JSON, so a new field needs a default.
    """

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
    placer_order: str = field(default="", repr=False)
    filler_order: str = field(default="", repr=False)
    requested_procedure_id: str = field(default="", repr=False)
    visit_number: str = field(default="", repr=False)
    accession_issuer: str = ""
    acquired_at: str = ""
    """A DICOM date and time, without its zone."""
    time_zone: str = ""
    """Of the source's dates and times, as +HHMM or -HHMM."""
    character_set: str = ""
    """The source's Specific Character Set."""
    read_as: str = ""
    """The character set that the site named for its sender, in which the text above was read."""
    written: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """Fields that are not plain ASCII, each with the source's bytes in hexadecimal, for results to repeat."""

    @property
    def identity(self) -> Identity:
        return Identity(**{part.name: getattr(self, part.name) for part in fields(Identity)})

    def filed_under(self, identity: Identity) -> Header:
        """With the identity that a person has said is right."""
        changed = {name for name, value in vars(identity).items() if value != getattr(self, name)}
        written = tuple((name, value) for name, value in self.written if name not in changed)
        return replace(self, written=written, **vars(identity))

    @property
    def reference(self) -> Reference:
        return Reference(
            sop_class_uid=self.sop_class_uid,
            sop_instance_uid=self.sop_instance_uid,
            series_uid=self.series_uid,
            study_uid=self.study_uid,
        )

    @property
    def camera(self) -> str:
        """A forwarding PACS gives every camera one AE title, so the header has to name it."""
        return " / ".join(filter(None, (self.station, self.camera_model, self.camera_serial))) or "unnamed"

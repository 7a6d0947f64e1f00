"""Results, and the kinds of object that carry them."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from retigon_node.findings import Finding, Outcome
from retigon_node.headers import Reference


@dataclass(frozen=True, kw_only=True)
class Decision:
    """A person's word on a photograph. Without a verdict, it withdraws the result."""

    verdict: Outcome | None
    signer: str
    comment: str
    signed_at: float = 0.0
    urgent: bool = False
    other_finding: str = ""
    """A reason to refer the eye, whatever the verdict on glaucoma."""
    selection: str = ""
    """Why the eye was read: `random`, `model` or `reviewer`."""
    id: int = 0


@dataclass(frozen=True)
class Result:
    """A photograph's analysis and decision. With neither, the node itself withdraws what it had said."""

    finding: Finding | None
    decision: Decision | None = None

    @property
    def outcome(self) -> Outcome | None:
        """The outcome that prevails: a person's over the model's, whichever came later. None if withdrawn."""
        if self.decision:
            return self.decision.verdict
        return self.finding.outcome if self.finding else None

    @property
    def refers(self) -> bool:
        return self.outcome is Outcome.GLAUCOMA_SUSPECTED or bool(
            self.decision and self.decision.other_finding
        )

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
    REJECTION = "rejection"
    HL7 = "hl7"
    FHIR = "fhir"


@dataclass(frozen=True)
class Stored:
    """A file under data_dir."""

    path: str
    sha256: str


def envelope_of(reference: Reference, transfer_syntax: str) -> dict[str, str]:
    """What the outbox keeps of a DICOM object, besides its UID and bytes."""
    where = {"series_uid": reference.series_uid, "study_uid": reference.study_uid}
    return {"sop_class_uid": reference.sop_class_uid, "transfer_syntax": transfer_syntax, **where}


def reference_in(uid: str, envelope: Mapping[str, str]) -> Reference:
    where = {name: envelope[name] for name in ("sop_class_uid", "series_uid", "study_uid")}
    return Reference(sop_instance_uid=uid, **where)

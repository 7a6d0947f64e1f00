"""What is known of a visit. Commands and workers write only these; everything else is derived."""

from dataclasses import dataclass
from enum import StrEnum

from retigon_node.findings import Finding
from retigon_node.headers import Header, Identity
from retigon_node.records import Decision, Stored


class CaseState(StrEnum):
    QUEUED = "queued"
    WORKING = "working"
    DONE = "done"
    FAILED = "failed"
    DUPLICATE = "duplicate"


class Step(StrEnum):
    """How far a referral has come."""

    TO_CONTACT = "to_contact"
    RECORDED = "recorded"
    """Dealt with in a way that only its note tells."""
    BOOKED = "booked"
    SEEN = "seen"
    DECLINED = "declined"
    NOT_NEEDED = "not_needed"


@dataclass(frozen=True, order=True)
class Handling:
    """A referral's step, taken for one finding: a signature's or, without one, the model's."""

    step_id: int
    step: Step
    signature_id: int | None


@dataclass(frozen=True, kw_only=True)
class Case:
    """One photograph: a frame of a received object."""

    id: int
    visit_id: int
    patient: int
    identity: int
    """The row of the identity in its header."""
    header: Header
    eye_key: str
    """The eye; but nothing says that two unknown eyes are the same one."""
    frame: int = 0
    state: CaseState = CaseState.DONE
    error: str | None = None
    sender: str = ""
    received_at: float = 0.0
    file: Stored | None = None
    has_pixels: bool = False
    """A worker has decoded them, so others can without risking a crash."""
    finding: Finding | None = None
    analysis_id: int | None = None
    """The analysis that counts. One made in shadow does not displace one that is in the chart."""
    signature: Decision | None = None
    withdrawal: Decision | None = None
    silent: bool = False
    released: bool = False
    """A person has asked for it to be published."""
    confirmed: bool = False
    """A person has said that its patient and eye are right as labelled."""
    warning: str | None = None
    """A doubt that release 0.1.0 raised. Its verdict had left by then, so it holds nothing."""
    after_withdrawal: bool = False
    """It arrived in a visit that had been withdrawn whole."""
    orphaned: bool = False
    """It was held for repeating a case that has since been erased."""
    audit: bool = False
    reviewed_elsewhere: bool = False
    picture: int | None = None
    """Shared by every copy of one picture."""
    recognised_at: float = 0.0
    """When it was found to repeat an earlier case's picture or UID; 0 if it never was."""
    handlings: tuple[Handling, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Visit:
    """One identity's photographs in one study."""

    id: int
    patient: int
    identity: Identity
    """The patient's current one, which a merge or a correction may have changed since the visit."""
    cases: tuple[Case, ...]
    identity_id: int = 0
    relatives: tuple[Case, ...] = ()
    """The cases of other visits that share a picture or a UID with these."""
    retaken: frozenset[str] = frozenset()
    """The eyes that have a gradable result in another of the patient's visits on the same day."""
    withdrawn_at: float | None = None
    forgotten: bool = False
    """Erasure or retention has removed its names and files, so nothing more can be said of it."""

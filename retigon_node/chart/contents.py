"""What the reconciler hands to a format's builder."""

from collections.abc import Callable
from dataclasses import dataclass, field

from retigon_node.chart.facts import Case
from retigon_node.chart.standing import Standing
from retigon_node.findings import Eye
from retigon_node.headers import Header, Reference
from retigon_node.images import Photo
from retigon_node.records import Kind, Result


@dataclass(frozen=True, kw_only=True)
class PhotographContent:
    """A photograph, for a format that has one object for each."""

    kind: Kind
    result: Result
    header: Header
    frame: int
    photo: Callable[[], Photo | None] = field(compare=False)
    predecessors: tuple[Reference, ...] = ()
    """The objects that it replaces or rejects."""


@dataclass(frozen=True, kw_only=True)
class VisitContent:
    """A visit, for a format that has one object for each."""

    standing: Standing
    header: Header
    """The visit's study and order, under the identity that this object is to be filed by."""
    withdrawn: bool
    """It only retracts the earlier objects. It gives no result, even where `standing` has one."""
    previous: Standing | None
    """The patient's last earlier visit that has a result."""
    photo: Callable[[Case], Photo | None]
    """Decodes a case's pixels; None where they are lost or undecodable."""
    predecessors: tuple[Reference, ...]
    """The DICOM objects that it replaces."""
    series: str
    """The same for every object about this visit in this patient's chart, and for no other: 20 hex digits."""
    amends_final: bool
    """An earlier object of the series was signed or withdrawn, and the destination may have it."""
    sides_told: frozenset[Eye] = frozenset()
    """The sides that had a result in any earlier object of the series that the destination may have."""
    destination: str = ""
    """The name of the only destination that gets it, for a format that is filed by patient."""

"""The node's own reports that an archive holds under UIDs that the node does not know.

An archive may copy them when it corrects a study, and a restore loses those made after the backup. A report
on the same subject names them, or they would stand for ever.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from retigon_node.chart.facts import Case, Visit
from retigon_node.headers import Reference


@dataclass(frozen=True, kw_only=True)
class Stray:
    reference: Reference
    source_uid: str
    """The photograph that it reports on; empty for a visit's summary."""
    made_at: float
    last_object_id: int
    """The node's newest object when it learnt of this one. Only a later object can name it."""


@dataclass(frozen=True)
class Owed:
    """What one subject's report owes to strays."""

    references: tuple[Reference, ...] = ()
    """The next report names these."""
    outdates_up_to: int = 0
    """The objects up to this one do not name all that they should, so a next report is needed."""


def _owed(strays: Sequence[Stray], received_at: float) -> Owed:
    # Only one that is older than the photograph calls for a new report. Otherwise an archive that renumbers
    # whatever it is sent would have it reported for ever.
    older = (stray.last_object_id for stray in strays if stray.made_at < received_at)
    return Owed(tuple(stray.reference for stray in strays), max(older, default=0))


def of_photograph(strays: Iterable[Stray], visit: Visit, case: Case) -> Owed:
    """Those on the photograph or on a copy of it. A stray does not say which of several frames it is on."""
    if case.header.frames > 1:
        return Owed()
    copies = (other for other in visit.relatives if case.picture and other.picture == case.picture)
    sources = {one.header.sop_instance_uid for one in (case, *copies)}
    return _owed([stray for stray in strays if stray.source_uid in sources], case.received_at)


def of_visit(strays: Iterable[Stray], visit: Visit) -> Owed:
    summaries = [stray for stray in strays if not stray.source_uid]
    return _owed(summaries, max(case.received_at for case in visit.cases))

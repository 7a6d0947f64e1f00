"""What follows when a picture or a UID arrives again: a doubt, or one photograph with two records."""

from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum

from retigon_node.chart.facts import Case, CaseState
from retigon_node.findings import Eye, Outcome


class Hold(StrEnum):
    """Why no verdict may leave until a person has settled whose eye it is."""

    OTHER_PATIENT = "the same picture arrived under another patient"
    OTHER_EYE = "the same picture arrived as the other eye"
    UID_RETURNED = "this instance UID arrived before with another patient or eye"
    WRONG_SIDE = "the photograph shows the other eye than its header names"
    VISIT_WITHDRAWN = "it arrived in a visit that had been withdrawn"


def _opposite(one: Eye | None, other: Eye | None) -> bool:
    return {one, other} == {Eye.RIGHT, Eye.LEFT}


def _at_odds(one: Case, other: Case) -> bool:
    return one.patient != other.patient or _opposite(one.header.eye, other.header.eye)


def _counts(case: Case) -> bool:
    declined = case.finding and case.finding.outcome is Outcome.DECLINED
    return not (case.withdrawal or declined or case.state is CaseState.DUPLICATE)


class Copies:
    """Compares cases with earlier ones. A withdrawn case casts no doubt, and passes nothing on."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self.holds: dict[int, tuple[Hold, Case | None]] = {}
        self._pictures: dict[int, list[Case]] = defaultdict(list)
        # One case stands for all that are labelled alike, so that many copies cost no more than a few each.
        labelled: dict[object, dict[tuple[int, Eye], Case]] = defaultdict(dict)
        for case in sorted(filter(_counts, cases), key=lambda case: (case.recognised_at, case.id)):
            picture, uid = labelled[case.picture or case.id], labelled[case.header.sop_instance_uid]
            if not case.confirmed and (hold := self._doubt(case, picture.values(), uid.values())):
                self.holds[case.id] = hold
            else:
                self._pictures[case.picture or case.id].append(case)
            for earlier in (picture, uid):
                earlier.setdefault((case.patient, case.header.eye), case)

    @staticmethod
    def _doubt(
        case: Case, same_picture: Iterable[Case], same_uid: Iterable[Case]
    ) -> tuple[Hold, Case | None] | None:
        for other in same_picture:
            if _at_odds(case, other):
                return Hold.OTHER_EYE if other.patient == case.patient else Hold.OTHER_PATIENT, other
        for other in same_uid:
            if _at_odds(case, other):
                return Hold.UID_RETURNED, other
        if case.finding and not case.signature and _opposite(case.finding.eye_seen, case.header.eye):
            return Hold.WRONG_SIDE, None
        return None

    def of_picture(self, case: Case) -> list[Case]:
        """The case itself, then every other copy that is not in doubt, whoever it is filed under."""
        copies = self._pictures.get(case.picture or case.id, []) if _counts(case) else []
        return [case, *(other for other in copies if other is not case and case.id not in self.holds)]

    def of_photograph(self, case: Case) -> list[Case]:
        """Those of them that are of the same patient and eye. They share a signature and a referral."""
        return [other for other in self.of_picture(case) if not _at_odds(case, other)]


def corrects(new: Case, old: Case) -> bool:
    """Whether a copy of a photograph is the archive's correction of another, and so takes its place."""
    same_object = (new.header.sop_instance_uid, new.frame) == (old.header.sop_instance_uid, old.frame)
    ready = new.finding is not None and (old.silent or not new.silent)
    return new.id > old.id and ready and (new.identity != old.identity or same_object)

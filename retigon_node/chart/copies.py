"""What follows when a picture or a UID arrives again: a doubt, or one photograph with two records."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from retigon_node.chart.facts import Case, CaseState
from retigon_node.findings import Eye, Outcome

UID_REUSED = "the camera reused this instance UID for another picture"


class Hold(StrEnum):
    """Why no verdict may leave until a person has settled whose eye it is."""

    OTHER_PATIENT = "the same picture arrived under another patient"
    OTHER_EYE = "the same picture arrived as the other eye"
    UID_RETURNED = "this instance UID arrived before with another patient or eye"
    WRONG_SIDE = "the photograph seems to show the other eye than its header names"
    WITHDRAWN_BEFORE = "the same picture was withdrawn from this patient's chart"
    ORPHANED = "it repeats a photograph of a patient who has been erased"
    VISIT_WITHDRAWN = "it arrived in a visit that had been withdrawn"


@dataclass(frozen=True)
class Doubt:
    hold: Hold
    twin: Case | None = None


def _opposite(one: Eye | None, other: Eye) -> bool:
    return {one, other} == {Eye.RIGHT, Eye.LEFT}


def _at_odds(one: Case, other: Case) -> bool:
    return one.patient != other.patient or _opposite(one.header.eye, other.header.eye)


def _order(case: Case) -> tuple[float, int]:
    """Of two copies, the newcomer is the one that was found to repeat the other."""
    return case.recognised_at, case.id


def _picture(case: Case) -> int:
    return case.picture or case.id


def _counts(case: Case) -> bool:
    """A duplicate, or what is no photograph of an eye, neither casts a doubt nor is in one."""
    declined = case.finding is not None and case.finding.outcome is Outcome.DECLINED
    return case.state is not CaseState.DUPLICATE and not declined


def _brings_back(case: Case, old: Case) -> bool:
    """Whether it would put a withdrawn result into the same chart again."""
    same_chart = case.patient == old.patient or case.header.identity.chart == old.header.identity.chart
    came_after = old.withdrawal is not None and case.received_at > old.withdrawal.signed_at
    return same_chart and came_after and case.header.eye is old.header.eye


def _doubt(
    case: Case, same_picture: Iterable[Case], same_uid: Iterable[Case], withdrawn: Iterable[Case]
) -> Doubt | None:
    if case.recognised_at:
        for other in same_picture:
            if _at_odds(case, other):
                return Doubt(Hold.OTHER_EYE if other.patient == case.patient else Hold.OTHER_PATIENT, other)
        for other in same_uid:
            if _at_odds(case, other):
                return Doubt(Hold.UID_RETURNED, other)
    for other in withdrawn:
        if _brings_back(case, other):
            return Doubt(Hold.WITHDRAWN_BEFORE, other)
    if case.finding and not case.signature and _opposite(case.finding.eye_likely, case.header.eye):
        return Doubt(Hold.WRONG_SIDE)
    if case.after_withdrawal:
        return Doubt(Hold.VISIT_WITHDRAWN)
    return Doubt(Hold.ORPHANED) if case.orphaned else None


class Copies:
    """Compares each case with those before it. A withdrawn one casts no doubt on another chart."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self.doubts: dict[int, Doubt] = {}
        self.reused_uids: set[int] = set()
        self._pictures: dict[int, list[Case]] = defaultdict(list)
        # One case stands for all that are labelled alike, so that many copies cost no more than a few each.
        labelled: dict[int | str, dict[tuple[int, Eye], Case]] = defaultdict(dict)
        withdrawn: dict[int, list[Case]] = defaultdict(list)
        pictures_under: dict[tuple[str, int], int] = {}
        for case in filter(_counts, sorted(cases, key=_order)):
            picture, uid = _picture(case), case.header.sop_instance_uid
            if case.withdrawal:
                withdrawn[picture].append(case)
                self._pictures[picture].append(case)
                continue
            doubt = _doubt(case, labelled[picture].values(), labelled[uid].values(), withdrawn[picture])
            if doubt and not self._is_settled(case, doubt):
                self.doubts[case.id] = doubt
            else:
                self._pictures[picture].append(case)
            for earlier in (labelled[picture], labelled[uid]):
                earlier.setdefault((case.patient, case.header.eye), case)
            if case.finding and pictures_under.setdefault((uid, case.frame), picture) != picture:
                self.reused_uids.add(case.id)

    def _is_settled(self, case: Case, doubt: Doubt) -> bool:
        return case.confirmed or (doubt.hold is Hold.WRONG_SIDE and self._side_is_vouched(case))

    def _side_is_vouched(self, case: Case) -> bool:
        """Whether a person has confirmed or signed an earlier copy with the same patient and eye."""
        same = (
            old for old in self._pictures[_picture(case)] if not old.withdrawal and not _at_odds(old, case)
        )
        return any(old.confirmed or old.signature for old in same)

    def of_picture(self, case: Case) -> list[Case]:
        """The case itself, then every other copy that is not in doubt, whoever it is filed under."""
        copies = [] if case.id in self.doubts else self._pictures.get(_picture(case), [])
        return [case, *(other for other in copies if other is not case)]

    def of_photograph(self, case: Case) -> list[Case]:
        """Those of them that are of the same patient and eye. They share a signature and a referral."""
        return [other for other in self.of_picture(case) if not _at_odds(case, other)]


def may_correct(one: Case, other: Case) -> bool:
    """Whether they are one picture in records that differ as an archive's correction makes them differ."""
    if _picture(one) != _picture(other):
        return False
    if (one.header.sop_instance_uid, one.frame) == (other.header.sop_instance_uid, other.frame):
        return True
    first, second = ((case.header.accession_number, case.header.study_description) for case in (one, other))
    return one.identity != other.identity or (one.visit_id != other.visit_id and first != second)


def corrects(new: Case, old: Case) -> bool:
    """Whether a copy of a photograph is the archive's correction of another, and so takes its place."""
    if _order(new) <= _order(old) or new.withdrawal or old.withdrawal or not new.finding:
        return False
    return may_correct(new, old) and (old.silent or not new.silent)

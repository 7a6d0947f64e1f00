"""What should stand for a visit. Reports, messages, lists, pages and exports all read this."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from retigon_node.chart.copies import UID_REUSED, Copies, Hold, corrects
from retigon_node.chart.facts import Case, CaseState, Handling, Step, Visit
from retigon_node.findings import Eye, Outcome
from retigon_node.headers import Header
from retigon_node.records import Decision, Result

GRADABLE = {Outcome.GLAUCOMA_SUSPECTED, Outcome.NO_GLAUCOMA, Outcome.UNCERTAIN}


class Place(StrEnum):
    """Whether a photograph's result is in the chart and, if not, why."""

    CHART = "chart"
    PENDING = "pending"
    HELD = "held"
    SILENT = "silent"
    WITHDRAWN = "withdrawn"
    REPLACED = "replaced"
    DUPLICATE = "duplicate"
    DECLINED = "declined"


class Reason(StrEnum):
    """Why an eye is on the worklist, most urgent first."""

    HOLD = "hold"
    CONFLICT = "conflict"
    UNCERTAIN = "uncertain"
    UNGRADABLE = "ungradable"
    AUDIT = "audit"

    @property
    def label(self) -> str:
        return {
            Reason.HOLD: "Patient or eye in doubt",
            Reason.CONFLICT: "Photographs disagree",
            Reason.UNCERTAIN: "Model is uncertain",
            Reason.UNGRADABLE: "Ungradable",
            Reason.AUDIT: "Random audit",
        }[self]


class Recommendation(StrEnum):
    REFER_URGENTLY = "refer_urgently"
    REFER = "refer"
    AWAITING_REVIEW = "awaiting_review"
    RETAKE = "retake"
    ROUTINE_RECALL = "routine_recall"


@dataclass(frozen=True, kw_only=True)
class Photograph:
    """What stands for one case."""

    case: Case
    place: Place
    result: Result
    signature: Decision | None
    """The latest on any of its copies. It remains under a withdrawal."""
    hold: Hold | None = None
    twin: Case | None = None
    """The earlier case that casts the doubt."""
    replaces: tuple[Case, ...] = ()
    replaced_by: Case | None = None
    handling: Handling | None = None
    """The referral's latest step for the finding that now stands."""
    disputed: bool = False
    """Under another patient or eye, a clinician signed this picture otherwise than the model."""
    warning: str | None = None
    """Something for a person to check, which does not hold the verdict."""

    @property
    def flag(self) -> str | None:
        return self.hold or self.warning

    @property
    def is_unread(self) -> bool:
        return self.place is Place.CHART and not self.signature and not self.case.reviewed_elsewhere

    @property
    def is_blind(self) -> bool:
        """Drawn for audit and not yet read: a reviewer is not shown the model's answer."""
        return self.case.audit and self.is_unread


@dataclass(frozen=True)
class Review:
    reason: Reason
    case_id: int


@dataclass(frozen=True, kw_only=True)
class Referral:
    case_id: int
    step: Step
    urgent: bool = False
    overruled: bool = False
    """Steps were taken for a finding that no longer stands."""

    @property
    def is_open(self) -> bool:
        return self.step is Step.TO_CONTACT and not self.overruled


@dataclass(frozen=True, kw_only=True)
class EyeStanding:
    key: str
    eye: Eye
    photographs: tuple[Photograph, ...]
    """Those in the chart. One signature covers them all."""
    lead: Photograph | None
    """The most serious of them, which speaks for the eye."""
    review: Review | None
    referral: Referral | None


@dataclass(frozen=True, kw_only=True)
class Standing:
    visit: Visit
    photographs: tuple[Photograph, ...]
    eyes: tuple[EyeStanding, ...]
    """Right, left, then each photograph whose eye is unknown."""
    recommendation: Recommendation | None
    """None while nothing is in the chart."""

    @property
    def charted(self) -> list[Photograph]:
        return [photograph for photograph in self.photographs if photograph.place is Place.CHART]

    @property
    def awaited(self) -> list[Photograph]:
        """Those whose result may still come."""
        return [
            photograph for photograph in self.photographs if photograph.place in (Place.PENDING, Place.HELD)
        ]

    @property
    def is_signed(self) -> bool:
        """Whether a clinician speaks for every eye, with no result still to come."""
        leads = [eye.lead for eye in self.eyes if eye.lead]
        return bool(leads) and all(lead.signature for lead in leads) and not self.awaited

    @property
    def unassessed(self) -> list[Eye]:
        """The sides for which the chart has no gradable photograph."""
        assessed = {p.case.header.eye for p in self.charted if p.result.outcome in GRADABLE}
        return [eye for eye in (Eye.RIGHT, Eye.LEFT) if eye not in assessed]

    def photograph(self, case_id: int) -> Photograph:
        """The case must be one of the visit's."""
        return next(photograph for photograph in self.photographs if photograph.case.id == case_id)

    def eye_of(self, case: Case) -> EyeStanding:
        return next(eye for eye in self.eyes if eye.key == case.eye_key)

    def corrects_name(self, case: Case) -> bool:
        """A result is filed by its photograph's ID, so only the name and birth date follow a correction."""
        corrected = self.visit.identity_id not in (0, case.identity)
        return corrected and case.header.identity.chart == self.visit.identity.chart

    def archive_header(self, case: Case) -> Header:
        """What the case's DICOM results are filed under."""
        return case.header.filed_under(self.visit.identity) if self.corrects_name(case) else case.header


def _place(case: Case, result: Result, *, silent: bool, held: bool, replaced: bool) -> Place:
    """The first that applies."""
    causes = {
        Place.WITHDRAWN: case.withdrawal is not None,
        Place.DUPLICATE: case.state is CaseState.DUPLICATE,
        Place.REPLACED: replaced,
        Place.SILENT: silent,
        Place.PENDING: case.finding is None,
        Place.DECLINED: result.outcome is Outcome.DECLINED,
        Place.HELD: held,
    }
    return next((place for place, applies in causes.items() if applies), Place.CHART)


def _inherits_silence(case: Case, replaces: Sequence[Case]) -> bool:
    """A correction of a silent photograph is no reason to publish it, and nor is a correction of that."""
    originals = [old for old in replaces if not any(corrects(old, older) for older in replaces)]
    asked_for = any(one.released for one in (case, *replaces))
    return bool(originals) and all(old.silent for old in originals) and not asked_for


def _photograph(case: Case, copies: Copies) -> Photograph:
    records = copies.of_photograph(case)
    signature = max((one.signature for one in records if one.signature), key=lambda one: one.id, default=None)
    result = Result(case.finding, case.withdrawal or signature)
    replaces = tuple(old for old in records if corrects(case, old))
    replaced_by = next((new for new in reversed(records) if corrects(new, case)), None)
    doubt = copies.doubts.get(case.id)
    silent = case.silent or _inherits_silence(case, replaces)
    place = _place(case, result, silent=silent, held=bool(doubt), replaced=bool(replaced_by))
    to_check = case.finding and not case.confirmed and place in (Place.CHART, Place.HELD, Place.SILENT)
    old_warning = None if replaces else case.warning
    warning = UID_REUSED if case.id in copies.reused_uids else old_warning
    signature_id = signature.id if signature else None
    handlings = (step for one in records if not one.withdrawal for step in one.handlings)
    elsewhere = {other.signature.verdict for other in copies.of_picture(case) if other.signature}
    return Photograph(
        case=case,
        place=place,
        result=result,
        signature=signature,
        hold=doubt.hold if doubt and to_check else None,
        twin=doubt.twin if doubt else None,
        replaces=replaces,
        replaced_by=replaced_by,
        handling=max((step for step in handlings if step.signature_id == signature_id), default=None),
        disputed=not signature and bool(elsewhere - {result.outcome}),
        warning=warning if to_check else None,
    )


def _review(
    photographs: Sequence[Photograph], charted: Sequence[Photograph], *, retaken: bool
) -> Review | None:
    outcomes = {photograph.result.outcome for photograph in charted}
    signed = {photograph.result.outcome for photograph in charted if photograph.signature}
    verdicts = {Outcome.GLAUCOMA_SUSPECTED, Outcome.NO_GLAUCOMA}

    def reason(photograph: Photograph) -> Reason | None:
        outcome = photograph.result.outcome
        if photograph.place is Place.HELD:
            return Reason.HOLD
        if not photograph.is_unread:
            return None
        overtakes_signature = outcome is Outcome.GLAUCOMA_SUSPECTED and bool(signed - {outcome})
        if photograph.disputed or overtakes_signature or (outcome in verdicts and outcomes >= verdicts):
            return Reason.CONFLICT
        if outcome is Outcome.UNCERTAIN:
            return Reason.UNCERTAIN
        if outcome is Outcome.UNGRADABLE:
            return None if retaken or outcomes & GRADABLE else Reason.UNGRADABLE
        return Reason.AUDIT if photograph.case.audit else None

    needs = [Review(found, photograph.case.id) for photograph in photographs if (found := reason(photograph))]
    return min(needs, key=lambda need: list(Reason).index(need.reason), default=None)


def _referral(photographs: Sequence[Photograph], charted: Sequence[Photograph]) -> Referral | None:
    if findings := [photograph for photograph in charted if photograph.result.refers]:
        urgent = any(photograph.signature and photograph.signature.urgent for photograph in findings)
        steps = {p.case.id: p.handling or Handling(0, Step.TO_CONTACT, None) for p in findings}
        waiting = [case_id for case_id, handling in steps.items() if handling.step is Step.TO_CONTACT]
        case_id = waiting[0] if waiting else max(steps, key=lambda case_id: steps[case_id].step_id)
        return Referral(case_id=case_id, step=steps[case_id].step, urgent=urgent)
    taken = [
        (handling.step_id, photograph.case.id, handling.step)
        for photograph in photographs
        if photograph.place is not Place.REPLACED
        for record in (photograph.case, *photograph.replaces)
        for handling in record.handlings
    ]
    if not taken:
        return None
    _, case_id, step = max(taken)
    return Referral(case_id=case_id, step=step, overruled=True)


def _seriousness(photograph: Photograph) -> tuple[int, bool, int, float]:
    result, signature = photograph.result, photograph.signature
    probability = result.finding.probability if result.finding else None
    gravity = result.outcome.gravity if result.outcome else 0
    return (
        gravity,
        result.refers,
        signature.id if signature else 0,
        -1 if probability is None else probability,
    )


def _eye(photographs: Sequence[Photograph], visit: Visit) -> EyeStanding:
    charted = tuple(photograph for photograph in photographs if photograph.place is Place.CHART)
    first = photographs[0].case
    return EyeStanding(
        key=first.eye_key,
        eye=first.header.eye,
        photographs=charted,
        lead=max(charted, key=_seriousness, default=None),
        review=_review(photographs, charted, retaken=first.eye_key in visit.retaken),
        referral=_referral(photographs, charted),
    )


def _recommendation(eyes: Iterable[EyeStanding], *, incomplete: bool) -> Recommendation | None:
    """Doubt never turns into a routine recall."""
    leads = [eye.lead for eye in eyes if eye.lead]
    outcomes = {lead.result.outcome for lead in leads}
    if not leads:
        return None
    if referrals := [eye.referral for eye in eyes if eye.referral and not eye.referral.overruled]:
        urgent = any(referral.urgent for referral in referrals)
        return Recommendation.REFER_URGENTLY if urgent else Recommendation.REFER
    if incomplete or Outcome.UNCERTAIN in outcomes:
        return Recommendation.AWAITING_REVIEW
    return Recommendation.RETAKE if Outcome.UNGRADABLE in outcomes else Recommendation.ROUTINE_RECALL


def standing(visit: Visit) -> Standing:
    """It depends on nothing but the visit's facts."""
    copies = Copies([*visit.cases, *visit.relatives])
    photographs = tuple(_photograph(case, copies) for case in visit.cases)
    by_eye: dict[str, list[Photograph]] = defaultdict(list)
    for photograph in photographs:
        by_eye[photograph.case.eye_key].append(photograph)
    eyes = sorted((_eye(same, visit) for same in by_eye.values()), key=lambda eye: list(Eye).index(eye.eye))
    incomplete = any(photograph.place in (Place.PENDING, Place.HELD) for photograph in photographs)
    return Standing(
        visit=visit,
        photographs=photographs,
        eyes=tuple(eyes),
        recommendation=_recommendation(eyes, incomplete=incomplete),
    )

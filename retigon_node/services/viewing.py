"""What the pages show of an eye and of a patient. Every look is audited."""

from collections.abc import Sequence
from dataclasses import dataclass

from retigon_node.chart.facts import Case
from retigon_node.chart.standing import Photograph, Place, Standing
from retigon_node.errors import NotFoundError
from retigon_node.services import review
from retigon_node.services.acting import Acting
from retigon_node.services.paging import Page, Window
from retigon_node.services.patients import Patient, read_patient
from retigon_node.services.referrals import Following, read_followings
from retigon_node.store import facts, history, search, signatures
from retigon_node.store.signatures import Signed

COMPARABLE = (Place.CHART, Place.SILENT)


@dataclass(frozen=True, kw_only=True)
class EyeView:
    review: review.EyeReview
    holder: str | None
    """Who else is reviewing it."""
    comparisons: Sequence[Photograph]
    """The rest of the visit, then other visits: newest first, and the same eye before its fellow."""
    twin: tuple[Standing, Photograph] | None
    lost: set[int]
    """The cases shown whose stored file is missing or damaged."""

    @property
    def shown(self) -> Sequence[Photograph]:
        """One signature covers all of an eye's photographs in the chart. Any other is shown alone."""
        asked = self.review.photograph
        return self.review.eye.photographs if asked.place is Place.CHART else [asked]

    @property
    def outside(self) -> list[Photograph]:
        """The eye's other photographs that have a result, or may yet get one."""
        shown, key = {one.case.id for one in self.shown}, self.review.eye.key
        others = (one for one in self.review.standing.photographs if one.case.id not in shown)
        places = (Place.CHART, Place.HELD, Place.PENDING, Place.WITHDRAWN)
        return [one for one in others if one.case.eye_key == key and one.place in places]

    @property
    def is_blind(self) -> bool:
        return any(one.is_blind for one in self.review.eye.photographs)


@dataclass(frozen=True)
class PatientView:
    patient: Patient
    following: Following | None
    signatures: Sequence[Signed]


def _comparisons(patient: Patient, case: Case) -> list[Photograph]:
    found, newest_first = [], reversed(patient.visits)
    for standing in sorted(newest_first, key=lambda one: one.visit.id != case.visit_id):
        shown = [one for one in standing.photographs if one.place in COMPARABLE and one.case.has_pixels]
        if standing.visit.id == case.visit_id:
            shown = [one for one in shown if one.case.eye_key != case.eye_key]
        found += sorted(shown, key=lambda one: one.case.header.eye != case.header.eye)
    return found


def eye(acting: Acting, case_id: int, *, claim: bool) -> EyeView:
    with acting.store.read() as db:
        found = review.eye_review(db, case_id)
        photograph, visit = found.photograph, found.standing.visit
        if visit.forgotten and not photograph.case.finding:
            raise NotFoundError(f"Case {case_id} has been erased.")
        comparisons = _comparisons(read_patient(db, visit.patient), photograph.case)
        twin = facts.standing_of_case(db, photograph.twin.id) if photograph.twin else None
    with acting.store.write() as db:
        holder = review.try_claim(db, acting, photograph.case) if claim else None
        history.audit(db, acting.actor, "viewed", case_ids=[case_id, *([twin[1].case.id] if twin else [])])
    pictured = (photograph, *found.eye.photographs, *(twin[1:] if twin else ()))
    lost = review.lost_files(acting, (one.case for one in pictured))
    return EyeView(review=found, holder=holder, comparisons=comparisons, twin=twin, lost=lost)


def patient(acting: Acting, case_id: int) -> PatientView:
    """The patient of a case, whoever that is by now."""
    with acting.store.read() as db:
        if not (number := facts.get_case(db, case_id).patient):
            raise NotFoundError(f"Retention or an erasure has removed the patient of case {case_id}.")
        found = read_patient(db, number)
        signed = signatures.of_visits(db, [standing.visit.id for standing in found.visits])
        view = PatientView(found, next(iter(read_followings(db, [number])), None), signed)
    acting.audit("viewed the patient", case_ids=[case_id])
    return view


def find(acting: Acting, text: str, outcome: str | None, window: Window) -> Page[tuple[Standing, Photograph]]:
    """The first page, if there are too few matches for the one asked for."""
    with acting.store.read() as db:
        ids = search.by_name(db, text, outcome, window.size + 1, window.offset)
        if not ids and window.number:
            window = window.within(0)
            ids = search.by_name(db, text, outcome, window.size + 1, 0)
        rows = list(facts.photographs(db, ids[: window.size]))
    acting.audit("searched cases")
    return Page(rows, window, window.offset + len(ids))


def photographed(acting: Acting, case_id: int) -> Case:
    """For showing its pixels. The entry of the page that shows them has waited for the disk already."""
    with acting.store.write(durable=False) as db:
        case = facts.get_case(db, case_id)
        history.audit(db, acting.actor, "viewed the photograph", case_ids=[case_id])
    return case


def standing_of_case(acting: Acting, case_id: int) -> tuple[Standing, Photograph]:
    """Not audited: for what accompanies a page that is."""
    with acting.store.read() as db:
        return facts.standing_of_case(db, case_id)

"""Draws the PDF of each visit that has been quiet for long enough."""

from collections.abc import Sequence
from contextlib import suppress

from retigon_node.errors import DamagedFileError
from retigon_node.findings import Eye
from retigon_node.grading import dicom_subjects
from retigon_node.records import Kind
from retigon_node.reports.document import Site
from retigon_node.reports.summary import Shown, visit_summary
from retigon_node.settings import Settings
from retigon_node.store import outbox, results, visits
from retigon_node.store.database import Store
from retigon_node.store.results import Case
from retigon_node.worker.publish import keep


def _gravity(case: Case) -> tuple[int, float]:
    outcome, finding = case.result.outcome, case.result.finding
    return outcome.gravity if outcome else 0, (finding.probability or 0) if finding else 0


def _shown(store: Store, cases: Sequence[Case]) -> Shown:
    """A clinician's decision, else the most serious gradable result."""
    # Unknown eyes are signed one by one, so a decision on one does not speak for another.
    decided = [case for case in cases if case.decision_id and case.header.eye is not Eye.UNKNOWN]
    case, worst = max(decided or cases, key=_gravity), max(cases, key=_gravity)
    later = worst.result.headline if _gravity(worst)[0] > _gravity(case)[0] else None
    photo = None
    if case.file and case.has_pixels:
        with suppress(DamagedFileError):
            photo = next(dicom_subjects(store.files.read(case.file), [case.frame])).photo
    return Shown(case.header, case.result, photo, len(cases), later)


def summarise_next(store: Store, settings: Settings, site: Site) -> bool:
    """False if none is due. One that fails falls due again when its claim runs out."""
    with store.read() as db:
        if not visits.pdf_is_due(db):
            return False
    with store.write() as db:
        if not (visit := visits.claim_pdf(db)):
            return False
        cases = results.of_visit(db, visit.id)
        predecessor_id, predecessor = outbox.latest(db, visit.id, None).get(Kind.PDF, (None, None))
    by_eye = [[case for case in cases if case.is_reportable and case.header.eye is eye] for eye in Eye]
    shown, made = [_shown(store, of_eye) for of_eye in by_eye if of_eye], None
    if shown or predecessor:
        made = keep(
            store, Kind.PDF, visit_summary(cases[-1].header, shown, site, predecessor), predecessor_id
        )
    with store.write() as db:
        current = visits.finish_pdf(db, visit.id, visit.revision)
        if made and current:
            outbox.add(db, visit.id, None, made, settings.routes(Kind.PDF))
    if made and not current:
        store.files.remove(made.file.path)
    return True

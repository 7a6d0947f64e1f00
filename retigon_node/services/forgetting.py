"""The only two ways in which anything is deleted: erasing a patient, and a retention period."""

from dataclasses import dataclass, replace

from retigon_node.chart.standing import Place
from retigon_node.errors import RefusedError, StoreError
from retigon_node.log import log
from retigon_node.services.acting import Acting, free_text
from retigon_node.services.patients import Naming, Patient, read_patient, resolve
from retigon_node.services.reconcile import changed
from retigon_node.settings import Settings
from retigon_node.store import facts, forgetting, history, outbox, visits
from retigon_node.store.database import Db, Store
from retigon_node.store.sql import DAY, search_key

SCRUB_AGAIN_SECONDS = 3600


@dataclass(frozen=True)
class Erased:
    patient: Patient
    """As they were."""
    remains: dict[str, list[str]]
    """The studies of which each destination has, or may have, something."""
    copies: list[int]
    """Other patients' cases that show the same pictures, or are in the same studies."""
    unscrubbed: str | None = None
    """Why SQLite's files may still hold traces, if they may. A running node tries again."""


def _check_reason(reason: str, patient: Patient) -> None:
    """The reason stays in the audit trail for ever."""
    if not reason:
        raise RefusedError("Give a reason.")
    words = f" {' '.join(word.strip('.:;()') for word in search_key(reason).split())} "
    for known in patient.identities:
        naming = (search_key(known.identity.patient_id), *search_key(known.identity.patient_name).split()[:1])
        if any(len(part) > 3 and f" {part} " in words for part in naming):
            raise RefusedError(
                "The reason is kept in the audit trail, so leave the patient's name and ID out of it."
            )


def _remains(db: Db, patient: Patient) -> dict[str, list[str]]:
    studies = {one.visit.id: one.visit.cases[0].header.study_uid for one in patient.visits}
    held: dict[str, dict[str, None]] = {}
    for sent in outbox.sent(db, studies):
        if sent.may_be_there:
            held.setdefault(sent.destination, {})[studies[sent.visit_id]] = None
    return {destination: list(uids) for destination, uids in held.items()}


def _scrub(store: Store, due: float) -> None:
    store.scrub()
    with store.write() as db:
        forgetting.note_scrubbed(db, due)


def finish_erasures(store: Store) -> None:
    """Scrub the database if an erasure was interrupted before it had, or could not."""
    with store.write() as db:
        if not forgetting.is_scrub_due(db):
            return
        due = forgetting.owe_scrub(db, SCRUB_AGAIN_SECONDS)  # Writers wait for a scrub, so tries are rare.
    _scrub(store, due)


def erase(acting: Acting, naming: Naming, reason: str, *, dry_run: bool = False) -> Erased:
    """Remove a patient's files, names, results and free text. Nothing is sent, and it cannot be undone."""
    store, reason = acting.store, free_text(reason)
    with store.write(dry_run=dry_run) as db:
        patient = read_patient(db, resolve(db, naming)[0].patient)
        _check_reason(reason, patient)
        visit_ids = [one.visit.id for one in patient.visits]
        related = [
            case for one in patient.visits for case in one.visit.relatives if case.patient != patient.id
        ]
        pictures = {case.picture for one in patient.visits for case in one.visit.cases} - {None}
        studies = {one.visit.cases[0].header.study_uid for one in patient.visits}
        beside = {other for study in studies for other in visits.in_study(db, study)} - set(visit_ids)
        copies = sorted(
            {case.id for case in related if case.picture in pictures}.union(facts.cases_of(db, beside))
        )
        erased = Erased(patient, _remains(db, patient), copies)
        if dry_run:
            return erased
        others = {case.visit_id for case in related}
        doubted = (one for other in facts.standings(db, others).values() for one in other.photographs)
        forgetting.orphan(db, [one.case.id for one in doubted if one.twin and one.twin.patient == patient.id])
        paths = [
            path for one in visit_ids for path in forgetting.forget(db, one, patient.id, forgetting.ERASURE)
        ]
        forgetting.remember_erased(db, patient.identities)
        history.audit(db, acting.actor, "patient erased", reason, patient.case_ids)
        changed(db, acting.settings, others, acting.actor)
        due = forgetting.owe_scrub(db, SCRUB_AGAIN_SECONDS)
        # Before the commit, since after it no row names these, and a crash would leave them for ever.
        for path in paths:
            store.files.remove(path)
    try:
        _scrub(store, due)
    except StoreError as error:
        return replace(erased, unscrubbed=str(error))
    return erased


def _expire(db: Db, store: Store, visit_id: int, seconds: float) -> int:
    """Copies of a photograph lean on each other's signatures and doubts, so their visits go together."""
    standing = facts.standing_of(db, visit_id)
    visit = standing.visit
    related = facts.standings(db, {case.visit_id for case in visit.relatives}).values()
    group = [visit_id, *(one.visit.id for one in related if one.visit.patient == visit.patient)]
    if visit.forgotten or any(p.place is Place.HELD for one in related for p in one.photographs):
        return 0
    if any(forgetting.is_needed(db, member, seconds) for member in group):
        return 0
    for member in group:
        for path in forgetting.forget(db, member, visit.patient, forgetting.RETENTION):
            store.files.remove(path)
    return len(group)


def apply_retention(store: Store, settings: Settings) -> None:
    """Remove the files, names and free text of settled visits that are older than the site's period."""
    if not settings.retention_days:
        return
    seconds, after = settings.retention_days * DAY, 0
    while True:
        with store.read() as db:
            old = forgetting.old_visits(db, seconds, after)
            settled = [visit_id for visit_id in old if not forgetting.is_needed(db, visit_id, seconds)]
        if not old:
            return
        after, removed = old[-1], 0
        for visit_id in settled:
            with store.write() as db:
                removed += _expire(db, store, visit_id, seconds)
        if removed:
            log.info("retention", visits=removed)

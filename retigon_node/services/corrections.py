"""Withdrawing a result or a visit, undoing that, and confirming a held photograph as labelled."""

from collections.abc import Sequence
from dataclasses import dataclass

from retigon_node.chart.standing import Photograph, Place, Standing
from retigon_node.errors import NotFoundError, RefusedError
from retigon_node.records import Decision
from retigon_node.services.acting import Acting, changeable, free_text
from retigon_node.services.reconcile import changed
from retigon_node.store import facts, history, outbox, patients, queue, results, visits
from retigon_node.store.database import Db

WHOLE_VISIT = "visit"


@dataclass(frozen=True, kw_only=True)
class Target:
    """One case; a case's visit; or a study, with the patient's ID if it has arrived under several."""

    case_id: int | None = None
    whole_visit: bool = False
    study_uid: str | None = None
    patient_id: str | None = None


@dataclass(frozen=True)
class Corrected:
    standing: Standing
    """As it was before."""
    photographs: Sequence[Photograph]
    in_archive: dict[str, str]
    """The UID and kind of each object that concerns them, and that a destination has or may have."""


def _visit_of_study(db: Db, target: Target) -> Standing:
    found = list(facts.standings(db, visits.in_study(db, target.study_uid or "")).values())
    if target.patient_id is not None:
        found = [one for one in found if one.visit.cases[0].header.patient_id == target.patient_id]
    if not found:
        raise NotFoundError(
            "No visit has that Study Instance UID" + (" and patient." if target.patient_id else ".")
        )
    found = [one for one in found if any(p.place is not Place.REPLACED for p in one.photographs)] or found
    if len(found) > 1:
        cases = ", ".join(
            f"case {one.visit.cases[0].id} ({one.visit.cases[0].header.patient_id})" for one in found
        )
        raise RefusedError(
            f"That study has arrived under several identities: {cases}. Add --patient, or name a case "
            f"with --visit."
        )
    return found[0]


def _chosen(db: Db, target: Target) -> tuple[Standing, Sequence[Photograph], bool]:
    """Also whether that is the whole visit."""
    if target.case_id is None:
        standing = _visit_of_study(db, target)
        return standing, standing.photographs, True
    standing, photograph = changeable(db, target.case_id)
    return (standing, standing.photographs, True) if target.whole_visit else (standing, [photograph], False)


def _corrected(db: Db, standing: Standing, photographs: Sequence[Photograph]) -> Corrected:
    in_archive = {one.case.header.sop_instance_uid: "photograph" for one in photographs}
    for made in outbox.listed(db, standing.visit.id, [one.case.id for one in photographs]):
        if made.may_be_there:
            in_archive.setdefault(made.uid, made.kind)
    return Corrected(standing, photographs, in_archive)


def _why_not(photograph: Photograph) -> str:
    if photograph.replaced_by:
        return f"Case {photograph.case.id} was replaced by case {photograph.replaced_by.id}. Withdraw that."
    if photograph.place is Place.DUPLICATE:
        return f"Case {photograph.case.id} is a duplicate. Its history names the case to withdraw."
    return f"Case {photograph.case.id} is already withdrawn."


def withdraw(acting: Acting, target: Target, reason: str, *, dry_run: bool = False) -> Corrected:
    """A photograph that arrives later in a withdrawn visit is held."""
    reason = free_text(reason)
    with acting.store.write(dry_run=dry_run) as db:
        standing, chosen, whole = _chosen(db, target)
        photographs = [
            one for one in chosen if one.place not in (Place.WITHDRAWN, Place.DUPLICATE, Place.REPLACED)
        ]
        if not photographs and (not whole or standing.visit.withdrawn_at or chosen[0].replaced_by):
            raise RefusedError(_why_not(chosen[0]))
        # The copies that these replaced would otherwise stand again.
        covered = [case.id for one in photographs for case in (one.case, *one.replaces)]
        scope = WHOLE_VISIT if whole else "reviewer"
        decision = Decision(verdict=None, signer=f"{acting.actor}^", comment=reason, selection=scope)
        results.add_decision(db, standing.visit.id, covered, decision, acting.actor)
        if whole:
            results.set_visit_withdrawn(db, standing.visit.id, withdrawn=True)
        history.audit(
            db, acting.actor, "withdrawn", "with its visit" if whole else "", covered or [chosen[0].case.id]
        )
        recalling = outbox.recalling(db, patients.visits_of(db, standing.visit.patient), covered)
        changed(db, acting.settings, [standing.visit.id, *recalling], acting.actor)
        return _corrected(db, standing, photographs)


def restore(acting: Acting, target: Target, *, dry_run: bool = False) -> Corrected:
    """What stood before stands again, signature and referral included, in new objects that cite the
    withdrawal.
    """
    with acting.store.write(dry_run=dry_run) as db:
        standing, chosen, whole = _chosen(db, target)
        if whole and standing.visit.withdrawn_at:  # What had been withdrawn by itself stays so.
            chosen = [
                p for p in chosen if not p.case.withdrawal or p.case.withdrawal.selection == WHOLE_VISIT
            ]
        withdrawn = [one.case for one in chosen if one.case.withdrawal]
        if not withdrawn and not (whole and standing.visit.withdrawn_at):
            raise RefusedError("Nothing there is withdrawn.")
        together = {(case.withdrawal, case.picture) for case in withdrawn}
        copies = [case for case in standing.visit.relatives if (case.withdrawal, case.picture) in together]
        restored = [case.id for case in (*withdrawn, *copies)]
        results.restore(db, restored)
        if whole:
            results.set_visit_withdrawn(db, standing.visit.id, withdrawn=False)
        if ungraded := [case.id for case in withdrawn if case.file and not case.finding]:
            queue.enqueue(db, ungraded, acting.actor, "queued")
        history.audit(db, acting.actor, "restored", case_ids=restored or [standing.visit.cases[0].id])
        changed(db, acting.settings, [standing.visit.id], acting.actor)
        return _corrected(db, standing, [one for one in chosen if one.case.withdrawal])


def confirm(acting: Acting, case_ids: Sequence[int], *, confirmed: bool = True) -> list[Photograph]:
    """Say that flagged cases are right as labelled, which releases them; or take that back.

    Returns those that it changed, as they were. One with no flag is left alone: a later doubt must still hold
    it.
    """
    with acting.store.write() as db:
        photographs = [changeable(db, case_id)[1] for case_id in dict.fromkeys(case_ids)]
        chosen = [one for one in photographs if (one.flag if confirmed else one.case.confirmed)]
        ids = [one.case.id for one in chosen]
        results.confirm(db, ids, confirmed=confirmed)
        history.audit(
            db, acting.actor, "flag acknowledged" if confirmed else "flag raised again", case_ids=ids
        )
        changed(db, acting.settings, [one.case.visit_id for one in chosen], acting.actor)
    return chosen

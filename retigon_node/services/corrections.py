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

    @property
    def is_visit(self) -> bool:
        return self.whole_visit or self.case_id is None


@dataclass(frozen=True)
class Corrected:
    standing: Standing
    """As it was before."""
    photographs: Sequence[Photograph]
    in_archive: dict[str, str]
    """The UID and kind of each object that concerns them, and that a destination has or may have."""


def _visits_of_study(db: Db, target: Target) -> list[Standing]:
    """More than one only where the patient has no ID, so that each photograph is a visit."""
    found = list(facts.standings(db, visits.in_study(db, target.study_uid or "")).values())
    if target.patient_id is not None:
        found = [one for one in found if one.visit.cases[0].header.patient_id == target.patient_id]
    if not found:
        whose = " and patient" if target.patient_id else ""
        raise NotFoundError(f"No visit has that Study Instance UID{whose}.")
    found = [one for one in found if any(p.place is not Place.REPLACED for p in one.photographs)] or found
    firsts = [one.visit.cases[0] for one in found]
    if len({case.header.identity for case in firsts}) > 1:
        cases = ", ".join(f"case {case.id} ({case.header.patient_id or 'no ID'})" for case in firsts)
        fix = "Add --patient, or name a case with --visit."
        raise RefusedError(f"That study has arrived under several identities: {cases}. {fix}")
    return found


def _chosen(db: Db, target: Target) -> tuple[list[Standing], Sequence[Photograph]]:
    if target.case_id is None:
        found = _visits_of_study(db, target)
    else:
        standing, photograph = changeable(db, target.case_id)
        if not target.whole_visit:
            return [standing], [photograph]
        found = [standing]
    return found, [photograph for standing in found for photograph in standing.photographs]


def _corrected(db: Db, found: Sequence[Standing], photographs: Sequence[Photograph]) -> Corrected:
    in_archive = {one.case.header.sop_instance_uid: "photograph" for one in photographs}
    for standing in found:
        for made in outbox.listed(db, standing.visit.id, [one.case.id for one in photographs]):
            if made.may_be_there:
                in_archive.setdefault(made.uid, made.kind)
    return Corrected(found[0], photographs, in_archive)


def _why_not(photograph: Photograph) -> str:
    if photograph.replaced_by:
        return f"Case {photograph.case.id} was replaced by case {photograph.replaced_by.id}. Withdraw that."
    if photograph.place is Place.DUPLICATE:
        return f"Case {photograph.case.id} is a duplicate. Its history names the case to withdraw."
    return f"Case {photograph.case.id} is already withdrawn."


def withdraw_in(db: Db, acting: Acting, target: Target, reason: str) -> Corrected:
    """`withdraw`, in the caller's transaction."""
    scope = WHOLE_VISIT if target.is_visit else "reviewer"
    decision = Decision(verdict=None, signer=f"{acting.actor}^", comment=free_text(reason), selection=scope)
    found, chosen = _chosen(db, target)
    visit, visit_ids = found[0].visit, [standing.visit.id for standing in found]
    photographs = [
        one for one in chosen if one.place not in (Place.WITHDRAWN, Place.DUPLICATE, Place.REPLACED)
    ]
    if not photographs and (not target.is_visit or visit.withdrawn_at or chosen[0].replaced_by):
        raise RefusedError(_why_not(chosen[0]))
    # The copies that these replaced would otherwise stand again.
    covered = [case.id for one in photographs for case in (one.case, *one.replaces)]
    results.add_decision(db, visit.id, covered, decision, acting.actor)
    if target.is_visit:
        results.set_visits_withdrawn(db, visit_ids, withdrawn=True)
    detail = "with its visit" if target.is_visit else ""
    history.audit(db, acting.actor, "withdrawn", detail, covered or [chosen[0].case.id])
    recalling = outbox.recalling(db, patients.visits_of(db, visit.patient), covered)
    changed(db, acting.settings, [*visit_ids, *recalling], acting.actor, doubts=True)
    return _corrected(db, found, photographs)


def withdraw(acting: Acting, target: Target, reason: str, *, dry_run: bool = False) -> Corrected:
    """Retract the target's results. A photograph that arrives later in a withdrawn visit is held."""
    with acting.store.write(dry_run=dry_run) as db:
        return withdraw_in(db, acting, target, reason)


def restore(acting: Acting, target: Target, *, dry_run: bool = False) -> Corrected:
    """What stood before stands again, signature and referral included, in objects that cite the notice."""
    with acting.store.write(dry_run=dry_run) as db:
        found, chosen = _chosen(db, target)
        visit_ids = [standing.visit.id for standing in found]
        as_a_whole = target.is_visit and any(standing.visit.withdrawn_at for standing in found)
        # Restoring a visit leaves alone what had been withdrawn by itself.
        photographs = [
            one
            for one in chosen
            if one.case.withdrawal and (one.case.withdrawal.selection == WHOLE_VISIT or not as_a_whole)
        ]
        if not photographs and not as_a_whole:
            raise RefusedError("Nothing there is withdrawn.")
        withdrawn = [one.case for one in photographs]
        together = {(case.withdrawal, case.picture) for case in withdrawn if case.picture}
        relatives = (case for standing in found for case in standing.visit.relatives)
        copies = [case for case in relatives if (case.withdrawal, case.picture) in together]
        restored = [case.id for case in (*withdrawn, *copies)]
        results.restore(db, restored)
        if as_a_whole:
            results.set_visits_withdrawn(db, visit_ids, withdrawn=False)
        if ungraded := [case.id for case in withdrawn if case.file and not case.finding]:
            queue.enqueue(db, ungraded, acting.actor, "queued")
        history.audit(db, acting.actor, "restored", case_ids=restored or [chosen[0].case.id])
        changed(db, acting.settings, visit_ids, acting.actor, doubts=True)
        return _corrected(db, found, photographs)


def confirm_in(
    db: Db, acting: Acting, case_ids: Sequence[int], *, confirmed: bool = True
) -> list[Photograph]:
    """`confirm`, in the caller's transaction."""
    photographs = [changeable(db, case_id)[1] for case_id in dict.fromkeys(case_ids)]
    chosen = [one for one in photographs if (one.flag if confirmed else one.case.confirmed)]
    ids = [one.case.id for one in chosen]
    results.confirm(db, ids, confirmed=confirmed)
    history.audit(db, acting.actor, "flag acknowledged" if confirmed else "flag raised again", case_ids=ids)
    changed(db, acting.settings, [one.case.visit_id for one in chosen], acting.actor)
    return chosen


def confirm(acting: Acting, case_ids: Sequence[int], *, confirmed: bool = True) -> list[Photograph]:
    """Say that flagged cases are right as labelled, which releases them; or take that back.

    Returns those that it changed, as they were. One with no flag is left alone: a later doubt must still hold
    it.
    """
    with acting.store.write() as db:
        return confirm_in(db, acting, case_ids, confirmed=confirmed)

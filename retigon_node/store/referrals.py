"""The referral list by patient, and the steps that were taken."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Integer,
    Select,
    cast,
    false,
    func,
    insert,
    select,
    true,
    update,
)

from retigon_node.chart.diagnosis import Diagnosis
from retigon_node.chart.facts import Step
from retigon_node.chart.standing import Place
from retigon_node.store.search import narrowing
from retigon_node.store.sql import NOW
from retigon_node.store.tables.chart import (
    cases,
    handlings,
    identities,
    referral_steps,
    referrals,
    visits,
)
from retigon_node.store.tables.desk import earlier_notes


class Showing(StrEnum):
    """The parts of the list that are not one step."""

    OPEN = "open"
    """Someone has to act: the patient is to be contacted, or is booked for a reason since overruled."""
    OVERRULED = "overruled"
    ALL = "all"


@dataclass(frozen=True, kw_only=True)
class Wanted:
    text: str = ""
    showing: Showing | Step = Showing.OPEN
    urgent: bool = False


@dataclass(frozen=True)
class Correction:
    """What a note said until then."""

    note: str
    diagnosis: Diagnosis | None
    actor: str
    at: float


@dataclass(frozen=True, kw_only=True)
class Note:
    """A step, as it now reads."""

    id: int
    step: Step
    note: str
    diagnosis: Diagnosis | None
    actor: str
    at: float
    case_ids: Sequence[int]
    corrections: Sequence[Correction]


def _booking_needs_a_look() -> ColumnElement[bool]:
    """Not if another eye is still a reason for it, or if it was confirmed after the overruling signature."""
    other, case = referrals.alias(), cases.alias()
    stands = select(other.c.id).where(
        other.c.patient_id == referrals.c.patient_id, other.c.step + "" == Step.BOOKED, ~other.c.overruled
    )
    confirmed = (
        select(handlings.c.id)
        .join_from(case, handlings, handlings.c.case_id == case.c.id)
        .where(case.c.id == referrals.c.case_id, handlings.c.decision_id == case.c.decision_id)
        .where(case.c.place == Place.CHART)
    )
    return ~stands.exists() & ~confirmed.exists()


def _narrowed(db: Connection, query: Select[*tuple[Any, ...]], wanted: Wanted) -> Select[Any]:
    step, overruled = referrals.c.step, referrals.c.overruled
    to_contact = (step == Step.TO_CONTACT) & (overruled == false())
    parts: dict[str, Any] = {
        Showing.OPEN: to_contact | ((step == Step.BOOKED) & (overruled == true()) & _booking_needs_a_look()),
        Showing.OVERRULED: overruled,
        Showing.ALL: true(),
        Step.TO_CONTACT: to_contact,
    }
    query = query.where(parts.get(wanted.showing, step == wanted.showing))
    if wanted.text:
        query = query.join_from(referrals, visits).join(identities)
        query = query.where(narrowing(db, wanted.text, referrals.c.case_id))
    return query.where(referrals.c.urgent) if wanted.urgent else query


def patients(db: Connection, wanted: Wanted) -> Sequence[int]:
    """Of those who wait, the urgent and then the longest waiting come first; otherwise the newest."""
    if wanted.showing in (Showing.OPEN, Step.TO_CONTACT, Step.BOOKED):
        order = [func.max(cast(referrals.c.urgent, Integer)).desc(), func.min(referrals.c.opened_at)]
    else:
        order = [func.max(referrals.c.opened_at).desc()]
    # The index of patients answers the whole list alone. For a part, adding 0 keeps the planner off it.
    is_whole = wanted == Wanted(showing=Showing.ALL)
    patient = (referrals.c.patient_id if is_whole else referrals.c.patient_id + 0).label("patient")
    query = _narrowed(db, select(patient), wanted).group_by(patient).order_by(*order, patient)
    return db.scalars(query).all()


def opened(db: Connection, patient_ids: Collection[int]) -> dict[tuple[int, str], tuple[float, float]]:
    """By visit and eye: when each of these patients' referrals was opened, and how many seconds ago."""
    waited = (NOW - referrals.c.opened_at).label("waited")
    rows = db.execute(select(referrals, waited).where(referrals.c.patient_id.in_(patient_ids)))
    return {(row.visit_id, row.eye_key): (row.opened_at, row.waited) for row in rows}


def _diagnosis(stored: str) -> Diagnosis | None:
    return next((known for known in Diagnosis if known == stored), None)


def notes(db: Connection, visit_ids: Collection[int]) -> list[Note]:
    """Oldest first."""
    dealt_with, corrections = defaultdict(list), defaultdict(list)
    query = select(handlings.c.step_id, cases.c.id).join_from(cases, handlings)
    for step_id, case_id in db.execute(query.where(cases.c.visit_id.in_(visit_ids))):
        dealt_with[step_id].append(case_id)
    earlier = select(earlier_notes).where(earlier_notes.c.step_id.in_(list(dealt_with)))
    for row in db.execute(earlier.order_by(earlier_notes.c.id)):
        corrections[row.step_id].append(
            Correction(row.note, _diagnosis(row.diagnosis), row.corrected_by, row.corrected_at)
        )
    steps = select(referral_steps).where(referral_steps.c.id.in_(list(dealt_with)))
    return [
        Note(
            id=row.id,
            step=Step(row.step),
            note=row.note,
            diagnosis=_diagnosis(row.diagnosis),
            actor=row.actor,
            at=row.at,
            case_ids=dealt_with[row.id],
            corrections=corrections[row.id],
        )
        for row in db.execute(steps.order_by(referral_steps.c.id))
    ]


def correct(db: Connection, note: Note, text: str, diagnosis: Diagnosis | None, actor: str) -> None:
    """The earlier wording is kept."""
    before = {"step_id": note.id, "note": note.note, "diagnosis": note.diagnosis or ""}
    db.execute(insert(earlier_notes).values(**before, corrected_by=actor, corrected_at=NOW))
    this = referral_steps.c.id == note.id
    db.execute(update(referral_steps).where(this).values(note=text, diagnosis=diagnosis or ""))

"""Following a referred patient to a diagnosis."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from retigon_node.chart.diagnosis import Diagnosis
from retigon_node.chart.facts import Step
from retigon_node.chart.standing import EyeStanding, Photograph, Referral, Standing
from retigon_node.errors import NotFoundError, RefusedError
from retigon_node.headers import Identity
from retigon_node.services.acting import Acting, changeable, free_text
from retigon_node.services.paging import Page, Window, page_of
from retigon_node.services.reconcile import changed
from retigon_node.store import facts, history, referrals, results, reviews
from retigon_node.store.database import Db
from retigon_node.store.referrals import Note, Wanted
from retigon_node.store.reviews import Referred

STEPS = {
    Step.TO_CONTACT: "To contact",
    Step.BOOKED: "Booked",
    Step.SEEN: "Seen",
    Step.DECLINED: "Declined",
    Step.NOT_NEEDED: "Not needed",
    Step.RECORDED: "Recorded",
}
EXPORTED_AT_ONCE = 200


@dataclass(frozen=True)
class Entry:
    """What a coordinator records."""

    step: Step
    note: str = ""
    diagnosis: Diagnosis | None = None


@dataclass(frozen=True)
class ReferredEye:
    standing: Standing
    eye: EyeStanding
    referral: Referral
    opened_at: float
    waited: float

    @property
    def photograph(self) -> Photograph:
        return self.standing.photograph(self.referral.case_id)

    @property
    def dealt_with(self) -> list[Photograph]:
        """Those that a step is taken for."""
        return [one for one in self.eye.photographs if one.result.refers] or [self.photograph]

    @property
    def is_unfinished(self) -> bool:
        return self.referral.is_open or self.referral.step is Step.BOOKED


@dataclass(frozen=True)
class Following:
    """A patient's referral: every eye that is or was referred, and every step."""

    patient: int
    eyes: Sequence[ReferredEye]
    notes: Sequence[Note]

    @property
    def identity(self) -> Identity:
        return self.eyes[0].standing.visit.identity

    @property
    def current(self) -> list[ReferredEye]:
        """Those that the next step is for: the unfinished ones or, without any, those of the last step."""
        last = self.notes[-1].case_ids if self.notes else ()
        unfinished = [eye for eye in self.eyes if eye.is_unfinished]
        return unfinished or [eye for eye in self.eyes if eye.referral.case_id in last] or list(self.eyes)

    @property
    def is_open(self) -> bool:
        return any(eye.referral.is_open for eye in self.eyes)

    @property
    def step(self) -> Step:
        return Step.TO_CONTACT if self.is_open else self.current[-1].referral.step

    @property
    def urgent(self) -> bool:
        return any(eye.referral.urgent for eye in self.current)

    @property
    def overruled(self) -> bool:
        """Whether nothing is left of the reason."""
        return all(eye.referral.overruled for eye in self.current)

    @property
    def waited(self) -> float:
        return max(eye.waited for eye in self.current)

    @property
    def diagnosis(self) -> Diagnosis | None:
        return next((note.diagnosis for note in reversed(self.notes) if note.diagnosis), None)

    @property
    def findings(self) -> str:
        """Tells apart any two sets of findings that a step could be taken for."""
        photographs = (one for eye in self.current for one in eye.dealt_with)
        return " ".join(f"{one.case.id}:{one.signature.id if one.signature else 0}" for one in photographs)

    @property
    def last_note(self) -> int:
        return self.notes[-1].id if self.notes else 0


def read_followings(db: Db, patient_ids: Sequence[int]) -> list[Following]:
    """In the order given, and in a few queries. Whoever has no referral is left out."""
    opened = referrals.opened(db, patient_ids)
    standings = facts.standings(db, {visit_id for visit_id, _ in opened})
    eyes, notes = defaultdict(list), defaultdict(list)
    patient_of = {case.id: case.patient for one in standings.values() for case in one.visit.cases}
    for standing in sorted(
        standings.values(), key=lambda one: (one.visit.cases[0].header.study_date, one.visit.id)
    ):
        for eye in standing.eyes:
            if eye.referral and (times := opened.get((standing.visit.id, eye.key))):
                eyes[standing.visit.patient].append(ReferredEye(standing, eye, eye.referral, *times))
    for note in referrals.notes(db, list(standings)):
        for patient in {patient_of[case_id] for case_id in note.case_ids}:
            notes[patient].append(note)
    return [Following(patient, eyes[patient], notes[patient]) for patient in patient_ids if eyes[patient]]


def _following(db: Db, patient: int) -> Following:
    if not (found := read_followings(db, [patient])):
        raise RefusedError("This patient has no referral. It may have been overruled, or the patient merged.")
    return found[0]


def matching(acting: Acting, wanted: Wanted, window: Window) -> Page[Following]:
    with acting.store.read() as db:
        found = page_of(referrals.patients(db, wanted), window, lambda ids: read_followings(db, ids))
    acting.audit("listed referrals")
    return found


def exported(acting: Acting, wanted: Wanted) -> Iterator[Following]:
    """Every match. No transaction stays open while the reader is slow."""
    acting.audit("exported", "referrals, identified")
    with acting.store.read() as db:
        patient_ids = referrals.patients(db, wanted)

    def pages() -> Iterator[Following]:
        for start in range(0, len(patient_ids), EXPORTED_AT_ONCE):
            with acting.store.read() as db:
                page = read_followings(db, patient_ids[start : start + EXPORTED_AT_ONCE])
            yield from page

    return pages()


def open_referrals(acting: Acting, *, limit: int, offset: int = 0) -> list[Referred]:
    """By eye, for the commands."""
    with acting.store.read() as db:
        found = reviews.referral_list(db, limit=limit, offset=offset)
    acting.audit("listed referrals")
    return found


def take_step(
    db: Db, acting: Acting, photographs: Iterable[Photograph], step: Step, note: str, diagnosis: str = ""
) -> None:
    """The step deals with the findings that stand on these photographs now. Any later one is listed again."""
    dealt = [(case, one.signature) for one in photographs for case in (one.case, *one.replaces)]
    findings = [(case.id, signature.id if signature else None) for case, signature in dealt]
    step_id = results.add_step(db, findings, step, free_text(note), free_text(diagnosis), acting.actor)
    history.audit(
        db, acting.actor, "referral recorded", f"{step}, note {step_id}", [case.id for case, _ in dealt]
    )
    changed(db, acting.settings, [case.visit_id for case, _ in dealt], acting.actor)


def _checked(entry: Entry) -> Entry:
    if entry.diagnosis and entry.step is not Step.SEEN:
        raise RefusedError("A diagnosis goes with the step Seen.")
    if not (note := free_text(entry.note)) and entry.step not in (Step.BOOKED, Step.SEEN):
        raise RefusedError(f"The step {STEPS[entry.step]} needs a note that says why.")
    return Entry(entry.step, note, entry.diagnosis)


def _take(db: Db, acting: Acting, following: Following, entry: Entry) -> None:
    photographs = [one for eye in following.current for one in eye.dealt_with]
    take_step(db, acting, photographs, entry.step, entry.note, entry.diagnosis or "")


def record(acting: Acting, patient: int, entry: Entry, *, findings: str, last_note: int) -> Following:
    """Take a step for all the patient's current findings. Returns the referral as it was.

    `findings` and `last_note` are as the coordinator was shown them. The same step again changes nothing.
    """
    entry = _checked(entry)
    with acting.store.write() as db:
        following = _following(db, patient)
        if following.notes and (last := following.notes[-1]).id != last_note:
            if (last.actor, Entry(last.step, last.note, last.diagnosis)) == (acting.actor, entry):
                return following
            raise RefusedError(f"{last.actor} has recorded a step since you looked. Nothing was changed.")
        if following.findings != findings:
            raise RefusedError("This patient's findings have changed since you looked. Nothing was changed.")
        _take(db, acting, following, entry)
    return following


def record_for_case(acting: Acting, case_id: int, entry: Entry) -> None:
    """The same, for whatever stands for the case's patient."""
    with acting.store.write() as db:
        _take(db, acting, _following(db, changeable(db, case_id)[0].visit.patient), _checked(entry))


def record_referral(acting: Acting, case_id: int, note: str) -> None:
    """Take the case's eye off the list."""
    with acting.store.write() as db:
        standing, photograph = changeable(db, case_id)
        eye = standing.eye_of(photograph.case)
        if not (eye.referral and eye.referral.is_open):
            raise RefusedError(f"Case {case_id} is not on the referral list.")
        if not free_text(note):
            raise RefusedError("Say what was done, for example: booked for the glaucoma clinic.")
        take_step(db, acting, [one for one in eye.photographs if one.result.refers], Step.RECORDED, note)


def correct_note(
    acting: Acting, patient: int, note_id: int, text: str, diagnosis: Diagnosis | None, *, corrections: int
) -> Following:
    """`corrections` is how many the note had when it was shown."""
    with acting.store.write() as db:
        following = _following(db, patient)
        if not (note := next((note for note in following.notes if note.id == note_id), None)):
            raise NotFoundError("This patient has no such note.")
        entry = _checked(Entry(note.step, text, diagnosis))
        if (entry.note, entry.diagnosis) != (note.note, note.diagnosis):
            if len(note.corrections) != corrections:
                raise RefusedError("Someone has corrected this note since you looked. Nothing was changed.")
            referrals.correct(db, note, entry.note, entry.diagnosis, acting.actor)
            history.audit(db, acting.actor, "referral note corrected", f"note {note.id}", note.case_ids)
    return following

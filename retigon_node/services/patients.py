"""Showing, merging, splitting and correcting patients. Only a person asks for these."""

from dataclasses import dataclass, replace

from retigon_node.chart.standing import Standing
from retigon_node.errors import ConfigError, NotFoundError, RefusedError
from retigon_node.headers import Identity
from retigon_node.services.acting import Acting, changeable
from retigon_node.services.reconcile import changed
from retigon_node.store import facts, history, patients, search, visits
from retigon_node.store.database import Db
from retigon_node.store.patients import Known
from retigon_node.text import calendar_date, person

LISTED = 10


@dataclass(frozen=True)
class Naming:
    """A patient's ID, with its issuer where that is needed; or `#` and the number of one of their cases."""

    text: str = ""
    issuer: str | None = None
    case_id: int = 0
    """In place of text, which could also be somebody's ID."""


@dataclass(frozen=True)
class Patient:
    id: int
    identities: list[Known]
    visits: list[Standing]
    """Oldest first."""

    @property
    def current(self) -> Identity:
        return next(known.identity for known in self.identities if known.is_current)

    @property
    def own_case(self) -> int:
        """One that names this patient, rather than someone who was merged into them."""
        own = {known.id for known in self.identities if known.origin == self.id}
        cases = (case for standing in self.visits for case in standing.visit.cases)
        return next((case.id for case in cases if case.identity in own), self.case_ids[0])

    @property
    def case_ids(self) -> list[int]:
        return [case.id for standing in self.visits for case in standing.visit.cases]


def described(identity: Identity) -> str:
    issuer = f" of {identity.issuer}" if identity.issuer else ""
    born = f", born {calendar_date(identity.birth_date)}" if identity.birth_date else ""
    name = person(identity.patient_name) or "No name"
    return f"{name}, ID {identity.patient_id or 'not stated'}{issuer}{born}"


def read_patient(db: Db, patient: int) -> Patient:
    visit_ids = patients.visits_of(db, patient)
    standings = facts.standings(db, visit_ids)
    return Patient(patient, patients.identities_of(db, patient), [standings[visit] for visit in visit_ids])


def _candidates(db: Db, naming: Naming) -> list[Known]:
    found = [] if naming.case_id else patients.with_id(db, naming.text, naming.issuer)
    if not found and (number := naming.case_id or search.case_number(naming.text)):
        known = patients.by_row(db, changeable(db, number)[1].case.identity)
        found = [known] if known else []
    if not found:
        raise NotFoundError(
            f"No patient has the ID {naming.text!r}" + (" from that issuer." if naming.issuer else ".")
        )
    return found


def resolve(db: Db, naming: Naming) -> list[Known]:
    """The identities that it names, which are all one patient's. Raises `ConfigError` if it names several."""
    found = _candidates(db, naming)
    if len(owners := dict.fromkeys(known.patient for known in found)) == 1:
        return found
    several = [read_patient(db, patient) for patient in list(owners)[:LISTED]]
    choices = "".join(f"\n  '#{one.own_case}'  {described(one.current)}" for one in several)
    by_issuer = "Add --issuer, or name" if len({known.identity.issuer for known in found}) > 1 else "Name"
    raise ConfigError(f"{len(owners)} patients have that ID. {by_issuer} one by a case number:{choices}")


def show(acting: Acting, naming: Naming) -> Patient:
    with acting.store.read() as db:
        patient = read_patient(db, resolve(db, naming)[0].patient)
    acting.audit("viewed the patient", case_ids=patient.case_ids[:1])
    return patient


def _announce(db: Db, acting: Acting, action: str, detail: str, *concerned: int) -> None:
    visit_ids = [visit_id for patient in concerned for visit_id in patients.visits_of(db, patient)]
    history.audit(db, acting.actor, action, detail, facts.cases_of(db, visit_ids))
    changed(db, acting.settings, visit_ids, acting.actor, doubts=True)


def _pair(db: Db, old: Naming, into: Naming) -> tuple[int, int]:
    if old == into and len(owners := sorted({known.patient for known in _candidates(db, old)})) == 2:
        return owners[0], owners[1]  # One ID under two spellings: the later is the correction.
    return resolve(db, old)[0].patient, resolve(db, into)[0].patient


def merge_in(db: Db, acting: Acting, absorbed: int, survivor: int) -> None:
    """`merge`, by the patients' rows and in the caller's transaction."""
    if absorbed == survivor:
        raise RefusedError("Those are one patient already.")
    patients.set_merged(db, absorbed, survivor)
    _announce(db, acting, "patients merged", f"patient {absorbed} into patient {survivor}", survivor)


def merge(acting: Acting, old: Naming, into: Naming, *, dry_run: bool = False) -> tuple[Patient, Patient]:
    """The joined patient goes by the identity of `into`. Returns the two as they were."""
    with acting.store.write(dry_run=dry_run) as db:
        absorbed, survivor = _pair(db, old, into)
        before = read_patient(db, absorbed), read_patient(db, survivor)
        merge_in(db, acting, absorbed, survivor)
    return before


def _to_detach(db: Db, named: list[Known]) -> int:
    patient = named[0].patient
    merged = {known.origin for known in named} - {patient} or set(patients.merged_into(db, [patient]))
    if not merged:
        raise RefusedError("Nobody has been merged into this patient.")
    if len(merged) > 1:
        raise ConfigError(
            "Several were merged into this patient. Name the one to split off, by its old ID or a case."
        )
    return merged.pop()


def split(acting: Acting, naming: Naming, *, dry_run: bool = False) -> tuple[Patient, Patient]:
    """Undo a merge. Returns the patient that was split off, and the one that remains."""
    with acting.store.write(dry_run=dry_run) as db:
        named = resolve(db, naming)
        detached, remaining = _to_detach(db, named), named[0].patient
        patients.set_merged(db, detached, None)
        _announce(
            db, acting, "patients split", f"patient {detached} from patient {remaining}", detached, remaining
        )
        return read_patient(db, detached), read_patient(db, remaining)


def correct(
    acting: Acting, naming: Naming, mended: dict[str, str], *, dry_run: bool = False
) -> tuple[Patient, Identity]:
    """Mend fields of `Identity`.

    The old one is still recognised. Returns the patient as they were, and the new.
    """
    with acting.store.write(dry_run=dry_run) as db:
        before = read_patient(db, resolve(db, naming)[0].patient)
        identity = replace(before.current, **mended)
        if any(len(value) > 64 or "\\" in value or not value.isprintable() for value in mended.values()):
            raise RefusedError(
                "A name, ID or issuer is at most 64 printable characters, without a backslash."
            )
        if identity == before.current:
            raise RefusedError("That is what the patient has already.")
        if not (key := visits.identity_key(identity)):
            raise RefusedError("A corrected patient needs an ID.")
        if (known := patients.by_key(db, key)) and known.origin != before.id:
            fix = (
                "Split them, then merge the other way."
                if known.patient == before.id
                else "Merge the two instead."
            )
            raise RefusedError(f"{described(identity)} has visits of their own. {fix}")
        others = [
            known
            for known in patients.with_id(db, identity.patient_id, identity.issuer)
            if known.patient != before.id
        ]
        if others and identity.chart != before.current.chart:
            raise RefusedError(
                f"That ID belongs to {described(others[0].identity)}. If they are one, merge the two."
            )
        patients.make_current(db, before.id, identity, key)
        _announce(db, acting, "patient corrected", ", ".join(mended).replace("_", " "), before.id)
    return before, identity

"""Patients, and the identities under which they have been seen. Only a person joins two."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, insert, select, update

from retigon_node.headers import Identity
from retigon_node.store import search
from retigon_node.store.facts import IDENTITY
from retigon_node.store.sql import AnyRow, search_key
from retigon_node.store.tables.chart import identities, patients, visits

_BY_KEY = select(identities.c.id).where(identities.c.key == bindparam("key"))
_NEW_PATIENT = insert(patients).returning(patients.c.id)
_NEW_IDENTITY = insert(identities).values(is_current=True).returning(identities.c.id)


@dataclass(frozen=True, kw_only=True)
class Known:
    """An identity's row."""

    id: int
    key: str
    patient: int
    origin: int
    """The patient that it came with. It differs from `patient` after a merge."""
    is_current: bool
    """Whether the patient goes by it now."""
    identity: Identity


def _known(row: AnyRow) -> Known:
    return Known(
        id=row.id,
        key=row.key,
        patient=row.owner_id,
        origin=row.origin_id,
        is_current=row.is_current and row.origin_id == row.owner_id,
        identity=IDENTITY.validate_python(row.fields),
    )


def _where(db: Connection, condition: Any) -> list[Known]:
    return [_known(row) for row in db.execute(select(identities).where(condition).order_by(identities.c.id))]


def _add(db: Connection, identity: Identity, key: str, patient: int) -> int:
    row = {
        "key": key,
        "origin_id": patient,
        "owner_id": patient,
        "fields": IDENTITY.dump_python(identity, mode="json"),
    }
    identity_id = int(
        db.execute(_NEW_IDENTITY, row | {"id_search": search_key(identity.patient_id)}).scalar_one()
    )
    search.index_name(db, identity_id, identity.patient_name)
    return identity_id


def find_or_add(db: Connection, identity: Identity, key: str) -> int:
    """An identity that is new is a new patient."""
    if known := db.scalar(_BY_KEY, {"key": key}):
        return int(known)
    return _add(db, identity, key, db.execute(_NEW_PATIENT, {"merged_into": None}).scalar_one())


def by_row(db: Connection, identity_id: int) -> Known | None:
    return next(iter(_where(db, identities.c.id == identity_id)), None)


def by_key(db: Connection, key: str) -> Known | None:
    return next(iter(_where(db, identities.c.key == key)), None)


def with_id(db: Connection, patient_id: str, issuer: str | None = None) -> list[Known]:
    """Letter for letter, oldest first."""
    return [
        known
        for known in _where(db, identities.c.id_search == search_key(patient_id))
        if known.identity.patient_id == patient_id and issuer in (None, known.identity.issuer)
    ]


def identities_of(db: Connection, patient: int) -> list[Known]:
    return _where(db, identities.c.owner_id == patient)


def visits_of(db: Connection, patient: int) -> list[int]:
    """By date, oldest first."""
    theirs = select(visits.c.id).join(identities).where(identities.c.owner_id == patient)
    return list(db.scalars(theirs.order_by(visits.c.study_date, visits.c.id)))


def merged_into(db: Connection, patient_ids: Collection[int]) -> list[int]:
    """The patients that were merged directly into these."""
    return list(db.scalars(select(patients.c.id).where(patients.c.merged_into.in_(patient_ids))))


def with_merged(db: Connection, patient: int) -> list[int]:
    """The patient, and all that were merged into them, however indirectly."""
    found = level = [patient]
    while level := merged_into(db, level):
        found = found + level
    return found


def set_merged(db: Connection, patient: int, into: int | None) -> None:
    """Merge a patient into another or, with None, undo that."""
    db.execute(update(patients).where(patients.c.id == patient).values(merged_into=into))
    theirs = identities.c.origin_id.in_(with_merged(db, patient))
    db.execute(update(identities).where(theirs).values(owner_id=into or patient))


def make_current(db: Connection, patient: int, identity: Identity, key: str) -> None:
    """The identity must be new, or have come with this patient."""
    db.execute(update(identities).where(identities.c.origin_id == patient).values(is_current=False))
    if not db.execute(update(identities).where(identities.c.key == key).values(is_current=True)).rowcount:
        _add(db, identity, key, patient)

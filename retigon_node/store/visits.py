"""A visit: one identity's photographs in one study."""

import hashlib
import json

from sqlalchemy import Connection, bindparam, func, insert, select, update

from retigon_node.headers import Header, Identity
from retigon_node.store import patients, search
from retigon_node.store.sql import search_key
from retigon_node.store.tables.chart import visits

INDEXABLE = 256

_BY_KEY = select(visits.c.id, visits.c.accession_search).where(visits.c.key == bindparam("key"))
_NEW = insert(visits).returning(visits.c.id)
_NEXT_NUMBER = select(func.max(visits.alias().c.change_number) + 1).scalar_subquery()
_CHANGED = update(visits).where(visits.c.id == bindparam("visit")).values(change_number=_NEXT_NUMBER)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:40]


def identity_key(identity: Identity) -> str | None:
    """Two headers give one identity only by a non-empty ID with the same issuer, name and birth date."""
    if not identity.patient_id.strip():
        return None
    return digest(*identity.chart, identity.patient_name.rstrip("^="), identity.birth_date)


def visit_key(header: Header) -> str:
    """Without a patient ID, each object is a visit of its own."""
    unlinked = (header.sop_instance_uid, header.patient_name, header.birth_date)
    return digest(header.study_uid, identity_key(header.identity) or unlinked)


def find_or_add(db: Connection, header: Header, key: str) -> int:
    """The visit with this `visit_key`. A further accession number is filed for the search."""
    accession = search_key(header.accession_number)
    if known := db.execute(_BY_KEY, {"key": key}).first():
        if accession not in ("", known.accession_search):
            search.index_accession(db, known.id, accession)
        return int(known.id)
    new = {
        "key": key,
        "identity_id": patients.find_or_add(db, header.identity, identity_key(header.identity) or key),
        "study_uid": header.study_uid[:INDEXABLE],
        "study_date": header.study_date,
        "accession_search": accession,
    }
    return int(db.execute(_NEW, new).scalar_one())


def note_change(db: Connection, visit_id: int) -> None:
    """For those who poll for results."""
    db.execute(_CHANGED, {"visit": visit_id})


def in_study(db: Connection, study_uid: str) -> list[int]:
    """One for each identity that the study has arrived under."""
    kept = (visits.c.study_uid == study_uid) & visits.c.forgotten.is_(None)
    return list(db.scalars(select(visits.c.id).where(kept).order_by(visits.c.id)))

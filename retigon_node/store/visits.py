"""A visit: one patient's photographs in one study. Its row is the lock on all their results."""

import hashlib
import json
from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, select, update

from retigon_node.headers import Header
from retigon_node.store.sql import NOW, AnyRow, insert_new, search_key
from retigon_node.store.tables.chart import cases, visits

INDEXABLE = 256
PDF_LEASE_SECONDS = 55

_LOCK = select(visits.c.id).where(visits.c.id == bindparam("id")).with_for_update(key_share=True)
_LOCK_BY_KEY = select(visits.c.id).where(visits.c.key == bindparam("key")).with_for_update(key_share=True)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:40]


def patient_key(header: Header) -> str | None:
    """Photographs are of one patient only by a non-empty ID with the same issuer, name and birth date."""
    if not header.patient_id.strip():
        return None
    name = header.patient_name.rstrip("^=")
    return digest(header.patient_id, header.issuer, header.universal_issuer, name, header.birth_date)


def visit_key(header: Header) -> str:
    unlinked = (header.sop_instance_uid, header.patient_name, header.birth_date)
    return digest(header.study_uid, patient_key(header) or unlinked)


def find_and_lock(db: Connection, header: Header) -> int:
    key = {"key": visit_key(header)}
    if not (visit_id := db.scalar(_LOCK_BY_KEY, key)):
        new = key | {
            "patient_key": patient_key(header),
            "patient_id": header.patient_id,
            "issuer": header.issuer,
            "patient_name": header.patient_name,
            "birth_date": header.birth_date,
            "study_uid": header.study_uid[:INDEXABLE],
            "study_date": header.study_date,
            "id_search": search_key(header.patient_id),
            "name_search": search_key(header.patient_name),
            "accession_search": search_key(header.accession_number),
        }
        visit_id = db.scalar(insert_new(db.dialect.name, visits), new) or db.scalar(_LOCK_BY_KEY, key)
    return int(visit_id or 0)


def lock(db: Connection, visit_id: int) -> None:
    """Taken before any of the visit's cases, so that transactions cannot deadlock."""
    if db.dialect.name != "sqlite":  # There a writer holds the whole database.
        db.execute(_LOCK, {"id": visit_id})


def lock_of_cases(db: Connection, case_ids: Sequence[int]) -> None:
    theirs = visits.c.id.in_(select(cases.c.visit_id).where(cases.c.id.in_(case_ids)))
    db.execute(select(visits.c.id).where(theirs).order_by(visits.c.id).with_for_update(key_share=True)).all()


def schedule_pdf(db: Connection, visit_id: int, quiet_seconds: float) -> None:
    changed = {"revision": visits.c.revision + 1, "pdf_due": NOW + quiet_seconds}
    db.execute(update(visits).where(visits.c.id == visit_id).values(changed))


def hold_pdf(db: Connection, visit_id: int) -> None:
    """A summary now being drawn is out of date; the worker that reports the change schedules the next."""
    db.execute(
        update(visits).where(visits.c.id == visit_id).values(revision=visits.c.revision + 1, pdf_due=None)
    )


def pdf_is_due(db: Connection) -> bool:
    return db.scalar(select(visits.c.id).where(visits.c.pdf_due <= NOW).limit(1)) is not None


def claim_pdf(db: Connection) -> AnyRow | None:
    """The revision is the claim's token: any later change or claim moves it on."""
    due = select(visits.c.id).where(visits.c.pdf_due <= NOW).order_by(visits.c.pdf_due).limit(1)
    claimed = {"revision": visits.c.revision + 1, "pdf_due": NOW + PDF_LEASE_SECONDS}
    chosen = visits.c.id == due.with_for_update(skip_locked=True, key_share=True).scalar_subquery()
    return db.execute(
        update(visits).where(chosen).values(claimed).returning(visits.c.id, visits.c.revision)
    ).first()


def finish_pdf(db: Connection, visit_id: int, revision: int) -> bool:
    current = (visits.c.id == visit_id) & (visits.c.revision == revision)
    return db.execute(update(visits).where(current).values(pdf_due=None)).rowcount == 1

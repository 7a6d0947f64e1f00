"""Removes a visit's names, free text and files, for retention and erasure, and knows it again."""

import hmac
import json
from collections.abc import Collection, Sequence
from dataclasses import MISSING, fields

from sqlalchemy import ColumnElement, Connection, Table, case, delete, select, update

from retigon_node.chart.facts import CaseState
from retigon_node.chart.standing import Place
from retigon_node.headers import Header, Identity
from retigon_node.store import history, patients, strays, visits
from retigon_node.store.facts import HEADER
from retigon_node.store.leases import UNCLAIMED
from retigon_node.store.selection import ERASED
from retigon_node.store.sql import NOW, insert_new
from retigon_node.store.tables import chart
from retigon_node.store.tables.chart import (
    UNDELIVERED,
    DeliveryState,
    analyses,
    cases,
    changes,
    commitments,
    decisions,
    deliveries,
    events,
    handlings,
    identities,
    instances,
    objects,
    referral_steps,
    referrals,
    reviews,
    tombstones,
)
from retigon_node.store.tables.desk import earlier_notes, further_accessions, labels
from retigon_node.store.tables.operations import node

PAGE = 1000
RETENTION, ERASURE = "retention", "erasure"
_NEUTRAL = {"eye": "unknown", "frames": 1, "rows": 0, "columns": 0, "high_myopia": None, "ophthalmic": False}
_BLANK = (
    {part.name: "" for part in fields(Header) if part.default is MISSING} | _NEUTRAL | {"exclusion": None}
)
_RETAINED = (
    *_NEUTRAL, "exclusion", "sop_class_uid", "sop_instance_uid", "series_uid", "study_uid", "study_date",
    "station", "camera_model", "camera_serial",
)  # fmt: skip
_SECRET_IF_NEEDED = select(node.c.secret).where(select(tombstones.c.id).exists())


def _keyed(secret: str, marks: Sequence[object]) -> list[str]:
    return [hmac.new(secret.encode(), json.dumps(mark).encode(), "sha256").hexdigest()[:32] for mark in marks]


def _marks(header: Header, pixels_sha256: str) -> list[object]:
    """The photograph under its patient. Under another it is a correction, which must not be lost."""
    chart_id, uid = (header.patient_id, header.issuer), header.sop_instance_uid
    return [("instance", *chart_id, header.study_uid, uid), ("pixels", *chart_id, pixels_sha256)]


def _history_marks(identity: Identity) -> list[object]:
    return [("id", identity.patient_id, identity.issuer), ("identity", visits.identity_key(identity))]


def is_forgotten(db: Connection, header: Header, pixels_sha256: str, *, from_archive: bool) -> bool:
    """From an archive, nothing of an erased patient is taken, under whatever name. A new visit is."""
    if not (secret := db.scalar(_SECRET_IF_NEEDED)):
        return False
    marks = _marks(header, pixels_sha256)
    if from_archive:
        marks += [("erased", pixels_sha256), *_history_marks(header.identity)]
    return db.scalar(select(tombstones.c.id).where(tombstones.c.hash.in_(_keyed(secret, marks)))) is not None


def _remember(db: Connection, marks: Sequence[object]) -> None:
    for keyed in _keyed(db.execute(select(node.c.secret)).scalar_one(), marks):
        db.execute(insert_new(db.dialect.name, tombstones), {"hash": keyed})


def remember_erased(db: Connection, erased: Sequence[patients.Known]) -> None:
    """Call once the identities are gone. An ID that others still have, such as `0`, bars nobody."""
    for identity in (known.identity for known in erased if known.identity.patient_id.strip()):
        by_id, by_identity = _history_marks(identity)
        shared = patients.with_id(db, identity.patient_id, identity.issuer)
        _remember(db, [by_identity] if shared else [by_identity, by_id])


def owe_scrub(db: Connection, seconds: float) -> float:
    """Note that the database must be scrubbed, by anyone after this long. Returns that time."""
    return float(
        db.execute(update(node).values(scrub_due=NOW + seconds).returning(node.c.scrub_due)).scalar_one()
    )


def is_scrub_due(db: Connection) -> bool:
    return bool(db.scalar(select(node.c.scrub_due <= NOW)))


def note_scrubbed(db: Connection, due: float) -> None:
    """`due` is what `owe_scrub` gave before the scrub began. What a later erasure owes stays owed."""
    db.execute(update(node).where(node.c.scrub_due == due).values(scrub_due=None))


def old_visits(db: Connection, seconds: float, after: int) -> Sequence[int]:
    """The next visits that still have a name, and that have had no photograph or analysis for this long."""
    visit = chart.visits.c
    recent = select(cases.c.id).where(cases.c.visit_id == visit.id, cases.c.queued_at >= NOW - seconds)
    query = select(visit.id).where(visit.forgotten.is_(None), visit.id > after, ~recent.exists())
    return db.scalars(query.order_by(visit.id).limit(PAGE)).all()


def is_needed(db: Connection, visit_id: int, seconds: float) -> bool:
    """Whether anything in the visit is recent, or waits for a worker, a destination or a person."""
    unfinished = cases.c.state.not_in([CaseState.DONE, CaseState.DUPLICATE]) | cases.c.flag.is_not(None)
    waiting = unfinished | (cases.c.place + "" == Place.SILENT) | (cases.c.queued_at >= NOW - seconds)
    undelivered = (deliveries.c.state + "").in_(UNDELIVERED)
    steps = (
        select(handlings.c.id).join(referral_steps).join(cases).where(referral_steps.c.at >= NOW - seconds)
    )
    needs = (
        select(cases.c.id).where(cases.c.visit_id == visit_id, waiting),
        steps.where(cases.c.visit_id == visit_id),
        select(decisions.c.id).where(
            decisions.c.visit_id == visit_id, decisions.c.signed_at >= NOW - seconds
        ),
        select(objects.c.id).join(deliveries).where(objects.c.visit_id == visit_id, undelivered),
        select(changes.c.id).where(changes.c.visit_id == visit_id),
        *(
            select(t.c.id).where(t.c.visit_id == visit_id, t.c.closed_at.is_(None))
            for t in (reviews, referrals)
        ),
    )
    return any(db.scalar(need.limit(1)) for need in needs)


def _files_of(db: Connection, visit_id: int) -> set[str]:
    received = select(instances.c.path).join(cases).where(cases.c.visit_id == visit_id)
    made = select(objects.c.path).where(objects.c.visit_id == visit_id)
    return {path for path in db.scalars(received.union(made)) if path}


def orphan(db: Connection, case_ids: Collection[int]) -> None:
    """Keep these held, though the case that cast the doubt is about to be erased."""
    db.execute(update(cases).where(cases.c.id.in_(case_ids)).values(orphaned=True))


def _blank_instances(db: Connection, visit_id: int, *, erase: bool) -> None:
    theirs = instances.c.id.in_(select(cases.c.instance_id).where(cases.c.visit_id == visit_id))
    for row in db.execute(select(*instances.c["id", "header", "pixels_sha256"]).where(theirs)).all():
        marks = _marks(HEADER.validate_python(row.header), row.pixels_sha256)
        _remember(db, [*marks, ("erased", row.pixels_sha256)] if erase else marks)
        header = _BLANK if erase else _BLANK | {name: row.header[name] for name in _RETAINED}
        blank = dict.fromkeys(("sop_instance_uid", "pixels_sha256", "sha256"), "")
        blank |= {"fingerprint": f"forgotten {row.id}"}
        db.execute(
            update(instances).where(instances.c.id == row.id).values(**blank, header=header, path=None)
        )


def _blank_objects(db: Connection, which: ColumnElement[bool]) -> None:
    """The rows stay: SQLite would reuse their numbers, while a courier may be about to record one."""
    theirs = deliveries.c.object_id.in_(select(objects.c.id).where(which))
    db.execute(
        delete(commitments).where(commitments.c.delivery_id.in_(select(deliveries.c.id).where(theirs)))
    )
    db.execute(
        update(deliveries).where(theirs).values(state=DeliveryState.CANCELLED, error=ERASED, **UNCLAIMED)
    )
    blank = dict.fromkeys(("uid", "basis", "series", "sha256"), "")
    db.execute(update(objects).where(which).values(**blank, envelope={}, path=None, identity_id=None))


def _drop_results(db: Connection, visit_id: int, case_ids: Sequence[int]) -> None:
    """Case numbers stay, so that none is given out again and the audit trail keeps its meaning.

    So do decisions' rows, since another patient's copy of the photograph can point to one after a split.
    """
    gone = dict.fromkeys(
        ("analysis_id", "shadow_analysis_id", "decision_id", "withdrawal_id", "outcome", "error")
    )
    gone |= {"state": CaseState.DONE, "place": ERASED, "eye": "unknown", "eye_key": "", "silent": False}
    db.execute(update(cases).where(cases.c.visit_id == visit_id).values(gone | UNCLAIMED))
    _blank_objects(db, objects.c.visit_id == visit_id)
    db.execute(delete(reviews).where(reviews.c.visit_id == visit_id))
    steps = set(db.scalars(select(handlings.c.step_id).where(handlings.c.case_id.in_(case_ids))))
    for table in (handlings, analyses, labels):
        db.execute(delete(table).where(table.c.case_id.in_(case_ids)))
    used = select(handlings.c.id).where(handlings.c.step_id == referral_steps.c.id).exists()
    db.execute(delete(referral_steps).where(referral_steps.c.id.in_(steps), ~used))
    strays.forget(db, visit_id)
    db.execute(delete(events).where(events.c.case_id.in_(case_ids), ~events.c.audited))


def _drop_patient_if_unseen(db: Connection, patient: int) -> set[str]:
    """Also what was filed under them from a visit that has since been split off. Returns those files."""
    if patients.visits_of(db, patient):
        return set()
    theirs = identities.c.owner_id == patient
    filed = objects.c.identity_id.is_not(None) & objects.c.identity_id.in_(
        select(identities.c.id).where(theirs)
    )
    paths = set(db.scalars(select(objects.c.path).where(filed)))
    _blank_objects(db, filed)
    db.execute(delete(identities).where(theirs))
    return paths


def forget(db: Connection, visit_id: int, patient: int, why: str) -> set[str]:
    """Retention keeps the results and UIDs, without the patient.

    Erasure keeps neither. Returns the files, which the caller removes.
    """
    case_ids = db.scalars(select(cases.c.id).where(cases.c.visit_id == visit_id)).all()

    def blank(table: Table, **values: object) -> None:
        db.execute(update(table).where(table.c.visit_id == visit_id).values(values))

    paths = _files_of(db, visit_id)
    _blank_instances(db, visit_id, erase=why == ERASURE)
    blank(cases, cells=None, bucket=None, picture_id=None, family_id=None, warning=None, flag=None)
    blank(decisions, comment="", other_finding=case((decisions.c.other_finding == "", ""), else_="not kept"))
    blank(objects, path=None, identity_id=None)
    blank(reviews, step=None)
    for table in (changes, referrals, further_accessions):
        db.execute(delete(table).where(table.c.visit_id == visit_id))
    steps = select(handlings.c.step_id).where(handlings.c.case_id.in_(case_ids))
    db.execute(delete(earlier_notes).where(earlier_notes.c.step_id.in_(steps)))
    db.execute(update(referral_steps).where(referral_steps.c.id.in_(steps)).values(note="", diagnosis=""))
    db.execute(update(events).where(events.c.case_id.in_(case_ids), events.c.audited).values(detail=""))
    nameless = {"key": f"forgotten {visit_id}", "identity_id": None, "accession_search": "", "forgotten": why}
    if why == ERASURE:
        _drop_results(db, visit_id, case_ids)
        nameless |= {"study_uid": "", "study_date": ""}
    else:
        history.record(db, case_ids, RETENTION, "files and names removed")
    db.execute(update(chart.visits).where(chart.visits.c.id == visit_id).values(nameless))
    visits.note_change(db, visit_id)
    return paths | _drop_patient_if_unseen(db, patient)

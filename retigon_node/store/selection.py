"""Chooses the cases that a command acts on."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import CompoundSelect, Connection, Select, select, union

from retigon_node.chart.facts import CaseState
from retigon_node.chart.standing import Place
from retigon_node.store import patients
from retigon_node.store.search import text_matches
from retigon_node.store.tables.chart import (
    DeliveryState,
    cases,
    changes,
    deliveries,
    identities,
    instances,
    objects,
    visits,
)

ERASED = "erased"
"""The place of a case of which only the number remains."""


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Every condition that is given must hold."""

    ids: Sequence[int] = ()
    study: str | None = None
    patient: str | None = None
    """Every visit of whoever has been seen under this ID."""
    issuer: str | None = None
    since: float | None = None
    """Of arrival."""
    visited_since: str | None = None
    visited_until: str | None = None
    """DICOM dates, both included."""
    text: str | None = None
    outcome: str | None = None
    failed: bool = False
    flagged: bool = False
    silent: bool = False
    decided: bool = False
    spare_history: bool = False
    """Leave out backfilled and imported visits that only `since` has caught, and that are older than it."""


def failed_cases() -> CompoundSelect[Any]:
    """Those whose grading failed, or the building or sending of something that concerns them."""
    refused = select(objects).join(deliveries).where(deliveries.c.state == DeliveryState.FAILED).subquery()
    of_object = (refused.c.case_id == cases.c.id) | refused.c.case_id.is_(None)
    unbuilt = (changes.c.visit_id == cases.c.visit_id) & (changes.c.state == CaseState.FAILED)
    return union(
        select(cases.c.id).where(cases.c.state == CaseState.FAILED),
        select(cases.c.id).join_from(changes, cases, unbuilt),
        select(cases.c.id).join_from(refused, cases, (refused.c.visit_id == cases.c.visit_id) & of_object),
    )


def _of_visits(db: Connection, wanted: Selection) -> list[Any]:
    conditions: list[Any] = []
    if wanted.patient is not None:
        known = patients.with_id(db, wanted.patient, wanted.issuer)
        conditions.append(identities.c.owner_id.in_({one.patient for one in known}))
    elif wanted.issuer is not None:
        conditions.append(identities.c.fields["issuer"].as_string() == wanted.issuer)
    if wanted.study is not None:
        conditions.append(visits.c.study_uid == wanted.study)
    if wanted.visited_since or wanted.visited_until:
        conditions.append(
            visits.c.study_date.between(wanted.visited_since or "0", wanted.visited_until or "A")
        )
    if wanted.text:
        conditions.append(text_matches(wanted.text, cases.c.id))
    if wanted.spare_history and wanted.since is not None and not conditions and not wanted.ids:
        archived = select(instances.c.from_archive).where(instances.c.id == cases.c.instance_id)
        day = f"{datetime.fromtimestamp(wanted.since).astimezone():%Y%m%d}"
        conditions.append(~archived.scalar_subquery() | (visits.c.study_date + "" >= day))
    return conditions


def _selected(db: Connection, wanted: Selection) -> Select[Any]:
    query = select(cases.c.id).where(cases.c.place != ERASED)
    if of_visits := _of_visits(db, wanted):
        query = query.join_from(cases, visits).outerjoin_from(visits, identities).where(*of_visits)
    if wanted.outcome is not None:
        query = query.where(cases.c.outcome == wanted.outcome)
    if wanted.ids:
        query = query.where(cases.c.id.in_(wanted.ids))
    if wanted.since is not None:
        query = query.where(cases.c.received_at >= wanted.since)
    if wanted.failed:
        query = query.where(cases.c.id.in_(failed_cases()))
    if wanted.flagged:
        query = query.where(cases.c.flag.is_not(None))
    if wanted.silent:
        silent = select(cases.c.id).where(cases.c.place == Place.SILENT)
        shadowed = select(cases.c.id).where(cases.c.shadow_analysis_id.is_not(None))
        query = query.where(cases.c.id.in_(union(silent, shadowed)))
    return query.where(cases.c.decision_id.is_not(None)) if wanted.decided else query


def newest(db: Connection, wanted: Selection, limit: int, offset: int = 0) -> Sequence[int]:
    return db.scalars(_selected(db, wanted).order_by(cases.c.id.desc()).limit(limit).offset(offset)).all()


def ids_of(db: Connection, wanted: Selection) -> Sequence[int]:
    return db.scalars(_selected(db, wanted).order_by(cases.c.id)).all()

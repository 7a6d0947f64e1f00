"""Finds cases, for the commands and the pages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, false, func, or_, select, union, update

from retigon_node.store.results import Case, cases_where
from retigon_node.store.sql import search_key, starts_with
from retigon_node.store.tables.chart import CaseState, DeliveryState, cases, deliveries, objects, visits

PAGE = 500
EARLIER_VISITS = 6
RARE = 2000


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Every condition that is given must hold."""

    ids: Sequence[int] = ()
    study: str | None = None
    patient: str | None = None
    issuer: str | None = None
    since: float | None = None
    text: str | None = None
    outcome: str | None = None
    failed: bool = False
    flagged: bool = False
    silent: bool = False
    decided: bool = False


def _searched(text: str) -> list[ColumnElement[bool]]:
    key = search_key(text)
    if not key:
        return [false()]
    return [starts_with(column, key) for column in visits.c["id_search", "name_search", "accession_search"]]


def _case_number(text: str) -> int:
    return int(text[1:]) if text[:1] == "#" and text[1:].isdecimal() and len(text) < 16 else 0


def text_matches(text: str, case_id: ColumnElement[int]) -> ColumnElement[bool]:
    """The start of a patient's ID or name or of an accession number, or # and a case number."""
    return case_id == number if (number := _case_number(text)) else or_(*_searched(text))


def failed_cases() -> Any:
    undelivered = (
        select(objects).join(deliveries).where(deliveries.c.state == DeliveryState.FAILED).subquery()
    )
    of_object = (undelivered.c.case_id == cases.c.id) | undelivered.c.case_id.is_(None)
    return union(
        select(cases.c.id).where(cases.c.state == CaseState.FAILED),
        select(cases.c.id).join(undelivered, (undelivered.c.visit_id == cases.c.visit_id) & of_object),
    )


def _selected(wanted: Selection) -> Select[Any]:
    query = select(cases.c.id)
    if wanted.study is not None or wanted.patient is not None or wanted.issuer is not None or wanted.text:
        query = query.join(visits)
    if wanted.patient is not None:
        query = query.where(
            visits.c.id_search == search_key(wanted.patient), visits.c.patient_id == wanted.patient
        )
    equal = (
        (visits.c.study_uid, wanted.study),
        (visits.c.issuer, wanted.issuer),
        (cases.c.outcome, wanted.outcome),
    )
    query = query.where(*(column == value for column, value in equal if value is not None))
    if wanted.ids:
        query = query.where(cases.c.id.in_(wanted.ids))
    if wanted.since is not None:
        query = query.where(cases.c.received_at >= wanted.since)
    if wanted.text:
        query = query.where(text_matches(wanted.text, cases.c.id))
    if wanted.failed:
        query = query.where(cases.c.id.in_(failed_cases()))
    if wanted.flagged:
        query = query.where(cases.c.flag.is_not(None))
    if wanted.silent:
        query = query.where(cases.c.silent)
    return query.where(cases.c.decision_id.is_not(None)) if wanted.decided else query


def newest(db: Connection, wanted: Selection, limit: int, offset: int = 0) -> list[Case]:
    ids = db.scalars(_selected(wanted).order_by(cases.c.id.desc()).limit(limit).offset(offset)).all()
    return cases_where(db, cases.c.id.in_(ids))[::-1]


def _is_rare(db: Connection, outcome: str) -> bool:
    first = select(cases.c.id).where(cases.c.outcome == outcome).order_by(cases.c.id).limit(RARE).subquery()
    return db.execute(select(func.count()).select_from(first)).scalar_one() < RARE


def by_name(db: Connection, text: str, outcome: str | None, limit: int, offset: int) -> list[Case]:
    """In the order of the indexes, so that a search for one letter costs no more than a page."""
    if not search_key(text) or _case_number(text):
        return newest(db, Selection(text=text, outcome=outcome), limit, offset)
    found: dict[int, None] = {}
    rare = outcome and _is_rare(db, outcome)
    for column in visits.c["id_search", "accession_search", "name_search"]:
        # Adding "" keeps the planner off an index, so that it starts from the side with fewer rows.
        name, result = (column + "", cases.c.outcome) if rare else (column, cases.c.outcome + "")
        query = select(cases.c.id).join_from(visits, cases).where(starts_with(name, search_key(text)))
        if outcome:
            query = query.where(result == outcome)
        found |= dict.fromkeys(db.scalars(query.order_by(name).limit(offset + limit)))
    ids = list(found)[offset : offset + limit]
    return sorted(cases_where(db, cases.c.id.in_(ids)), key=lambda case: ids.index(case.id))


def ids_of(db: Connection, wanted: Selection) -> Sequence[int]:
    return db.scalars(_selected(wanted).order_by(cases.c.id)).all()


def each(db: Connection, ids: Sequence[int]) -> Iterator[Case]:
    for start in range(0, len(ids), PAGE):
        yield from cases_where(db, cases.c.id.in_(ids[start : start + PAGE]))


def issuers(db: Connection, patient_id: str) -> Sequence[str]:
    named = (visits.c.id_search == search_key(patient_id)) & (visits.c.patient_id == patient_id)
    return db.scalars(select(visits.c.issuer).where(named).distinct()).all()


def of_other_visits(db: Connection, visit_id: int) -> list[Case]:
    """The same patient's latest other visits."""
    key = db.scalar(select(visits.c.patient_key).where(visits.c.id == visit_id))
    others = select(visits.c.id).where(visits.c.patient_key == (key or ""), visits.c.id != visit_id)
    recent = db.scalars(
        others.order_by(visits.c.study_date.desc(), visits.c.id.desc()).limit(EARLIER_VISITS)
    ).all()
    return cases_where(db, cases.c.visit_id.in_(recent))


def clear_flag(db: Connection, case_ids: Sequence[int]) -> None:
    db.execute(update(cases).where(cases.c.id.in_(case_ids)).values(flag=None))

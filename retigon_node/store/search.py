"""Finds cases by what a person types."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, false, func, or_, select

from retigon_node.store.sql import search_key, starts_with
from retigon_node.store.tables.chart import cases, identities, visits

RARE = 2000
_COLUMNS = (identities.c.id_search, visits.c.accession_search, identities.c.name_search)


def case_number(text: str) -> int:
    """Of `#12`; 0 for anything else."""
    return int(text[1:]) if text[:1] == "#" and text[1:].isdecimal() and len(text) < 16 else 0


def text_matches(text: str, case_id: ColumnElement[int]) -> ColumnElement[bool]:
    """The start of a patient's ID or name or of an accession number, or # and a case number.

    The query must join `visits` and `identities`.
    """
    if number := case_number(text):
        return case_id == number
    return or_(*(starts_with(column, key) for column in _COLUMNS)) if (key := search_key(text)) else false()


def _is_rare(db: Connection, outcome: str) -> bool:
    first = select(cases.c.id).where(cases.c.outcome == outcome).order_by(cases.c.id).limit(RARE).subquery()
    return db.execute(select(func.count()).select_from(first)).scalar_one() < RARE


def by_name(db: Connection, text: str, outcome: str | None, limit: int, offset: int) -> Sequence[int]:
    """In the order of the indexes, so that a search for one letter costs no more than a page."""
    named = select(cases.c.id).join_from(identities, visits).join(cases)
    if not search_key(text) or case_number(text):
        query = named.where(cases.c.id == case_number(text)) if case_number(text) else named
        query = query.where(cases.c.outcome == outcome) if outcome else query
        return db.scalars(query.order_by(cases.c.id.desc()).limit(limit).offset(offset)).all()
    found: dict[int, None] = {}
    rare = outcome and _is_rare(db, outcome)
    for column in _COLUMNS:
        # Adding "" keeps the planner off an index, so that it starts from the side with fewer rows.
        name, result = (column + "", cases.c.outcome) if rare else (column, cases.c.outcome + "")
        query = named.where(starts_with(name, search_key(text)))
        if outcome:
            query = query.where(result == outcome)
        found |= dict.fromkeys(db.scalars(query.order_by(name).limit(offset + limit)))
    return list(found)[offset : offset + limit]

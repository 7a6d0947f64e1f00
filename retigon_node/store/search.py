"""Finds cases by what a person types: the start of an ID or accession number, or parts of a name."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, false, func, insert, or_, select

from retigon_node.chart.standing import Place
from retigon_node.store import names
from retigon_node.store.sql import insert_new, search_key, starts_with
from retigon_node.store.tables.chart import cases, identities, visits
from retigon_node.store.tables.desk import further_accessions, name_words

RARE = 2000
COUNTED = 20_000
"""How far an index's entries are counted, to tell which of a search's conditions is the rarest."""

_NEW_WORD = insert(name_words)
_alias = identities.alias("alias")
"""Any identity of a visit's patient: they are found under every name and ID that they have had."""
_SAME_PATIENT = _alias.c.owner_id == identities.c.owner_id
_BLIND = (
    cases.c.audit & cases.c.decision_id.is_(None) & ~cases.c.reviewed_elsewhere
    & (cases.c.place + "").in_([Place.CHART, Place.HELD])
)  # fmt: skip


def index_name(db: Connection, identity_id: int, name: str) -> None:
    if rows := [{"identity_id": identity_id, "word": word} for word in names.words(name)]:
        db.execute(_NEW_WORD, rows)


def index_accession(db: Connection, visit_id: int, key: str) -> None:
    db.execute(
        insert_new(db.dialect.name, further_accessions), {"visit_id": visit_id, "accession_search": key}
    )


def case_number(text: str) -> int:
    """Of `#12`; 0 for anything else."""
    return int(text[1:]) if text[:1] == "#" and text[1:].isdecimal() and len(text) < 16 else 0


def _has_words(identity_id: ColumnElement[int], terms: Sequence[str]) -> list[ColumnElement[bool]]:
    def has(term: str) -> ColumnElement[bool]:
        own = name_words.alias()
        return select(own).where(own.c.identity_id == identity_id, starts_with(own.c.word, term)).exists()

    return [has(term) for term in terms]


def text_matches(text: str, case_id: ColumnElement[int]) -> ColumnElement[bool]:
    """To narrow a list that is short already. The query must join `visits` and `identities`."""
    if number := case_number(text):
        return case_id == number
    if not (key := search_key(text)):
        return false()
    further = select(further_accessions.c.visit_id).where(
        starts_with(further_accessions.c.accession_search, key)
    )
    matches = [starts_with(visits.c.accession_search + "", key), visits.c.id.in_(further)]
    patients = select(_alias.c.id).where(_SAME_PATIENT).correlate(identities)
    matches.append(patients.where(starts_with(_alias.c.id_search + "", key)).exists())
    if terms := names.terms(text):
        matches.append(patients.where(*_has_words(_alias.c.id, terms)).exists())
    return or_(*matches)


def _count(db: Connection, query: Select[Any], most: int) -> int:
    return db.execute(select(func.count()).select_from(query.limit(most).subquery())).scalar_one()


def _rarest_first(db: Connection, terms: list[str]) -> list[str]:
    def commonness(term: str) -> tuple[int, int]:
        named = select(name_words.c.word).where(starts_with(name_words.c.word, term))
        return _count(db, named.order_by(name_words.c.word), COUNTED), -len(term)

    return sorted(terms, key=commonness) if len(terms) > 1 else terms


def _by_each_index(db: Connection, text: str) -> Iterator[Select[Any]]:
    """Each in the order of its index, so that a search for one letter costs no more than a page."""
    key, found = search_key(text), select(cases.c.id)

    def starting(query: Select[Any], column: ColumnElement[str], start: str) -> Select[Any]:
        return query.where(starts_with(column, start)).order_by(column)

    of_patient = found.join_from(_alias, identities, _SAME_PATIENT).join_from(identities, visits).join(cases)
    yield starting(of_patient, _alias.c.id_search, key)
    yield starting(found.join_from(visits, cases), visits.c.accession_search, key)
    further = found.join_from(further_accessions, cases, cases.c.visit_id == further_accessions.c.visit_id)
    yield starting(further, further_accessions.c.accession_search, key)
    if terms := _rarest_first(db, names.terms(text)):
        named = of_patient.join(name_words, name_words.c.identity_id == _alias.c.id)
        yield starting(
            named.where(*_has_words(name_words.c.identity_id, terms[1:])), name_words.c.word, terms[0]
        )


def narrowing(db: Connection, text: str, case_id: ColumnElement[int]) -> ColumnElement[bool]:
    """As `text_matches`, but from the indexes if few cases match, so that a long list costs no more."""
    if search_key(text) and not case_number(text):
        found = [number for query in _by_each_index(db, text) for number in db.scalars(query.limit(RARE))]
        if len(found) < RARE:
            return case_id.in_(found)
    return text_matches(text, case_id)


def _outcome_is_rarer(db: Connection, text: str, outcome: str) -> bool:
    """Whether its cases are the shorter way to a page. Only indexes are read to tell."""
    number = _count(db, select(cases.c.id).where(cases.c.outcome == outcome), COUNTED)
    if number < RARE:
        return True
    if number == COUNTED or len(terms := names.terms(text)) > 1:
        return False
    starts = [(column, search_key(text)) for column in (identities.c.id_search, visits.c.accession_search)]
    starts += [(name_words.c.word, term) for term in terms]
    return any(
        _count(db, select(column).where(starts_with(column, start)), number) == number
        for column, start in starts
    )


def by_name(db: Connection, text: str, outcome: str | None, limit: int, offset: int) -> Sequence[int]:
    """A page of case numbers. An outcome finds no case whose result is still hidden for audit."""
    if text and not search_key(text):
        return []
    if not text or case_number(text) or (outcome and _outcome_is_rarer(db, text, outcome)):
        query = select(cases.c.id).join_from(cases, visits).join(identities)
        if text:
            query = query.where(text_matches(text, cases.c.id))
        if outcome:
            query = query.where(cases.c.outcome == outcome, ~_BLIND)
        return db.scalars(query.order_by(cases.c.id.desc()).limit(limit).offset(offset)).all()
    found: dict[int, None] = {}
    for query in _by_each_index(db, text):
        # Adding "" keeps the planner off the outcome's index, which is the side with more rows.
        narrowed = query.where(cases.c.outcome + "" == outcome, ~_BLIND) if outcome else query
        asked = offset + limit
        while len(found) < offset + limit:
            rows = db.scalars(narrowed.limit(asked)).all()
            found |= dict.fromkeys(rows)
            if len(rows) < asked:
                break
            asked *= 2  # A case can match more than once, so a page of rows may not fill the page.
    return list(found)[offset : offset + limit]

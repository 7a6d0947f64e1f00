"""Reads a visit's facts, for `standing`."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache

from pydantic import TypeAdapter
from sqlalchemy import BindParameter, Connection, Executable, Text, bindparam, cast, select

from retigon_node.chart.facts import Case, CaseState, Handling, Step, Visit
from retigon_node.chart.standing import GRADABLE, Photograph, Place, Standing, standing
from retigon_node.errors import NotFoundError
from retigon_node.findings import Finding, Outcome
from retigon_node.headers import Header, Identity
from retigon_node.records import Decision, Stored
from retigon_node.store.sql import AnyRow
from retigon_node.store.tables.chart import (
    analyses,
    cases,
    decisions,
    handlings,
    identities,
    instances,
    referral_steps,
    visits,
)

PAGE = 500
HEADER, FINDING, IDENTITY = TypeAdapter(Header), TypeAdapter(Finding), TypeAdapter(Identity)
NOBODY = Identity(patient_id="")

# A visit is read again for each of its photographs, and parsing is most of the cost.
_header = lru_cache(512)(HEADER.validate_json)
_finding = lru_cache(512)(FINDING.validate_json)

current = identities.alias("current")
"""With `WITH_CURRENT`, the identity that a visit's patient has now."""
WITH_CURRENT = (current.c.origin_id == identities.c.owner_id) & current.c.is_current

_IDS: BindParameter[Sequence[int]] = bindparam("ids", expanding=True)
_CASES = (
    select(
        *cases.c["id", "visit_id", "frame", "eye_key", "state", "error", "received_at", "analysis_id"],
        *cases.c["decision_id", "withdrawal_id", "silent", "released", "confirmed", "orphaned", "warning"],
        *cases.c["audit", "reviewed_elsewhere", "picture_id", "family_id", "recognised_at"],
        *instances.c["path", "sha256", "sender"],
        visits.c.identity_id,
        (cases.c.received_at > visits.c.withdrawn_at).label("after_withdrawal"),
        identities.c.owner_id,
        cases.c.cells.is_not(None).label("has_pixels"),
        cast(instances.c.header, Text).label("header"),
        cast(analyses.c.finding, Text).label("finding"),
        select(handlings.c.id).where(handlings.c.case_id == cases.c.id).exists().label("is_handled"),
    )
    .join_from(cases, instances)
    .join(visits, visits.c.id == cases.c.visit_id)
    .outerjoin(identities, identities.c.id == visits.c.identity_id)
    .outerjoin(analyses, analyses.c.id == cases.c.analysis_id)
)
_BY_ID = _CASES.where(cases.c.id.in_(_IDS))
_OF_VISITS = _CASES.where(cases.c.visit_id.in_(_IDS))
_OF_FAMILIES = _CASES.where(cases.c.family_id.in_(_IDS), cases.c.family_id.is_not(None))
_DECISIONS = select(decisions).where(decisions.c.id.in_(_IDS))
_HANDLINGS = (
    select(handlings, referral_steps.c.step).join(referral_steps).where(handlings.c.case_id.in_(_IDS))
)
_VISITS = (
    select(*visits.c["id", "study_date", "withdrawn_at", "forgotten"], identities.c.owner_id)
    .add_columns(current.c.id.label("current_id"), current.c.fields)
    .outerjoin_from(visits, identities, identities.c.id == visits.c.identity_id)
    .outerjoin(current, WITH_CURRENT)
    .where(visits.c.id.in_(_IDS))
)
_SAME_DAY = (
    select(cases.c.visit_id, cases.c.eye_key)
    .join_from(identities, visits, identities.c.id == visits.c.identity_id)
    .join(cases, cases.c.visit_id == visits.c.id)
    .where(identities.c.owner_id == bindparam("patient"), visits.c.id != bindparam("visit"))
    # Adding "" keeps the planner off the indexes that span all patients.
    .where(visits.c.study_date + "" == bindparam("day"), cases.c.place + "" == Place.CHART)
    .where((cases.c.outcome + "").in_(bindparam("outcomes", expanding=True)))
    .distinct()
)


def _rows(db: Connection, query: Executable, ids: Collection[int | None]) -> list[AnyRow]:
    wanted = sorted(filter(None, set(ids)))
    pages = (wanted[start : start + PAGE] for start in range(0, len(wanted), PAGE))
    return [row for page in pages for row in db.execute(query, {"ids": page})]


def decision_of(row: AnyRow) -> Decision:
    return Decision(
        id=row.id,
        verdict=Outcome(row.verdict) if row.verdict else None,
        signer=row.signer,
        comment=row.comment,
        signed_at=row.signed_at,
        urgent=row.urgent,
        other_finding=row.other_finding,
        selection=row.selection,
    )


def _cases(db: Connection, rows: Sequence[AnyRow]) -> list[Case]:
    cited = [decision_id for row in rows for decision_id in (row.decision_id, row.withdrawal_id)]
    decided = {row.id: decision_of(row) for row in _rows(db, _DECISIONS, cited)}
    handled = defaultdict(list)
    for row in _rows(db, _HANDLINGS, [row.id for row in rows if row.is_handled]):
        handled[row.case_id].append(Handling(row.step_id, Step(row.step), row.decision_id))
    return [
        Case(
            id=row.id,
            visit_id=row.visit_id,
            patient=row.owner_id or 0,
            identity=row.identity_id or 0,
            header=_header(row.header),
            eye_key=row.eye_key,
            frame=row.frame,
            state=CaseState(row.state),
            error=row.error,
            sender=row.sender,
            received_at=row.received_at,
            file=Stored(row.path, row.sha256) if row.path else None,
            has_pixels=row.has_pixels,
            finding=_finding(row.finding) if row.finding else None,
            analysis_id=row.analysis_id,
            signature=decided.get(row.decision_id),
            withdrawal=decided.get(row.withdrawal_id),
            silent=row.silent,
            released=row.released,
            confirmed=row.confirmed,
            warning=row.warning,
            after_withdrawal=bool(row.after_withdrawal),
            orphaned=row.orphaned,
            audit=row.audit,
            reviewed_elsewhere=row.reviewed_elsewhere,
            picture=row.picture_id,
            recognised_at=row.recognised_at,
            handlings=tuple(sorted(handled[row.id])),
        )
        for row in sorted(rows, key=lambda row: row.id)
    ]


def cases_by_id(db: Connection, ids: Collection[int]) -> list[Case]:
    return _cases(db, _rows(db, _BY_ID, ids))


def get_case(db: Connection, case_id: int) -> Case:
    if not 0 < case_id < 2**63 or not (found := cases_by_id(db, [case_id])):
        raise NotFoundError(f"There is no case {case_id}.")
    return found[0]


def same_day(
    db: Connection, patient: int, visit_id: int, day: str, outcomes: Collection[Outcome]
) -> list[tuple[int, str]]:
    """The visit and eye of each result with such an outcome, in the patient's other visits that day."""
    wanted = {"patient": patient, "visit": visit_id, "day": day, "outcomes": list(outcomes)}
    return [(row.visit_id, row.eye_key) for row in db.execute(_SAME_DAY, wanted)] if day else []


def _visit(db: Connection, row: AnyRow, own: Sequence[Case], relatives: Sequence[Case]) -> Visit:
    ungradable = any(case.finding and case.finding.outcome is Outcome.UNGRADABLE for case in own)
    retakes = same_day(db, row.owner_id, row.id, row.study_date, GRADABLE) if ungradable else []
    return Visit(
        id=row.id,
        patient=row.owner_id or 0,
        identity=IDENTITY.validate_python(row.fields) if row.fields else NOBODY,
        identity_id=row.current_id or 0,
        cases=tuple(own),
        relatives=tuple(relatives),
        retaken=frozenset(eye_key for _, eye_key in retakes),
        withdrawn_at=row.withdrawn_at,
        forgotten=bool(row.forgotten),
    )


def standings(db: Connection, visit_ids: Collection[int]) -> dict[int, Standing]:
    """In a few queries, however many visits there are."""
    rows = {row.id: row for row in _rows(db, _OF_VISITS, visit_ids)}
    rows |= {row.id: row for row in _rows(db, _OF_FAMILIES, [row.family_id for row in rows.values()])}
    of_visit, of_family = defaultdict(list), defaultdict(list)
    for case in _cases(db, list(rows.values())):
        of_visit[case.visit_id].append(case)
        of_family[rows[case.id].family_id].append(case)
    found = {}
    for row in _rows(db, _VISITS, visit_ids):
        families = {rows[case.id].family_id for case in of_visit[row.id]} - {None}
        relatives = [case for family in families for case in of_family[family] if case.visit_id != row.id]
        found[row.id] = standing(_visit(db, row, of_visit[row.id], relatives))
    return found


def standing_of(db: Connection, visit_id: int) -> Standing:
    return standings(db, [visit_id])[visit_id]


def standing_of_case(db: Connection, case_id: int) -> tuple[Standing, Photograph]:
    """Raises `NotFoundError`."""
    found = standing_of(db, get_case(db, case_id).visit_id)
    return found, found.photograph(case_id)


def visits_of(db: Connection, case_ids: Collection[int]) -> dict[int, int]:
    """By case."""
    query = select(cases.c.id, cases.c.visit_id).where(cases.c.id.in_(_IDS))
    return {row.id: row.visit_id for row in _rows(db, query, case_ids)}


def cases_of(db: Connection, visit_ids: Collection[int]) -> list[int]:
    return [row.id for row in _rows(db, select(cases.c.id).where(cases.c.visit_id.in_(_IDS)), visit_ids)]


def photographs(db: Connection, case_ids: Sequence[int]) -> Iterator[tuple[Standing, Photograph]]:
    """In the order given, reading a page at a time."""
    for start in range(0, len(case_ids), PAGE):
        page = case_ids[start : start + PAGE]
        visit_of = visits_of(db, page)
        found = standings(db, visit_of.values())
        by_case = {one.case.id: (visit, one) for visit in found.values() for one in visit.photographs}
        yield from (by_case[case_id] for case_id in page)

"""Reads the worklist and the referral list, and keeps who is reviewing what. `derived` fills the lists."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Select, Table, case, func, select, tuple_, update

from retigon_node.chart.facts import Step
from retigon_node.chart.standing import Reason
from retigon_node.findings import Eye
from retigon_node.headers import Identity
from retigon_node.store.facts import IDENTITY, NOBODY, WITH_CURRENT, current
from retigon_node.store.search import text_matches
from retigon_node.store.sql import NOW, AnyRow
from retigon_node.store.tables.chart import cases, identities, instances, referrals, reviews, visits


@dataclass(frozen=True, kw_only=True)
class Entry:
    """An eye on a list."""

    id: int
    visit_id: int
    case_id: int
    eye_key: str
    eye: Eye
    patient: int
    identity: Identity
    """The patient's current one."""
    study_uid: str
    study_date: str
    opened_at: float
    closed_at: float | None
    waited: float


@dataclass(frozen=True, kw_only=True)
class Item(Entry):
    uid: str
    reason: Reason
    urgency: int
    high_myopia: bool | None
    claimant: str | None
    step: dict[str, Any] | None
    """The transaction and performed attributes of a UPS claim."""
    closure: str | None


@dataclass(frozen=True, kw_only=True)
class Referred(Entry):
    step: Step
    signed: bool
    urgent: bool
    overruled: bool


def _entries(table: Table) -> Select[Any]:
    return (
        select(table, (NOW - table.c.opened_at).label("waited"), cases.c.eye, identities.c.owner_id)
        .add_columns(current.c.fields, *visits.c["study_uid", "study_date"])
        .join_from(table, visits, visits.c.id == table.c.visit_id)
        .join(cases, cases.c.id == table.c.case_id)
        .outerjoin(identities, identities.c.id == visits.c.identity_id)
        .outerjoin(current, WITH_CURRENT)
    )


def _entry(row: AnyRow) -> dict[str, Any]:
    plain = (
        "id",
        "visit_id",
        "case_id",
        "eye_key",
        "study_uid",
        "study_date",
        "opened_at",
        "closed_at",
        "waited",
    )
    identity = IDENTITY.validate_python(row.fields) if row.fields else NOBODY
    return {name: getattr(row, name) for name in plain} | {
        "eye": Eye(row.eye),
        "patient": row.owner_id or 0,
        "identity": identity,
    }


_OPEN = reviews.c.closed_at.is_(None)
_CLAIMANT = case((reviews.c.claim_until > NOW, reviews.c.claimant))
_MYOPIA = select(instances.c.header["high_myopia"].as_boolean()).where(instances.c.id == cases.c.instance_id)
ITEMS = _entries(reviews).add_columns(
    _CLAIMANT.label("holder"), _MYOPIA.scalar_subquery().label("high_myopia")
)


def items(db: Connection, query: Select[Any]) -> list[Item]:
    """`query` is `ITEMS`, narrowed."""
    return [
        Item(
            **_entry(row),
            uid=row.uid,
            reason=Reason(row.reason),
            urgency=row.urgency,
            high_myopia=row.high_myopia,
            claimant=row.holder,
            step=row.step,
            closure=row.closure,
        )
        for row in db.execute(query)
    ]


def eye_item(db: Connection, visit_id: int, eye_key: str) -> Item | None:
    return next(
        iter(items(db, ITEMS.where(reviews.c.visit_id == visit_id, reviews.c.eye_key == eye_key, _OPEN))),
        None,
    )


def item_by_uid(db: Connection, uid: str) -> Item | None:
    return next(iter(items(db, ITEMS.where(reviews.c.uid == uid))), None)


def change_item(db: Connection, item_id: int, **values: Any) -> None:
    db.execute(update(reviews).where(reviews.c.id == item_id).values(values))


def set_claim(db: Connection, item_id: int, claimant: str | None, seconds: float, step: Any = None) -> None:
    change_item(db, item_id, claimant=claimant, claim_until=NOW + seconds, step=step)


def close_item(db: Connection, item_id: int, closure: str) -> None:
    change_item(db, item_id, closed_at=NOW, closure=closure)


def _open_ids(text: str, reason: str, eye: str) -> Select[Any]:
    """Joins only what the filters need, so that skipping to a late page is cheap."""
    query = select(reviews.c.id).where(_OPEN)
    if text:
        query = query.join_from(reviews, visits).join(identities).where(text_matches(text, reviews.c.case_id))
    if reason:
        query = query.where(reviews.c.reason == reason)
    return query.join_from(reviews, cases).where(cases.c.eye == eye) if eye else query


def worklist(
    db: Connection, *, text: str = "", reason: str = "", eye: str = "", limit: int | None, offset: int = 0
) -> list[Item]:
    order = reviews.c["urgency", "id"]
    shown = _open_ids(text, reason, eye).order_by(*order).limit(limit).offset(offset).subquery()
    return items(db, ITEMS.join(shown, shown.c.id == reviews.c.id).order_by(*order))


def waiting(db: Connection) -> int:
    return db.execute(select(func.count()).select_from(reviews).where(_OPEN)).scalar_one()


def next_free(db: Connection, actor: str, after: tuple[int, int] | None) -> Item | None:
    """The most urgent item that nobody else holds, optionally past a given urgency and id."""
    query = ITEMS.where(_OPEN, func.coalesce(_CLAIMANT, actor) == actor)
    if after:
        query = query.where(tuple_(reviews.c.urgency, reviews.c.id) > after)
    return next(iter(items(db, query.order_by(reviews.c.urgency, reviews.c.id).limit(1))), None)


def referral_list(db: Connection, *, limit: int, offset: int = 0) -> list[Referred]:
    """The eyes for which nobody has yet done anything."""
    query = _entries(referrals).where(referrals.c.closed_at.is_(None)).order_by(referrals.c.id)
    return [
        Referred(
            **_entry(row), step=Step(row.step), signed=row.signed, urgent=row.urgent, overruled=row.overruled
        )
        for row in db.execute(query.limit(limit).offset(offset))
    ]

"""Reads the worklist and the referral list, and keeps who is reviewing what. `derived` fills the lists."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Select, Table, case, func, select, text, tuple_, update

from retigon_node.chart.facts import Step
from retigon_node.chart.standing import Reason
from retigon_node.findings import Eye
from retigon_node.headers import Identity
from retigon_node.store.facts import IDENTITY, NOBODY, WITH_CURRENT, current
from retigon_node.store.search import narrowing
from retigon_node.store.sql import NOW, AnyRow
from retigon_node.store.tables.chart import cases, identities, instances, referrals, reviews, visits

AUDIT_URGENCY = list(Reason).index(Reason.UNCERTAIN)
"""On the pages every audited eye ranks with the uncertain ones, which some of them are."""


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
    is_blind: bool
    """Drawn for audit: the pages must not tell its true reason, by word or by place."""

    @property
    def shown_reason(self) -> Reason:
        return Reason.AUDIT if self.is_blind else self.reason

    @property
    def position(self) -> tuple[int, int]:
        """Its place on the worklist page."""
        return AUDIT_URGENCY if self.is_blind else self.urgency, self.id


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """A filter of the worklist page."""

    text: str = ""
    reason: str = ""
    eye: str = ""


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
_AUDITED = select(cases.c.id).where(text("audit")).correlate(None)  # Spelt as its index is.
_BLIND = reviews.c.case_id.in_(_AUDITED) & (reviews.c.reason != Reason.HOLD)
_POSITION = (case((_BLIND, AUDIT_URGENCY), else_=reviews.c.urgency), reviews.c.id)
ITEMS = _entries(reviews).add_columns(
    (cases.c.audit & (reviews.c.reason != Reason.HOLD)).label("is_blind"),
    _CLAIMANT.label("holder"),
    _MYOPIA.scalar_subquery().label("high_myopia"),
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
            is_blind=row.is_blind,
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


def release_claims(db: Connection, claimant: str, *, but: int = 0) -> Sequence[int]:
    """Free every item that they hold, except that one. Returns the items' cases."""
    theirs = update(reviews).where(_OPEN, reviews.c.claimant == claimant, reviews.c.id != but)
    return db.scalars(theirs.values(claimant=None, step=None).returning(reviews.c.case_id)).all()


def worklist(db: Connection, *, limit: int | None, offset: int = 0) -> list[Item]:
    """By true reason, for the commands and UPS."""
    return items(db, ITEMS.where(_OPEN).order_by(*reviews.c["urgency", "id"]).limit(limit).offset(offset))


def _open_ids(db: Connection, wanted: Wanted) -> Select[Any]:
    """In the pages' order. It joins only what the filters need."""
    query = select(reviews.c.id).where(_OPEN).order_by(*_POSITION)
    if wanted.text:
        query = query.join_from(reviews, visits).join(identities)
        query = query.where(narrowing(db, wanted.text, reviews.c.case_id))
    if wanted.reason:
        query = query.where(case((_BLIND, Reason.AUDIT), else_=reviews.c.reason) == wanted.reason)
    if wanted.eye == Eye.UNKNOWN:
        return query.where(reviews.c.eye_key.not_in([Eye.RIGHT, Eye.LEFT]))
    return query.where(reviews.c.eye_key == wanted.eye) if wanted.eye else query


def matching(db: Connection, wanted: Wanted) -> Sequence[int]:
    return db.scalars(_open_ids(db, wanted)).all()


def by_id(db: Connection, item_ids: Sequence[int]) -> list[Item]:
    return sorted(items(db, ITEMS.where(reviews.c.id.in_(item_ids))), key=lambda item: item.position)


def next_free(db: Connection, actor: str, wanted: Wanted, after: tuple[int, int] | None) -> Item | None:
    """The first match that nobody else holds, optionally past an item's position."""
    ids = _open_ids(db, wanted).where(func.coalesce(_CLAIMANT, actor) == actor)
    first = db.scalars((ids.where(tuple_(*_POSITION) > after) if after else ids).limit(1)).all()
    return next(iter(by_id(db, first)), None)


def referral_list(db: Connection, *, limit: int, offset: int = 0) -> list[Referred]:
    """The eyes for which nobody has yet done anything."""
    query = _entries(referrals).where(referrals.c.closed_at.is_(None)).order_by(referrals.c.id)
    return [
        Referred(
            **_entry(row), step=Step(row.step), signed=row.signed, urgent=row.urgent, overruled=row.overruled
        )
        for row in db.execute(query.limit(limit).offset(offset))
    ]

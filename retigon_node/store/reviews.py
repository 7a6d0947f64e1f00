"""The rows of the review worklist and the referral list. Their rules are in `review`."""

import uuid
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    bindparam,
    case,
    func,
    insert,
    select,
    tuple_,
    update,
)

from retigon_node.store.search import text_matches
from retigon_node.store.sql import NOW, AnyRow
from retigon_node.store.tables.chart import cases, instances, referrals, reviews, visits

_OPEN = reviews.c.closed_at.is_(None)
_CLAIMANT = case((reviews.c.claim_until > NOW, reviews.c.claimant))
_PATIENT = visits.c["patient_id", "issuer", "patient_name", "birth_date", "study_uid", "study_date"]
_ITEMS: Select[Any] = (
    select(
        *reviews.c["id", "visit_id", "case_id", "eye_key", "uid", "reason", "urgency", "opened_at"],
        *reviews.c["step", "closed_at", "closure"],
        (NOW - reviews.c.opened_at).label("waited"),
        _CLAIMANT.label("claimant"),
        cases.c.eye,
        *_PATIENT,
    )
    .join_from(reviews, visits)
    .join(cases, cases.c.id == reviews.c.case_id)
)


def _of_eye(table: Any) -> ColumnElement[bool]:
    return (table.c.visit_id == bindparam("visit")) & (table.c.eye_key == bindparam("key"))  # type: ignore[no-any-return]


_EYE_CASES = (
    select(*cases.c["id", "outcome", "decision_id", "reviewed_elsewhere", "audit"])
    .where(_of_eye(cases), ~cases.c.silent, cases.c.outcome.is_not(None))
    .order_by(cases.c.id)
)
_EYE_ITEM = _ITEMS.where(_of_eye(reviews), _OPEN)
_EYE_REFERRALS = select(referrals).where(_of_eye(referrals))


def eye_cases(db: Connection, visit_id: int, eye_key: str) -> Sequence[AnyRow]:
    return db.execute(_EYE_CASES, {"visit": visit_id, "key": eye_key}).all()


def eye_item(db: Connection, visit_id: int, eye_key: str) -> AnyRow | None:
    return db.execute(_EYE_ITEM, {"visit": visit_id, "key": eye_key}).first()


def item_by_uid(db: Connection, uid: str) -> AnyRow | None:
    return db.execute(_ITEMS.where(reviews.c.uid == uid)).first()


def open_item(db: Connection, visit_id: int, eye_key: str, **values: Any) -> None:
    new = {"visit_id": visit_id, "eye_key": eye_key, "uid": f"2.25.{uuid.uuid4().int}", "opened_at": NOW}
    db.execute(insert(reviews).values(new | values))


def change_item(db: Connection, item_id: int, **values: Any) -> None:
    db.execute(update(reviews).where(reviews.c.id == item_id).values(values))


def set_claim(db: Connection, item_id: int, claimant: str | None, seconds: float, step: Any = None) -> None:
    change_item(db, item_id, claimant=claimant, claim_until=NOW + seconds, step=step)


def close_item(db: Connection, item_id: int, closure: str) -> None:
    change_item(db, item_id, closed_at=NOW, closure=closure)


def mark_reviewed_elsewhere(db: Connection, case_ids: Collection[int]) -> None:
    db.execute(update(cases).where(cases.c.id.in_(case_ids)).values(reviewed_elsewhere=True))


def _open_ids(text: str, reason: str, eye: str) -> Select[Any]:
    """Joins only what the filters need, so that skipping to a late page is cheap."""
    query = select(reviews.c.id).where(_OPEN)
    if text:
        query = query.join_from(reviews, visits).where(text_matches(text, reviews.c.case_id))
    if reason:
        query = query.where(reviews.c.reason == reason)
    return query.join_from(reviews, cases).where(cases.c.eye == eye) if eye else query


def worklist(
    db: Connection, *, text: str = "", reason: str = "", eye: str = "", limit: int | None, offset: int = 0
) -> Sequence[AnyRow]:
    of_case = select(instances.c.header["high_myopia"].as_boolean()).where(
        instances.c.id == cases.c.instance_id
    )
    order = reviews.c["urgency", "id"]
    shown = _open_ids(text, reason, eye).order_by(*order).limit(limit).offset(offset).subquery()
    query = _ITEMS.join(shown, shown.c.id == reviews.c.id).order_by(*order)
    return db.execute(query.add_columns(of_case.scalar_subquery().label("high_myopia"))).all()


def waiting(db: Connection) -> int:
    return db.execute(select(func.count()).select_from(reviews).where(_OPEN)).scalar_one()


def next_free(db: Connection, actor: str, after: tuple[int, int] | None) -> AnyRow | None:
    """The most urgent item that nobody else holds, optionally past a given urgency and id."""
    query = _ITEMS.where(_OPEN, func.coalesce(_CLAIMANT, actor) == actor)
    if after:
        query = query.where(tuple_(reviews.c.urgency, reviews.c.id) > after)
    return db.execute(query.order_by(reviews.c.urgency, reviews.c.id).limit(1)).first()


def eye_referrals(db: Connection, visit_id: int, eye_key: str) -> Sequence[AnyRow]:
    return db.execute(_EYE_REFERRALS, {"visit": visit_id, "key": eye_key}).all()


def open_referral(db: Connection, visit_id: int, eye_key: str, case_id: int) -> None:
    db.execute(insert(referrals).values(visit_id=visit_id, eye_key=eye_key, case_id=case_id, opened_at=NOW))


def change_referral(db: Connection, referral_id: int, *, closed: bool, **values: Any) -> None:
    """One closed with no action lapsed, because the eye is no longer suspected."""
    db.execute(
        update(referrals)
        .where(referrals.c.id == referral_id)
        .values(closed_at=NOW if closed else None, **values)
    )


def referral_list(db: Connection, *, limit: int, offset: int = 0) -> Sequence[AnyRow]:
    query = (
        select(referrals.c.case_id, (NOW - referrals.c.opened_at).label("waited"), cases.c.eye, *_PATIENT)
        .add_columns(cases.c.decision_id.is_not(None).label("signed"))
        .join_from(referrals, visits)
        .join(cases, cases.c.id == referrals.c.case_id)
        .where(referrals.c.closed_at.is_(None))
    )
    return db.execute(query.order_by(referrals.c.id).limit(limit).offset(offset)).all()

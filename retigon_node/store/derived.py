"""Keeps the worklist, the referral list and the searchable columns as `standing` has them."""

import uuid

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from retigon_node.chart.standing import EyeStanding, Photograph, Place, Reason, Standing
from retigon_node.store import history, reviews
from retigon_node.store.sql import NOW, AnyRow
from retigon_node.store.tables import chart
from retigon_node.store.tables.chart import cases, referrals

_OF_VISIT = select(*cases.c["id", "place", "outcome", "flag"]).where(cases.c.visit_id == bindparam("visit"))
_SET = update(cases).where(cases.c.id == bindparam("case"))
_ITEMS = select(*chart.reviews.c["id", "eye_key", "case_id", "reason", "closed_at"]).where(
    chart.reviews.c.visit_id == bindparam("visit")
)
_REFERRALS = select(referrals).where(referrals.c.visit_id == bindparam("visit"))

Columns = tuple[str, str | None, str | None]
"""A case's place, outcome and flag."""


def searchable_outcome(photograph: Photograph) -> str | None:
    return photograph.place if photograph.place is Place.WITHDRAWN else photograph.result.outcome


def stored(db: Connection, visit_id: int) -> dict[int, Columns]:
    return {row.id: (row.place, row.outcome, row.flag) for row in db.execute(_OF_VISIT, {"visit": visit_id})}


def _update_review(db: Connection, visit_id: int, eye: EyeStanding, item: AnyRow | None, actor: str) -> None:
    if not (need := eye.review):
        if item:
            reviews.close_item(db, item.id, "no longer needed")
            history.record(db, [item.case_id], actor, "review closed", "no longer needed")
        return
    values = {"reason": need.reason, "urgency": list(Reason).index(need.reason), "case_id": need.case_id}
    if not item:
        new = {"visit_id": visit_id, "eye_key": eye.key, "uid": f"2.25.{uuid.uuid4().int}", "opened_at": NOW}
        db.execute(insert(chart.reviews).values(new | values))
        history.record(db, [need.case_id], actor, "review opened", need.reason)
    elif (item.reason, item.case_id) != (need.reason, need.case_id):
        reviews.change_item(db, item.id, **values)


def _update_referral(
    db: Connection, standing: Standing, eye: EyeStanding, row: AnyRow | None, actor: str
) -> None:
    if not (referral := eye.referral):
        if row:
            db.execute(delete(referrals).where(referrals.c.id == row.id))
            history.record(db, [row.case_id], actor, "referral lapsed")
        return
    signed = standing.photograph(referral.case_id).signature is not None
    values = vars(referral) | {"signed": signed, "patient_id": standing.visit.patient}
    if row and values == {name: getattr(row, name) for name in values}:
        return
    was_open = row is not None and row.closed_at is None
    if referral.is_open and not was_open:
        values |= {"opened_at": NOW, "closed_at": None}
        history.record(db, [referral.case_id], actor, "referral opened")
    elif not referral.is_open and (was_open or not row):
        values |= {"closed_at": NOW}
    if row:
        db.execute(update(referrals).where(referrals.c.id == row.id).values(values))
    else:
        db.execute(
            insert(referrals).values(
                {"visit_id": standing.visit.id, "eye_key": eye.key, "opened_at": NOW} | values
            )
        )


def update_visit(db: Connection, standing: Standing, before: dict[int, Columns], actor: str) -> bool:
    """`before` is what `stored` gave. Only what differs is written. True if any case differed."""
    visit, differed = {"visit": standing.visit.id}, False
    for photograph in standing.photographs:
        case_id, place, flag = photograph.case.id, photograph.place, photograph.flag
        if (now := (place, searchable_outcome(photograph), flag)) != before[case_id]:
            db.execute(_SET, {"case": case_id, "place": place, "outcome": now[1], "flag": flag})
            differed = True
        if flag and flag != before[case_id][2]:
            history.record(db, [case_id], actor, "held" if photograph.hold else "flagged", flag)
        if photograph.replaced_by and place != before[case_id][0]:
            history.record(db, [case_id], actor, "replaced", f"by case {photograph.replaced_by.id}")
    items = {row.eye_key: row for row in db.execute(_ITEMS, visit) if row.closed_at is None}
    referred = {row.eye_key: row for row in db.execute(_REFERRALS, visit)}
    for eye in standing.eyes:
        _update_review(db, standing.visit.id, eye, items.get(eye.key), actor)
        _update_referral(db, standing, eye, referred.get(eye.key), actor)
    return differed

"""Finds and links the cases that repeat a picture or a UID. What follows from a link is in `chart.copies`."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, bindparam, false, func, select, union_all, update

from retigon_node.store.sql import NOW
from retigon_node.store.tables.chart import cases, instances

MAX_LINKS = 32
"""The earliest are enough: each later copy is already linked to them."""
MAX_CANDIDATES = 2000


def _earlier(same: str) -> ColumnElement[bool]:
    """The cases of the first instances with this column's value."""
    first = select(instances.c.id).where(
        instances.c[same] == bindparam(same), instances.c.id != bindparam("new")
    )
    return cases.c.instance_id.in_(first.order_by(instances.c.id).limit(MAX_LINKS).scalar_subquery())


_SAME_BYTES = (
    select(cases.c.id, cases.c.frame, (instances.c.pixels_sha256 == bindparam("pixels_sha256")).label("same"))
    .join(instances)
    .where(_earlier("pixels_sha256"))
    .union(select(cases.c.id, cases.c.frame, false()).where(_earlier("sop_instance_uid")))
)
_FILE = update(cases).where(cases.c.id == bindparam("case"))
_own = cases.alias("own")
_OTHERS = (
    select(cases.c.id, cases.c.cells, (cases.c.visit_id == _own.c.visit_id).label("same_visit"))
    .join_from(_own, cases, cases.c.instance_id != _own.c.instance_id)
    .where(_own.c.id == bindparam("case"), cases.c.cells.is_not(None))
)
_CANDIDATES = union_all(
    _OTHERS.where(cases.c.visit_id == _own.c.visit_id, cases.c.family_id + 0 == _own.c.family_id),
    _OTHERS.where(
        cases.c.bucket.in_(bindparam("buckets", expanding=True)),
        cases.c.bucket.is_not(None),
        func.coalesce(cases.c.picture_id, 0) != func.coalesce(_own.c.picture_id, -1),
    ),
).limit(MAX_CANDIDATES)


@dataclass(frozen=True, order=True)
class Candidate:
    id: int
    cells: bytes
    same_visit: bool


def _unite(db: Connection, group: str, newcomer: int, others: Sequence[int]) -> bool:
    """Give these cases, and all that share a group with any of them, one group. False if they had one."""
    members = cases.c.id.in_([newcomer, *others])
    groups = set(db.scalars(select(func.coalesce(cases.c[group], cases.c.id)).where(members)))
    if len(groups) == 1:
        return False
    families = db.scalars(select(cases.c.family_id).where(members, cases.c.family_id.is_not(None))).all()
    if joining := groups - {min(groups)}:
        in_them = (
            cases.c.family_id.in_(families) & cases.c.family_id.is_not(None) & cases.c[group].in_(joining)
        )
        db.execute(update(cases).where(in_them).values({group: min(groups)}))
    db.execute(update(cases).where(members).values({group: min(groups)}))
    return True


def link(db: Connection, case_id: int, *, same_picture: Sequence[int], same_uid: Sequence[int] = ()) -> None:
    """The later to arrive is the newcomer, unless it has a result already. Relatives keep their order."""
    if same_picture:
        _unite(db, "picture_id", case_id, same_picture)
    if (others := [*same_picture, *same_uid]) and _unite(db, "family_id", case_id, others):
        overtook = cases.c.id.in_(others) & (cases.c.id > case_id) & cases.c.analysis_id.is_(None)
        later = set(db.scalars(select(cases.c.id).where(overtook)))
        newcomers = later if later == set(others) else later | {case_id}
        db.execute(update(cases).where(cases.c.id.in_(newcomers)).values(recognised_at=NOW))


def link_arrival(db: Connection, instance_id: int, case_ids: Sequence[int], pixels: str, uid: str) -> None:
    """What the bytes alone show. A recompressed copy is found once a worker has decoded it."""
    found = db.execute(
        _SAME_BYTES, {"new": instance_id, "pixels_sha256": pixels, "sop_instance_uid": uid}
    ).all()
    for frame, case_id in enumerate(case_ids) if found else ():
        same_picture = [row.id for row in found if row.same and row.frame == frame]
        same_uid = [row.id for row in found if not row.same and row.frame in (0, frame)]
        link(db, case_id, same_picture=same_picture, same_uid=same_uid)


def file_picture(db: Connection, case_id: int, cells: bytes, bucket: int | None) -> None:
    db.execute(_FILE, {"case": case_id, "cells": cells, "bucket": bucket})


def candidates(db: Connection, case_id: int, buckets: Sequence[int]) -> list[Candidate]:
    """The decoded cases that may be copies of it: in these buckets, or its relatives in its visit."""
    rows = db.execute(_CANDIDATES, {"case": case_id, "buckets": list(buckets)})
    return sorted({Candidate(*row) for row in rows})

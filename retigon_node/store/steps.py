"""The open worklist items that a UPS query can match, found in SQL."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import Connection, func

from retigon_node.chart.standing import Reason
from retigon_node.store.facts import current
from retigon_node.store.reviews import ITEMS, Item, items
from retigon_node.store.sql import NOW
from retigon_node.store.tables.chart import reviews, visits


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """None stands for any."""

    uids: Collection[str] | None = None
    study_uids: Collection[str] | None = None
    patient_ids: Collection[str] | None = None
    reasons: Collection[Reason] | None = None
    claimed: bool | None = None
    opened: tuple[float, float] = (-math.inf, math.inf)
    """From the first time to before the second."""


def open_items(db: Connection, wanted: Wanted) -> list[Item]:
    """The most urgent first."""
    query = ITEMS.where(reviews.c.closed_at.is_(None))
    for column, values in (
        (reviews.c.uid, wanted.uids),
        (visits.c.study_uid, wanted.study_uids),
        (current.c.fields["patient_id"].as_string(), wanted.patient_ids),
        (reviews.c.reason, wanted.reasons),
    ):
        if values is not None:
            query = query.where(column.in_(list(values)))
    if wanted.claimed is not None:
        claimed = reviews.c.claimant.is_not(None) & (func.coalesce(reviews.c.claim_until, 0) > NOW)
        query = query.where(claimed if wanted.claimed else ~claimed)
    first, end = wanted.opened
    if math.isfinite(first):
        query = query.where(reviews.c.opened_at >= first)
    if math.isfinite(end):
        query = query.where(reviews.c.opened_at < end)
    return items(db, query.order_by(reviews.c.urgency, reviews.c.id))

"""Keeps waits as short as they were meant to be when the database's clock is stepped."""

from typing import Any

from sqlalchemy import Connection, select, update

from retigon_node.store.leases import LEASE_SECONDS, QUEUES
from retigon_node.store.sql import NOW
from retigon_node.store.tables.chart import UNDELIVERED, deliveries
from retigon_node.store.tables.operations import destinations, node, processes, refusals, turns

TOLERANCE_SECONDS = 1


def _move_back(db: Connection, seconds: float) -> None:
    """What now lies in the future moves with the clock, so that waits and ages stay as they were."""

    def move(time: Any, *conditions: Any) -> None:
        db.execute(update(time.table).where(time > NOW, *conditions).values({time: time - seconds}))

    for queue in QUEUES:
        row = queue.table.c
        pending = row.state.in_(UNDELIVERED if queue.table is deliveries else (queue.waiting, queue.working))
        for column in ("not_before", "queued_at", "created_at", "first_failed_at", "last_failed_at"):
            if column in row:
                move(row[column], pending)
    for time in (
        turns.c.due,
        node.c.worked_at,
        processes.c.seen_at,
        refusals.c.last_at,
        *destinations.c["last_success_at", "checked_at", "answered_at", "refused_at"],
    ):
        move(time)


def restart_leases(db: Connection) -> None:
    """After a step either way, they say nothing of how long a job has been held."""
    for queue in QUEUES:
        held = update(queue.table).where(queue.table.c.holder.is_not(None))
        db.execute(held.values(claimed_at=NOW, lease_until=NOW + LEASE_SECONDS))


def follow(db: Connection) -> float:
    """Call every few seconds. Returns by how many seconds the clock has stepped back since, usually 0."""
    back: float = db.scalar(select(node.c.clock - NOW)) or 0
    db.execute(update(node).values(clock=NOW))
    if back <= TOLERANCE_SECONDS:
        return 0
    _move_back(db, back)
    restart_leases(db)
    return back

"""The rows behind retention, backup and the check of files."""

from collections.abc import Iterator, Sequence

from sqlalchemy import Connection, func, insert, select, text, union, update

from retigon_node.records import Stored
from retigon_node.store import history, visits
from retigon_node.store.sql import NOW
from retigon_node.store.tables import metadata
from retigon_node.store.tables.chart import (
    UNDELIVERED,
    CaseState,
    cases,
    deliveries,
    instances,
    objects,
    referrals,
    reviews,
)
from retigon_node.store.tables.chart import visits as visit_rows

PAGE = 1000


def old_visits(db: Connection, seconds: float, after: int) -> Sequence[tuple[int, int]]:
    """Instance and visit ids of the next old photographs that are still on disk."""
    kept = (
        instances.c.path.is_not(None) & (instances.c.received_at < NOW - seconds) & (instances.c.id > after)
    )
    query = (
        select(instances.c.id, cases.c.visit_id).join(cases).where(kept).order_by(instances.c.id).limit(PAGE)
    )
    return [(instance_id, visit_id) for instance_id, visit_id in db.execute(query)]


def forget_files(db: Connection, visit_id: int, seconds: float) -> list[str]:
    """If nothing in the visit is recent or still needed, unlink its files from their rows and return them."""
    visits.lock(db, visit_id)
    finished = cases.c.state.in_([CaseState.DONE, CaseState.DUPLICATE])
    unreleased = cases.c.silent & (cases.c.state == CaseState.DONE)
    needs = (
        select(cases.c.id).where(
            cases.c.visit_id == visit_id, ~finished | unreleased | (cases.c.queued_at >= NOW - seconds)
        ),
        select(objects.c.id)
        .join(deliveries)
        .where(objects.c.visit_id == visit_id, deliveries.c.state.concat("").in_(UNDELIVERED)),
        select(visit_rows.c.id).where(visit_rows.c.id == visit_id, visit_rows.c.pdf_due.is_not(None)),
        *(
            select(t.c.id).where(t.c.visit_id == visit_id, t.c.closed_at.is_(None))
            for t in (reviews, referrals)
        ),
    )
    if any(db.scalar(need.limit(1)) for need in needs):
        return []
    of_visit = select(cases.c.instance_id).where(cases.c.visit_id == visit_id)
    paths: list[str] = []
    for table, which in (
        (instances, instances.c.id.in_(of_visit)),
        (objects, objects.c.visit_id == visit_id),
    ):
        paths += db.scalars(select(table.c.path).where(which, table.c.path.is_not(None)))
        db.execute(update(table).where(which).values(path=None))
    if paths:
        history.record(
            db,
            db.scalars(select(cases.c.id).where(cases.c.visit_id == visit_id)).all(),
            "retention",
            "files removed",
        )
    return paths


def stored_files(db: Connection) -> Iterator[Stored]:
    named = union(*(select(t.c.path, t.c.sha256).where(t.c.path.is_not(None)) for t in (instances, objects)))
    return (Stored(*row) for row in db.execute(named, execution_options={"yield_per": PAGE}))


def count_files(db: Connection) -> int:
    return sum(db.execute(select(func.count(table.c.path))).scalar_one() for table in (instances, objects))


def has_cases(db: Connection) -> bool:
    return db.scalar(select(cases.c.id).limit(1)) is not None


def copy_rows(source: Connection, target: Connection) -> None:
    """Replace everything in `target` with one consistent snapshot of `source`, in either kind of database."""
    if source.dialect.name == "postgresql":
        source.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
    for table in reversed(metadata.sorted_tables):
        target.execute(table.delete())
    for table in metadata.sorted_tables:
        rows = source.execute(select(table).order_by(table.c.id), execution_options={"yield_per": PAGE})
        for page in rows.mappings().partitions(PAGE):
            target.execute(insert(table), [dict(row) for row in page])
        if target.dialect.name == "postgresql":
            sequence = func.pg_get_serial_sequence(table.name, "id")
            target.execute(select(func.setval(sequence, func.coalesce(func.max(table.c.id), 0) + 1, False)))

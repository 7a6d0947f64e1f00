"""The rows behind backup and the check of files."""

from collections.abc import Collection, Iterator

from sqlalchemy import Connection, func, insert, select, update

from retigon_node.records import Stored
from retigon_node.store import counters
from retigon_node.store.database import Store
from retigon_node.store.tables import metadata
from retigon_node.store.tables.chart import (
    cases,
    instances,
    objects,
    patients,
)

PAGE = 1000
_FILES = (
    (instances, instances.c.path.is_not(None)),
    (objects, objects.c.path.startswith("results/")),  # An original on its way shares its instance's file.
)


def stored_files(store: Store) -> Iterator[Stored]:
    """Each once, in short transactions, so that a running node's log can be reused meanwhile."""
    for table, own in _FILES:
        after = 0
        while True:
            page = (
                select(*table.c["id", "path", "sha256"]).where(table.c.id > after, own).order_by(table.c.id)
            )
            with store.read() as db:
                rows = db.execute(page.limit(PAGE)).all()
            if not rows:
                break
            after = rows[-1].id
            yield from (Stored(row.path, row.sha256) for row in rows)


def still_named(store: Store, paths: Collection[str]) -> set[str]:
    """Those that retention or an erasure has not removed. It waits for one that is under way."""
    if not paths:
        return set()
    with store.write(durable=False):
        pass
    return {stored.path for stored in stored_files(store) if stored.path in paths}


def count_files(db: Connection) -> int:
    return sum(db.execute(select(func.count(table.c.id)).where(own)).scalar_one() for table, own in _FILES)


def has_cases(db: Connection) -> bool:
    return db.scalar(select(cases.c.id).limit(1)) is not None


def copy_rows(source: Connection, target: Connection) -> None:
    """Replace everything in `target` with one consistent snapshot of `source`, in either kind of database."""
    counters.remove(target)
    for table in reversed(metadata.sorted_tables):
        target.execute(table.delete())
    for table in metadata.sorted_tables:
        # A patient can have been merged into a later one, which has to be there first.
        columns = [column for column in table.c if column is not patients.c.merged_into]
        rows = source.execute(
            select(*columns).order_by(*table.primary_key), execution_options={"yield_per": PAGE}
        )
        for page in rows.mappings().partitions(PAGE):
            target.execute(insert(table), [dict(row) for row in page])
        if target.dialect.name == "postgresql" and "id" in table.c:
            sequence = func.pg_get_serial_sequence(table.name, "id")
            target.execute(select(func.setval(sequence, func.coalesce(func.max(table.c.id), 0) + 1, False)))
    for merged in source.execute(select(patients).where(patients.c.merged_into.is_not(None))).all():
        target.execute(
            update(patients).where(patients.c.id == merged.id).values(merged_into=merged.merged_into)
        )
    counters.install(target)

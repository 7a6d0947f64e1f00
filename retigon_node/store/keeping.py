"""The rows behind backup and the check of files."""

from collections.abc import Iterator

from sqlalchemy import Connection, func, insert, select, union, update

from retigon_node.records import Stored
from retigon_node.store.tables import metadata
from retigon_node.store.tables.chart import (
    cases,
    instances,
    objects,
    patients,
)

PAGE = 1000


def stored_files(db: Connection) -> Iterator[Stored]:
    named = union(*(select(t.c.path, t.c.sha256).where(t.c.path.is_not(None)) for t in (instances, objects)))
    return (Stored(*row) for row in db.execute(named, execution_options={"yield_per": PAGE}))


def count_files(db: Connection) -> int:
    return sum(db.execute(select(func.count(table.c.path))).scalar_one() for table in (instances, objects))


def has_cases(db: Connection) -> bool:
    return db.scalar(select(cases.c.id).limit(1)) is not None


def copy_rows(source: Connection, target: Connection) -> None:
    """Replace everything in `target` with one consistent snapshot of `source`, in either kind of database."""
    for table in reversed(metadata.sorted_tables):
        target.execute(table.delete())
    for table in metadata.sorted_tables:
        # A patient can have been merged into a later one, which has to be there first.
        columns = [column for column in table.c if column is not patients.c.merged_into]
        rows = source.execute(select(*columns).order_by(table.c.id), execution_options={"yield_per": PAGE})
        for page in rows.mappings().partitions(PAGE):
            target.execute(insert(table), [dict(row) for row in page])
        if target.dialect.name == "postgresql":
            sequence = func.pg_get_serial_sequence(table.name, "id")
            target.execute(select(func.setval(sequence, func.coalesce(func.max(table.c.id), 0) + 1, False)))
    for merged in source.execute(select(patients).where(patients.c.merged_into.is_not(None))).all():
        target.execute(
            update(patients).where(patients.c.id == merged.id).values(merged_into=merged.merged_into)
        )

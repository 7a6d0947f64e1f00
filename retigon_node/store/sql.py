"""The few expressions that SQLite and PostgreSQL spell differently."""

from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, Double, Executable, Row, Table, and_
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

DAY = 86_400

AnyRow = Row[*tuple[Any, ...]]


class _Now(FunctionElement[float]):
    type = Double()
    inherit_cache = True


@compiles(_Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(_Now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', statement_timestamp())"


NOW = _Now()
"""The database's clock, so that machines whose clocks differ still agree on a lease."""


def _insert(dialect: str, table: Table) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


@cache
def insert_new(dialect: str, table: Table) -> Executable:
    """Returns the new row's id, or nothing if the row is there already."""
    return _insert(dialect, table).on_conflict_do_nothing().returning(table.c.id)


def upsert(
    db: Connection, table: Table, key: dict[str, Any], values: dict[str, Any], **on_update: Any
) -> None:
    statement = _insert(db.dialect.name, table).values(key | values)
    db.execute(statement.on_conflict_do_update(index_elements=list(key), set_=values | on_update))


def search_key(text: str) -> str:
    """What is stored for searching, and searched for: no case, and no name separators."""
    return " ".join(text.casefold().replace("^", " ").replace(",", " ").replace("\0", "").split())[:128]


def starts_with(column: ColumnElement[str], prefix: str) -> ColumnElement[bool]:
    """A range, which an index can answer and in which % and _ are plain characters."""
    return and_(column >= prefix, column < prefix + "\U0010ffff")

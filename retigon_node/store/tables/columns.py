"""What the tables are declared with."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
    }
)

Key = BigInteger().with_variant(Integer(), "sqlite")
Sorted = Text().with_variant(Text(collation="C"), "postgresql")
"""Compared byte by byte, so that an index can answer a search by prefix."""


def table(name: str, *parts: Any) -> Table:
    return Table(name, metadata, Column("id", Key, primary_key=True), *parts)


def required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def link(name: str, target: str, *, nullable: bool = False, index: bool = False) -> Column[Any]:
    return Column(name, Key, ForeignKey(f"{target}.id"), nullable=nullable, index=index)


def where(condition: str) -> dict[str, Any]:
    return {"sqlite_where": text(condition), "postgresql_where": text(condition)}


def leased(name: str) -> list[Any]:
    """What makes a table's rows jobs for `store.leases`."""
    return [
        required("not_before", Double, default=0),
        required("attempts", Integer, default=0),
        required("crashes", Integer, default=0),
        required("run_alone", Boolean, default=False),
        Column("holder", Text),
        Column("token", Text),
        Column("claimed_at", Double),
        Column("lease_until", Double),
        Column("error", Text),
        Index(f"ix_{name}_holder", "holder", **where("holder IS NOT NULL")),
    ]

"""The results API's tokens, and its list of visits in the order in which they last changed."""

from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, or_, select, update

from retigon_node.store.sql import NOW, insert_new
from retigon_node.store.tables.api import tokens
from retigon_node.store.tables.chart import visits


@dataclass(frozen=True)
class Token:
    name: str
    created_at: float
    expires_at: float | None
    used_at: float | None


class Position(NamedTuple):
    """Visits that have not changed since release 0.1.0 share change 0, so the visit is part of it."""

    change: int
    visit: int


def add_token(db: Connection, name: str, sha256: str, seconds: float | None) -> bool:
    """False if the name is taken."""
    now = db.execute(select(NOW)).scalar_one()
    row = {"name": name, "token_sha256": sha256, "created_at": now, "expires_at": seconds and now + seconds}
    return db.scalar(insert_new(db.dialect.name, tokens), row) is not None


def remove_token(db: Connection, name: str) -> bool:
    return bool(db.execute(delete(tokens).where(tokens.c.name == name)).rowcount)


def all_tokens(db: Connection) -> list[Token]:
    query = select(*tokens.c["name", "created_at", "expires_at", "used_at"]).order_by(tokens.c.name)
    return [Token(*row) for row in db.execute(query)]


def token_name(db: Connection, sha256: str) -> str | None:
    """None if it is unknown or has expired."""
    valid = or_(tokens.c.expires_at.is_(None), tokens.c.expires_at > NOW)
    name: str | None = db.scalar(select(tokens.c.name).where(tokens.c.token_sha256 == sha256, valid))
    return name


def note_use(db: Connection, name: str) -> None:
    db.execute(update(tokens).where(tokens.c.name == name).values(used_at=NOW))


def last_change(db: Connection) -> int:
    return db.scalar(select(func.max(visits.c.change_number))) or 0


def changed_after(db: Connection, position: Position, limit: int) -> list[Position]:
    number, query = visits.c.change_number, select(*visits.c["change_number", "id"])
    # Two ranges, as SQLite would answer a comparison of pairs by reading all of change 0 again.
    ranges = ((number == position.change) & (visits.c.id > position.visit), number > position.change)
    pages = (db.execute(query.where(wanted).order_by(number, visits.c.id).limit(limit)) for wanted in ranges)
    return [Position(*row) for page in pages for row in page][:limit]


def has_visit(db: Connection, visit_id: int) -> bool:
    return db.scalar(select(visits.c.id).where(visits.c.id == visit_id)) is not None

"""The rows of users, sessions and login attempts."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select, update

from retigon_node.store.sql import NOW, AnyRow, insert_new
from retigon_node.store.tables.accounts import login_attempts, sessions, users


def add(db: Connection, **values: Any) -> bool:
    """False if the name is taken."""
    return db.scalar(insert_new(db.dialect.name, users), values) is not None


def named(db: Connection, name: str) -> AnyRow | None:
    return db.execute(select(users).where(users.c.name == name)).first()


def with_subject(db: Connection, subject: str) -> AnyRow | None:
    return db.execute(select(users).where(users.c.subject == subject)).first()


def everyone(db: Connection) -> Sequence[AnyRow]:
    shown = users.c["name", "full_name", "reviewer", "coordinator", "administrator", "disabled"]
    return db.execute(select(*shown).order_by(users.c.name)).all()


def any_local(db: Connection) -> bool:
    return db.scalar(select(users.c.id).where(users.c.subject.is_(None)).limit(1)) is not None


def change(db: Connection, user_id: int, **values: Any) -> None:
    """Any change ends the user's sessions."""
    if values:
        db.execute(update(users).where(users.c.id == user_id).values(values))
    db.execute(delete(sessions).where(sessions.c.user_id == user_id))


def start_session(db: Connection, user_id: int, token_sha256: str, lifetime: float) -> None:
    db.execute(delete(sessions).where(sessions.c.started_at < NOW - lifetime))
    db.execute(
        insert(sessions).values(user_id=user_id, token_sha256=token_sha256, started_at=NOW, seen_at=NOW)
    )


def session(db: Connection, token_sha256: str, idle: float, lifetime: float) -> AnyRow | None:
    query = select(users, (NOW - sessions.c.seen_at).label("idle")).join(sessions)
    fresh = (sessions.c.seen_at > NOW - idle) & (sessions.c.started_at > NOW - lifetime)
    return db.execute(query.where(sessions.c.token_sha256 == token_sha256, fresh, ~users.c.disabled)).first()


def touch_session(db: Connection, token_sha256: str) -> None:
    db.execute(update(sessions).where(sessions.c.token_sha256 == token_sha256).values(seen_at=NOW))


def end_session(db: Connection, token_sha256: str) -> None:
    db.execute(delete(sessions).where(sessions.c.token_sha256 == token_sha256))


def attempts(db: Connection, key: str, window: float) -> int:
    """How many there were in the last `window` seconds. It deletes all older ones."""
    db.execute(delete(login_attempts).where(login_attempts.c.at < NOW - window))
    return db.execute(select(func.count()).where(login_attempts.c.key == key)).scalar_one()


def note_attempt(db: Connection, key: str) -> int:
    return int(
        db.execute(insert(login_attempts).values(key=key, at=NOW).returning(login_attempts.c.id)).scalar_one()
    )


def forget_attempts(db: Connection, key: str, ids: Sequence[int] = ()) -> None:
    db.execute(delete(login_attempts).where((login_attempts.c.key == key) | login_attempts.c.id.in_(ids)))

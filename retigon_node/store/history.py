"""The append-only history of each case. What people did forms the audit trail."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, func, insert, select, text

from retigon_node.store.sql import NOW, AnyRow
from retigon_node.store.tables.chart import events

_APPEND = insert(events).values(at=NOW).inline()


@dataclass(frozen=True)
class Event:
    at: float
    actor: str
    action: str
    detail: str


def record(
    db: Connection,
    case_ids: Iterable[int | None],
    actor: str,
    action: str,
    detail: str = "",
    *,
    audited: bool = False,
) -> None:
    entry = {"actor": actor, "action": action, "detail": detail, "audited": audited}
    if rows := [entry | {"case_id": case_id} for case_id in case_ids]:
        db.execute(_APPEND, rows)


def audit(
    db: Connection, actor: str, action: str, detail: str = "", case_ids: Iterable[int | None] = (None,)
) -> None:
    """An entry of the audit trail for each case or, by default, one about none."""
    record(db, case_ids, actor, action, detail, audited=True)


def of_case(db: Connection, case_id: int) -> list[Event]:
    columns = events.c["at", "actor", "action", "detail"]
    return [
        Event(*row)
        for row in db.execute(select(*columns).where(events.c.case_id == case_id).order_by(events.c.id))
    ]


def audit_trail(
    db: Connection, *, actor: str | None, case_id: int | None, since: float | None, limit: int
) -> Sequence[AnyRow]:
    """Newest first. The actor is matched in any letter case, as a login name is."""
    query = select(*events.c["at", "actor", "action", "case_id", "detail"]).where(text("audited"))
    if actor:
        query = query.where(func.lower(events.c.actor) == func.lower(actor))
    if case_id:
        query = query.where(events.c.case_id == case_id)
    if since:
        query = query.where(events.c.at >= since)
    return db.execute(query.order_by(events.c.id.desc()).limit(limit)).all()

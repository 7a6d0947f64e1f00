"""The random sample of silent cases, and the labels that readers give it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Select, func, select, update

from retigon_node.chart.standing import Place
from retigon_node.findings import Outcome
from retigon_node.store.sql import NOW, AnyRow, insert_new
from retigon_node.store.tables.chart import cases
from retigon_node.store.tables.desk import labels


@dataclass(frozen=True, kw_only=True)
class Drawn:
    id: int
    case_id: int
    label: Outcome | None
    reader: str | None
    labelled_at: float | None


@dataclass(frozen=True)
class Progress:
    labelled: int
    unread: int
    undrawn: int


# A case that is released after the draw stays in the sample: its result may be why it was released.
_SAMPLE = select(labels).join(cases).where((cases.c.place + "").in_([Place.SILENT, Place.CHART]))
_UNREAD = _SAMPLE.where(labels.c.label.is_(None))
_DRAWABLE = select(cases.c.id).where(
    cases.c.place == Place.SILENT,
    cases.c.cells.is_not(None),
    cases.c.outcome + "" != Outcome.DECLINED,
    ~select(labels.c.id).where(labels.c.case_id == cases.c.id).exists(),
)


def _drawn(row: AnyRow) -> Drawn:
    label = Outcome(row.label) if row.label else None
    return Drawn(id=row.id, case_id=row.case_id, label=label, reader=row.reader, labelled_at=row.labelled_at)


def _first(db: Connection, query: Select[Any]) -> Drawn | None:
    row = db.execute(query.order_by(labels.c.id).limit(1)).first()
    return _drawn(row) if row else None


def lots(db: Connection, count: int) -> Sequence[int]:
    """Silent cases that have not been drawn, each as likely as any other, in random order."""
    return db.scalars(_DRAWABLE.order_by(func.random()).limit(count)).all()


def add(db: Connection, case_ids: Sequence[int]) -> int:
    """Returns how many were new to the sample."""
    new = insert_new(db.dialect.name, labels)
    return sum(db.scalar(new, {"case_id": case_id}) is not None for case_id in case_ids)


def _count(db: Connection, query: Select[Any]) -> int:
    return db.execute(select(func.count()).select_from(query.subquery())).scalar_one()


def sample_size(db: Connection) -> int:
    return _count(db, _SAMPLE)


def progress(db: Connection) -> Progress:
    unread = _count(db, _UNREAD)
    return Progress(sample_size(db) - unread, unread, _count(db, _DRAWABLE))


def by_number(db: Connection, number: int) -> Drawn | None:
    return _first(db, _SAMPLE.where(labels.c.id == number))


def claim_next(db: Connection, reader: str, after: int, seconds: float) -> Drawn | None:
    """The next that is unread, and that no other reader has open."""
    free = labels.c.reader.is_(None) | (labels.c.claim_until < NOW)
    own = (labels.c.reader == reader) & labels.c.label.is_(None)
    db.execute(update(labels).where(own).values(reader=None))
    if found := _first(db, _UNREAD.where(labels.c.id > after, free)):
        claim = {"reader": reader, "claim_until": NOW + seconds}
        db.execute(update(labels).where(labels.c.id == found.id).values(claim))
    return found


def set_label(db: Connection, number: int, label: Outcome, reader: str) -> None:
    db.execute(
        update(labels).where(labels.c.id == number).values(label=label, reader=reader, labelled_at=NOW)
    )


def given(db: Connection, since: float | None = None) -> dict[int, Drawn]:
    """By case. `since` is of the case's arrival."""
    query = _SAMPLE.where(labels.c.label.is_not(None), cases.c.received_at + 0 >= (since or 0))
    return {row.case_id: _drawn(row) for row in db.execute(query)}

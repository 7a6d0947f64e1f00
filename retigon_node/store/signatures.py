"""Every signature and withdrawal that a visit has had, whether it still stands or not."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import Connection, select

from retigon_node.findings import Eye
from retigon_node.records import Decision, Result
from retigon_node.store.facts import decision_of
from retigon_node.store.tables.chart import cases, decisions, events


@dataclass(frozen=True)
class Signed:
    visit_id: int
    decision: Decision
    eyes: list[Eye]

    @property
    def result(self) -> Result:
        return Result(None, self.decision)


def of_visits(db: Connection, visit_ids: Collection[int]) -> list[Signed]:
    """Newest first. Only the audit entry that follows a decision ties an amended one to its eye."""
    rows = db.execute(
        select(decisions).where(decisions.c.visit_id.in_(visit_ids)).order_by(decisions.c.id)
    ).all()
    entries = select(cases.c.visit_id, cases.c.eye, events.c.at).join_from(cases, events)
    entries = entries.where(cases.c.visit_id.in_(visit_ids), events.c.action.in_(["signed", "withdrawn"]))
    eyes: dict[int, set[str]] = {row.id: set() for row in rows}
    for visit_id, eye, at in db.execute(entries):
        if before := [row.id for row in rows if row.visit_id == visit_id and row.signed_at <= at]:
            eyes[before[-1]].add(eye)
    return [
        Signed(row.visit_id, decision_of(row), [eye for eye in Eye if eye in eyes[row.id]])
        for row in reversed(rows)
    ]

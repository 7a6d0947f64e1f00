"""Puts cases back to work: revives what failed, analyses again, and releases what was silent."""

from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum

from retigon_node.store import history, outbox, queue, search, visits
from retigon_node.store.database import Db, Store
from retigon_node.store.results import Case
from retigon_node.store.tables.chart import CaseState, Priority

PER_TRANSACTION = 100


class Action(StrEnum):
    RESUMED = "queued again"
    RESENT = "delivery revived"
    REANALYSED = "queued for a new analysis"
    RELEASED = "released"
    DECIDED = "left alone: a person has decided it"
    NOT_FAILED = "left alone: nothing has failed (--reanalyze grades it again)"
    NO_FILE = "left alone: retention has removed the photograph"
    DUPLICATE = "left alone: it is a duplicate"

    @property
    def changes(self) -> bool:
        return not self.startswith("left alone")


def _each(
    store: Store, ids: Sequence[int], act: Callable[[Db, Case], Action], actor: str, *, dry_run: bool
) -> Iterator[tuple[int, Action]]:
    """A dry run does the same work and rolls it back, so it cannot differ from the real one."""
    for start in range(0, len(ids), PER_TRANSACTION):
        chunk = ids[start : start + PER_TRANSACTION]
        with store.write(dry_run=dry_run) as db:
            visits.lock_of_cases(db, chunk)
            done = [(case.id, act(db, case)) for case in search.each(db, chunk)]
            for case_id, action in done:
                if action.changes:
                    history.audit(db, actor, "requeue", action, [case_id])
        yield from done


def requeue(
    store: Store, ids: Sequence[int], actor: str, *, reanalyse: bool = False, dry_run: bool = False
) -> Iterator[tuple[int, Action]]:
    def act(db: Db, case: Case) -> Action:
        if case.state is CaseState.DUPLICATE and reanalyse:
            return Action.DUPLICATE
        if reanalyse:
            if case.result.decision or not case.file:
                return Action.DECIDED if case.result.decision else Action.NO_FILE
            outbox.cancel_unsent(db, case.visit_id, [case.id])
            unfinished = {} if case.state is not CaseState.DONE else {"priority": Priority.BULK}
            queue.enqueue(db, [case.id], actor, "queued", needs_analysis=True, **unfinished)
            return Action.REANALYSED
        revived = outbox.revive(db, case.visit_id, [case.id])
        if case.state is CaseState.FAILED:
            queue.enqueue(db, [case.id], actor, "queued")
            return Action.RESUMED
        return Action.RESENT if revived else Action.NOT_FAILED

    return _each(store, ids, act, actor, dry_run=dry_run)


def release(
    store: Store, ids: Sequence[int], actor: str, *, dry_run: bool = False
) -> Iterator[tuple[int, Action]]:
    def act(db: Db, case: Case) -> Action:
        return Action.RELEASED if queue.make_live(db, [case.id], actor, Priority.BULK) else Action.DUPLICATE

    return _each(store, ids, act, actor, dry_run=dry_run)

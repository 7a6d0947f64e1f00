"""Puts cases back to work: revives what failed, analyses again, and releases what was silent.

Each yields what it did with every case, and does the work only as it is iterated.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum

from retigon_node.chart.facts import CaseState
from retigon_node.chart.standing import Photograph, Place
from retigon_node.records import Kind
from retigon_node.services.acting import Acting
from retigon_node.services.reconcile import changed
from retigon_node.store import deliveries, facts, history, outbox, queue, results
from retigon_node.store.database import Db
from retigon_node.store.tables.chart import Priority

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
    acting: Acting, ids: Sequence[int], act: Callable[[Db, Photograph], Action], *, dry_run: bool
) -> Iterator[tuple[int, Action]]:
    """A dry run does the same work and rolls it back, so it cannot differ from the real one."""
    for start in range(0, len(ids), PER_TRANSACTION):
        with acting.store.write(dry_run=dry_run) as db:
            chunk = [
                photograph for _, photograph in facts.photographs(db, ids[start : start + PER_TRANSACTION])
            ]
            done = [(photograph.case, act(db, photograph)) for photograph in chunk]
            for case, action in done:
                if action.changes:
                    history.audit(db, acting.actor, "requeue", action, [case.id])
            visits = [
                case.visit_id for case, action in done if action.changes and action is not Action.REANALYSED
            ]
            priority = Priority.BULK if len(ids) > PER_TRANSACTION else Priority.LIVE
            changed(db, acting.settings, visits, acting.actor, priority)
        yield from ((case.id, action) for case, action in done)


def requeue(acting: Acting, ids: Sequence[int], *, dry_run: bool = False) -> Iterator[tuple[int, Action]]:
    """Resume whichever step failed: grading, building or sending."""

    def act(db: Db, photograph: Photograph) -> Action:
        case = photograph.case
        revived = deliveries.revive(db, case.visit_id, [case.id])
        # A result whose file is damaged can be built again.
        results_only = (parcel for parcel in revived if parcel.kind is not Kind.ORIGINAL)
        outbox.cancel(
            db, [parcel.id for parcel in results_only if not acting.store.files.is_whole(parcel.file)]
        )
        if case.state is CaseState.FAILED:
            queue.enqueue(db, [case.id], acting.actor, "queued")
        if queue.revive_changes(db, case.visit_id) or case.state is CaseState.FAILED:
            return Action.RESUMED
        return Action.RESENT if revived else Action.NOT_FAILED

    return _each(acting, ids, act, dry_run=dry_run)


def reanalyse(acting: Acting, ids: Sequence[int], *, dry_run: bool = False) -> Iterator[tuple[int, Action]]:
    """Queue for a new analysis those that no person has decided."""

    def act(db: Db, photograph: Photograph) -> Action:
        case = photograph.case
        if photograph.place in (Place.DUPLICATE, Place.REPLACED):
            return Action.DUPLICATE
        if photograph.result.decision:
            return Action.DECIDED
        if not case.file:
            return Action.NO_FILE
        behind_live_work = {"priority": Priority.BULK} if case.state is CaseState.DONE else {}
        queue.enqueue(db, [case.id], acting.actor, "queued", **behind_live_work)
        return Action.REANALYSED

    return _each(acting, ids, act, dry_run=dry_run)


def release(acting: Acting, ids: Sequence[int], *, dry_run: bool = False) -> Iterator[tuple[int, Action]]:
    """Publish silent results, and analyses that were made in shadow."""

    def act(db: Db, photograph: Photograph) -> Action:
        results.publish(db, [photograph.case.id], by_a_person=True)
        return Action.RELEASED

    return _each(acting, ids, act, dry_run=dry_run)

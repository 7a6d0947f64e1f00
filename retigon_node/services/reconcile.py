"""The reconciler: makes the lists and the outbox follow the facts. Running it again changes nothing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from retigon_node.chart.copies import may_correct
from retigon_node.chart.formats import PHOTOGRAPHS
from retigon_node.chart.plan import WITHDRAWN, Missing, Plan, plan
from retigon_node.chart.standing import Place, Standing
from retigon_node.findings import Outcome
from retigon_node.settings import Settings
from retigon_node.store import derived, facts, history, outbox, queue, results, strays, visits
from retigon_node.store.database import Db
from retigon_node.store.outbox import Made
from retigon_node.store.tables.chart import Priority

AT_ONCE = 20
"""How many related visits a change brings up to date itself. Workers do the rest."""

Supply = Callable[[Standing, Missing], Made | None]
"""Gives an object that has been built already, if it is the one that is missing."""


@dataclass(frozen=True)
class Reconciled:
    standing: Standing
    entered: list[Made] = field(default_factory=list)
    jobs: dict[str, float] = field(default_factory=dict)
    """What is still to be built, and in how many seconds it is due."""


def planned(db: Db, settings: Settings, standing: Standing) -> Plan:
    """What is to be made and dropped for the visit. It changes nothing."""
    visit = standing.visit
    # Only a correction shares objects with another visit, but one that was undone since does too.
    sharing = (old for old in visit.relatives if any(may_correct(old, case) for case in visit.cases))
    sent = outbox.sent(db, {visit.id, *(case.visit_id for case in sharing)})
    recalled = facts.cases_by_id(db, [case_id for one in sent for case_id in one.recalls])
    disowned = {case.id for case in recalled if case.withdrawal or case.patient not in (visit.patient, 0)}
    routes = {to.name: to.kinds for to in settings.destinations}
    return plan(standing, sent, routes, disowned, strays.in_study(db, visit.cases[0].header.study_uid))


def _update_lists(db: Db, settings: Settings, visit_id: int, actor: str) -> tuple[Standing, bool]:
    """Also says whether any of the visit's results has changed."""
    standing, before = facts.standing_of(db, visit_id), derived.stored(db, visit_id)
    if standing.visit.forgotten:
        return standing, False
    # A hold that ends in shadow must not let a first automatic result out.
    if shadowed := [
        photograph.case.id
        for photograph in standing.charted
        if before[photograph.case.id][0] == Place.HELD
        and settings.in_shadow(photograph.case.header)
        and not (photograph.signature or photograph.case.released or photograph.replaces)
    ]:
        results.silence(db, shadowed)
        standing = facts.standing_of(db, visit_id)
    return standing, derived.update_visit(db, standing, before, actor)


def follow_retakes(db: Db, settings: Settings, standing: Standing, actor: str) -> None:
    """The patient's other visits of that day may have an ungradable eye that this one makes up for."""
    visit = standing.visit
    ungradable = facts.same_day(
        db, visit.patient, visit.id, visit.cases[0].header.study_date, [Outcome.UNGRADABLE]
    )
    for other in {visit_id for visit_id, _ in ungradable}:
        _update_lists(db, settings, other, actor)


def reconcile(
    db: Db, settings: Settings, visit_id: int, actor: str, supply: Supply | None = None
) -> Reconciled:
    """Update the lists, drop what is stale, and enter in the outbox whatever is missing and supplied."""
    standing, results_changed = _update_lists(db, settings, visit_id, actor)
    done = Reconciled(standing)
    if standing.visit.forgotten:
        return done
    if results_changed:
        follow_retakes(db, settings, standing, actor)
    wanted = planned(db, settings, standing)
    if wanted.stale:
        outbox.cancel(db, [stale.delivery_id for stale in wanted.stale])
    reported: dict[int | None, list[str]] = {}
    for missing, destinations in wanted.missing.items():
        if made := supply and supply(standing, missing):
            outbox.add(db, visit_id, missing, made, destinations)
            done.entered.append(made)
            reported.setdefault(missing.case_id, []).append(missing.kind)
        else:
            at_once = missing.format.job == PHOTOGRAPHS or missing.basis == WITHDRAWN
            delay = 0 if at_once else settings.pdf_quiet_seconds
            done.jobs[missing.format.job] = min(delay, done.jobs.get(missing.format.job, delay))
    for case_id in filter(None, reported):
        history.record(db, [case_id], actor, "reported", ", ".join(reported[case_id]))
    return done


def changed(
    db: Db,
    settings: Settings,
    visit_ids: Iterable[int],
    actor: str,
    priority: Priority = Priority.LIVE,
    *,
    doubts: bool = False,
) -> None:
    """Call in the transaction that writes a fact about these visits. Copies of their pictures follow.

    With `doubts`, for a fact that can raise or end a hold, so do the cases that only share a UID with them.
    A worker always looks again, since it knows the settings that the node is running with.
    """
    direct, related = dict.fromkeys(visit_ids), set()

    def bring_up_to_date(visit_id: int) -> Standing:
        done = reconcile(db, settings, visit_id, actor)
        for job, delay in (done.jobs | {PHOTOGRAPHS: 0}).items():
            queue.mark_changed(db, visit_id, job, priority, delay)
        return done.standing

    for visit_id in direct:
        visit = bring_up_to_date(visit_id).visit
        pictures = {case.picture for case in visit.cases if case.picture}
        related |= {case.visit_id for case in visit.relatives if doubts or case.picture in pictures}
    others = sorted(related - set(direct))
    for visit_id in others[:AT_ONCE]:
        bring_up_to_date(visit_id)
    for visit_id in others[AT_ONCE:]:
        queue.mark_changed(db, visit_id, PHOTOGRAPHS, priority)
    for visit_id in (*direct, *others):
        visits.note_change(db, visit_id)

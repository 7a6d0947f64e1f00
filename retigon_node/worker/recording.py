"""Commits an analysis: the fact and its first objects, in one transaction."""

from contextlib import suppress
from dataclasses import dataclass, replace

from retigon_node.chart.contents import PhotographContent
from retigon_node.chart.facts import CaseState
from retigon_node.chart.formats import FORMATS, Scope
from retigon_node.chart.plan import WITHDRAWN, Missing
from retigon_node.chart.standing import Standing
from retigon_node.findings import Finding, Outcome
from retigon_node.images import Photo
from retigon_node.log import log
from retigon_node.records import Kind, Result
from retigon_node.services.reconcile import changed, reconcile
from retigon_node.store import queue, results, visits
from retigon_node.store.database import Db
from retigon_node.store.outbox import Made
from retigon_node.store.queue import Grading
from retigon_node.worker.building import Stock, Workshop


@dataclass(frozen=True)
class Graded:
    job: Grading
    finding: Finding
    photo: Photo | None
    seconds: float


class Recorder:
    def __init__(self, workshop: Workshop) -> None:
        self.workshop, self.store, self.settings = workshop, workshop.store, workshop.settings
        formats = (format for format in FORMATS if format.scope is Scope.PHOTOGRAPH)
        self.first_objects = {
            kind: one for one in formats for kind in one.kinds if self.settings.routes(kind)
        }

    def _build_ahead(self, stock: Stock, graded: Graded) -> dict[Kind, Made]:
        """A first result's objects, while its pixels are at hand.

        The reconciler takes them if they are wanted.
        """
        case, ahead = graded.job.case, {}
        if case.finding or case.silent or graded.finding.outcome is Outcome.DECLINED:
            return {}
        for kind, format in self.first_objects.items():
            content = PhotographContent(
                kind=kind,
                result=Result(graded.finding),
                header=case.header,
                frame=case.frame,
                photo=lambda: graded.photo,
            )
            with suppress(Exception):  # It is then missing, and its own job fails visibly.
                ahead[kind] = self.workshop.build(stock, format, content)
        return ahead

    def record(self, graded: Graded) -> None:
        case, lease = graded.job.case, graded.job.lease
        was_an_eye = case.finding and case.finding.outcome is not Outcome.DECLINED
        if was_an_eye and graded.finding.outcome is Outcome.DECLINED:
            # What was once taken for an eye must not end in silence.
            graded = replace(graded, finding=replace(graded.finding, outcome=Outcome.UNGRADABLE))
        with self.workshop.stock() as stock:
            ahead = self._build_ahead(stock, graded)

            def supply(standing: Standing, missing: Missing) -> Made | None:
                if (
                    missing.case_id != case.id
                    or missing.replaces
                    or missing.strays
                    or missing.basis == WITHDRAWN
                ):
                    return None
                as_built = not standing.photograph(case.id).signature and not standing.corrects_name(case)
                return ahead.get(missing.kind) if as_built else None

            with self.store.write() as db:
                if not (now := queue.still_held(db, lease)):
                    log.warning("claim_lost", case=case.id)
                    return
                self._add_analysis(db, graded, now)
                done = reconcile(db, self.settings, case.visit_id, lease.holder, supply)
                stock.kept = done.entered
                for name, delay in done.jobs.items():
                    queue.mark_changed(db, case.visit_id, name, now.priority, delay)
                if replaced := done.standing.photograph(case.id).replaces:
                    changed(db, self.settings, [old.visit_id for old in replaced], lease.holder)
        log.info("finished", case=case.id, outcome=graded.finding.outcome.value)

    def _add_analysis(self, db: Db, graded: Graded, now: queue.Held) -> None:
        case, lease = graded.job.case, graded.job.lease
        analysis_id = results.add_analysis(db, case, graded.finding, graded.seconds, lease.holder)
        values: dict[str, object] = {"analysis_id": analysis_id, "shadow_analysis_id": None}
        if self.settings.in_shadow(case.header) and not now.silent:
            # No new automatic result leaves in shadow, and none that has left is displaced.
            if case.finding:
                values = {"shadow_analysis_id": analysis_id}
            elif not now.released:
                values["silent"] = True
        queue.finish(db, lease, CaseState.DONE, **values)
        visits.note_change(db, case.visit_id)

"""Builds the objects that the reconciler finds missing, and enters those that are still wanted."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial

from retigon_node.chart.contents import PhotographContent, VisitContent
from retigon_node.chart.facts import Case, CaseState
from retigon_node.chart.formats import PHOTOGRAPHS, Format
from retigon_node.chart.plan import WITHDRAWN, Missing
from retigon_node.chart.standing import Standing
from retigon_node.errors import DamagedFileError
from retigon_node.headers import Reference
from retigon_node.images import Photo
from retigon_node.records import Result, reference_in
from retigon_node.reports.document import Site
from retigon_node.services.reconcile import planned, reconcile
from retigon_node.settings import Settings
from retigon_node.store import facts, outbox, patients, queue
from retigon_node.store.database import Db, Store
from retigon_node.store.outbox import Made
from retigon_node.store.queue import Building
from retigon_node.worker import builders
from retigon_node.worker.pixels import Pixels

Content = PhotographContent | VisitContent
PER_TURN = 16
"""Objects built under one lease, so that a large visit neither runs out of time nor holds others up."""
GRADING_WAIT_SECONDS = 1
EARLIER_VISITS = 5


@dataclass
class Stock:
    """Files built outside a transaction. Those that no row comes to name are removed."""

    made: list[Made] = field(default_factory=list)
    kept: list[Made] = field(default_factory=list)


def _predecessors(db: Db, missing: Missing) -> tuple[Reference, ...]:
    """The DICOM objects that it replaces, with those of the node's that only the archive knows of."""
    known = (reference_in(uid, envelope) for uid, envelope in outbox.addresses(db, missing.replaces))
    return (*known, *missing.strays)


class Workshop:
    def __init__(self, store: Store, settings: Settings, site: Site, pixels: Pixels) -> None:
        self.store, self.settings, self.site, self.pixels = store, settings, site, pixels

    @contextmanager
    def stock(self) -> Iterator[Stock]:
        """Set `kept` before the commit: one whose answer is lost may have succeeded."""
        stock = Stock()
        try:
            yield stock
        finally:
            for made in stock.made:
                if made not in stock.kept:
                    self.store.files.remove(made.file.path)

    def build(self, stock: Stock, format: Format, content: Content) -> Made:
        built: builders.Built = getattr(builders, format.builder)(content, self.site, self.settings)
        file = self.store.files.put("results", built.data, built.suffix)
        previous = content.previous if isinstance(content, VisitContent) and built.shows_previous else None
        recalls = [eye.lead.case.id for eye in previous.eyes if eye.lead] if previous else []
        stock.made.append(made := Made(uid=built.uid, envelope=built.envelope, file=file, recalls=recalls))
        return made

    def _photo(self, case: Case) -> Photo | None:
        """A decision must reach the chart, picture or not."""
        with suppress(DamagedFileError):
            return self.pixels.subject(case).photo if case.file and case.has_pixels else None
        return None

    @staticmethod
    def _previous(db: Db, standing: Standing) -> Standing | None:
        ordered = patients.visits_of(db, standing.visit.patient)
        earlier = ordered[: ordered.index(standing.visit.id)][-EARLIER_VISITS:]
        found = facts.standings(db, earlier)
        return next((found[visit] for visit in reversed(earlier) if found[visit].recommendation), None)

    def _content(
        self, db: Db, standing: Standing, missing: Missing, photo: Callable[[Case], Photo | None]
    ) -> Content:
        withdrawn = missing.basis == WITHDRAWN
        predecessors = () if missing.series else _predecessors(db, missing)
        if missing.case_id:
            photograph = standing.photograph(missing.case_id)
            case = photograph.case
            return PhotographContent(
                kind=missing.kind,
                result=Result(None, case.withdrawal) if withdrawn else photograph.result,
                header=standing.archive_header(case),
                frame=case.frame,
                photo=partial(photo, case),
                predecessors=predecessors,
            )
        case = (standing.charted or standing.photographs)[-1].case
        filed = patients.by_row(db, missing.identity_id) if missing.identity_id else None
        return VisitContent(
            standing=standing,
            header=case.header.filed_under(filed.identity) if filed else standing.archive_header(case),
            withdrawn=withdrawn,
            previous=None if withdrawn else self._previous(db, standing),
            photo=photo,
            predecessors=predecessors,
            series=missing.series,
            amends_final=missing.amends_final,
            sides_told=missing.sides_told,
            destination=missing.destination,
        )

    def _orders(self, job: Building) -> dict[Missing, Content] | None:
        """None while a summary should wait for a photograph that is about to be graded."""
        with self.store.read() as db:
            standing = facts.standing_of(db, job.visit_id)
            if standing.visit.forgotten:
                return {}
            wanted = [
                one for one in planned(db, self.settings, standing).missing if one.format.job == job.job
            ]
            queued = (
                one.case
                for one in standing.awaited
                if one.case.state in (CaseState.QUEUED, CaseState.WORKING)
            )
            if wanted and job.job != PHOTOGRAPHS and any(not case.error for case in queued):
                return None
            by_id = {case.id: case for case in standing.visit.cases}
            decoded = lru_cache(1)(lambda case_id: self._photo(by_id[case_id]))

            def photo(case: Case) -> Photo | None:
                return decoded(case.id) if case.id in by_id else self._photo(case)

            return {missing: self._content(db, standing, missing, photo) for missing in wanted}

    def run(self, job: Building) -> None:
        """What could be built is entered even if something else could not. That error is then raised."""
        if (orders := self._orders(job)) is None:
            with self.store.write(durable=False) as db:
                queue.postpone_change(db, job.lease, GRADING_WAIT_SECONDS)
            return
        built: dict[Missing, Made] = {}
        failure = None
        with self.stock() as stock:
            for missing, content in orders.items():
                try:
                    built[missing] = self.build(stock, missing.format, content)
                except Exception as error:  # It counts against this object alone.
                    failure = error
                if len(built) == PER_TURN:
                    break
            with self.store.write() as db:
                done = reconcile(
                    db, self.settings, job.visit_id, job.lease.holder, lambda _, one: built.get(one)
                )
                stock.kept = done.entered
                if not failure:
                    queue.finish_change(db, job.lease)
                for name, delay in done.jobs.items():
                    queue.ensure_changed(db, job.visit_id, name, delay)
        if failure:
            raise failure

"""Builds a case's objects, then commits its result in one transaction."""

from dataclasses import dataclass, field

from retigon_node.findings import Outcome
from retigon_node.headers import Reference
from retigon_node.images import Photo, same_picture, signature
from retigon_node.log import log
from retigon_node.records import Kind, Result
from retigon_node.reports.document import Document, Site
from retigon_node.reports.picture import result_picture
from retigon_node.reports.structured import structured_report
from retigon_node.review.rules import settle
from retigon_node.settings import Settings
from retigon_node.store import history, outbox, queue, results, visits
from retigon_node.store.database import Db, Store
from retigon_node.store.queue import Job
from retigon_node.store.tables.chart import CaseState

REPORT_KINDS = (Kind.SR, Kind.ENHANCED_SR, Kind.SR_3D)


@dataclass(frozen=True)
class Work:
    job: Job
    result: Result
    photo: Photo | None
    seconds: float
    earlier: dict[Kind, tuple[int, Reference]] = field(default_factory=dict)
    """The objects that the new ones replace, with their row ids."""


def keep(store: Store, kind: Kind, document: Document, predecessor_id: int | None) -> outbox.Made:
    return outbox.Made(
        kind=kind,
        reference=document.reference,
        transfer_syntax=document.transfer_syntax,
        file=store.files.put("results", document.data),
        predecessor_id=predecessor_id,
    )


class Publisher:
    def __init__(self, store: Store, settings: Settings, site: Site) -> None:
        self.store, self.settings, self.site = store, settings, site
        self.kinds = [kind for kind in (*REPORT_KINDS, Kind.IMAGE) if settings.routes(kind)]

    def _build(self, kind: Kind, work: Work) -> outbox.Made:
        job, (predecessor_id, predecessor) = work.job, work.earlier.get(kind, (None, None))
        if kind is Kind.IMAGE:
            document = result_picture(work.result, job.header, job.frame, work.photo, self.site)
        else:
            document = structured_report(kind, work.result, job.header, job.frame, self.site, predecessor)
        return keep(self.store, kind, document, predecessor_id)

    def publish(self, work: Work) -> None:
        job, outcome = work.job, work.result.outcome
        # A withdrawal is sent only where there is something to withdraw.
        in_chart = not job.silent and outcome is not Outcome.DECLINED
        kinds = [kind for kind in self.kinds if in_chart and (outcome or kind in work.earlier)]
        made, may_be_committed = [], False
        try:
            for kind in kinds:
                made.append(self._build(kind, work))
            cells = signature(work.photo) if work.photo and job.needs_analysis else None
            with self.store.write() as db:
                may_be_committed = self._commit(db, work, cells, made, in_chart=in_chart)
        finally:
            for unused in () if may_be_committed else made:
                self.store.files.remove(unused.file.path)
        if may_be_committed:
            log.info("finished", case=job.case_id, outcome=str(results.stored_outcome(work.result)))

    def _commit(
        self, db: Db, work: Work, cells: bytes | None, made: list[outbox.Made], *, in_chart: bool
    ) -> bool:
        job = work.job
        visits.lock(db, job.visit_id)
        if cells and job.is_first_analysis and self._settled_as_duplicate(db, job, cells):
            return False
        values = {"outcome": results.stored_outcome(work.result)} | ({"signature": cells} if cells else {})
        if not queue.finish(db, job, CaseState.DONE, **values):
            log.warning("claim_lost", case=job.case_id)
            return False
        if job.needs_analysis:
            assert work.result.finding
            results.add_analysis(db, job, work.result.finding, work.seconds)
        for entry in made:
            outbox.add(db, job.visit_id, job.case_id, entry, self.settings.routes(entry.kind))
        if in_chart:
            history.record(db, [job.case_id], job.holder, "reported", ", ".join(entry.kind for entry in made))
            settle(db, job.visit_id, job.eye_key, job.holder)
            if self.settings.routes(Kind.PDF):
                quiet = self.settings.pdf_quiet_seconds if work.result.outcome else 0
                visits.schedule_pdf(db, job.visit_id, quiet)
        return True

    def _settled_as_duplicate(self, db: Db, job: Job, cells: bytes) -> bool:
        """Of two encodings of one photograph, whichever is committed second is the duplicate."""
        for other in results.same_uid_signatures(db, job):
            if same_picture(other.signature, cells):
                if queue.finish(db, job, CaseState.DUPLICATE, flag=None):
                    history.record(db, [job.case_id], job.holder, "duplicate", f"of case {other.id}")
                    results.forget_uid_reuse(db, other.id, job)
                    if not job.silent:
                        queue.make_live(db, [other.id], job.holder, job.priority)
                    log.info("duplicate", case=job.case_id, of=other.id)
                return True
        return False

"""Looks for a decoded picture's copies. It comes before grading, so that no copy overtakes its original."""

from retigon_node import likeness
from retigon_node.chart.facts import Case, CaseState
from retigon_node.images import Photo
from retigon_node.log import log
from retigon_node.services.reconcile import changed
from retigon_node.settings import Settings
from retigon_node.store import arrivals, facts, history, queue, twins
from retigon_node.store.database import Store
from retigon_node.store.queue import Grading
from retigon_node.store.tables.chart import Priority


def _label(case: Case) -> tuple[object, ...]:
    return case.header.sop_instance_uid, case.header.eye, case.frame


def recognise(store: Store, settings: Settings, job: Grading, photo: Photo) -> bool:
    """False if it need not be graded: the claim is lost, or it is another encoding of a case of its visit."""
    case, holder, cells = job.case, job.lease.holder, likeness.cells_of(photo)
    bucket, near = likeness.bucket(cells), likeness.buckets_near(cells)
    with store.write(durable=False) as db:
        if not (now := queue.still_held(db, job.lease)):
            return False
        copies = [
            one for one in twins.candidates(db, case.id, near) if likeness.same_picture(one.cells, cells)
        ]
        same_visit = facts.cases_by_id(db, [one.id for one in copies if one.same_visit])
        if original := next((one for one in same_visit if _label(one) == _label(case)), None):
            queue.finish(db, job.lease, CaseState.DUPLICATE, duplicate_of=original.id)
            history.record(db, [case.id], holder, "duplicate", f"of case {original.id}")
            if not now.silent:
                arrivals.make_live(db, [original.id], holder, Priority.LIVE)
            changed(db, settings, [case.visit_id], holder)
            log.info("duplicate", case=case.id, of=original.id)
            return False
        twins.file_picture(db, case.id, cells, bucket)
        if near:
            twins.link(db, case.id, same_picture=[one.id for one in copies[: twins.MAX_LINKS]])
    return True

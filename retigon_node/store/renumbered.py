"""The node's own reports that an archive holds under UIDs that the node does not know.

An archive may copy them when it corrects a study, and a restore loses those made after the backup. The next
report on the photograph names them, or they would stand for ever.
"""

from collections.abc import Collection

from sqlalchemy import Connection, select, update

from retigon_node.chart.plan import WITHDRAWN
from retigon_node.headers import Reference
from retigon_node.store.sql import insert_new
from retigon_node.store.tables.chart import cases, objects, renumbered, visits


def remember(db: Connection, copy: Reference, source_uid: str) -> bool:
    """`source_uid` is the photograph that it reports on; empty for a summary. False if it was known."""
    made = select(objects.c.id).join(visits).where(visits.c.study_uid == copy.study_uid)
    if db.scalar(made.where(objects.c.uid == copy.sop_instance_uid)):
        return False
    return bool(db.scalar(insert_new(db.dialect.name, renumbered), vars(copy) | {"source_uid": source_uid}))


def outdate_reports(db: Connection, copy: Reference, made_at: float) -> set[int]:
    """The study's copied photographs may have been reported before this came. Returns their visits.

    Only a copy of something older than the photograph counts, or an archive that renumbers whatever it is
    sent would have them reported for ever.
    """
    copied = select(cases.c.visit_id).join(visits).where(visits.c.study_uid == copy.study_uid)
    copied = copied.where(cases.c.picture_id.is_not(None), cases.c.received_at > made_at)
    reports = objects.c.visit_id.in_(copied) & (
        objects.c.envelope["sop_class_uid"].as_string() == copy.sop_class_uid
    )
    outdate = (
        update(objects)
        .where(reports, objects.c.basis != WITHDRAWN)
        .values(basis=objects.c.basis + " outdated")
    )
    return set(db.scalars(outdate.returning(objects.c.visit_id)))


def in_study(db: Connection, study_uid: str, source_uids: Collection[str]) -> list[Reference]:
    query = select(*renumbered.c["sop_class_uid", "sop_instance_uid", "series_uid", "study_uid"])
    theirs = (renumbered.c.study_uid == study_uid) & renumbered.c.source_uid.in_(source_uids)
    return [Reference(**row._asdict()) for row in db.execute(query.where(theirs).order_by(renumbered.c.id))]

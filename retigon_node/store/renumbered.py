"""The node's own reports that an archive has copied under new UIDs, as it may when it corrects a study.

They come back with the study. The next report on the copied photograph names them, or they would stand for
ever.
"""

from collections.abc import Collection

from sqlalchemy import Connection, select

from retigon_node.headers import Reference
from retigon_node.store.sql import insert_new
from retigon_node.store.tables.chart import objects, renumbered, visits


def remember(db: Connection, copy: Reference, source_uid: str) -> None:
    """`source_uid` is the photograph that it reports on; empty for a visit's summary."""
    made = select(objects.c.id).join(visits).where(visits.c.study_uid == copy.study_uid)
    if not db.scalar(made.where(objects.c.uid == copy.sop_instance_uid)):
        db.execute(insert_new(db.dialect.name, renumbered), vars(copy) | {"source_uid": source_uid})


def in_study(db: Connection, study_uid: str, source_uids: Collection[str]) -> list[Reference]:
    query = select(*renumbered.c["sop_class_uid", "sop_instance_uid", "series_uid", "study_uid"])
    theirs = (renumbered.c.study_uid == study_uid) & renumbered.c.source_uid.in_(source_uids)
    return [Reference(**row._asdict()) for row in db.execute(query.where(theirs).order_by(renumbered.c.id))]

"""The node's own reports that an archive holds under UIDs that the node does not know."""

from sqlalchemy import Connection, bindparam, delete, func, select

from retigon_node.chart.strays import Stray
from retigon_node.headers import Reference
from retigon_node.store.sql import insert_new
from retigon_node.store.tables.chart import cases, objects, strays, visits

_IN_STUDY = select(strays).where(strays.c.study_uid == bindparam("study")).order_by(strays.c.id)


def remember(db: Connection, report: Reference, source_uid: str, made_at: float) -> set[int]:
    """Keep it as a `Stray`, unless it is known. Returns the visits whose reports it may have outdated."""
    of_study = visits.c.study_uid == report.study_uid
    if db.scalar(select(objects.c.id).join(visits).where(of_study, objects.c.uid == report.sop_instance_uid)):
        return set()
    last_object_id = db.scalar(select(func.max(objects.c.id))) or 0
    row = vars(report) | {"source_uid": source_uid, "made_at": made_at, "last_object_id": last_object_id}
    if not db.scalar(insert_new(db.dialect.name, strays), row):
        return set()
    younger = select(cases.c.visit_id).join(visits).where(of_study, cases.c.received_at + 0 > made_at)
    return set(db.scalars(younger))


def in_study(db: Connection, study_uid: str) -> list[Stray]:
    """In the order in which they came."""
    return [
        Stray(
            reference=Reference(
                sop_class_uid=row.sop_class_uid,
                sop_instance_uid=row.sop_instance_uid,
                series_uid=row.series_uid,
                study_uid=row.study_uid,
            ),
            source_uid=row.source_uid,
            made_at=row.made_at,
            last_object_id=row.last_object_id,
        )
        for row in db.execute(_IN_STUDY, {"study": study_uid})
    ]


def forget(db: Connection, visit_id: int) -> None:
    """Those of the visit's study, unless another visit in it still has to cite them."""
    study = db.scalar(select(visits.c.study_uid).where(visits.c.id == visit_id))
    others = (visits.c.study_uid == study) & (visits.c.id != visit_id) & visits.c.forgotten.is_(None)
    if not db.scalar(select(visits.c.id).where(others).limit(1)):
        db.execute(delete(strays).where(strays.c.study_uid == study))

"""Each camera's results by day, which is what drift is judged on."""

from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, case, func, select

from retigon_node.findings import Outcome
from retigon_node.headers import Header
from retigon_node.store import health
from retigon_node.store.database import Store
from retigon_node.store.facts import HEADER
from retigon_node.store.sql import DAY, AnyRow, upsert
from retigon_node.store.tables.chart import analyses, cases, instances
from retigon_node.store.tables.operations import camera_days

HISTORY_DAYS = 97


def tally(store: Store) -> None:
    """Count again from the day before the last one counted. Backfills and repeated analyses do not count."""
    with store.read() as db:
        today = int(health.now(db) // DAY)
        first = max(today - HISTORY_DAYS, (db.scalar(select(func.max(camera_days.c.day))) or 0) - 1)
    earlier = analyses.alias()
    repeated = select(earlier.c.id).where(
        earlier.c.case_id == analyses.c.case_id, earlier.c.id < analyses.c.id
    )
    shares = {
        "positive": Outcome.GLAUCOMA_SUSPECTED,
        "uncertain": Outcome.UNCERTAIN,
        "ungradable": Outcome.UNGRADABLE,
    }
    query = (
        select(
            instances.c.camera,
            func.count().label("photographs"),
            func.avg(analyses.c.unfamiliarity).label("unfamiliarity"),
        )
        .add_columns(
            *(func.count(case((analyses.c.outcome == o, 1))).label(name) for name, o in shares.items())
        )
        .join_from(analyses, cases)
        .join(instances)
        .where(analyses.c.outcome != Outcome.DECLINED, ~instances.c.from_archive, ~repeated.exists())
        .group_by(instances.c.camera)
    )
    for day in range(first, today + 1):
        with store.read() as db:
            rows = db.execute(
                query.where(analyses.c.created_at >= day * DAY, analyses.c.created_at < (day + 1) * DAY)
            ).all()
        for row in rows:
            counts = row._asdict()
            with store.write() as db:
                upsert(db, camera_days, {"day": day, "camera": counts.pop("camera")}, counts)


_MARK = select(
    func.count(),
    *map(
        func.sum, camera_days.c["day", "photographs", "positive", "uncertain", "ungradable", "unfamiliarity"]
    ),
).where(camera_days.c.day >= bindparam("day"))


def mark_since(db: Connection, day: int) -> tuple[object, ...]:
    """Differs whenever what `days_since` gives does, and costs far less."""
    return tuple(db.execute(_MARK, {"day": day}).one())


def days_since(db: Connection, day: int) -> Sequence[AnyRow]:
    return db.execute(select(camera_days).where(camera_days.c.day >= day).order_by(camera_days.c.day)).all()


def latest_headers(db: Connection) -> dict[str, Header]:
    """For each camera ever seen. It leaps through the index, so the photographs' number does not matter."""
    camera, found = instances.c.camera, {}
    last = select(camera, instances.c.header).order_by(camera.desc(), instances.c.id.desc()).limit(1)
    row = db.execute(last).first()
    while row:
        found[row.camera] = HEADER.validate_python(row.header)
        row = db.execute(last.where(camera < row.camera)).first()
    return found

"""`status`, /metrics and the operations page on a full node against an empty one: [DATABASE] [CASES].

One case in a hundred waits for review, and three cameras have a quarter's history.
"""

import re
import sys
from statistics import median

import requests

from benchmarks import filler
from benchmarks.common import Bench, show, timed
from retigon_node.store import health
from retigon_node.store.cameras import HISTORY_DAYS
from retigon_node.store.sql import DAY
from tests.rig.node import PASSWORD
from tests.rig.servers import Postgres


def fill(node, cases):
    filler.prepare(node)
    filler.fill(node, filler.FIRST, cases - 1, cases)
    with node.store.read() as db:
        now = health.now(db)
    node.sql("DELETE FROM camera_days")
    for camera in "ABC":
        for ago in range(HISTORY_DAYS):
            node.sql(
                "INSERT INTO camera_days (day, camera, photographs, positive, uncertain, ungradable, "
                "unfamiliarity) VALUES (:day, :camera, 100, 5, 5, 5, 1)",
                day=int(now // DAY) - ago,
                camera=camera,
            )
    if not node.store.is_sqlite:
        with node.store.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
            db.exec_driver_sql("VACUUM ANALYZE")


def ways_to_ask(node):
    node.add_user("ann", administrator=True)
    node.start("web")
    client = requests.Session()
    csrf = re.search(r'name="csrf" value="(\w+)"', client.get(node.url).text)[1]
    client.post(f"{node.url}/login", {"name": "ann", "password": PASSWORD, "csrf": csrf})
    assert "<h1>Operations" in client.get(f"{node.url}/operations").text
    return {
        "retigon status": (7, lambda: node.cli("status", code=None)),
        "/metrics": (101, lambda: client.get(f"{node.url}/metrics").raise_for_status()),
        "/operations": (101, lambda: client.get(f"{node.url}/operations").raise_for_status()),
    }


def main(database="sqlite", cases=1_000_000):
    with Bench() as bench:
        postgres = bench.running(Postgres()) if database == "postgresql" else None
        to = [bench.sink().destination()]
        empty, full = (
            bench.node(database_url=postgres and postgres.new_database(), destinations=to) for _ in range(2)
        )
        fill(full, int(cases))
        of_empty, of_full = ways_to_ask(empty), ways_to_ask(full)
        for name, (repeats, ask) in of_empty.items():
            pairs = [(timed(ask), timed(of_full[name][1])) for _ in range(repeats)]
            before, after = (1000 * median(times) for times in zip(*pairs, strict=True))
            show(f"{name}, empty", before, "ms")
            show(f"{name}, {int(cases):,} cases", after, f"ms: {after / before:.2f} times")


if __name__ == "__main__":
    main(*sys.argv[1:])

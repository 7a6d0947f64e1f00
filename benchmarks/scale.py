"""The queue, the pages and the commands with 1,000,000 cases stored and 10,000 waiting for review."""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context

from benchmarks.common import Bench, show, streams, timed
from retigon_node.store import history, queue
from retigon_node.store.database import Store
from retigon_node.store.tables.chart import CaseState
from retigon_node.store.tables.columns import metadata
from tests.rig.browser import chromium, logged_in
from tests.rig.photographs import blurred, photograph
from tests.rig.servers import Postgres

QUEUED = 5000


def multiply(node, first, last):
    """Copies of case 1's rows, each of its own patient. One in a hundred waits for review."""
    text = "CAST(n AS TEXT)"
    links = dict.fromkeys(("instance_id", "visit_id", "case_id", "object_id"), "n")
    copies = {
        "visits": dict.fromkeys(("key", "patient_key", "patient_id", "study_uid", "id_search"), text)
        | {"name_search": f"'demo ' || {text}"},
        "instances": dict.fromkeys(("fingerprint", "sop_instance_uid", "pixels_sha256"), text),
        "cases": {"outcome": "CASE WHEN n % 100 = 0 THEN 'uncertain' ELSE 'no_glaucoma' END"},
        "analyses": {},
        "objects": {},
        "deliveries": {"state": "'delivered'"},
        "events": {"id": "-n"},
        "reviews": {"uid": text},
    }
    for name, changes in copies.items():
        columns = [column.name for column in metadata.tables[name].c]
        values = ", ".join(({"id": "n"} | links | changes).get(column, f'"{column}"') for column in columns)
        numbers = f"WITH RECURSIVE s(n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM s WHERE n < {last})"
        some = "AND n % 100 = 0" * (name == "reviews")
        quoted = ", ".join(f'"{column}"' for column in columns)
        node.sql(
            f"INSERT INTO {name} ({quoted}) {numbers} SELECT {values} FROM s, {name} WHERE id = 1 {some}"
        )
        if not node.store.is_sqlite:
            node.sql(f"SELECT setval(pg_get_serial_sequence('{name}', 'id'), max(id)) FROM {name}")
            node.sql(f"ANALYZE {name}")


def drain(settings):
    """A claim and a finish are a durable transaction each, as in a worker."""
    with closing(Store(settings)) as store:
        started = time.time()
        while True:
            with store.write() as db:
                jobs = queue.claim(db, "bench", 1)
            if not jobs:
                return started, time.time()
            with store.write() as db:
                assert queue.finish(db, jobs[0], CaseState.DONE)
                history.record(db, [jobs[0].case_id], "bench", "analysed")


def queue_rate(node, name):
    node.sql(f"UPDATE cases SET state = 'queued' WHERE id >= 100 AND id < {100 + QUEUED}")
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        starts, ends = zip(*pool.map(drain, [node.settings] * 2), strict=True)
    show(f"Queue, {name}", QUEUED / (max(ends) - min(starts)), "cases a second")


def pages(node):
    node.add_user("ann", administrator=True)
    with chromium() as browser:
        page = logged_in(browser, node.start("web"), "ann")
        csrf = page.locator("[name=csrf]").first.input_value()
        asked = [(path, None) for path in ("/worklist", "/referrals", "/search", "/operations", "/metrics")]
        asked += [
            ("/worklist", form)
            for form in ({"page": 150}, {"text": "demo 777"}, {"text": "nobody"}, {"eye": "unknown"})
        ]
        asked += [("/search", form) for form in ({"text": "d"}, {"text": "77777"}, {"outcome": "uncertain"})]
        asked += [("/search", {"text": "d", "outcome": outcome}) for outcome in ("ungradable", "uncertain")]
        for path, form in asked:

            def fetch(path=path, form=form):
                assert page.request.fetch(
                    path, method="POST" if form else "GET", form=form and form | {"csrf": csrf}
                ).ok

            show(f"{path} {form or ''}", 1000 * timed(fetch, 9), "ms")

        def sign():
            page.keyboard.press("2")
            with page.expect_navigation():
                page.keyboard.press("Enter")
            time.sleep(1)
            return page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart")

        page.goto("/next")
        show("From signing to the next case, its pictures loaded", sorted(sign() for _ in range(11))[5], "ms")


def main(database="sqlite", stored=1_000_000):
    with Bench() as bench:
        url = bench.running(Postgres()).new_database() if database == "postgresql" else None
        node = bench.node(database_url=url, destinations=[bench.sink().destination()])
        node.work(photograph(streams()[0]), photograph(blurred()))
        node.deliver()
        multiply(node, 100, 99 + QUEUED)
        queue_rate(node, "no other rows")
        multiply(node, 100 + QUEUED, int(stored))
        queue_rate(node, f"{int(stored):,} finished rows")
        for command in (
            "status",
            "cases list",
            "cases list demo",
            "cases show 500",
            "review list",
            "requeue --failed",
        ):
            show(f"retigon {command}", timed(lambda: node.cli(*command.split(), code=None), 3), "s")
        pages(node)


if __name__ == "__main__":
    main(*sys.argv[1:])

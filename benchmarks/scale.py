"""The queue, commands, results API and pages, with 1,000,000 cases stored and 10,000 waiting for review."""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context

import numpy as np
import requests

from benchmarks.common import Bench, show, timed
from benchmarks.filler import FIRST, fill, prepare
from retigon_node.store import history, queue
from retigon_node.store.database import Store
from retigon_node.store.tables.chart import CaseState
from tests.rig.browser import chromium, logged_in, press
from tests.rig.servers import Postgres

QUEUED = 5000
PARTS = ("queue", "commands", "api", "pages")
COMMANDS = ("status", "cases list", "cases list smith", "cases show 500", "review list", "requeue --failed")
PAGES = (
    "/worklist", "/worklist?page=150", "/worklist?eye=unknown", "/referrals", "/referrals?show=all",
    "/search", "/search?outcome=uncertain", "/cases/500/patient", "/programme", "/operations", "/metrics",
)  # fmt: skip
LOADED = """[
    performance.getEntriesByType("navigation")[0].loadEventStart,
    performance.getEntriesByType("resource").find((one) => one.name.endsWith("photograph.jpg")).responseEnd,
]"""
SEARCHES = [
    *(
        ("/search", {"text": text})
        for text in ("s", "smith", "John Smith", "smith z", "s j", "777", "nobody")
    ),
    *(("/search", {"text": "s", "outcome": outcome}) for outcome in ("ungradable", "uncertain")),
    *((path, {"text": text}) for path in ("/worklist", "/referrals") for text in ("john smith", "nobody")),
    ("/referrals", {"text": "john smith", "show": "all"}),
]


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
                queue.finish(db, jobs[0].lease, CaseState.DONE)
                history.record(db, [jobs[0].case.id], "bench", "analysed")


def queue_rate(node, name):
    node.sql("DELETE FROM changes")
    node.sql(f"UPDATE cases SET state = 'queued' WHERE id >= {FIRST} AND id < {FIRST + QUEUED}")
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        starts, ends = zip(*pool.map(drain, [node.settings] * 2), strict=True)
    show(f"Queue, {name}", QUEUED / (max(ends) - min(starts)), "cases a second")


def results_api(node, stored):
    token, root = node.cli("tokens", "add", "bench").stdout.strip(), f"{node.start('web').url}/api/v1"
    with requests.Session() as http:
        http.headers["Authorization"] = f"Bearer {token}"

        def ask(path, search=None):
            answer = http.request("POST" if search else "GET", root + path, json=search)
            answer.raise_for_status()
            return answer.json()

        middle = f"{ask('/results?limit=10')['next'].partition('-')[0]}-{stored // 2}"
        for path, search in (
            ("/results/500", None),
            ("/results/search", {"patient_id": "500"}),
            ("/results", None),
            (f"/results?after={middle}", None),
        ):
            assert ask(path, search)
            show(f"API {path}", 1000 * timed(lambda: ask(path, search), 9), "ms")
    node.stop()


def pages(node):
    node.add_user("ann", administrator=True)
    with chromium() as browser:
        page = logged_in(browser, node.start("web"), "ann")
        csrf = page.locator("[name=csrf]").first.input_value()

        def fetch(path, form=None):
            """A search includes its redirect."""
            answer = page.request.fetch(
                path, method="POST" if form else "GET", form=form and form | {"csrf": csrf}
            )
            assert answer.ok, path

        for path, form in [*((path, None) for path in PAGES), *SEARCHES]:
            show(
                f"{path} {' '.join((form or {}).values())}", 1000 * timed(lambda: fetch(path, form), 5), "ms"
            )
        show("/programme, five years", timed(lambda: fetch("/programme?first=2000-01-01")), "s")

        def sign():
            page.keyboard.press("2")
            press(page, "Enter")
            page.locator('image[href$="photograph.jpg"]').first.wait_for()
            time.sleep(0.3)
            return page.evaluate(LOADED)

        page.goto("/next")
        loaded, sharp = np.median([sign() for _ in range(11)], axis=0)
        show("From signing to the next case, its pictures loaded", loaded, "ms")
        show("The same, until all six megapixels have arrived", sharp, "ms")
        assert node.sql("SELECT count(*) FROM decisions") == [(11,)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", nargs="?", choices=("sqlite", "postgresql"), default="sqlite")
    parser.add_argument("stored", nargs="?", type=int, default=1_000_000, help="At least 6,000.")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    asked = parser.parse_args()
    with Bench() as bench:
        url = bench.running(Postgres()).new_database() if asked.database == "postgresql" else None
        node = bench.node(database_url=url, destinations=[bench.sink().destination()])
        prepare(node)
        fill(node, FIRST, FIRST + QUEUED - 1, asked.stored)
        if "queue" in asked.only:
            queue_rate(node, "no other rows")
        fill(node, FIRST + QUEUED, asked.stored, asked.stored)
        if "queue" in asked.only:
            queue_rate(node, f"{asked.stored:,} finished rows")
        for command in COMMANDS if "commands" in asked.only else ():
            show(f"retigon {command}", timed(lambda: node.cli(*command.split(), code=None), 3), "s")
        if "api" in asked.only:
            results_api(node, asked.stored)
        if "pages" in asked.only:
            pages(node)


if __name__ == "__main__":
    main()

"""The periodic work. One machine of a site does each job, and waits are timed by a clock that cannot step."""

import threading
import time
from collections.abc import Callable

from retigon_node.log import describe, log
from retigon_node.services.forgetting import apply_retention, finish_erasures
from retigon_node.settings import Settings
from retigon_node.store import cameras, health
from retigon_node.store.database import Store

RETRY_SECONDS = 30


class Job:
    def __init__(self, store: Store, name: str, every: float, work: Callable[[], None]) -> None:
        """A run may take `every` seconds. Each job can be cut short, and goes on where it was."""
        self.store, self.name, self.every, self.work = store, name, every, work
        self.began: float | None = None
        self.concern: str | None = None
        """Why its last run failed."""

    @property
    def is_overdue(self) -> bool:
        return self.began is not None and time.monotonic() - self.began > self.every

    def run_once(self) -> None:
        self.began = time.monotonic()
        try:
            with self.store.write() as db:
                is_ours = health.take_turn(db, self.name, self.every * 0.9)
            if is_ours or self.concern:
                self.work()
            self.concern = None
        except Exception as error:  # The loop's boundary.
            log.warning("periodic_job_failed", job=self.name, cause=describe(error))
            self.concern = f"The periodic {self.name} job failed, and is being retried: {describe(error)}"
        self.began = None

    def start(self) -> None:
        def repeat() -> None:
            while True:
                self.run_once()
                time.sleep(RETRY_SECONDS if self.concern else self.every)

        threading.Thread(target=repeat, daemon=True).start()


def jobs(store: Store, settings: Settings) -> list[Job]:
    return [
        Job(store, "drift", 300, lambda: cameras.tally(store)),
        Job(store, "retention", 3600, lambda: apply_retention(store, settings)),
        Job(store, "erasure", 3600, lambda: finish_erasures(store)),
    ]

"""The periodic work, run by APScheduler in the supervisor."""

from collections.abc import Callable
from datetime import UTC, datetime

from apscheduler.schedulers.background import BackgroundScheduler

from retigon_node.log import describe, log
from retigon_node.services.forgetting import apply_retention
from retigon_node.settings import Settings
from retigon_node.store import cameras, health, leases
from retigon_node.store.database import Store

BEAT_SECONDS = 10


def scheduler_for(
    store: Store, settings: Settings, node: str, beat: Callable[[], None]
) -> BackgroundScheduler:
    scheduler = BackgroundScheduler(timezone=UTC)

    def every(seconds: float, job: Callable[[], object], *, once_per_site: bool = False) -> None:
        def guarded() -> None:
            try:
                if once_per_site:
                    with store.write() as db:
                        if not health.take_turn(db, job.__name__, seconds * 0.9):
                            return
                job()
            except Exception as error:  # The next turn tries again.
                log.warning("periodic_job_failed", job=job.__name__, cause=describe(error))

        scheduler.add_job(
            guarded, "interval", seconds=seconds, next_run_time=datetime.now(UTC), misfire_grace_time=None
        )

    def recover_leases() -> None:
        with store.write() as db:
            leases.recover_expired(db, node)

    def drift() -> None:
        cameras.tally(store)

    def retention() -> None:
        apply_retention(store, settings)

    every(BEAT_SECONDS, beat)
    every(BEAT_SECONDS / 2, recover_leases)
    every(300, drift, once_per_site=True)
    every(3600, retention, once_per_site=True)
    return scheduler

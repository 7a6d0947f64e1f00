"""The child that does the supervisor's work on the database, so that no outage can hold the supervisor up."""

import time
from collections.abc import Sequence

from retigon_node.daemon import periodic
from retigon_node.daemon.process import Link
from retigon_node.daemon.roles import Recorded, Roll
from retigon_node.errors import RetigonError, StoreError
from retigon_node.log import describe, log
from retigon_node.services.running import Running
from retigon_node.settings import Settings
from retigon_node.store import clock, health, leases
from retigon_node.store.database import Db, Store

LEAP_SECONDS = 10


class Keeper:
    def __init__(self, store: Store, node: str, running: Running, jobs: Sequence[periodic.Job] = ()) -> None:
        self.store, self.node, self.running, self.jobs = store, node, running, jobs
        self.offset: float | None = None
        """Of the database's clock from one that cannot step."""
        self.trouble: str | None = None

    def _follow_clock(self, db: Db) -> None:
        if back := clock.follow(db):
            log.warning("clock_stepped", seconds=-round(back))
        offset = health.now(db) - time.monotonic()
        if self.offset is not None and offset - self.offset > LEAP_SECONDS:
            log.warning("clock_stepped", seconds=round(offset - self.offset))
            clock.restart_leases(db)
        self.offset = offset

    def _vouch(self, db: Db, roll: Roll) -> None:
        changed = self.running.edited_keys()
        failing = tuple(filter(None, (job.concern for job in self.jobs)))
        for member in roll.members:
            own = {
                "changed": changed,
                "device": member.ready.device,
                "concerns": member.ready.concerns + failing,
            }
            running = self.running.model_copy(update=own).model_dump(mode="json")
            health.beat(db, member.name, member.role, member.error, running)

    def record(self, roll: Roll) -> Recorded:
        """Nothing counts as recorded if the database cannot be written, and the next roll says it again."""
        try:
            with self.store.write(durable=roll.is_last) as db:
                self._follow_clock(db)
                for holder, crashed in roll.ended.items():
                    leases.give_back(db, holder, crashed=crashed)
                holders = filter(None, (member.holder for member in roll.members))
                overdue = tuple(holder for holder in holders if not leases.renew(db, holder))
                leases.recover_expired(db, self.node)
                health.keep_resolved(db)
                if roll.is_last:
                    health.sign_off(db, f"{self.node}/")
                else:
                    self._vouch(db, roll)
        except (StoreError, OSError) as error:
            if (cause := describe(error)) != self.trouble:
                log.warning("heartbeat_failed", cause=cause)
            self.trouble = cause
            return Recorded()
        self.trouble = None
        return Recorded(tuple(roll.ended), overdue)


def run_keeper(store: Store, settings: Settings, link: Link, *, node: str, running: Running) -> None:
    """It outlasts a signal to stop, in order to record how the others ended."""
    keeper = Keeper(store, node, running, periodic.jobs(store, settings))
    for job in keeper.jobs:
        job.start()
    link.ready()
    while True:
        roll: Roll = link.line.recv()
        link.line.send(keeper.record(roll))
        link.pulse()
        if roll.is_last:
            return
        if overdue := [job.name for job in keeper.jobs if job.is_overdue]:
            raise RetigonError(f"the periodic {overdue[0]} job reached its time limit")

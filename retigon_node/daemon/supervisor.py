"""`retigon serve`: keeps a process running for each role.

The supervisor starts no thread and never opens the database, so no outage can end or delay its care of a
child, and it can fork: its children share the libraries and networks that it has loaded.
"""

import os
import pickle
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from threading import Event

from retigon_node import __version__
from retigon_node.daemon import child as runners
from retigon_node.daemon.keeper import run_keeper
from retigon_node.daemon.preload import Networks, Plan, prepare, settle_memory, tune_process
from retigon_node.daemon.process import Child, Lifeline, Link
from retigon_node.daemon.roles import KEEPER, Member, Ready, Recorded, Role, Roll
from retigon_node.errors import RetigonError
from retigon_node.log import configure_logging, log
from retigon_node.services.running import Running
from retigon_node.settings import Settings
from retigon_node.store.database import Store
from retigon_node.store.leases import GRADING

TICK_SECONDS = 0.2
BEAT_SECONDS = 5
DRAIN_SECONDS = 25
SIGN_OFF_SECONDS = 5
PATIENCE_SECONDS = 60
WORKER_PATIENCE_SECONDS = GRADING.time_limit + 2 * BEAT_SECONDS
KEEPER_PATIENCE_SECONDS = 90

Runner = Callable[[Store, Settings, Link], None]


class Supervisor:
    def __init__(
        self,
        settings: Settings,
        roles: Collection[Role],
        plan: Plan,
        running: Running,
        should_stop: Callable[[], bool],
    ) -> None:
        self.settings, self.plan, self.networks = settings, plan, Networks(settings, plan)
        node, lifeline = f"{socket.gethostname()[:24]}-{secrets.token_hex(2)}", Lifeline()

        def child(name: str, role: str, runner: Runner, patience: float = PATIENCE_SECONDS) -> Child:
            def run(link: Link) -> None:
                with closing(Store(settings)) as store:
                    runner(store, settings, link)

            return Child(f"{node}/{name}", role, run, patience, settings, lifeline)

        keeping = partial(run_keeper, node=node, running=running)
        self.keeper = child(KEEPER, KEEPER, keeping, KEEPER_PATIENCE_SECONDS)
        fronts: dict[Role, Runner] = {
            Role.LISTENER: runners.run_listener,
            Role.DELIVERY: runners.run_delivery,
            Role.WEB: runners.run_web,
        }
        self.fronts = [child(role, role.value, runner) for role, runner in fronts.items() if role in roles]
        working = partial(runners.run_worker, networks=self.networks)
        self.members = self.fronts + [
            child(f"worker{number + 1}", Role.WORKER.value, working, WORKER_PATIENCE_SECONDS)
            for number in range(plan.workers)
        ]
        self.children = [self.keeper, *self.members]
        self.ended: dict[str, bool] = {}
        self.last_roll: Roll | None = None
        self.next_beat = 0.0
        self.awaits_keeper = self.is_announced = self.is_draining = False
        self.failure: str | None = None
        self.should_stop = should_stop

    @property
    def is_stopping(self) -> bool:
        """Ctrl-C reaches the children too, and one may end before the supervisor has begun to drain."""
        return self.is_draining or self.should_stop()

    def _roll(self, *, is_last: bool = False) -> Roll:
        members = [
            Member(
                name=one.name, role=one.role, holder=one.holder, error=one.error, ready=one.ready or Ready()
            )
            for one in self.members
        ]
        return Roll(members, dict(self.ended), is_last)

    def _tell_keeper(self, roll: Roll) -> None:
        """One roll at a time, so that a keeper that hangs cannot fill the line and block the supervisor."""
        is_due = roll != self.last_roll or time.monotonic() > self.next_beat
        if is_due and self.keeper.line and not self.awaits_keeper:
            self.awaits_keeper, self.last_roll, self.next_beat = True, roll, time.monotonic() + BEAT_SECONDS
            with suppress(OSError):
                self.keeper.line.send(roll)

    def _take_in(self, recorded: Recorded) -> None:
        self.awaits_keeper = False
        for holder in recorded.ended:
            self.ended.pop(holder, None)
        for member in self.members:
            if member.holder in recorded.overdue:
                member.kill("it had a job beyond the time limit")

    def _tend(self, child: Child) -> None:
        for said in child.hear():
            if isinstance(said, Recorded):
                self._take_in(said)
        child.watch()
        holder = child.holder
        if (code := child.reap()) is None or not holder:
            return
        if child is self.keeper:
            self.awaits_keeper, self.last_roll = False, None
        elif child.role in (Role.WORKER, Role.DELIVERY):
            self.ended[holder] = code != 0 and not child.explained and not self.is_stopping
        if self.is_stopping:
            return
        if code > 0 and not child.has_started:
            unexplained = f"The {child.role} could not start; the log has the cause."
            self.failure = self.failure or (child.cause if child.explained else unexplained)
        else:
            log.error("process_ended", process=child.name, cause=child.cause)

    def _tick(self) -> None:
        living = [(one.process, one.line) for one in self.children if one.process and one.line]
        wait([*(process.sentinel for process, _ in living), *(line for _, line in living)], TICK_SECONDS)
        for child in self.children:
            self._tend(child)

    def _announce(self) -> None:
        """Once the database knows, so that `status` and /readyz agree with the log."""
        told = self.last_roll.members if self.last_roll and not self.awaits_keeper else None
        if told and not self.is_announced and not any(member.error for member in told):
            self.is_announced = True
            listener, roles = self.settings.listener, {member.role for member in told}
            addresses = {
                Role.LISTENER: f"{listener.ae_title}@{listener.host}:{listener.port}",
                Role.WEB: self.settings.web.url,
            }
            log.info("ready", **{role.value: address for role, address in addresses.items() if role in roles})

    def _start(self) -> None:
        """Cameras are answered while the networks load."""
        settle_memory()
        for child in (self.keeper, *self.fronts):
            child.start()
        self._tell_keeper(self._roll())
        if self.plan.shares_networks:
            self.networks()
            settle_memory()

    def _drain(self) -> None:
        self.is_draining = True
        for member in self.members:
            if member.process and member.ready:
                member.process.terminate()
            else:
                member.kill("the node is stopping")
        deadline = time.monotonic() + DRAIN_SECONDS
        while any(member.process for member in self.members) and time.monotonic() < deadline + 1:
            if time.monotonic() > deadline:
                for member in self.members:
                    member.kill("the node is stopping")
            self._tell_keeper(self._roll())
            self._tick()
        deadline = time.monotonic() + SIGN_OFF_SECONDS
        while self.keeper.process and time.monotonic() < deadline:  # Failing that, the leases expire.
            self._tell_keeper(self._roll(is_last=True))
            self._tick()
        self.keeper.kill("the node is stopping")

    def run(self) -> None:
        try:
            self._start()
            while not self.is_stopping and not self.failure:
                for child in self.children:
                    if not child.process and time.monotonic() >= child.start_at:
                        child.start()
                self._tell_keeper(self._roll())
                self._tick()
                self._announce()
        finally:
            self._drain()
        if self.failure:
            raise RetigonError(self.failure)
        log.info("stopped")


def supervise(
    settings: Settings,
    roles: Collection[Role],
    file: Path | None,
    is_abandoned: Callable[[], bool] = lambda: False,
) -> None:
    """An entry point, for a process with no other thread. Returns after SIGTERM or SIGINT.

    `file` is where the settings came from, so that `status` can tell when it has been edited.
    """
    os.umask(0o077)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Until there are children, there is nothing to finish.
    tune_process()
    configure_logging("supervisor", settings.log_format, settings.log_level)
    running, plan = Running.of(settings, file), prepare(settings, roles)
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.append(received))
    log.info("starting", version=__version__, data_dir=str(settings.data_dir), device=plan.device)
    Supervisor(settings, roles, plan, running, lambda: bool(signals) or is_abandoned()).run()


def serve(settings: Settings, roles: Collection[Role], stop: Event) -> None:
    """For a program with threads of its own: runs a node in a new process until `stop` is set."""
    command = [sys.executable, "-P", "-m", "retigon_node.daemon"]
    with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin
        process.stdin.write(pickle.dumps((settings, roles)))
        while process.poll() is None and not stop.wait(0.05):
            continue
        said, _ = process.communicate()
    if process.returncode > 0:
        raise RetigonError(said.decode(errors="replace").strip() or "The node ended; its log has the cause.")

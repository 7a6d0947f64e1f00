"""`retigon serve`: keeps a process running for each role, and runs the periodic work."""

import os
import pickle
import secrets
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Collection
from contextlib import closing, suppress
from threading import Event

from retigon_node import __version__
from retigon_node.daemon.periodic import scheduler_for
from retigon_node.daemon.roles import READY, STOPPED_BY_ERROR, Assignment, Role, holder_name
from retigon_node.errors import RetigonError, StoreError
from retigon_node.log import log
from retigon_node.model.bundle import load_bundle
from retigon_node.model.device import choose_device
from retigon_node.settings import Settings
from retigon_node.store import health, leases
from retigon_node.store.database import Store, open_store

DRAIN_SECONDS = 25
HEAD_START_SECONDS = 4
MAX_DEFAULT_WORKERS = 2
MAX_DEFAULT_GPU_WORKERS = 8
CHILD_ENVIRONMENT = {
    # Nothing in a child multiplies large matrices in NumPy, and idle BLAS threads spin.
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would otherwise hand each photograph's buffers back to the kernel and fault them in again.
    "MALLOC_MMAP_THRESHOLD_": str(16 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(32 * 2**20),
    "MALLOC_ARENA_MAX": "1",
}


class Child:
    """One role's process, started again whenever it ends."""

    def __init__(self, supervisor: "Supervisor", assignment: Assignment) -> None:
        self.supervisor, self.assignment = supervisor, assignment
        self.process: subprocess.Popen[bytes] | None = None
        self.error: str | None = None
        self.has_started = False
        self.thread = threading.Thread(target=self._keep_running)

    def _keep_running(self) -> None:
        stop, failures = self.supervisor.stop, 0
        self.supervisor.await_turn(self)
        while not stop.is_set():
            started = time.monotonic()
            try:
                code, said = self._run_once()
            except OSError as error:
                code, said = STOPPED_BY_ERROR, f"A process cannot be started: {error.strerror}."
            if stop.is_set():
                return
            self.error = said if code == STOPPED_BY_ERROR else f"it ended with exit code {code}"
            if code > 0 and not self.has_started:
                self.supervisor.give_up(
                    said or f"The {self.assignment.role} could not start; the log has the cause."
                )
                return
            log.error("process_ended", process=self.assignment.name, cause=self.error)
            failures = failures + 1 if code > 0 and time.monotonic() - started < 60 else 0
            stop.wait(leases.backoff(failures))

    def _run_once(self) -> tuple[int, str]:
        command = [sys.executable, "-P", "-m", "retigon_node.daemon.child", self.assignment.role.value]
        environment = CHILD_ENVIRONMENT | dict(os.environ)
        said: list[str] = []
        with subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
        ) as process:
            assert process.stdin and process.stdout
            self.process = process
            if self.supervisor.stop.is_set():
                process.kill()
            with suppress(BrokenPipeError):
                process.stdin.write(pickle.dumps((self.supervisor.settings, self.assignment)))
            for line in process.stdout:
                said = [*said[-30:], line.decode(errors="replace").rstrip()]
                if said[-1] == READY:
                    self.error, self.has_started, said = None, True, []
                    self.supervisor.note_ready()
            code = process.wait()
        if self.assignment.role in (Role.WORKER, Role.DELIVERY):
            crashed = code not in (0, STOPPED_BY_ERROR) and not self.supervisor.stop.is_set()
            with (
                suppress(StoreError),
                self.supervisor.store.write() as db,
            ):  # Failing that, the leases expire.
                leases.give_back(db, holder_name(self.assignment, process.pid), crashed=crashed)
        return code, "\n".join(said)


def _assignments(settings: Settings, roles: Collection[Role], node: str) -> list[Assignment]:
    assignments = [
        Assignment(role=role, name=f"{node}/{role}")
        for role in Role
        if role in roles and role is not Role.WORKER
    ]
    if Role.WORKER in roles:
        for folder in settings.bundles:
            load_bundle(folder)
        device = choose_device(settings.model.device)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        # Decoding and building reports take a worker far longer than the GPU takes.
        usual = (
            min(cores // 2 or 1, MAX_DEFAULT_GPU_WORKERS)
            if device == "cuda"
            else min(cores, MAX_DEFAULT_WORKERS)
        )
        workers = settings.model.workers or usual
        threads = min(8, max(1, cores // workers))
        assignments += [
            Assignment(role=Role.WORKER, name=f"{node}/worker{number + 1}", device=device, threads=threads)
            for number in range(workers)
        ]
    return assignments


class Supervisor:
    def __init__(
        self, store: Store, settings: Settings, node: str, assignments: list[Assignment], stop: Event
    ) -> None:
        self.store, self.settings, self.node, self.stop = store, settings, node, stop
        self.children = [Child(self, assignment) for assignment in assignments]
        self.failure: str | None = None
        self._announce = threading.Lock()

    def give_up(self, cause: str) -> None:
        self.failure = self.failure or cause
        self.stop.set()

    def await_turn(self, child: Child) -> None:
        """A report needs one child of each role but web. On few cores, the others' imports would delay it."""
        first = {c.assignment.role: c for c in self.children if c.assignment.role is not Role.WEB}.values()
        deadline = time.monotonic() + HEAD_START_SECONDS
        while child not in first and not all(c.has_started for c in first):
            if self.stop.wait(0.02) or time.monotonic() > deadline:
                return

    def note_ready(self) -> None:
        with suppress(StoreError):
            self.beat()
        if all(child.has_started for child in self.children) and self._announce.acquire(blocking=False):
            listener, roles = self.settings.listener, {child.assignment.role for child in self.children}
            addresses = {
                Role.LISTENER: f"{listener.ae_title}@{listener.host}:{listener.port}",
                Role.WEB: self.settings.web.url,
            }
            log.info("ready", **{role.value: address for role, address in addresses.items() if role in roles})

    def beat(self) -> None:
        """Vouch for the living children, and end a worker that has been stuck on one claim."""
        with self.store.write() as db:
            for child in self.children:
                assignment, process = child.assignment, child.process
                health.beat(
                    db,
                    assignment.name,
                    assignment.role,
                    child.error or (None if child.has_started else health.STARTING),
                )
                if (
                    process
                    and process.poll() is None
                    and not leases.renew(db, holder_name(assignment, process.pid))
                ):
                    process.kill()

    def run(self) -> None:
        scheduler = scheduler_for(self.store, self.settings, self.node, self.beat)
        for child in self.children:
            child.thread.start()
        scheduler.start()
        try:
            self.stop.wait()
        finally:
            self.stop.set()
            self._drain()
            scheduler.shutdown()
            with suppress(StoreError), self.store.write() as db:
                health.sign_off(db, f"{self.node}/")
        if self.failure:
            raise RetigonError(self.failure)
        log.info("stopped")

    def _drain(self) -> None:
        deadline = time.monotonic() + DRAIN_SECONDS
        for child in self.children:
            if child.process:
                child.process.terminate() if child.has_started else child.process.kill()
        for child in self.children:
            child.thread.join(max(0, deadline - time.monotonic()))
            if child.process:
                child.process.kill()
            child.thread.join()


def serve(settings: Settings, roles: Collection[Role], stop: Event) -> None:
    """Returns once `stop` is set and the work in hand is done."""
    node = f"{socket.gethostname()[:24]}-{secrets.token_hex(2)}"
    assignments = _assignments(settings, roles, node)
    with closing(open_store(settings, create=True)) as store:
        log.info(
            "starting", version=__version__, data_dir=str(settings.data_dir), device=assignments[-1].device
        )
        Supervisor(store, settings, node, assignments, stop).run()

"""A forked process that is started again whenever it ends, and ended when it stops making progress."""

import ctypes
import gc
import mmap
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from retigon_node.daemon.roles import Ready, Stopped
from retigon_node.errors import RetigonError
from retigon_node.log import configure_logging, describe, log
from retigon_node.settings import Settings
from retigon_node.store.health import STARTING
from retigon_node.store.leases import backoff
from retigon_node.text import duration

SILENT_SECONDS = 45
"""Without progress, after which a process is no longer vouched for."""
START_SECONDS = 600
STEADY_SECONDS = 60

_FORK = multiprocessing.get_context("fork")


@dataclass(frozen=True, kw_only=True)
class Link:
    """A child's side of its tie to the supervisor."""

    holder: str
    """A restarted process is a new holder, so it never keeps its predecessor's leases alive."""
    line: Connection
    stop: threading.Event
    pulse: Callable[[], None]
    """To be called at each sign of progress."""

    def ready(self, device: str | None = None, concerns: tuple[str, ...] = ()) -> None:
        gc.freeze()  # What was loaded at the start need not be searched for garbage again.
        self.pulse()
        self.line.send(Ready(device, concerns))


class Lifeline:
    """Ends the children with the supervisor: an orphan would keep the port and its claims."""

    def __init__(self) -> None:
        self._watched, self._held = os.pipe()

    def watch(self) -> None:
        def end_with_supervisor() -> None:
            os.read(self._watched, 1)
            os._exit(1)  # Dying abruptly is safe: every step is a transaction.

        os.close(self._held)
        threading.Thread(target=end_with_supervisor, daemon=True).start()


def _stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # From another thread: the interrupted one may hold the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


class Child:
    def __init__(
        self,
        name: str,
        role: str,
        run: Callable[[Link], None],
        patience: float,
        settings: Settings,
        lifeline: Lifeline,
    ) -> None:
        """After `patience` seconds without a pulse, its process is killed."""
        self.name, self.role, self.run, self.patience = name, role, run, patience
        self.settings, self.lifeline = settings, lifeline
        self.process: BaseProcess | None = None
        self.line: Connection | None = None
        self.ready: Ready | None = None
        """What the present process said once it had started."""
        self.has_started = False
        self.cause: str | None = None
        """Why its last process ended, until the next is ready."""
        self.explained = False
        self.started_at = self.start_at = 0.0
        self.failures = 0
        self._pulse = ctypes.c_double.from_buffer(mmap.mmap(-1, ctypes.sizeof(ctypes.c_double)))

    @property
    def holder(self) -> str | None:
        return f"{self.name}:{self.process.pid}" if self.process else None

    @property
    def silence(self) -> float:
        return time.monotonic() - self._pulse.value

    @property
    def error(self) -> str | None:
        if self.process and self.silence > SILENT_SECONDS and not self.cause:
            what = "has made no progress" if self.ready else "has been starting"
            return f"it {what} for {duration(self.silence)}"
        if self.ready and not self.explained:
            return None
        return f"{self.cause.rstrip('.')}. It is being restarted." if self.cause else STARTING

    def _beat(self) -> None:
        self._pulse.value = time.monotonic()

    def _main(self, line: Connection) -> None:
        self.lifeline.watch()
        link = Link(holder=f"{self.name}:{os.getpid()}", line=line, stop=_stop_on_signals(), pulse=self._beat)
        with suppress(OSError):
            Path("/proc/self/comm").write_text(self.role)  # For top and ps -e.
        configure_logging(self.role, self.settings.log_format, self.settings.log_level)
        try:
            self.run(link)
        except RetigonError as error:
            line.send(Stopped(describe(error)))
            sys.exit(1)
        except Exception as error:  # multiprocessing would print its message, which can quote a patient.
            log.critical("crashed", cause=describe(error))
            sys.exit(1)

    def start(self) -> None:
        """If the system has no room for a process, it is tried again later."""
        self._beat()
        self.started_at, self.explained = time.monotonic(), False
        try:
            ours, theirs = _FORK.Pipe()
            with theirs:
                process = _FORK.Process(target=self._main, args=[theirs])
                process.start()
        except OSError as error:
            self.cause, self.start_at = f"no process can be started: {error.strerror}", self.started_at + 1
            return
        self.process, self.line = process, ours

    def hear(self) -> list[object]:
        """Takes in what it says of itself, and returns the rest."""
        others = []
        with suppress(EOFError, OSError):
            while self.line and self.line.poll():
                match said := self.line.recv():
                    case Ready():
                        self.ready, self.has_started, self.cause = said, True, None
                    case Stopped():
                        self.cause, self.explained = said.cause, True
                    case _:
                        others.append(said)
        return others

    def kill(self, cause: str) -> None:
        if self.process:
            self.cause, self.ready = cause, None
            self.process.kill()

    def watch(self) -> None:
        if self.process and self.silence > (self.patience if self.ready else START_SECONDS):
            self.kill(f"it made no progress for {duration(self.silence)}")

    def reap(self) -> int | None:
        """The exit code, if its process has just ended. The next start is then scheduled."""
        if not self.process or not self.line or (code := self.process.exitcode) is None:
            return None
        self.hear()
        if (self.ready and not self.explained) or not self.cause:
            self.cause = f"it ended with exit code {code}"
        self.line.close()
        self.process.close()
        self.process = self.line = self.ready = None
        # One that was killed comes back at once: it may have met a bad photograph, with good ones behind it.
        is_failing = code > 0 and time.monotonic() - self.started_at < STEADY_SECONDS
        self.failures = self.failures + 1 if is_failing else 0
        self.start_at = time.monotonic() + backoff(self.failures)
        return code

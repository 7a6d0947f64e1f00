"""What the supervisor and its children agree on."""

import signal
import threading
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

READY = "retigon: ready"
STOPPED_BY_ERROR = 75
"""The exit code of a child that explained itself on standard output. It is no photograph's fault."""


class Role(StrEnum):
    LISTENER = "listener"
    WORKER = "worker"
    DELIVERY = "delivery"
    WEB = "web"


@dataclass(frozen=True, kw_only=True)
class Assignment:
    role: Role
    name: str
    device: Literal["cpu", "cuda"] = "cpu"
    threads: int = 1


def holder_name(assignment: Assignment, pid: int) -> str:
    """A restarted worker is a new holder, so it never keeps its predecessor's leases alive."""
    return f"{assignment.name}:{pid}"


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # From another thread: the interrupted one may hold the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop

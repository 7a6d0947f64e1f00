"""What the supervisor and its children agree on."""

from dataclasses import dataclass
from enum import StrEnum

KEEPER = "keeper"
"""The child that every node has, whatever its roles."""


class Role(StrEnum):
    LISTENER = "listener"
    WORKER = "worker"
    DELIVERY = "delivery"
    WEB = "web"


@dataclass(frozen=True)
class Ready:
    """From a child that has started."""

    device: str | None = None
    concerns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Stopped:
    """From a child that is about to end, for a cause that is no job's fault."""

    cause: str


@dataclass(frozen=True, kw_only=True)
class Member:
    name: str
    role: str
    holder: str | None
    """Under which its process takes leases, while it has one."""
    error: str | None
    ready: Ready


@dataclass(frozen=True)
class Roll:
    """To the keeper: how the children are."""

    members: list[Member]
    ended: dict[str, bool]
    """Holders that are gone, and whether each crashed."""
    is_last: bool = False


@dataclass(frozen=True)
class Recorded:
    """From the keeper, for each roll."""

    ended: tuple[str, ...] = ()
    """The holders whose jobs it has given back."""
    overdue: tuple[str, ...] = ()
    """Those that have had a job beyond its time limit."""

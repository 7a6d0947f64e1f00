"""The processes that are running, and their settings, which may no longer be those in the file."""

import hashlib
import os
import socket
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from retigon_node.headers import Header
from retigon_node.settings import Settings
from retigon_node.settings.model import Camera
from retigon_node.store import health
from retigon_node.store.database import Db

UNREADABLE = "the whole file, which cannot be read now"


def _this_host() -> str:
    """Containers can share a name, but then differ in their namespace of processes."""
    with suppress(OSError):
        return f"{socket.gethostname()} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


def _digests(file: Path) -> dict[str, str]:
    """By top-level key. They are short, so that a password cannot be confirmed against one."""
    try:
        written = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError, ValueError:
        return {UNREADABLE: ""}
    return {key: hashlib.sha256(repr(value).encode()).hexdigest()[:6] for key, value in written.items()}


class Running(BaseModel):
    """What each process publishes. It holds no secret."""

    model_config = ConfigDict(frozen=True)

    shadow: bool
    cameras: tuple[Camera, ...]
    bundle: Path | None
    destinations: tuple[str, ...]
    reserve_mb: int
    overdue_days: dict[str, float]
    host: str
    supervisor: int
    """Its process ID."""
    file: Path | None = None
    digests: dict[str, str] = {}
    """Of the file as it was at the start."""
    changed: tuple[str, ...] = ()
    """The keys that have been edited in it since."""
    device: str | None = None
    concerns: tuple[str, ...] = ()
    """Sentences for `status`."""

    @classmethod
    def of(cls, settings: Settings, file: Path | None = None) -> Self:
        review = settings.review
        return cls(
            shadow=settings.shadow,
            cameras=settings.cameras,
            bundle=settings.model.bundle,
            destinations=tuple(destination.name for destination in settings.destinations),
            reserve_mb=settings.reserve_mb,
            overdue_days={"reviews": review.overdue_days, "referrals": review.referral_overdue_days},
            host=_this_host(),
            supervisor=os.getpid(),
            file=file,
            digests=_digests(file) if file else {},
        )

    def is_gone(self) -> bool:
        """Whether it can be seen from here to have been killed, before its last heartbeat has grown old."""
        if self.host == _this_host():
            try:
                os.kill(self.supervisor, 0)
            except OSError as error:
                return isinstance(error, ProcessLookupError)
        return False

    def edited_keys(self) -> tuple[str, ...]:
        """As the file is now, if it can be seen from here; otherwise as its node last said."""
        if not self.file or self.host != _this_host() or UNREADABLE in self.digests:
            return self.changed
        now = _digests(self.file)
        if UNREADABLE in now:
            return (UNREADABLE,)
        return tuple(key for key in {**self.digests, **now} if self.digests.get(key) != now.get(key))

    def routing(self) -> tuple[object, ...]:
        """What the machines of one site must agree on, since it decides which results leave."""
        return self.shadow, {camera.name for camera in self.cameras if camera.shadow}, set(self.destinations)

    def bundle_for(self, header: Header | None) -> Path | None:
        own = (one.bundle for one in self.cameras if header and one.bundle and one.matches(header))
        return next(own, self.bundle)


@dataclass(frozen=True)
class Process:
    name: str
    role: str
    error: str | None
    running: Running | None


def processes(db: Db) -> list[Process]:
    """Those with a recent heartbeat, unless their node can be seen from here to have been killed since."""
    found = (
        Process(row.name, row.role, row.error, Running.model_validate(row.running) if row.running else None)
        for row in health.living(db)
    )
    return [process for process in found if not (process.running and process.running.is_gone())]

"""Backup, restore, and the check that files and rows agree. A backup is a data_dir with a SQLite database."""

import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from retigon_node.errors import DamagedFileError, RefusedError
from retigon_node.records import Stored
from retigon_node.settings import Settings
from retigon_node.store import health, history, keeping
from retigon_node.store.database import Store, open_store
from retigon_node.store.files import sync_directory

COMPLETE = "backup-complete"
IN_FLIGHT_SECONDS = 600

Track = Callable[[Iterable[Stored], int], Iterable[Stored]]
"""Shows progress through files, given about how many there are."""


@dataclass
class Findings:
    files: int = 0
    damaged: list[str] = field(default_factory=list)
    unnamed: list[str] = field(default_factory=list)


def _copy_files(listed: Store, source: Store, target: Store, track: Track) -> Findings:
    found = Findings()
    with listed.read() as db:
        for stored in track(keeping.stored_files(db), keeping.count_files(db)):
            try:
                target.files.write(stored.path, source.files.read(stored))
                found.files += 1
            except DamagedFileError as error:
                found.damaged.append(str(error))
    return found


def back_up(store: Store, folder: Path, actor: str, track: Track) -> Findings:
    """Rows first: files never change, so every one that the snapshot names is still there to copy."""
    if folder.exists() and any(folder.iterdir()):
        raise RefusedError(f"{folder} is not empty. Name a new folder for each backup.")
    with store.write() as db:
        history.audit(db, actor, "backup")
        health.postpone(db, "retention", 6 * 3600)
    with closing(open_store(Settings(data_dir=folder.resolve()), create=True)) as copy:
        with store.read() as source, copy.write() as target:
            keeping.copy_rows(source, target)
            health.pause_delivery(target, paused=True)
            health.sign_off(target, "")
        found = _copy_files(copy, store, copy, track)
    (folder / COMPLETE).touch(0o600)
    sync_directory(folder)
    return found


def restore(store: Store, folder: Path, actor: str, track: Track) -> Findings:
    """Delivery stays paused, since the archive may already hold later results than the backup knows of."""
    if not (folder / COMPLETE).exists():
        raise RefusedError(f"{folder} is not a complete backup.")
    with store.read() as db:
        if keeping.has_cases(db) or health.living(db):
            raise RefusedError("Restore needs a stopped node with an empty data_dir and database.")
    with closing(open_store(Settings(data_dir=folder.resolve()), create=True)) as backup:
        found = _copy_files(backup, backup, store, track)
        with backup.read() as source, store.write() as target:
            keeping.copy_rows(source, target)
            history.audit(target, actor, "restore")
    return found


def verify(store: Store, track: Track) -> Findings:
    found, started, named = Findings(), time.time(), set()
    with store.read() as db:
        for stored in track(keeping.stored_files(db), keeping.count_files(db)):
            named.add(hash(stored.path))
            found.files += 1
            try:
                store.files.read(stored)
            except DamagedFileError as error:
                found.damaged.append(str(error))
    for path in store.files.listing():
        name = path.relative_to(store.files.root).as_posix()
        with suppress(FileNotFoundError):
            if hash(name) not in named and path.stat().st_mtime < started - IN_FLIGHT_SECONDS:
                found.unnamed.append(name)
    return found

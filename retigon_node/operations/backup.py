"""Backup, restore, and the check that files and rows agree. A backup is a data_dir with a SQLite database."""

import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from retigon_node.errors import DamagedFileError, RefusedError
from retigon_node.records import Stored
from retigon_node.services.running import processes
from retigon_node.settings import Settings
from retigon_node.store import health, history, keeping
from retigon_node.store.database import Store, open_store
from retigon_node.store.files import Files, sync_directory

COMPLETE = "backup-complete"
DATABASE = "retigon.db"
IN_FLIGHT_SECONDS = 600

Track = Callable[[Iterable[Stored], int], Iterable[Stored]]
"""Shows progress through files, given about how many there are."""


@dataclass
class Findings:
    files: int = 0
    damaged: dict[str, str] = field(default_factory=dict)
    """The cause, by path."""
    unnamed: list[str] = field(default_factory=list)


def _listed(store: Store, track: Track) -> Iterable[Stored]:
    with store.read() as db:
        count = keeping.count_files(db)
    return track(keeping.stored_files(store), count)


def _copy_files(listed: Iterable[Stored], source: Files, target: Files, *, again: bool = False) -> Findings:
    """`again` passes over those that this backup has copied already."""
    found = Findings()
    for stored in listed:
        try:
            if not (again and (target.root / stored.path).exists()):
                target.write(stored.path, source.read(stored))
            found.files += 1
        except DamagedFileError as error:
            found.damaged[stored.path] = str(error)
    return found


def _unnamed(store: Store) -> Iterator[str]:
    named = {hash(stored.path) for stored in keeping.stored_files(store)}
    paths = (path.relative_to(store.files.root).as_posix() for path in store.files.listing())
    return (path for path in paths if hash(path) not in named)


def back_up(store: Store, folder: Path, actor: str, track: Track) -> Findings:
    """Files, then a snapshot of the rows, then the few files that came in between.

    Retention and erasure go on meanwhile. If they remove one of those few, the snapshot is taken again.
    """
    if folder.exists() and any(folder.iterdir()):
        raise RefusedError(f"{folder} is not empty. Name a new folder for each backup.")
    with store.write() as db:
        history.audit(db, actor, "backup")
    with closing(open_store(Settings(data_dir=folder.resolve()), create=True)) as copy:
        _copy_files(_listed(store, track), store.files, copy.files)
        while True:
            with store.read() as source, copy.write() as target:
                keeping.copy_rows(source, target)
                health.pause_delivery(target, paused=True)
                health.sign_off(target, "")
            found = _copy_files(keeping.stored_files(copy), store.files, copy.files, again=True)
            if keeping.still_named(store, found.damaged) == set(found.damaged):
                break
        for path in _unnamed(copy):
            copy.files.remove(path)
    (folder / COMPLETE).touch(0o600)
    sync_directory(folder)
    return found


def restore(store: Store, folder: Path, actor: str, track: Track) -> Findings:
    """Delivery stays paused, since the archive may already hold later results than the backup knows of.

    The backup is only read: its database is opened, and if need be migrated, as a copy in data_dir.
    """
    if not (folder / COMPLETE).exists():
        raise RefusedError(f"{folder} is not a complete backup.")
    with store.read() as db:
        if keeping.has_cases(db) or processes(db):
            raise RefusedError("Restore needs a stopped node with an empty data_dir and database.")
    scratch = store.files.root / "run" / "restoring"
    shutil.rmtree(scratch, ignore_errors=True)  # An interrupted restore leaves it.
    scratch.mkdir(0o700)
    try:
        shutil.copyfile(folder / DATABASE, scratch / DATABASE)
        with suppress(FileNotFoundError):
            shutil.copyfile(folder / f"{DATABASE}-wal", scratch / f"{DATABASE}-wal")
        with closing(open_store(Settings(data_dir=scratch), create=True)) as backup:
            found = _copy_files(_listed(backup, track), Files(folder, reserve=0), store.files)
            with backup.read() as source, store.write() as target:
                keeping.copy_rows(source, target)
                health.pause_delivery(target, paused=True)
                history.audit(target, actor, "restore")
    finally:
        shutil.rmtree(scratch)
    return found


def verify(store: Store, track: Track) -> Findings:
    """Read every file that a row names, and list those that none does. The node can keep running."""
    found, started, damaged = Findings(), time.time(), {}
    for stored in _listed(store, track):
        found.files += 1
        try:
            store.files.read(stored)
        except DamagedFileError as error:
            damaged[stored.path] = str(error)
    found.damaged = {path: damaged[path] for path in sorted(keeping.still_named(store, damaged))}
    for path in _unnamed(store):
        with suppress(FileNotFoundError):
            if (store.files.root / path).stat().st_mtime < started - IN_FLIGHT_SECONDS:
                found.unnamed.append(path)
    return found

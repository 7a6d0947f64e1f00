"""Brings the database to this release's format: once, however many nodes start together."""

import secrets
import sys
import time
import uuid
from pathlib import Path

from alembic import command
from alembic.config import Config
from filelock import FileLock
from sqlalchemy import Connection, Engine, column, exists, func, insert, select, table

from retigon_node.errors import StoreError
from retigon_node.shipped import shipped
from retigon_node.store import counters
from retigon_node.store.sql import NOW
from retigon_node.store.tables import REVISION
from retigon_node.store.tables.operations import node, processes

MIGRATION_LOCK = 0x7265_7469
QUIET_SECONDS = 2
SILENCE_SECONDS = 15
"""Longer than any release leaves between two heartbeats."""


def alembic_config(db: Connection) -> Config:
    started = time.monotonic()

    def progress(step: str) -> None:
        """Only once it is slow enough for someone to wonder."""
        if (seconds := time.monotonic() - started) > QUIET_SECONDS:
            print(f"Migrating the database, {seconds:.0f} s so far: {step}", file=sys.stderr, flush=True)

    config = Config(attributes={"connection": db, "progress": progress})
    config.set_main_option("script_location", str(shipped("alembic")).replace("%", "%%"))
    return config


def _heartbeats(engine: Engine) -> set[float]:
    """The recent ones of an earlier release. There are none once another node has migrated."""
    recent = processes.c.seen_at.between(NOW - SILENCE_SECONDS, NOW)
    is_earlier = exists().where(table("alembic_version", column("version_num")).c.version_num != REVISION)
    with engine.connect() as db:
        return set(db.scalars(select(processes.c.seen_at).where(recent, is_earlier)))


def require_earlier_release_stopped(engine: Engine) -> None:
    """Raises `StoreError` if one still runs. One that was killed is known by its silence, so this waits."""
    known = latest = _heartbeats(engine)
    while latest:
        if latest - known:
            raise StoreError(
                "An earlier release is running on this database, which this one must migrate. "
                "Stop every node that shares it, and try again."
            )
        time.sleep(0.2)
        latest = _heartbeats(engine)


def _upgrade(db: Connection) -> None:
    counters.remove(db)  # Rebuilding a table would lose its triggers, or trip over them.
    command.upgrade(alembic_config(db), "head")
    counters.install(db)
    if not db.scalar(select(node.c.id)):
        db.execute(insert(node).values(device_uid=f"2.25.{uuid.uuid4().int}", secret=secrets.token_hex(32)))


def migrate(engine: Engine, lock_file: Path) -> None:
    """In one transaction, so that a migration that is interrupted changes nothing."""
    if engine.dialect.name != "sqlite":
        with engine.begin() as db:
            db.execute(select(func.pg_advisory_xact_lock(MIGRATION_LOCK)))
            _upgrade(db)
        return
    # SQLite gives its log files the mode of the database, and cannot wait to change the journal mode.
    Path(str(engine.url.database)).touch(0o600)
    with FileLock(lock_file), engine.begin() as db:
        db.exec_driver_sql("PRAGMA journal_mode = WAL")
        # Or a table that others refer to could not be rebuilt.
        db.exec_driver_sql("PRAGMA foreign_keys = OFF")
        db.exec_driver_sql("BEGIN IMMEDIATE")
        _upgrade(db)
    engine.dispose()

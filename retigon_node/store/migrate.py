"""Brings the database to this release's format: once, however many nodes start together."""

import secrets
import sys
import time
import uuid
from pathlib import Path

from alembic import command
from alembic.config import Config
from filelock import FileLock
from sqlalchemy import Connection, Engine, func, insert, select

from retigon_node.shipped import shipped
from retigon_node.store import counters
from retigon_node.store.tables.operations import node

MIGRATION_LOCK = 0x7265_7469
QUIET_SECONDS = 2


def alembic_config(db: Connection) -> Config:
    started = time.monotonic()

    def progress(step: str) -> None:
        """Only once it is slow enough for someone to wonder."""
        if (seconds := time.monotonic() - started) > QUIET_SECONDS:
            print(f"Migrating the database, {seconds:.0f} s so far: {step}", file=sys.stderr, flush=True)

    config = Config(attributes={"connection": db, "progress": progress})
    config.set_main_option("script_location", str(shipped("alembic")).replace("%", "%%"))
    return config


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

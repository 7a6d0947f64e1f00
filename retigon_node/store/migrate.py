"""Brings the database to this release's format: once, however many nodes start together."""

import secrets
import uuid
from pathlib import Path

from alembic import command
from alembic.config import Config
from filelock import FileLock
from sqlalchemy import func, insert, select

from retigon_node.shipped import shipped
from retigon_node.store.database import Db, Store
from retigon_node.store.tables.operations import node

MIGRATION_LOCK = 0x7265_7469


def alembic_config(db: Db) -> Config:
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(shipped("alembic")).replace("%", "%%"))
    return config


def migrate(store: Store) -> None:
    if store.is_sqlite:
        # SQLite gives its log files the mode of the database, and cannot wait to change the journal mode.
        Path(str(store.url.database)).touch(0o600)
        with FileLock(store.files.root / "run" / "migration.lock"), store.engine.connect() as db:
            db.exec_driver_sql("PRAGMA journal_mode = WAL")
    with store.write() as db:
        if not store.is_sqlite:
            db.execute(select(func.pg_advisory_xact_lock(MIGRATION_LOCK)))
        command.upgrade(alembic_config(db), "head")
        if not db.scalar(select(node.c.id)):
            db.execute(
                insert(node).values(device_uid=f"2.25.{uuid.uuid4().int}", secret=secrets.token_hex(32))
            )

"""Wakes a waiting process when there is work. Only a hint: every waiter also looks on a timer."""

import errno
import os
import select
import time
import uuid
from collections.abc import Collection
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Any, Protocol

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import SQLAlchemyError

POOLED_SECONDS = 0.25


class Topic(StrEnum):
    CASES = "retigon_cases"
    OUTBOX = "retigon_outbox"


def wake(db: Connection, topic: Topic) -> None:
    """Takes effect when the transaction commits."""
    db.info["wake"].add(topic)


class Bell(Protocol):
    def wait(self, seconds: float) -> None: ...

    def close(self) -> None: ...


class FifoBell:
    """For SQLite, whose users all share one machine: a named pipe for each waiter."""

    def __init__(self, root: Path, topic: Topic) -> None:
        self.path = root / "run" / f"{topic}.{uuid.uuid4().hex}"
        # It gets its name only once it has a reader, or `ring` would take it for a dead waiter's.
        unnamed = self.path.with_name(self.path.suffix)
        os.mkfifo(unnamed, 0o600)
        self.descriptor = os.open(unnamed, os.O_RDWR | os.O_NONBLOCK)
        unnamed.rename(self.path)

    def wait(self, seconds: float) -> None:
        if select.select([self.descriptor], [], [], seconds)[0]:
            os.read(self.descriptor, 2**16)

    def close(self) -> None:
        self.path.unlink(missing_ok=True)
        os.close(self.descriptor)

    @staticmethod
    def ring(root: Path, topics: Collection[Topic]) -> None:
        if not topics:
            return
        with suppress(OSError), os.scandir(root / "run") as entries:
            for entry in entries:
                if entry.name.startswith(tuple(topics)):
                    with suppress(OSError):
                        _ring_fifo(entry.path)


def _ring_fifo(path: str) -> None:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno == errno.ENXIO:  # No reader: its waiter has died.
            Path(path).unlink()
        return
    try:
        os.write(descriptor, b".")
    finally:
        os.close(descriptor)


class NotifyBell:
    """For PostgreSQL: LISTEN and NOTIFY, across machines. Behind a pooler it looks more often instead."""

    def __init__(self, engine: Engine, topic: Topic) -> None:
        self.engine, self.topic = engine, topic
        self.connection: Any = None
        self.is_pooled = False

    def _listen(self) -> None:
        pooled = self.engine.raw_connection()
        self.connection = pooled.driver_connection
        pooled.detach()
        self._detached = pooled  # Its end would close the connection.
        self.connection.rollback()
        self.connection.autocommit = True
        # A pooler invents the number that it greets with. It would hand our notifications to other clients.
        (server,) = self.connection.execute("SELECT pg_backend_pid()").fetchone()
        self.is_pooled = server != self.connection.info.backend_pid
        if self.is_pooled:
            self.close()
        else:
            self.connection.execute(f"LISTEN {self.topic}")

    def wait(self, seconds: float) -> None:
        import psycopg

        try:
            if self.is_pooled:
                time.sleep(min(seconds, POOLED_SECONDS))
            elif self.connection:
                list(self.connection.notifies(timeout=seconds, stop_after=1))
            else:
                self._listen()  # Returning at once makes the caller look for what came before the LISTEN.
        except psycopg.Error, SQLAlchemyError:
            self.close()
            time.sleep(seconds)

    def close(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None

    @staticmethod
    def ring(db: Connection, topics: Collection[Topic]) -> None:
        for topic in topics:
            db.exec_driver_sql(f"NOTIFY {topic}")

"""Opens a node's database and files."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DatabaseError, DBAPIError, InterfaceError, OperationalError

from retigon_node.errors import ConfigError, RetigonError, StoreError
from retigon_node.settings import Settings
from retigon_node.store.files import Files
from retigon_node.store.tables import REVISION
from retigon_node.store.wake import Bell, FifoBell, NotifyBell, Topic

Db = Connection
"""A connection inside a transaction. The other packages pass it on and write no SQL."""


_POSTGRESQL_TURN = (
    "SET LOCAL lock_timeout = '30s'; SET LOCAL idle_in_transaction_session_timeout = '60s'; "
    "SELECT pg_advisory_xact_lock(1919251561)"
)


def database_url(settings: Settings) -> URL:
    if not settings.database_url:
        return URL.create("sqlite", database=str(settings.data_dir / "retigon.db"))
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (ArgumentError, ValueError):
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise ConfigError("database_url must look like postgresql://user:password@host/database.")


def make_engine(url: URL) -> Engine:
    if url.get_backend_name() == "postgresql":
        patience = {"connect_timeout": 10, "keepalives_idle": 20, "tcp_user_timeout": 30_000}
        return create_engine(url, hide_parameters=True, pool_pre_ping=True, connect_args=patience)
    engine = create_engine(url, hide_parameters=True, connect_args={"timeout": 30, "isolation_level": None})

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")

    return engine


class Store:
    def __init__(self, settings: Settings) -> None:
        self.url = database_url(settings)
        self.engine = make_engine(self.url)
        self.files = Files(settings.data_dir, reserve=settings.reserve_mb * 2**20)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"

    @contextmanager
    def _transaction(self, *begin: str) -> Iterator[Db]:
        try:
            with self.engine.begin() as db:
                for statement in begin:
                    db.exec_driver_sql(statement)
                yield db
        except DBAPIError as error:
            # Only these are about the database itself; the others are bugs, and can quote a row.
            if type(error) not in (OperationalError, InterfaceError, DatabaseError):
                raise
            raise self.unusable(error) from error

    def unusable(self, error: DBAPIError) -> StoreError:
        cause = " ".join(str(error.orig).split())[:300]
        return StoreError(f"The database ({self.url.set(query={})}) cannot be used: {cause}")

    def read(self) -> AbstractContextManager[Db]:
        """One snapshot, so that facts read in several queries agree."""
        return self._transaction(
            "BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        )

    @contextmanager
    def write(self, *, dry_run: bool = False, durable: bool = True) -> Iterator[Db]:
        """A transaction, after which those it asked to `wake` are woken.

        Writers take turns on either database, so a rule that spans visits needs no locks of its own.
        One that is not `durable` survives a crash of the process, but may be lost with the power.
        """
        topics: set[Topic] = set()
        if self.is_sqlite:
            begin = [f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}", "BEGIN IMMEDIATE"]
        else:
            begin = [_POSTGRESQL_TURN + ("" if durable else "; SET LOCAL synchronous_commit = off")]
        with self._transaction(*begin) as db:
            db.info["wake"] = topics
            yield db
            if dry_run:
                db.rollback()
            elif not self.is_sqlite:
                NotifyBell.ring(db, topics)
        if self.is_sqlite:
            FifoBell.ring(self.files.root, topics)

    def scrub(self) -> None:
        """Leave no trace of deleted rows in SQLite's free space or its log. Writers wait meanwhile."""
        if self.is_sqlite:
            with self._transaction("VACUUM") as db:
                if db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                    raise StoreError(
                        "A long read, such as a backup or an export, keeps the database's log in use."
                    )

    def bell(self, topic: Topic) -> Bell:
        return FifoBell(self.files.root, topic) if self.is_sqlite else NotifyBell(self.engine, topic)

    def revision(self) -> str | None:
        if self.is_sqlite and not Path(str(self.url.database)).exists():
            return None
        with self.read() as db:
            exists = inspect(db).has_table("alembic_version")
            return db.scalar(text("SELECT version_num FROM alembic_version")) if exists else None

    def close(self) -> None:
        self.engine.dispose()


def open_store(settings: Settings, *, create: bool = False) -> Store:
    """With `create`, make or migrate what is missing; without it, change nothing."""
    store = Store(settings)
    try:
        if create:
            store.files.prepare()
        revision = store.revision()
        if revision and revision > REVISION:
            raise StoreError(
                f"The database has format {revision}, from a later release; this one knows up to {REVISION}. "
                "Upgrade retigon-node."
            )
        if revision != REVISION:
            if not create:
                raise StoreError(
                    f"This release has not run in {settings.data_dir} yet. Start it: retigon serve"
                )
            from retigon_node.store.migrate import migrate

            migrate(store.engine, settings.data_dir / "run" / "migration.lock")
    except OSError as error:
        raise StoreError(
            f"data_dir {settings.data_dir} cannot be used: {error.strerror}. Run as the user who owns it."
        ) from error
    except DBAPIError as error:
        store.close()
        raise store.unusable(error) from error
    except RetigonError:
        store.close()
        raise
    return store

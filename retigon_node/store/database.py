"""Opens a node's database and files."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DatabaseError, DBAPIError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from retigon_node.errors import ConfigError, RetigonError, StoreError
from retigon_node.settings import Settings
from retigon_node.store.files import Files
from retigon_node.store.tables import REVISION
from retigon_node.store.wake import Bell, FifoBell, NotifyBell, Topic

Db = Connection
"""A connection inside a transaction. The other packages pass it on and write no SQL."""

PATIENCE_SECONDS = 30
WRITES_PER_CHECKPOINT = 100
READ_ONLY, NOT_PERMITTED, DAMAGED = "25006", ("42501", "3F000"), "XX"
"""PostgreSQL's error codes, and a class of them."""

_SQLITE_SETTINGS = (
    "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; "
    f"PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {64 * 2**20}"
)
_POSTGRESQL_TURN = (
    f"SET LOCAL lock_timeout = '{PATIENCE_SECONDS}s'; SET LOCAL idle_in_transaction_session_timeout = '60s'; "
    "SELECT pg_advisory_xact_lock(1919251561)"
)


def database_url(settings: Settings) -> URL:
    if not settings.database_url:
        return URL.create("sqlite", database=str(settings.data_dir / "retigon.db"))
    try:
        url = make_url(settings.database_url.get_secret_value())
    except ArgumentError, ValueError:
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise ConfigError("database_url must look like postgresql://user:password@host/database.")


def make_engine(url: URL) -> Engine:
    if url.get_backend_name() == "postgresql":
        options: dict[str, Any] = {"connect_timeout": 10, "keepalives_idle": 20, "tcp_user_timeout": 30_000}
        if len(url.normalized_query.get("host", ())) > 1 or "," in str(url.query.get("host")):
            options["target_session_attrs"] = "read-write"
        options = {name: value for name, value in options.items() if name not in url.query}
        # Behind PgBouncer the next transaction has another server, which knows no prepared statement.
        options["prepare_threshold"] = None
        return create_engine(url, hide_parameters=True, pool_pre_ping=True, connect_args=options)
    options = {"timeout": PATIENCE_SECONDS, "isolation_level": None}
    engine = create_engine(url, hide_parameters=True, max_overflow=-1, connect_args=options)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.executescript(_SQLITE_SETTINGS)

    return engine


def _sqlstate(error: DBAPIError) -> str:
    return getattr(error.orig, "sqlstate", None) or ""


def _is_outage(error: DBAPIError) -> bool:
    """Whether it is about the database itself. The others are bugs, and can quote a row."""
    return (
        type(error) in (OperationalError, InterfaceError, DatabaseError)
        or error.connection_invalidated
        or _sqlstate(error) in (READ_ONLY, *NOT_PERMITTED)
        or _sqlstate(error).startswith(DAMAGED)
    )


class Store:
    def __init__(self, settings: Settings) -> None:
        self.url = database_url(settings)
        self.engine = make_engine(self.url)
        self.files = Files(settings.data_dir, reserve=settings.reserve_mb * 2**20)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self._turn = threading.Lock()
        self._writes = 0

    @contextmanager
    def _transaction(self, *begin: str) -> Iterator[Db]:
        try:
            with self.engine.begin() as db:
                for statement in begin:
                    db.exec_driver_sql(statement)
                yield db
        except PoolTimeoutError as error:
            raise self._unusable("every connection is waiting for it") from error
        except DBAPIError as error:
            if not _is_outage(error):
                raise
            if _sqlstate(error) == READ_ONLY:
                self.engine.dispose()  # A new connection may reach the new primary.
            raise self.unusable(error) from error

    def _unusable(self, cause: str) -> StoreError:
        return StoreError(f"The database ({self.url.set(query={})}) cannot be used: {cause}")

    def unusable(self, error: DBAPIError) -> StoreError:
        """The cause in the server's words and, where there is a usual one, the fix."""
        said = getattr(getattr(error.orig, "diag", None), "message_primary", None) or str(error.orig)
        cause = " ".join(said.split())[:300]
        if _sqlstate(error) == READ_ONLY:
            cause = "it is read-only. Promote the standby, or name the primary in database_url."
        elif _sqlstate(error) in NOT_PERMITTED:
            database, user = self.url.database, self.url.username or "the node's user"
            cause += (
                ". The node's user must own the database and its tables. As a superuser, run: "
                f'ALTER DATABASE "{database}" OWNER TO "{user}"; and for each table that another user made: '
                f'ALTER TABLE … OWNER TO "{user}";'
            )
        return self._unusable(cause)

    @contextmanager
    def _own_turn(self) -> Iterator[None]:
        """Threads queue here, rather than each holding a connection and, on SQLite, polling for the lock."""
        if not self._turn.acquire(timeout=PATIENCE_SECONDS):
            raise self._unusable(f"an earlier write has not ended in {PATIENCE_SECONDS} s")
        try:
            yield
        finally:
            self._turn.release()

    def _checkpoint(self) -> None:
        """While holding the write lock. Before SQLite 3.51.3, a checkpoint that races with another
        connection's commit can corrupt the database (the WAL-reset bug), so the automatic ones are off."""
        with suppress(StoreError), self._transaction("BEGIN IMMEDIATE"), self._transaction() as other:
            other.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()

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
        with self._own_turn():
            with self._transaction(*begin) as db:
                db.info["wake"] = topics
                yield db
                if dry_run:
                    db.rollback()
                elif not self.is_sqlite:
                    NotifyBell.ring(db, topics)
            if self.is_sqlite:
                FifoBell.ring(self.files.root, topics)
                self._writes += 1
                if self._writes % WRITES_PER_CHECKPOINT == 0:
                    self._checkpoint()

    def is_read_only(self) -> bool:
        """Whether it answers but can store nothing, as a standby does."""
        if self.is_sqlite:
            return False
        with self._transaction() as db:
            return db.exec_driver_sql("SHOW transaction_read_only").scalar() == "on"

    def scrub(self) -> None:
        """Leave no trace of deleted rows in SQLite's free space or its log. Writers wait meanwhile.

        `secure_delete` is not enough: a page that was rebuilt keeps stale copies of rows that moved from it.
        """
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
            from retigon_node.store.migrate import migrate, require_earlier_release_stopped

            if revision:
                require_earlier_release_stopped(store.engine)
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

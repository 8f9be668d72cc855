"""Postgres or SQLite, through SQLAlchemy. Queries are plain functions of a connection."""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

import anyio.to_thread
import sqlalchemy
from sqlalchemy import Connection, Engine, Table, event, exc
from sqlalchemy.dialects import postgresql, sqlite

from runguard.db.postgres_engine import READ_ONLY, hosts_of, postgres_engine
from runguard.db.sqlite_files import scrub, use_write_ahead_log
from runguard.settings import Settings

__all__ = [
    "Connection",
    "Database",
    "DatabaseUnavailableError",
    "DatabaseUnwritableError",
    "QueryTooSlowError",
    "upsert",
]

_WAIT_SECONDS = 15  # a frozen server never answers, and its sockets never time out
_STATEMENT_SECONDS = 10
# The second limit frees the locks of a RunGuard server that hangs, or is cut off, in a transaction.
_LIMITS = (
    f"SET LOCAL statement_timeout = '{_STATEMENT_SECONDS}s'; "
    "SET LOCAL idle_in_transaction_session_timeout = '60s'"
)
_MOST_BYTES_REWRITTEN = 256 << 20  # of a SQLite file, whose writers wait meanwhile
_QUERY_CANCELED = "57014"
_UNDEFINED_TABLE = "42P01"
_DISK_FULL = "53100"
_SQLITE_DISK_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY)
_DISK_FAULT_SECONDS = 10  # longer than any job waits before it tries a failed write again
_LOCK_SECONDS = 10
_PROBE_LOCK_SECONDS = 2
_PROBE_TIMEOUTS = 12  # of the state store's

P = ParamSpec("P")
T = TypeVar("T")


class DatabaseUnavailableError(Exception):
    """The message is one line, and holds no password."""


class DatabaseUnwritableError(DatabaseUnavailableError):
    """It is read-only, full or locked, and can still be read."""


class _ReadOnlyError(DatabaseUnwritableError):
    pass


class StaleError(Exception):
    """What is stored is no longer what the change was meant for. Its transaction changes nothing."""


class QueryTooSlowError(DatabaseUnavailableError):
    pass


class Database:
    def __init__(self, settings: Settings) -> None:
        if settings.database_url is None:
            path = settings.data_file("runguard.sqlite3")
            self.name = f"The database file {path}"
            self._engine = _sqlite_engine(str(path))
        else:
            self._engine = postgres_engine(settings.database_url)
            self.name = f"Postgres at {hosts_of(self._engine.url)}"
        self._probe_fault: DatabaseUnavailableError | None = None
        self._disk_fault: DatabaseUnavailableError | None = None
        self._disk_fault_ends = 0.0  # monotonic
        self._probe_seconds = _PROBE_TIMEOUTS * settings.store_timeout_seconds
        self._is_closed = False
        self._probe: asyncio.Task[None] | None = None

    @property
    def fault(self) -> DatabaseUnavailableError | None:
        """Why it takes no writes, as far as the latest probe and writes have shown."""
        return self._probe_fault or (self._disk_fault if time.monotonic() < self._disk_fault_ends else None)

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                if connection.dialect.name == "sqlite":
                    connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                else:
                    connection.exec_driver_sql(_LIMITS)
                yield connection
        except exc.TimeoutError:
            raise DatabaseUnavailableError(f"{self.name} has no free connection.") from None
        except (exc.DataError, exc.IntegrityError):
            raise
        except exc.DBAPIError as error:
            failure = self._unavailable(error)
            if write and _is_disk_fault(error):
                self._disk_fault, self._disk_fault_ends = failure, time.monotonic() + _DISK_FAULT_SECONDS
            raise failure from None
        finally:
            # A cancelled query's thread can outlive `close`, and would keep its connection.
            if self._is_closed:
                self._engine.pool.dispose()

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._in_thread(False, lambda connection: query(connection, *args, **kwargs))

    async def write(
        self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._in_thread(True, lambda connection: query(connection, *args, **kwargs))

    async def probe(self) -> None:
        """Bring `fault` up to date. All who wait share one probe, so a frozen database holds one thread."""
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(self._run_probe())
        if not (await asyncio.wait([self._probe], timeout=self._probe_seconds))[0]:
            self._probe_fault = DatabaseUnavailableError(f"{self.name} does not answer.")

    async def if_writable(self, work: Callable[[], Awaitable[object]]) -> None:
        """For writes that only bring a read up to date, and so must not fail it."""
        # A database that was down at the latest probe may be back, and if not, the read fails anyway.
        if not isinstance(self.fault, DatabaseUnwritableError):
            with suppress(DatabaseUnwritableError):
                await work()

    async def scrub(self, whatever_its_size: bool = False) -> None:
        """Clear what was deleted out of a SQLite file. Postgres's files are left to its own vacuum."""
        if self._engine.dialect.name == "sqlite":
            most_bytes = None if whatever_its_size else _MOST_BYTES_REWRITTEN
            try:
                await anyio.to_thread.run_sync(scrub, Path(str(self._engine.url.database)), most_bytes)
            except sqlite3.Error as error:
                raise DatabaseUnavailableError(f"{self.name} cannot be rewritten: {error}.") from None

    def close(self) -> None:
        self._is_closed = True
        self._engine.pool.dispose()

    async def _run_probe(self) -> None:
        try:
            await self._in_thread(False, self._try_writing)
        except DatabaseUnavailableError as error:
            self._probe_fault = error
        else:
            self._probe_fault = None

    def _try_writing(self, connection: Connection) -> None:
        """It changes nothing, so an idle database stays idle. Only a real write shows a full disk."""
        if connection.dialect.name != "sqlite":
            connection.exec_driver_sql("UPDATE directory_revision SET revision = revision WHERE false")
            return
        connection.exec_driver_sql("ROLLBACK")
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {_PROBE_LOCK_SECONDS * 1000}")
        try:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {_LOCK_SECONDS * 1000}")

    async def _in_thread(self, write: bool, query: Callable[[Connection], T]) -> T:
        def attempt() -> T:
            with self.transaction(write) as connection:
                return query(connection)

        def run() -> T:
            try:
                return attempt()
            except _ReadOnlyError:  # nothing was written, and a new connection may reach the primary
                return attempt()

        try:
            async with asyncio.timeout(_WAIT_SECONDS):
                return await anyio.to_thread.run_sync(run, abandon_on_cancel=True)
        except TimeoutError:
            raise DatabaseUnavailableError(f"{self.name} does not answer.") from None

    def _unavailable(self, error: exc.DBAPIError) -> DatabaseUnavailableError:
        state = getattr(error.orig, "sqlstate", None)
        if state == _QUERY_CANCELED:
            return QueryTooSlowError(f"{self.name} needed more than {_STATEMENT_SECONDS} s for a query.")
        if state == _UNDEFINED_TABLE:
            return DatabaseUnavailableError(f"{self.name} is not migrated yet.")
        if state == READ_ONLY:
            return _ReadOnlyError(f"{self.name} is read-only.")
        reason = (
            str(error.orig).partition("\n")[0].rpartition("failed: ")[2].removeprefix("FATAL:").strip(" .")
        )
        if _is_disk_fault(error) or _sqlite_code(error) == sqlite3.SQLITE_BUSY:
            return DatabaseUnwritableError(f"{self.name} cannot be written: {reason}.")
        return DatabaseUnavailableError(f"{self.name} cannot be used: {reason}.")


def upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that can say what to do on a conflict."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def _is_disk_fault(error: exc.DBAPIError) -> bool:
    return getattr(error.orig, "sqlstate", None) == _DISK_FULL or _sqlite_code(error) in _SQLITE_DISK_FAULTS


def _sqlite_code(error: exc.DBAPIError) -> int:
    return getattr(error.orig, "sqlite_errorcode", 0) & 0xFF


def _sqlite_engine(path: str) -> Engine:
    engine = sqlalchemy.create_engine(
        sqlalchemy.URL.create("sqlite", database=path),
        connect_args={"timeout": _LOCK_SECONDS},
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # `transaction` sends BEGIN itself, to take the write lock first
        use_write_ahead_log(connection)
        connection.execute("PRAGMA foreign_keys = ON")

    return engine

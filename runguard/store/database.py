"""Postgres or SQLite, through SQLAlchemy. Queries are plain functions of a connection."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import anyio.to_thread
import sqlalchemy
from sqlalchemy import Connection, Engine, Table, event, exc
from sqlalchemy.dialects import postgresql, sqlite

from runguard.infra.settings import Settings, SettingsError
from runguard.store.sqlite_scrub import scrub
from runguard.store.sqlite_wal import use_write_ahead_log

__all__ = ["Connection", "Database", "DatabaseUnavailableError", "QueryTooSlowError", "upsert"]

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
_POSTGRES_DEFAULTS = {"connect_timeout": "3", "keepalives_idle": "10", "tcp_user_timeout": "10000"}

P = ParamSpec("P")
T = TypeVar("T")


class DatabaseUnavailableError(Exception):
    """The message is one line, and holds no password."""


class QueryTooSlowError(DatabaseUnavailableError):
    pass


class Database:
    def __init__(self, settings: Settings) -> None:
        if settings.database_url is None:
            path = settings.data_file("runguard.sqlite3")
            self.name = f"The database file {path}"
            self._engine = _sqlite_engine(str(path))
        else:
            self._engine = _postgres_engine(settings.database_url)
            url = self._engine.url
            self.name = f"Postgres at {url.host or url.query.get('host', 'its socket')}:{url.port or 5432}"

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
            raise self._unavailable(error) from None

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._in_thread(False, lambda connection: query(connection, *args, **kwargs))

    async def write(
        self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._in_thread(True, lambda connection: query(connection, *args, **kwargs))

    async def scrub(self, whatever_its_size: bool = False) -> None:
        """Clear what was deleted out of a SQLite file. Postgres's files are left to its own vacuum."""
        if self._engine.dialect.name == "sqlite":
            most_bytes = None if whatever_its_size else _MOST_BYTES_REWRITTEN
            try:
                await anyio.to_thread.run_sync(scrub, Path(str(self._engine.url.database)), most_bytes)
            except sqlite3.Error as error:
                raise DatabaseUnavailableError(f"{self.name} cannot be rewritten: {error}.") from None

    def close(self) -> None:
        self._engine.dispose()

    async def _in_thread(self, write: bool, query: Callable[[Connection], T]) -> T:
        def run() -> T:
            with self.transaction(write) as connection:
                return query(connection)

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
        reason = (
            str(error.orig).partition("\n")[0].rpartition("failed: ")[2].removeprefix("FATAL:").strip(" .")
        )
        return DatabaseUnavailableError(f"{self.name} cannot be used: {reason}.")


def upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that can say what to do on a conflict."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def _postgres_engine(address: str) -> Engine:
    try:
        url = sqlalchemy.make_url(address).set(drivername="postgresql+psycopg")
        if "@" in (url.host or ""):  # an unescaped @ in the password; errors would print the rest of it
            raise ValueError
        options: dict[str, Any] = {
            key: value for key, value in _POSTGRES_DEFAULTS.items() if key not in url.query
        }
        return sqlalchemy.create_engine(
            url,
            # Unprepared statements suit PgBouncer, and let the planner see each search's words.
            connect_args={**options, "prepare_threshold": None},
            pool_size=4,
            max_overflow=6,
            pool_timeout=5,
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except (exc.ArgumentError, ValueError):
        raise SettingsError(
            "RUNGUARD_DATABASE_URL is wrong: write postgresql://user:password@host/name, "
            "with special characters percent-encoded."
        ) from None


def _sqlite_engine(path: str) -> Engine:
    engine = sqlalchemy.create_engine(
        sqlalchemy.URL.create("sqlite", database=path), connect_args={"timeout": 10}, hide_parameters=True
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # `transaction` sends BEGIN itself, to take the write lock first
        use_write_ahead_log(connection)
        connection.execute("PRAGMA foreign_keys = ON")

    return engine

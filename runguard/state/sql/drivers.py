"""The little that differs between SQLite and Postgres: transactions, locks, and statements on many rows."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Protocol, TypeVar

import anyio.to_thread
import msgspec
from sqlalchemy import Connection, Table
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.schema import CreateIndex, CreateTable

from runguard.db.database import Database, DatabaseUnavailableError
from runguard.db.sqlite_files import scrub, use_write_ahead_log
from runguard.settings import Settings, SettingsError
from runguard.state.base import StoreUnavailableError
from runguard.state.sql.tables import metadata

FILE_VERSION = 3
_RETRY_SECONDS = 0.001
_MOST_BYTES_REWRITTEN = 32 << 20  # decisions wait meanwhile

T = TypeVar("T")
Row = Sequence[Any]


class Sql(Protocol):
    """One transaction. Queries mark their parameters with `?`."""

    def run(self, query: str, *parameters: object) -> list[Any]: ...

    def among(self, query: str, account: int, names: Sequence[str]) -> list[Any]:
        """For a query that has the account as its parameter, and ends in `IN`."""

    def put(self, table: Table, rows: Sequence[Row]) -> None:
        """Insert or replace."""

    def lock(self, account: int) -> int:
        """Keep other transactions away from the account. Returns its revision."""


class Driver(Protocol):
    name: str

    async def transact(self, work: Callable[[Sql], T], note_progress: Callable[[], None]) -> T: ...

    async def scrub(self, whatever_its_size: bool) -> None: ...

    def close(self) -> None: ...


class Sqlite:
    """Works on the event loop, which is quicker than a thread, and never blocks it on a lock."""

    def __init__(self, path: Path | None) -> None:
        self.name = f"The state file {path}" if path else "This server's memory"
        self._path = path
        try:
            self._db = _open_sqlite(path)
        except sqlite3.Error as error:
            raise SettingsError(f"{self.name} cannot be opened: {error}. Check RUNGUARD_DATA_DIR.") from None

    async def transact(self, work: Callable[[Sql], T], note_progress: Callable[[], None]) -> T:
        others_version = None
        try:
            while not self._begin():
                # Waiting for workers that keep committing is contention, and no failure.
                if (version := self.run("PRAGMA data_version")) != others_version and others_version:
                    note_progress()
                others_version = version
                await asyncio.sleep(_RETRY_SECONDS)
            with self._db:
                return work(self)
        except sqlite3.Error as error:
            raise StoreUnavailableError(f"{self.name} cannot be written: {error}.") from None

    def run(self, query: str, *parameters: object) -> list[Any]:
        return self._db.execute(query, parameters).fetchall()

    def among(self, query: str, account: int, names: Sequence[str]) -> list[Any]:
        return self.run(
            f"{query} (SELECT value FROM json_each(?))", account, msgspec.json.encode(names).decode()
        )

    def put(self, table: Table, rows: Sequence[Row]) -> None:
        self._db.executemany(_upsert(table, f"VALUES ({', '.join('?' * len(rows[0]))})"), rows)

    def lock(self, account: int) -> int:
        rows = self.run("SELECT revision FROM state_accounts WHERE account = ?", account)
        return int(rows[0][0]) if rows else 0

    async def scrub(self, whatever_its_size: bool) -> None:
        if self._path is not None:
            try:
                most_bytes = None if whatever_its_size else _MOST_BYTES_REWRITTEN
                await anyio.to_thread.run_sync(scrub, self._path, most_bytes)
            except sqlite3.Error as error:
                raise StoreUnavailableError(f"{self.name} cannot be rewritten: {error}.") from None

    def close(self) -> None:
        self._db.close()

    def _begin(self) -> bool:
        try:
            self._db.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            return False
        return True


class Postgres:
    """It has a pool of its own, so that slow searches cannot hold up decisions."""

    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings)
        self.name = self._database.name
        self._threads = anyio.CapacityLimiter(4)

    async def transact(self, work: Callable[[Sql], T], note_progress: Callable[[], None]) -> T:
        def run() -> T:
            with self._database.transaction(write=True) as connection:
                return work(_PostgresTransaction(connection))

        try:
            return await anyio.to_thread.run_sync(run, abandon_on_cancel=True, limiter=self._threads)
        except DatabaseUnavailableError as error:
            raise StoreUnavailableError(*error.args) from None

    async def scrub(self, whatever_its_size: bool) -> None:
        """Postgres's files are left to its own vacuum."""

    def close(self) -> None:
        self._database.close()


class _PostgresTransaction:
    _LOCK_CLASS = 0x52475374  # "RGSt"

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def run(self, query: str, *parameters: object) -> list[Any]:
        result = self._connection.exec_driver_sql(query.replace("?", "%s"), parameters)
        return list(result) if result.returns_rows else []

    def among(self, query: str, account: int, names: Sequence[str]) -> list[Any]:
        listed = msgspec.json.encode(names).decode()
        return self.run(
            f"{query.removesuffix('IN')}= ANY(ARRAY(SELECT json_array_elements_text(?::json)))",
            account,
            listed,
        )

    def put(self, table: Table, rows: Sequence[Row]) -> None:
        # All rows in one parameter take a fraction of the time of a statement for each.
        self.run(_upsert(table, _from_json(table)), msgspec.json.encode(rows).decode())

    def lock(self, account: int) -> int:
        # The timeout frees the lock of a server that hangs, or is cut off, while it has it.
        timeout = "set_config('idle_in_transaction_session_timeout', '5s', true)"
        self.run(f"SELECT {timeout}, pg_advisory_xact_lock(?::int, ?::int)", self._LOCK_CLASS, account)
        rows = self.run("SELECT revision FROM state_accounts WHERE account = ?", account)
        return int(rows[0][0]) if rows else 0


@cache
def _upsert(table: Table, source: str) -> str:
    keys = ", ".join(column.name for column in table.primary_key)
    changes = ", ".join(f"{c.name} = excluded.{c.name}" for c in table.c if not c.primary_key)
    return f"INSERT INTO {table.name} {source} ON CONFLICT ({keys}) DO UPDATE SET {changes}"


@cache
def _from_json(table: Table) -> str:
    dialect = postgresql.dialect()  # type: ignore[no-untyped-call]
    kinds = [column.type.compile(dialect).partition(" COLLATE")[0] for column in table.c]
    values = (
        f"decode(r->>{n}, 'base64')" if kind == "BYTEA" else f"(r->>{n})::{kind}"
        for n, kind in enumerate(kinds)
    )
    return f"SELECT {', '.join(values)} FROM jsonb_array_elements(?::jsonb) AS r"


def _open_sqlite(path: Path | None) -> sqlite3.Connection:
    db = sqlite3.connect(path or ":memory:", timeout=10, isolation_level=None, check_same_thread=False)
    use_write_ahead_log(db)
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > FILE_VERSION:
        raise sqlite3.DatabaseError("a later release of RunGuard wrote it")
    if version < FILE_VERSION:
        db.executescript(f"BEGIN IMMEDIATE; {_schema()}; PRAGMA user_version = {FILE_VERSION}; COMMIT")
    db.execute("PRAGMA busy_timeout = 0")
    db.execute("PRAGMA cache_size = -8000")  # KiB
    db.execute("PRAGMA wal_autocheckpoint = 4000")  # pages; a busy session's page is then copied less often
    return db


@cache
def _schema() -> str:
    tables = metadata.sorted_tables
    statements: list[CreateTable | CreateIndex] = [
        *(CreateTable(table, if_not_exists=True) for table in tables),
        *(CreateIndex(index, if_not_exists=True) for table in tables for index in table.indexes),
    ]
    return ";".join(str(statement.compile(dialect=sqlite.dialect())) for statement in statements)

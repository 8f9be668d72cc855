"""Reads the tables that earlier releases kept in state.sqlite3."""

import contextlib
import sqlite3
from collections.abc import AsyncIterator, Iterator
from decimal import Decimal
from typing import Any

import anyio.to_thread

from runguard.db.sqlite_files import use_write_ahead_log
from runguard.settings import Settings
from runguard.state.base import StoreUnavailableError
from runguard.upgrade import old

_TABLES = {"sessions", "runs", "timeline", "events", "marks", "ledgers", "holds", "spend", "spend_source"}
_ENTRY_BITS = 28  # a timeline row's id is its session's id followed by its own count
_LOCK_SECONDS = 60


class OldFile:
    """It reads in one transaction, so another worker may drop the tables meanwhile."""

    kind = "file"

    def __init__(self, settings: Settings) -> None:
        self._path = settings.data_file("state.sqlite3")
        with self._failures():
            self._db = sqlite3.connect(self._path, timeout=_LOCK_SECONDS, isolation_level=None)
            self._db.execute("BEGIN")
            self._tables = _TABLES & {name for (name,) in self._db.execute("SELECT name FROM sqlite_master")}
        self.is_surely_unconverted = bool(self._tables)

    async def key_copy(self) -> bytes:
        return next((value for (value,) in self._rows("marks", "value", "key = 'directory'")), b"")

    async def money(self) -> tuple[dict[str, old.Book], list[old.Batch]]:
        books = {}
        for key, day, day_usd, month_usd in self._rows("ledgers", "app, day, day_usd, month_usd"):
            with old.unless_damaged("ledger"):
                periods = str(self._mark(f"periods:{key}" if ":" in key else f"periods:{key}:"), "ascii")
                numbers = {source: int(number) for source, number, _ in self._marks(f"batch:{key}:")}
                books[key] = old.Book(str(day), Decimal(day_usd), Decimal(month_usd), periods, numbers)

        source = next((name for (name,) in self._rows("spend_source", "name")), "")
        batches: dict[int, old.Batch] = {}
        columns = "batch, run_summary, label, cost_usd, input_tokens, output_tokens"
        for number, run, label, usd, *tokens in self._rows("spend", columns, "1 ORDER BY batch DESC, label"):
            batch = batches.setdefault(number, old.Batch(source, number, [], []))
            with old.unless_damaged("sum of spend or run"):
                if run is not None:
                    batch.add_run(run)
                else:
                    batch.add_sum(label, Decimal(usd), *map(int, tokens))
        return books, list(batches.values())

    async def items(self) -> AsyncIterator[list[old.Item]]:
        page = []
        for item in self._items():
            page.append(item)
            if len(page) == old.AT_A_TIME:
                yield page
                page = []
        yield page

    async def delete(self) -> None:
        def drop() -> None:
            connection = sqlite3.connect(self._path, timeout=_LOCK_SECONDS, isolation_level=None)
            with self._failures(), contextlib.closing(connection) as db:
                use_write_ahead_log(db)
                drops = "".join(f"DROP TABLE IF EXISTS {table};" for table in self._tables)
                db.executescript(f"BEGIN IMMEDIATE; {drops} COMMIT")

        if self._tables:
            self._db.close()
            await anyio.to_thread.run_sync(drop)

    async def aclose(self) -> None:
        self._db.close()

    def _items(self) -> Iterator[old.Item]:
        yield from map(old.Trip._make, self._rows("events", "event, timeline", "1 ORDER BY id"))
        yield from map(old.Record._make, self._marks("record:"))
        for key, answer, expires in self._marks("receipt:"):
            if claim := self._mark(f"claim:{key}"):
                yield old.Receipt(key, answer, claim, expires)
        for session, key, head in self._rows("sessions", "id, key, head"):
            runs = dict(self._rows("runs", "run, data", "session = ?", session))
            bounds = session << _ENTRY_BITS, (session + 1) << _ENTRY_BITS
            entries = self._rows("timeline", "entry", "id >= ? AND id < ? ORDER BY id", *bounds)
            yield old.Session(key, head, runs, [entry for (entry,) in entries])

    def _mark(self, key: str) -> bytes:
        return next((value for (value,) in self._rows("marks", "value", "key = ?", key)), b"")

    def _marks(self, prefix: str) -> Iterator[tuple[str, bytes, float]]:
        rows = self._rows("marks", "key, value, expires", "key > ? AND key < ?", prefix, f"{prefix}\x7f")
        return ((key.removeprefix(prefix), value, expires) for key, value, expires in rows)

    def _rows(self, table: str, columns: str, condition: str = "1", *parameters: object) -> Iterator[Any]:
        """A table that is missing is empty. 8c31be7 had none for spend."""
        if table in self._tables:
            with self._failures():
                # Not `yield from`, which would close the cursor after its connection has been closed.
                rows = self._db.execute(f"SELECT {columns} FROM {table} WHERE {condition}", parameters)
                while row := rows.fetchone():
                    yield row

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StoreUnavailableError(
                f"The state file {self._path} cannot be converted: {error}."
            ) from None

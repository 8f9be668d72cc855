"""An app's keys begin with its uid, so they lie side by side in each table's index."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Sequence
from functools import partial

import anyio.to_thread

from runguard.store.sqlite_scrub import scrub
from runguard.store.state.base import Found, Kind, StoreUnavailableError, ledger_key
from runguard.store.state.sqlite.file import SWEEP_BATCH, StateFile
from runguard.store.state.sqlite.ledgers import periods_mark
from runguard.store.state.sqlite.sessions import SqliteSessions

_MOST_BYTES_REWRITTEN = 32 << 20  # decisions wait meanwhile
_PLACES: dict[Kind, tuple[str, str, str]] = {  # the table, the column, and the prefix of the keys
    "session": ("sessions", "head", ""),
    "receipt": ("marks", "value", "receipt:"),
    "record": ("marks", "value", "record:"),
}


class SqliteErasing:
    def __init__(self, file: StateFile, sessions: SqliteSessions) -> None:
        self._file = file
        self._sessions = sessions

    async def scan(self, app_uid: str) -> AsyncIterator[Found]:
        for kind, (table, column, prefix) in _PLACES.items():
            query = f"SELECT key, {column} FROM {table} WHERE key > ? AND key < ? ORDER BY key LIMIT ?"
            after, end = _range(prefix + app_uid)
            while rows := self._file.read(query, after, end, SWEEP_BATCH):
                after = rows[-1][0]
                for key, value in rows:
                    yield Found(kind, key.removeprefix(prefix), value, key)
                await asyncio.sleep(0)

    async def delete(self, found: Sequence[Found]) -> None:
        def delete_all(items: Sequence[Found]) -> None:
            for item in items:
                if item.kind == "session":
                    self._sessions.delete_now(item.key)
                else:
                    self._file.execute("DELETE FROM marks WHERE key = ?", (item.place,))

        for start in range(0, len(found), SWEEP_BATCH):
            await self._file.write(partial(delete_all, found[start : start + SWEEP_BATCH]))

    async def delete_ledger(self, app_uid: str, customer_id: str) -> None:
        def delete() -> None:
            key = ledger_key(app_uid, customer_id)
            for table in ("ledgers", "holds"):
                self._file.execute(f"DELETE FROM {table} WHERE app = ?", (key,))
            self._file.execute("DELETE FROM marks WHERE key = ?", (periods_mark(key),))

        await self._file.write(delete)

    async def delete_app(self, app_uid: str) -> None:
        while await self._file.write(partial(self._delete_some, app_uid)):
            pass
        after, page = 0, "SELECT rowid FROM marks WHERE rowid > ? ORDER BY rowid LIMIT ?"
        while rows := self._file.read(page, after, SWEEP_BATCH):
            after = rows[-1][0]
            own = "DELETE FROM marks WHERE rowid BETWEEN ? AND ? AND instr(key, ?)"
            await self._file.write(partial(self._file.execute, own, (rows[0][0], after, f":{app_uid}:")))

    async def scrub(self, whatever_its_size: bool = False) -> None:
        try:
            most_bytes = None if whatever_its_size else _MOST_BYTES_REWRITTEN
            await anyio.to_thread.run_sync(scrub, self._file.path, most_bytes)
        except sqlite3.Error as error:
            raise StoreUnavailableError(f"{self._file.name} cannot be rewritten: {error}.") from None

    def _delete_some(self, app_uid: str) -> int:
        some = (*_range(app_uid), SWEEP_BATCH)
        keys = self._file.read("SELECT key FROM sessions WHERE key >= ? AND key < ? LIMIT ?", *some)
        deleted = sum(self._sessions.delete_now(key) for (key,) in keys)
        for table in ("ledgers", "holds"):
            rows = f"SELECT rowid FROM {table} WHERE app >= ? AND app < ? LIMIT ?"
            deleted += self._file.execute(f"DELETE FROM {table} WHERE rowid IN ({rows})", some).rowcount
        return deleted


def _range(scope: str) -> tuple[str, str]:
    """From the scope itself to just past the keys that go on with a colon."""
    return scope, f"{scope};"

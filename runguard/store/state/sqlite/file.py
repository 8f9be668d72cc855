"""The state file: its tables, and the one connection to it."""

import asyncio
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runguard.infra.settings import SettingsError
from runguard.store.sqlite_room import why_it_cannot_grow
from runguard.store.sqlite_wal import use_write_ahead_log
from runguard.store.state.base import StoreUnavailableError
from runguard.store.state.sqlite.writer import Writer

SWEEP_BATCH = 200  # rows deleted at a time, so that requests are served in between

_SCHEMA_VERSION = 2  # later versions only add tables, so one script brings any file up to date
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS sessions (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, version BLOB NOT NULL, entries INTEGER NOT NULL,
    expires REAL NOT NULL, head BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS runs (session INTEGER, run TEXT, data BLOB NOT NULL, UNIQUE (session, run));
CREATE TABLE IF NOT EXISTS timeline (id INTEGER PRIMARY KEY, entry BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS events (id INTEGER PRIMARY KEY AUTOINCREMENT, event BLOB, timeline BLOB);
CREATE TABLE IF NOT EXISTS marks (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires REAL);
CREATE INDEX IF NOT EXISTS marks_by_expiry ON marks (expires);
CREATE TABLE IF NOT EXISTS ledgers (app TEXT PRIMARY KEY, day TEXT, day_usd TEXT, month_usd TEXT, held_usd TEXT);
CREATE TABLE IF NOT EXISTS holds (app TEXT, id TEXT, usd TEXT, expires REAL, PRIMARY KEY (app, id));
CREATE INDEX IF NOT EXISTS holds_by_expiry ON holds (app, expires);
CREATE TABLE IF NOT EXISTS spend (
    batch INTEGER, label BLOB, cost_usd TEXT, input_tokens INTEGER, output_tokens INTEGER, run_summary BLOB,
    PRIMARY KEY (batch, label)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS spend_source (name TEXT PRIMARY KEY, number INTEGER NOT NULL);
PRAGMA user_version = {_SCHEMA_VERSION};
COMMIT;
"""


class NoRoomError(StoreUnavailableError):
    """The file cannot grow. Small writes may still succeed for a while."""


class StateFile:
    """`write` runs a function in a transaction, and only there may `execute` and `execute_many` be called."""

    def __init__(self, path: Path, clock: Callable[[], float]) -> None:
        self.name = f"The state file {path}"
        self.path = path
        self.clock = clock
        try:
            self._db = _connect(path)
        except sqlite3.Error as error:
            raise SettingsError(f"{self.name} cannot be opened: {error}. Check RUNGUARD_DATA_DIR.") from None
        self._writer = Writer(self._db, self.name)
        self.write = self._writer.submit
        self.execute = self._db.execute
        self.execute_many = self._db.executemany

    def read(self, query: str, *parameters: object) -> list[Any]:
        try:
            return self._db.execute(query, parameters).fetchall()
        except sqlite3.Error as error:
            raise StoreUnavailableError(f"{self.name} cannot be read: {error}.") from None

    async def probe(self) -> None:
        """Raises StoreUnavailableError if it is locked, has no room, or has just failed a write."""
        await self.write(lambda: None)
        reason = await asyncio.to_thread(why_it_cannot_grow, self.path)
        faults = self._writer.faults
        faults.probed(NoRoomError(f"{self.name} cannot grow: {reason}.") if reason else None)
        if faults.current:
            raise type(faults.current)(*faults.current.args)

    def close(self) -> None:
        self._db.close()


def _connect(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=10, isolation_level=None, check_same_thread=False)
    use_write_ahead_log(db)
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > _SCHEMA_VERSION:
        raise sqlite3.DatabaseError("a later release of RunGuard wrote it")
    if version < _SCHEMA_VERSION:
        db.executescript(_SCHEMA)
    db.execute("PRAGMA busy_timeout = 0")
    db.execute("PRAGMA cache_size = -8000")  # KiB
    db.execute("PRAGMA wal_autocheckpoint = 4000")  # pages; a busy session's page is then copied less often
    return db

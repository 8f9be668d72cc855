"""State in one SQLite file, which several worker processes may share."""

import logging
import sqlite3
import time
from collections.abc import Callable, Sequence
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

from runguard.engine.session import SESSION_IDLE_SECONDS
from runguard.infra import metrics
from runguard.infra.settings import SettingsError
from runguard.lib.money import ZERO
from runguard.store.sqlite_wal import use_write_ahead_log
from runguard.store.state.base import (
    CHARGE_MARK_SECONDS,
    IDEMPOTENCY_SECONDS,
    TIMELINE_ENTRIES,
    Change,
    Posting,
    Queued,
    Snapshot,
    StoreUnavailableError,
    json_array,
)
from runguard.store.state.sqlite.writer import Writer
from runguard.wire import AppSpend

log = logging.getLogger(__name__)

_SCHEMA_VERSION = 1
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
PRAGMA user_version = {_SCHEMA_VERSION};
COMMIT;
"""
# A timeline row's id is its session's id followed by its own count, so one index serves both.
_ENTRY_BITS = 28
_SWEEP_BATCH = 200


class SqliteStore:
    def __init__(self, path: Path, clock: Callable[[], float] = time.time) -> None:
        self.name = f"The state file {path}"
        self._clock = clock
        try:
            self._db = _connect(path)
        except sqlite3.Error as error:
            raise SettingsError(f"{self.name} cannot be opened: {error}. Check RUNGUARD_DATA_DIR.") from None
        self._write = Writer(self._db, self.name).submit

    async def load(self, key: str, run: int) -> Snapshot:
        rows = self._read(
            "SELECT version, head, (SELECT data FROM runs WHERE session = id AND run = ?) "
            "FROM sessions WHERE key = ?",
            str(run),
            key,
        )
        version, head, stored = rows[0] if rows else (b"", None, None)
        return Snapshot(version, head, {run: stored})

    async def commit(self, key: str, change: Change) -> bool | bytes:
        return await self._write(lambda: self._commit(key, change))

    async def timeline(self, key: str) -> list[bytes]:
        rows = self._read("SELECT id FROM sessions WHERE key = ?", key)
        return self._entries(rows[0][0]) if rows else []

    async def delete(self, key: str) -> bool:
        return await self._write(lambda: self._delete(key))

    async def claim(self, key: str, value: bytes) -> bytes | None:
        return await self._write(lambda: self._claim(f"claim:{key}", value, IDEMPOTENCY_SECONDS))

    async def receipt(self, key: str, receipt_key: str) -> bytes | None:
        return self._mark(f"receipt:{receipt_key}")

    async def post(self, app_uid: str, posting: Posting) -> AppSpend:
        return await self._write(lambda: self._post(app_uid, posting))

    async def enqueue(self, key: str, events: Sequence[bytes], entries: Sequence[bytes]) -> None:
        await self._write(lambda: self._enqueue(events, entries[-TIMELINE_ENTRIES:]))

    async def queued(self, limit: int) -> list[Queued]:
        rows = self._read("SELECT id, event, timeline FROM events ORDER BY id LIMIT ?", limit)
        return [Queued((row_id, b""), event, timeline) for row_id, event, timeline in rows]

    async def dequeue(self, events: Sequence[Queued]) -> None:
        ids = [event.ticket[:1] for event in events]
        await self._write(lambda: self._db.executemany("DELETE FROM events WHERE id = ?", ids))

    async def save_directory(self, revision: str, directory: bytes) -> None:
        marks = [("directory:revision", revision.encode()), ("directory", directory)]
        await self._write(lambda: self._db.executemany("REPLACE INTO marks VALUES (?, ?, NULL)", marks))

    async def directory_revision(self) -> str | None:
        revision = self._mark("directory:revision")
        return revision.decode() if revision else None

    async def directory(self) -> bytes | None:
        return self._mark("directory")

    async def sweep(self) -> None:
        """In small steps, between which requests are served."""
        after = 0
        while rows := self._read(
            "SELECT id FROM sessions WHERE id > ? ORDER BY id LIMIT ?", after, _SWEEP_BATCH
        ):
            after = rows[-1][0]
            await self._write(lambda: self._sweep_sessions(rows[0][0], rows[-1][0]))
        while await self._write(self._sweep_marks):
            pass

    async def ping(self) -> None:
        await self._write(lambda: None)

    async def close(self) -> None:
        self._db.close()

    def _read(self, query: str, *parameters: object) -> list[Any]:
        try:
            return self._db.execute(query, parameters).fetchall()
        except sqlite3.Error as error:
            raise StoreUnavailableError(f"{self.name} cannot be read: {error}.") from None

    def _commit(self, key: str, change: Change) -> bool | bytes:
        db = self._db
        if change.receipt_key is not None and (earlier := self._mark(f"receipt:{change.receipt_key}")):
            return earlier
        row = db.execute("SELECT id, version, entries FROM sessions WHERE key = ?", (key,)).fetchone()
        if (row[1] if row else b"") != change.expected:
            return False
        if row and change.fresh:
            self._delete(key)
            row = None
        written = row[2] if row else 0
        total = written + len(change.entries)
        values = (change.version, total, self._clock() + SESSION_IDLE_SECONDS, change.head)
        if row:
            session = row[0]
            db.execute(
                "UPDATE sessions SET version = ?, entries = ?, expires = ?, head = ? WHERE id = ?",
                (*values, session),
            )
        else:
            session = db.execute(
                "INSERT INTO sessions VALUES (NULL, ?, ?, ?, ?, ?)", (key, *values)
            ).lastrowid

        for run, data in change.runs.items():
            db.execute(
                "INSERT INTO runs VALUES (?, ?, ?) ON CONFLICT (session, run) DO UPDATE SET data = excluded.data",
                (session, str(run), data),
            )
        for run in change.dropped_runs:
            db.execute("DELETE FROM runs WHERE session = ? AND run = ?", (session, str(run)))
        first = session << _ENTRY_BITS
        for position, entry in enumerate(change.entries, first + written):
            db.execute("REPLACE INTO timeline VALUES (?, ?)", (position, entry))
        if total > TIMELINE_ENTRIES:
            db.execute(
                "DELETE FROM timeline WHERE id >= ? AND id < ?", (first, first + total - TIMELINE_ENTRIES)
            )
        if change.events:
            self._enqueue(change.events, self._entries(session))
        if change.receipt_key is not None:
            self._claim(f"receipt:{change.receipt_key}", change.receipt, IDEMPOTENCY_SECONDS)
        return True

    def _entries(self, session: int) -> list[bytes]:
        query = "SELECT entry FROM timeline WHERE id >= ? AND id < ? ORDER BY id"
        return [entry for (entry,) in self._read(query, *_timeline_range(session))]

    def _enqueue(self, events: Sequence[bytes], entries: Sequence[bytes]) -> None:
        timeline = json_array(entries)
        self._db.executemany(
            "INSERT INTO events VALUES (NULL, ?, ?)", [(event, timeline) for event in events]
        )

    def _delete(self, key: str) -> bool:
        rows = self._read("SELECT id FROM sessions WHERE key = ?", key)
        for (session,) in rows:
            self._db.execute("DELETE FROM sessions WHERE id = ?", (session,))
            self._db.execute("DELETE FROM runs WHERE session = ?", (session,))
            self._db.execute("DELETE FROM timeline WHERE id >= ? AND id < ?", _timeline_range(session))
        return bool(rows)

    def _mark(self, key: str) -> bytes | None:
        rows = self._read(
            "SELECT value FROM marks WHERE key = ? AND (expires IS NULL OR expires > ?)", key, self._clock()
        )
        return rows[0][0] if rows else None

    def _claim(self, key: str, value: bytes, seconds: int) -> bytes | None:
        earlier = self._mark(key)
        if earlier is None:
            self._db.execute("REPLACE INTO marks VALUES (?, ?, ?)", (key, value, self._clock() + seconds))
        return earlier

    def _post(self, app: str, posting: Posting) -> AppSpend:
        rows = self._read("SELECT day, day_usd, month_usd, held_usd FROM ledgers WHERE app = ?", app)
        day, *amounts = rows[0] if rows else ("", ZERO, ZERO, ZERO)
        day_usd, month_usd, held = map(_amount, amounts)
        if posting.day > day:
            month_usd = month_usd if posting.day[:7] == day[:7] else ZERO
            day, day_usd = posting.day, ZERO

        # A repeat replaces its own hold.
        for condition, *parameters in (
            ("expires <= ?", posting.now),
            ("id IN (?, ?)", posting.release, posting.hold_id),
        ):
            where = f"FROM holds WHERE app = ? AND {condition}"
            held -= sum(_amount(usd) for (usd,) in self._read(f"SELECT usd {where}", app, *parameters))
            self._db.execute(f"DELETE {where}", (app, *parameters))

        if not posting.charge_id or not self._claim(
            f"charged:{app}:{posting.charge_id}", b"1", CHARGE_MARK_SECONDS
        ):
            day_usd += posting.charge
            month_usd += posting.charge
        spend = AppSpend(day_usd, month_usd, held)
        caps = ((day_usd, posting.daily_cap), (month_usd, posting.monthly_cap))
        if posting.hold_id and all(cap is None or spent + held + posting.hold <= cap for spent, cap in caps):
            held += posting.hold
            hold = (app, posting.hold_id, str(posting.hold), posting.hold_until)
            self._db.execute("INSERT INTO holds VALUES (?, ?, ?, ?)", hold)
        self._db.execute(
            "REPLACE INTO ledgers VALUES (?, ?, ?, ?, ?)", (app, day, str(day_usd), str(month_usd), str(held))
        )
        return spend

    def _sweep_sessions(self, first: int, last: int) -> None:
        query = "SELECT key FROM sessions WHERE id BETWEEN ? AND ? AND expires <= ?"
        for (key,) in self._read(query, first, last, self._clock()):
            self._delete(key)

    def _sweep_marks(self) -> int:
        query = "DELETE FROM marks WHERE rowid IN (SELECT rowid FROM marks WHERE expires <= ? LIMIT ?)"
        return self._db.execute(query, (self._clock(), _SWEEP_BATCH)).rowcount


def _amount(stored: Any) -> Decimal:
    try:
        return Decimal(stored)
    except (InvalidOperation, TypeError):
        log.error("An amount in an app's ledger is unreadable, and counts as zero.")
        metrics.UNREADABLE_STATE.inc()
        return ZERO


def _timeline_range(session: int) -> tuple[int, int]:
    return session << _ENTRY_BITS, (session + 1) << _ENTRY_BITS


def _connect(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=10, isolation_level=None, check_same_thread=False)
    use_write_ahead_log(db)
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > _SCHEMA_VERSION:
        raise sqlite3.DatabaseError("a later release of RunGuard wrote it")
    if version == 0:
        db.executescript(_SCHEMA)
    db.execute("PRAGMA busy_timeout = 0")
    db.execute("PRAGMA cache_size = -8000")  # KiB
    db.execute("PRAGMA wal_autocheckpoint = 4000")  # pages; a busy session's page is then copied less often
    return db

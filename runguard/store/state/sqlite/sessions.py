"""A session is one row, with a row for each run and for each line of its timeline."""

from functools import partial

from runguard.engine.session import SESSION_IDLE_SECONDS
from runguard.store.state.base import (
    IDEMPOTENCY_SECONDS,
    TIMELINE_ENTRIES,
    TURN,
    Change,
    Claim,
    IdempotencyConflictError,
    Snapshot,
)
from runguard.store.state.sqlite.file import SWEEP_BATCH, StateFile
from runguard.store.state.sqlite.marks import Marks
from runguard.store.state.sqlite.spend_queue import add_spend, add_summaries
from runguard.store.state.sqlite.trip_queue import insert_trips

# A timeline row's id is its session's id followed by its own count, so one index serves both.
_ENTRY_BITS = 28


class SqliteSessions:
    def __init__(self, file: StateFile) -> None:
        self._file = file
        self._marks = Marks(file)

    async def load(self, key: str, run: int) -> Snapshot:
        return self._load(key, run)

    async def set_version(self, key: str, run: int, version: bytes, over: bytes = b"") -> Snapshot:
        def set_and_load() -> Snapshot:
            self._file.execute(
                "UPDATE sessions SET version = ? WHERE key = ? AND (version = ? OR substr(version, 1, ?) != ?)",
                (version, key, over, len(TURN), TURN),
            )
            return self._load(key, run)

        return await self._file.write(set_and_load)

    def _load(self, key: str, run: int) -> Snapshot:
        rows = self._file.read(
            "SELECT version, head, (SELECT data FROM runs WHERE session = id AND run = ?) "
            "FROM sessions WHERE key = ?",
            str(run),
            key,
        )
        version, head, stored = rows[0] if rows else (b"", None, None)
        return Snapshot(version, head, {run: stored})

    async def commit(self, key: str, change: Change) -> bool | bytes:
        return await self._file.write(lambda: self._commit(key, change))

    async def timeline(self, key: str) -> list[bytes]:
        rows = self._file.read("SELECT id FROM sessions WHERE key = ?", key)
        return self._entries(rows[0][0]) if rows else []

    async def delete(self, key: str) -> bool:
        return await self._file.write(lambda: self.delete_now(key))

    async def keep_receipt(self, key: str, claim: Claim, receipt: bytes) -> bool:
        def keep() -> bool:
            if claim.conflicts_with(self._marks.claim(claim)):
                return True
            earlier = self._marks.put_if_absent(f"receipt:{claim.key}", receipt, IDEMPOTENCY_SECONDS)
            return earlier in (None, receipt)

        return await self._file.write(keep)

    async def sweep(self) -> None:
        after = 0
        while rows := self._file.read(
            "SELECT id FROM sessions WHERE id > ? ORDER BY id LIMIT ?", after, SWEEP_BATCH
        ):
            after = rows[-1][0]
            await self._file.write(partial(self._delete_expired, rows[0][0], after))

    def _commit(self, key: str, change: Change) -> bool | bytes:
        file = self._file
        if (claim := change.claim) is not None:
            if claim.conflicts_with(self._marks.claim(claim)):
                raise IdempotencyConflictError
            if receipt := self._marks.get(f"receipt:{claim.key}"):
                return receipt
        row = file.execute("SELECT id, version, entries FROM sessions WHERE key = ?", (key,)).fetchone()
        if (row[1] if row else b"") != change.expected:
            return False
        if row and change.fresh:
            self.delete_now(key)
            row = None
        written = row[2] if row else 0
        total = written + len(change.entries)
        values = (change.version, total, file.clock() + SESSION_IDLE_SECONDS, change.head)
        if row:
            session = row[0]
            file.execute(
                "UPDATE sessions SET version = ?, entries = ?, expires = ?, head = ? WHERE id = ?",
                (*values, session),
            )
        else:
            session = file.execute(
                "INSERT INTO sessions VALUES (NULL, ?, ?, ?, ?, ?)", (key, *values)
            ).lastrowid

        for run, data in change.runs.items():
            file.execute(
                "INSERT INTO runs VALUES (?, ?, ?) ON CONFLICT (session, run) DO UPDATE SET data = excluded.data",
                (session, str(run), data),
            )
        for run in change.dropped_runs:
            file.execute("DELETE FROM runs WHERE session = ? AND run = ?", (session, str(run)))
        first = session << _ENTRY_BITS
        for position, entry in enumerate(change.entries, first + written):
            file.execute("REPLACE INTO timeline VALUES (?, ?)", (position, entry))
        if total > TIMELINE_ENTRIES:
            file.execute(
                "DELETE FROM timeline WHERE id >= ? AND id < ?", (first, first + total - TIMELINE_ENTRIES)
            )
        if change.events:
            insert_trips(file, change.events, self._entries(session))
        add_spend(file, change.spend)
        add_summaries(file, change.summaries)
        if claim is not None:
            self._marks.put(f"receipt:{claim.key}", change.receipt, IDEMPOTENCY_SECONDS)
        return True

    def _entries(self, session: int) -> list[bytes]:
        query = "SELECT entry FROM timeline WHERE id >= ? AND id < ? ORDER BY id"
        return [entry for (entry,) in self._file.read(query, *_timeline_range(session))]

    def delete_now(self, key: str) -> bool:
        """Only inside `StateFile.write`."""
        rows = self._file.read("SELECT id FROM sessions WHERE key = ?", key)
        for (session,) in rows:
            self._file.execute("DELETE FROM sessions WHERE id = ?", (session,))
            self._file.execute("DELETE FROM runs WHERE session = ?", (session,))
            self._file.execute("DELETE FROM timeline WHERE id >= ? AND id < ?", _timeline_range(session))
        return bool(rows)

    def _delete_expired(self, first: int, last: int) -> None:
        query = "SELECT key FROM sessions WHERE id BETWEEN ? AND ? AND expires <= ?"
        for (key,) in self._file.read(query, first, last, self._file.clock()):
            self.delete_now(key)


def _timeline_range(session: int) -> tuple[int, int]:
    return session << _ENTRY_BITS, (session + 1) << _ENTRY_BITS

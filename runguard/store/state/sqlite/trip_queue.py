"""Trips wait in the `events` table."""

from collections.abc import Sequence

from runguard.store.state.base import TIMELINE_ENTRIES, Queued, json_array
from runguard.store.state.sqlite.file import StateFile


class SqliteTripQueue:
    def __init__(self, file: StateFile) -> None:
        self._file = file

    async def add(self, key: str, events: Sequence[bytes], entries: Sequence[bytes]) -> None:
        await self._file.write(lambda: insert_trips(self._file, events, entries))

    async def oldest(self, limit: int, or_fail: bool = False, routine: bool = False) -> list[Queued]:
        rows = self._file.read("SELECT id, event, timeline FROM events ORDER BY id LIMIT ?", limit)
        return [Queued((row_id, b""), event, timeline) for row_id, event, timeline in rows]

    async def remove(self, events: Sequence[Queued]) -> None:
        ids = [event.ticket[:1] for event in events]
        await self._file.write(lambda: self._file.execute_many("DELETE FROM events WHERE id = ?", ids))


def insert_trips(file: StateFile, events: Sequence[bytes], entries: Sequence[bytes]) -> None:
    timeline = json_array(entries[-TIMELINE_ENTRIES:])
    file.execute_many("INSERT INTO events VALUES (NULL, ?, ?)", [(event, timeline) for event in events])

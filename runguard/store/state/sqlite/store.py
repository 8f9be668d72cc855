"""The parts of the SQLite store, over one file."""

import time
from collections.abc import Callable
from pathlib import Path

from runguard.store.state.base import StateStore
from runguard.store.state.sqlite.erasing import SqliteErasing
from runguard.store.state.sqlite.file import StateFile
from runguard.store.state.sqlite.key_copy import SqliteKeyCopy
from runguard.store.state.sqlite.ledgers import SqliteLedgers
from runguard.store.state.sqlite.marks import Marks
from runguard.store.state.sqlite.records import SqliteRecords
from runguard.store.state.sqlite.sessions import SqliteSessions
from runguard.store.state.sqlite.spend_queue import SqliteSpendQueue
from runguard.store.state.sqlite.trip_queue import SqliteTripQueue


class SqliteStore(StateStore):
    sessions: SqliteSessions
    ledgers: SqliteLedgers

    def __init__(self, path: Path, clock: Callable[[], float] = time.time) -> None:
        self._file = file = StateFile(path, clock)
        self.name = file.name
        self.sessions = SqliteSessions(file)
        self.ledgers = SqliteLedgers(file)
        self.trips = SqliteTripQueue(file)
        self.spend = SqliteSpendQueue(file)
        self.key_copy = SqliteKeyCopy(file)
        self.records = SqliteRecords(file)
        self.erasing = SqliteErasing(file, self.sessions)

    async def sweep(self) -> None:
        await self.sessions.sweep()
        for sweep_some in (Marks(self._file).sweep_some, self.ledgers.sweep_some):
            while await self._file.write(sweep_some):
                pass

    async def ping(self) -> None:
        await self._file.probe()

    async def close(self) -> None:
        self._file.close()

"""Writes to SQLite from the event loop: all that wait share one transaction, and a lock never blocks the loop."""

import asyncio
import sqlite3
from collections.abc import Callable
from typing import Any, TypeVar

from runguard.store.state.base import DEADLINE_SECONDS, StoreBusyError, StoreUnavailableError
from runguard.store.state.stall_timer import StallTimer
from runguard.store.write_faults import WriteFaults

_RETRY_SECONDS = 0.001
_CONTENTION_SECONDS = 5
# A writer that holds the lock through a slow fsync looks just like a stuck one, so be patient once.
_STUCK_SECONDS = 4 * DEADLINE_SECONDS

T = TypeVar("T")
_Job = tuple[Callable[[], Any], asyncio.Future[Any]]


class Writer:
    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self.faults: WriteFaults[StoreUnavailableError] = WriteFaults()
        self._connection = connection
        self._name = name
        self._jobs: list[_Job] = []
        self._waiting_since = 0.0
        self._others_version: int | None = None  # when the lock was last found taken
        self._stall = StallTimer()

    def submit(self, job: Callable[[], T]) -> asyncio.Future[T]:
        loop = asyncio.get_running_loop()
        result = loop.create_future()
        if not self._jobs:
            self._waiting_since = loop.time()
            loop.call_soon(self._flush)
        self._jobs.append((job, result))
        return result

    def _flush(self) -> None:
        values = []
        try:
            self._connection.execute("BEGIN IMMEDIATE")
            self._others_version = None
            with self._connection:
                for job, _ in self._jobs:
                    values.append(job())
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
                self._wait_for_lock()
            else:
                failure = StoreUnavailableError(f"{self._name} cannot be written: {error}.")
                self.faults.write_failed(failure)
                self._fail(failure)
        except Exception as error:
            self._fail(error, slice(len(values), len(values) + 1))  # only the job that raised it
        else:
            jobs, self._jobs = self._jobs, []
            for (_, result), value in zip(jobs, values, strict=True):
                if not result.done():
                    result.set_result(value)

    def _wait_for_lock(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            (version,) = self._connection.execute("PRAGMA data_version").fetchone()
        except sqlite3.Error:
            version = self._others_version or 0
        if version != self._others_version:  # others are committing: this is contention, not a failure
            self._others_version = version
            self._stall.restart(loop.time())
        if self._stall.tick(loop.time()) > _STUCK_SECONDS:
            self._fail(StoreUnavailableError(f"{self._name} is locked by another program."))
        elif loop.time() - self._waiting_since > _CONTENTION_SECONDS:
            self._fail(StoreBusyError())
        else:
            loop.call_later(_RETRY_SECONDS, self._flush)

    def _fail(self, error: Exception, which: slice = slice(None)) -> None:
        """The other jobs were rolled back with these, and run again."""
        for _, result in self._jobs[which]:
            if not result.done():
                result.set_exception(error)
        del self._jobs[which]
        if self._jobs:
            asyncio.get_running_loop().call_soon(self._flush)

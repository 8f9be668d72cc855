"""Writes to SQLite from the event loop: all that wait share one transaction, and a lock never blocks the loop."""

import asyncio
import sqlite3
from collections.abc import Callable
from typing import Any, TypeVar

from runguard.store.state.base import DEADLINE_SECONDS, StoreBusyError, StoreUnavailableError

_RETRY_SECONDS = 0.001
_CONTENTION_SECONDS = 5
# A writer that holds the lock through a slow fsync looks just like a stuck one, so be patient once.
_FIRST_STUCK_SECONDS = 4 * DEADLINE_SECONDS

T = TypeVar("T")


class Writer:
    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._connection = connection
        self._name = name
        self._jobs: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []
        self._waiting_since = 0.0
        self._others_version = 0
        self._locked_retries = 0
        self._is_stuck = False

    def submit(self, job: Callable[[], T]) -> asyncio.Future[T]:
        loop = asyncio.get_running_loop()
        result = loop.create_future()
        if not self._jobs:
            self._waiting_since = loop.time()
            loop.call_soon(self._flush)
        self._jobs.append((job, result))
        return result

    def _flush(self) -> None:
        connection = self._connection
        try:
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                values = [job() for job, _ in self._jobs]
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
                self._wait_for_lock()
            else:
                self._fail(StoreUnavailableError(f"{self._name} cannot be written: {error}."))
            return
        except Exception as error:
            self._fail(error)
            return
        jobs, self._jobs = self._jobs, []
        self._locked_retries, self._is_stuck = 0, False
        for (_, result), value in zip(jobs, values, strict=True):
            if not result.done():
                result.set_result(value)

    def _wait_for_lock(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            (version,) = self._connection.execute("PRAGMA data_version").fetchone()
        except sqlite3.Error:
            version = self._others_version
        if version != self._others_version:  # others are committing: this is contention, not a failure
            self._others_version, self._locked_retries, self._is_stuck = version, 0, False
        self._locked_retries += 1
        if self._is_stuck or self._locked_retries * _RETRY_SECONDS > _FIRST_STUCK_SECONDS:
            self._is_stuck = True
            self._fail(StoreUnavailableError(f"{self._name} is locked by another program."))
        elif loop.time() - self._waiting_since > _CONTENTION_SECONDS:
            self._fail(StoreBusyError())
        else:
            loop.call_later(_RETRY_SECONDS, self._flush)

    def _fail(self, error: Exception) -> None:
        jobs, self._jobs = self._jobs, []
        for _, result in jobs:
            if not result.done():
                result.set_exception(error)

"""Moves trips from the state store's queue into the database, each exactly once."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Sequence

import msgspec

from runguard.guard.local.write_back import WriteBack
from runguard.infra import metrics
from runguard.store.database import Connection, Database
from runguard.store.erasure.tombstones import erased_among
from runguard.store.event_search import Timeline
from runguard.store.events import store_trips
from runguard.store.state.base import Queued, StoreBusyError, StoreUnavailableError, TripQueue
from runguard.store.trip_alerts import queue_alerts
from runguard.wire import Trip

_BATCH = 256
_CATCH_UP_SECONDS = 2

log = logging.getLogger(__name__)


class TripWriter:
    def __init__(
        self,
        database: Database,
        queue: TripQueue,
        write_back: WriteBack,
        clock: Callable[[], float],
        on_alerts: Callable[[], None],
    ) -> None:
        self._database = database
        self._queue = queue
        self._write_back = write_back
        self._clock = clock
        self._on_alerts = on_alerts
        self._draining = asyncio.Lock()

    async def drain(self, routine: bool = False) -> None:
        """Store all that is queued. An event leaves the queue only after its transaction has committed."""
        while await self._drain_batch(routine=routine) is not None:
            routine = True  # which returns to every shard that held something

    async def drain_all(self) -> None:
        """Store all that was queued before now, or raise. It ends even while new trips keep coming."""
        now = self._clock()
        while (oldest := await self._drain_batch(or_fail=True)) is not None and oldest <= now:
            pass

    async def catch_up(self) -> None:
        """Call this before reading events, so that a trip can be found as soon as it was answered."""
        with contextlib.suppress(StoreUnavailableError, StoreBusyError, TimeoutError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                await self._write_back.catch_up()
                await self._database.if_writable(self.drain)

    async def _drain_batch(self, or_fail: bool = False, routine: bool = False) -> float | None:
        """The time of its oldest trip. None if nothing was queued."""
        async with self._draining:
            queued = await self._queue.oldest(_BATCH, or_fail, routine)
            trips = [(trip, item) for item in queued if (trip := _read_trip(item)) is not None]
            now = self._clock()
            metrics.EVENT_BACKLOG_AGE.set(max((now - trip.event.at for trip, _ in trips), default=0))
            alerts, refused = await self._database.write(_store, trips, now) if trips else (0, 0)
            if alerts:
                self._on_alerts()
            if queued:
                await self._queue.remove(queued)
            metrics.DROPPED_EVENTS.inc(len(queued) - len(trips) + refused)
            return min((trip.event.at for trip, _ in trips), default=0) if queued else None


def _store(connection: Connection, trips: Sequence[tuple[Trip, Queued]], now: float) -> tuple[int, int]:
    """How many alerts were queued, and how many trips the database refused."""
    erased = erased_among(connection, [trip for trip, _ in trips])
    kept = [
        (trip, _read_timeline(item)) for (trip, item), gone in zip(trips, erased, strict=True) if not gone
    ]
    new, refused = store_trips(connection, kept) if kept else ([], 0)
    return queue_alerts(connection, new, now), refused


def _read_trip(item: Queued) -> Trip | None:
    try:
        return msgspec.json.decode(item.event, type=Trip)
    except (msgspec.DecodeError, UnicodeError):
        log.error("A queued event is unreadable and is dropped.")
        return None


def _read_timeline(item: Queued) -> Timeline:
    try:
        return msgspec.json.decode(item.timeline, type=Timeline)
    except (msgspec.DecodeError, UnicodeError):
        log.error("A trip's timeline is unreadable, so the trip is stored without it.")
        return []

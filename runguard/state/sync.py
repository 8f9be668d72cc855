"""Keeps one account's ledger the same in Redis and in the database, which is the authority.

A sync applies Redis's outbox to the database, and installs in Redis the rows that the database has changed since
Redis's revision. That one step also mends a Redis that was emptied, rolled back or bypassed.

1. Each server numbers its entries in a stream, and the database keeps each stream's highest number. So an entry
   counts once, even if an old snapshot brings it back.
2. Every ledger row has a revision. A sync installs the rows that Redis lacks, plus what has reached the outbox since.
3. After a new connection, a fault or a lost key, an account is synced before Redis decides again.
4. A server remembers its commits until the database has them, and writes them there itself if Redis loses them.
5. When Redis leaves a commit unanswered, the server closes its stream, which voids a late arrival, and decides in SQL.
6. A charge has an id, so it counts once even if it lands in both stores.
"""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice

import msgspec

from runguard.common import metrics
from runguard.common.ids import new_id
from runguard.state.base import Change, Entry, RerouteError, StoreUnavailableError, pack, unpack_change
from runguard.state.redis.store import Backlog, RedisStore
from runguard.state.sql.ledger import CLOSED
from runguard.state.sql.store import SqlStore

_PAUSE_SECONDS = 0.1
_ENTRIES_AT_A_TIME = 1000
# Limits on the entries that wait in memory while the database is away.
_MOST_FROM_REDIS = 20_000  # beyond this, commits that Redis has applied are kept only in Redis
_MOST_WITHOUT_MONEY = 50_000  # beyond this, only entries with a charge or a mark are kept
_MOST_UNSAVED = 100_000  # beyond this, none are kept

log = logging.getLogger(__name__)


class Stream:
    """Numbers one server's entries for one account."""

    def __init__(self, is_remembered: bool = True) -> None:
        self.id = new_id()
        self.is_remembered = is_remembered
        self.is_closed = False
        self._number = 0

    def entry(self, change: bytes, history: bytes) -> Entry:
        self._number += 1
        return Entry(self.id, self._number, change, history)


class AccountSync:
    def __init__(
        self,
        account: int,
        redis: RedisStore | None,
        sql: SqlStore,
        timeout: float,
        clock: Callable[[], float],
    ) -> None:
        # The time of the oldest commit that the database would not take.
        self.waiting_since: float | None = None
        self._account = account
        self._redis = redis
        self._sql = sql
        self._slow_seconds = timeout / 5
        self._clock = clock
        self._redis_stream = Stream()
        self._own_stream = Stream()  # of entries that Redis never has
        self._unsaved: deque[Entry] = deque()
        self._saved_count = 0
        self._is_redis_behind = False
        self._syncing = asyncio.Lock()
        self._saving = asyncio.Lock()
        self._next: asyncio.Task[Exception | None] | None = None
        self._tasks: set[asyncio.Task[Exception | None]] = set()
        self._routine: asyncio.Task[None] | None = None

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    def stream_for_redis(self) -> Stream:
        if (has_room := len(self._unsaved) < _MOST_FROM_REDIS) != self._redis_stream.is_remembered:
            self._redis_stream = Stream(has_room)
        return self._redis_stream

    def applied_in_redis(self, stream: Stream, entry: Entry) -> None:
        """Remember it until the database has it, in case Redis loses it or freezes."""
        if stream.is_closed:
            self._unsaved.append(self._own_stream.entry(entry.change, entry.history))
        elif stream.is_remembered:
            self._unsaved.append(entry)
        self.sync_soon()

    def unanswered_by_redis(self, stream: Stream) -> None:
        """Close the stream, so that a commit which arrives late is void."""
        if stream.is_remembered and not stream.is_closed:
            stream.is_closed = True
            self._unsaved.append(Entry(stream.id, CLOSED, pack(Change(self._clock())), b""))
        if stream is self._redis_stream:
            self._redis_stream = Stream()
        self.sync_soon()

    def save_later(self, change: Change, history: bytes) -> None:
        """Queue a change for the database, when no store is known to have it."""
        has_money = bool(change.charge_id or change.marks)
        if len(self._unsaved) < (_MOST_UNSAVED if has_money else _MOST_WITHOUT_MONEY):
            self._unsaved.append(self._own_stream.entry(pack(change), history))
        else:
            metrics.OUTAGE_DROPPED.labels("spend" if has_money else "trips").inc()
        self.sync_soon()

    def sync_soon(self) -> None:
        self._is_redis_behind = self._redis is not None
        if self._routine is None:
            self._routine = asyncio.create_task(self._sync_while_needed())

    async def save(self) -> None:
        """Write this server's own commits to the database, without Redis."""
        async with self._saving:
            while self._unsaved:
                entries, until = self._oldest_unsaved()
                await self._sql.replay(self._account, entries)
                self._forget(until)

    async def sync(self, seconds: float | None = None) -> bool:
        """Wait for a sync that begins from now on. False if it has not ended in time."""
        if (task := self._next) is None:
            task = self._next = asyncio.create_task(self._sync_in_turn())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        await asyncio.wait([task], timeout=seconds)
        if task.done() and (error := task.result()) is not None:
            raise StoreUnavailableError(*error.args)
        return task.done()

    async def close(self, seconds: float) -> None:
        if self._unsaved:
            with contextlib.suppress(StoreUnavailableError, TimeoutError):
                async with asyncio.timeout(seconds):
                    await self.save()
        if lost := sum(entry.stream == self._own_stream.id for entry in self._unsaved):
            log.error("The trips and spend of %d steps are lost, because the database is still away.", lost)
        if tasks := [*self._tasks, *filter(None, [self._routine])]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _sync_while_needed(self) -> None:
        try:
            while self._unsaved or self._is_redis_behind:
                await asyncio.sleep(_PAUSE_SECONDS)
                with contextlib.suppress(StoreUnavailableError):
                    await self.sync()
        finally:
            self._routine = None

    async def _sync_in_turn(self) -> Exception | None:
        """The error is returned, since nobody may be waiting any more."""
        async with self._syncing:
            self._next, self._is_redis_behind = None, False
            try:
                while self._redis is not None and not await self._sync_some(self._redis):
                    pass
                if self._redis is None:
                    await self.save()
            except Exception as error:
                if not isinstance(error, StoreUnavailableError):
                    log.exception("A sync failed, and will be tried again.")
                self._is_redis_behind = self._routine is not None and self._redis is not None
                self._note_waiting(self._unsaved)
                return error
            self.waiting_since = None
            return None

    async def _sync_some(self, redis: RedisStore) -> bool:
        """Returns whether Redis then has all that the database had."""
        account = self._account
        remembered, until = self._oldest_unsaved()
        has_more = len(remembered) < len(self._unsaved)
        backlog = await self._read_outbox(redis)
        try:
            if self._sql.fault is not None:
                raise StoreUnavailableError(*self._sql.fault.args)
            if backlog.is_whole:
                refill = await self._sql.sync(account, backlog.entries, remembered, backlog.installed)
                self._forget(until)
            else:
                refill = await self._sql.sync(account, backlog.entries, (), None)
        except StoreUnavailableError:
            self._note_waiting(backlog.entries)
            if backlog.is_filled:  # Redis decides alone
                self._trust(redis, backlog)
            raise
        try:
            installed = await redis.acknowledge(account, backlog, refill, self._clock())
        except RerouteError:
            return False
        is_done = backlog.is_whole and not has_more and installed >= refill.latest
        if is_done:
            self._trust(redis, backlog)
        return is_done

    async def _read_outbox(self, redis: RedisStore) -> Backlog:
        limit = _ENTRIES_AT_A_TIME if self._sql.fault is None else 1
        reading = asyncio.ensure_future(redis.pending(self._account, limit))
        try:
            await asyncio.wait([reading], timeout=self._slow_seconds)
            if not reading.done() or reading.exception():
                # Redis may have frozen. Save our commits now, before any server falls back to the database.
                with contextlib.suppress(StoreUnavailableError):
                    await self.save()
            return await reading
        finally:
            reading.cancel()

    def _trust(self, redis: RedisStore, backlog: Backlog) -> None:
        # Redis may have lost entries of the old stream. The database would skip them once it saw a higher number.
        if redis.trust(self._account, backlog):
            self._redis_stream = Stream()

    def _note_waiting(self, entries: Sequence[Entry]) -> None:
        if entries and self.waiting_since is None:
            with contextlib.suppress(msgspec.DecodeError, UnicodeError):
                self.waiting_since = unpack_change(entries[0].change).at

    def _oldest_unsaved(self) -> tuple[list[Entry], int]:
        entries = list(islice(self._unsaved, _ENTRIES_AT_A_TIME))
        return entries, self._saved_count + len(entries)

    def _forget(self, until: int) -> None:
        while self._saved_count < until:
            self._unsaved.popleft()
            self._saved_count += 1

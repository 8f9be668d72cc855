"""Chooses the store for each commit: Redis, else the database, else this server's memory."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from runguard.common.outage_log import OutageLog
from runguard.settings import Settings
from runguard.state.base import (
    Applied,
    Commit,
    Query,
    RerouteError,
    Store,
    StoreUnavailableError,
    Values,
    pack,
)
from runguard.state.cache import Cache
from runguard.state.copies import Copies
from runguard.state.redis.store import RedisStore
from runguard.state.sql.drivers import Postgres, Sqlite
from runguard.state.sql.store import SqlStore
from runguard.state.sync import AccountSync

_SQL_TIMEOUTS = 4  # a slow disk looks just like a stuck one, and after the database there is only memory
_MEMORY_BYTES = 32 << 20  # for each account that is decided there
_SHUTDOWN_SECONDS = 3
_MOST_REROUTES = 2
_MOST_FAILURES = 5

T = TypeVar("T")


class Route:
    """The store that an account uses for now. After a StoreUnavailableError, ask for a new route."""

    is_fallback = False  # it is not the usual store
    is_memory = False

    def __init__(self, account: int, store: Store, sync: AccountSync) -> None:
        self._account = account
        self._store = store
        self._sync = sync

    async def read(self, query: Query) -> Values:
        return await self._store.read(self._account, query)

    async def commit(self, commit: Commit) -> Applied | Values:
        return await self._store.commit(self._account, commit)


class _ThroughRedis(Route):
    async def commit(self, commit: Commit) -> Applied | Values:
        if commit.change is None:
            return await super().commit(commit)
        stream = self._sync.stream_for_redis()
        entry = stream.entry(pack(commit.change), commit.history)
        try:
            result = await self._store.commit(self._account, commit, entry)
        except RerouteError:
            raise
        except BaseException:
            self._sync.unanswered_by_redis(stream)
            raise
        if isinstance(result, Applied):
            self._sync.applied_in_redis(stream, entry)
        return result


class _PastRedis(Route):
    is_fallback = True

    def __init__(self, account: int, store: Store, sync: AccountSync, redis: RedisStore) -> None:
        super().__init__(account, store, sync)
        self._redis = redis
        self._generation = redis.generation(account)

    async def commit(self, commit: Commit) -> Applied | Values:
        redis, account = self._redis, self._account
        if redis.fault(account) is None and redis.generation(account) != self._generation:
            # The sync that refills Redis might miss this commit.
            raise RerouteError(f"{redis.name} is back.")
        try:
            return await super().commit(commit)
        finally:
            self._sync.sync_soon()


class _InMemory(Route):
    is_fallback = is_memory = True

    async def commit(self, commit: Commit) -> Applied | Values:
        history, commit.history = commit.history, b""
        result = await super().commit(commit)
        commit.history = history
        if isinstance(result, Applied) and commit.change is not None:
            self._sync.save_later(commit.change, history)
        return result


class Stores:
    def __init__(self, settings: Settings, clock: Callable[[], float]) -> None:
        self._clock = clock
        timeout = self._timeout = settings.store_timeout_seconds
        self.redis = None if settings.redis_url is None else RedisStore(settings.redis_url, timeout)
        self._file = None
        if settings.database_url is None or self.redis is None:
            self._file = SqlStore(Sqlite(settings.data_file("state.sqlite3")), _SQL_TIMEOUTS * timeout)
        if settings.database_url is not None:
            self.sql = SqlStore(Postgres(settings), _SQL_TIMEOUTS * timeout)
        else:
            assert self._file is not None
            self.sql = self._file
        self.usual = self.redis or self.sql
        self.copies = Copies(self.redis or self._file or self.sql, clock)
        self.cache = Cache()
        self.outage = OutageLog(self.usual.name, "Until it is back, each app's on_store_failure decides.")
        self._syncs: dict[int, AccountSync] = {}
        self._usual_routes: dict[int, Route] = {}
        self._memories: dict[int, SqlStore] = {}
        self._unvisited: list[int] = []

    def of(self, account: int) -> AccountSync:
        if (sync := self._syncs.get(account)) is None:
            sync = self._syncs[account] = AccountSync(
                account, self.redis, self.sql, self._timeout, self._clock
            )
            self._usual_routes[account] = (_ThroughRedis if self.redis else Route)(account, self.usual, sync)
        return sync

    async def route(self, account: int, may_fall_back: bool = False, failures: int = 0) -> Route:
        """Raises StoreUnavailableError if the usual store is away, unless it `may_fall_back`.

        `failures` counts the routes that this request has tried.
        """
        sync = self.of(account)
        try:
            if self.redis is None:
                await self._reach_sql(sync)
            elif failures > _MOST_REROUTES:
                raise StoreUnavailableError(f"{self.redis.name} keeps losing an account's totals.")
            elif not self.redis.is_trusted(account):
                await self._reach_redis(self.redis, account, self._timeout if may_fall_back else None)
        except StoreUnavailableError as error:
            self.outage.failed(error)
            if not may_fall_back:
                raise
            return await self._fall_back(account, sync)
        if self.outage.is_announced:
            self.outage.recovered()
        if self._memories:
            await self._leave_memory(account)
        return self._usual_routes[account]

    async def on_any_route(
        self, account: int, may_fall_back: bool, work: Callable[[Route], Awaitable[T]]
    ) -> T:
        """Do the work, and after a failure do it again on the store that has taken over."""
        failures = 0
        while True:
            route = await self.route(account, may_fall_back, failures)
            try:
                return await work(route)
            except StoreUnavailableError:
                if (failures := failures + 1) == _MOST_FAILURES:
                    raise

    async def read(self, account: int, query: Query, may_fall_back: bool = False) -> Values:
        return await self.on_any_route(account, may_fall_back, lambda route: route.read(query))

    async def commit(self, account: int, commit: Commit, may_fall_back: bool = False) -> Applied | Values:
        """For a commit that does no harm if it is applied twice."""
        return await self.on_any_route(account, may_fall_back, lambda route: route.commit(commit))

    async def patrol(self, accounts: Iterable[int]) -> None:
        """Sync every account that Redis may have lost.

        If there is none, sync the next account in turn, in case a dead server left entries in its outbox.
        """
        if (redis := self.redis) is not None:
            known = [*accounts]
            due = [each for each in known if not redis.is_trusted(each) and redis.fault(each) is None]
            self._unvisited = self._unvisited or known
            for account in due or self._unvisited[-1:]:
                if not due:
                    self._unvisited.pop()
                await self.of(account).sync()

    def failed(self, error: StoreUnavailableError) -> None:
        """Log a background job's failure as an outage, unless Redis is in use and the database is at fault."""
        if self.redis is None or self.sql.fault is None:
            self.outage.failed(error)

    async def limit_memory(self) -> None:
        for memory in list(self._memories.values()):
            with contextlib.suppress(StoreUnavailableError):  # it has been closed meanwhile
                await memory.sweep(self._clock())
                await memory.shrink(_MEMORY_BYTES)

    @property
    def waiting_since(self) -> float | None:
        """The time of the oldest commit that the database would not take."""
        return min(filter(None, (sync.waiting_since for sync in self._syncs.values())), default=None)

    async def sweep(self, accounts: Iterable[int]) -> None:
        now = self._clock()
        await self.sql.sweep(now)
        if self.redis is not None:
            for account in accounts:
                await self.redis.sweep(account, now)

    async def ping(self) -> str:
        """Raises if the usual store is away. Returns Redis's eviction policy, if it has one and tells."""
        try:
            policy = await self.usual.ping()
        except StoreUnavailableError as error:
            self.outage.failed(error)
            raise
        self.outage.recovered()
        return "" if policy == "noeviction" else policy

    async def scrub(self, whatever_its_size: bool = False) -> None:
        if self._file is not None:
            await self._file.scrub(whatever_its_size)

    async def close(self) -> None:
        await asyncio.gather(*(sync.close(_SHUTDOWN_SECONDS) for sync in self._syncs.values()))
        stores = {self.redis, self.sql, self._file, *self._memories.values()}
        await asyncio.gather(*(store.close() for store in stores if store is not None))

    async def _reach_redis(self, redis: RedisStore, account: int, seconds: float | None) -> None:
        """A Redis that may have missed or lost writes is synced before it decides again."""
        error = StoreUnavailableError(f"{redis.name} is being refilled from the database.")
        for _ in range(1 + _MOST_REROUTES):
            if (fault := redis.fault(account)) is not None:
                raise StoreUnavailableError(*fault.args)
            try:
                is_in_time = await self.of(account).sync(seconds)
            except StoreUnavailableError as failure:
                is_in_time, error = False, failure
            if redis.is_trusted(account):
                return
            if not is_in_time:
                break
        raise error

    async def _reach_sql(self, sync: AccountSync) -> None:
        if self.sql.fault is not None:
            raise StoreUnavailableError(*self.sql.fault.args)
        if sync.has_unsaved:
            await sync.save()

    async def _fall_back(self, account: int, sync: AccountSync) -> Route:
        if self.redis is not None:
            route = _PastRedis(account, self.sql, sync, self.redis)
            with contextlib.suppress(StoreUnavailableError):
                await self._reach_sql(sync)
                await self._leave_memory(account)
                return route
            if self.redis.is_trusted(account):  # it was waiting for a database that has turned out to be away
                return self._usual_routes[account]
        if account not in self._memories:
            self._memories[account] = SqlStore(
                Sqlite(None), _SQL_TIMEOUTS * self._timeout, self.cache.ledger_row
            )
        return _InMemory(account, self._memories[account], sync)

    async def _leave_memory(self, account: int) -> None:
        if (memory := self._memories.pop(account, None)) is not None:
            await memory.close()

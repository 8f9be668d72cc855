"""The parts of the Redis store, over one set of connections."""

import asyncio
import time
from collections.abc import Callable

from runguard.store.state.base import StateStore, StoreUnavailableError
from runguard.store.state.redis.erasing import RedisErasing
from runguard.store.state.redis.key_copy import RedisKeyCopy
from runguard.store.state.redis.ledgers import RedisLedgers
from runguard.store.state.redis.records import RedisRecords
from runguard.store.state.redis.sessions import RedisSessions
from runguard.store.state.redis.shards import PREFIXES, SHARDS
from runguard.store.state.redis.spend_queue import RedisSpendQueue
from runguard.store.state.redis.topology import Router
from runguard.store.state.redis.trip_queue import RedisTripQueue


class RedisStore(StateStore):
    def __init__(self, url: str, clock: Callable[[], float] = time.time) -> None:
        self._router = router = Router(url)
        self.name = router.name
        self.sessions = RedisSessions(router)
        self.ledgers = RedisLedgers(router)
        self.trips = RedisTripQueue(router, clock)
        self.spend = RedisSpendQueue(router, clock)
        self.key_copy = RedisKeyCopy(router)
        self.records = RedisRecords(router)
        self.erasing = RedisErasing(router)
        self._knows_every_node = False

    async def sweep(self) -> None:
        """Redis expires keys by itself."""

    async def ping(self) -> None:
        shards = self._router.one_shard_per_node() if self._knows_every_node else range(SHARDS)
        # A write, because a full or read-only Redis still answers PING.
        replies = await asyncio.gather(
            *(self._router.call(n, ("SET", f"{PREFIXES[n]}ping", 1, "EX", 1)) for n in shards),
            return_exceptions=True,
        )
        for reply in replies:
            if isinstance(reply, StoreUnavailableError):
                raise reply
        self._knows_every_node = True

    async def close(self) -> None:
        await self._router.close()

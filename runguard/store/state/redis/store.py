"""The parts of the Redis store, over one set of connections."""

import asyncio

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
    def __init__(self, url: str) -> None:
        self._router = router = Router(url)
        self.name = router.name
        self.sessions = RedisSessions(router)
        self.ledgers = RedisLedgers(router)
        self.trips = RedisTripQueue(router)
        self.spend = RedisSpendQueue(router)
        self.key_copy = RedisKeyCopy(router)
        self.records = RedisRecords(router)
        self.erasing = RedisErasing(router)

    async def sweep(self) -> None:
        """Redis expires keys by itself."""

    async def ping(self) -> None:
        # A write, because a full or read-only Redis still answers PING.
        replies = await asyncio.gather(
            *(self._router.call(n, ("SET", f"{PREFIXES[n]}ping", 1, "EX", 1)) for n in range(SHARDS)),
            return_exceptions=True,
        )
        for reply in replies:
            if isinstance(reply, StoreUnavailableError):
                raise reply

    async def close(self) -> None:
        await self._router.close()

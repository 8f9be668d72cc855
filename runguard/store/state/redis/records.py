"""A record is a string that Redis expires."""

from runguard.store.state.redis.shards import place
from runguard.store.state.redis.topology import Router


class RedisRecords:
    def __init__(self, router: Router) -> None:
        self._router = router

    async def put(self, key: str, value: bytes, seconds: int) -> None:
        shard, name = _place(key)
        await self._router.call(shard, ("SET", name, value, "EX", seconds))

    async def get(self, key: str) -> bytes | None:
        shard, name = _place(key)
        value: bytes | None = await self._router.call(shard, ("GET", name))
        return value

    async def delete(self, key: str) -> None:
        shard, name = _place(key)
        await self._router.call(shard, ("DEL", name))


def _place(key: str) -> tuple[int, str]:
    shard, prefix = place(key)
    return shard, f"{prefix}record:{key}"

"""The copy of the keys and policies lies in the first shard."""

import asyncio

from runguard.store.state.redis.shards import PREFIXES
from runguard.store.state.redis.topology import Router

_LISTING = f"{PREFIXES[0]}directory"
_REVISION = f"{_LISTING}:revision"


class RedisKeyCopy:
    def __init__(self, router: Router) -> None:
        self._router = router

    async def save(self, revision: str, listing: bytes) -> None:
        await self._router.call(0, ("MSET", _REVISION, revision, _LISTING, listing))

    async def revision(self) -> str | None:
        revision, has_listing = await asyncio.gather(
            self._router.call(0, ("GET", _REVISION)), self._router.call(0, ("EXISTS", _LISTING))
        )
        return revision.decode(errors="replace") if revision and has_listing else None

    async def load(self) -> bytes | None:
        listing: bytes | None = await self._router.call(0, ("GET", _LISTING))
        return listing

"""Each shard has a stream of trips, so that a session's commit can add to it."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence

from runguard.store.state.base import TIMELINE_ENTRIES, Queued, json_array
from runguard.store.state.redis.queue_shards import QueueShards
from runguard.store.state.redis.shards import PREFIXES, SHARDS, place
from runguard.store.state.redis.topology import Router

_SWEEP_SECONDS = 30


class RedisTripQueue:
    def __init__(self, router: Router, clock: Callable[[], float]) -> None:
        self._router = router
        self._shards = QueueShards(router, clock, _SWEEP_SECONDS)

    async def add(self, key: str, events: Sequence[bytes], entries: Sequence[bytes]) -> None:
        shard, prefix = place(key)
        timeline = json_array(entries[-TIMELINE_ENTRIES:])
        for event in events:
            await self._router.call(
                shard, ("XADD", f"{prefix}events", "*", "event", event, "timeline", timeline)
            )
            self._router.writes[shard] += 1

    async def oldest(self, limit: int, or_fail: bool = False, routine: bool = False) -> list[Queued]:
        count = max(limit // SHARDS, 1)
        return await self._shards.read(lambda shard: self._read_stream(shard, count), or_fail, routine)

    async def remove(self, events: Sequence[Queued]) -> None:
        by_shard = defaultdict(list)
        for shard, entry_id in (event.ticket for event in events):
            by_shard[shard].append(entry_id)
        await asyncio.gather(
            *(self._router.call(n, ("XDEL", f"{PREFIXES[n]}events", *ids)) for n, ids in by_shard.items())
        )

    async def _read_stream(self, shard: int, count: int) -> list[Queued]:
        entries = await self._router.call(
            shard, ("XRANGE", f"{PREFIXES[shard]}events", "-", "+", "COUNT", count)
        )
        return [Queued((shard, entry_id), fields[1], fields[-1]) for entry_id, fields in entries]

"""Keeps up with a Redis Cluster's nodes and slots, through redis-py's slot map."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from redis.asyncio.cluster import ClusterNode, NodesManager
from redis.crc import key_slot

from runguard.infra.redis_url import Address
from runguard.store.state.redis.discovery import ASK_SECONDS, client_options
from runguard.store.state.redis.shards import PREFIXES

_REFRESH_SECONDS = 15  # a new replica must be known before its primary dies
_PAUSE_SECONDS = 0.25
_SLOTS = [key_slot(prefix.encode()) for prefix in PREFIXES]

log = logging.getLogger(__name__)


class ClusterMap(NamedTuple):
    primaries: list[Address | None]  # for each shard
    nodes: list[Address]  # with the replicas


class ClusterDiscovery:
    def __init__(
        self,
        seeds: Sequence[Address],
        options: Mapping[str, Any],
        on_map: Callable[[ClusterMap], Awaitable[None]],
    ) -> None:
        self._seeds = seeds
        self._nodes: list[Address] = []
        self._options = {name: value for name, value in options.items() if name not in ("host", "port")}
        self._options |= client_options(ASK_SECONDS)
        self._on_map = on_map
        self._is_doubted = asyncio.Event()

    async def run(self) -> None:
        while True:
            self._is_doubted.clear()
            seconds: float | None = _REFRESH_SECONDS
            try:
                await self._on_map(await self._read_map())
            except Exception as error:  # commands report an outage themselves
                log.debug("No map of a Redis Cluster was read: %s", error)
                if not self._nodes and "Cluster mode is not enabled" in str(error):
                    seconds = None
            await asyncio.sleep(_PAUSE_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._is_doubted.wait()

    def doubt(self) -> None:
        self._is_doubted.set()

    async def _read_map(self) -> ClusterMap:
        # A new manager each time, since an old one forgets the URL's nodes, whose names may lead elsewhere by now.
        known = [ClusterNode(*at, **self._options) for at in dict.fromkeys([*self._seeds, *self._nodes])]
        manager = NodesManager(known, False, self._options, dynamic_startup_nodes=False)
        try:
            await manager.initialize()
        finally:
            await asyncio.gather(*(node.disconnect() for node in known), return_exceptions=True)
        self._nodes = [_address(node) for node in manager.nodes_cache.values()]
        holders = map(manager.slots_cache.get, _SLOTS)
        return ClusterMap([_address(nodes[0]) if nodes else None for nodes in holders], self._nodes)


def _address(node: ClusterNode) -> Address:
    return node.host, int(node.port)

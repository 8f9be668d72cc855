"""Chooses which shards of a queue to read. Hosted Redis bills for each command, and most shards are empty."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from runguard.store.state.redis.shards import SHARDS
from runguard.store.state.redis.topology import Router

T = TypeVar("T")


class QueueShards:
    def __init__(self, router: Router, clock: Callable[[], float], sweep_seconds: float) -> None:
        self._router = router
        self._clock = clock
        self._sweep_seconds = sweep_seconds
        self._swept_at = float("-inf")
        # The router's count of writes when each shard was found empty. None: it may hold something.
        self._empty_at: list[int | None] = [None] * SHARDS

    async def read(self, read: Callable[[int], Awaitable[list[T]]], or_fail: bool, routine: bool) -> list[T]:
        """What the shards hold. One node of a cluster that is down must not hold up the others.

        A routine read visits the shards that this process has written to, and only now and then all of them,
        for what a dead server has left.
        """
        now = self._clock()
        if not routine or abs(now - self._swept_at) >= self._sweep_seconds:
            self._swept_at, self._empty_at = now, [None] * SHARDS
        writes = list(self._router.writes)
        shards = [shard for shard in range(SHARDS) if self._empty_at[shard] != writes[shard]]
        answers = await asyncio.gather(*map(read, shards), return_exceptions=True)
        for shard, answer in zip(shards, answers, strict=True):
            self._empty_at[shard] = writes[shard] if answer == [] else None
        failures = [answer for answer in answers if isinstance(answer, BaseException)]
        if failures and (or_fail or len(failures) == SHARDS):
            raise failures[0]
        return [item for answer in answers if not isinstance(answer, BaseException) for item in answer]

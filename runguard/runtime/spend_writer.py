"""Carries spend and runs from the state store into the database and the ledgers, each batch exactly once."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from runguard.accounts.key_cache import KeyCache
from runguard.checks.budget import WARN_AT
from runguard.guard.service import Guard
from runguard.store.cap_alerts import queue_cap_alerts
from runguard.store.database import Connection, Database
from runguard.store.runs import store_runs
from runguard.store.spend import store_batches
from runguard.store.spend_rows import SpendBatch
from runguard.store.state.base import SpendQueue, StoreBusyError, StoreUnavailableError
from runguard.wire import CapUse

_IDLE_SECONDS = 10  # how often to look for spend that another server has left
_CATCH_UP_SECONDS = 5
_ROWS_IN_A_PORTION = 2000


class SpendWriter:
    def __init__(
        self,
        database: Database,
        queue: SpendQueue,
        guard: Guard,
        keys: KeyCache,
        clock: Callable[[], float],
        on_alerts: Callable[[], None],
    ) -> None:
        self._database = database
        self._queue = queue
        self._guard = guard
        self._keys = keys
        self._clock = clock
        self._on_alerts = on_alerts
        self._next_look = 0.0  # monotonic
        self._draining = asyncio.Lock()

    async def drain_if_due(self) -> None:
        if self._guard.has_queued_spend or time.monotonic() >= self._next_look:
            self._guard.has_queued_spend, self._next_look = False, 0
            await self._drain()
            self._next_look = time.monotonic() + _IDLE_SECONDS

    async def catch_up(self) -> None:
        """Call this before reading spend or runs, or setting a cap, so that every answered request counts."""
        with contextlib.suppress(StoreUnavailableError, StoreBusyError, TimeoutError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                await self._drain()

    async def _drain(self) -> None:
        async with self._draining:
            # The first batches may be older ones, behind which more spend has been waiting.
            if await self._carry_batches():
                await self._carry_batches()

    async def _carry_batches(self) -> bool:
        waiting = await self._queue.batches()
        for batches in _portions(waiting):
            await asyncio.gather(*map(self._guard.ledger.add_batch, batches))
            if await self._database.write(_store, batches, await self._nearly_spent(batches), self._clock()):
                self._on_alerts()
            await self._queue.remove(batches)
        return bool(waiting)

    async def _nearly_spent(self, batches: Sequence[SpendBatch]) -> list[CapUse]:
        """The caps that these batches count against, and that are at least 80% spent."""
        customers: defaultdict[str, set[str]] = defaultdict(set)
        for batch in batches:
            for row in batch.rows:
                customers[row.app_uid].add(row.customer_id)
        uses = await asyncio.gather(
            *(
                self._guard.ledger.cap_uses(app, sorted(customer_ids - {""}), self._clock())
                for uid, customer_ids in customers.items()
                if (app := self._keys.app_with_uid(uid)) is not None
            )
        )
        return [use for of_app in uses for use in of_app if use.spent_usd >= use.cap_usd * WARN_AT]


def _portions(batches: Sequence[SpendBatch]) -> Iterator[list[SpendBatch]]:
    """After an outage, all that has waited might not fit into one transaction's time limit."""
    portion: list[SpendBatch] = []
    for batch in batches:
        portion.append(batch)
        if sum(len(each.rows) + len(each.runs) for each in portion) >= _ROWS_IN_A_PORTION:
            yield portion
            portion = []
    if portion:
        yield portion


def _store(
    connection: Connection, batches: Sequence[SpendBatch], nearly_spent: Sequence[CapUse], now: float
) -> int:
    """How many alerts were queued."""
    new = store_batches(connection, batches)
    store_runs(connection, (run for batch in new for run in batch.runs))
    return queue_cap_alerts(connection, nearly_spent, now)

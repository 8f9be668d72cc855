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
from runguard.store.erasure.app_removal import existing_apps
from runguard.store.runs import store_runs
from runguard.store.spend import store_batches
from runguard.store.spend_rows import SpendBatch
from runguard.store.state.base import SpendQueue, StoreBusyError, StoreUnavailableError
from runguard.wire import CapUse

_IDLE_SECONDS = 10  # how often to look for spend that another server has left
_CATCH_UP_SECONDS = 5
_ROWS_IN_A_PORTION = 2000

_Customer = tuple[str, str]  # an app's uid, and a customer's id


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
            await self._drain(routine=True)
            self._next_look = time.monotonic() + _IDLE_SECONDS

    async def catch_up(self) -> None:
        """Call this before reading spend or runs, or setting a cap, so that every answered request counts."""
        with contextlib.suppress(StoreUnavailableError, StoreBusyError, TimeoutError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                await self._guard.fallback.write_back.catch_up()
                await self._database.if_writable(self._drain)

    async def drain_all(self, unalerted: _Customer | None = None) -> None:
        """Store all that was queued before now, or raise. No alert is queued about the `unalerted` customer."""
        await self._drain(True, unalerted)

    async def _drain(
        self, or_fail: bool = False, unalerted: _Customer | None = None, routine: bool = False
    ) -> None:
        async with self._draining:
            # The first batches may be older ones, behind which more spend has been waiting.
            if await self._carry_batches(or_fail, unalerted, routine):
                await self._carry_batches(or_fail, unalerted, routine)

    async def _carry_batches(self, or_fail: bool, unalerted: _Customer | None, routine: bool) -> bool:
        waiting = await self._queue.batches(or_fail, routine)
        for batches in _portions(waiting):
            await self._drop_removed_apps(batches)
            await asyncio.gather(*map(self._guard.ledger.add_batch, batches))
            uses = [
                use
                for use in await self._nearly_spent(batches)
                if (use.app_uid, use.customer_id) != unalerted
            ]
            if await self._database.write(_store, batches, uses, self._clock()):
                self._on_alerts()
            await self._queue.remove(batches)
        return bool(waiting)

    async def _drop_removed_apps(self, batches: Sequence[SpendBatch]) -> None:
        """Their spend would give them a ledger again, which nothing would delete."""
        uids = {row.app_uid for batch in batches for row in batch.rows}
        if unknown := {uid for uid in uids if self._keys.app_with_uid(uid) is None}:
            removed = unknown - await self._database.read(existing_apps, unknown)
            for batch in batches:
                batch.rows = [row for row in batch.rows if row.app_uid not in removed]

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
    # Whoever stored the other batches has alerted for them, and their customers may have been erased since.
    owners = {
        (row.app_uid, owner) for batch in new for row in batch.rows for owner in (None, row.customer_id)
    }
    news = [use for use in nearly_spent if (use.app_uid, use.customer_id) in owners]
    return queue_cap_alerts(connection, news, now)

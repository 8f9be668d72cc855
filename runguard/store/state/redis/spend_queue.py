"""Each shard sums its spend in a hash, so that a session's commit can add to it. Renamed, the hash is a batch."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from decimal import Decimal

from runguard.store.run_summary import RunSummary, pack_summary, read_summary
from runguard.store.spend_rows import SpendBatch, SpendRow, label_of, row_of
from runguard.store.state.base import IDEMPOTENCY_SECONDS
from runguard.store.state.redis.queue_shards import QueueShards
from runguard.store.state.redis.script import Script
from runguard.store.state.redis.shards import PREFIXES, place
from runguard.store.state.redis.topology import Argument, Router
from runguard.wire import digest

_SWEEP_SECONDS = 60
_LATEST_CHARGES = 256  # in each shard: more than arrive between an outage's end and the retries
_LATEST_CHARGES_SECONDS = 7 * 86_400
_RUN = b"run:"
_ADD = Script("sums.lua", "spend_add.lua")
_TAKE = Script("spend_take.lua", frees_memory=True)
_REMOVE = Script("spend_remove.lua", frees_memory=True)


class RedisSpendQueue:
    def __init__(self, router: Router, clock: Callable[[], float]) -> None:
        self._router = router
        self._shards = QueueShards(router, clock, _SWEEP_SECONDS)
        self._sender = secrets.token_hex(8)

    async def add(self, charge_key: str, rows: Sequence[SpendRow]) -> None:
        shard, prefix = place(charge_key)
        keys = [f"{prefix}spend", f"{prefix}counted:{charge_key}", f"{prefix}charges:{self._sender}"]
        marks = IDEMPOTENCY_SECONDS, digest(charge_key), _LATEST_CHARGES, _LATEST_CHARGES_SECONDS
        await self._router.run(shard, _ADD, keys, [*marks, *spend_arguments(rows)])

    async def batches(self, or_fail: bool = False, routine: bool = False) -> list[SpendBatch]:
        # A new primary that missed a batch's making would hand out the same spend under another number.
        return await self._router.unless_replaced(self._shards.read(self._take, or_fail, routine))

    async def remove(self, batches: Sequence[SpendBatch]) -> None:
        shards = [int(batch.source.partition("-")[0]) for batch in batches]
        await asyncio.gather(
            *(
                self._router.run(shard, _REMOVE, _keys(shard)[1:], [batch.number])
                for shard, batch in zip(shards, batches, strict=True)
            )
        )

    async def _take(self, shard: int) -> list[SpendBatch]:
        if not await self._router.call(shard, ("EXISTS", *_keys(shard)[:2])):  # the script would cost three
            return []
        taken = await self._router.run(shard, _TAKE, _keys(shard), [secrets.token_hex(8)])
        if taken is None:
            return []
        name, number, fields = taken
        batch = SpendBatch(f"{shard}-{name.decode(errors='replace')}", int(number), [])
        for label, value in zip(fields[::2], fields[1::2], strict=True):
            if label.startswith(_RUN):
                batch.runs += filter(None, [read_summary(value)])
            else:
                batch.rows += filter(None, [_read_row(label, value)])
        return [batch]


def spend_arguments(rows: Sequence[SpendRow]) -> list[Argument]:
    """As sums.lua takes them."""
    arguments: list[Argument] = []
    for row in rows:
        whole, decimals = divmod(int(row.cost_usd.scaleb(12)), 10**12)
        arguments += label_of(row), whole, decimals, row.input_tokens, row.output_tokens
    return arguments


def summary_arguments(summaries: Sequence[RunSummary]) -> list[Argument]:
    return [part for run in summaries for part in (_RUN + run.epoch.encode(), pack_summary(run))]


def _keys(shard: int) -> list[str]:
    pending = f"{PREFIXES[shard]}spend"
    return [pending, f"{pending}:batch", f"{pending}:source"]


def _read_row(label: bytes, sums: bytes) -> SpendRow | None:
    try:
        whole, decimals, input_tokens, output_tokens = map(int, sums.split())
    except ValueError:
        return row_of(b"", "", 0, 0)
    return row_of(label, whole + Decimal(decimals).scaleb(-12), input_tokens, output_tokens)

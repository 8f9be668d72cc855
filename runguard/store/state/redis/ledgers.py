"""A ledger is a hash of totals and holds, and a sorted set of the holds' expiry. It lies in its app's shard."""

import asyncio
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from runguard.store.state.amounts import read_totals, spend_of
from runguard.store.state.base import (
    CHARGE_MARK_SECONDS,
    CUSTOMER_LEDGER_SECONDS,
    IDEMPOTENCY_SECONDS,
    Charge,
    Claim,
    Posting,
    Totals,
    ledger_key,
)
from runguard.store.state.redis.script import Script
from runguard.store.state.redis.shards import claim_key, place
from runguard.store.state.redis.topology import Argument, CrossSlotError, Router
from runguard.wire import AppSpend

_LEDGER = Script("money.lua", "ledger.lua")
_BATCH = Script("money.lua", "ledger_batch.lua")


class RedisLedgers:
    def __init__(self, router: Router) -> None:
        self._router = router

    async def post(self, app_uid: str, posting: Posting) -> AppSpend:
        shard, prefix = place(app_uid)
        ledger, charge_id = f"{prefix}l:{app_uid}", posting.charge_id
        if isinstance(charge_id, Claim):
            mark = claim_key(charge_id.key, prefix, self._router.is_cluster)
            mark_value, mark_seconds = charge_id.value, IDEMPOTENCY_SECONDS
        else:
            mark = f"{ledger}:charged:{charge_id}"
            mark_value, mark_seconds = b"1" if charge_id else b"", CHARGE_MARK_SECONDS
        arguments: tuple[Any, ...] = (
            *(posting.now, posting.day, posting.release, _amount(posting.charge), mark_value, mark_seconds),
            *(posting.hold_id, _amount(posting.hold), _amount(posting.least_hold), posting.hold_until),
            CUSTOMER_LEDGER_SECONDS,
            *map(
                _amount,
                (
                    posting.daily_cap,
                    posting.monthly_cap,
                    posting.customer_daily_cap,
                    posting.customer_monthly_cap,
                ),
            ),
        )
        keys = [mark, ledger, f"{ledger}:holds"]
        if posting.customer_id is not None:
            customers = f"{prefix}l:{ledger_key(app_uid, posting.customer_id)}"
            keys += customers, f"{customers}:holds"
        try:
            books = await self._router.run(shard, _LEDGER, keys, arguments)
        except CrossSlotError:
            return await self.post(app_uid, posting)
        return spend_of([[Decimal(amount.decode()) for amount in book] for book in books])

    async def add_batch(self, app_uid: str, source: str, number: int, charges: Sequence[Charge]) -> None:
        shard, prefix = place(app_uid)
        keys = [f"{prefix}l:{app_uid}"]
        arguments: list[Argument] = [source, number, CUSTOMER_LEDGER_SECONDS]
        for charge in charges:
            keys.append(f"{prefix}l:{ledger_key(app_uid, charge.customer_id)}")
            arguments += charge.day, _amount(charge.usd)
        await self._router.run(shard, _BATCH, keys, arguments)

    async def totals(self, app_uid: str, customer_ids: Sequence[str | None]) -> list[Totals]:
        shard, prefix = place(app_uid)
        books = await asyncio.gather(
            *(
                self._router.call(
                    shard, ("HMGET", f"{prefix}l:{ledger_key(app_uid, customer_id)}", *Totals._fields)
                )
                for customer_id in customer_ids
            )
        )
        return [read_totals(*(value and value.decode(errors="replace") for value in book)) for book in books]


def _amount(usd: Decimal | None) -> str:
    return "" if usd is None else f"{usd:.12f}"

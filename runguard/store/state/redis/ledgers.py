"""A ledger is a hash of totals and holds, and a sorted set of the holds' expiry. It lies in its app's shard."""

import asyncio
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from runguard.store.state.amounts import (
    LONGEST_HOLD_SECONDS,
    WITHDRAWAL_SECONDS,
    mark_of,
    read_totals,
    spend_of,
)
from runguard.store.state.base import CUSTOMER_LEDGER_SECONDS, Charge, Posting, Totals, ledger_key
from runguard.store.state.book import Book
from runguard.store.state.redis.script import Script
from runguard.store.state.redis.shards import place
from runguard.store.state.redis.topology import Argument, Router
from runguard.wire import AppSpend

_LEDGER = Script("money.lua", "ledger.lua")
_BATCH = Script("money.lua", "ledger_batch.lua")


class RedisLedgers:
    def __init__(self, router: Router) -> None:
        self._router = router

    async def post(self, app_uid: str, posting: Posting) -> AppSpend:
        shard, prefix = place(app_uid)
        ledger = f"{prefix}l:{app_uid}"
        mark, mark_seconds = mark_of(posting.charge_id)
        arguments: tuple[Any, ...] = (
            *(posting.now, posting.day, posting.release, _amount(posting.charge), mark_seconds),
            *(posting.hold_id, _amount(posting.hold), _amount(posting.least_hold), posting.hold_until),
            *(posting.attempt, int(posting.is_withdrawal), posting.surely_past or posting.now),
            *(posting.now + LONGEST_HOLD_SECONDS, CUSTOMER_LEDGER_SECONDS, WITHDRAWAL_SECONDS),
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
        keys = [
            f"{ledger}:charged:{mark}",
            f"{ledger}:charged:not:{posting.attempt}",
            ledger,
            f"{ledger}:holds",
        ]
        if posting.customer_id is not None:
            customers = f"{prefix}l:{ledger_key(app_uid, posting.customer_id)}"
            keys += customers, f"{customers}:holds"
        books = await self._router.run(shard, _LEDGER, keys, arguments)
        return spend_of([[Decimal(amount.decode()) for amount in book] for book in books])

    async def add_batch(self, app_uid: str, source: str, number: int, charges: Sequence[Charge]) -> None:
        shard, prefix = place(app_uid)
        keys = [f"{prefix}l:{app_uid}"]
        arguments: list[Argument] = [source, number, CUSTOMER_LEDGER_SECONDS]
        for charge in charges:
            keys.append(f"{prefix}l:{ledger_key(app_uid, charge.customer_id)}")
            arguments += charge.day, _amount(charge.usd)
        await self._router.run(shard, _BATCH, keys, arguments)

    async def totals(self, app_uid: str, customer_ids: Sequence[str | None], day: str = "") -> list[Totals]:
        return await asyncio.gather(*(self._totals(app_uid, owner, day) for owner in customer_ids))

    async def _totals(self, app_uid: str, customer_id: str | None, day: str) -> Totals:
        shard, prefix = place(app_uid)
        key = f"{prefix}l:{ledger_key(app_uid, customer_id)}"
        stored = await self._router.call(shard, ("HMGET", key, *Totals._fields, "periods"))
        *totals, periods = ((value or b"").decode(errors="replace") for value in stored)
        book = Book(read_totals(*totals), periods)
        book.open(day or book.totals.day)
        return book.totals


def _amount(usd: Decimal | None) -> str:
    return "" if usd is None else f"{usd:.12f}"

"""An app's ledger is a hash of totals and holds, and a sorted set of the holds' expiry."""

from decimal import Decimal
from typing import Any

from runguard.store.state.base import CHARGE_MARK_SECONDS, IDEMPOTENCY_SECONDS, Claim, Posting
from runguard.store.state.redis.script import Script
from runguard.store.state.redis.shards import claim_key, place
from runguard.store.state.redis.topology import CrossSlotError, Router
from runguard.wire import AppSpend

_LEDGER = Script("ledger.lua")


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
            *(_amount(posting.daily_cap), _amount(posting.monthly_cap)),
        )
        try:
            amounts = await self._router.run(shard, _LEDGER, [ledger, f"{ledger}:holds", mark], arguments)
        except CrossSlotError:
            return await self.post(app_uid, posting)
        return AppSpend(*(Decimal(amount.decode()) for amount in amounts))


def _amount(usd: Decimal | None) -> str:
    return "" if usd is None else f"{usd:.12f}"

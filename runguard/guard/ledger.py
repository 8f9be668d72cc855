"""The daily and monthly spend of an app and of each of its customers, which all sessions and servers share.

A request visits the ledger only if a cap applies to it. All other spend arrives a moment later, in batches.
"""

import asyncio
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal

from msgspec.structs import replace

from runguard.accounts.customer_caps import Caps, CustomerCaps
from runguard.accounts.key_cache import App
from runguard.checks.budget import BudgetSettings
from runguard.guard.request import Posted, Request
from runguard.lib.steady_clock import SteadyClock
from runguard.lib.times import utc_day
from runguard.store.spend_rows import SpendBatch
from runguard.store.state.base import (
    Charge,
    Ledgers,
    Posting,
    Totals,
    scoped_key,
)
from runguard.wire import AppSpend, CapUse

_NO_CAPS = Caps()


class Ledger:
    def __init__(self, ledgers: Ledgers, customer_caps: CustomerCaps, now: float) -> None:
        self._ledgers = ledgers
        self._customer_caps = customer_caps
        self._clock = SteadyClock(now)

    def concerns(self, request: Request, customer_id: str | None) -> bool:
        step, budget = request.step, request.policy.budget
        has_cap = budget.caps_app or (
            customer_id is not None and self._caps_for(request, customer_id) != _NO_CAPS
        )
        return has_cap and (step.usage is not None or step.is_action)

    def draft(
        self, request: Request, customer_id: str | None, now: float, is_repeat: bool = False
    ) -> Posting:
        """It charges the step's usage once, and holds its reservation if the caps leave room."""
        step, budget = request.step, request.policy.budget
        caps = _NO_CAPS if customer_id is None else self._caps_for(request, customer_id)
        posting = self._posting(now, customer_id, budget.hold_seconds)
        if step.usage or step.reserve_usd:
            posting.attempt = random.getrandbits(64).to_bytes(8).hex()
        if (usage := step.usage) is not None and not is_repeat:
            posting.charge = budget.price(usage, now).due_usd
            if usage.hold_id is not None:
                posting.charge_id = posting.release = _hold_key(request.session_id, usage.hold_id)
            else:
                posting.charge_id = request.claim or request.id
        if step.reserve_usd:
            posting.hold_id = _hold_key(request.session_id, request.id)
            posting.hold, posting.least_hold = step.reserve_usd, step.least_reserve_usd
            if budget.mode == "enforce" and step.asks_for("budget", budget.required):
                (
                    posting.daily_cap,
                    posting.monthly_cap,
                    posting.customer_daily_cap,
                    posting.customer_monthly_cap,
                ) = (
                    cap and budget.ceiling_for_holds(cap, step)
                    for cap in (budget.app_daily_usd, budget.app_monthly_usd, *caps)
                )
        return posting

    async def post(self, request: Request, posting: Posting) -> Posted:
        spend = await self._ledgers.post(request.app.uid, posting)
        if (customer := spend.customer) is not None and posting.customer_id is not None:
            caps = self._caps_for(request, posting.customer_id)
            spend = replace(
                spend, customer=replace(customer, daily_cap=caps.daily_usd, monthly_cap=caps.monthly_usd)
            )
        return Posted(posting.customer_id, spend)

    async def withdraw(self, app_uid: str, posting: Posting, now: float, keeps_charge: bool = False) -> None:
        """Undo a posting, whether it has been applied, never will be, or is still on its way."""
        if posting.hold_id or (posting.charge_id and not keeps_charge):
            undoing = self._posting(now, posting.customer_id, posting.hold_until - posting.now)
            undoing.release, undoing.attempt, undoing.is_withdrawal = posting.hold_id, posting.attempt, True
            undoing.charge_id = "" if keeps_charge else posting.charge_id
            await self._ledgers.post(app_uid, undoing)

    async def cut_hold(self, app_uid: str, posting: Posting, usd: Decimal, now: float) -> None:
        """Down to what the decision granted."""
        cut = self._posting(now, posting.customer_id, posting.hold_until - posting.now)
        cut.hold_id, cut.hold = posting.hold_id, usd
        await self._ledgers.post(app_uid, cut)

    async def add_batch(self, batch: SpendBatch) -> None:
        """Add the spend that was not posted, so that a cap which is set later counts it."""
        charges: defaultdict[str, list[Charge]] = defaultdict(list)
        for row in sorted(batch.rows, key=lambda row: (row.day, -row.cost_usd)):  # refunds come last
            if not row.is_in_app_ledger:
                charges[row.app_uid].append(Charge(None, row.day, row.cost_usd))
            if row.customer_id and not row.is_in_customer_ledger:
                charges[row.app_uid].append(Charge(row.customer_id, row.day, row.cost_usd))
        await asyncio.gather(
            *(
                self._ledgers.add_batch(uid, batch.source, batch.number, of_app)
                for uid, of_app in charges.items()
            )
        )

    async def spend(self, app_uid: str, now: float) -> AppSpend:
        return await self._ledgers.post(app_uid, self._posting(now))

    async def cap_uses(self, app: App, customer_ids: Sequence[str], now: float) -> list[CapUse]:
        """The app's caps, and those of these customers."""
        budget = app.policy.budget
        caps: dict[str | None, Caps] = {None: Caps(budget.app_daily_usd, budget.app_monthly_usd)}
        caps |= {customer_id: self._caps_of(app.uid, budget, customer_id) for customer_id in customer_ids}
        owners = [owner for owner in caps if caps[owner] != _NO_CAPS and budget.mode != "off"]
        totals = await self._ledgers.totals(app.uid, owners, utc_day(now))
        return [
            use
            for owner, spent in zip(owners, totals, strict=True)
            for use in _uses(app.uid, owner, caps[owner], spent.on(utc_day(now)))
        ]

    def _posting(self, now: float, customer_id: str | None = None, hold_seconds: float = 0) -> Posting:
        return Posting(
            now,
            utc_day(now),
            hold_until=now + hold_seconds,
            customer_id=customer_id,
            surely_past=self._clock.surely_past(now),
        )

    def _caps_for(self, request: Request, customer_id: str) -> Caps:
        return (
            _NO_CAPS
            if request.is_free
            else self._caps_of(request.app.uid, request.policy.budget, customer_id)
        )

    def _caps_of(self, app_uid: str, budget: BudgetSettings, customer_id: str) -> Caps:
        if budget.mode == "off":
            return _NO_CAPS
        daily, monthly = self._customer_caps.of(app_uid).get(customer_id, _NO_CAPS)
        return Caps(
            budget.customer_daily_usd if daily is None else daily,
            budget.customer_monthly_usd if monthly is None else monthly,
        )


def _uses(app_uid: str, customer_id: str | None, caps: Caps, spent: Totals) -> Iterator[CapUse]:
    if caps.daily_usd is not None:
        yield CapUse(app_uid, customer_id, "day", spent.day, spent.day_usd, caps.daily_usd)
    if caps.monthly_usd is not None:
        yield CapUse(app_uid, customer_id, "month", f"{spent.day[:7]}-01", spent.month_usd, caps.monthly_usd)


def _hold_key(session_id: str, hold_id: str) -> str:
    return scoped_key("", f"{len(session_id)}:{session_id}{hold_id}")[1:]

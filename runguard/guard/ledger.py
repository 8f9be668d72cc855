"""An app's daily and monthly spend, which all its sessions and servers share."""

import contextlib
import time
from decimal import Decimal

from runguard.guard.request import Request
from runguard.store.state.base import (
    Ledgers,
    Posting,
    StoreBusyError,
    StoreUnavailableError,
    scoped_key,
)
from runguard.wire import AppSpend, Decision


class Ledger:
    def __init__(self, ledgers: Ledgers) -> None:
        self._ledgers = ledgers

    async def spend(self, app_uid: str, now: float) -> AppSpend:
        return await self._ledgers.post(app_uid, Posting(now, _day(now)))

    async def post(self, request: Request, now: float) -> AppSpend:
        """Charge the step's usage once, and hold its reservation if the caps leave room."""
        step, budget = request.step, request.policy.budget
        posting = Posting(now, _day(now))
        if (usage := step.usage) is not None:
            posting.charge = budget.price(usage, now).due_usd
            if usage.hold_id is not None:
                posting.charge_id = posting.release = _hold_key(request.session_id, usage.hold_id)
            else:
                posting.charge_id = request.claim or request.id
        if step.reserve_usd:
            posting.hold_id = _hold_key(request.session_id, request.id)
            posting.hold, posting.least_hold = step.reserve_usd, step.least_reserve_usd
            posting.hold_until = now + budget.hold_seconds
            if budget.mode == "enforce" and step.asks_for("budget", budget.required):
                posting.daily_cap, posting.monthly_cap = (
                    cap and budget.ceiling_for_holds(cap, step)
                    for cap in (budget.app_daily_usd, budget.app_monthly_usd)
                )
        return await self._ledgers.post(request.app.uid, posting)

    async def match_hold(self, request: Request, decision: Decision | None, now: float) -> None:
        """Cut the hold that `post` took down to what the decision granted. If that fails, it expires."""
        hold_id = _hold_key(request.session_id, request.id)
        posting = Posting(now, _day(now), release=hold_id)
        if decision is not None and decision.hold_id == request.id:
            posting.hold_id, posting.hold = hold_id, Decimal(decision.hold_usd or 0)
            posting.hold_until = now + request.policy.budget.hold_seconds
        if posting.hold != request.step.reserve_usd:
            with contextlib.suppress(StoreUnavailableError, StoreBusyError):
                await self._ledgers.post(request.app.uid, posting)


def _day(now: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(now))


def _hold_key(session_id: str, hold_id: str) -> str:
    return scoped_key("", f"{len(session_id)}:{session_id}{hold_id}")[1:]

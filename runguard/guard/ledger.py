"""An app's daily and monthly spend, which all its sessions and servers share."""

import contextlib
import time

from runguard.lib.money import ZERO
from runguard.policy import Policy
from runguard.store.state.base import Posting, StateStore, StoreBusyError, StoreUnavailableError, scoped_key
from runguard.wire import AppSpend, Step


class Ledger:
    def __init__(self, store: StateStore) -> None:
        self._store = store

    async def spend(self, app_uid: str, now: float) -> AppSpend:
        return await self._store.post(app_uid, Posting(now, _day(now)))

    async def post(
        self, app_uid: str, session_id: str, step: Step, step_id: str, policy: Policy, now: float
    ) -> AppSpend:
        """Charge the step's usage once, and hold its reservation if the caps leave room."""
        budget = policy.budget
        posting = Posting(now, _day(now))
        if (usage := step.usage) is not None:
            posting.charge = budget.price(usage, now).cost_usd or ZERO
            if usage.hold_id is not None:
                posting.charge_id = posting.release = _hold_key(session_id, usage.hold_id)
            else:
                posting.charge_id = step_id
        if step.reserve_usd:
            posting.hold_id = _hold_key(session_id, step_id)
            posting.hold = step.reserve_usd
            posting.hold_until = now + budget.hold_seconds
            if budget.mode == "enforce" and step.asks_for("budget", budget.required):
                posting.daily_cap, posting.monthly_cap = budget.app_daily_usd, budget.app_monthly_usd
        return await self._store.post(app_uid, posting)

    async def release(self, app_uid: str, session_id: str, hold_id: str, now: float) -> None:
        """Let go of a hold whose step was refused. If that fails, it expires."""
        with contextlib.suppress(StoreUnavailableError, StoreBusyError):
            await self._store.post(app_uid, Posting(now, _day(now), release=_hold_key(session_id, hold_id)))


def _day(now: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(now))


def _hold_key(session_id: str, hold_id: str) -> str:
    return scoped_key("", f"{len(session_id)}:{session_id}{hold_id}")[1:]

"""Which counters a charge adds to, and which caps they have. Only this file knows scopes and periods."""

from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Literal, NamedTuple

from runguard.accounts.cap_cache import Caps, CustomerCaps
from runguard.accounts.key_cache import App
from runguard.checks.budget import BudgetSettings, is_limit
from runguard.common.ids import scoped_key
from runguard.common.times import utc
from runguard.state.base import Balance, counter_name
from runguard.wire import CapUse, digest

_DAY = 86_400
_KEPT_AFTER_PERIOD = 2 * _DAY  # for charges that arrive late, and clocks that differ
_NO_CAPS = Caps()


class Period(NamedTuple):
    kind: Literal["day", "month"]
    adjective: str  # as in a setting's name
    began: str  # its first day in UTC, as 2026-03-01
    expires: float

    def counter(self, scope: str) -> str:
        return counter_name(scope, self.kind[0] + self.began)


class Cap(NamedTuple):
    setting: str
    usd: Decimal
    counter: str
    customer_id: str | None
    period: Period

    def use(self, app_uid: str, balance: Balance) -> CapUse:
        return CapUse(app_uid, self.customer_id, self.period.kind, self.period.began, balance.usd, self.usd)


def periods_at(now: float) -> tuple[Period, Period]:
    return _periods(int(now // _DAY))


@lru_cache(maxsize=4)
def _periods(day_number: int) -> tuple[Period, Period]:
    day = utc(day_number * _DAY)
    month = day.replace(day=1)
    month_end = (month + timedelta(days=31)).replace(day=1).timestamp()
    return (
        Period("day", "daily", day.date().isoformat(), (day_number + 1) * _DAY + _KEPT_AFTER_PERIOD),
        Period("month", "monthly", month.date().isoformat(), month_end + _KEPT_AFTER_PERIOD),
    )


def scope_of(app_uid: str, customer_id: str | None) -> str:
    """None stands for the app itself. A session's scope is its key."""
    return app_uid if customer_id is None else scoped_key(f"{app_uid}-customer", customer_id)


def scopes_by_owner(app_uid: str, session_key: str | None, customer_id: str | None) -> dict[str, str]:
    """Where a request's money counts, by the word that each cap's setting begins with."""
    scopes = {"app": app_uid} if session_key is None else {"max": session_key, "app": app_uid}
    return scopes if customer_id is None else scopes | {"customer": scope_of(app_uid, customer_id)}


def hold_name(session_key: str, hold_id: str) -> str:
    """Also the id of the charge that settles it."""
    app_uid, _, session = session_key.partition(":")
    return scoped_key(app_uid, f"settled:{session}:{digest(hold_id)}")


def caps_of(
    app: App, budget: BudgetSettings, own_caps: CustomerCaps, customer_ids: Sequence[str], now: float
) -> list[Cap]:
    """The app's daily and monthly caps, and those of these customers."""
    if budget.mode == "off":
        return []
    amounts: list[tuple[str | None, Caps]] = [(None, Caps(budget.app_daily_usd, budget.app_monthly_usd))]
    for customer_id in customer_ids:
        daily, monthly = own_caps.of(app.uid).get(customer_id, _NO_CAPS)
        daily = budget.customer_daily_usd if daily is None else daily
        amounts.append(
            (customer_id, Caps(daily, budget.customer_monthly_usd if monthly is None else monthly))
        )
    return [
        Cap(
            f"{'app' if owner is None else 'customer'}_{period.adjective}_usd",
            *(usd, period.counter(scope_of(app.uid, owner)), owner, period),
        )
        for owner, caps in amounts
        for usd, period in zip(caps, periods_at(now), strict=True)
        if is_limit(usd)
    ]

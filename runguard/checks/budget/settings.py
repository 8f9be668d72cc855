"""The budget's part of a policy."""

import math
from decimal import Decimal
from functools import cached_property
from typing import Any

from pydantic import Field

from runguard.checks.base import MAX_COUNT, CheckSettings
from runguard.checks.budget.prices import Price, priced
from runguard.common.money import Money, exact
from runguard.wire import Step, Usage

WARN_AT = Decimal("0.8")
# Other requests' holds cut a running stream only once they exceed the cap by this factor.
STREAM_OVERDRAFT = Decimal("1.05")
LONGEST_HOLD = 86_400  # seconds
_CAPS = (
    "max_usd",
    "max_calls",
    "max_tokens",
    "app_daily_usd",
    "app_monthly_usd",
    "customer_daily_usd",
    "customer_monthly_usd",
)


class BudgetSettings(CheckSettings):
    max_usd: Money = Field(Decimal(10), description="Most that one session may spend.")
    max_calls: int = Field(500, ge=0, le=MAX_COUNT, description="Most tool calls in one run.")
    max_tokens: int | None = Field(None, ge=0, le=MAX_COUNT, description="Most tokens in one session.")
    app_daily_usd: Money | None = Field(None, description="Most that the app may spend in a UTC day.")
    app_monthly_usd: Money | None = Field(None, description="Most that the app may spend in a UTC month.")
    customer_daily_usd: Money | None = Field(
        None, description="Most that one customer may spend in a UTC day."
    )
    customer_monthly_usd: Money | None = Field(
        None, description="Most that one customer may spend in a UTC month."
    )
    hold_seconds: float = Field(600, gt=0, le=LONGEST_HOLD, description="How long an unsettled hold lasts.")
    strict: bool = Field(
        False,
        description="Hold each proxied request's worst case, and give it an output limit if it has none.",
    )
    prices: dict[str, Price] = Field({}, description="Your own prices by model name.")
    fallback_price: Price = Field(
        Price(input_mtok=Decimal(5), output_mtok=Decimal(25)),
        description="Charged for a model with no known price.",
    )

    @cached_property
    def quiet_below(self) -> tuple[Decimal, int]:
        """The spend and the calls at which warnings begin."""
        return self.max_usd * WARN_AT, math.ceil(self.max_calls * WARN_AT)

    @cached_property
    def caps_app(self) -> bool:
        return self.mode != "off" and (self.app_daily_usd is not None or self.app_monthly_usd is not None)

    @cached_property
    def caps_customers(self) -> bool:
        return self.mode != "off" and (self.customer_daily_usd, self.customer_monthly_usd) != (None, None)

    def price(self, usage: Usage, now: float) -> Usage:
        return priced(usage, self.prices, self.fallback_price, now)

    def ceiling_for_holds(self, cap: Decimal, step: Step) -> Decimal:
        return exact(cap * STREAM_OVERDRAFT) if step.is_instalment and not self.strict else cap

    def loosens(self, setting: str, value: Any) -> bool:
        current = getattr(self, setting)
        if setting in _CAPS:
            return current is not None and (value is None or value > current)
        if setting == "strict":
            return bool(current and not value)
        return setting != "hold_seconds" and value != current

"""The budget's part of a policy."""

import math
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeGuard

from pydantic import Field, create_model, model_validator

from runguard.checks.base import MAX_COUNT, CheckSettings
from runguard.checks.budget.prices import DEFAULT_FALLBACK, Price, priced
from runguard.common.limits import LIMITS, PERIODS, Limit
from runguard.common.money import UNLIMITED, Money, MoneyLimit
from runguard.wire import Usage

WARN_AT = Decimal("0.8")
LONGEST_HOLD = 86_400  # seconds
DEFAULT_APP_DAILY_USD = Decimal(100)


def is_limit(usd: Decimal | None) -> TypeGuard[Decimal]:
    return usd is not None and usd < UNLIMITED


class _SessionLimits(CheckSettings):
    max_usd: MoneyLimit = Field(Decimal(10), description="Most dollars that one session may spend.")
    max_calls: int = Field(500, ge=0, le=MAX_COUNT, description="Most tool calls in one run.")
    max_tokens: int | None = Field(
        None, ge=0, le=MAX_COUNT, description="Most input and output tokens in one session."
    )


def _field(limit: Limit) -> Any:
    scope, period = limit
    text = (
        f"Most that {'one' if scope.is_one_of_many else 'the'} {scope.name} may spend in a UTC {period.name}."
    )
    if limit.setting != "app_daily_usd":
        return MoneyLimit | None, Field(None, description=text)
    text += (
        " `unlimited` lifts it. The default applies only while the app and the account have no other limit."
    )
    return MoneyLimit | None, Field(DEFAULT_APP_DAILY_USD, description=text)


if TYPE_CHECKING:

    class _Limits(_SessionLimits):
        app_daily_usd: Decimal | None

else:
    _Limits = create_model(
        "_Limits", __base__=_SessionLimits, **{setting: _field(limit) for setting, limit in LIMITS.items()}
    )


class BudgetSettings(_Limits):
    hold_seconds: float = Field(600, gt=0, le=LONGEST_HOLD, description="How long an unsettled hold lasts.")
    max_wait_seconds: float = Field(
        120,
        ge=0,
        le=600,
        description="How long a proxied request may wait while other requests hold the money.",
    )
    strict: bool = Field(
        False,
        description="The proxy refuses a request unless its worst case fits, and adds an output limit if it has "
        "none.",
    )
    prices: dict[str, Price] = Field(
        {}, description="Your own prices by model name, shaped like the fallback price."
    )
    fallback_price: Price = Field(
        DEFAULT_FALLBACK,
        description="Dollars for a million tokens of a model with no known price.",
    )
    fallback_request_usd: Money = Field(
        Decimal("0.10"), description="Dollars for a proxied request to a paid route with no known price."
    )

    @model_validator(mode="after")
    def _choose_daily_limit(self) -> Self:
        """A null is no choice, so only the word `unlimited` leaves an app without a limit."""
        if self.app_daily_usd is None or "app_daily_usd" not in self.model_fields_set:
            self.model_fields_set.discard("app_daily_usd")
            chosen = self.model_fields_set.intersection(LIMITS)
            others = (getattr(self, name) for name in chosen if not LIMITS[name].scope.is_one_of_many)
            vars(self)["app_daily_usd"] = None if any(map(is_limit, others)) else DEFAULT_APP_DAILY_USD
        return self

    @property
    def has_default_limit(self) -> bool:
        """The app's owner has not chosen a limit for it."""
        return self.app_daily_usd is not None and "app_daily_usd" not in self.model_fields_set

    @cached_property
    def quiet_below(self) -> tuple[Decimal, int]:
        """The spend and the calls at which warnings begin."""
        return self.max_usd * WARN_AT, math.ceil(self.max_calls * WARN_AT)

    @cached_property
    def limits(self) -> dict[str, Decimal]:
        """Those in force beyond the session, by setting."""
        amounts = {} if self.mode == "off" else {setting: getattr(self, setting) for setting in LIMITS}
        return {setting: usd for setting, usd in amounts.items() if is_limit(usd)}

    def caps(self, scope: str) -> bool:
        return any(LIMITS[setting].scope.name == scope for setting in self.limits)

    def last_reset(self, now: float) -> float:
        """When a limit last started afresh. A day always counts, since customers may have caps of their own."""
        return max(
            period.start(now) for period in {PERIODS["day"], *(LIMITS[each].period for each in self.limits)}
        )

    def price(self, usage: Usage, now: float) -> Usage:
        return priced(usage, self.prices, self.fallback_price, now)

    @property
    def is_binding(self) -> bool:
        return True

    def binds(self, setting: str) -> bool:
        """How long its own hold lasts is the caller's choice, unless the policy has made it."""
        return setting != "hold_seconds" or self.required or setting in self.model_fields_set

    def is_tightened(self, setting: str, wanted: Self) -> bool:
        old, new = getattr(self, setting), getattr(wanted, setting)
        if setting in LIMITS:
            # One app's request must not make the whole account's cap alert.
            if LIMITS[setting].scope.name == "account":
                return False
            return new is not None and (old is None or new < old)
        if setting in ("strict", "hold_seconds"):
            return bool(new > old)
        return super().is_tightened(setting, wanted)

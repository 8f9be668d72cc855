"""What a session has spent and holds, and the caps on money that a step must fit under."""

from decimal import Decimal
from typing import Any, NamedTuple

from msgspec import Struct, field

from runguard.checks.base import Turn
from runguard.checks.budget.settings import BudgetSettings
from runguard.lib.money import ZERO, plain


class Hold(Struct, array_like=True):
    usd: Decimal
    expires_at: float


class BudgetState(Struct, omit_defaults=True):
    spent: Decimal = ZERO
    tokens: int = 0
    holds: dict[int, Hold] = field(default_factory=dict)
    settled: list[int] = field(
        default_factory=list
    )  # only earlier releases wrote it; the session keeps it now
    added: Decimal = ZERO  # to this session's budget, by resuming it

    def held(self, now: float) -> Decimal:
        if not self.holds:
            return ZERO
        return sum((hold.usd for hold in self.holds.values() if hold.expires_at > now), ZERO)


class Purse(NamedTuple):
    """One cap on money, with what counts against it."""

    setting: str
    owner: str
    cap: Decimal
    spent: Decimal
    held: Decimal
    added: Decimal = ZERO  # the part of `cap` that resumes gave

    @property
    def evidence(self) -> dict[str, Any]:
        amounts = {"max_usd": self.cap, "spent_usd": self.spent, "held_usd": self.held}
        if self.added:
            amounts["added_usd"] = self.added
        return {"limit": self.setting} | {name: plain(amount) for name, amount in amounts.items()}


def hold_for(turn: Turn, state: BudgetState, settings: BudgetSettings) -> Decimal | None:
    """What the step wants. A step that names a least hold takes what is left instead, down to that."""
    wanted, least = turn.step.reserve_usd, turn.step.least_reserve_usd
    if wanted is None or least is None or settings.mode != "enforce":
        return wanted
    left = min(purse.cap - purse.spent for purse in purses_of(turn, state, settings))
    return min(wanted, max(left, least))


def purses_of(turn: Turn, state: BudgetState, settings: BudgetSettings) -> list[Purse]:
    budget = settings.max_usd + state.added
    purses = [Purse("max_usd", "This session", budget, state.spent, state.held(turn.now), state.added)]
    if (app := turn.app_spend) is not None:
        if (cap := settings.app_daily_usd) is not None:
            purses.append(Purse("app_daily_usd", "Today this app", cap, app.day_usd, app.held_usd))
        if (cap := settings.app_monthly_usd) is not None:
            purses.append(Purse("app_monthly_usd", "This month this app", cap, app.month_usd, app.held_usd))
        if (customer := app.customer) is not None:
            for setting, owner, cap, spent in (
                ("customer_daily_usd", "Today this customer", customer.daily_cap, customer.day_usd),
                (
                    "customer_monthly_usd",
                    "This month this customer",
                    customer.monthly_cap,
                    customer.month_usd,
                ),
            ):
                if cap is not None:
                    purses.append(Purse(setting, owner, cap, spent, customer.held_usd))
    return purses


def balance_of(state: BudgetState, settings: BudgetSettings, now: float) -> dict[str, str]:
    cap, held = settings.max_usd + state.added, state.held(now)
    left = cap - state.spent - held
    return {
        "max_usd": plain(cap),
        "spent_usd": plain(state.spent),
        "held_usd": plain(held),
        "remaining_usd": plain(left) if left > 0 else "0",
    }

"""Money and tokens per session, calls per run, and the daily and monthly caps of the app and its customers."""

import math
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import Struct, field
from pydantic import Field

from runguard.checks.base import MAX_COUNT, PASS, Check, CheckSettings, Limit, Turn, Verdict
from runguard.checks.budget.prices import Price, priced
from runguard.lib.money import MAX_USD, ZERO, Money, dollars, exact, plain
from runguard.wire import Decision, Step, Usage, digest

WARN_AT = Decimal("0.8")
# A stream that is under way is not cut for money that others only hold, until holds pass the cap by this factor.
STREAM_OVERDRAFT = Decimal("1.05")
_MAX_HOLDS = 1024
_CAPS = (
    "max_usd",
    "max_calls",
    "max_tokens",
    "app_daily_usd",
    "app_monthly_usd",
    "customer_daily_usd",
    "customer_monthly_usd",
)
# What counts against the first cap counts against the second too.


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
    hold_seconds: float = Field(600, gt=0, le=86_400, description="How long an unsettled hold lasts.")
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


class Budget(Check[BudgetSettings, BudgetState]):
    name = "budget"
    may_quote_calls = False
    scope = "session"
    Settings = BudgetSettings
    State = BudgetState

    def applies(self, turn: Turn) -> bool:
        return turn.step.usage is not None or turn.step.is_action

    def record(self, turn: Turn, state: BudgetState, settings: BudgetSettings) -> None:
        usage = turn.step.usage
        if usage is None:
            return
        if usage.hold_id is not None:
            hold = digest(usage.hold_id)
            if hold in state.settled:
                return
            state.holds.pop(hold, None)
        state.spent = max(state.spent + usage.due_usd, ZERO)
        state.tokens = min(state.tokens + usage.input_tokens + usage.output_tokens, MAX_COUNT)

    def judge(self, turn: Turn, state: BudgetState, settings: BudgetSettings) -> Verdict:
        step = turn.step
        calls = _calls(turn) - turn.calls_forgiven
        # On every step once there is spend, because a timeline drops the old steps that reported it.
        has_totals = step.usage or state.spent
        figures = {"spent_usd": plain(state.spent), "tokens": state.tokens} if has_totals else None
        if not _is_far_from_every_cap(turn, calls, state, settings):
            purses = _purses(turn, state, settings)
            if trips := [
                *_exhausted(purses, calls, state, settings),
                *_no_room(purses, turn, state, settings),
            ]:
                trip = trips[0]
                return Verdict(
                    "trip", trip.message, _evidence(trips), figures, halt=trip.halt, retryable=trip.retryable
                )
            if warning := " ".join(_warnings(purses, calls, step.usage, state, settings)):
                return Verdict("warn", warning, figures=figures)
        return Verdict("pass", figures=figures) if figures else PASS

    def measure(self, turn: Turn, state: BudgetState, settings: BudgetSettings) -> dict[str, float]:
        """`spent_usd` trips at its limit, and `needed_usd`, which includes the step's hold, above it."""
        step, measures = turn.step, {"calls": float(_calls(turn))}
        measures["tokens"] = state.tokens
        if settings.max_usd == MAX_USD:  # the door has lifted the session's budget, and would lift any other
            return measures
        measures["spent_usd"] = float(state.spent)
        if least := step.reserve_usd if step.least_reserve_usd is None else step.least_reserve_usd:
            measures["needed_usd"] = float(state.spent + least)
        return measures

    def limits(self, settings: BudgetSettings) -> list[Limit]:
        return [
            Limit("max_usd", "spent_usd", float(settings.max_usd), trips_at_value=True),
            Limit("max_usd", "needed_usd", float(settings.max_usd)),
            Limit("max_calls", "calls", settings.max_calls),
            Limit("max_tokens", "tokens", settings.max_tokens, trips_at_value=True),
        ]

    def admit(self, turn: Turn, state: BudgetState, settings: BudgetSettings) -> None:
        if (usd := _hold_for(turn, state, settings)) is None:
            return
        holds = {key: hold for key, hold in state.holds.items() if hold.expires_at > turn.now}
        if len(holds) >= _MAX_HOLDS:
            # The two oldest become one: the state stays bounded, and no money is let go early.
            oldest = holds.pop(next(iter(holds)))
            merged = next(iter(holds.values()))
            merged.usd += oldest.usd
            merged.expires_at = max(merged.expires_at, oldest.expires_at)
        holds[digest(turn.id)] = Hold(usd, turn.now + settings.hold_seconds)
        state.holds = holds

    def annotate(self, decision: Decision, turn: Turn, state: BudgetState, settings: BudgetSettings) -> None:
        reserved = _hold_for(turn, state, settings) if decision.allowed else None
        if reserved is not None:
            decision.hold_id, decision.hold_usd = turn.id, plain(reserved)
        decision.budget = _balance(state, settings, turn.now)
        if turn.app_spend is not None:
            purses = _purses(turn, state, settings)
            for owner in ("app", "customer"):
                if own := [purse for purse in purses if purse.setting.startswith(owner)]:
                    left = min(purse.cap - purse.spent - purse.held for purse in own) - (reserved or ZERO)
                    decision.budget[f"{owner}_remaining_usd"] = plain(max(left, ZERO))

    def describe(self, state: BudgetState, settings: BudgetSettings, now: float) -> dict[str, Any]:
        holds = sum(hold.expires_at > now for hold in state.holds.values())
        balance = _balance(state, settings, now)
        return {**balance, "tokens": state.tokens, "holds": holds}


def _calls(turn: Turn) -> int:
    if turn.step.is_shared:
        return 0  # max_calls is for one agent's task
    return max(turn.calls_made + len(turn.step.calls), turn.step.call_count or 0)


def _is_far_from_every_cap(turn: Turn, calls: int, state: BudgetState, settings: BudgetSettings) -> bool:
    """The usual case, which needs no closer look."""
    usd, call_count = settings.quiet_below
    usage = turn.step.usage
    return (
        state.spent + state.held(turn.now) + (turn.step.reserve_usd or ZERO) < usd
        and calls < call_count
        and settings.max_tokens is None
        and turn.app_spend is None
        and not (usage is not None and usage.price_is_fallback)
    )


def _hold_for(turn: Turn, state: BudgetState, settings: BudgetSettings) -> Decimal | None:
    """What the step wants. A step that names a least hold takes what is left instead, down to that."""
    wanted, least = turn.step.reserve_usd, turn.step.least_reserve_usd
    if wanted is None or least is None or settings.mode != "enforce":
        return wanted
    left = min(purse.cap - purse.spent for purse in _purses(turn, state, settings))
    return min(wanted, max(left, least))


def _purses(turn: Turn, state: BudgetState, settings: BudgetSettings) -> list[Purse]:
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


def _balance(state: BudgetState, settings: BudgetSettings, now: float) -> dict[str, str]:
    cap, held = settings.max_usd + state.added, state.held(now)
    left = cap - state.spent - held
    return {
        "max_usd": plain(cap),
        "spent_usd": plain(state.spent),
        "held_usd": plain(held),
        "remaining_usd": plain(left) if left > 0 else "0",
    }


class _Trip(NamedTuple):
    message: str
    evidence: dict[str, Any]
    halt: bool = False
    retryable: bool = False


_STOP = "Do not retry. Stop now and report what you have so far."


def _spent(purse: Purse) -> str:
    return f"{purse.owner} has spent {dollars(purse.spent)} of its {dollars(purse.cap)} budget"


def _evidence(trips: list[_Trip]) -> dict[str, Any]:
    """The first trip's, with that of each other limit which would refuse the step next."""
    by_limit: dict[str, dict[str, Any]] = {}
    for trip in trips:
        # Where a cap is spent and also lacks room for the step, raising it must cover both.
        by_limit[trip.evidence["limit"]] = trip.evidence | by_limit.get(trip.evidence["limit"], {})
    others = list(by_limit.values())[1:]
    return trips[0].evidence | ({"also": others} if others else {})


def _exhausted(
    purses: list[Purse], calls: int, state: BudgetState, settings: BudgetSettings
) -> Iterator[_Trip]:
    for purse in purses:
        if purse.spent >= purse.cap:
            yield _Trip(f"{_spent(purse)}. {_STOP}", purse.evidence, halt=True)
    if settings.max_tokens is not None and state.tokens >= settings.max_tokens:
        yield _Trip(
            f"This session has used {state.tokens:,} tokens of its budget of {settings.max_tokens:,}. {_STOP}",
            {"limit": "max_tokens", "max_tokens": settings.max_tokens, "tokens": state.tokens},
            halt=True,
        )
    if calls > settings.max_calls:
        yield _Trip(
            f"This would be tool call {calls:,} of a run that may make {settings.max_calls:,}. {_STOP}",
            {"limit": "max_calls", "max_calls": settings.max_calls, "call_count": calls},
            halt=True,
        )


def _no_room(
    purses: list[Purse], turn: Turn, state: BudgetState, settings: BudgetSettings
) -> Iterator[_Trip]:
    if not turn.step.is_action:
        return
    wanted = _hold_for(turn, state, settings) or ZERO
    for purse in purses:
        if purse.spent + wanted > purse.cap:
            yield _Trip(
                f"{_spent(purse)}, and this step needs {dollars(wanted)}. "
                "Do not retry it. Take a cheaper step, or finish with what you have.",
                purse.evidence | {"reserve_usd": plain(wanted)},
            )
    for purse in purses:
        if purse.spent + purse.held + wanted > settings.ceiling_for_holds(purse.cap, turn.step):
            yield _Trip(
                f"{_spent(purse)}, and another {dollars(purse.held)} is only held for work in progress, which "
                f"leaves no room for this step ({dollars(wanted)}). You may retry once that work has settled.",
                purse.evidence | {"reserve_usd": plain(wanted)},
                retryable=True,
            )


def _warnings(
    purses: list[Purse], calls: int, usage: Usage | None, state: BudgetState, settings: BudgetSettings
) -> Iterator[str]:
    for purse in purses:
        if purse.spent >= purse.cap * WARN_AT:
            yield f"{_spent(purse)}. Start wrapping up."
    if calls and calls >= settings.max_calls * WARN_AT:
        yield f"This run has made {calls:,} of its {settings.max_calls:,} tool calls. Start wrapping up."
    if settings.max_tokens is not None and state.tokens >= settings.max_tokens * WARN_AT:
        yield f"This session has used {state.tokens:,} of its {settings.max_tokens:,} tokens. Start wrapping up."
    if usage is not None and usage.price_is_fallback:
        yield fallback_warning(usage)


def fallback_warning(usage: Usage) -> str:
    return (
        f"The model {usage.model or '(not named)'} has no known price, so the fallback price was charged. "
        "Its real price belongs in the policy's budget.prices."
    )

"""The budget check."""

from typing import Any

from runguard.checks.base import MAX_COUNT, PASS, Check, Limit, Turn, Verdict
from runguard.checks.budget.purses import BudgetState, Hold, balance_of, hold_for, purses_of
from runguard.checks.budget.settings import LONGEST_HOLD, BudgetSettings
from runguard.checks.budget.verdicts import evidence_of, exhausted, no_room, warnings
from runguard.lib.money import MAX_USD, ZERO, plain
from runguard.wire import Decision, digest

_MAX_HOLDS = 1024


class Budget(Check[BudgetSettings, BudgetState]):
    name = "budget"
    may_quote_calls = False
    scope = "session"
    Settings = BudgetSettings
    State = BudgetState

    def applies(self, turn: Turn) -> bool:
        return turn.step.usage is not None or turn.step.is_action

    def record(self, turn: Turn, state: BudgetState, settings: BudgetSettings) -> None:
        for taken in state.holds.values():
            if taken.expires_at > turn.now + LONGEST_HOLD:  # by a clock that was ahead
                taken.expires_at = turn.now + settings.hold_seconds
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
            purses = purses_of(turn, state, settings)
            if trips := [
                *exhausted(purses, calls, state, settings),
                *no_room(purses, turn, state, settings),
            ]:
                trip = trips[0]
                return Verdict(
                    "trip",
                    trip.message,
                    evidence_of(trips),
                    figures,
                    halt=trip.halt,
                    retryable=trip.retryable,
                )
            if warning := " ".join(warnings(purses, calls, step.usage, state, settings)):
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
        if (usd := hold_for(turn, state, settings)) is None:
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
        reserved = hold_for(turn, state, settings) if decision.allowed else None
        if reserved is not None:
            decision.hold_id, decision.hold_usd = turn.id, plain(reserved)
        decision.budget = balance_of(state, settings, turn.now)
        if turn.app_spend is not None:
            purses = purses_of(turn, state, settings)
            for owner in ("app", "customer"):
                if own := [purse for purse in purses if purse.setting.startswith(owner)]:
                    left = min(purse.cap - purse.spent - purse.held for purse in own) - (reserved or ZERO)
                    decision.budget[f"{owner}_remaining_usd"] = plain(max(left, ZERO))

    def describe(self, state: BudgetState, settings: BudgetSettings, now: float) -> dict[str, Any]:
        holds = sum(hold.expires_at > now for hold in state.holds.values())
        balance = balance_of(state, settings, now)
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

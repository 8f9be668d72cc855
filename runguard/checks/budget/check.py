"""The budget check."""

from typing import Any

from runguard.checks.base import PASS, Check, Limit, Turn, Verdict
from runguard.checks.budget import unread_caches
from runguard.checks.budget.balances import BudgetState, balances_of, hold_for
from runguard.checks.budget.settings import WARN_AT, BudgetSettings
from runguard.checks.budget.verdicts import default_note, evidence_of, exhausted, lifted_at, no_room, warnings
from runguard.common.money import plain
from runguard.wire import Decision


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
        if usage is None or not (usage.cache_write_tokens or usage.cached_input_tokens):
            return
        written = unread_caches.note_usage(state.unread_caches, usage, turn.now)
        if written and written.count > 1:
            written.excess_usd += unread_caches.excess_of(usage, settings, turn.now)
        state.has_cache_news = written is not None and written.is_wasteful

    def judge(self, turn: Turn, state: BudgetState, settings: BudgetSettings) -> Verdict:
        step = turn.step
        calls = _calls(turn, settings) - turn.calls_forgiven
        # On every step once there is spend, because a timeline drops the old steps that reported it.
        has_totals = step.usage or turn.spend.usd
        figures: dict[str, Any] | None = None
        if has_totals:
            figures = {"spent_usd": plain(turn.spend.usd), "tokens": turn.spend.tokens}
        if figures and state.has_cache_news and _writes_cache(turn):
            prompt = state.unread_caches[0]
            figures |= {"unread_cache_writes": prompt.count, "unread_cache_usd": plain(prompt.excess_usd)}
        if not _is_far_from_every_cap(turn, calls, settings):
            balances = balances_of(turn, state, settings)
            if trips := [
                *exhausted(balances, calls, turn.spend.tokens, settings),
                *no_room(balances, turn, state, settings),
            ]:
                trip = trips[0]
                return Verdict(
                    "trip",
                    trip.message + default_note(trip, settings),
                    evidence_of(trips, state, (step.overrides or {}).get(self.name) or {}),
                    figures,
                    halt=trip.halt,
                    retryable=trip.retryable,
                    until=lifted_at(trip, turn.now),
                )
            if warning := " ".join(warnings(balances, calls, turn, settings)):
                return Verdict("warn", warning, figures=figures)
        return Verdict("pass", figures=figures) if figures else PASS

    def measure(self, turn: Turn, state: BudgetState, settings: BudgetSettings) -> dict[str, float]:
        """`spent_usd` trips at its limit, and `needed_usd`, which includes the step's hold, above it."""
        step, measures = turn.step, {"calls": float(_calls(turn, settings))}
        measures["tokens"] = turn.spend.tokens
        measures["spent_usd"] = float(turn.spend.usd)
        if least := step.least_usd:
            measures["needed_usd"] = float(turn.spend.usd + least)
        return measures

    def limits(self, settings: BudgetSettings) -> list[Limit]:
        return [
            Limit("max_usd", "spent_usd", float(settings.max_usd), trips_at_value=True),
            Limit("max_usd", "needed_usd", float(settings.max_usd)),
            Limit("max_calls", "calls", settings.max_calls),
            Limit("max_tokens", "tokens", settings.max_tokens, trips_at_value=True),
        ]

    def annotate(self, decision: Decision, turn: Turn, state: BudgetState, settings: BudgetSettings) -> None:
        """The caller stores the hold, and then completes the figures with `budget_figures`."""
        reserved = hold_for(turn, state, settings) if decision.allowed else None
        if reserved is not None:
            decision.hold_id, decision.hold_usd = turn.id, plain(reserved)
        decision.budget = {"max_usd": plain(settings.max_usd + state.added)}
        if state.has_cache_news and turn.step.asks_for(self.name, True):
            # The proxy learns of usage after its headers have left, so it tells the next request.
            is_model_request = turn.step.model is not None and turn.step.is_action
            if is_model_request or _writes_cache(turn):
                decision.warnings.append(unread_caches.warning(state.unread_caches[0]))
            state.has_cache_news = not is_model_request

    def describe(self, state: BudgetState, settings: BudgetSettings, now: float) -> dict[str, Any]:
        return {"max_usd": plain(settings.max_usd + state.added)}


def _writes_cache(turn: Turn) -> bool:
    return turn.step.usage is not None and turn.step.usage.cache_write_tokens > 0


def _calls(turn: Turn, settings: BudgetSettings) -> int:
    if turn.step.is_shared:
        return 0  # max_calls is for one agent's task
    if turn.step.leaves_out("budget") and not (settings.required or "max_calls" in settings.chosen_limits):
        return 0  # unlike money, a default count of calls may be left out
    return max(turn.calls_made + len(turn.step.calls), turn.step.call_count or 0)


def _is_far_from_every_cap(turn: Turn, calls: int, settings: BudgetSettings) -> bool:
    """The fast path: no limit is close enough to warn or trip."""
    usd, call_count = settings.quiet_below
    usage, spend, wanted = turn.step.usage, turn.spend, turn.step.least_usd
    return (
        spend.usd + spend.held_usd + wanted < usd
        and calls < call_count
        and settings.max_tokens is None
        and not (usage is not None and usage.price_is_fallback)
        and all(each.spent + each.held + wanted < each.cap * WARN_AT for each in spend.shared)
    )

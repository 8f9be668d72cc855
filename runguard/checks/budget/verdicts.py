"""The budget's trips and warnings, with their messages."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from runguard.checks.base import Turn
from runguard.checks.budget.balances import BudgetState, hold_for
from runguard.checks.budget.settings import WARN_AT, BudgetSettings
from runguard.common.limits import LIMITS
from runguard.common.money import ZERO, dollars, plain
from runguard.wire import CapBalance, Usage


class Trip(NamedTuple):
    message: str
    evidence: dict[str, Any]
    halt: bool = False
    retryable: bool = False


_OWNERS = {"max_usd": "This session"} | {
    setting: f"{period.current.capitalize()} this {scope.name}" for setting, (scope, period) in LIMITS.items()
}
_STOP = "Do not retry. Stop now and report what you have so far."


def _evidence(balance: CapBalance) -> dict[str, Any]:
    amounts = {"max_usd": balance.cap, "spent_usd": balance.spent, "held_usd": balance.held}
    key = {"key_id": balance.key_id} if balance.key_id else {}
    return {"limit": balance.setting} | key | {name: plain(amount) for name, amount in amounts.items()}


def _spent(balance: CapBalance) -> str:
    return (
        f"{_OWNERS[balance.setting]} has spent {dollars(balance.spent)} of its {dollars(balance.cap)} budget"
    )


def default_note(trip: Trip, settings: BudgetSettings) -> str:
    """For a refusal by a limit that nobody chose."""
    if trip.evidence["limit"] != "app_daily_usd" or not settings.has_default_limit:
        return ""
    return (
        " This is RunGuard's default daily limit. The app's owner can change it with budget.app_daily_usd "
        "in the app's policy."
    )


def lifted_at(trip: Trip, now: float) -> float | None:
    """When the limit that tripped starts afresh, if it ever does."""
    limit = LIMITS.get(trip.evidence["limit"])
    return limit.period.end(now) if limit else None


def evidence_of(trips: list[Trip], state: BudgetState, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The first trip's evidence. Other limits that would also refuse the step are listed under `also`."""
    by_limit: dict[str, dict[str, Any]] = {}
    for trip in trips:
        if state.added and trip.evidence["limit"] == "max_usd":
            trip.evidence["added_usd"] = plain(state.added)
        if trip.evidence["limit"] in LIMITS and trip.evidence["limit"] in overrides:
            trip.evidence["from_overrides"] = True
        # Where a cap is spent and also lacks room for the step, raising it must cover both.
        by_limit[trip.evidence["limit"]] = trip.evidence | by_limit.get(trip.evidence["limit"], {})
    others = list(by_limit.values())[1:]
    return trips[0].evidence | ({"also": others} if others else {})


def exhausted(
    balances: list[CapBalance], calls: int, tokens: int, settings: BudgetSettings
) -> Iterator[Trip]:
    for balance in balances:
        if balance.spent >= balance.cap:
            yield Trip(f"{_spent(balance)}. {_STOP}", _evidence(balance), halt=True)
    if settings.max_tokens is not None and tokens >= settings.max_tokens:
        yield Trip(
            f"This session has used {tokens:,} tokens of its budget of {settings.max_tokens:,}. {_STOP}",
            {"limit": "max_tokens", "max_tokens": settings.max_tokens, "tokens": tokens},
            halt=True,
        )
    if calls > settings.max_calls:
        yield Trip(
            f"This would be tool call {calls:,} of a run that may make {settings.max_calls:,}. {_STOP}",
            {"limit": "max_calls", "max_calls": settings.max_calls, "call_count": calls},
            halt=True,
        )


def no_room(
    balances: list[CapBalance], turn: Turn, state: BudgetState, settings: BudgetSettings
) -> Iterator[Trip]:
    if not turn.step.is_action:
        return
    hold = hold_for(turn, state, settings) or ZERO
    wanted = hold if settings.strict else turn.step.least_usd
    for balance in balances:
        if balance.spent + wanted > balance.cap:
            yield Trip(
                f"{_spent(balance)}, and this step needs {dollars(wanted)}. "
                "Do not retry it. Take a cheaper step, or finish with what you have.",
                _evidence(balance) | {"reserve_usd": plain(wanted)},
            )
    for balance in balances if hold else ():  # a step that holds nothing can spend nothing
        if balance.spent + balance.held + wanted > balance.cap or (
            balance.held and balance.spent + balance.held >= balance.cap
        ):
            yield Trip(
                f"{_spent(balance)}, and another {dollars(balance.held)} is only held for work in progress, which "
                f"leaves no room for this step ({dollars(hold)}). You may retry once that work has settled.",
                _evidence(balance) | {"reserve_usd": plain(hold)},
                retryable=True,
            )


def warnings(balances: list[CapBalance], calls: int, turn: Turn, settings: BudgetSettings) -> Iterator[str]:
    usage, tokens = turn.step.usage, turn.spend.tokens
    for balance in balances:
        if balance.spent >= balance.cap * WARN_AT:
            yield f"{_spent(balance)}. Start wrapping up."
    if calls and calls >= settings.max_calls * WARN_AT:
        yield f"This run has made {calls:,} of its {settings.max_calls:,} tool calls. Start wrapping up."
    if settings.max_tokens is not None and tokens >= settings.max_tokens * WARN_AT:
        yield f"This session has used {tokens:,} of its {settings.max_tokens:,} tokens. Start wrapping up."
    if usage is not None and usage.price_is_fallback:
        yield fallback_warning(usage)


def fallback_warning(usage: Usage) -> str:
    return (
        f"The model {usage.model or '(not named)'} has no known price, so the fallback price was charged. "
        "Its real price belongs in the policy's budget.prices."
    )

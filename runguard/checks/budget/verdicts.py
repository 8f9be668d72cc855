"""Which limits refuse a step or warn of their end, and in what words."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from runguard.checks.base import Turn
from runguard.checks.budget.purses import BudgetState, Purse, hold_for
from runguard.checks.budget.settings import WARN_AT, BudgetSettings
from runguard.lib.money import ZERO, dollars, plain
from runguard.wire import Usage


class Trip(NamedTuple):
    message: str
    evidence: dict[str, Any]
    halt: bool = False
    retryable: bool = False


_STOP = "Do not retry. Stop now and report what you have so far."


def _spent(purse: Purse) -> str:
    return f"{purse.owner} has spent {dollars(purse.spent)} of its {dollars(purse.cap)} budget"


def evidence_of(trips: list[Trip]) -> dict[str, Any]:
    """The first trip's, with that of each other limit which would refuse the step next."""
    by_limit: dict[str, dict[str, Any]] = {}
    for trip in trips:
        # Where a cap is spent and also lacks room for the step, raising it must cover both.
        by_limit[trip.evidence["limit"]] = trip.evidence | by_limit.get(trip.evidence["limit"], {})
    others = list(by_limit.values())[1:]
    return trips[0].evidence | ({"also": others} if others else {})


def exhausted(
    purses: list[Purse], calls: int, state: BudgetState, settings: BudgetSettings
) -> Iterator[Trip]:
    for purse in purses:
        if purse.spent >= purse.cap:
            yield Trip(f"{_spent(purse)}. {_STOP}", purse.evidence, halt=True)
    if settings.max_tokens is not None and state.tokens >= settings.max_tokens:
        yield Trip(
            f"This session has used {state.tokens:,} tokens of its budget of {settings.max_tokens:,}. {_STOP}",
            {"limit": "max_tokens", "max_tokens": settings.max_tokens, "tokens": state.tokens},
            halt=True,
        )
    if calls > settings.max_calls:
        yield Trip(
            f"This would be tool call {calls:,} of a run that may make {settings.max_calls:,}. {_STOP}",
            {"limit": "max_calls", "max_calls": settings.max_calls, "call_count": calls},
            halt=True,
        )


def no_room(purses: list[Purse], turn: Turn, state: BudgetState, settings: BudgetSettings) -> Iterator[Trip]:
    if not turn.step.is_action:
        return
    wanted = hold_for(turn, state, settings) or ZERO
    for purse in purses:
        if purse.spent + wanted > purse.cap:
            yield Trip(
                f"{_spent(purse)}, and this step needs {dollars(wanted)}. "
                "Do not retry it. Take a cheaper step, or finish with what you have.",
                purse.evidence | {"reserve_usd": plain(wanted)},
            )
    for purse in purses:
        if purse.spent + purse.held + wanted > settings.ceiling_for_holds(purse.cap, turn.step):
            yield Trip(
                f"{_spent(purse)}, and another {dollars(purse.held)} is only held for work in progress, which "
                f"leaves no room for this step ({dollars(wanted)}). You may retry once that work has settled.",
                purse.evidence | {"reserve_usd": plain(wanted)},
                retryable=True,
            )


def warnings(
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

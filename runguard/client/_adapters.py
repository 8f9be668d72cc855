"""Code shared by the framework adapters: judging one reply of a model."""

import os
import weakref
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

from runguard.client._decision import Decision
from runguard.client._fields import Context, Result, ToolCall, Usage
from runguard.client._guard import RunGuard
from runguard.client._run import Run, ask, enclosing_run, report_result
from runguard.client._transport import log

_LARGEST_BATCH = 128


_shared_guard = lru_cache(maxsize=8)(RunGuard)
_warned_of_missing_usage: weakref.WeakSet[RunGuard] = weakref.WeakSet()


def default_guard() -> RunGuard:
    """Shared, so that an adapter made for each request does not discover and log an outage anew."""
    return _shared_guard(os.environ.get("RUNGUARD_URL"), os.environ.get("RUNGUARD_KEY"))


def new_run(guard: RunGuard, session_id: object, customer_id: str | None) -> Run:
    """Make a run for one invocation. Missing ids come from an enclosing `with guard.run():`."""
    if outer := enclosing_run():
        session_id = outer.session_id if session_id is None else session_id
        customer_id = outer.customer_id if customer_id is None else customer_id
    # A subclass may override `run` without this argument.
    named = {} if customer_id is None else {"customer_id": customer_id}
    return guard.run(None if session_id is None else str(session_id), **named)


def names(workers: Collection[str]) -> frozenset[str]:
    return frozenset([workers] if isinstance(workers, str) else workers)


async def refusals(
    guard: RunGuard,
    run: Run,
    blocking: bool,
    calls: Sequence[ToolCall],
    usage: Usage | None,
    context: Context | None,
    workers: Collection[str],
) -> dict[str, Decision]:
    """The refused calls by id. An answer with no calls is already paid for, so it is never refused."""
    if usage is None:
        warn_of_missing_usage(guard)
    return await refused_calls(run, blocking, calls, workers, usage=usage, context=context)


async def refused_calls(
    run: Run, blocking: bool, calls: Sequence[ToolCall], workers: Collection[str], **report: Any
) -> dict[str, Decision]:
    """Calls that are made together are judged together, and then each delegation among them."""
    decision = await ask(run, blocking, tool_calls=calls[:_LARGEST_BATCH], **report)
    if not decision.allowed:
        return {str(call.get("call_id")): decision for call in calls}
    refused = {}
    for call in calls:
        if call["tool_name"] in workers and not decision.unreachable:
            decision = await ask(run, blocking, worker=call["tool_name"])
            if not decision.allowed:
                refused[str(call.get("call_id"))] = decision
    return refused


async def judge_afterwards(run: Run, blocking: bool, call: ToolCall, result: Result) -> Decision:
    """Judge a step that is recognised as an attempt only after it has run. A loop of such steps halts the run."""
    decision = await ask(run, blocking, tool_calls=[call])
    if decision.allowed and not decision.unreachable:
        await report_result(run, blocking, {**result, "call_id": call.get("call_id")})
    return decision


def warn_of_missing_usage(guard: RunGuard) -> None:
    if guard not in _warned_of_missing_usage:
        _warned_of_missing_usage.add(guard)
        log.warning("A model reports no token usage, so RunGuard cannot count its cost.")


def log_stop(decision: Decision) -> None:
    log.warning(
        "RunGuard stopped a run (%s, event %s). %s", decision.reason, decision.event_id, decision.message
    )

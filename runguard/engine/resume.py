"""Lets a session go on after a refusal or a halt. Its spend stays."""

from collections.abc import Iterable
from decimal import Decimal

import msgspec

from runguard.checks import installed_checks
from runguard.engine.decide import read_state
from runguard.engine.session import Run, Session
from runguard.policy import Policy

RESUMED_MEMO = "resumed"  # counts resumes, so that doors can drop refusals that they have cached


def add_budget(session: Session, usd: Decimal) -> None:
    if usd:
        budget = read_state(installed_checks()["budget"], session.states)
        budget.added += usd
        session.states["budget"] = msgspec.msgpack.encode(budget)


def resume(session: Session, runs: Iterable[Run], policy: Policy, add_usd: Decimal, now: float) -> None:
    session.last_at = now
    session.memos[RESUMED_MEMO] = b"%d" % (int(session.memos.get(RESUMED_MEMO, 0)) + 1)
    session.states.pop("http_failure", None)
    add_budget(session, add_usd)
    for run in runs:
        if run.halt is None and not run.episodes:
            continue
        # Clear the checks' states, or the next step would trip again.
        run.lift_halt()
        run.states, run.is_pardoned = {}, True
        counted = int(run.peaks.get("budget.calls", 0))
        max_calls = policy.budget.max_calls if run.own_max_calls is None else run.own_max_calls
        if counted - run.calls_forgiven > max_calls:  # grant another `max_calls` calls
            run.calls_forgiven = max(run.calls_made, counted - 1)

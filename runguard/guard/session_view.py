"""A live session, as people see it."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from runguard.accounts.key_cache import App
from runguard.checks import installed_checks
from runguard.checks.budget import budget_figures
from runguard.common.money import plain
from runguard.common.times import iso
from runguard.engine.decide import read_state
from runguard.engine.session import Run, Session, has_ended
from runguard.engine.timeline import total_steps
from runguard.guard.sessions import LiveSession, Sessions
from runguard.policy import Policy, PolicyError
from runguard.state.base import LOG_ENTRIES

_RUNS_SHOWN = 10


class ResumableState(NamedTuple):
    """What a resume or a reset can change."""

    halted_runs: list[int]  # their keys
    budget: dict[str, Any]  # as in the session's view


async def read_resumable_state(
    sessions: Sessions, app: App, session_id: str, now: float
) -> ResumableState | None:
    if (live := await sessions.read(app, session_id, with_timeline=True)) is None:
        return None
    policy = _policy_in_force(app, _readable(live.timeline))
    return ResumableState(live.stored.session.halted, _describe_session(policy, live, now)["budget"])


async def inspect_session(sessions: Sessions, app: App, session_id: str, now: float) -> dict[str, Any] | None:
    if (live := await sessions.read(app, session_id, with_timeline=True)) is None:
        return None
    session, timeline = live.stored.session, _readable(live.timeline)
    policy = _policy_in_force(app, timeline)
    runs = [
        {
            "run_id": run.id,
            "started_at": iso(run.started_at),
            "last_at": iso(run.last_at),
            "steps": run.steps,
            "calls": run.calls_made,
            "cost_usd": plain(run.cost_usd),
            "model": run.model,
            "observed": run.is_observed,
            "refusals": run.refusals,
            "refused_steps": max(run.refused_steps, run.refusals),
            "halt": None if has_ended(run, now) else _describe_halt(sessions.as_it_stands(app, run)),
            "checks": _describe(policy, session, run, now),
        }
        for run in reversed([*live.stored.all_runs().values()][-_RUNS_SHOWN:])
    ]
    return {
        "app_id": app.app_id,
        "session_id": session_id,
        "customer_id": session.customer_id,
        "key_id": session.key_id or None,
        "started_at": iso(session.started_at),
        "last_at": iso(session.last_at),
        "checks": _describe_session(policy, live, now),
        "runs": runs,
        "has_earlier_runs": len(session.runs) > _RUNS_SHOWN,
        "timeline": timeline,
        "total_steps": total_steps(timeline, LOG_ENTRIES) if timeline else session.steps,
    }


def _describe_halt(run: Run) -> dict[str, str] | None:
    if (halt := run.halt) is None:
        return None
    until = {} if halt.until is None else {"until": iso(halt.until)}
    return {"reason": halt.reason, "event_id": halt.event_id, "detail": halt.detail} | until


def _policy_in_force(app: App, timeline: Sequence[Any]) -> Policy:
    """The app's policy, with the overrides that the session's latest run sent last."""
    for entry in reversed(timeline):
        overrides = entry.get("particulars", {}).get("overrides")
        if overrides and entry.get("run_id") == timeline[-1].get("run_id"):
            with contextlib.suppress(PolicyError):  # they may not fit a policy that has changed since
                return app.policy.with_overrides(overrides)[0]
    return app.policy


def _describe_session(policy: Policy, live: LiveSession, now: float) -> dict[str, Any]:
    checks, balance = _describe(policy, live.stored.session, None, now), live.balance
    figures = budget_figures(checks["budget"]["max_usd"], balance.usd, balance.held_usd)
    return checks | {"budget": {**figures, "tokens": balance.tokens, "holds": balance.holds}}


def _describe(policy: Policy, session: Session, run: Run | None, now: float) -> dict[str, Any]:
    scope = "session" if run is None else "run"
    states = (run or session).states
    return {
        name: check.describe(read_state(check, states), policy.settings[name], now)
        for name, check in installed_checks().items()
        if check.scope == scope
    }


def _readable(entries: list[bytes]) -> list[Any]:
    try:
        return [msgspec.json.decode(entry) for entry in entries]
    except (msgspec.DecodeError, UnicodeError):
        return []

"""A live session, as people see it."""

import contextlib
from collections.abc import Sequence
from typing import Any

import msgspec

from runguard.accounts.key_cache import App
from runguard.checks import installed_checks
from runguard.engine.decide import read_state
from runguard.engine.session import Run, Session
from runguard.guard.transaction import read_run, read_session
from runguard.lib.money import plain
from runguard.lib.times import iso
from runguard.policy import Policy, PolicyError
from runguard.store.state.base import Sessions, scoped_key

_RUNS_SHOWN = 10


async def inspect_session(sessions: Sessions, app: App, session_id: str, now: float) -> dict[str, Any] | None:
    key = scoped_key(app.uid, session_id)
    session = read_session(await sessions.load(key, 0), now)
    if session is None:
        return None
    timeline = _readable(await sessions.timeline(key))
    policy, runs = _policy_in_force(app, timeline), []
    for run_key in reversed(session.runs[-_RUNS_SHOWN:]):
        if (run := read_run((await sessions.load(key, run_key)).runs[run_key])) is not None:
            runs.append(
                {
                    "run_id": run.id,
                    "started_at": iso(run.started_at),
                    "last_at": iso(run.last_at),
                    "calls": run.calls_made,
                    "cost_usd": plain(run.cost_usd),
                    "model": run.model,
                    "refusals": run.refusals,
                    "halt": msgspec.to_builtins(run.halt),
                    "checks": _describe(policy, session, run, now),
                }
            )
    return {
        "app_id": app.app_id,
        "session_id": session_id,
        "customer_id": session.customer_id,
        "started_at": iso(session.started_at),
        "last_at": iso(session.last_at),
        "checks": _describe(policy, session, None, now),
        "runs": runs,
        "timeline": timeline,
    }


def _policy_in_force(app: App, timeline: Sequence[Any]) -> Policy:
    """The app's policy, with the overrides that the session's latest run sent last."""
    for entry in reversed(timeline):
        overrides = entry.get("particulars", {}).get("overrides")
        if overrides and entry.get("run_id") == timeline[-1].get("run_id"):
            with contextlib.suppress(PolicyError):  # they may not fit a policy that has changed since
                return app.policy.with_overrides(overrides)[0]
    return app.policy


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

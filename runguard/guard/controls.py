"""Stopping, resuming and resetting, for the API, the command line and the dashboard alike."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from msgspec import Struct

from runguard.accounts.audit_log import AuditLog
from runguard.accounts.key_cache import App, KeyCache
from runguard.checks import installed_checks
from runguard.engine.decide import read_state
from runguard.engine.session import Session
from runguard.guard.service import Guard
from runguard.guard.transaction import read_run, read_session
from runguard.lib.money import ZERO, dollars, plain
from runguard.store import accounts, audited
from runguard.store.audit import Actor
from runguard.store.state.base import Sessions, StoreUnavailableError, scoped_key


class Stop(NamedTuple):
    app_id: str
    session_id: str | None  # None: the whole app
    stopped_at: datetime


class Obstacle(Struct):
    """Something that still refuses an agent after a resume."""

    code: (
        str  # `app_stopped`, `sessions_stopped`, `store_unavailable`, `not_live`, or a budget setting's name
    )
    message: str


class Resumption(Struct):
    was_stopped: bool
    is_live: bool  # always False for an app
    obstacles: list[Obstacle]


class Controls:
    def __init__(
        self,
        keys: KeyCache,
        guard: Guard,
        sessions: Sessions,
        audit_log: AuditLog,
        clock: Callable[[], float],
    ) -> None:
        self._keys = keys
        self._guard = guard
        self._sessions = sessions
        self._audit_log = audit_log
        self._clock = clock

    def stopped(self, account_id: int) -> list[Stop]:
        """Newest first."""
        stops = [
            Stop(app.app_id, row.session_id, row.at)
            for app in self._keys.apps(account_id)
            for row in self._keys.stops.of(app.uid)
        ]
        return sorted(stops, key=lambda stop: stop.stopped_at, reverse=True)

    async def apps_with_session(self, account_id: int, session_id: str) -> list[App]:
        """Those in which it is live or stopped. Raises StoreUnavailableError."""
        return [
            app
            for app in self._keys.apps(account_id)
            if self._keys.stops.find(app.uid, session_id) or await self._live_session(app, session_id)
        ]

    async def stop(self, actor: Actor, app: App, session_id: str | None = None) -> None:
        """The session need not have begun. Raises DatabaseUnavailableError."""
        await self._keys.change(audited.add_stop, actor, app, session_id)

    async def reset(self, actor: Actor, app: App, session_id: str) -> None:
        """Forget a session. Its trips stay in the history, and its spend in the app's ledger."""
        async with self._audited(actor, "reset", app, session_id):
            await self._guard.reset(app, session_id)

    async def resume(
        self, actor: Actor, app: App, session_id: str | None = None, add_usd: Decimal = ZERO
    ) -> Resumption:
        """Lift a stop, and a session's halts. `add_usd` raises a session's budget.

        An app's resume undoes only the app's stop, so that it lets no runaway session loose.
        """
        if add_usd and session_id is None:
            raise ValueError("Only a session's budget can be added to.")
        await self._keys.poll()  # another server may have stopped it a moment ago
        async with self._audited(actor, "resumed", app, session_id):
            return await self._resume(app, session_id, add_usd)

    async def lift_halts(self, actor: Actor, app: App, session_id: str) -> bool:
        """Resume a session, but leave any stop on it. False if it is not live."""
        async with self._audited(actor, "resumed", app, session_id):
            return await self._guard.resume(app, session_id)

    async def _resume(self, app: App, session_id: str | None, add_usd: Decimal) -> Resumption:
        was_stopped = self._keys.stops.find(app.uid, session_id) is not None
        if was_stopped:
            await self._keys.change(accounts.remove_stop, app.uid, session_id)
        resumption = Resumption(was_stopped, False, self._other_stops(app, session_id))
        try:
            session = None
            if session_id is not None and await self._guard.resume(app, session_id, add_usd):
                resumption.is_live, session = True, await self._live_session(app, session_id)
            elif add_usd:
                resumption.obstacles.append(_NOT_LIVE)
            if app.policy.budget.mode == "enforce":
                resumption.obstacles += await self._spent_budgets(app, session)
        except StoreUnavailableError:
            if session_id is not None and not resumption.is_live:
                if not was_stopped:
                    raise
                resumption.obstacles.append(_STORE_UNAVAILABLE)
        return resumption

    @contextlib.asynccontextmanager
    async def _audited(
        self, actor: Actor, verb: str, app: App, session_id: str | None
    ) -> AsyncIterator[None]:
        """Record what was done to a stop or a live session, also if it was done only in part."""
        before, has_succeeded = await self._standing(app, session_id), False
        try:
            yield
            has_succeeded = True
        finally:
            after, target = await self._standing(app, session_id), audited.stop_target(app, session_id)
            if before["stopped"] != after["stopped"] or (has_succeeded and "spent_usd" in before):
                await self._audit_log.record(actor, f"{target.kind}.{verb}", target, before, after)

    async def _standing(self, app: App, session_id: str | None) -> dict[str, Any]:
        standing: dict[str, Any] = {"stopped": self._keys.stops.find(app.uid, session_id) is not None}
        with contextlib.suppress(StoreUnavailableError):
            if session_id is not None and (session := await self._live_session(app, session_id)):
                key, budget = scoped_key(app.uid, session_id), _budget_state(session)
                parts = await asyncio.gather(*(self._sessions.load(key, run) for run in session.runs))
                runs = [read_run(stored) for part in parts for stored in part.runs.values()]
                standing["halted_runs"] = sum(run is not None and run.halt is not None for run in runs)
                standing["spent_usd"] = plain(budget.spent)
                standing["budget_usd"] = plain(app.policy.budget.max_usd + budget.added)
        return standing

    async def _live_session(self, app: App, session_id: str) -> Session | None:
        return read_session(await self._sessions.load(scoped_key(app.uid, session_id), 0), self._clock())

    def _other_stops(self, app: App, session_id: str | None) -> list[Obstacle]:
        if self._keys.stops.find(app.uid):
            return [Obstacle("app_stopped", f"The whole app {app.app_id} is stopped. Resume the app too.")]
        if session_id is None and (count := len(self._keys.stops.of(app.uid))):
            message = f"Sessions that were stopped one by one ({count:,}) stay stopped until each is resumed."
            return [Obstacle("sessions_stopped", message)]
        return []

    async def _spent_budgets(self, app: App, session: Session | None) -> list[Obstacle]:
        obstacles = _spent_by_session(app, session) if session else []
        customer_ids = [session.customer_id] if session and session.customer_id else []
        for use in await self._guard.ledger.cap_uses(app, customer_ids, self._clock()):
            if use.spent_usd >= use.cap_usd:
                owner = "app" if use.customer_id is None else "customer"
                period = "daily" if use.period == "day" else "monthly"
                message = (
                    f"The {owner} has spent {dollars(use.spent_usd)} of the {period} cap of "
                    f"{dollars(use.cap_usd)}. Raise that cap and resume again, or wait for the next {use.period}."
                )
                obstacles.append(Obstacle(f"{owner}_{period}_usd", message))
        return obstacles


_NOT_LIVE = Obstacle(
    "not_live", "No budget was added, because the session is not live and has spent nothing."
)
_STORE_UNAVAILABLE = Obstacle(
    "store_unavailable",
    "The stop is lifted, but the state store is unavailable. To lift a halt or add budget, resume again later.",
)


def _budget_state(session: Session) -> Any:
    return read_state(installed_checks()["budget"], session.states)


def _spent_by_session(app: App, session: Session) -> list[Obstacle]:
    settings, state = app.policy.budget, _budget_state(session)
    obstacles = []
    if state.spent >= (cap := settings.max_usd + state.added):
        message = (
            f"The session has spent {dollars(state.spent)} of its {dollars(cap)} budget. "
            "Resume it again and add budget."
        )
        obstacles.append(Obstacle("max_usd", message))
    if settings.max_tokens is not None and state.tokens >= settings.max_tokens:
        message = (
            f"The session has used {state.tokens:,} of its {settings.max_tokens:,} tokens. "
            "Raise budget.max_tokens and resume again."
        )
        obstacles.append(Obstacle("max_tokens", message))
    return obstacles

"""Stopping, resuming and resetting, for the API, the command line and the dashboard alike."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from msgspec import Struct

from runguard.accounts import changes as audited
from runguard.accounts import queries as accounts
from runguard.accounts.audit import Actor
from runguard.accounts.audit_log import AuditLog
from runguard.accounts.key_cache import App, KeyCache
from runguard.common.ids import scoped_key
from runguard.common.money import ZERO
from runguard.engine.session import run_key
from runguard.guard.obstacles import Obstacle, in_the_way_of_session, stops_in_the_way
from runguard.guard.service import Guard
from runguard.guard.session_view import ResumableState, read_resumable_state
from runguard.state.base import StoreUnavailableError


class Stop(NamedTuple):
    app_id: str
    session_id: str | None  # None: the whole app
    stopped_at: datetime


class Resumption(Struct):
    was_stopped: bool  # or a task of its was refused
    is_live: bool  # always False for an app
    obstacles: list[Obstacle]
    had_halted_rows: bool = False  # of runs that are no longer live

    @property
    def has_changed(self) -> bool:
        return self.was_stopped or self.is_live or self.had_halted_rows


@dataclass
class _State:
    """Of an app or a session, at one moment."""

    is_stopped: bool
    session: ResumableState | None  # None unless it is a live session, and the state store answers

    def for_audit(self) -> dict[str, Any]:
        values: dict[str, Any] = {"stopped": self.is_stopped}
        if (session := self.session) is not None:
            values["halted_runs"] = len(session.halted_runs)
            values["spent_usd"], values["budget_usd"] = session.budget["spent_usd"], session.budget["max_usd"]
        return values


@dataclass
class _Change:
    before: _State
    after: _State
    has_lifted: bool = False  # a refusal that its state does not show


class Controls:
    def __init__(
        self,
        keys: KeyCache,
        guard: Guard,
        audit_log: AuditLog,
        on_stop: Callable[[App, str | None], Awaitable[None]],
        on_release: Callable[[App, str, float], Awaitable[bool]],
        clock: Callable[[], float],
    ) -> None:
        self._keys = keys
        self._guard = guard
        self._sessions = guard.sessions
        self._audit_log = audit_log
        self._on_stop = on_stop
        self._on_release = on_release
        self._clock = clock

    def stopped(self, apps: list[App]) -> list[Stop]:
        """Newest first."""
        stops = [
            Stop(app.app_id, row.session_id, row.at) for app in apps for row in self._keys.stops.of(app.uid)
        ]
        return sorted(stops, key=lambda stop: stop.stopped_at, reverse=True)

    async def apps_with_session(self, apps: list[App], session_id: str) -> list[App]:
        """Those in which it is live or stopped. Raises StoreUnavailableError."""
        return [
            app
            for app in apps
            if self._keys.stops.find(app.uid, session_id) or await self._sessions.read(app, session_id)
        ]

    async def stop(self, actor: Actor, app: App, session_id: str | None = None) -> None:
        """The session need not have begun. Raises DatabaseUnavailableError."""
        await self._keys.change(audited.add_stop, actor, app, session_id)
        await self._on_stop(app, session_id)

    async def reset(self, actor: Actor, app: App, session_id: str) -> bool:
        """Forget a session. Its trips stay in the history, and its spend in the app's ledger.

        False if there was nothing to forget.
        """
        async with self._audited(actor, "reset", app, session_id) as change:
            change.has_lifted = await self._sessions.release_tasks(app, session_id)
            await self._sessions.forget(app, [scoped_key(app.uid, session_id)])
        await self._on_release(app, session_id, actor.at)
        return change.has_lifted or change.before.session is not None

    async def resume(
        self, actor: Actor, app: App, session_id: str | None = None, add_usd: Decimal = ZERO
    ) -> Resumption:
        """Lift a stop, and a session's halts. `add_usd` raises a session's budget.

        An app's resume undoes only the app's stop, so that it lets no runaway session loose.
        """
        if add_usd and session_id is None:
            raise ValueError("Only a session's budget can be added to.")
        await self._keys.poll()  # another server may have stopped it a moment ago
        async with self._audited(actor, "resumed", app, session_id) as change:
            resumption = await self._resume(app, session_id, add_usd)
            change.has_lifted = resumption.was_stopped
        if session_id is not None and _STORE_UNAVAILABLE not in resumption.obstacles:
            resumption.had_halted_rows = await self._on_release(app, session_id, actor.at)
        were_halted = change.before.session.halted_runs if change.before.session else ()
        with contextlib.suppress(StoreUnavailableError):
            resumption.obstacles += await in_the_way_of_session(self._guard, app, session_id, were_halted)
        return resumption

    async def resume_run(
        self, actor: Actor, app: App, session_id: str, run_id: str | None, add_usd: Decimal = ZERO
    ) -> bool:
        """Leave the session's other runs as they are, and any stop on it. False if it is not live."""
        async with self._audited(actor, "resumed", app, session_id):
            await self._sessions.release_tasks(app, session_id)
            return await self._sessions.resume(app, session_id, add_usd, run_key(run_id))

    async def _resume(self, app: App, session_id: str | None, add_usd: Decimal) -> Resumption:
        was_stopped = self._keys.stops.find(app.uid, session_id) is not None
        if was_stopped:
            await self._keys.change(accounts.remove_stop, app.uid, session_id)
        resumption = Resumption(was_stopped, False, stops_in_the_way(self._keys.stops, app, session_id))
        try:
            if session_id is not None:
                resumption.was_stopped |= await self._sessions.release_tasks(app, session_id)
            resumption.is_live = session_id is not None and await self._sessions.resume(
                app, session_id, add_usd
            )
        except StoreUnavailableError:
            if not was_stopped:
                raise
            resumption.obstacles.append(_STORE_UNAVAILABLE)
        else:
            if add_usd and not resumption.is_live:
                resumption.obstacles.append(_NOT_LIVE)
        return resumption

    @contextlib.asynccontextmanager
    async def _audited(
        self, actor: Actor, verb: str, app: App, session_id: str | None
    ) -> AsyncIterator[_Change]:
        """Record what was done to a stop or a live session, also if it was done only in part."""
        before, has_succeeded = await self._state(app, session_id), False
        change = _Change(before, after=before)
        try:
            yield change
            has_succeeded = True
        finally:
            after = change.after = await self._state(app, session_id)
            if before.is_stopped != after.is_stopped or (
                has_succeeded and (before.session or change.has_lifted)
            ):
                target = audited.stop_target(app, session_id)
                await self._audit_log.record(
                    actor, f"{target.kind}.{verb}", target, before.for_audit(), after.for_audit()
                )

    async def _state(self, app: App, session_id: str | None) -> _State:
        state = _State(self._keys.stops.find(app.uid, session_id) is not None, None)
        if session_id is not None:
            with contextlib.suppress(StoreUnavailableError):
                state.session = await read_resumable_state(self._sessions, app, session_id, self._clock())
        return state


_NOT_LIVE = Obstacle(
    "not_live", "No budget was added, because the session is not live and has spent nothing."
)
_STORE_UNAVAILABLE = Obstacle(
    "store_unavailable",
    "The stop is lifted, but the state store is unavailable. To lift a halt or add budget, resume again later.",
)

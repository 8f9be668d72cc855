"""Up-to-date answers about runs, for the API and the dashboard."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from runguard.accounts.key_cache import App
from runguard.accounts.stops import Stops
from runguard.db.database import Database, DatabaseUnavailableError
from runguard.db.paging import Page
from runguard.guard.sessions import Sessions
from runguard.history.runs.halts import lately_halted, release_runs, release_session
from runguard.history.runs.preview import Preview, Spreads, preview_policy, spread_of_peaks
from runguard.history.runs.query import ListedApp, RunFilter, find_runs
from runguard.history.runs.storage import end_idle_runs
from runguard.history.writer import HistoryWriter
from runguard.policy import Policy
from runguard.state.base import StoreUnavailableError


class RunHistory:
    def __init__(
        self,
        database: Database,
        writer: HistoryWriter,
        sessions: Sessions,
        stops: Stops,
        clock: Callable[[], float],
    ) -> None:
        self._database = database
        self._writer = writer
        self._sessions = sessions
        self._stops = stops
        self._clock = clock

    async def find(self, apps: Sequence[App], wanted: RunFilter) -> Page[dict[str, Any]]:
        """The apps are all of one account."""
        await self.catch_up(apps)
        await self._database.if_writable(self.end_idle)
        listed = [self._listed(app) for app in apps if wanted.app_id in (None, app.app_id)]
        return await self._database.read(find_runs, listed, wanted, self._clock())

    async def catch_up(self, apps: Sequence[App]) -> None:
        """Also with the halts that have lapsed, or that a change of settings has ended."""
        if apps:
            await self._writer.catch_up(apps[0].account_id)
            with contextlib.suppress(StoreUnavailableError):
                await self._database.if_writable(lambda: self._release_lifted(apps))

    async def release(self, app: App, session_id: str, at: float) -> bool:
        """After a resume or a reset, which knows only the runs that are live. False if no row was halted."""
        with contextlib.suppress(DatabaseUnavailableError):
            await self._writer.catch_up(app.account_id)
            return await self._database.write(release_session, app.uid, session_id, at) > 0
        return False

    async def preview(self, app: App, policy: Policy) -> Preview:
        await self._writer.catch_up(app.account_id)
        return await self._database.read(preview_policy, app, policy, self._clock())

    async def spreads(self, app: App) -> Spreads:
        await self._writer.catch_up(app.account_id)
        return await self._database.read(spread_of_peaks, app, self._clock())

    async def end_idle(self) -> None:
        while await self._database.write(end_idle_runs, self._clock()):
            pass

    async def _release_lifted(self, apps: Sequence[App]) -> None:
        halted = await self._database.read(lately_halted, [app.uid for app in apps], self._clock())
        going_on: set[str] = set()
        for app in apps:
            if session_ids := {run.session_id for run in halted if run.app_uid == app.uid}:
                going_on |= await self._sessions.runs_not_halted(app, session_ids)
        if lifted := [run for run in halted if run.id in going_on]:
            await self._database.write(release_runs, lifted)

    def _listed(self, app: App) -> ListedApp:
        stopped = {stop.session_id for stop in self._stops.of(app.uid)}
        return ListedApp(app.uid, app.app_id, None in stopped, [name for name in stopped if name is not None])

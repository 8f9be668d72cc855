"""Up-to-date answers about runs, for the API and the dashboard."""

from collections.abc import Callable, Sequence
from typing import Any

from runguard.accounts.key_cache import App
from runguard.accounts.stops import Stops
from runguard.db.database import Database
from runguard.db.paging import Page
from runguard.history.runs.preview import Preview, Spreads, preview_policy, spread_of_peaks
from runguard.history.runs.query import ListedApp, RunFilter, find_runs
from runguard.history.runs.storage import end_idle_runs
from runguard.history.writer import HistoryWriter
from runguard.policy import Policy


class RunHistory:
    def __init__(
        self, database: Database, writer: HistoryWriter, stops: Stops, clock: Callable[[], float]
    ) -> None:
        self._database = database
        self._writer = writer
        self._stops = stops
        self._clock = clock

    async def find(self, apps: Sequence[App], wanted: RunFilter) -> Page[dict[str, Any]]:
        """The apps are all of one account."""
        if apps:
            await self._writer.catch_up(apps[0].account_id)
        await self._database.if_writable(self.end_idle)
        listed = [self._listed(app) for app in apps if wanted.app_id in (None, app.app_id)]
        return await self._database.read(find_runs, listed, wanted, self._clock())

    async def preview(self, app: App, policy: Policy) -> Preview:
        await self._writer.catch_up(app.account_id)
        return await self._database.read(preview_policy, app, policy, self._clock())

    async def spreads(self, app: App) -> Spreads:
        await self._writer.catch_up(app.account_id)
        return await self._database.read(spread_of_peaks, app, self._clock())

    async def end_idle(self) -> None:
        while await self._database.write(end_idle_runs, self._clock()):
            pass

    def _listed(self, app: App) -> ListedApp:
        stopped = {stop.session_id for stop in self._stops.of(app.uid)}
        return ListedApp(app.uid, app.app_id, None in stopped, [name for name in stopped if name is not None])

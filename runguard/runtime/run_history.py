"""Up-to-date answers about runs, for the API and the dashboard."""

from collections.abc import Sequence
from typing import Any

from runguard.accounts.key_cache import App
from runguard.runtime.services import Services
from runguard.store.run_query import ListedApp, RunFilter, find_runs
from runguard.store.runs import end_idle_runs


async def list_runs(
    services: Services, apps: Sequence[App], wanted: RunFilter
) -> tuple[list[dict[str, Any]], str | None]:
    """A page of these apps' runs, and the cursor of the next."""
    if apps:
        await services.history.catch_up(apps[0].account_id)
    await services.database.if_writable(lambda: end_idle(services))
    listed = [_listed(services, app) for app in apps if wanted.app_id in (None, app.app_id)]
    return await services.database.read(find_runs, listed, wanted, services.clock())


async def end_idle(services: Services) -> None:
    while await services.database.write(end_idle_runs, services.clock()):
        pass


def _listed(services: Services, app: App) -> ListedApp:
    stopped = {stop.session_id for stop in services.stops.of(app.uid)}
    return ListedApp(app.uid, app.app_id, None in stopped, [name for name in stopped if name is not None])

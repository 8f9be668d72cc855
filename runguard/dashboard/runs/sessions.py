"""A live session, found by its id."""

import contextlib
from collections.abc import Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from starlette.responses import Response

from runguard.accounts.key_cache import App
from runguard.common.money import UNLIMITED
from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, redirect
from runguard.dashboard.runs.plots import plots
from runguard.dashboard.runs.timeline_rows import read_timeline_table
from runguard.guard.obstacles import in_the_way_of_session
from runguard.guard.session_view import inspect_session
from runguard.history.trips.events import EventFilter, find_events
from runguard.policy import Policy
from runguard.state.base import StoreUnavailableError

_TRIPS_SHOWN = 10


async def show_session(visit: Visit) -> Response:
    services, app_id = visit.services, visit.query.get("app_id")
    session_id = visit.query.get("id", "")
    apps = [visit.app(app_id)] if app_id else visit.apps
    found = await _live_sessions(visit, apps, session_id)
    if session_id and not found and visit.outage.database != "down":
        session_id = await visit.known_name("session_id", session_id)
        found = await _live_sessions(visit, apps, session_id)
    trips: list[dict[str, Any]] = []
    more = None
    if visit.outage.database != "down":
        await visit.catch_up()
        wanted = EventFilter(app_id=app_id, session_id=session_id or None, limit=_TRIPS_SHOWN)
        trips, more = await services.database.read(find_events, visit.caller.reach, wanted, visit.now)
    page = partial(visit.page, trips=trips, has_more_trips=more is not None)
    if len(found) != 1:
        return await page("find_session", session_id=session_id, apps=apps, found=found)
    session = found[0]
    app = visit.app(session["app_id"])
    table = read_timeline_table(session["timeline"])
    charts = plots(table, _own_policy(app.policy, session))
    obstacles = []
    with contextlib.suppress(StoreUnavailableError):
        obstacles = await in_the_way_of_session(services.guard, app, session_id)
    return await page("session", session=session, obstacles=obstacles, table=table, charts=charts)


async def _live_sessions(visit: Visit, apps: list[App], session_id: str) -> list[dict[str, Any]]:
    if session_id and not visit.outage.state_is_down:
        sessions = visit.services.guard.sessions
        try:
            found = [await inspect_session(sessions, app, session_id, visit.now) for app in apps]
            return [session for session in found if session]
        except StoreUnavailableError:
            visit.outage = visit.outage._replace(state_is_down=True)
    return []


async def reset(visit: Visit) -> Response:
    # The id travels in the URL, because a form field would change its line breaks.
    app, session_id = visit.app(visit.query.get("app_id")), visit.query.get("id", "")
    was_live = await visit.services.controls.reset(visit.actor, app, session_id)
    return redirect("/sessions", id=session_id, app_id=app.app_id, done="reset" if was_live else "not_reset")


def _own_policy(policy: Policy, session: Mapping[str, Any]) -> Policy:
    """With the session's own budget, which a resume may have raised."""
    max_usd = min(Decimal(session["checks"]["budget"]["max_usd"]), UNLIMITED)
    budget = policy.document.get("budget", {}) | {"max_usd": max_usd}
    return Policy.from_stored(policy.document | {"budget": budget})[0]


PAGES = [
    Page("GET", "/sessions", show_session, needs_database=False),
    Page("POST", "/sessions/reset", reset, needs_state_store=True),
]

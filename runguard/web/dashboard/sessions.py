"""A live session, found by its id."""

from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

from runguard.guard.session_view import inspect_session
from runguard.policy import Policy
from runguard.store.events import EventFilter, find_events
from runguard.web.dashboard.page import Page, Visit, redirect
from runguard.web.dashboard.plots import plots
from runguard.web.dashboard.timeline_rows import read_story

_TRIPS_SHOWN = 10


async def show_session(visit: Visit) -> Response:
    services, app_id = visit.services, visit.query.get("app_id")
    session_id = visit.query.get("id", "").strip()
    found = [
        session
        for app in ([visit.app(app_id)] if app_id else visit.apps)
        if session_id
        and (session := await inspect_session(services.state.sessions, app, session_id, visit.now))
    ]
    await services.trip_writer.catch_up()
    wanted = EventFilter(app_id=app_id, session_id=session_id or None, limit=_TRIPS_SHOWN)
    trips, _ = await services.database.read(find_events, visit.caller.account_id, wanted, visit.now)
    if len(found) != 1:
        return await visit.page("find_session", session_id=session_id, found=found, trips=trips)
    session = found[0]
    story = read_story(session["timeline"])
    charts = plots(story, _own_policy(visit.app(session["app_id"]).policy, session))
    return await visit.page("session", session=session, story=story, charts=charts, trips=trips)


async def reset(visit: Visit) -> Response:
    # The id travels in the URL, because a form field would change its line breaks.
    app, session_id = visit.app(visit.query.get("app_id")), visit.query.get("id", "")
    await visit.services.controls.reset(visit.actor, app, session_id)
    return redirect("/sessions", id=session_id, app_id=app.app_id, done="reset")


def _own_policy(policy: Policy, session: Mapping[str, Any]) -> Policy:
    """With the session's own budget, which a resume may have raised."""
    budget = policy.document.get("budget", {}) | {"max_usd": session["checks"]["budget"]["max_usd"]}
    return Policy.from_stored(policy.document | {"budget": budget})[0]


PAGES = [Page("GET", "/sessions", show_session), Page("POST", "/sessions/reset", reset)]

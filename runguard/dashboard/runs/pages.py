"""The Runs page, and one run's summary."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from starlette.responses import Response

from runguard.common.times import utc
from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit
from runguard.dashboard.policy.limits import in_words, peaks_against_limits
from runguard.engine.session import HALTED_KEPT_SECONDS, RUN_IDLE_SECONDS, SESSION_IDLE_SECONDS
from runguard.history.runs.query import RunFilter, get_run
from runguard.history.trips.events import EventFilter, find_events
from runguard.state.base import LOG_ENTRIES
from runguard.web.errors import ApiError, not_found
from runguard.web.lenient import validate

_FILTERS = ("state", "app_id", "customer_id", "session_id", "peaks", "sort")
_FIRST_PAGE = {"live": 25, "halted": 5, "ended": 25}  # how many runs of each state
_TRIPS_READ, _TRIPS_SHOWN = 500, 50
_IDLE = {
    "run_idle": RUN_IDLE_SECONDS,
    "session_idle": SESSION_IDLE_SECONDS,
    "halted_kept": HALTED_KEPT_SECONDS,
}


class RunList(NamedTuple):
    state: str | None
    runs: list[dict[str, Any]]
    cursor: str | None


async def show_runs(visit: Visit) -> Response:
    await visit.respell_filters("customer_id", "session_id")
    filters = {name: visit.query[name] for name in _FILTERS if name in visit.query}
    lists, conditions, problem = [], [], None
    try:
        wanted = validate(RunFilter, {**filters, "cursor": visit.query.get("cursor")})
    except ApiError as error:
        problem = error.detail
    else:
        conditions = in_words(wanted.peaks) if wanted.peaks else []
        for part in _parts(wanted):
            lists.append(RunList(part.state, *await visit.services.runs.find(visit.apps, part)))
    return await visit.page(
        "runs",
        422 if problem else 200,
        apps=visit.apps,
        filters=filters,
        lists=lists,
        conditions=conditions,
        problem=problem,
        **_IDLE,
    )


async def show_run(visit: Visit) -> Response:
    services, apps = visit.services, {app.uid: app for app in visit.apps}
    await services.runs.catch_up(visit.apps)
    run = await services.database.read(get_run, list(apps), visit.path["id"], visit.now)
    if run is None:
        raise not_found("This account has no such run. Runs are kept for 30 days.")
    app = apps[run["app_uid"]]
    trips = await _trips(visit, app.app_id, run)
    return await visit.page(
        "run",
        run=run,
        app=app,
        peaks=peaks_against_limits(run["peaks"], app.policy),
        trips=trips[:_TRIPS_SHOWN],
        trip_count=len(trips),
        steps_kept=LOG_ENTRIES,
        **_IDLE,
    )


def _parts(wanted: RunFilter) -> list[RunFilter]:
    """Live runs get a list of their own, or newer runs that have ended would bury a long one."""
    if wanted.state or wanted.peaks or wanted.session_id or wanted.cursor:
        return [wanted]
    return [wanted.model_copy(update={"state": state, "limit": rows}) for state, rows in _FIRST_PAGE.items()]


async def _trips(visit: Visit, app_id: str, run: Mapping[str, Any]) -> list[dict[str, Any]]:
    await visit.catch_up()
    wanted = EventFilter(
        app_id=app_id,
        session_id=run["session_id"],
        since=utc(run["started_at"]),
        until=utc(run["last_at"] + 0.001),
        limit=_TRIPS_READ,
    )
    trips = []
    while True:  # other runs of the session may have tripped meanwhile
        page, wanted.cursor = await visit.services.database.read(
            find_events, visit.caller.reach, wanted, visit.now
        )
        trips += [trip for trip in page if trip["run_id"] == run["run_id"]]
        if wanted.cursor is None:
            return trips


PAGES = [Page("GET", "/runs", show_runs), Page("GET", "/runs/{id}", show_run)]

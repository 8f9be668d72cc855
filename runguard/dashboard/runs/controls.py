"""The Stop and Resume buttons, of a session and of a whole app."""

import contextlib
from decimal import Decimal, InvalidOperation

from starlette.datastructures import URL
from starlette.responses import Response

from runguard.accounts.key_cache import App
from runguard.common.money import ZERO
from runguard.common.numbers import ambiguity, read_amount
from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, redirect
from runguard.web.errors import ApiError, not_found

_MOST_ADDED_USD = 10**9


async def list_stops(visit: Visit) -> Response:
    return await visit.page("stops")


async def stop_app(visit: Visit) -> Response:
    return await _stop(visit, visit.app(), None)


async def resume_app(visit: Visit) -> Response:
    return await _resume(visit, visit.app(), None, ZERO)


async def stop_session(visit: Visit) -> Response:
    return await _stop(visit, *_session(visit))


async def resume_session(visit: Visit) -> Response:
    return await _resume(visit, *_session(visit), _added_usd(visit))


async def _stop(visit: Visit, app: App, session_id: str | None) -> Response:
    was_stopped = visit.services.stops.find(app.uid, session_id) is not None
    await visit.services.controls.stop(visit.actor, app, session_id)
    return _go_back(visit, "stopped_already" if was_stopped else "stopped" if session_id else "app_stopped")


async def _resume(visit: Visit, app: App, session_id: str | None, add_usd: Decimal) -> Response:
    resumption = await visit.services.controls.resume(visit.actor, app, session_id, add_usd)
    if resumption.obstacles:
        found = {"obstacles": resumption.obstacles, "has_changed": resumption.has_changed}
        return await visit.page("resumed", app=app, session_id=session_id, address=_origin(visit), **found)
    if session_id is None:
        return _go_back(visit, "app_resumed" if resumption.has_changed else "app_not_resumed")
    return _go_back(visit, "resumed" if resumption.has_changed else "not_resumed")


def _origin(visit: Visit) -> str:
    return visit.next_address or "/runs"


def _go_back(visit: Visit, notice: str) -> Response:
    return redirect(str(URL(_origin(visit)).include_query_params(done=notice)))


def _session(visit: Visit) -> tuple[App, str]:
    # The id travels in the URL, because a form field would change its line breaks.
    if "id" not in visit.query:
        raise not_found("Name the session with id.")
    return visit.app(visit.query.get("app_id")), visit.query["id"]


def _added_usd(visit: Visit) -> Decimal:
    typed = visit.form.get("add_usd", "").strip()
    with contextlib.suppress(InvalidOperation, ValueError):
        if 0 <= (usd := Decimal(read_amount(typed) or 0)) <= _MOST_ADDED_USD:
            return usd
    detail = "The session was not resumed. Go back, and give the budget to add in US dollars, such as 2.50."
    raise ApiError(422, "invalid_request", f"{detail} {ambiguity(typed) or ''}".strip())


PAGES = [
    Page("GET", "/stops", list_stops, needs_database=False),
    Page("POST", "/apps/{app_id}/stop", stop_app),
    Page("POST", "/apps/{app_id}/resume", resume_app),
    Page("POST", "/sessions/stop", stop_session),
    Page("POST", "/sessions/resume", resume_session),
]

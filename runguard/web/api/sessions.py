"""Inspecting, stopping, resuming and resetting a session."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from runguard.accounts.key_cache import App
from runguard.common.money import ZERO, Money
from runguard.guard.session_view import inspect_session
from runguard.state.base import StoreUnavailableError
from runguard.web.api.erasure import erase_session
from runguard.web.api.stops import StopState, StrictBody, stop_state
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import ApiError, invalid, not_found
from runguard.web.lenient import Id, Lenient, validate

_NO_SESSION = (
    "There is no such session. A session is forgotten after two idle hours, unless it is stopped or halted."
)
_APP_UNKNOWN = (
    "RunGuard's state store is unavailable, so it cannot tell which app has this session."
    " A stop, or lifting one, works without it if you add ?app_id=APP."
)


class SessionQuery(BaseModel):
    app_id: str | None = Field(None, description="Needed if several apps have this session id.")


class DeleteQuery(SessionQuery):
    erase: bool = Field(False, description="Also erase its trips, runs and timelines. Needs an admin key.")


class SessionPath(BaseModel):
    id: Id


class StopRequest(Lenient):
    app_id: Id | None = Field(None, description="The same as the query's app_id.")


class ResumeRequest(StopRequest, StrictBody):
    add_usd: Money = Field(ZERO, description="Raise this session's budget by so much.")


class LiveRun(BaseModel):
    run_id: str | None
    started_at: datetime
    last_at: datetime
    steps: int
    calls: int
    cost_usd: str
    model: str | None
    observed: bool
    refusals: int = Field(description="Those that count towards a halt, since the latest resume.")
    refused_steps: int
    halt: dict[str, str] | None
    checks: dict[str, dict[str, Any]]


class LiveSession(BaseModel):
    app_id: str
    session_id: str
    customer_id: str | None
    stopped: bool
    started_at: datetime
    last_at: datetime
    checks: dict[str, dict[str, Any]]
    runs: list[LiveRun] = Field(description="The latest first.")
    has_earlier_runs: bool = Field(description="If so, /api/runs lists them.")
    timeline: list[dict[str, Any]] = Field(description="The latest steps.")
    total_steps: int | None = Field(description="With those that the timeline no longer has.")


async def show_session(call: ApiCall) -> dict[str, Any]:
    app, session = await _find(call)
    return session | {"stopped": call.services.stops.covers(app.uid, call.path["id"])}


async def delete_session(call: ApiCall) -> None:
    if call.query(DeleteQuery).erase:
        call.require("admin")
        await erase_session(call)
        return
    app, _ = await _find(call)
    await call.services.controls.reset(call.actor, app, call.path["id"])


async def stop_session(call: ApiCall) -> StopState:
    app, session_id = await _target(call, validate(StopRequest, await call.json()))
    await call.services.controls.stop(call.actor, app, session_id)
    return StopState(app.app_id, session_id, True, [])


async def resume_session(call: ApiCall) -> StopState:
    body = validate(ResumeRequest, await call.json())
    app, session_id = await _target(call, body)
    resumption = await call.services.controls.resume(call.actor, app, session_id, body.add_usd)
    if not resumption.has_changed:
        raise not_found(_NO_SESSION)
    return stop_state(call, app, session_id, resumption)


async def _target(call: ApiCall, body: StopRequest) -> tuple[App, str]:
    """Where the app is clear, the session need not be live, and the state store need not be up."""
    session_id = validate(SessionPath, call.path).id
    app_id = call.query(SessionQuery).app_id or body.app_id
    apps = [call.app(app_id)] if app_id else call.apps
    if len(apps) > 1:
        try:
            apps = await call.services.controls.apps_with_session(apps, session_id)
        except StoreUnavailableError:
            raise ApiError(503, "store_unavailable", _APP_UNKNOWN, {"Retry-After": "1"}) from None
    if not apps:
        raise not_found("No app has this session now. To stop one that is not live, add ?app_id=APP.")
    _require_one(apps)
    return apps[0], session_id


def _require_one(apps: list[App]) -> None:
    if len(apps) > 1:
        names = ", ".join(app.app_id for app in apps)
        raise invalid("app_id", f"name one of the apps that have this session: {names}")


async def _find(call: ApiCall) -> tuple[App, dict[str, Any]]:
    services, app_id = call.services, call.query(SessionQuery).app_id
    apps = [call.app(app_id)] if app_id else call.apps
    found = [
        (app, session)
        for app in apps
        if (session := await inspect_session(services.guard.sessions, app, call.path["id"], services.clock()))
    ]
    if not found:
        raise not_found(_NO_SESSION)
    _require_one([app for app, _ in found])
    return found[0]


_PATH = "/api/sessions/{id:path}"
ENDPOINTS = [
    Endpoint(
        "POST",
        _PATH + "/stop",
        stop_session,
        "Stop a session",
        SessionQuery,
        body=StopRequest,
        response=StopState,
    ),
    Endpoint(
        "POST",
        _PATH + "/resume",
        resume_session,
        "Let a stopped or halted session go on",
        SessionQuery,
        body=ResumeRequest,
        response=StopState,
    ),
    Endpoint("GET", _PATH, show_session, "Read a live session", SessionQuery, response=LiveSession),
    Endpoint(
        "DELETE",
        _PATH,
        delete_session,
        "Reset a session, or as an admin erase it with `?erase=true`",
        DeleteQuery,
        status=204,
    ),
]

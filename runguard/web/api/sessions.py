"""Inspecting and resetting a live session."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from runguard.accounts.key_cache import App
from runguard.guard.session_view import inspect_session, reset_session
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import invalid, not_found


class SessionQuery(BaseModel):
    app_id: str | None = Field(
        None, description="Needed with an admin key if several apps have this session id."
    )


class LiveRun(BaseModel):
    run_id: str | None
    started_at: datetime
    last_at: datetime
    calls: int
    cost_usd: str
    model: str | None
    refusals: int
    halt: dict[str, str] | None
    checks: dict[str, dict[str, Any]]


class LiveSession(BaseModel):
    app_id: str
    session_id: str
    customer_id: str | None
    started_at: datetime
    last_at: datetime
    checks: dict[str, dict[str, Any]]
    runs: list[LiveRun]
    timeline: list[dict[str, Any]]


async def show_session(call: ApiCall) -> dict[str, Any]:
    return (await _find(call))[1]


async def delete_session(call: ApiCall) -> None:
    app, _ = await _find(call)
    await reset_session(call.services.state.sessions, app, call.path["id"])


async def _find(call: ApiCall) -> tuple[App, dict[str, Any]]:
    services, own = call.services, call.caller.app
    app_id = call.query(SessionQuery).app_id or (own.app_id if own else None)
    apps = [call.app(app_id)] if app_id else services.keys.apps(call.caller.account_id)
    found = [
        (app, session)
        for app in apps
        if (session := await inspect_session(services.state.sessions, app, call.path["id"], services.clock()))
    ]
    if not found:
        raise not_found("There is no such session. A session is forgotten after two idle hours.")
    if len(found) > 1:
        raise invalid(
            "app_id", f"name one of the apps that have this session: {', '.join(a.app_id for a, _ in found)}"
        )
    return found[0]


_PATH = "/api/sessions/{id:path}"
ENDPOINTS = [
    Endpoint(
        "GET", _PATH, show_session, "read", "A live session's state", SessionQuery, response=LiveSession
    ),
    Endpoint("DELETE", _PATH, delete_session, "admin", "Reset a session", SessionQuery, status=204),
]

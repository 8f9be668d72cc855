"""Apps and their stops."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field
from starlette.responses import Response

from runguard.accounts import changes as audited
from runguard.accounts import queries as accounts
from runguard.accounts.key_cache import App
from runguard.web.api import audit, erasure, keys, policies
from runguard.web.api.stops import StopList, StopState, StrictBody, stop_state
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import invalid, json_response
from runguard.web.lenient import Lenient, validate


def _valid_name(name: str) -> str:
    if not accounts.is_name(name):
        raise ValueError(accounts.NAME_RULE)
    return name


class NewApp(Lenient):
    app_id: Annotated[
        str, Field(json_schema_extra={"pattern": accounts.NAME_PATTERN}), AfterValidator(_valid_name)
    ]


class AppInfo(BaseModel):
    app_id: str
    created_at: datetime


class AppList(BaseModel):
    apps: list[AppInfo]


async def list_apps(call: ApiCall) -> dict[str, Any]:
    return {"apps": [_info(app) for app in call.apps]}


async def create_app(call: ApiCall) -> Response:
    app_id, services = validate(NewApp, await call.json()).app_id, call.services
    is_new = await services.keys.change(audited.create_app, call.actor, app_id)
    return json_response(_info(call.app(app_id)), 201 if is_new else 200)


async def stop_app(call: ApiCall) -> StopState:
    app = call.app(call.path["app_id"])
    await call.services.controls.stop(call.actor, app)
    return StopState(app.app_id, None, True, [])


async def resume_app(call: ApiCall) -> StopState:
    app, body = call.app(call.path["app_id"]), await call.json()
    if body.pop("add_usd", None):
        raise invalid("add_usd", "it raises one session's budget. For the app, raise its caps in the policy")
    validate(StrictBody, body)
    return stop_state(call, app, None, await call.services.controls.resume(call.actor, app))


async def list_stops(call: ApiCall) -> dict[str, Any]:
    return {"stops": [stop._asdict() for stop in call.services.controls.stopped(call.apps)]}


def _info(app: App) -> dict[str, Any]:
    return {"app_id": app.app_id, "created_at": app.created_at}


ENDPOINTS = [
    Endpoint("GET", "/api/apps", list_apps, "List apps", response=AppList),
    Endpoint(
        "POST",
        "/api/apps",
        create_app,
        "Create an app unless it exists",
        body=NewApp,
        status=201,
        response=AppInfo,
        other_responses={200: AppInfo},
    ),
    *keys.ENDPOINTS,
    *audit.ENDPOINTS,
    *policies.ENDPOINTS,
    *erasure.ENDPOINTS,
    Endpoint(
        "POST",
        "/api/apps/{app_id}/stop",
        stop_app,
        "Stop all of an app's agents",
        response=StopState,
    ),
    Endpoint("POST", "/api/apps/{app_id}/resume", resume_app, "Lift an app's stop", response=StopState),
    Endpoint("GET", "/api/stops", list_stops, "List what is stopped", response=StopList),
]

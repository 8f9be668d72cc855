"""Removing an app, and erasing a customer or a session."""

from typing import Any

from pydantic import BaseModel

from runguard.history.erasure.eraser import Eraser
from runguard.web.customer_ids import CustomerId
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import invalid, not_found
from runguard.web.lenient import Id, validate


class _Customer(BaseModel):
    customer_id: CustomerId


class _Session(BaseModel):
    id: Id


class ErasedInApp(BaseModel):
    app_id: str
    sessions: int
    runs: int
    trips: int


class ErasedInApps(BaseModel):
    apps: list[ErasedInApp]


async def remove_app(call: ApiCall) -> None:
    await Eraser(call.services).remove_app(call.actor, call.app(call.path["app_id"]))


async def erase_customer(call: ApiCall) -> None:
    app = call.app(call.path["app_id"])
    customer_id = validate(_Customer, {"customer_id": call.path["id"]}).customer_id
    await Eraser(call.services).erase_customer(call.actor, app, customer_id)


async def erase_customer_everywhere(call: ApiCall) -> dict[str, Any]:
    customer_id = validate(_Customer, {"customer_id": call.path["id"]}).customer_id
    by_app = await Eraser(call.services).erase_customer_from(call.actor, call.apps, customer_id)
    return {"apps": [{"app_id": app_id, **counts} for app_id, counts in by_app.items()]}


async def erase_session(call: ApiCall) -> None:
    """The caller must have been found to be an admin."""
    session_id, eraser = validate(_Session, call.path).id, Eraser(call.services)
    app_id = call.request.query_params.get("app_id")
    apps = [call.app(app_id)] if app_id else call.apps
    apps = await eraser.apps_with_session(apps, session_id)
    if not apps:
        raise not_found("Nothing is stored for this session.")
    if len(apps) > 1:
        names = ", ".join(app.app_id for app in apps)
        raise invalid("app_id", f"name one of the apps that have this session: {names}")
    await eraser.erase_session(call.actor, apps[0], session_id)


ENDPOINTS = [
    Endpoint(
        "DELETE", "/api/apps/{app_id}", remove_app, "Remove an app and all that is stored for it", status=204
    ),
    Endpoint(
        "DELETE",
        "/api/apps/{app_id}/customers/{id:path}",
        erase_customer,
        "Erase a customer from this app",
        status=204,
    ),
    Endpoint(
        "DELETE",
        "/api/customers/{id:path}",
        erase_customer_everywhere,
        "Erase a customer from all the account's apps",
        response=ErasedInApps,
    ),
]

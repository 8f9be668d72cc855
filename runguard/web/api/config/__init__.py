"""The account's settings as one document, for `runguard apply` and `runguard export`.

The server applies it, since only it can compare a secret with the stored one and knows its plug-ins. One transaction
makes all the changes or none, and a dry run is that transaction rolled back.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import Response

from runguard.alerts.owners import Account, Owner
from runguard.db.database import Connection
from runguard.keyring import NoKeyError
from runguard.web.api.config.applying import RolledBack, apply_parts
from runguard.web.api.config.channels import exported_channels
from runguard.web.api.config.parts import parts_of
from runguard.web.api.config.plan import HIDDEN, MOST_MISTAKES, Mistakes, Plan
from runguard.web.api.policies import expected_tags
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import ApiError, invalid, json_response


class ApplyQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    dry_run: bool = Field(False, description="List the changes, and make none.")


async def export(call: ApiCall) -> dict[str, Any]:
    services, reach = call.services, call.caller.reach
    apps = call.apps

    def settings(connection: Connection, owner: Owner, policy: dict[str, Any]) -> dict[str, Any]:
        channels = exported_channels(connection, owner)
        return {"policy": policy} | ({"channels": channels} if channels else {})

    def read(connection: Connection) -> dict[str, Any]:
        document = {}
        if reach.app is None:
            policy = services.keys.account(reach.account_id).own_policy.document
            document["account"] = settings(connection, Account(reach.account_id), policy)
            if names := services.keys.provider_keys(reach.account_id):
                document["account"]["provider_keys"] = dict.fromkeys(sorted(names), HIDDEN)
        return document | {
            "apps": {app.app_id: settings(connection, app, app.own_policy.document) for app in apps}
        }

    return await services.database.read(read)


async def apply(call: ApiCall) -> Plan | Response:
    services, mistakes = call.services, Mistakes()
    is_dry = call.query(ApplyQuery).dry_run
    parts = parts_of(await call.json(required=True), mistakes)
    if not {part.app_id for part in parts} <= {app.app_id for app in call.apps}:
        call.require("account")
    try:
        return await services.keys.change(
            apply_parts, services, call.actor, parts, mistakes, expected_tags(call), is_dry
        )
    except NoKeyError as error:
        raise ApiError(503, "no_secret_key", str(error)) from None
    except RolledBack as rolled_back:
        if not mistakes:
            return rolled_back.plan
    first = invalid(".".join(mistakes[0].path), mistakes[0].problem)
    body = {"allowed": False, "code": first.code, "detail": first.detail, "message": first.detail}
    return json_response(body | {"mistakes": mistakes[:MOST_MISTAKES]}, first.status)


ENDPOINTS = [
    Endpoint(
        "GET",
        "/api/config",
        export,
        "Export the account's settings, without secrets",
        response={"type": "object"},
    ),
    Endpoint(
        "POST",
        "/api/config",
        apply,
        "Create and change what a document names, all or nothing",
        ApplyQuery,
        body={"type": "object"},
        response=Plan,
        headers={
            "If-Match": "A dry run's etag. If what the document names has changed since, the answer is 412."
        },
    ),
]

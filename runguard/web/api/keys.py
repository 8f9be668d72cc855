"""Keys: the team's, which have a role, and each app's guard keys."""

from datetime import datetime
from typing import Annotated, Any

import msgspec
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from runguard.accounts import changes as audited
from runguard.accounts import queries as accounts
from runguard.accounts.key_cache import Caller
from runguard.accounts.key_expiry import read_expiry
from runguard.accounts.key_uses import last_used
from runguard.accounts.reach import Reach
from runguard.common.choices import tidy_choices
from runguard.common.roles import Role
from runguard.services import Services
from runguard.web.api.stops import StrictBody
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import ApiError, invalid, not_found
from runguard.web.lenient import snake_case, validate

_LONGEST_NAME = 100


def _not_blank(name: str) -> str:
    if not name.strip():
        raise ValueError("it is required")
    return name.strip()


_Expiry = Annotated[
    str | int | float | None,
    Field(description="An RFC 3339 time, a day, or a span such as 30d. From then on the key gets 401."),
]


class NewKey(StrictBody):
    name: str = Field("", max_length=_LONGEST_NAME, description="A note on where the key is used.")
    expires_at: _Expiry = None


class NewTeamKey(StrictBody):
    name: Annotated[str, Field(max_length=_LONGEST_NAME), AfterValidator(_not_blank)] = Field(
        description="Whose key it is. The audit log shows it."
    )
    role: Annotated[Role, BeforeValidator(lambda role: tidy_choices(Role, role))]
    app_id: Annotated[str, AfterValidator(str.strip)] | None = Field(
        None,
        description="Limit the key to this app. Without it, the key reaches as far as the one that creates it.",
    )
    expires_at: _Expiry = None


class KeyInfo(BaseModel):
    id: str
    account: str
    app_id: str | None = Field(description="Null for a team key of the whole account.")
    role: Role | None = Field(description="Null for a guard key.")
    prefix: str
    name: str
    created_at: datetime
    last_used_at: datetime | None
    revoked_at: datetime | None
    expires_at: datetime | None


class CreatedKey(KeyInfo):
    key: str = Field(description="Shown only here.")


class KeyList(BaseModel):
    keys: list[KeyInfo]


# The dashboard shares the next three. In each, an `app_id` of None stands for the team.


async def keys_of(services: Services, reach: Reach, app_id: str | None) -> list[dict[str, Any]]:
    """Oldest first."""
    rows = await services.database.read(accounts.own_keys, reach, app_id)
    await services.database.if_writable(services.setup_status.flush)
    used = await services.database.read(last_used, reach.account_id)
    return [msgspec.structs.asdict(row) | {"last_used_at": used.get(row.id)} for row in rows]


async def add_key(
    services: Services, caller: Caller, app_id: str | None, fields: dict[str, Any]
) -> dict[str, Any]:
    """Validate and create. Raises ApiError."""
    actor = caller.acting_at(services.clock())
    if app_id is None:
        new = validate(NewTeamKey, fields)
        if new.app_id is None and _is_sent(fields, "app_id"):
            raise invalid("app_id", "it is empty. Name an app, or leave it out")
        limited_to = _limit(services, caller.reach, new.app_id)
        expires_at = _expiry(new.expires_at, fields, actor.at)
        key, row = await services.keys.change(
            audited.create_key, actor, limited_to, new.name, new.role, expires_at
        )
    elif any(snake_case(name) == "role" and value for name, value in fields.items()):
        raise invalid("role", "a guard key has no role. For a key that has one, use POST /api/keys")
    else:
        guard_key = validate(NewKey, fields)
        name, expires_at = guard_key.name.strip(), _expiry(guard_key.expires_at, fields, actor.at)
        key, row = await services.keys.change(audited.create_key, actor, app_id, name, None, expires_at)
    return msgspec.structs.asdict(row) | {"last_used_at": None, "key": key}


async def revoke(services: Services, caller: Caller, app_id: str | None, key_id: str) -> None:
    """Raises ApiError."""
    actor = caller.acting_at(services.clock())
    try:
        was_found = await services.keys.change(audited.revoke_key, actor, caller.reach, key_id, app_id)
    except audited.LastAdminError:
        detail = (
            "This is the account's last admin key. Create another admin key first, and then revoke this one."
        )
        raise ApiError(409, "last_admin_key", detail) from None
    if not was_found:
        owner = "This team" if app_id is None else "This app"
        raise not_found(f"{owner} has no key with that id. Use the id from the list of its keys.")


def _is_sent(fields: dict[str, Any], field: str) -> bool:
    """Even if empty. An unset variable in a script must not make a key for the whole account, or for ever."""
    return any(snake_case(name) == field and value is not None for name, value in fields.items())


def _expiry(typed: str | float | None, fields: dict[str, Any], now: float) -> datetime | None:
    if typed is None:
        if _is_sent(fields, "expires_at"):
            raise invalid("expires_at", "it is empty. Give a time, or leave it out")
        return None
    try:
        return read_expiry(typed, now)
    except ValueError as error:
        raise invalid("expires_at", str(error)) from None


def _limit(services: Services, reach: Reach, app_id: str | None) -> str | None:
    """The app that a new team key is limited to. No key makes one that reaches further than itself."""
    if app_id is None:
        return None if reach.app is None else reach.app.app_id
    if services.keys.app(reach, app_id) is None:
        raise invalid("app_id", f'this account has no app "{app_id[:80]}". GET /api/apps lists its apps')
    return app_id


def _app_id(call: ApiCall) -> str | None:
    return call.app(call.path["app_id"]).app_id if "app_id" in call.path else None


async def list_keys(call: ApiCall) -> dict[str, Any]:
    return {"keys": await keys_of(call.services, call.caller.reach, _app_id(call))}


async def create_key(call: ApiCall) -> dict[str, Any]:
    return await add_key(call.services, call.caller, _app_id(call), await call.json())


async def revoke_key(call: ApiCall) -> None:
    await revoke(call.services, call.caller, _app_id(call), call.path["id"])


ENDPOINTS = [
    endpoint
    for path, kind, body in (("/api/apps/{app_id}/keys", "guard", NewKey), ("/api/keys", "team", NewTeamKey))
    for endpoint in (
        Endpoint("GET", path, list_keys, f"List {kind} keys", response=KeyList),
        Endpoint(
            "POST", path, create_key, f"Create a {kind} key", body=body, status=201, response=CreatedKey
        ),
        Endpoint("DELETE", path + "/{id}", revoke_key, f"Revoke a {kind} key", status=204),
    )
]

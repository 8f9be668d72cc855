"""The policies of the account and of its apps, and their earlier versions."""

import re
from collections.abc import Collection
from functools import cache, partial
from typing import Annotated, Any

from msgspec import Struct
from pydantic import BaseModel, Field, create_model
from starlette.responses import Response

from runguard.accounts.audit import Actor, AuditPaging
from runguard.accounts.key_cache import App
from runguard.accounts.policy_changes import Document, Edit, change_policy, policy_tag
from runguard.accounts.policy_history import Version, find_versions, restore_version
from runguard.checks import installed_checks
from runguard.db.database import StaleError
from runguard.policy import GeneralSettings, Policy, PolicyError
from runguard.routing import ROUTING
from runguard.services import Services
from runguard.web.api.stops import StrictBody
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import ApiError, invalid, json_response, not_found
from runguard.web.lenient import Id, tidy_policy, validate
from runguard.web.policy_edits import patched, replaced


class PolicyQuery(BaseModel):
    effective: bool = Field(False, description="Every setting, with what is inherited and the defaults.")


class VersionPage(Struct):
    versions: list[Version]
    next_cursor: str | None


class Restoration(StrictBody):
    version: Id = Field(description="From the policy's history.")


@cache
def policy_model() -> type[BaseModel]:
    """Describes a policy for the schema; `Policy` validates it."""
    sections: dict[str, Any] = {
        name: (check.Settings | None, None) for name, check in installed_checks().items()
    }
    for name in ROUTING:  # null removes them
        field = GeneralSettings.model_fields[name]
        sections[name] = (
            Annotated[field.rebuild_annotation() | None, Field(description=field.description)],
            None,
        )
    return create_model("Policy", __base__=GeneralSettings, **sections)


async def save(
    services: Services, actor: Actor, app: App | None, edit: Edit, tags: Collection[str] | None = None
) -> Document:
    """With no app, the account's policy. Raises PolicyError and StaleError."""
    return await services.keys.change(change_policy, services.keyring, actor, app, edit, tags)


async def restore(
    services: Services, actor: Actor, app: App | None, version: str, tags: Collection[str] | None = None
) -> Document:
    """Raises ApiError and StaleError."""
    try:
        stored = await services.keys.change(restore_version, services.keyring, actor, app, version, tags)
    except PolicyError as error:
        raise invalid(error.field, error.problem) from None
    if stored is None:
        raise not_found("version: this policy has no such version. Take one from its history.")
    return stored


async def show_policy(call: ApiCall) -> Response:
    owner = _app(call) or call.services.keys.account(call.caller.reach.account_id)
    shown = owner.policy.effective if call.query(PolicyQuery).effective else owner.own_policy.document
    return json_response(shown, headers=_headers(owner.row.policy))


async def replace_policy(call: ApiCall) -> Response:
    app, sent = _app(call), await call.json(required=True)
    try:
        document = replaced(sent)
    except PolicyError as error:
        raise invalid(error.field, error.problem) from None
    return await _change(call, app, lambda _: document)


async def patch_policy(call: ApiCall) -> Response:
    app, sent = _app(call), await call.json(required=True)
    tidy_policy(sent)  # refuses one that is too large before the database's lock is taken
    return await _change(call, app, partial(patched, sent))


async def list_versions(call: ApiCall) -> VersionPage:
    services, account_id, page = call.services, call.caller.reach.account_id, call.query(AuditPaging)
    return VersionPage(
        *await services.database.read(find_versions, account_id, _app(call), page, services.clock())
    )


async def restore_policy(call: ApiCall) -> Response:
    app, version = _app(call), validate(Restoration, await call.json()).version
    try:
        return _stored(await restore(call.services, call.actor, app, version, expected_tags(call)))
    except StaleError:
        raise _stale() from None


async def _change(call: ApiCall, app: App | None, edit: Edit) -> Response:
    try:
        return _stored(await save(call.services, call.actor, app, edit, expected_tags(call)))
    except PolicyError as error:
        raise invalid(error.field, error.problem) from None
    except StaleError:
        raise _stale() from None


def _app(call: ApiCall) -> App | None:
    return call.app(call.path["app_id"]) if "app_id" in call.path else None


def expected_tags(call: ApiCall) -> list[str] | None:
    """A shell drops a tag's quotes, and a proxy that compresses marks it weak. It is the same tag."""
    if not (lines := call.request.headers.getlist("if-match")):
        return None
    tags = re.findall(r'[^\s,"]+', ",".join(lines).lower().replace("w/", ""))
    return None if tags == ["*"] else tags


def _stale() -> ApiError:
    detail = (
        "If-Match: this is not the policy's current ETag, so nothing was changed. "
        "Read the policy again, and send its ETag with your change."
    )
    return ApiError(412, "precondition_failed", detail)


def _stored(stored: Document) -> Response:
    return json_response(Policy.from_stored(stored)[0].document, headers=_headers(stored))


def _headers(stored: Document) -> dict[str, str]:
    return {"ETag": f'"{policy_tag(stored)}"', "Cache-Control": "no-store"}


def _endpoints(path: str, whose: str) -> list[Endpoint]:
    model = policy_model()
    change = partial(
        Endpoint,
        response=model,
        headers={"If-Match": "The policy's ETag. If the policy has changed since, the answer is 412."},
    )
    return [
        Endpoint("GET", path, show_policy, f"Read {whose} policy", PolicyQuery, response=model),
        change(
            "PUT",
            path,
            replace_policy,
            f"Replace {whose} policy, keeping any upstreams and MCP servers that are left out",
            body=model,
        ),
        change(
            "PATCH",
            path,
            patch_policy,
            f"Change {whose} policy with a JSON merge patch",
            body={"type": "object"},
        ),
        Endpoint(
            "GET",
            f"{path}/history",
            list_versions,
            f"List the versions of {whose} policy",
            AuditPaging,
            response=VersionPage,
        ),
        change(
            "POST",
            f"{path}/restore",
            restore_policy,
            f"Bring back a version of {whose} policy",
            body=Restoration,
        ),
    ]


ENDPOINTS = [
    *_endpoints("/api/account/policy", "the account's"),
    *_endpoints("/api/apps/{app_id}/policy", "an app's"),
]

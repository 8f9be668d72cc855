"""The audit log, and the policies' earlier versions in it."""

from typing import Any

from msgspec import Struct
from pydantic import Field

from runguard.accounts.audit import Actor, AuditFilter, AuditPaging, Entry, find_entries
from runguard.accounts.key_cache import App
from runguard.accounts.policy_history import Version, find_versions, restore_version
from runguard.accounts.reach import Reach
from runguard.policy import PolicyError
from runguard.services import Services
from runguard.web.api.stops import StrictBody
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import invalid, not_found
from runguard.web.lenient import Id, validate


class AuditPage(Struct):
    entries: list[Entry]
    next_cursor: str | None


class VersionPage(Struct):
    versions: list[Version]
    next_cursor: str | None


class Restoration(StrictBody):
    version: Id = Field(description="From the policy's history.")


async def read_audit(services: Services, reach: Reach, wanted: AuditFilter) -> AuditPage:
    await services.database.if_writable(services.audit_log.flush)
    return AuditPage(*await services.database.read(find_entries, reach, wanted, services.clock()))


async def restore(services: Services, actor: Actor, app: App, version: str) -> None:
    """Raises ApiError."""
    try:
        is_found = await services.keys.change(restore_version, services.keyring, actor, app.row, version)
    except PolicyError as error:
        raise invalid(error.field, error.problem) from None
    if not is_found:
        raise not_found("version: this app's policy has no such version. Take one from its history.")


async def list_entries(call: ApiCall) -> AuditPage:
    return await read_audit(call.services, call.caller.reach, call.query(AuditFilter))


async def list_versions(call: ApiCall) -> VersionPage:
    app, services = call.app(call.path["app_id"]), call.services
    return VersionPage(
        *await services.database.read(find_versions, app.row, call.query(AuditPaging), services.clock())
    )


async def restore_policy(call: ApiCall) -> dict[str, Any]:
    app = call.app(call.path["app_id"])
    await restore(call.services, call.actor, app, validate(Restoration, await call.json()).version)
    return call.app(app.app_id).policy.document


_POLICY = "/api/apps/{app_id}/policy"
ENDPOINTS = [
    Endpoint(
        "GET", "/api/audit", list_entries, "The audit log, newest first", AuditFilter, response=AuditPage
    ),
    Endpoint(
        "GET",
        _POLICY + "/history",
        list_versions,
        "A policy's versions, newest first",
        AuditPaging,
        response=VersionPage,
    ),
    Endpoint(
        "POST",
        _POLICY + "/restore",
        restore_policy,
        "Bring back a version of the policy",
        body=Restoration,
        response={"type": "object"},
    ),
]

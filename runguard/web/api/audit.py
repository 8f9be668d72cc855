"""The audit log."""

from msgspec import Struct

from runguard.accounts.audit import AuditFilter, Entry, find_entries
from runguard.accounts.reach import Reach
from runguard.services import Services
from runguard.web.endpoint import ApiCall, Endpoint


class AuditPage(Struct):
    entries: list[Entry]
    next_cursor: str | None


async def read_audit(services: Services, reach: Reach, wanted: AuditFilter) -> AuditPage:
    await services.database.if_writable(services.audit_log.flush)
    return AuditPage(*await services.database.read(find_entries, reach, wanted, services.clock()))


async def list_entries(call: ApiCall) -> AuditPage:
    return await read_audit(call.services, call.caller.reach, call.query(AuditFilter))


ENDPOINTS = [
    Endpoint(
        "GET",
        "/api/audit",
        list_entries,
        "Search the audit log, newest first",
        AuditFilter,
        response=AuditPage,
    ),
]

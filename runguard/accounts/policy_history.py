"""A policy's earlier versions, as the audit log has them."""

from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection

from runguard.accounts.audit import Actor, AuditFilter, AuditPaging, entry_number, find_entries, get_entry
from runguard.accounts.changes import save_policy
from runguard.accounts.queries import AppRow
from runguard.accounts.reach import Reach
from runguard.db.paging import Page
from runguard.keyring import Keyring

_BEFORE = "-before"  # ends the name of the version that the oldest change replaced


class Version(Struct):
    version: str
    at: datetime | None  # None, like the next two, for the version that the oldest change replaced
    actor: str | None
    replaced: dict[str, Any] | None
    policy: dict[str, Any]


def find_versions(connection: Connection, app: AppRow, page: AuditPaging, now: float) -> Page[Version]:
    """Newest first."""
    wanted = AuditFilter(action="policy", limit=page.limit, cursor=page.cursor)
    entries, cursor = find_entries(connection, Reach(app.account_id, app), wanted, now)
    versions = [
        Version(entry.id, entry.at, entry.actor, entry.before, entry.after or {}) for entry in entries
    ]
    if entries and cursor is None:
        versions.append(Version(entries[-1].id + _BEFORE, None, None, None, entries[-1].before or {}))
    return versions, cursor


def restore_version(
    connection: Connection, keyring: Keyring, actor: Actor, app: AppRow, version: str
) -> bool:
    """False if this app's policy had no such version. Raises PolicyError."""
    number = entry_number(version.removesuffix(_BEFORE))
    entry = None if number is None else get_entry(connection, app.uid, number)
    if entry is None or not entry.action.startswith("policy."):
        return False
    document = entry.before if version.endswith(_BEFORE) else entry.after
    save_policy(connection, keyring, actor, app, document or {}, "policy.restored")
    return True

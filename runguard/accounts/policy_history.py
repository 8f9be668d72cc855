"""A policy's earlier versions, as the audit log has them."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection

from runguard.accounts.audit import Actor, AuditFilter, AuditPaging, entry_number, find_entries, get_entry
from runguard.accounts.policy_changes import Document, change_policy, target_kind
from runguard.accounts.reach import AppNames, Reach
from runguard.db.paging import Page
from runguard.keyring import Keyring

_BEFORE = "-before"  # ends the name of the version that the oldest change replaced


class Version(Struct):
    version: str
    at: datetime | None  # None, like the next two, for the version that the oldest change replaced
    actor: str | None
    replaced: dict[str, Any] | None
    policy: dict[str, Any]


def find_versions(
    connection: Connection, account_id: int, app: AppNames | None, page: AuditPaging, now: float
) -> Page[Version]:
    """Of the app's policy, or with none of the account's. Newest first."""
    wanted = AuditFilter(action="policy", limit=page.limit, cursor=page.cursor)
    entries, cursor = find_entries(connection, Reach(account_id, app), wanted, now, target_kind(app))
    versions = [
        Version(entry.id, entry.at, entry.actor, entry.before, entry.after or {}) for entry in entries
    ]
    if entries and cursor is None:
        versions.append(Version(entries[-1].id + _BEFORE, None, None, None, entries[-1].before or {}))
    return versions, cursor


def restore_version(
    connection: Connection,
    keyring: Keyring,
    actor: Actor,
    app: AppNames | None,
    version: str,
    tags: Collection[str] | None = None,
) -> Document | None:
    """None if the policy had no such version. Returns and raises as `change_policy` does."""
    number, reach = entry_number(version.removesuffix(_BEFORE)), Reach(actor.account_id, app)
    entry = None if number is None else get_entry(connection, reach, target_kind(app), number)
    if entry is None or not entry.action.startswith("policy."):
        return None
    document = (entry.before if version.endswith(_BEFORE) else entry.after) or {}
    return change_policy(connection, keyring, actor, app, lambda _: document, tags, "policy.restored")

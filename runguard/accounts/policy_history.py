"""A policy's earlier versions, as the audit log has them."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, select

from runguard.accounts.audit import (
    Actor,
    AuditFilter,
    AuditPaging,
    audit_entries,
    entry_number,
    find_entries,
    get_entry,
)
from runguard.accounts.inheritance import inherit
from runguard.accounts.policy_changes import Document, account_policy, change_policy, target_kind
from runguard.accounts.reach import AppNames, Reach
from runguard.accounts.tables import apps
from runguard.db.paging import Page
from runguard.keyring import Keyring
from runguard.policy import Policy

_BEFORE = "-before"  # ends the name of the version that the oldest change replaced


class Version(Struct):
    version: str
    at: datetime | None  # None, like the next two, for the version that the oldest change replaced
    actor: str | None
    replaced: dict[str, Any] | None
    policy: dict[str, Any]
    actor_key_id: str | None = None


def find_versions(
    connection: Connection, account_id: int, app: AppNames | None, page: AuditPaging, now: float
) -> Page[Version]:
    """Of the app's policy, or with none of the account's. Newest first."""
    wanted = AuditFilter(action="policy", limit=page.limit, cursor=page.cursor)
    entries, cursor = find_entries(connection, Reach(account_id, app), wanted, now, target_kind(app))
    versions = [
        Version(entry.id, entry.at, entry.actor, entry.before, entry.after or {}, entry.actor_key_id)
        for entry in entries
    ]
    if entries and cursor is None:
        versions.append(Version(entries[-1].id + _BEFORE, None, None, None, entries[-1].before or {}))
    return versions, cursor


def policy_at(connection: Connection, account_id: int, app_id: str, moment: datetime) -> Policy:
    """What was in force for the app then: its own policy of that time over the account's."""
    columns = audit_entries.c

    def as_it_was(app_uid: str | None, current: Document) -> Mapping[str, Any]:
        later = select(columns.before).where(
            columns.account_id == account_id,
            columns.app_uid == app_uid,
            columns.action.startswith("policy."),
            columns.at > moment,
        )
        change = connection.execute(later.order_by(columns.at, columns.id).limit(1)).first()
        return Policy.from_stored(current if change is None else change.before or {})[0].document

    is_app = (apps.c.account_id == account_id) & (apps.c.app_id == app_id)
    app = connection.execute(select(apps.c.uid, apps.c.policy).where(is_app)).first()
    of_account = as_it_was(None, account_policy(connection, account_id))
    return Policy.from_stored(inherit(of_account, as_it_was(app.uid, app.policy) if app else {}))[0]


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

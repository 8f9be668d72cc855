"""Changes to apps, keys, stops and caps, each written to the audit log in the same transaction."""

from datetime import datetime

from sqlalchemy import Connection

from runguard.accounts import customer_caps
from runguard.accounts import queries as accounts
from runguard.accounts.audit import Actor, Target, record
from runguard.accounts.customer_caps import Caps
from runguard.accounts.queries import KeyRow
from runguard.accounts.reach import AppNames, Reach
from runguard.common.roles import Role
from runguard.common.times import iso
from runguard.db.database import StaleError


class LastAdminError(Exception):
    """Without this key, nobody could manage the account."""


def create_app(connection: Connection, actor: Actor, app_id: str) -> bool:
    """False if the app exists already."""
    if is_new := accounts.create_app(connection, actor.account_id, app_id, actor.at):
        app = accounts.find_app(connection, actor.account_id, app_id)
        record(connection, actor, "app.created", Target(app), after={"app_id": app_id})
    return is_new


def create_key(
    connection: Connection,
    actor: Actor,
    app_id: str | None,
    name: str,
    role: Role | None = None,
    expires_at: datetime | None = None,
) -> tuple[str, KeyRow]:
    """A team key that has the role, and is limited to the app if one is named. With no role, the app's guard key."""
    key, row = accounts.create_key(connection, actor.account_id, app_id, actor.at, name, role, expires_at)
    record(connection, actor, "key.created", _key(connection, actor, row), after=_describe(row))
    return key, row


def revoke_key(
    connection: Connection,
    actor: Actor,
    reach: Reach,
    key_id: str,
    app_id: str | None,
    keep_an_admin: bool = True,
) -> bool:
    """False if that app, or with None the team, has no such key. Raises LastAdminError."""
    accounts.mark_changed(connection)  # so that two admins cannot revoke each other at the same moment
    row = accounts.find_own_key(connection, reach, app_id, key_id)
    if row is not None and row.revoked_at is None:
        manages_account = row.role == "admin" and row.app_id is None and not row.has_expired(actor.at)
        if (
            keep_an_admin
            and manages_account
            and accounts.count_admins(connection, actor.account_id, actor.at) == 1
        ):
            raise LastAdminError
        accounts.revoke_key(connection, key_id, actor.at)
        record(connection, actor, "key.revoked", _key(connection, actor, row), before=_describe(row))
    return row is not None


def add_stop(connection: Connection, actor: Actor, app: AppNames, session_id: str | None) -> None:
    if accounts.add_stop(connection, app.uid, session_id, actor.at):
        target = stop_target(app, session_id)
        record(connection, actor, f"{target.kind}.stopped", target, {"stopped": False}, {"stopped": True})


def stop_target(app: AppNames, session_id: str | None) -> Target:
    return Target(app) if session_id is None else Target(app, "session", session_id)


def save_caps(
    connection: Connection,
    actor: Actor,
    app: AppNames,
    customer_id: str,
    caps: Caps,
    replaced: Caps | None = None,
) -> None:
    """Raises StaleError if `replaced` is given, and the customer has other caps."""
    before = customer_caps.save_caps(connection, app.uid, customer_id, caps)
    if replaced not in (None, before):
        raise StaleError
    if before != caps:
        target = Target(app, "customer", customer_id)
        record(connection, actor, "customer.caps_changed", target, before.as_text(), caps.as_text())


def _key(connection: Connection, actor: Actor, row: KeyRow) -> Target:
    app = None if row.app_id is None else accounts.find_app(connection, actor.account_id, row.app_id)
    return Target(app, "key", row.id)


def _describe(row: KeyRow) -> dict[str, str]:
    optional = {"role": row.role, "expires_at": row.expires_at and iso(row.expires_at.timestamp())}
    return {"name": row.name} | {name: value for name, value in optional.items() if value}

"""Removing an app's rows. The tables are found by their columns and foreign keys, so a new one is covered too."""

from sqlalchemy import ColumnElement, Connection, Table, delete, false, or_, select, update

from runguard.accounts import audit, customer_caps
from runguard.accounts import queries as accounts
from runguard.accounts.audit import audit_entries
from runguard.accounts.queries import AppRow
from runguard.accounts.tables import apps, keys
from runguard.alerts.tables import channels, deliveries, notifications
from runguard.common.times import utc
from runguard.history.all_tables import metadata
from runguard.history.erasure.portions import delete_some, lock_app
from runguard.history.runs import storage as runs
from runguard.history.runs.tables import runs as run_rows
from runguard.history.spend import storage as spend
from runguard.history.spend.tables import SUM_TABLES
from runguard.history.trips.tables import events

# Most deliveries go with these, so that deleting a channel has few left to take along.
_FIRST = (events, notifications)


def shut(connection: Connection, app: AppRow, now: float) -> None:
    """Revoke its keys, silence its channels, and drop its alerts that wait at the account's."""
    accounts.mark_changed(connection)
    lock_app(connection, app)
    is_live = (keys.c.app_uid == app.uid) & keys.c.revoked_at.is_(None)
    connection.execute(update(keys).where(is_live).values(revoked_at=utc(now)))
    connection.execute(update(channels).where(channels.c.app_uid == app.uid).values(disabled_at=utc(now)))
    is_pending = deliveries.c.next_attempt_at.is_not(None)
    connection.execute(delete(deliveries).where(deliveries.c.app_uid == app.uid, is_pending))


def tables_to_empty(app: AppRow) -> list[Table]:
    """Each before those that it refers to."""
    others = [table for table in reversed(metadata.sorted_tables) if table not in _FIRST]
    return [table for table in (*_FIRST, *others) if _is_apps(table, app) is not None]


def delete_some_rows(connection: Connection, app: AppRow, table: Table) -> int:
    if table in SUM_TABLES:
        spend.wait_for_other_writers(connection)
    elif table is run_rows:
        runs.wait_for_other_writers(connection)
    elif not lock_app(connection, app):
        return 0
    is_apps = _is_apps(table, app)
    assert is_apps is not None
    return connection.execute(delete_some(table, is_apps)).rowcount


def erase_names(connection: Connection, app: AppRow) -> None:
    """Of its customers and sessions, from the audit log and from the servers' memory."""
    accounts.mark_changed(connection)
    customer_caps.count_erasure(connection)
    audit.erase_names(connection, app.uid, "customer", None)
    audit.erase_names(connection, app.uid, "session", None)


def delete_app(connection: Connection, actor: audit.Actor, app: AppRow, counts: dict[str, int]) -> None:
    """With whatever it has gained since its tables were emptied."""
    erase_names(connection, app)
    spend.wait_for_other_writers(connection)
    runs.wait_for_other_writers(connection)
    if not lock_app(connection, app):
        return
    connection.execute(select(apps.c.uid).where(apps.c.uid == app.uid).with_for_update())
    for table in tables_to_empty(app):
        connection.execute(delete(table).where(_is_apps(table, app)))  # type: ignore[arg-type]
    connection.execute(delete(apps).where(apps.c.uid == app.uid))
    audit.record(connection, actor, "app.removed", audit.Target(app), before=counts)


def _is_apps(table: Table, app: AppRow) -> ColumnElement[bool] | None:
    """None for a table that holds nothing of an app's, or whose rows go with their parents."""
    if table in (apps, audit_entries):
        return None
    if "app_uid" in table.c:
        return table.c.app_uid == app.uid
    if "app_id" in table.c:
        return (table.c.account_id == app.account_id) & (table.c.app_id == app.app_id)
    by_parent = [
        key.parent.in_(select(key.column).where(parent_is_apps))
        for key in table.foreign_keys
        if key.ondelete != "CASCADE" and (parent_is_apps := _is_apps(key.column.table, app)) is not None
    ]
    return or_(false(), *by_parent) if by_parent else None

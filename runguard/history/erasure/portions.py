"""Deleting a little at a time, so that no statement is slow and no lock is held for long."""

from sqlalchemy import ColumnElement, Connection, Delete, Table, delete, select, tuple_

from runguard.accounts.queries import AppRow
from runguard.accounts.tables import apps
from runguard.alerts.owners import is_heard_by
from runguard.alerts.tables import channels
from runguard.history.tombstones import wait_for_trip_writers
from runguard.history.trips.tables import events

ROWS = 500


def delete_some(table: Table, *conditions: ColumnElement[bool]) -> Delete:
    some = select(*table.primary_key).where(*conditions).limit(ROWS).correlate(None)
    return delete(table).where(tuple_(*table.primary_key).in_(some))


def is_event_of(app: AppRow) -> ColumnElement[bool]:
    return (events.c.account_id == app.account_id) & (events.c.app_id == app.app_id)


def lock_app(connection: Connection, app: AppRow) -> bool:
    """Keep out those who store its trips or send its alerts, taking the locks in their order.

    False if it has been removed, in which case its name may be another app's by now.
    """
    wait_for_trip_writers(connection, app.uid)
    own = select(apps.c.uid).where(apps.c.uid == app.uid).with_for_update(key_share=True)
    if connection.scalar(own) is None:
        return False
    its_channels = select(channels.c.id).where(is_heard_by(app)).order_by(channels.c.id)
    connection.execute(its_channels.with_for_update(key_share=True))
    return True

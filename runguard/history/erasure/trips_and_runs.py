"""Finding and deleting the trips and runs of a customer or a session."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, delete, exists, select, union, update

from runguard.accounts.audit import audit_entries
from runguard.accounts.queries import AppRow
from runguard.alerts.tables import folded_trips, notifications
from runguard.engine.customers import tag_of
from runguard.history.erasure.portions import ROWS, delete_some, is_event_of, lock_app
from runguard.history.runs import storage as run_storage
from runguard.history.runs.tables import runs
from runguard.history.trips.tables import events, trip_counts


class Selection(NamedTuple):
    """Trips or runs: a customer's, or those of these sessions, or those with these ids."""

    customer_id: str | None = None
    session_ids: Collection[str] = ()
    row_ids: Collection[str] = ()

    def of(self, table: Table) -> ColumnElement[bool]:
        if self.customer_id is None:
            return table.c.id.in_(self.row_ids) if self.row_ids else table.c.session_id.in_(self.session_ids)
        return table.c.customer_id == self.customer_id


def sessions_of(connection: Connection, app: AppRow, customer_id: str) -> set[str]:
    theirs = Selection(customer_id)
    return set(
        connection.scalars(
            union(
                select(runs.c.session_id).where(runs.c.app_uid == app.uid, theirs.of(runs)),
                select(runs.c.session_id).where(_has_served(app, customer_id)),
                select(events.c.session_id).where(is_event_of(app), theirs.of(events)),
            )
        )
    )


def sessions_without_customer(connection: Connection, app: AppRow) -> set[str]:
    """The ids that trips and the audit log hold with no word of whose they are."""
    of_trips = select(events.c.session_id).where(is_event_of(app), events.c.customer_id.is_(None))
    audited = select(audit_entries.c.name).where(_is_audited_session(app), audit_entries.c.name.is_not(None))
    return set(connection.scalars(union(of_trips, audited)))


def knows_session(connection: Connection, app: AppRow, session_id: str) -> bool:
    places = (
        (runs.c.app_uid == app.uid) & (runs.c.session_id == session_id),
        is_event_of(app) & (events.c.session_id == session_id),
        _is_audited_session(app) & (audit_entries.c.name == session_id),
    )
    return any(connection.scalar(select(exists().where(place))) for place in places)


def delete_some_runs(connection: Connection, app: AppRow, chosen: Selection) -> int:
    run_storage.wait_for_other_writers(connection)
    return connection.execute(delete_some(runs, runs.c.app_uid == app.uid, chosen.of(runs))).rowcount


def delete_some_tagged_runs(connection: Connection, app: AppRow, customer_id: str) -> int:
    """Those of shared sessions that served this customer alone. Their latest step may have named nobody."""
    run_storage.wait_for_other_writers(connection)
    is_only_theirs = runs.c.customers == tag_of(customer_id)
    return connection.execute(delete_some(runs, _has_served(app, customer_id), is_only_theirs)).rowcount


def delete_some_trips(connection: Connection, app: AppRow, chosen: Selection) -> int:
    """With their details, their alerts, their share of the counts, and summaries that stood only for them."""
    if not lock_app(connection, app):
        return 0
    counted = select(events.c.id, events.c.at, events.c.reason, events.c.tool_name, events.c.shadow)
    trips = connection.execute(counted.where(is_event_of(app), chosen.of(events)).limit(ROWS)).all()
    ids = [trip.id for trip in trips]
    folded_into = select(folded_trips.c.notification_id)
    summaries = set(connection.scalars(folded_into.where(folded_trips.c.event_id.in_(ids))))
    connection.execute(delete(events).where(events.c.id.in_(ids)))
    if summaries:
        still_needed = folded_into.where(folded_trips.c.notification_id.in_(summaries)).distinct()
        emptied = summaries - set(connection.scalars(still_needed))
        connection.execute(
            delete(notifications).where(
                notifications.c.id.in_(emptied), notifications.c.type == "trip.summary"
            )
        )
    _uncount(connection, app, trips)
    return len(trips)


def _uncount(connection: Connection, app: AppRow, trips: Sequence[Any]) -> None:
    counts = Counter((trip.at.date(), trip.reason, trip.tool_name or "", trip.shadow) for trip in trips)
    columns = trip_counts.c
    for (day, reason, tool_name, shadow), count in counts.items():
        row = (
            *(columns.account_id == app.account_id, columns.day == day, columns.app_id == app.app_id),
            *(columns.reason == reason, columns.tool_name == tool_name, columns.shadow == shadow),
        )
        connection.execute(update(trip_counts).where(*row).values(trips=columns.trips - count))
        connection.execute(delete(trip_counts).where(*row, columns.trips <= 0))


def _has_served(app: AppRow, customer_id: str) -> ColumnElement[bool]:
    is_tagged = runs.c.customers.is_not(None)  # said outright, so that the partial index is used
    return (runs.c.app_uid == app.uid) & is_tagged & runs.c.customers.contains(tag_of(customer_id))


def _is_audited_session(app: AppRow) -> ColumnElement[bool]:
    return (audit_entries.c.app_uid == app.uid) & (audit_entries.c.kind == "session")

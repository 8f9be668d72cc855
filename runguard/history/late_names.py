"""Gives a trace's run and trips the conversation and the customer that a later span has named."""

from collections.abc import Iterable

from sqlalchemy import Connection, select, update

from runguard.accounts.tables import apps
from runguard.db.tables import indexed_name
from runguard.guard.history_rows import LateNames
from runguard.history.runs.tables import runs
from runguard.history.trips.search import with_names
from runguard.history.trips.tables import events


def apply_late_names(connection: Connection, renamed: Iterable[LateNames]) -> None:
    for names in renamed:
        of_app = select(apps.c.account_id, apps.c.app_id).where(apps.c.uid == names.app_uid)
        if (app := connection.execute(of_app).first()) is None:
            continue
        session_id = indexed_name(names.session_id)
        connection.execute(update(runs).where(runs.c.id == names.epoch).values(session_id=session_id))
        found = select(events.c.id, events.c.search).where(
            *(events.c.account_id == app.account_id, events.c.app_id == app.app_id),
            *(events.c.session_id == names.former_session_id, events.c.run_id == names.run_id),
            events.c.observed,
        )
        values = {"session_id": names.session_id}
        if names.customer_id is not None:
            values["customer_id"] = indexed_name(names.customer_id)
        for event_id, search in connection.execute(found).all():
            changes = values | {"search": with_names(search, values)}
            connection.execute(update(events).where(events.c.id == event_id).values(changes))

"""Taking one customer out of the runs and trips of sessions that have served others too."""

from bisect import bisect_left
from collections.abc import Collection
from itertools import accumulate

from sqlalchemy import Connection, or_, select, union, update

from runguard.accounts.queries import AppRow
from runguard.engine.customers import tag_of
from runguard.history.erasure.portions import ROWS, is_event_of, lock_app
from runguard.history.runs.storage import wait_for_other_writers
from runguard.history.runs.tables import runs
from runguard.history.trips.search import has_steps_of, search_text_of_stored
from runguard.history.trips.tables import event_details, events

_TRIPS_AT_A_TIME = 50  # each is read and written with its timeline


def sessions_with_others(
    connection: Connection, app: AppRow, session_ids: Collection[str], customer_id: str
) -> set[str]:
    """Those of these sessions whose runs or trips name another customer."""
    is_anothers = or_(runs.c.customer_id != customer_id, runs.c.customers != tag_of(customer_id))
    of_runs = select(runs.c.session_id).where(
        runs.c.app_uid == app.uid, runs.c.session_id.in_(session_ids), is_anothers
    )
    of_trips = select(events.c.session_id).where(
        is_event_of(app), events.c.session_id.in_(session_ids), events.c.customer_id != customer_id
    )
    return set(connection.scalars(union(of_runs, of_trips)))


def unnamed_rows(connection: Connection, app: AppRow, session_id: str, customer_id: str) -> set[str]:
    """The ids of the session's trips and runs that name no customer, unless another was the next to be named."""
    columns = runs.c.id, runs.c.started_at, runs.c.last_at, runs.c.customer_id, runs.c.customers
    in_session = select(*columns).where(runs.c.app_uid == app.uid, runs.c.session_id == session_id)
    all_runs = connection.execute(in_session.order_by(runs.c.last_at)).all()
    named = [run for run in all_runs if run.customer_id or run.customers]
    ends = [run.last_at for run in named]
    starts = [(run.started_at, run.customers or tag_of(run.customer_id)) for run in named]
    earliest_from = [*accumulate(reversed(starts), min)][::-1]

    def is_theirs(at: float) -> bool:
        index = bisect_left(ends, at - 0.001)  # a trip's time is rounded
        return index == len(named) or earliest_from[index][1].startswith(tag_of(customer_id))

    trips = select(events.c.id, events.c.at).where(
        is_event_of(app), events.c.session_id == session_id, events.c.customer_id.is_(None)
    )
    times = {trip.id: trip.at.timestamp() for trip in connection.execute(trips)}
    times |= {run.id: run.last_at for run in all_runs if not (run.customer_id or run.customers)}
    return {row_id for row_id, at in times.items() if is_theirs(at)}


def leave_some_runs(connection: Connection, app: AppRow, customer_id: str) -> int:
    """Of those that others have used too. Returns how many it changed."""
    wait_for_other_writers(connection)
    tag = tag_of(customer_id)
    shared = select(runs.c.id, runs.c.customer_id, runs.c.customers).where(
        runs.c.app_uid == app.uid,
        runs.c.customers.is_not(None),
        runs.c.customers != tag,
        runs.c.customers.contains(tag) | (runs.c.customer_id == customer_id),
    )
    found = connection.execute(shared.limit(ROWS)).all()
    for run in found:
        values: dict[str, str | None] = {"customers": " ".join(t for t in run.customers.split() if t != tag)}
        if run.customer_id == customer_id:
            values |= {"customer_id": None, "last_tool": None}
        connection.execute(update(runs).where(runs.c.id == run.id).values(values))
    return len(found)


def leave_some_timelines(connection: Connection, app: AppRow, customer_id: str) -> int:
    """Take their steps out of other customers' trips. Returns how many trips it changed."""
    if not lock_app(connection, app):
        return 0
    tag = tag_of(customer_id)
    whole = select(events, event_details.c.evidence, event_details.c.timeline).join(event_details)
    found = connection.execute(whole.where(is_event_of(app), has_steps_of(tag)).limit(_TRIPS_AT_A_TIME)).all()
    for row in found:
        timeline = [entry for entry in row.timeline if entry.get("customer") != tag]
        search = search_text_of_stored(row._asdict(), timeline)
        connection.execute(update(events).where(events.c.id == row.id).values(search=search))
        is_its = event_details.c.event_id == row.id
        connection.execute(update(event_details).where(is_its).values(timeline=timeline))
    return len(found)

"""The history of trips: storing, finding and pruning."""

import logging
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from operator import itemgetter
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field
from sqlalchemy import Connection, Select, delete, exc, func, insert, select, update

from runguard.accounts.reach import Reach
from runguard.accounts.tables import apps
from runguard.common.times import utc
from runguard.common.typed import Typed
from runguard.db.database import upsert
from runguard.db.paging import Page, Paging, Utc, cut_page
from runguard.db.tables import indexed_name
from runguard.engine.timeline import total_steps
from runguard.history.runs.tables import runs
from runguard.history.trips.search import Timeline, is_named, matches, search_text
from runguard.history.trips.tables import event_details, events, trip_counts
from runguard.state.base import LOG_ENTRIES
from runguard.wire import Trip

RETENTION = timedelta(days=30)
MOST_COUNTED = 10_000
_PRUNE_BATCH = 2000
_LISTED = [column for column in events.c if column.name not in ("account_id", "search")]

log = logging.getLogger(__name__)


_Name = Annotated[str, AfterValidator(indexed_name)]


class EventSearch(Typed):
    forgiving: ClassVar[tuple[str, ...]] = ("tool_name", "model")  # of letter case and stray spaces

    q: str | None = Field(
        None, max_length=500, description="Words, parts of words and quoted phrases; all must occur."
    )
    app_id: str | None = None
    session_id: str | None = None
    reason: str | None = Field(None, description="The check that tripped.")
    tool_name: str | None = Field(None, description="A tool or a worker, in any letter case.")
    customer_id: _Name | None = None
    model: _Name | None = Field(None, description="The latest that the trip's run had used.")
    shadow: bool | None = Field(None, description="Only trips that refused nothing, or only enforced ones.")
    observed: bool | None = Field(None, description="Only trips that were seen in spans, or only the others.")
    verdict: Literal["right", "wrong", "marked", "unmarked"] | None = Field(
        None, description="What an operator thought of the trip; marked is right or wrong."
    )
    since: Utc | None = Field(None, description="ISO 8601 or epoch seconds; UTC unless it names a zone.")
    until: Utc | None = Field(None, description="Not included.")


class EventFilter(EventSearch, Paging):
    pass


class TypedFilter(EventFilter):
    """As a person types it. A program that names a session or a customer must get no other's trips."""

    forgiving = (*EventFilter.forgiving, "session_id", "customer_id")


def store_trips(connection: Connection, trips: Sequence[tuple[Trip, Timeline]]) -> tuple[list[Trip], int]:
    """The trips that were new, and the number that the database refused. A bad one blocks no other."""
    try:
        with connection.begin_nested():
            return _insert(connection, trips), 0
    except (exc.DataError, exc.IntegrityError, ValueError, OverflowError) as error:
        if len(trips) == 1:
            log.error("The event %s cannot be stored: %s", trips[0][0].event.id, type(error).__name__)
            return [], 1
    outcomes = [store_trips(connection, [trip]) for trip in trips]
    return [trip for stored, _ in outcomes for trip in stored], sum(refused for _, refused in outcomes)


def find_events(
    connection: Connection, reach: Reach, wanted: EventFilter, now: float
) -> Page[dict[str, Any]]:
    """Newest first."""
    query = wanted.narrow(_matching(reach, wanted, now), events.c.at, events.c.id)
    rows = [dict(row) for row in connection.execute(query).mappings()]
    return cut_page(rows, wanted.limit, itemgetter("at", "id"))


def count_events(connection: Connection, reach: Reach, wanted: EventFilter, now: float) -> int:
    """The matches on all pages. It stops at one more than MOST_COUNTED, so that it stays quick."""
    found = _matching(reach, wanted, now).with_only_columns(events.c.id)
    found = found.order_by(events.c.at.desc(), events.c.id.desc()).limit(MOST_COUNTED + 1)
    return connection.execute(select(func.count()).select_from(found.subquery())).scalar_one()


def get_event(connection: Connection, reach: Reach, event_id: str, now: float) -> dict[str, Any] | None:
    """An event with its evidence and timeline."""
    details = (event_details.c.evidence, event_details.c.timeline)
    query = (
        visible_events(reach, now).add_columns(*details).join(event_details).where(events.c.id == event_id)
    )
    row = connection.execute(query).mappings().first()
    if row is None:
        return None
    evidence = _with_named_runs(connection, row["reason"], row["evidence"])
    return dict(row) | {"evidence": evidence, "total_steps": total_steps(row["timeline"], LOG_ENTRIES)}


def _with_named_runs(connection: Connection, reason: str, evidence: dict[str, Any]) -> dict[str, Any]:
    """A trip stores only RunGuard's ids of the runs that it cites, so a run that is erased leaves it too."""
    if reason != "spiral" or not (cited := evidence.get("runs")):
        return evidence
    columns = runs.c.id, runs.c.session_id, runs.c.run_id, runs.c.started_at
    found = connection.execute(select(*columns).where(runs.c.id.in_([run["id"] for run in cited])))
    known = {
        row.id: {"session_id": row.session_id, "run_id": row.run_id, "started_at": utc(row.started_at)}
        for row in found
    }
    return evidence | {"runs": [run | known[run["id"]] for run in cited if run["id"] in known]}


def prune_events(connection: Connection, now: float) -> int:
    """Delete one batch of expired events, and say how many."""
    cutoff = utc(now) - RETENTION
    connection.execute(delete(trip_counts).where(trip_counts.c.day < cutoff.date()))
    expired = select(events.c.id).where(events.c.at < cutoff).order_by(events.c.at).limit(_PRUNE_BATCH)
    return connection.execute(delete(events).where(events.c.id.in_(expired))).rowcount


def visible_events(reach: Reach, now: float) -> Select[Any]:
    return select(*_LISTED).where(reach.rows_of(events), events.c.at >= utc(now) - RETENTION)


def _matching(reach: Reach, wanted: EventFilter, now: float) -> Select[Any]:
    query = visible_events(reach, now).where(*matches(wanted.q or ""))
    for name in ("app_id", "session_id", "tool_name", "customer_id", "model", "shadow", "observed"):
        if (value := getattr(wanted, name)) is not None:
            query = query.where(
                is_named(name, value) if name in wanted.forgiving else events.c[name] == value
            )
    if wanted.reason is not None:
        query = query.where(events.c.reason.in_(sorted({wanted.reason, wanted.reason.strip().lower()})))
    if wanted.verdict is not None:
        verdict = events.c.verdict
        either = {"marked": verdict.is_not(None), "unmarked": verdict.is_(None)}
        query = query.where(either.get(wanted.verdict, verdict == wanted.verdict))
    if wanted.since is not None:
        query = query.where(events.c.at >= wanted.since)
    if wanted.until is not None:
        query = query.where(events.c.at < wanted.until)
    return query


def _insert(connection: Connection, trips: Sequence[tuple[Trip, Timeline]]) -> list[Trip]:
    uids = {trip.app_uid for trip, _ in trips}
    owners = {app.uid: app for app in connection.execute(select(apps).where(apps.c.uid.in_(uids)))}
    if uids - owners.keys():
        raise ValueError("the app is not in this database")
    # Sorted, so that two servers which store the same events lock rows in one order and cannot deadlock.
    # An event comes again when its run is halted. It stays the episode's first trip, and only gains `halt`.
    by_id: dict[str, tuple[Trip, Timeline]] = {}
    for trip, timeline in sorted(trips, key=lambda queued: (queued[0].event.id, queued[0].event.halt)):
        by_id.setdefault(trip.event.id, (trip, timeline))
    halted = {trip.event.id for trip, _ in trips if trip.event.halt}
    rows = []
    for trip, timeline in by_id.values():
        app = owners[trip.app_uid]
        row = {column.name: getattr(trip.event, column.name, None) for column in events.c}
        row |= {"at": utc(trip.event.at), "account_id": app.account_id, "app_id": app.app_id}
        row |= {name: indexed_name(value) for name in ("customer_id", "model") if (value := row[name])}
        row |= {"halt": trip.event.id in halted, "session_id": trip.session_id}
        rows.append(row | {"search": search_text(trip, app.app_id, timeline)})
    inserted = upsert(connection, events).on_conflict_do_nothing().returning(events.c.id)
    new_ids = set(connection.scalars(inserted, rows))
    for event_id in sorted(halted - new_ids):
        connection.execute(update(events).where(events.c.id == event_id, ~events.c.halt).values(halt=True))
    new = [by_id[event_id] for event_id in by_id if event_id in new_ids]
    if new:
        details = [
            {"event_id": t.event.id, "evidence": t.event.evidence, "timeline": lines} for t, lines in new
        ]
        connection.execute(insert(event_details), details)
        _count(connection, [row for row in rows if row["id"] in new_ids])
    return [trip for trip, _ in new]


def _count(connection: Connection, rows: list[dict[str, Any]]) -> None:
    counts = Counter(
        (
            row["account_id"],
            row["at"].date(),
            row["app_id"],
            row["reason"],
            row["tool_name"] or "",
            row["shadow"],
        )
        for row in rows
    )
    statement = upsert(connection, trip_counts)
    statement = statement.on_conflict_do_update(
        index_elements=list(trip_counts.primary_key),
        set_={"trips": trip_counts.c.trips + statement.excluded.trips},
    )
    names = trip_counts.c.keys()
    connection.execute(
        statement, [dict(zip(names, (*key, n), strict=True)) for key, n in sorted(counts.items())]
    )

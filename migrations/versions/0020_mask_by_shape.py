"""Masks secrets by their shape in stored trips, runs, alerts and Set-up's findings."""

from collections.abc import Iterator
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

from runguard.common.masking.redact import mask
from runguard.db.tables import UserText, UtcDateTime
from runguard.history.trips.search import search_text
from runguard.upgrade.old_secrets import masked
from runguard.wire import Trip, TripEvent

revision = "0020"
down_revision = "0019"

_AT_A_TIME = 200
_TYPES = {"at": UtcDateTime, "evidence": sa.JSON, "timeline": sa.JSON, "data": sa.JSON}
_COUNTED_BY = ("account_id", "day", "app_id", "reason", "shadow")


def _table(name: str, texts: str, others: str = "") -> sa.TableClause:
    columns = [sa.column(text, UserText) for text in texts.split()]
    return sa.table(name, *columns, *(sa.column(other, _TYPES.get(other)) for other in others.split()))


_events = _table(
    "events",
    "id app_id session_id run_id decision_id reason tool_name worker detail search customer_id model flow",
    "at",
)
_details = _table("event_details", "event_id", "evidence timeline")


def upgrade() -> None:
    _mask_trips()
    _mask_trip_counts()
    runs = _table("runs", "id last_tool")
    _mask_columns(runs, _may_be_masked(runs.c.last_tool))
    _mask_columns(_table("notifications", "id", "data"), sa.true())
    _mask_columns(_table("rejections", "path detail", "id"), sa.true())
    _forget_findings()


def _rows(query: sa.Select[Any], key: sa.ColumnClause[Any]) -> Iterator[dict[str, Any]]:
    """A portion at a time, so that memory does not grow with the table."""
    connection, first = op.get_bind(), query.order_by(key).limit(_AT_A_TIME)
    portion = first
    while rows := connection.execute(portion).mappings().all():
        yield from map(dict, rows)
        portion = first.where(key > rows[-1][key.name])


def _may_be_masked(name: sa.ColumnClause[Any]) -> sa.ColumnElement[bool]:
    return name.contains("=") | name.contains("://")


def _mask_columns(table: sa.TableClause, condition: sa.ColumnElement[bool]) -> None:
    for row in _rows(sa.select(table).where(condition), table.c.id):
        if (shown := masked(row)) != row:
            op.get_bind().execute(sa.update(table).where(table.c.id == shown.pop("id")).values(shown))


def _mask_trips() -> None:
    connection = op.get_bind()
    columns = [column for column in _events.c if column.name != "search"]
    query = sa.select(*columns, _details.c.evidence, _details.c.timeline)
    for row in _rows(query.outerjoin(_details, _details.c.event_id == _events.c.id), _events.c.id):
        if (shown := masked(row)) == row:
            continue
        details: dict[str, Any] = {"evidence": shown["evidence"] or {}, "timeline": shown["timeline"] or []}
        event = msgspec.convert(shown | details | {"at": row["at"].timestamp()}, TripEvent)
        # The search text is in lower case, which hides a secret's shape, so it is made anew.
        search = search_text(Trip("", row["session_id"], event), row["app_id"], details["timeline"])
        texts = {name: shown[name] for name in ("detail", "tool_name", "worker")} | {"search": search}
        connection.execute(sa.update(_events).where(_events.c.id == event.id).values(texts))
        connection.execute(sa.update(_details).where(_details.c.event_id == event.id).values(details))


def _mask_trip_counts() -> None:
    """Names that differ only in a secret become one, and their counts are added."""
    connection, counts = op.get_bind(), _table("trip_counts", "tool_name", " ".join((*_COUNTED_BY, "trips")))
    tool = counts.c.tool_name
    for named in _rows(sa.select(tool).distinct().where(_may_be_masked(tool)), tool):
        name = named["tool_name"]
        if (shown := masked(name, "tool_name")) != name:
            keys = ", ".join(_COUNTED_BY)
            move = f"""
                INSERT INTO trip_counts ({keys}, tool_name, trips)
                SELECT {keys}, :shown, trips FROM trip_counts WHERE tool_name = :name
                ON CONFLICT ({keys}, tool_name) DO UPDATE SET trips = trip_counts.trips + excluded.trips
            """
            connection.execute(sa.text(move), {"name": name, "shown": shown})
            connection.execute(sa.delete(counts).where(tool == name))


def _forget_findings() -> None:
    """A finding's text is its key. It comes back, masked, with the next request that has the same fault."""
    activity = _table("app_activity", "subject")
    for row in _rows(sa.select(activity).distinct(), activity.c.subject):
        quoted = row["subject"].partition(":")[2]
        if mask(quoted) != quoted:
            op.get_bind().execute(sa.delete(activity).where(activity.c.subject == row["subject"]))

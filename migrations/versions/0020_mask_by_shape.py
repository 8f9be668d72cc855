"""Masks secrets by their shape in stored trips, alerts and Set-up's findings, and gives their ids stand-ins."""

from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

from runguard.common.masking.redact import mask
from runguard.history.trips.search import search_text
from runguard.upgrade.old_rows import rows, table
from runguard.upgrade.old_secrets import masked
from runguard.upgrade.renames import Renames
from runguard.wire import Trip, TripEvent

revision = "0020"
down_revision = "0019"

_COUNTED_BY = ("account_id", "day", "app_id", "reason", "shadow")
_NAMES = ("session_id", "run_id", "customer_id", "model", "flow", "tool_name", "worker")

_events = table(
    "events",
    "id app_id session_id run_id decision_id reason tool_name worker detail search customer_id model flow",
    "at",
)
_details = table("event_details", "event_id", "evidence timeline")


def upgrade() -> None:
    _mask_trips()
    _mask_trip_counts()
    _mask_columns(table("notifications", "id", "data"))
    _mask_columns(table("rejections", "path detail", "id"))
    _forget_findings()


def _mask_columns(target: sa.TableClause) -> None:
    connection = op.get_bind()
    for row in map(sa.Row._asdict, rows(connection, sa.select(target), target.c.id)):
        if (shown := masked(row)) != row:
            connection.execute(sa.update(target).where(target.c.id == shown.pop("id")).values(shown))


def _mask_trips() -> None:
    connection, renames = op.get_bind(), Renames()
    columns = [column for column in _events.c if column.name != "search"]
    query = sa.select(*columns, _details.c.evidence, _details.c.timeline)
    query = query.outerjoin(_details, _details.c.event_id == _events.c.id)
    for row in map(sa.Row._asdict, rows(connection, query, _events.c.id)):
        if (shown := masked(row)) == row:
            continue
        details: dict[str, Any] = {"evidence": shown["evidence"] or {}, "timeline": shown["timeline"] or []}
        event = msgspec.convert(shown | details | {"at": row["at"].timestamp()}, TripEvent)
        # The search text is in lower case, which hides a secret's shape, so it is made anew.
        search = search_text(
            Trip("", renames.learn(row["session_id"]), event), row["app_id"], details["timeline"]
        )
        texts = {name: shown[name] for name in ("detail", *_NAMES)} | {"search": search}
        connection.execute(sa.update(_events).where(_events.c.id == event.id).values(texts))
        connection.execute(sa.update(_details).where(_details.c.event_id == event.id).values(details))
    renames.store(connection)


def _mask_trip_counts() -> None:
    """Names that differ only in a secret become one, and their counts are added."""
    connection, counts = op.get_bind(), table("trip_counts", "tool_name", " ".join((*_COUNTED_BY, "trips")))
    tool = counts.c.tool_name
    for (name,) in rows(connection, sa.select(tool).distinct(), tool):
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
    activity = table("app_activity", "subject")
    for row in rows(op.get_bind(), sa.select(activity).distinct(), activity.c.subject):
        quoted = row.subject.partition(":")[2]
        if mask(quoted) != quoted:
            op.get_bind().execute(sa.delete(activity).where(activity.c.subject == row.subject))

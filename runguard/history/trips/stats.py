"""Counts of trips, from the daily rollup, and of their verdicts."""

from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, func, select

from runguard.accounts.reach import Reach
from runguard.common.times import utc
from runguard.common.typed import Typed
from runguard.history.trips.tables import events, trip_counts

_TOP_TOOLS = 50


class StatsFilter(Typed):
    app_id: str | None = None
    days: int = Field(30, ge=1, le=30, description="UTC days, today included.")


def trips_of_day(connection: Connection, reach: Reach, day: date) -> list[tuple[str, str, bool, int]]:
    """The app, the check, whether they were shadow trips, and how many."""
    groups = trip_counts.c["app_id", "reason", "shadow"]
    query = select(*groups, func.sum(trip_counts.c.trips).label("trips")).group_by(*groups)
    rows = connection.execute(query.where(reach.rows_of(trip_counts), trip_counts.c.day == day))
    return [(row.app_id, row.reason, row.shadow, int(row.trips)) for row in rows]


def trip_stats(connection: Connection, reach: Reach, wanted: StatsFilter, now: float) -> dict[str, Any]:
    """Enforced and shadow trips together; `shadow` counts the latter, and `observed` a part of those."""
    today = utc(now).date()
    days = [today - timedelta(days=back) for back in reversed(range(wanted.days))]
    counts = trip_counts.c
    chosen = [reach.rows_of(trip_counts), counts.day.between(days[0], today)]
    if wanted.app_id is not None:
        chosen.append(counts.app_id == wanted.app_id)
    trips = func.sum(counts.trips)

    def ranking(column: Any, name: str, limit: int | None = None) -> list[dict[str, Any]]:
        query = (
            select(column, trips).where(*chosen, column != "").group_by(column).order_by(trips.desc(), column)
        )
        return [{name: value, "trips": int(total)} for value, total in connection.execute(query.limit(limit))]

    by_day: dict[Any, dict[str, int]] = {day: {} for day in days}
    by_check: Counter[str] = Counter()
    shadow = 0
    groups = (counts.day, counts.reason, counts.shadow)
    for day, reason, is_shadow, total in connection.execute(
        select(*groups, trips).where(*chosen).group_by(*groups)
    ):
        by_day[day][reason] = by_day[day].get(reason, 0) + int(total)
        by_check[reason] += int(total)
        shadow += int(total) * is_shadow
    return {
        "total": by_check.total(),
        "shadow": shadow,
        "observed": connection.scalar(
            select(func.count()).where(*_since(reach, wanted.app_id, days[0]), events.c.observed)
        ),
        "by_day": [
            {"day": day, "trips": sum(checks.values()), "checks": checks} for day, checks in by_day.items()
        ],
        "by_check": [{"check": check, "trips": total} for check, total in by_check.most_common()],
        "by_app": ranking(counts.app_id, "app_id"),
        "by_tool": ranking(counts.tool_name, "tool_name", _TOP_TOOLS),
        "verdicts": _verdicts_by_check(connection, reach, wanted.app_id, days[0]),
    }


def _since(reach: Reach, app_id: str | None, first_day: date) -> list[ColumnElement[bool]]:
    chosen = [reach.rows_of(events), events.c.at >= datetime.combine(first_day, time(), UTC)]
    return chosen if app_id is None else [*chosen, events.c.app_id == app_id]


def _verdicts_by_check(
    connection: Connection, reach: Reach, app_id: str | None, first_day: date
) -> list[dict[str, Any]]:
    """Of the marked trips that happened since that day, whenever they were marked. Most wrong ones first."""
    verdict = events.c.verdict
    right, wrong = (func.count().filter(verdict == name).label(name) for name in ("right", "wrong"))
    query = select(events.c.reason.label("check"), right, wrong).where(
        *_since(reach, app_id, first_day), verdict.is_not(None)
    )
    query = query.group_by(events.c.reason).order_by(wrong.desc(), events.c.reason)
    return [dict(row) for row in connection.execute(query).mappings()]

"""Whom the caps have refused in their current periods. Spend alone does not tell: a step may be too dear to fit."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from runguard.accounts.reach import Reach
from runguard.common.limits import LIMITS, PERIODS
from runguard.common.times import utc
from runguard.history.trips.tables import event_details, events

_TRIPS_READ = 200


class CapRefusal(NamedTuple):
    event_id: str
    at: datetime
    app_id: str
    setting: str
    owner_id: str | None  # of a key or a customer
    cap_usd: Decimal
    spent_usd: Decimal
    held_usd: Decimal
    needed_usd: Decimal | None  # for the step, if the cap had no room for that
    is_from_overrides: bool


def find_cap_refusals(
    connection: Connection, reach: Reach, app_id: str | None, customer_id: str | None, now: float
) -> tuple[list[CapRefusal], bool]:
    """Newest first, and whether older ones are left out. With no `customer_id`, one trip of each is read."""
    since = utc(min(period.start(now) for period in PERIODS.values()))
    one_for_each = events.c.id if customer_id else events.c.customer_id
    place = func.row_number().over(partition_by=(events.c.app_id, one_for_each), order_by=events.c.at.desc())
    trips = select(
        events.c.id, events.c.at, events.c.app_id, events.c.customer_id, place.label("place")
    ).where(reach.rows_of(events), events.c.reason == "budget", events.c.at >= since, ~events.c.shadow)
    for column, value in ((events.c.app_id, app_id), (events.c.customer_id, customer_id)):
        if value is not None:
            trips = trips.where(column == value)
    ranked = trips.subquery()
    latest = select(ranked).where(ranked.c.place == 1).order_by(ranked.c.at.desc()).limit(_TRIPS_READ + 1)
    rows = connection.execute(latest).all()
    details = select(event_details.c.event_id, event_details.c.evidence)
    details = details.where(event_details.c.event_id.in_([row.id for row in rows]))
    evidence = {row.event_id: row.evidence for row in connection.execute(details)}
    found = [refusal for row in rows for refusal in _refusals(row, evidence.get(row.id, {}), now)]
    return found, len(rows) > _TRIPS_READ and any(refusal.event_id == rows[-1].id for refusal in found)


def _refusals(trip: Any, evidence: Mapping[str, Any], now: float) -> Iterator[CapRefusal]:
    for part in (evidence, *evidence.get("also", ())):
        limit = LIMITS.get(part.get("limit", ""))
        if limit is not None and trip.at.timestamp() >= limit.period.start(now):
            yield CapRefusal(
                trip.id,
                trip.at,
                trip.app_id,
                limit.setting,
                trip.customer_id if limit.scope.name == "customer" else part.get("key_id"),
                Decimal(part["max_usd"]),
                Decimal(part["spent_usd"]),
                Decimal(part.get("held_usd", 0)),
                Decimal(part["reserve_usd"]) if "reserve_usd" in part else None,
                part.get("from_overrides", False),
            )

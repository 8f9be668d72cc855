"""Alerts about trips. The first with each cause goes out at once, and summaries count the rest."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Literal, NamedTuple

from sqlalchemy import Connection, insert

from runguard.alerts.queueing.caps import period_end, report_caps
from runguard.alerts.queueing.outbox import Outbox, lock_outboxes
from runguard.alerts.queueing.storms import Storm, Summary, with_customers
from runguard.alerts.tables import folded_trips
from runguard.common.times import iso, utc
from runguard.wire import CapUse, Trip, TripEvent

_CAP_PERIODS: dict[str, Literal["day", "month"]] = {
    "app_daily_usd": "day",
    "app_monthly_usd": "month",
    "customer_daily_usd": "day",
    "customer_monthly_usd": "month",
}
_BLIND_TO_TOOLS = ("budget", "context")  # they refuse whichever tool comes next


class _Cause(NamedTuple):
    reason: str
    tool_name: str | None
    limit: str | None  # the setting that was passed
    host: str | None  # that is failing
    halt: bool  # a halt is graver than the refusals before it, and must not wait for their summary
    retryable: bool
    cap_resets_at: float = 0  # only for a cap that is spent
    app_cap_usd: Decimal | None = None  # once it is raised, reaching it is a new cause


def queue_alerts(connection: Connection, trips: Sequence[Trip], now: float) -> int:
    """For trips that were just stored. Returns how many deliveries it queued."""
    enforced = sorted((trip for trip in trips if not trip.event.shadow), key=lambda trip: trip.event.at)
    outboxes = lock_outboxes(connection, (trip.app_uid for trip in enforced), now)
    by_cause: defaultdict[tuple[str, _Cause], list[Trip]] = defaultdict(list)
    for trip in enforced:
        if trip.app_uid in outboxes:
            by_cause[trip.app_uid, _cause(trip)].append(trip)
    for (app_uid, cause), alike in by_cause.items():
        _report(outboxes[app_uid], cause, alike)
    return sum(outbox.queued for outbox in outboxes.values())


def _report(outbox: Outbox, cause: _Cause, trips: Sequence[Trip]) -> None:
    # A trip may be stored before the spend that caused it. Whichever comes first says that the cap is spent.
    cap_alert_ids = report_caps(outbox, [use for trip in trips if (use := _spent_cap(trip))])
    storm, events = Storm(outbox, cause, cause.cap_resets_at), [trip.event for trip in trips]
    if not storm.size:
        first = events.pop(0)
        cap_alert_id = cap_alert_ids[0] if cap_alert_ids else None
        storm.size, storm.incident_id = 1, cap_alert_id or first.id
        if cap_alert_id:
            _note_folded(outbox, [first], cap_alert_id)
        else:
            outbox.send_trip(first)
    if events:
        summary_id = storm.fold("trip.summary", len(events), lambda so_far: _summary(so_far, cause, events))
        _note_folded(outbox, events, summary_id)
    storm.save()


def _summary(so_far: Summary, cause: _Cause, events: Sequence[TripEvent]) -> Summary:
    return {
        "reason": cause.reason,
        "tool_name": cause.tool_name,
        "limit": cause.limit,
        "host": cause.host,
        "halt": cause.halt,
        "first_at": so_far.get("first_at", iso(events[0].at)),
        "last_at": iso(events[-1].at),
        "last_event_id": events[-1].id,
        "customer_ids": with_customers(so_far, (event.customer_id for event in events)),
    }


def _note_folded(outbox: Outbox, events: Sequence[TripEvent], notification_id: str) -> None:
    rows = [{"event_id": event.id, "notification_id": notification_id} for event in events]
    outbox.connection.execute(insert(folded_trips), rows)


def _cause(trip: Trip) -> _Cause:
    event = trip.event
    tool_name = None if event.reason in _BLIND_TO_TOOLS else event.tool_name
    cause = _Cause(
        event.reason, tool_name, _named(event, "limit"), _named(event, "host"), event.halt, event.retryable
    )
    if (use := _spent_cap(trip)) is None:
        return cause
    app_cap = use.cap_usd if use.customer_id is None else None
    return cause._replace(cap_resets_at=period_end(use), app_cap_usd=app_cap)


def _named(event: TripEvent, field: str) -> str | None:
    name = event.evidence.get(field)
    return name if isinstance(name, str) else None


def _spent_cap(trip: Trip) -> CapUse | None:
    """The daily or monthly cap that caused this trip by being spent."""
    event, limit = trip.event, _named(trip.event, "limit") or ""
    if event.reason != "budget" or (period := _CAP_PERIODS.get(limit)) is None:
        return None
    spent, cap = Decimal(event.evidence["spent_usd"]), Decimal(event.evidence["max_usd"])
    is_of_customer = limit.startswith("customer_")
    if spent < cap or (is_of_customer and event.customer_id is None):
        return None
    day = utc(event.at).date()
    began = day if period == "day" else day.replace(day=1)
    customer_id = event.customer_id if is_of_customer else None
    return CapUse(trip.app_uid, customer_id, period, began.isoformat(), spent, cap)

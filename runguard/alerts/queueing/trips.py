"""Alerts about trips. The first with each cause goes out at once, and summaries count the rest."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from sqlalchemy import Connection, insert

from runguard.alerts.queueing.caps import account_outboxes, is_accounts, report_caps
from runguard.alerts.queueing.outbox import Outbox, lock_outboxes
from runguard.alerts.queueing.storms import Storm, Summary, with_customers
from runguard.alerts.tables import folded_trips
from runguard.common.limits import LIMITS
from runguard.common.times import iso
from runguard.wire import CapUse, Trip, TripEvent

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
    observed: bool = False


def queue_alerts(connection: Connection, trips: Sequence[Trip], now: float) -> int:
    """For trips that were just stored. Returns how many deliveries it queued."""
    enforced = [trip for trip in trips if trip.event.would_refuse or not trip.event.shadow]
    enforced.sort(key=lambda trip: trip.event.at)
    refused_by_account = (trip.app_uid for trip in enforced if (use := _spent_cap(trip)) and is_accounts(use))
    of_accounts = account_outboxes(connection, refused_by_account, now)
    outboxes = lock_outboxes(connection, (trip.app_uid for trip in enforced), now)
    by_cause: defaultdict[tuple[str, _Cause], list[Trip]] = defaultdict(list)
    for trip in enforced:
        if trip.app_uid in outboxes:
            by_cause[trip.app_uid, _cause(trip)].append(trip)
    for (app_uid, cause), alike in by_cause.items():
        # A trip may be stored before the spend that caused it. Whichever comes first says that the cap is spent.
        outbox, uses = outboxes[app_uid], [use for trip in alike if (use := _spent_cap(trip))]
        if not (uses and is_accounts(uses[0])):
            _report(outbox, cause, alike, report_caps(outbox, uses))
        elif of_account := of_accounts.get(app_uid):
            _report_accounts_cap(of_account, outbox, cause, alike, uses)
        else:
            _report(outbox, cause, alike)
    return sum(outbox.queued for outbox in {*outboxes.values(), *of_accounts.values()})


def _report_accounts_cap(
    of_account: Outbox, of_app: Outbox, cause: _Cause, trips: Sequence[Trip], uses: Sequence[CapUse]
) -> None:
    """The account's channels hear once that its cap is spent. Only an app's own hear of the trips that follow."""
    cap_alert_id = report_caps(of_account, uses)[0]
    own = Outbox(of_app.connection, trips[0].app_uid, of_app.now)
    own.channel_ids = [each for each in of_app.channel_ids if each not in of_account.channel_ids]
    if own.channel_ids:
        _report(own, cause, trips)
        of_app.queued += own.queued
    elif cap_alert_id:
        _note_folded(own, [trip.event for trip in trips], cap_alert_id)


def _report(
    outbox: Outbox, cause: _Cause, trips: Sequence[Trip], cap_alert_ids: Sequence[str | None] = ()
) -> None:
    name = cause if cause.observed else cause[:-1]  # as storms have been stored
    storm, events = Storm(outbox, name, cause.cap_resets_at), [trip.event for trip in trips]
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
        "observed": cause.observed,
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
        event.reason,
        tool_name,
        _named(event, "limit"),
        _named(event, "host"),
        event.halt,
        event.retryable,
        observed=event.observed,
    )
    if (use := _spent_cap(trip)) is None:
        return cause
    app_cap = use.cap_usd if use.customer_id is None else None
    return cause._replace(cap_resets_at=use.resets_at, app_cap_usd=app_cap)


def _named(event: TripEvent, field: str) -> str | None:
    name = event.evidence.get(field)
    return name if isinstance(name, str) else None


def _spent_cap(trip: Trip) -> CapUse | None:
    """The cap beyond the session that caused this trip by being spent."""
    event, setting = trip.event, _named(trip.event, "limit") or ""
    if event.reason != "budget" or setting not in LIMITS:
        return None
    scope, period = LIMITS[setting]
    spent, cap = Decimal(event.evidence["spent_usd"]), Decimal(event.evidence["max_usd"])
    owner_id = event.customer_id if scope.name == "customer" else _named(event, "key_id")
    if spent < cap or (scope.is_one_of_many and owner_id is None):
        return None
    return CapUse(trip.app_uid, setting, owner_id, period.began(event.at), spent, cap)

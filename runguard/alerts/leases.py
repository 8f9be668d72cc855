"""How a server takes an alert from the queue, and records its attempt.

A server leases a whole channel, not one delivery. So each channel has one send in flight across all servers,
and a pause after each send keeps it under the receiver's rate limit. Writers lock the channel before its deliveries.
"""

import secrets
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from msgspec import Struct
from sqlalchemy import (
    ColumnElement,
    Connection,
    case,
    func,
    literal,
    select,
    true,
    update,
)

from runguard.accounts.tables import apps
from runguard.alerts.deliveries import IS_PENDING, IS_TEST, Notification, Status
from runguard.alerts.tables import alerted_events, channels, deliveries, notifications
from runguard.common.times import utc
from runguard.keyring import Sealed

_DEAD_AFTER = timedelta(hours=1)  # of nothing but failures
_THROTTLED_FOR_LONG = timedelta(minutes=5)


class PendingChannel(NamedTuple):
    """A channel with pending deliveries."""

    channel_id: str
    kind: str
    key_id: str
    ready_at: datetime


class Claim(Struct):
    """The right to send one delivery until the lease ends."""

    lease: str
    channel_id: str
    kind: str
    sealed: Sealed
    app_id: str | None  # none if the alert is about the whole account
    delivery_id: str
    attempt: int  # from 1
    created_at: datetime
    event: dict[str, Any] | None
    notification: Notification | None = None
    resent_at: datetime | None = None

    @property
    def is_test(self) -> bool:
        return self.event is None and self.notification is None


class AttemptOutcome(Struct):
    status: Status
    free_at: float  # when the channel may send again
    retry_at: float | None = None
    status_code: int | None = None
    detail: str | None = None
    disables: bool = False
    is_hopeless: bool = False  # the channel will not work until someone mends it
    is_throttled: bool = False  # the receiver only asked to slow down


def waiting_channels(connection: Connection) -> list[PendingChannel]:
    due = (
        select(deliveries.c.channel_id, func.min(deliveries.c.next_attempt_at).label("at"))
        .where(IS_PENDING)
        .group_by(deliveries.c.channel_id)
        .subquery()
    )
    query = select(channels.c.id, channels.c.kind, channels.c.key_id, channels.c.free_at, due.c.at).join(
        due, due.c.channel_id == channels.c.id
    )
    return [
        PendingChannel(row.id, row.kind, row.key_id, max(row.free_at, row.at))
        for row in connection.execute(query)
    ]


def claim_delivery(
    connection: Connection, channel_id: str, key_ids: list[str], now: float, lease_seconds: float
) -> Claim | None:
    """None if the channel is leased, pausing or sealed with another key, or has nothing that is due."""
    is_free = (channels.c.id == channel_id, channels.c.free_at <= utc(now), channels.c.key_id.in_(key_ids))
    channel = connection.execute(select(channels).where(*is_free).with_for_update(key_share=True)).first()
    if channel is None:
        return None
    due = (
        select(deliveries)
        .where(deliveries.c.channel_id == channel_id, IS_PENDING, deliveries.c.next_attempt_at <= utc(now))
        .order_by(deliveries.c.next_attempt_at)
        .limit(1)
    )
    # Someone is waiting for a test, so it goes first. A backlog that was resent must not hold up news.
    delivery = (
        connection.execute(due.where(IS_TEST)).first()
        or connection.execute(due.where(deliveries.c.resent_at.is_(None))).first()
        or connection.execute(due).first()
    )
    if delivery is None:
        return None
    # An alert may be pruned or erased at any moment. The lease is taken last, so that the next need not wait for it.
    trip = select(alerted_events).where(alerted_events.c.id == delivery.event_id)
    event = connection.execute(trip).mappings().first()
    if event is None and delivery.event_id is not None:
        return None
    notification = None
    if delivery.notification_id is not None:
        # Locked, so that a summary is not read while it grows. It stops growing with this attempt.
        found = select(*(notifications.c[name] for name in Notification.__struct_fields__))
        found = found.where(notifications.c.id == delivery.notification_id).with_for_update(key_share=True)
        if (row := connection.execute(found).first()) is None:
            return None
        notification = Notification(*row)
    lease, attempt = secrets.token_hex(8), delivery.attempts + 1
    attempted = update(deliveries).where(deliveries.c.id == delivery.id)
    if not connection.execute(attempted.values(attempts=attempt, last_attempt_at=utc(now))).rowcount:
        return None
    connection.execute(
        update(channels)
        .where(channels.c.id == channel_id)
        .values(lease=lease, free_at=utc(now + lease_seconds))
    )
    return Claim(
        lease,
        channel_id,
        channel.kind,
        Sealed(channel.key_id, channel.sealed),
        connection.scalar(select(apps.c.app_id).where(apps.c.uid == delivery.app_uid)),
        delivery.id,
        attempt,
        delivery.created_at,
        None if event is None else dict(event),
        notification,
        delivery.resent_at,
    )


def record_outcome(connection: Connection, claim: Claim, outcome: AttemptOutcome, now: float) -> None:
    """Ends the lease. If it has passed to another server, only a success is still worth recording."""
    change: dict[str, Any] = {"lease": None, "free_at": utc(outcome.free_at)} | _health_after(
        outcome, utc(now)
    )
    if outcome.disables or outcome.status == "delivered":
        change["disabled_at"] = utc(now) if outcome.disables else None
    leased = update(channels).where(channels.c.id == claim.channel_id, channels.c.lease == claim.lease)
    if not connection.execute(leased.values(change)).rowcount and outcome.status != "delivered":
        return
    connection.execute(
        update(deliveries)
        .where(deliveries.c.id == claim.delivery_id, deliveries.c.status != "delivered")
        .values(
            status=outcome.status,
            next_attempt_at=None if outcome.retry_at is None else utc(outcome.retry_at),
            status_code=outcome.status_code,
            detail=outcome.detail,
        )
    )
    if outcome.disables:
        connection.execute(
            update(deliveries)
            .where(deliveries.c.channel_id == claim.channel_id, IS_PENDING)
            .values(
                status="failed", next_attempt_at=None, detail="The channel was disabled before this was sent."
            )
        )


def _health_after(outcome: AttemptOutcome, now: datetime) -> dict[str, Any]:
    """New values for the channel's columns."""
    if outcome.status == "delivered":
        return {"failing_since": None, "failure": None, "dead_since": None}
    since, failure, dead_since = channels.c.failing_since, channels.c.failure, channels.c.dead_since
    moment = literal(now, since.type)
    is_news: ColumnElement[bool] = true()
    if outcome.is_throttled and not outcome.is_hopeless:  # rate limits are routine, until they last
        is_news = failure.is_not(None) | (since <= now - _THROTTLED_FOR_LONG)
    dies = true() if outcome.is_hopeless else since <= now - _DEAD_AFTER
    return {
        "failing_since": func.coalesce(since, moment),
        "failure": case((is_news, outcome.detail)),
        "dead_since": func.coalesce(dead_since, case((dies, moment))),
    }

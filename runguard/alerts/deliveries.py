"""The queue of alerts, and the record of what became of each. Writers lock a channel before its deliveries."""

import secrets
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from sqlalchemy import (
    Connection,
    Row,
    and_,
    case,
    delete,
    func,
    insert,
    select,
    update,
)

from runguard.accounts.tables import apps
from runguard.alerts.channel_queries import end_of_pause, lock_channel
from runguard.alerts.owners import Owner, is_seen_by, uid_of
from runguard.alerts.tables import cap_marks, channels, deliveries, folded_trips, notifications, storms
from runguard.common.times import utc
from runguard.db.paging import Page, Paging, cut_page

Status = Literal["pending", "delivered", "failed"]
AlertType = Literal[
    "trip.created", "trip.summary", "cap.warning", "cap.spent", "cap.summary", "spend.spike", "channel.test"
]

RETENTION = timedelta(days=30)
_LONGEST_DELAY = timedelta(days=7)
IS_PENDING = deliveries.c.next_attempt_at.is_not(None)
IS_TEST = and_(deliveries.c.event_id.is_(None), deliveries.c.notification_id.is_(None))
_CAN_BE_RESENT = and_(deliveries.c.status == "failed", ~IS_TEST)
_OF_NOTIFICATION = notifications.c.id == deliveries.c.notification_id
_TYPE = func.coalesce(notifications.c.type, case((IS_TEST, "channel.test"), else_="trip.created"))


class Notification(Struct):
    """News of a cap or a spike, or a summary."""

    id: str
    type: AlertType
    at: datetime
    incident_id: str
    data: dict[str, Any]


class Delivery(Struct):
    id: str
    channel_id: str
    kind: str
    name: str
    host: str
    event_id: str | None  # only for a trip's own alert
    status: Status
    attempts: int
    created_at: datetime
    last_attempt_at: datetime | None
    next_attempt_at: datetime | None
    status_code: int | None
    detail: str | None
    type: AlertType
    data: dict[str, Any] | None  # a notification's
    resent_at: datetime | None = None
    paused_until: datetime | None = None  # while it waits for a pause that the receiver asked for
    app_id: str | None = None  # none if it is about the whole account

    @property
    def may_retry(self) -> bool:
        """It has failed, for good or for now, or waits for a pause to end."""
        is_waiting = self.paused_until is not None or (self.attempts > 0 and self.detail is not None)
        return self.status == "failed" or (self.status == "pending" and is_waiting)


class QueuedTest(NamedTuple):
    delivery_id: str
    may_enable: bool  # it is new, and its channel is disabled


class DeliveryFilter(Paging):
    status: Status | None = None


def queue_test(connection: Connection, owner: Owner, channel_id: str, now: float) -> QueuedTest | None:
    """The channel's pending test, or a new one. None if the owner has no such channel."""
    if (found := lock_channel(connection, owner, channel_id)) is None:
        return None
    tests = select(deliveries.c.id).where(deliveries.c.channel_id == channel_id, IS_TEST)
    if (pending := connection.scalar(tests.where(IS_PENDING))) is not None:
        return QueuedTest(pending, may_enable=False)
    row = new_delivery(channel_id, uid_of(owner), now, due=now)
    connection.execute(insert(deliveries), row)
    return QueuedTest(row["id"], may_enable=found[0].disabled_at is not None)


def queue_again(
    connection: Connection, owner: Owner, channel_id: str, delivery_id: str | None, now: float
) -> int | None:
    """Make one alert due now, if it has failed or waits to be tried again. With None, all that have failed.

    Returns how many. Each keeps its id, so a receiver that had it after all can drop it. None if there is no such
    channel or delivery.
    """
    if lock_channel(connection, owner, channel_id) is None:
        return None
    wanted = _CAN_BE_RESENT
    if delivery_id is not None:
        named = {"channel_id": channel_id, "id": delivery_id}
        if not (found := find_deliveries(connection, owner, named, Paging(limit=1), now)[0]):
            return None
        if not (delivery := found[0][0]).may_retry:
            return 0
        if delivery.paused_until is not None:  # whoever asks for now overrules the receiver's pause
            connection.execute(update(channels).where(channels.c.id == channel_id).values(free_at=utc(now)))
        wanted = deliveries.c.id == delivery_id
    # Due since they were first queued, so that they go out in that order.
    again = {"status": "pending", "next_attempt_at": deliveries.c.created_at, "resent_at": utc(now)}
    statement = update(deliveries).where(deliveries.c.channel_id == channel_id, wanted)
    return connection.execute(statement.values(**again, status_code=None, detail=None)).rowcount


def count_failed(connection: Connection, owner: Owner) -> dict[str, int]:
    """The alerts that can be resent, by channel id."""
    query = select(channels.c.id, func.count()).select_from(deliveries.join(channels))
    query = query.where(is_seen_by(owner), _CAN_BE_RESENT).group_by(channels.c.id)
    return dict(connection.execute(query).all())


def find_deliveries(
    connection: Connection, owner: Owner, wanted: Mapping[str, str], paging: Paging, now: float
) -> Page[tuple[Delivery, str]]:
    """Newest first, each with the id of the key that opens its channel. `wanted` holds values of columns."""
    of_channel = channels.c["kind", "name", "host", "key_id", "lease", "free_at"]
    query = (
        select(deliveries, *of_channel, _TYPE.label("type"), notifications.c.data, apps.c.app_id)
        .select_from(deliveries.join(channels).outerjoin(notifications, _OF_NOTIFICATION))
        .outerjoin(apps, apps.c.uid == deliveries.c.app_uid)
        .where(is_seen_by(owner), *(deliveries.c[name] == value for name, value in wanted.items()))
    )
    rows = connection.execute(paging.narrow(query, deliveries.c.created_at, deliveries.c.id))
    found = [(_delivery(row, now), row.key_id) for row in rows]
    return cut_page(found, paging.limit, lambda last: (last[0].created_at, last[0].id))


def _delivery(row: Row[Any], now: float) -> Delivery:
    stored = row._asdict()
    delivery = Delivery(**{name: stored[name] for name in Delivery.__struct_fields__ if name in stored})
    if (due := delivery.next_attempt_at) is not None:
        delivery.next_attempt_at = max(due, delivery.resent_at or due)
        if (until := end_of_pause(row, now)) is not None and until >= due:
            delivery.next_attempt_at = delivery.paused_until = until
    return delivery


def folded_into(connection: Connection, event_id: str) -> str | None:
    """The id of the notification that stands for this trip."""
    found = select(folded_trips.c.notification_id).where(folded_trips.c.event_id == event_id)
    return connection.execute(found).scalar_one_or_none()


def prune_alerts(connection: Connection, now: float) -> None:
    """The deliveries of a trip or a notification are deleted with it."""
    cutoff = utc(now) - RETENTION
    connection.execute(delete(deliveries).where(IS_TEST, deliveries.c.created_at < cutoff))
    connection.execute(delete(notifications).where(notifications.c.at < cutoff))
    # These outlast their end, since a trip may be stored days late after an outage.
    for table in (storms, cap_marks):
        connection.execute(delete(table).where(table.c.ends_at < utc(now) - _LONGEST_DELAY))


def new_delivery(channel_id: str, app_uid: str | None, now: float, due: float) -> dict[str, Any]:
    return {
        "id": f"msg_{secrets.token_hex(16)}",
        "channel_id": channel_id,
        "app_uid": app_uid,
        "status": "pending",
        "attempts": 0,
        "created_at": utc(now),
        "next_attempt_at": utc(due),
    }

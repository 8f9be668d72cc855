"""Where an app's alerts are queued, for all of its working channels."""

import hashlib
import secrets
from collections.abc import Iterable
from typing import Any

import msgspec
from sqlalchemy import Connection, insert, select

from runguard.accounts.tables import apps
from runguard.alerts.deliveries import AlertType, new_delivery
from runguard.alerts.tables import channels, deliveries, notifications
from runguard.common.times import utc
from runguard.wire import TripEvent


class Outbox:
    def __init__(self, connection: Connection, app_uid: str, now: float) -> None:
        self.connection = connection
        self.app_uid = app_uid
        self.now = now
        self.channel_ids: list[str] = []
        self.queued = 0

    def key(self, *parts: object) -> str:
        """A short name for something of this app's, which holds no text of its users."""
        return hashlib.blake2b(msgspec.json.encode((self.app_uid, parts)), digest_size=16).hexdigest()

    def send_trip(self, event: TripEvent) -> None:
        # Due since the trip, so that a batch goes out in the order in which it happened.
        self._queue(min(event.at, self.now), event_id=event.id)

    def send(self, type: AlertType, data: dict[str, Any], due: float, incident_id: str | None = None) -> str:
        """Queue a new notification, and return its id."""
        notification_id = secrets.token_hex(16)
        self.connection.execute(
            insert(notifications).values(
                id=notification_id,
                app_uid=self.app_uid,
                type=type,
                at=utc(due),
                incident_id=incident_id or notification_id,
                data=data,
            )
        )
        self._queue(due, notification_id=notification_id)
        return notification_id

    def _queue(self, due: float, **subject: str) -> None:
        rows = [new_delivery(channel_id, self.now, due) | subject for channel_id in self.channel_ids]
        if rows:
            self.connection.execute(insert(deliveries), rows)
        self.queued += len(rows)


def lock_outboxes(connection: Connection, app_uids: Iterable[str], now: float) -> dict[str, Outbox]:
    """By uid, for the apps that have a working channel.

    Until the transaction ends, no other server queues an alert for these apps, and their channels stay.
    """
    if not (wanted := set(app_uids)):
        return {}
    working = select(channels.c.app_uid, channels.c.id).where(channels.c.disabled_at.is_(None))
    alerted = select(apps.c.uid).where(
        apps.c.uid.in_(wanted), working.where(channels.c.app_uid == apps.c.uid).exists()
    )
    # In one order, so that two servers cannot deadlock.
    locked = connection.scalars(alerted.order_by(apps.c.uid).with_for_update(key_share=True)).all()
    outboxes: dict[str, Outbox] = {}
    kept = working.where(channels.c.app_uid.in_(locked)).with_for_update(read=True, key_share=True)
    for app_uid, channel_id in connection.execute(kept):
        outboxes.setdefault(app_uid, Outbox(connection, app_uid, now)).channel_ids.append(channel_id)
    return outboxes

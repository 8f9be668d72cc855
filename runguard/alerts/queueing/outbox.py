"""Where the alerts of an app or an account are queued, for all the working channels that hear them."""

import hashlib
import secrets
from collections.abc import Iterable
from typing import Any

import msgspec
from sqlalchemy import Connection, insert, select

from runguard.accounts.tables import accounts, apps
from runguard.alerts.deliveries import AlertType, new_delivery
from runguard.alerts.tables import channels, deliveries, notifications
from runguard.common.times import utc
from runguard.wire import TripEvent

_WORKING = select(channels.c.id).where(channels.c.disabled_at.is_(None))


class Outbox:
    def __init__(self, connection: Connection, owner: str | int, now: float) -> None:
        """`owner` is an app's uid or an account's id."""
        self.connection = connection
        self.app_uid = owner if isinstance(owner, str) else None
        self._owner = owner
        self.now = now
        self.channel_ids: list[str] = []
        self.queued = 0

    def key(self, *parts: object) -> str:
        """A short name for something of its owner's, which holds no text of its users."""
        return hashlib.blake2b(msgspec.json.encode((self._owner, parts)), digest_size=16).hexdigest()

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
        rows = [
            new_delivery(channel_id, self.app_uid, self.now, due) | subject for channel_id in self.channel_ids
        ]
        if rows:
            self.connection.execute(insert(deliveries), rows)
        self.queued += len(rows)


def lock_outboxes(connection: Connection, app_uids: Iterable[str], now: float) -> dict[str, Outbox]:
    """By uid, for the apps that have a working channel, of their own or of their account's.

    Until the transaction ends, no other server queues an alert for these apps, and their channels stay.
    """
    if not (wanted := set(app_uids)):
        return {}
    hears = (channels.c.app_uid == apps.c.uid) | (channels.c.account_id == apps.c.account_id)
    alerted = select(apps.c.uid).where(apps.c.uid.in_(wanted), _WORKING.where(hears).exists())
    # In one order, so that two servers cannot deadlock.
    locked = connection.scalars(alerted.order_by(apps.c.uid).with_for_update(key_share=True)).all()
    outboxes: dict[str, Outbox] = {}
    kept = _WORKING.add_columns(apps.c.uid).join(apps, hears).where(apps.c.uid.in_(locked))
    for channel_id, app_uid in connection.execute(
        kept.with_for_update(read=True, key_share=True, of=channels)
    ):
        outboxes.setdefault(app_uid, Outbox(connection, app_uid, now)).channel_ids.append(channel_id)
    return outboxes


def lock_account_outboxes(
    connection: Connection, account_ids: Iterable[int], now: float
) -> dict[int, Outbox]:
    """As `lock_outboxes`, for alerts about a whole account, which go to its own channels alone.

    A transaction that needs both calls this one first.
    """
    if not (wanted := set(account_ids)):
        return {}
    owned = _WORKING.where(channels.c.account_id == accounts.c.id)
    alerted = select(accounts.c.id).where(accounts.c.id.in_(wanted), owned.exists())
    locked = connection.scalars(alerted.order_by(accounts.c.id).with_for_update(key_share=True)).all()
    outboxes: dict[int, Outbox] = {}
    kept = _WORKING.add_columns(channels.c.account_id).where(channels.c.account_id.in_(locked))
    for channel_id, account_id in connection.execute(kept.with_for_update(read=True, key_share=True)):
        outboxes.setdefault(account_id, Outbox(connection, account_id, now)).channel_ids.append(channel_id)
    return outboxes

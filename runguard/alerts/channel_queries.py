"""Alert channels. Their URLs and secrets arrive here already encrypted."""

import secrets
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any, Literal

from msgspec import Struct
from sqlalchemy import Connection, Row, delete, func, insert, select

from runguard.accounts.tables import apps
from runguard.alerts.tables import channels
from runguard.common.times import utc
from runguard.keyring import Sealed

MAX_CHANNELS = 20
_USUAL_PAUSE = timedelta(seconds=1)  # the longest that follows a send unless the receiver asks for more

UNKNOWN_KEY_MESSAGE = (
    "This server lacks the secret key that the channel was encrypted with, so its alerts wait for a server that "
    "has it. Set the same RUNGUARD_SECRET_KEY on every server, or create the channel again."
)

Health = Literal["ok", "failing", "dead"]


class Channel(Struct):
    id: str
    kind: str
    name: str
    host: str
    created_at: datetime
    disabled_at: datetime | None = None
    problem: str | None = None
    health: Health = "ok"  # as far as the attempts show; a server's settings can make it worse
    failing_since: datetime | None = None
    paused_until: datetime | None = None


def create_channel(
    connection: Connection, app_uid: str, kind: str, name: str, host: str, sealed: Sealed, now: float
) -> Channel | None:
    """None if the app has all the channels that it may have."""
    connection.execute(select(apps.c.uid).where(apps.c.uid == app_uid).with_for_update(key_share=True))
    count = select(func.count()).select_from(channels).where(channels.c.app_uid == app_uid)
    if connection.execute(count).scalar_one() >= MAX_CHANNELS:
        return None
    channel = Channel(secrets.token_hex(8), kind, name, host, utc(now))
    connection.execute(
        insert(channels).values(
            id=channel.id,
            app_uid=app_uid,
            kind=kind,
            name=name,
            host=host,
            key_id=sealed.key_id,
            sealed=sealed.token,
            created_at=channel.created_at,
            free_at=utc(0),
        )
    )
    return channel


def list_channels(
    connection: Connection, app_uid: str, now: float | None = None
) -> list[tuple[Channel, str]]:
    """Each with the id of the key that opens it. Pauses are told only if `now` is given."""
    return channels_of_apps(connection, [app_uid], now).get(app_uid, [])


def channels_of_apps(
    connection: Connection, app_uids: Collection[str], now: float | None
) -> dict[str, list[tuple[Channel, str]]]:
    """As `list_channels`, by the app's uid."""
    query = select(channels).where(channels.c.app_uid.in_(app_uids))
    found: dict[str, list[tuple[Channel, str]]] = {}
    for row in connection.execute(query.order_by(channels.c.created_at, channels.c.id)):
        health: Health = "dead" if row.dead_since else "failing" if row.failure else "ok"
        channel = Channel(
            *(row.id, row.kind, row.name, row.host, row.created_at, row.disabled_at),
            *(row.failure, health, row.failing_since, None if now is None else end_of_pause(row, now)),
        )
        found.setdefault(row.app_uid, []).append((channel, row.key_id))
    return found


def end_of_pause(row: Row[Any], now: float) -> datetime | None:
    """Of a pause that the receiver asked for. The row has a channel's `lease` and `free_at`."""
    free_at: datetime = row.free_at
    return free_at if row.lease is None and free_at > utc(now) + _USUAL_PAUSE else None


def delete_channel(connection: Connection, app_uid: str, channel_id: str) -> Channel | None:
    """Its deliveries go with it. None if the app has no such channel."""
    owned = delete(channels).where(channels.c.app_uid == app_uid, channels.c.id == channel_id)
    row = connection.execute(owned.returning(channels)).first()
    return None if row is None else Channel(row.id, row.kind, row.name, row.host, row.created_at)

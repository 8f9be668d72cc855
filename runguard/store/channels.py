"""Alert channels. Their URLs and secrets arrive here already encrypted."""

import secrets
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, delete, func, insert, select, update

from runguard.lib.times import utc
from runguard.store.alert_tables import channels
from runguard.store.tables import apps

MAX_CHANNELS = 20


class Sealed(NamedTuple):
    key_id: str
    token: str


class Channel(Struct):
    id: str
    kind: str
    name: str
    host: str
    created_at: datetime
    disabled_at: datetime | None = None
    problem: str | None = None  # not stored: it depends on the server's settings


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


def list_channels(connection: Connection, app_uid: str) -> list[tuple[Channel, str]]:
    """Each with the id of the key that opens it."""
    query = (
        select(channels).where(channels.c.app_uid == app_uid).order_by(channels.c.created_at, channels.c.id)
    )
    return [
        (Channel(row.id, row.kind, row.name, row.host, row.created_at, row.disabled_at), row.key_id)
        for row in connection.execute(query)
    ]


def delete_channel(connection: Connection, app_uid: str, channel_id: str) -> bool:
    """Its deliveries go with it."""
    owned = delete(channels).where(channels.c.app_uid == app_uid, channels.c.id == channel_id)
    return connection.execute(owned).rowcount > 0


def sealed_with(connection: Connection, key_ids: list[str]) -> dict[str, Sealed]:
    """By channel id."""
    query = select(channels.c.id, channels.c.key_id, channels.c.sealed).where(channels.c.key_id.in_(key_ids))
    return {row.id: Sealed(row.key_id, row.sealed) for row in connection.execute(query)}


def replace_sealed(connection: Connection, channel_id: str, sealed: Sealed) -> None:
    connection.execute(
        update(channels).where(channels.c.id == channel_id).values(key_id=sealed.key_id, sealed=sealed.token)
    )

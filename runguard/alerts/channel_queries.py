"""Alert channels. Their URLs and secrets arrive here already encrypted."""

import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, Literal

from msgspec import Struct
from sqlalchemy import Connection, Row, delete, func, insert, select, update

from runguard.accounts.tables import accounts, apps
from runguard.alerts.owners import Owner, OwningApp, is_heard_by, is_owned_by, uid_of
from runguard.alerts.tables import channels
from runguard.common.times import utc
from runguard.keyring import Sealed

MAX_CHANNELS = 20  # of one owner
_IN_ORDER = (channels.c.app_uid.is_(None), channels.c.created_at, channels.c.id)
_USUAL_PAUSE = timedelta(seconds=1)  # the longest that follows a send unless the receiver asks for more

UNKNOWN_KEY_MESSAGE = (
    "This server lacks the secret key that the channel was encrypted with, so its alerts wait for a server that "
    "has it. Set the same RUNGUARD_SECRET_KEY on every server, or create the channel again."
)
DAMAGED_MESSAGE = "The channel's stored secret is damaged. Create the channel again."

Health = Literal["ok", "failing", "dead"]
OwnerKind = Literal["app", "account"]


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
    owner: OwnerKind = "app"
    old_secret_expires_at: datetime | None = None  # while a rotation lasts


SealedChannel = tuple[Channel, Sealed]


def create_channel(
    connection: Connection, owner: Owner, kind: str, name: str, host: str, sealed: Sealed, now: float
) -> Channel | None:
    """None if the owner has all the channels that it may have."""
    app_uid = uid_of(owner)
    own_row = accounts.c.id == owner.account_id if app_uid is None else apps.c.uid == app_uid
    connection.execute(select(own_row.left).where(own_row).with_for_update(key_share=True))
    count = select(func.count()).select_from(channels).where(is_owned_by(owner))
    if connection.execute(count).scalar_one() >= MAX_CHANNELS:
        return None
    created = insert(channels).values(
        id=secrets.token_hex(8),
        app_uid=app_uid,
        account_id=owner.account_id if app_uid is None else None,
        kind=kind,
        name=name,
        host=host,
        key_id=sealed.key_id,
        sealed=sealed.token,
        created_at=utc(now),
        free_at=utc(0),
    )
    return _channel(connection.execute(created.returning(channels)).one())


def list_channels(connection: Connection, owner: Owner, now: float | None = None) -> list[SealedChannel]:
    """Its own, then those that it inherits. Pauses are told only if `now` is given."""
    query = select(channels).where(is_heard_by(owner)).order_by(*_IN_ORDER)
    return [(_channel(row, now), Sealed(row.key_id, row.sealed)) for row in connection.execute(query)]


def channels_of_apps(
    connection: Connection, owners: Sequence[OwningApp], now: float
) -> dict[str | None, list[SealedChannel]]:
    """For apps of one account, by the app's uid. The account's channels are under None."""
    is_inherited = channels.c.account_id.in_({app.account_id for app in owners})
    query = select(channels).where(channels.c.app_uid.in_([app.uid for app in owners]) | is_inherited)
    found: dict[str | None, list[SealedChannel]] = {}
    for row in connection.execute(query.order_by(*_IN_ORDER)):
        found.setdefault(row.app_uid, []).append((_channel(row, now), Sealed(row.key_id, row.sealed)))
    return found


def end_of_pause(row: Row[Any], now: float) -> datetime | None:
    """Of a pause that the receiver asked for. The row has a channel's `lease` and `free_at`."""
    free_at: datetime = row.free_at
    return free_at if row.lease is None and free_at > utc(now) + _USUAL_PAUSE else None


def lock_channel(connection: Connection, owner: Owner, channel_id: str) -> SealedChannel | None:
    """None if the owner has no such channel."""
    owned = select(channels).where(is_owned_by(owner), channels.c.id == channel_id)
    row = connection.execute(owned.with_for_update(key_share=True)).first()
    return None if row is None else (_channel(row), Sealed(row.key_id, row.sealed))


def replace_sealed(connection: Connection, channel_id: str, sealed: Sealed) -> None:
    changed = update(channels).where(channels.c.id == channel_id)
    connection.execute(changed.values(key_id=sealed.key_id, sealed=sealed.token))


def redirect_channel(connection: Connection, channel_id: str, host: str, sealed: Sealed) -> None:
    """The old receiver's failures say nothing of the new one."""
    healthy = dict.fromkeys(("disabled_at", "failing_since", "failure", "dead_since"))
    changed = update(channels).where(channels.c.id == channel_id)
    connection.execute(changed.values(host=host, key_id=sealed.key_id, sealed=sealed.token, **healthy))


def delete_channel(connection: Connection, owner: Owner, channel_id: str) -> Channel | None:
    """Its deliveries go with it. None if the owner has no such channel."""
    owned = delete(channels).where(is_owned_by(owner), channels.c.id == channel_id)
    row = connection.execute(owned.returning(channels)).first()
    return None if row is None else _channel(row)


def _channel(row: Row[Any], now: float | None = None) -> Channel:
    health: Health = "dead" if row.dead_since else "failing" if row.failure else "ok"
    return Channel(
        *(row.id, row.kind, row.name, row.host, row.created_at, row.disabled_at),
        *(row.failure, health, row.failing_since, None if now is None else end_of_pause(row, now)),
        owner="account" if row.app_uid is None else "app",
    )

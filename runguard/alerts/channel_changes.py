"""Changes to alert channels, each written to the audit log in the same transaction.

With no actor, nothing is logged.
"""

from collections.abc import Callable

from sqlalchemy import Connection

from runguard.accounts.audit import Actor, Target, record
from runguard.alerts import channel_queries as channels
from runguard.alerts import deliveries
from runguard.alerts.channel_queries import Channel, SealedChannel
from runguard.alerts.owners import Owner, app_of
from runguard.common.masking.redact import mask
from runguard.keyring import Sealed


def create_channel(
    connection: Connection,
    actor: Actor | None,
    owner: Owner,
    kind: str,
    name: str,
    host: str,
    sealed: Sealed,
    now: float,
) -> Channel | None:
    """None if the owner has all the channels that it may have."""
    channel = channels.create_channel(connection, owner, kind, name, host, sealed, now)
    if channel and actor:
        record(connection, actor, "channel.created", _target(owner, channel.id), after=_describe(channel))
    return channel


def redirect_channel(
    connection: Connection, actor: Actor, owner: Owner, channel: Channel, host: str, sealed: Sealed
) -> None:
    """Give it another URL or routing key. It keeps its deliveries, and those that wait go to the new receiver."""
    channels.redirect_channel(connection, channel.id, host, sealed)
    record(connection, actor, "channel.changed", _target(owner, channel.id), after=_describe(channel))


def delete_channel(connection: Connection, actor: Actor | None, owner: Owner, channel_id: str) -> bool:
    channel = channels.delete_channel(connection, owner, channel_id)
    if channel and actor:
        record(connection, actor, "channel.removed", _target(owner, channel_id), before=_describe(channel))
    return channel is not None


def resend(
    connection: Connection, actor: Actor, owner: Owner, channel_id: str, delivery_id: str | None
) -> int | None:
    """See `deliveries.queue_again`."""
    if count := deliveries.queue_again(connection, owner, channel_id, delivery_id, actor.at):
        after = {"alerts": count} | ({} if delivery_id is None else {"delivery_id": delivery_id})
        record(connection, actor, "channel.resent", _target(owner, channel_id), after=after)
    return count


def rotate_secret(
    connection: Connection,
    actor: Actor,
    owner: Owner,
    channel_id: str,
    overlap_hours: float,
    rotate: Callable[[Channel, Sealed], Sealed],
) -> SealedChannel | None:
    """`rotate` runs under the channel's lock, so that no rotation is lost. None if there is no such channel."""
    if (found := channels.lock_channel(connection, owner, channel_id)) is None:
        return None
    sealed = rotate(*found)
    channels.replace_sealed(connection, channel_id, sealed)
    after = {"overlap_hours": overlap_hours}
    record(connection, actor, "channel.rotated", _target(owner, channel_id), after=after)
    return found[0], sealed


def note_enabled_by_test(connection: Connection, actor: Actor, owner: Owner, channel_id: str) -> None:
    target = _target(owner, channel_id)
    record(connection, actor, "channel.tested", target, {"disabled": True}, {"disabled": False})


def _target(owner: Owner, channel_id: str) -> Target:
    return Target(app_of(owner), "channel", channel_id)


def _describe(channel: Channel) -> dict[str, str]:
    return {"kind": channel.kind, "name": mask(channel.name)}

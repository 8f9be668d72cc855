"""Changes to alert channels, each written to the audit log in the same transaction.

With no actor, nothing is logged.
"""

from sqlalchemy import Connection

from runguard.accounts.audit import Actor, Target, record
from runguard.accounts.reach import AppNames
from runguard.alerts import channel_queries as channels
from runguard.alerts import deliveries
from runguard.alerts.channel_queries import Channel
from runguard.common.masking.redact import mask
from runguard.keyring import Sealed


def create_channel(
    connection: Connection,
    actor: Actor | None,
    app: AppNames,
    kind: str,
    name: str,
    host: str,
    sealed: Sealed,
    now: float,
) -> Channel | None:
    """None if the app has all the channels that it may have."""
    channel = channels.create_channel(connection, app.uid, kind, name, host, sealed, now)
    if channel and actor:
        record(connection, actor, "channel.created", _target(app, channel.id), after=_describe(channel))
    return channel


def delete_channel(connection: Connection, actor: Actor | None, app: AppNames, channel_id: str) -> bool:
    channel = channels.delete_channel(connection, app.uid, channel_id)
    if channel and actor:
        record(connection, actor, "channel.removed", _target(app, channel_id), before=_describe(channel))
    return channel is not None


def resend(
    connection: Connection, actor: Actor, app: AppNames, channel_id: str, delivery_id: str | None
) -> int | None:
    """See `deliveries.queue_again`."""
    if count := deliveries.queue_again(connection, app.uid, channel_id, delivery_id, actor.at):
        after = {"alerts": count} | ({} if delivery_id is None else {"delivery_id": delivery_id})
        record(connection, actor, "channel.resent", _target(app, channel_id), after=after)
    return count


def note_enabled_by_test(connection: Connection, actor: Actor, app: AppNames, channel_id: str) -> None:
    target = _target(app, channel_id)
    record(connection, actor, "channel.tested", target, {"disabled": True}, {"disabled": False})


def _target(app: AppNames, channel_id: str) -> Target:
    return Target(app, "channel", channel_id)


def _describe(channel: Channel) -> dict[str, str]:
    return {"kind": channel.kind, "name": mask(channel.name)}

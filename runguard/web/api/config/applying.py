"""The one transaction that applies a document."""

from collections.abc import Collection
from typing import Any

from runguard.accounts import changes, queries
from runguard.accounts.audit import Actor
from runguard.accounts.policy_changes import account_policy, policy_tag
from runguard.accounts.provider_keys import stored_provider_keys
from runguard.alerts.owners import Account
from runguard.db.database import Connection
from runguard.services import Services
from runguard.web.api.config.channels import ChannelWriter, own_channels
from runguard.web.api.config.parts import Part
from runguard.web.api.config.plan import Change, Mistakes, Plan
from runguard.web.api.config.policies import PolicyWriter
from runguard.web.api.config.provider_keys import ProviderKeyWriter
from runguard.web.errors import ApiError

_STALE = (
    "If-Match: someone has changed these settings since the dry run, so nothing was changed. "
    "Do a new dry run, and check that the file does not undo their work."
)


class RolledBack(Exception):
    """Ends the transaction of a dry run, or of a document with mistakes."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan


def apply_parts(
    connection: Connection,
    services: Services,
    actor: Actor,
    parts: list[Part],
    mistakes: Mistakes,
    tags: Collection[str] | None,
    is_dry: bool,
) -> Plan:
    """Adds to `mistakes`. Raises RolledBack, and ApiError if the tag of what is stored is not among `tags`."""
    queries.mark_changed(connection)  # takes the lock
    for part in parts:
        part.app = queries.find_app(connection, actor.account_id, part.app_id) if part.app_id else None
    plan = Plan(policy_tag({part.title: _stored(connection, actor.account_id, part) for part in parts}))
    if tags is not None and plan.etag not in tags:
        raise ApiError(412, "precondition_failed", _STALE)
    for part in parts:
        if part.app_id and part.app is None:
            changes.create_app(connection, actor, part.app_id)
            part.app = queries.find_app(connection, actor.account_id, part.app_id)
            plan.changes.append(Change(part.app_id, part.path, "new app", "add"))
    PolicyWriter(connection, services.keyring, actor, plan, mistakes).write(parts)
    for part in parts:
        if "channels" in part.sent:
            ChannelWriter(connection, services.keyring, actor, plan, mistakes, part).write()
        if "provider_keys" in part.sent:
            ProviderKeyWriter(connection, services, actor, plan, mistakes, part).write()
    plan.changes.sort(key=lambda change: change.app_id or "")
    if is_dry or mistakes:
        raise RolledBack(plan)
    return plan


def _stored(connection: Connection, account_id: int, part: Part) -> dict[str, Any] | None:
    """What the part would overwrite. Its secrets are encrypted, so a hash of it lets nobody test a guess."""
    if part.app_id and part.app is None:
        return None
    stored: dict[str, Any] = {}
    if "policy" in part.sent:
        stored["policy"] = part.app.policy if part.app else account_policy(connection, account_id)
    if "channels" in part.sent:
        channels = own_channels(connection, part.app or Account(account_id))
        stored["channels"] = [sealed.token for _, sealed in channels]
    if "provider_keys" in part.sent:
        stored["provider_keys"] = [
            row.sealed for row in stored_provider_keys(connection, account_id).values()
        ]
    return stored

"""Changes to the policy of an app, or with no app, of the actor's account.

Each reads, checks and writes under one lock, so that no change is lost and no two add up to a conflict.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from typing import Any

from sqlalchemy import Connection, select, update

from runguard.accounts import queries
from runguard.accounts.audit import Actor, Kind, Target, record
from runguard.accounts.inheritance import app_policy, inherit
from runguard.accounts.policy_urls import hide_urls
from runguard.accounts.reach import AppNames
from runguard.accounts.tables import accounts, apps
from runguard.db.database import StaleError
from runguard.keyring import Keyring
from runguard.policy import Policy, PolicyError
from runguard.routing import keep_routing

Document = dict[str, Any]
# Makes the new policy from the stored one. Routing changes only where the result names it.
Edit = Callable[[Document], Document]


def policy_tag(stored: Mapping[str, Any]) -> str:
    """Changes whenever the policy does. Its URLs are placeholders, so the hash gives no secret away."""
    return hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()[:32]


def target_kind(app: AppNames | None) -> Kind:
    return "app" if app else "account"


def account_policy(connection: Connection, account_id: int) -> Document:
    return dict(connection.execute(select(accounts.c.policy).where(accounts.c.id == account_id)).scalar_one())


def change_policy(
    connection: Connection,
    keyring: Keyring,
    actor: Actor,
    app: AppNames | None,
    edit: Edit,
    tags: Collection[str] | None = None,
    action: str = "policy.changed",
) -> Document:
    """The policy as it is stored. Raises PolicyError, and StaleError if its tag is not among `tags`."""
    queries.mark_changed(connection)
    is_account = accounts.c.id == actor.account_id
    of_account = account_policy(connection, actor.account_id)
    before = connection.scalar(select(apps.c.policy).where(apps.c.uid == app.uid)) if app else of_account
    if before is None:  # the app is gone
        return {}
    if tags is not None and policy_tag(before) not in tags:
        raise StaleError
    after = hide_urls(connection, keyring, actor, app, keep_routing(before, edit(before)))
    if after == before:
        return dict(before)
    if app is None:
        _check_account(connection, actor.account_id, _usable(before), _usable(after))
        connection.execute(update(accounts).where(is_account).values(policy=after))
    else:
        account = _usable(of_account)
        app_policy(account, _usable(after)).refuse_new_conflicts(_in_force(account, _usable(before)))
        queries.save_policy(connection, app.uid, after)
    record(connection, actor, action, Target(app, target_kind(app)), before, after)
    return after


def merge_patch(target: Any, patch: Any) -> Any:
    """RFC 7396."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = merge_patch(merged.get(name), value)
    return merged


def _check_account(connection: Connection, account_id: int, before: Policy, after: Policy) -> None:
    after.refuse_new_conflicts(before)
    query = select(apps.c.app_id, apps.c.policy).where(apps.c.account_id == account_id).order_by("app_id")
    for app_id, stored in connection.execute(query).all():
        if stored:
            own = _usable(stored)
            try:
                app_policy(after, own).refuse_new_conflicts(_in_force(before, own))
            except PolicyError as error:
                problem = f"together with the policy of the app {app_id}, {error.problem}"
                raise PolicyError(error.field, problem) from None


def _in_force(account: Policy, own: Policy) -> Policy:
    return _usable(inherit(account.document, own.document))


def _usable(stored: Mapping[str, Any]) -> Policy:
    return Policy.from_stored(stored)[0]

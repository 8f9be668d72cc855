"""People who sign on through the identity provider: their name, their role and the account that they join."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from runguard.accounts.audit import Actor
from runguard.accounts.key_cache import Caller
from runguard.accounts.queries import ensure_account, hash_key, id_of_account, mark_changed
from runguard.accounts.reach import Reach
from runguard.accounts.tables import accounts
from runguard.common.roles import Role, highest
from runguard.settings import Settings

_LONGEST_NAME = 255
_GROUPS_SHOWN = 20


class SignOnError(Exception):
    """The message is for the visitor and the log, so it holds no secret, code or token."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Person(NamedTuple):
    account_id: int
    name: str
    role: Role


class SignedOn(Caller):
    """A caller that has no key."""

    __slots__ = ()

    @classmethod
    def of(cls, person: Person, account: str) -> Caller:
        return cls("", account, Reach(person.account_id), None, person.role, person.name)

    def acting_at(self, now: float) -> Actor:
        return Actor(self.reach.account_id, self.name, now)


def terms_of(settings: Settings) -> str:
    """A digest of the settings that give people their access. A login holds only while they stay the same."""
    terms = [settings.oidc_issuer, settings.oidc_client_id, settings.oidc_account, settings.oidc_groups_claim]
    return hash_key(json.dumps([*terms, settings.oidc_roles], sort_keys=True))


def name_in(claims: Mapping[str, Any]) -> str:
    # Anyone could have typed an address that the provider calls unverified. Some providers send "false" as text.
    email = None if str(claims.get("email_verified")).lower() == "false" else claims.get("email")
    names = (_printable(name) for name in (email, claims.get("preferred_username")) if isinstance(name, str))
    return next(filter(None, names), None) or _printable(str(claims["sub"]))


def role_in(claims: Mapping[str, Any], settings: Settings) -> Role:
    """The highest that the person's groups give. Raises SignOnError."""
    roles, claim = settings.oidc_roles or {}, settings.oidc_groups_claim
    sent = claims.get(claim)
    groups = [group for group in (sent if isinstance(sent, list) else [sent]) if isinstance(group, str)]
    # Letter case counts: where people can create groups, "Admins" may belong to someone else than "admins".
    if role := highest(roles[group] for group in groups if group in roles):
        return role
    if groups:
        more = f" and {len(groups) - _GROUPS_SHOWN} more" if len(groups) > _GROUPS_SHOWN else ""
        why = (
            f"none of your groups ({', '.join(map(_printable, groups[:_GROUPS_SHOWN]))}{more}) has a role here. "
            "Ask to join a group that has one, or to have one of yours added to RUNGUARD_OIDC_ROLES, "
            "where letter case counts."
        )
    else:
        why = (
            f"it named no groups in the claim “{claim}”, and roles come from groups. Ask to join a group that "
            "has a role here. If you are in one, the provider must be set to send that claim."
        )
    raise SignOnError(403, f"The identity provider knows you as {name_in(claims)}, but {why}")


def account_to_join(connection: Connection, name: str, now: float) -> int:
    """Only an empty database gets a new account, so that a mistyped name shows. Raises SignOnError."""
    if (account_id := id_of_account(connection, name)) is not None:
        return account_id
    if connection.execute(select(accounts.c.id).limit(1)).first() is not None:
        detail = (
            f"This server has no account “{name}”. Set RUNGUARD_OIDC_ACCOUNT to the one that people join."
        )
        raise SignOnError(503, detail)
    mark_changed(connection)
    return ensure_account(connection, name, now)


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text[:_LONGEST_NAME])).strip()

"""Who a channel belongs to: an app, or the account, whose channels every app inherits."""

from typing import NamedTuple, Protocol

from sqlalchemy import ColumnElement, true

from runguard.alerts.tables import channels, deliveries


class OwningApp(Protocol):
    account_id: int
    uid: str
    app_id: str


class Account(NamedTuple):
    account_id: int


Owner = OwningApp | Account


def app_of(owner: Owner) -> OwningApp | None:
    return None if isinstance(owner, Account) else owner


def uid_of(owner: Owner) -> str | None:
    return None if isinstance(owner, Account) else owner.uid


def is_owned_by(owner: Owner) -> ColumnElement[bool]:
    """The channels that it may change."""
    if isinstance(owner, Account):
        return channels.c.account_id == owner.account_id
    return channels.c.app_uid == owner.uid


def is_heard_by(owner: Owner) -> ColumnElement[bool]:
    """The channels that get its alerts."""
    return is_owned_by(owner) | is_owned_by(Account(owner.account_id))


def is_seen_by(owner: Owner) -> ColumnElement[bool]:
    """For deliveries joined to their channels. At an inherited channel, an app sees only its own."""
    is_about_it = true() if isinstance(owner, Account) else deliveries.c.app_uid == owner.uid
    return is_heard_by(owner) & is_about_it

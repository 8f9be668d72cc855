"""The URLs that a policy's placeholders stand for. They are encrypted, and kept as long as its history."""

import contextlib
from collections.abc import Mapping
from typing import Any

from cryptography.fernet import InvalidToken
from sqlalchemy import Connection, delete, insert, select, update

from runguard.accounts.audit import RETENTION, Actor
from runguard.accounts.key_cache import App
from runguard.accounts.reach import AppNames
from runguard.accounts.tables import account_policy_urls, policy_urls
from runguard.common.times import utc
from runguard.keyring import Keyring, NoKeyError, Sealed
from runguard.policy import PolicyError
from runguard.routing import is_placeholder, may_hold_secret, new_placeholder, replace_urls

_URLS_KEPT = 4096
_UNKNOWN_PLACEHOLDER = (
    "this placeholder stands for no URL that this policy has stored. Send it exactly as the policy shows it, "
    "or give the whole URL"
)


class SealedUrlError(Exception):
    """This server cannot decrypt the URL."""


class UrlOpener:
    """Remembers what it has opened, which also keeps a server relaying while others move to a newer key."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._opened: dict[tuple[str, str], str] = {}

    def open(self, app: App, shown: str) -> str:
        """The URL that the app's policy shows as `shown`. Raises SealedUrlError."""
        if (url := self._opened.get((app.uid, shown))) is None:
            url = open_url(self._keyring, app.sealed_url(shown)) if is_placeholder(shown) else shown
            if url is None:
                raise SealedUrlError
            if len(self._opened) >= _URLS_KEPT:
                self._opened.clear()
            self._opened[app.uid, shown] = url
        return url


def hide_urls(
    connection: Connection, keyring: Keyring, actor: Actor, app: AppNames | None, document: Mapping[str, Any]
) -> dict[str, Any]:
    """Store the URLs of the app's new policy, or the account's, and return it with placeholders. Raises PolicyError."""
    table = policy_urls if app else account_policy_urls
    owner, name = ("app_uid", app.uid) if app else ("account_id", actor.account_id)
    columns, is_own = table.c, table.c[owner] == name
    stored = {
        row.placeholder: Sealed(row.key_id, row.sealed)
        for row in connection.execute(select(table).where(is_own).order_by(columns.retired_at.is_(None)))
    }
    # A URL that is sent again keeps its placeholder, so that it is no change. One in use is last, and wins.
    placeholders = {open_url(keyring, sealed): placeholder for placeholder, sealed in stored.items()}
    used = set()

    def hide(field: str, url: str) -> str:
        if is_placeholder(url):
            if url not in stored:
                raise PolicyError(field, _UNKNOWN_PLACEHOLDER)
        elif may_hold_secret(url):
            if url not in placeholders:
                row = _sealed_row(keyring, field, url)
                connection.execute(insert(table).values(row | {owner: name}))
                placeholders[url] = row["placeholder"]
            url = placeholders[url]
        used.add(url)
        return url

    hidden = replace_urls(document, hide)
    own, is_used = update(table).where(is_own), columns.placeholder.in_(used)
    connection.execute(own.where(is_used).values(retired_at=None))
    connection.execute(own.where(~is_used, columns.retired_at.is_(None)).values(retired_at=utc(actor.at)))
    return hidden


def prune_urls(connection: Connection, now: float) -> None:
    """Delete those that no version in the history has any more."""
    for table in (policy_urls, account_policy_urls):
        connection.execute(delete(table).where(table.c.retired_at < utc(now) - RETENTION))


def _sealed_row(keyring: Keyring, field: str, url: str) -> dict[str, Any]:
    try:
        key_id, token = keyring.seal(url)
    except NoKeyError as error:
        raise PolicyError(field, str(error)) from None
    return {"placeholder": new_placeholder(url), "key_id": key_id, "sealed": token}


def open_url(keyring: Keyring, sealed: Sealed | None) -> str | None:
    if sealed is not None and sealed.key_id in keyring.key_ids():
        with contextlib.suppress(InvalidToken):
            return keyring.open(sealed, str)
    return None

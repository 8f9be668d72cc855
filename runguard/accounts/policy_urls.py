"""The URLs that a policy's placeholders stand for. They are encrypted, and kept as long as its history."""

import contextlib
from collections.abc import Mapping
from typing import Any

from cryptography.fernet import InvalidToken
from sqlalchemy import Connection, delete, insert, select, update

from runguard.accounts.audit import RETENTION
from runguard.accounts.queries import AppRow
from runguard.accounts.tables import policy_urls
from runguard.common.times import utc
from runguard.keyring import Keyring, NoKeyError, Sealed
from runguard.policy import PolicyError
from runguard.routing import is_placeholder, may_hold_secret, new_placeholder, replace_urls

_URLS_KEPT = 4096
_UNKNOWN_PLACEHOLDER = (
    "this placeholder stands for no URL that the app has stored. Send it exactly as the policy shows it, "
    "or give the whole URL"
)


class SealedUrlError(Exception):
    """This server cannot decrypt the URL."""


class UrlOpener:
    """Remembers what it has opened, which also keeps a server relaying while others move to a newer key."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._opened: dict[tuple[str, str], str] = {}

    def open(self, app: AppRow, shown: str) -> str:
        """The URL that the app's policy shows as `shown`. Raises SealedUrlError."""
        if (url := self._opened.get((app.uid, shown))) is None:
            url = _open(self._keyring, app.urls.get(shown)) if is_placeholder(shown) else shown
            if url is None:
                raise SealedUrlError
            if len(self._opened) >= _URLS_KEPT:
                self._opened.clear()
            self._opened[app.uid, shown] = url
        return url


def hide_urls(
    connection: Connection, keyring: Keyring, app_uid: str, document: Mapping[str, Any], now: float
) -> dict[str, Any]:
    """Store the URLs of the app's new policy, and return it with placeholders. Raises PolicyError."""
    columns, is_own = policy_urls.c, policy_urls.c.app_uid == app_uid
    stored = {
        row.placeholder: Sealed(row.key_id, row.sealed)
        for row in connection.execute(
            select(policy_urls).where(is_own).order_by(columns.retired_at.is_(None))
        )
    }
    # A URL that is sent again keeps its placeholder, so that it is no change. One in use is last, and wins.
    placeholders = {_open(keyring, sealed): placeholder for placeholder, sealed in stored.items()}
    used = set()

    def hide(field: str, url: str) -> str:
        if is_placeholder(url):
            if url not in stored:
                raise PolicyError(field, _UNKNOWN_PLACEHOLDER)
        elif may_hold_secret(url):
            if url not in placeholders:
                placeholders[url] = _store(connection, keyring, app_uid, field, url)
            url = placeholders[url]
        used.add(url)
        return url

    hidden = replace_urls(document, hide)
    own, is_used = update(policy_urls).where(is_own), columns.placeholder.in_(used)
    connection.execute(own.where(is_used).values(retired_at=None))
    connection.execute(own.where(~is_used, columns.retired_at.is_(None)).values(retired_at=utc(now)))
    return hidden


def prune_urls(connection: Connection, now: float) -> None:
    """Delete those that no version in the history has any more."""
    connection.execute(delete(policy_urls).where(policy_urls.c.retired_at < utc(now) - RETENTION))


def _store(connection: Connection, keyring: Keyring, app_uid: str, field: str, url: str) -> str:
    try:
        key_id, token = keyring.seal(url)
    except NoKeyError as error:
        raise PolicyError(field, str(error)) from None
    placeholder = new_placeholder(url)
    row = {"app_uid": app_uid, "placeholder": placeholder, "key_id": key_id, "sealed": token}
    connection.execute(insert(policy_urls).values(row))
    return placeholder


def _open(keyring: Keyring, sealed: Sealed | None) -> str | None:
    if sealed is not None and sealed.key_id in keyring.key_ids():
        with contextlib.suppress(InvalidToken):
            return keyring.open(sealed, str)
    return None

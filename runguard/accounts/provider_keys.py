"""The providers' keys that an account has stored. Each is encrypted together with the address that it is for."""

import contextlib
import re
from datetime import datetime
from functools import lru_cache

from cachetools import LRUCache
from cryptography.fernet import InvalidToken
from msgspec import Struct
from sqlalchemy import Connection, delete, insert, select
from yarl import URL

from runguard.accounts.audit import Actor, Target, record
from runguard.accounts.queries import ProviderKeyRow, mark_changed
from runguard.accounts.tables import provider_keys
from runguard.common.times import utc
from runguard.keyring import Keyring, Sealed

_KEYS_KEPT = 4096
_VERSION = re.compile(r"/v\d\w*$")


class ProviderKey(Struct, frozen=True):
    key: str
    url: str

    def __repr__(self) -> str:
        return "ProviderKey(…)"

    def is_for(self, url: str) -> bool:
        return _address(url) == _address(self.url)


@lru_cache(maxsize=256)
def _address(url: str) -> tuple[str, str, str]:
    """The path counts, since a gateway's may name its customer. The version does not, since clients choose it."""
    parts = URL(url)
    return origin_of(url), _VERSION.sub("", parts.raw_path.rstrip("/")), parts.raw_query_string


def origin_of(url: str) -> str:
    return str(URL(url).origin())


class ProviderKeyOpener:
    """Remembers what it has opened, which also keeps a server relaying while others move to a newer secret key."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._opened: LRUCache[tuple[int, str, datetime], ProviderKey] = LRUCache(_KEYS_KEPT)

    def open(self, row: ProviderKeyRow) -> ProviderKey | None:
        """None if this server cannot decrypt it."""
        version = row.account_id, row.upstream, row.stored_at
        if version not in self._opened and (secret := open_provider_key(self._keyring, row)):
            self._opened[version] = secret
        return self._opened.get(version)


def open_provider_key(keyring: Keyring, row: ProviderKeyRow) -> ProviderKey | None:
    if row.key_id in keyring.key_ids():
        with contextlib.suppress(InvalidToken):
            return keyring.open(Sealed(row.key_id, row.sealed), ProviderKey)
    return None


def stored_provider_keys(connection: Connection, account_id: int) -> dict[str, ProviderKeyRow]:
    query = select(provider_keys).where(provider_keys.c.account_id == account_id).order_by("upstream")
    return {row.upstream: ProviderKeyRow(*row) for row in connection.execute(query)}


def store_provider_key(
    connection: Connection, keyring: Keyring, actor: Actor, upstream: str, secret: ProviderKey
) -> ProviderKeyRow:
    """It replaces the upstream's earlier key. Raises NoKeyError."""
    origin = origin_of(secret.url)
    row = ProviderKeyRow(actor.account_id, upstream, origin, utc(actor.at), *keyring.seal(secret))
    before = _delete(connection, actor, upstream)
    connection.execute(
        insert(provider_keys).values({name: getattr(row, name) for name in row.__struct_fields__})
    )
    action = "provider_key.replaced" if before else "provider_key.stored"
    record(connection, actor, action, Target(None, "provider-key", upstream), before, {"origin": origin})
    return row


def remove_provider_key(connection: Connection, actor: Actor, upstream: str) -> None:
    if before := _delete(connection, actor, upstream):
        record(connection, actor, "provider_key.removed", Target(None, "provider-key", upstream), before)


def _delete(connection: Connection, actor: Actor, upstream: str) -> dict[str, str] | None:
    """What the audit log may say of the key, if there was one."""
    mark_changed(connection)
    columns = provider_keys.c
    statement = delete(provider_keys).where(
        columns.account_id == actor.account_id, columns.upstream == upstream
    )
    origin = connection.execute(statement.returning(columns.origin)).scalar()
    return None if origin is None else {"origin": origin}

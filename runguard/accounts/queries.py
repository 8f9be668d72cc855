"""Accounts, apps, keys, policies and stops."""

import hashlib
import json
import re
import secrets
import time
from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from runguard.accounts.reach import Reach
from runguard.accounts.tables import (
    account_policy_urls,
    accounts,
    apps,
    directory_revision,
    keys,
    policy_urls,
    provider_keys,
    stops,
)
from runguard.common.roles import Role
from runguard.common.times import utc
from runguard.db.database import upsert
from runguard.keyring import Sealed

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
NAME_RULE = "use up to 64 letters, digits, dots, dashes and underscores, starting with a letter or digit"
GUARD_KEY_PREFIX = "rg_"
ADMIN_KEY_PREFIX = "rga_"  # of every team key, whatever its role
_SHOWN_CHARACTERS = 10
# Put before the stored hash of a team key that is limited to one app. Earlier releases take any key that has an
# app for a guard key, and this keeps them from finding it.
LIMITED_MARK = "limited:"


class AccountRow(Struct):
    policy: dict[str, Any] = {}
    urls: dict[str, Sealed] = {}  # by the policy's placeholders


class AppRow(Struct):
    uid: str
    account_id: int
    app_id: str
    policy: dict[str, Any]
    created_at: datetime
    urls: dict[str, Sealed] = {}  # by the policy's placeholders; only the listing has them


class KeyRow(Struct):
    id: str
    account: str
    app_id: str | None  # None: a team key of the whole account
    prefix: str
    name: str
    created_at: datetime
    revoked_at: datetime | None
    role: Role | None  # None: a guard key
    expires_at: datetime | None

    def has_expired(self, now: float) -> bool:
        return self.expires_at is not None and self.expires_at <= utc(now)


class Grant(Struct):
    """The account, or the one app of it, that a valid key gives access to."""

    key_id: str
    account_id: int
    app_uid: str | None
    role: Role | None = None
    name: str = ""
    expires_at: datetime | None = None


class ProviderKeyRow(Struct):
    account_id: int
    upstream: str
    origin: str
    stored_at: datetime
    key_id: str  # of the secret key that sealed it
    sealed: str


class StopRow(Struct):
    app_uid: str
    session_id: str | None  # None: the whole app
    at: datetime


class Listing(Struct):
    """Everything that a server needs to answer requests without the database."""

    revision: str = ""  # sorts by the time of the change
    accounts: dict[int, str] = {}
    apps: list[AppRow] = []
    grants: dict[str, Grant] = {}  # by the key's stored hash
    stops: list[StopRow] = []
    revoked: dict[str, Grant] = {}  # by hash too, so that a key which is still in use can be named
    provider_keys: list[ProviderKeyRow] = []
    policies: dict[int, AccountRow] = {}  # by account


def is_name(name: str) -> bool:
    return re.fullmatch(NAME_PATTERN, name) is not None


def hash_key(key: str) -> str:
    # Keys are long and random, so a slow hash would add nothing.
    return hashlib.sha256(key.encode("utf-8", "surrogatepass")).hexdigest()


def ensure_account(connection: Connection, name: str, now: float) -> int:
    connection.execute(
        upsert(connection, accounts).values(name=name, created_at=utc(now)).on_conflict_do_nothing()
    )
    return int(connection.execute(select(accounts.c.id).where(accounts.c.name == name)).scalar_one())


def id_of_account(connection: Connection, name: str) -> int | None:
    return connection.execute(select(accounts.c.id).where(accounts.c.name == name)).scalar()


def create_app(connection: Connection, account_id: int, app_id: str, now: float) -> bool:
    """False if the app exists already."""
    row = {"uid": secrets.token_hex(8), "account_id": account_id, "app_id": app_id, "created_at": utc(now)}
    mark_changed(connection)
    statement = (
        upsert(connection, apps).values(**row, policy={}).on_conflict_do_nothing().returning(apps.c.uid)
    )
    return connection.execute(statement).first() is not None


def find_app(connection: Connection, account_id: int, app_id: str) -> AppRow | None:
    query = select(apps).where(apps.c.account_id == account_id, apps.c.app_id == app_id)
    row = connection.execute(query).first()
    return None if row is None else AppRow(*row)


def save_policy(connection: Connection, app_uid: str, document: dict[str, Any]) -> None:
    mark_changed(connection)
    connection.execute(update(apps).where(apps.c.uid == app_uid).values(policy=document))


def create_key(
    connection: Connection,
    account_id: int,
    app_id: str | None,
    now: float,
    name: str = "",
    role: Role | None = None,
    expires_at: datetime | None = None,
) -> tuple[str, KeyRow]:
    """A new key, which is never seen again.

    With a role it is a team key, which `app_id` limits to that app. With none it is the app's guard key, or with
    no app either, an admin key.
    """
    mark_changed(connection)
    app_uid = None
    if app_id is None:
        role = role or "admin"
    else:
        owned = select(apps.c.uid).where(apps.c.account_id == account_id, apps.c.app_id == app_id)
        app_uid = connection.execute(owned).scalar_one()
    key = (ADMIN_KEY_PREFIX if role else GUARD_KEY_PREFIX) + secrets.token_hex(20)
    key_id = secrets.token_hex(6)
    connection.execute(
        insert(keys).values(
            id=key_id,
            account_id=account_id,
            app_uid=app_uid,
            hash=(LIMITED_MARK if role and app_uid else "") + hash_key(key),
            prefix=key[:_SHOWN_CHARACTERS],
            name=name,
            role=role,
            expires_at=expires_at,
            created_at=utc(now),
        )
    )
    return key, _keys_where(connection, keys.c.id == key_id)[0]


def list_keys(connection: Connection, account: str | None = None, app_id: str | None = None) -> list[KeyRow]:
    """Of both kinds, in any account or app that is not named."""
    named = ((accounts.c.name, account), (apps.c.app_id, app_id))
    return _keys_where(connection, *(column == name for column, name in named if name is not None))


def own_keys(connection: Connection, reach: Reach, app_id: str | None) -> list[KeyRow]:
    """That app's guard keys, or with None the team's keys."""
    return _keys_where(connection, *_owned_by(reach, app_id))


def find_own_key(connection: Connection, reach: Reach, app_id: str | None, key_id: str) -> KeyRow | None:
    if not key_id.isalnum():  # Postgres refuses a NUL
        return None
    return next(iter(_keys_where(connection, *_owned_by(reach, app_id), keys.c.id == key_id)), None)


def find_key(connection: Connection, key_or_id: str) -> KeyRow | None:
    """In any account."""
    key_hash = hash_key(key_or_id)
    is_it = keys.c.hash.in_((key_hash, LIMITED_MARK + key_hash)) | (keys.c.id == key_or_id)
    return next(iter(_keys_where(connection, is_it)), None)


def count_admins(connection: Connection, account_id: int, now: float) -> int:
    """The live ones of the whole account."""
    is_live_admin = (keys.c.revoked_at.is_(None), keys.c.role == "admin", keys.c.app_uid.is_(None))
    query = select(func.count()).select_from(keys).where(keys.c.account_id == account_id, *is_live_admin)
    is_current = keys.c.expires_at.is_(None) | (keys.c.expires_at > utc(now))
    return connection.execute(query.where(is_current)).scalar_one()


def _owned_by(reach: Reach, app_id: str | None) -> tuple[ColumnElement[bool], ...]:
    if app_id is None:
        return reach.rows_of(keys), keys.c.role.is_not(None)
    return reach.rows_of(keys), keys.c.role.is_(None), apps.c.app_id == app_id


def _keys_where(connection: Connection, *conditions: ColumnElement[bool]) -> list[KeyRow]:
    """Oldest first."""
    columns = (keys.c.id, accounts.c.name, apps.c.app_id, keys.c.prefix, keys.c.name)
    query = (
        select(*columns, keys.c.created_at, keys.c.revoked_at, keys.c.role, keys.c.expires_at)
        .select_from(keys.join(accounts).outerjoin(apps, keys.c.app_uid == apps.c.uid))
        .where(*conditions)
        .order_by(keys.c.created_at, keys.c.id)
    )
    return [KeyRow(*row) for row in connection.execute(query)]


def revoke_key(connection: Connection, key_id: str, now: float) -> None:
    mark_changed(connection)
    is_live = (keys.c.id == key_id) & keys.c.revoked_at.is_(None)
    connection.execute(update(keys).where(is_live).values(revoked_at=utc(now)))


def add_stop(connection: Connection, app_uid: str, session_id: str | None, now: float) -> bool:
    """False if it was stopped already."""
    mark_changed(connection)
    row = {"app_uid": app_uid, "session": _stored_session(session_id), "at": utc(now)}
    statement = upsert(connection, stops).values(row).on_conflict_do_nothing().returning(stops.c.at)
    return connection.execute(statement).first() is not None


def remove_stop(connection: Connection, app_uid: str, session_id: str | None) -> None:
    mark_changed(connection)
    connection.execute(
        delete(stops).where(stops.c.app_uid == app_uid, stops.c.session == _stored_session(session_id))
    )


def _stored_session(session_id: str | None) -> str:
    return json.dumps(session_id, ensure_ascii=False)


def create_first_account(connection: Connection, now: float) -> tuple[str, str] | None:
    """On an empty database: account `default`, app `demo`, and their guard and admin keys."""
    if connection.execute(select(accounts.c.id).limit(1)).first() is not None:
        return None
    account_id = ensure_account(connection, "default", now)
    if not create_app(connection, account_id, "demo", now):
        return None
    guard_key, _ = create_key(connection, account_id, "demo", now)
    admin_key, _ = create_key(connection, account_id, None, now, "First admin")
    return guard_key, admin_key


def listing_unless(connection: Connection, known_revision: str) -> Listing | None:
    """The listing, or None if nothing has changed."""
    # The revision is read first: a change made meanwhile then shows as a new revision next time.
    revision = connection.execute(select(directory_revision.c.revision)).scalar_one()
    if revision == known_revision:
        return None
    grants: dict[str, Grant] = {}
    revoked: dict[str, Grant] = {}
    for key in connection.execute(select(keys)):
        grant = Grant(key.id, key.account_id, key.app_uid, key.role, key.name, key.expires_at)
        (grants if key.revoked_at is None else revoked)[key.hash] = grant
    app_rows = _apps_with_urls(connection)
    names = {row.id: row.name for row in connection.execute(select(accounts))}
    stop_rows = [
        StopRow(uid, json.loads(session), at) for uid, session, at in connection.execute(select(stops))
    ]
    stored_keys = [ProviderKeyRow(*row) for row in connection.execute(select(provider_keys))]
    return Listing(
        revision,
        names,
        app_rows,
        grants,
        stop_rows,
        revoked,
        stored_keys,
        policies=_account_policies(connection),
    )


def _account_policies(connection: Connection) -> dict[int, AccountRow]:
    """In one statement, so that no policy is read without its URLs."""
    urls = account_policy_urls.c
    joined = accounts.outerjoin(
        account_policy_urls, (urls.account_id == accounts.c.id) & urls.retired_at.is_(None)
    )
    query = select(accounts.c.id, accounts.c.policy, urls.placeholder, urls.key_id, urls.sealed)
    found: dict[int, AccountRow] = {}
    for account_id, policy, placeholder, key_id, token in connection.execute(query.select_from(joined)):
        account = found.setdefault(account_id, AccountRow(policy))
        if placeholder is not None:
            account.urls[placeholder] = Sealed(key_id, token)
    return found


def _apps_with_urls(connection: Connection) -> list[AppRow]:
    """In one statement, so that no policy is read without its URLs."""
    urls = policy_urls.c
    joined = apps.outerjoin(policy_urls, (urls.app_uid == apps.c.uid) & urls.retired_at.is_(None))
    query = (
        select(urls.placeholder, urls.key_id, urls.sealed, apps).select_from(joined).order_by(apps.c.app_id)
    )
    found: dict[str, AppRow] = {}
    for placeholder, key_id, token, *columns in connection.execute(query):
        app = found.setdefault(columns[0], AppRow(*columns))
        if placeholder is not None:
            app.urls[placeholder] = Sealed(key_id, token)
    return list(found.values())


def mark_changed(connection: Connection) -> None:
    """Tell the servers to reload the listing. The row's lock also makes concurrent changes take turns."""
    connection.execute(
        update(directory_revision).values(revision=f"{time.time_ns():020}-{secrets.token_hex(4)}")
    )

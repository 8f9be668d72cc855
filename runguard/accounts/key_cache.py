"""Every key, policy and stop, in memory, so that a decision never waits for the database.

The database is the truth and is polled. A copy in the state store serves while it is down.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import msgspec

from runguard.accounts.audit import Actor
from runguard.accounts.inheritance import inherit
from runguard.accounts.queries import (
    LIMITED_MARK,
    AccountRow,
    AppRow,
    Grant,
    Listing,
    ProviderKeyRow,
    hash_key,
    listing_unless,
)
from runguard.accounts.reach import Reach
from runguard.accounts.stops import Stops
from runguard.common import metrics
from runguard.common.outage_log import OutageLog
from runguard.common.roles import Role
from runguard.common.typed import fold
from runguard.db.database import Connection, Database, DatabaseUnavailableError
from runguard.keyring import Sealed
from runguard.policy import Policy
from runguard.state.base import StoreUnavailableError
from runguard.state.copies import Copies

_COPY, _COPY_REVISION = "directory", "directory-revision"
_UNKNOWN_KEY_WAIT_SECONDS = 2
_POLL_WAIT_SECONDS = 5
_CHECK_COPY_SECONDS = 5  # in case the state store has lost it
_REPUBLISH_SECONDS = 60  # mends a copy that was damaged while its revision was not

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")


class Account:
    def __init__(self, account_id: int, row: AccountRow) -> None:
        self.account_id = account_id
        self.row = row

    @cached_property
    def policy(self) -> Policy:
        """What its apps inherit."""
        return _usable(self.row.policy, account_id=self.account_id)

    @property
    def own_policy(self) -> Policy:
        return self.policy


class App:
    def __init__(self, row: AppRow, account: Account) -> None:
        self.row = row
        self.account = account
        self.uid: str = row.uid  # unique across accounts, unlike app_id
        self.account_id: int = row.account_id
        self.app_id: str = row.app_id
        self.created_at: datetime = row.created_at

    @cached_property
    def own_policy(self) -> Policy:
        """Only what the app sets itself. This is what may be saved back."""
        return _usable(self.row.policy, app_id=self.app_id)

    @cached_property
    def policy(self) -> Policy:
        """What is in force: the app's own over the account's."""
        if not (inherited := self.account.policy.document):
            return self.own_policy
        return _usable(inherit(inherited, self.own_policy.document), app_id=self.app_id)

    def sealed_url(self, placeholder: str) -> Sealed | None:
        return self.row.urls.get(placeholder) or self.account.row.urls.get(placeholder)


def _usable(stored: Mapping[str, Any], **whose: object) -> Policy:
    policy, problems = Policy.from_stored(stored)
    for problem in problems:
        log.error("Part of a policy is ignored: %s", problem, extra=whose)
    return policy


class Caller(NamedTuple):
    """Whom a key stands for."""

    key_id: str
    account: str
    reach: Reach
    app: App | None  # the one that it guards; None: a team key
    role: Role | None  # None: a guard key
    name: str
    expires_at: datetime | None = None

    def has_expired(self, now: float) -> bool:
        return self.expires_at is not None and self.expires_at.timestamp() <= now

    def acting_at(self, now: float) -> Actor:
        return Actor(self.reach.account_id, self.name or f"Unnamed key {self.key_id}", now, self.key_id)


class KeyCache:
    def __init__(self, database: Database, copies: Copies) -> None:
        self.outage = OutageLog(
            database.name, "Decisions go on with the keys already known, and trips are queued."
        )
        self.stops = Stops()
        self._database = database
        self._copies = copies
        self._listing = Listing()
        self._accounts: dict[int, Account] = {}
        self._apps: dict[tuple[int, str], App] = {}
        self._apps_by_uid: dict[str, App] = {}
        self._callers: dict[str, Caller] = {}
        self._callers_by_key: dict[str, Caller] = {}  # saves hashing a key on every request
        self._callers_by_id: dict[str, Caller] = {}
        self._provider_keys: dict[int, dict[str, ProviderKeyRow]] = {}
        self._reading = asyncio.Lock()
        self._next_read: asyncio.Task[Exception | None] | None = None
        self._published_at = self._checked_at = float("-inf")
        self._checked_revision = ""

    @property
    def is_loaded(self) -> bool:
        return bool(self._listing.revision)

    @property
    def account_ids(self) -> list[int]:
        return list(self._listing.accounts)

    def known(self, key: str) -> Caller | None:
        caller = self._callers_by_key.get(key)
        if caller is None and (caller := self._callers.get(hash_key(key))) is not None:
            self._callers_by_key[key] = caller
        return caller

    async def resolve(self, key: str) -> Caller | None:
        """Also finds a key made a moment ago. Raises DatabaseUnavailableError if that cannot be known."""
        if (caller := self.known(key)) is not None:
            return caller
        try:
            await self._reload(_UNKNOWN_KEY_WAIT_SECONDS if self.outage.is_ongoing else _POLL_WAIT_SECONDS)
        except DatabaseUnavailableError:
            await self._adopt_copy()
            if self.known(key) is None:
                raise
        return self.known(key)

    def revoked(self, key: str) -> Caller | None:
        """Whom this key stood for, if it is revoked."""
        revoked, key_hash = self._listing.revoked, hash_key(key)
        grant = revoked.get(key_hash) or revoked.get(LIMITED_MARK + key_hash)
        return None if grant is None else self._caller(grant)

    def caller(self, key_id: str) -> Caller | None:
        """None once the key is revoked."""
        return self._callers_by_id.get(key_id)

    def account(self, account_id: int) -> Account:
        return self._accounts.get(account_id) or Account(account_id, AccountRow())

    def app(self, reach: Reach, app_id: str) -> App | None:
        app = self._apps.get((reach.account_id, app_id))
        return app if app and reach.covers(app.account_id, app.uid) else None

    def with_app_as_named(self, reach: Reach, filters: dict[str, str]) -> dict[str, str]:
        """The filters, with an app that was typed in another letter case spelt as it is named."""
        if (typed := filters.get("app_id")) is None or self.app(reach, typed):
            return filters
        named = (app.app_id for app in self.apps(reach) if fold(app.app_id) == fold(typed))
        return filters | {"app_id": min(named, default=typed)}

    def app_with_uid(self, uid: str) -> App | None:
        return self._apps_by_uid.get(uid)

    def apps(self, reach: Reach) -> list[App]:
        return [app for app in self._apps.values() if reach.covers(app.account_id, app.uid)]

    def guard_keys(self, app: App, now: float) -> list[Caller]:
        """Those that are neither revoked nor expired."""
        own = (key for key in self._callers.values() if key.app and key.app.uid == app.uid)
        return sorted(
            (key for key in own if not key.has_expired(now)), key=lambda key: (key.name, key.key_id)
        )

    def provider_keys(self, account_id: int) -> dict[str, ProviderKeyRow]:
        """By upstream."""
        return self._provider_keys.get(account_id, {})

    async def change(
        self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Write a change to the listing. It holds here at once, and elsewhere at the next poll."""
        result = await self._database.write(query, *args, **kwargs)
        await self.poll()
        return result

    async def poll(self) -> None:
        try:
            await self._reload(_POLL_WAIT_SECONDS)
        except DatabaseUnavailableError as error:
            self.outage.failed(error)
            metrics.DATABASE_UP.set(0)
            await self._adopt_copy()
        else:
            if fault := self._database.fault:  # it can be read, and takes no writes
                self.outage.failed(fault)
            else:
                self.outage.recovered()
            metrics.DATABASE_UP.set(fault is None)
            is_due = time.monotonic() - self._checked_at >= _CHECK_COPY_SECONDS
            if is_due or self._checked_revision != self._listing.revision:
                await self._publish_copy()

    async def start(self) -> None:
        """Take up the state store's copy, in case the database cannot be reached."""
        await self._adopt_copy()

    async def save_copy(self) -> None:
        """Raises StoreUnavailableError."""
        listing = self._listing
        await self._copies.put(
            {_COPY_REVISION: listing.revision.encode(), _COPY: msgspec.json.encode(listing)}
        )
        self._published_at = time.monotonic()

    async def _reload(self, seconds: float) -> None:
        """All who wait share the next read, so a flood of unknown keys costs one query and thread at a time."""
        if self._next_read is None:
            self._next_read = asyncio.create_task(self._read())
        read = self._next_read
        await asyncio.wait([read], timeout=seconds)
        if not read.done():
            raise DatabaseUnavailableError(f"{self._database.name} does not answer.")
        if (error := read.result()) is not None:
            raise DatabaseUnavailableError(*error.args)

    async def _read(self) -> Exception | None:
        async with self._reading:
            self._next_read = None
            try:
                listing = await self._database.read(listing_unless, self._listing.revision)
            except DatabaseUnavailableError as error:
                return error  # not raised, since nobody may be waiting any more
            if listing is not None:
                self._adopt(listing)
            return None

    def _adopt(self, listing: Listing) -> None:
        # An account or an app that has not changed keeps its object, and with it its compiled policy.
        self._accounts = {
            number: old if (old := self._accounts.get(number)) and old.row == row else Account(number, row)
            for number, row in listing.policies.items()
        }
        by_uid = {}
        for row in listing.apps:
            app, account = self._apps_by_uid.get(row.uid), self.account(row.account_id)
            by_uid[row.uid] = app if app and app.row == row and app.account is account else App(row, account)
        self._listing, self._apps_by_uid = listing, by_uid
        self._apps = {(app.account_id, app.app_id): app for app in by_uid.values()}
        self._callers = {
            key_hash.removeprefix(LIMITED_MARK): caller
            for key_hash, grant in listing.grants.items()
            if (caller := self._caller(grant))
        }
        self.stops.replace(listing.stops)
        self._provider_keys = {}
        for stored in listing.provider_keys:
            self._provider_keys.setdefault(stored.account_id, {})[stored.upstream] = stored
        self._callers_by_key = {}
        self._callers_by_id = {caller.key_id: caller for caller in self._callers.values()}

    def _caller(self, grant: Grant) -> Caller | None:
        """None if the key's app was removed while the listing was being read."""
        app = None if grant.app_uid is None else self._apps_by_uid.get(grant.app_uid)
        if app is None and grant.app_uid is not None:
            return None
        account, guarded = self._listing.accounts[grant.account_id], None if grant.role else app
        reach = Reach(grant.account_id, app)
        return Caller(grant.key_id, account, reach, guarded, grant.role, grant.name, grant.expires_at)

    async def _copied_revision(self) -> str:
        return (await self._copies.get(_COPY_REVISION) or b"").decode(errors="replace")

    async def _publish_copy(self) -> None:
        with contextlib.suppress(StoreUnavailableError):
            revision, stored = self._listing.revision, await self._copied_revision()
            is_due = time.monotonic() - self._published_at > _REPUBLISH_SECONDS
            if self.is_loaded and (is_due or stored != self._listing.revision):
                await self.save_copy()
            self._checked_revision, self._checked_at = revision, time.monotonic()

    async def _adopt_copy(self) -> None:
        with contextlib.suppress(StoreUnavailableError, msgspec.DecodeError, UnicodeError):
            stored = await self._copied_revision()
            if stored > self._listing.revision and (copy := await self._copies.get(_COPY)):
                listing = msgspec.json.decode(copy, type=Listing)
                if listing.revision > self._listing.revision:
                    self._adopt(listing)
            elif stored < self._listing.revision:
                await self._publish_copy()

"""Customers' own caps, in memory, so that a decision never waits for the database.

The database is the truth, and is polled for changes. A copy in the state store serves a server that starts
while the database is down.
"""

import asyncio
import contextlib
import time
from collections.abc import Mapping

import msgspec

from runguard.accounts.audit import Actor
from runguard.accounts.changes import save_caps
from runguard.accounts.customer_caps import Caps, changes_since, erasures_so_far
from runguard.accounts.reach import AppNames
from runguard.db.database import Database, DatabaseUnavailableError
from runguard.state.base import StoreUnavailableError
from runguard.state.copies import Copies

__all__ = ["Caps", "CustomerCaps"]

_CHANGES_AT_A_TIME = 10_000
_COPY = "customer-caps"
_REPUBLISH_SECONDS = 3600  # renews the copy, and replaces one that was lost
_NO_CAPS = Caps()

_ByApp = dict[str, dict[str, Caps]]


class CustomerCaps:
    def __init__(self, database: Database, copies: Copies) -> None:
        self._database = database
        self._copies = copies
        self._by_app: _ByApp = {}
        self._revision: int | None = None  # None until the database has been read
        self._erasures = 0
        self._reading = asyncio.Lock()
        self._published: tuple[int | None, int] | None = None  # the revision and the erasures
        self._published_at = float("-inf")

    def of(self, app_uid: str) -> Mapping[str, Caps]:
        """By customer id. Only the customers that have a cap of their own."""
        return self._by_app.get(app_uid, {})

    async def set(
        self, actor: Actor, app: AppNames, customer_id: str, caps: Caps, replaced: Caps | None = None
    ) -> None:
        """Replace one customer's caps. They hold here at once, and elsewhere at the next poll."""
        await self._database.write(save_caps, actor, app, customer_id, caps, replaced)
        try:
            await self.poll()
        except DatabaseUnavailableError:
            _apply(self._by_app, app.uid, customer_id, caps)

    async def start(self) -> None:
        """Take up the state store's copy, in case the database cannot be reached."""
        with contextlib.suppress(StoreUnavailableError, msgspec.DecodeError, UnicodeError):
            if copy := await self._copies.get(_COPY):
                self._by_app = msgspec.json.decode(copy, type=_ByApp)

    async def poll(self) -> None:
        """Raises DatabaseUnavailableError, and then keeps the caps that it has."""
        async with self._reading:
            erasures = await self._database.read(erasures_so_far)
            by_app, revision = self._by_app, self._revision
            if revision is None or erasures != self._erasures:
                by_app, revision = {}, 0  # which replaces what is in use only once it is whole
            while True:
                changes = await self._database.read(changes_since, revision, _CHANGES_AT_A_TIME)
                if changes is None:
                    by_app, revision = {}, 0
                    continue
                for change in changes:
                    _apply(by_app, change.app_uid, change.customer_id, change.caps)
                    revision = change.revision
                if len(changes) < _CHANGES_AT_A_TIME:
                    break
            self._by_app, self._revision, self._erasures = by_app, revision, erasures

    async def publish(self, even_if_current: bool = False) -> None:
        """Renew the state store's copy, if it is out of date."""
        is_due = even_if_current or time.monotonic() - self._published_at > _REPUBLISH_SECONDS
        if (self._revision or self._erasures) and (
            is_due or (self._revision, self._erasures) != self._published
        ):
            with contextlib.suppress(DatabaseUnavailableError):
                await self.poll()  # so as not to put back a customer whom another server has just erased
            version = self._revision, self._erasures
            await self._copies.put({_COPY: msgspec.json.encode(self._by_app)})
            self._published, self._published_at = version, time.monotonic()


def _apply(by_app: _ByApp, app_uid: str, customer_id: str, caps: Caps) -> None:
    if caps == _NO_CAPS:
        by_app.get(app_uid, {}).pop(customer_id, None)
    else:
        by_app.setdefault(app_uid, {})[customer_id] = caps

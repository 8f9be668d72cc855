"""Customers' own caps, in memory, so that a decision never waits for the database.

The database is the truth, and is polled for changes. A copy in the state store serves a server that starts
while the database is down.
"""

import asyncio
import contextlib
import time
from collections.abc import Mapping

import msgspec

from runguard.store.audit import Actor, AppNames
from runguard.store.audited import save_caps
from runguard.store.customer_caps import Caps, changes_since
from runguard.store.database import Database, DatabaseUnavailableError
from runguard.store.state.base import Records, StoreBusyError, StoreUnavailableError, scoped_key

__all__ = ["Caps", "CustomerCaps"]

_CHANGES_AT_A_TIME = 10_000
_COPY = scoped_key("every-app", "customer-caps")
_COPY_KEPT_SECONDS = 30 * 86_400
_REPUBLISH_SECONDS = 3600  # renews the copy, and replaces one that was lost
_NO_CAPS = Caps()

_ByApp = dict[str, dict[str, Caps]]


class CustomerCaps:
    def __init__(self, database: Database, records: Records) -> None:
        self._database = database
        self._records = records
        self._by_app: _ByApp = {}
        self._revision: int | None = None  # None until the database has been read
        self._reading = asyncio.Lock()
        self._published_revision: int | None = None
        self._published_at = float("-inf")

    def of(self, app_uid: str) -> Mapping[str, Caps]:
        """By customer id. Only the customers that have a cap of their own."""
        return self._by_app.get(app_uid, {})

    async def set(self, actor: Actor, app: AppNames, customer_id: str, caps: Caps) -> None:
        """Replace one customer's caps. They hold here at once, and elsewhere at the next poll."""
        await self._database.write(save_caps, actor, app, customer_id, caps)
        try:
            await self.poll()
        except DatabaseUnavailableError:
            _apply(self._by_app, app.uid, customer_id, caps)

    async def start(self) -> None:
        """Take up the state store's copy, in case the database cannot be reached."""
        with contextlib.suppress(StoreUnavailableError, StoreBusyError, msgspec.DecodeError, UnicodeError):
            if copy := await self._records.get(_COPY):
                self._by_app = msgspec.json.decode(copy, type=_ByApp)

    async def poll(self) -> None:
        """Raises DatabaseUnavailableError, and then keeps the caps that it has."""
        async with self._reading:
            # A first reading replaces what is in use only once it is whole.
            by_app, revision = ({}, 0) if self._revision is None else (self._by_app, self._revision)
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
            self._by_app, self._revision = by_app, revision

    async def publish(self) -> None:
        """Renew the state store's copy, if it is out of date."""
        revision, is_due = self._revision, time.monotonic() - self._published_at > _REPUBLISH_SECONDS
        if revision and (is_due or revision != self._published_revision):
            await self._records.put(_COPY, msgspec.json.encode(self._by_app), _COPY_KEPT_SECONDS)
            self._published_revision, self._published_at = revision, time.monotonic()


def _apply(by_app: _ByApp, app_uid: str, customer_id: str, caps: Caps) -> None:
    if caps == _NO_CAPS:
        by_app.get(app_uid, {}).pop(customer_id, None)
    else:
        by_app.setdefault(app_uid, {})[customer_id] = caps

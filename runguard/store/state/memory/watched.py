"""A state store that tells `KnownState` all that passes through it."""

from collections.abc import Sequence

from runguard.store.state.base import (
    Change,
    Charge,
    Claim,
    Ledgers,
    Posting,
    Records,
    Sessions,
    Snapshot,
    StateStore,
    Totals,
)
from runguard.store.state.memory.books import Books
from runguard.store.state.memory.known import KnownState
from runguard.wire import AppSpend


class WatchedStore(StateStore):
    def __init__(self, store: StateStore, known: KnownState) -> None:
        self._store = store
        self.name = store.name
        self.sessions = _WatchedSessions(store.sessions, known)
        self.ledgers = _WatchedLedgers(store.ledgers, known.books)
        self.records = _WatchedRecords(store.records, known)
        self.trips, self.spend = store.trips, store.spend
        self.key_copy, self.erasing = store.key_copy, store.erasing

    async def sweep(self) -> None:
        await self._store.sweep()

    async def ping(self) -> None:
        await self._store.ping()

    async def close(self) -> None:
        await self._store.close()


class _WatchedSessions:
    def __init__(self, sessions: Sessions, known: KnownState) -> None:
        self._sessions = sessions
        self._known = known

    async def load(self, key: str, run: int) -> Snapshot:
        self._known.saw(key, snapshot := await self._sessions.load(key, run))
        return snapshot

    async def set_version(self, key: str, run: int, version: bytes, over: bytes = b"") -> Snapshot:
        self._known.saw(key, snapshot := await self._sessions.set_version(key, run, version, over))
        return snapshot

    async def commit(self, key: str, change: Change) -> bool | bytes:
        if (committed := await self._sessions.commit(key, change)) is True:
            self._known.wrote(key, change)
        return committed

    async def keep_receipt(self, key: str, claim: Claim, receipt: bytes) -> bool:
        return await self._sessions.keep_receipt(key, claim, receipt)

    async def timeline(self, key: str) -> list[bytes]:
        return await self._sessions.timeline(key)

    async def delete(self, key: str) -> bool:
        existed = await self._sessions.delete(key)
        self._known.saw(key, Snapshot())
        return existed


class _WatchedLedgers:
    def __init__(self, ledgers: Ledgers, books: Books) -> None:
        self._ledgers = ledgers
        self._books = books

    async def post(self, app_uid: str, posting: Posting) -> AppSpend:
        self._books.saw_posting(app_uid, posting, spend := await self._ledgers.post(app_uid, posting))
        return spend

    async def add_batch(self, app_uid: str, source: str, number: int, charges: Sequence[Charge]) -> None:
        await self._ledgers.add_batch(app_uid, source, number, charges)

    async def totals(self, app_uid: str, customer_ids: Sequence[str | None], day: str = "") -> list[Totals]:
        found = await self._ledgers.totals(app_uid, customer_ids, day)
        for customer_id, totals in zip(customer_ids, found, strict=True):
            self._books.saw_totals(app_uid, customer_id, totals)
        return found


class _WatchedRecords:
    def __init__(self, records: Records, known: KnownState) -> None:
        self._records = records
        self._known = known

    async def put(self, key: str, value: bytes, seconds: int) -> None:
        await self._records.put(key, value, seconds)
        self._known.keep_record(key, value, seconds)

    async def get(self, key: str) -> bytes | None:
        return await self._records.get(key)

    async def delete(self, key: str) -> None:
        self._known.keep_record(key, None)
        await self._records.delete(key)

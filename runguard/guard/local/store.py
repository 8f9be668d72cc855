"""The state store that the engine runs on during an outage. It reads what is known, and writes to backlogs."""

import asyncio
from collections.abc import Callable, Sequence
from contextvars import ContextVar

from msgspec import Struct
from msgspec.structs import replace

from runguard.engine.session import run_key
from runguard.guard.local.backlog import Backlog, Entry, Hold, Trips
from runguard.guard.local.backlogs import Backlogs
from runguard.guard.request import Request
from runguard.guard.transaction import read_run
from runguard.store.spend_rows import SpendBatch, SpendRow
from runguard.store.state.base import (
    TURN,
    Change,
    Charge,
    Claim,
    Posting,
    Queued,
    Snapshot,
    StateStore,
    Totals,
)
from runguard.store.state.memory.books import granted_hold
from runguard.store.state.memory.known import KnownState
from runguard.wire import AppSpend


class Visit(Struct):
    """The request that is being decided, and what became of its try at the real store."""

    request: Request
    key: str
    lost_write: asyncio.Task[bool] | None
    was_posted: bool
    charge_id: str | Claim = ""


visit: ContextVar[Visit] = ContextVar("visit")


class LocalStore(StateStore):
    """Only for deciding, with `visit` set. Its queues are read by the write-back alone."""

    def __init__(self, known: KnownState, backlogs: Backlogs) -> None:
        self.name = "This server's memory"
        self.sessions = _Sessions(known, backlogs)
        self.ledgers = _Ledgers(known, backlogs)
        self.trips = _Trips(known, backlogs)
        self.spend = _Spend(known, backlogs)
        self.records = _Records(known, backlogs)

    async def sweep(self) -> None:
        """Its bounds do that."""

    async def ping(self) -> None:
        """It is always there."""

    async def close(self) -> None:
        """It holds nothing open."""


class _Part:
    def __init__(self, known: KnownState, backlogs: Backlogs) -> None:
        self._known = known
        self._backlogs = backlogs

    def _write(self, edit: Callable[[Backlog], object]) -> None:
        current = visit.get()
        request = current.request
        backlog = self._backlogs.of(current.key, request.app, request.session_id)
        backlog.began_at = min(backlog.began_at, request.admitted_at or backlog.began_at)
        backlog.customer_id = backlog.customer_id or request.customer_id
        edit(backlog)
        self._backlogs.account_for(backlog)

    def _entry(self, rows: Sequence[SpendRow]) -> Entry:
        current = visit.get()
        for row in rows:
            self._known.books.count(row)
        usage = current.request.step.usage
        hold_id = usage.hold_id if usage else None
        return Entry(
            current.request.id, rows, current.lost_write, hold_id=hold_id, charge_id=current.charge_id
        )


class _Sessions(_Part):
    async def load(self, key: str, run: int) -> Snapshot:
        state = self._backlogs.state_of(key)
        return Snapshot(state.version.removeprefix(TURN), state.head, {run: state.runs.get(run)})

    async def set_version(self, key: str, run: int, version: bytes, over: bytes = b"") -> Snapshot:
        """No other process writes here, so nobody needs a turn."""
        return await self.load(key, run)

    async def commit(self, key: str, change: Change) -> bool | bytes:
        if change.claim is not None and (receipt := self._known.receipt(change.claim)):
            return receipt
        state = self._backlogs.state_of(key)
        if state.version.removeprefix(TURN) != change.expected:
            return False
        entry = replace(self._entry(change.spend), claim=change.claim, receipt=change.receipt)
        for summary in change.summaries[-1:]:
            entry.run, entry.calls = run_key(summary.run_id), summary.calls
            if entry.lost_write or entry.claim:
                before = read_run(state.runs.get(entry.run))
                entry.calls -= before.calls_made if before and before.epoch == summary.epoch else 0
        self._known.keep_receipt(key, change)
        reserves = visit.get().request.step.reserve_usd is not None
        self._write(lambda backlog: backlog.apply(change, entry, reserves))
        return True

    async def keep_receipt(self, key: str, claim: Claim, receipt: bytes) -> bool:
        raise NotImplementedError

    async def timeline(self, key: str) -> list[bytes]:
        raise NotImplementedError

    async def delete(self, key: str) -> bool:
        raise NotImplementedError


class _Ledgers(_Part):
    async def post(self, app_uid: str, posting: Posting) -> AppSpend:
        current, books = visit.get(), self._known.books
        if current.was_posted:
            current.was_posted = False
            books.unsee_charge(app_uid, posting)
        if not posting.is_withdrawal:
            current.charge_id = current.charge_id or posting.charge_id
        spend = books.post(app_uid, posting)

        def note_holds(backlog: Backlog) -> None:
            if posting.release and backlog.holds.pop(posting.release, None) is None:
                backlog.releases[posting.release] = posting.customer_id
            if (usd := granted_hold(posting, spend)) is not None:
                hold = Hold(current.request.id, usd, posting.hold_until, posting.customer_id)
                backlog.holds[posting.hold_id] = hold

        if posting.release or posting.hold_id:
            self._write(note_holds)
        return spend

    async def add_batch(self, app_uid: str, source: str, number: int, charges: Sequence[Charge]) -> None:
        raise NotImplementedError

    async def totals(self, app_uid: str, customer_ids: Sequence[str | None], day: str = "") -> list[Totals]:
        raise NotImplementedError


class _Trips(_Part):
    async def add(self, key: str, events: Sequence[bytes], entries: Sequence[bytes]) -> None:
        self._write(lambda backlog: backlog.add_trips(Trips(events, entries)))

    async def oldest(self, limit: int, or_fail: bool = False, routine: bool = False) -> list[Queued]:
        raise NotImplementedError

    async def remove(self, events: Sequence[Queued]) -> None:
        raise NotImplementedError


class _Spend(_Part):
    async def add(self, charge_key: str, rows: Sequence[SpendRow]) -> None:
        entry = replace(self._entry(rows), spend_key=charge_key)
        self._write(lambda backlog: backlog.add_entry(entry))

    async def batches(self, or_fail: bool = False, routine: bool = False) -> list[SpendBatch]:
        raise NotImplementedError

    async def remove(self, batches: Sequence[SpendBatch]) -> None:
        raise NotImplementedError


class _Records(_Part):
    async def put(self, key: str, value: bytes, seconds: int) -> None:
        self._keep(key, value, seconds)

    async def get(self, key: str) -> bytes | None:
        return self._known.record(key)

    async def delete(self, key: str) -> None:
        self._keep(key, None, 0)

    def _keep(self, key: str, value: bytes | None, seconds: int) -> None:
        self._known.keep_record(key, value, seconds)
        self._write(lambda backlog: backlog.records.update({key: (value, seconds)}))

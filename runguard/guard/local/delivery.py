"""Writes one sealed backlog to the state store.

Any of its writes may be applied without a reply, so each counts once however often it is sent: a trip by its
id, a charge by a mark, and the session's change by a stamp that the session keeps.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from decimal import Decimal
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace

from runguard.engine.session import Session
from runguard.guard.local.backlog import Backlog, Entry, add_rows
from runguard.guard.local.merge import changed_runs, has_stamp, merge, session_in, without_repeats
from runguard.guard.request import Request
from runguard.guard.settled_holds import SettledHolds
from runguard.guard.tombstones import Erased, Tombstones
from runguard.guard.transaction import read_session
from runguard.guard.turns import Turn
from runguard.lib.times import utc_day
from runguard.store.spend_rows import SpendRow
from runguard.store.state.base import TIMELINE_ENTRIES, Claim, Posting, Snapshot, StateStore, scoped_key
from runguard.store.state.memory.books import Books
from runguard.wire import Step, digest

_AT_A_TIME = 64  # so that requests are served in between

T = TypeVar("T")


class Delivery:
    """One try. It raises as the store does, and the next try starts over."""

    def __init__(self, backlog: Backlog, store: StateStore, books: Books, clock: Callable[[], float]) -> None:
        self._backlog = backlog
        self._store = store
        self._books = books
        self._clock = clock
        self._uid = backlog.app.uid
        self._erased_customers: set[str] = set()

    async def run(self) -> bool:
        """False if the session has been erased, so that only its cost was written."""
        backlog = self._backlog
        stored = await self._store.sessions.load(backlog.key, 0)
        if backlog.owner is None:
            session = read_session(stored, self._clock()) if backlog.has_state else None
            backlog.owner = (session and session.customer_id) or ""
        erased = await self._find_erasures()
        if erased != "app" and not has_stamp(session_in(stored), backlog):
            if backlog.has_state and not erased:
                await self._write_session()
            else:
                await self._write_without_session(keeps_trips=not erased)
        if not erased:  # last, because some of them say which holds the session has settled
            await _each(self._write_record(key, *record) for key, record in backlog.records.items())
        self._leave_memory_books()
        return not erased

    async def _find_erasures(self) -> Erased | None:
        backlog, ours = self._backlog, session_in(self._backlog.state)
        since = min(backlog.began_at, ours.started_at or backlog.began_at)

        async def over(customer_id: str | None) -> Erased | None:
            request = Request(backlog.app, backlog.session_id or "", Step(), backlog.app.policy)
            request.customer_id, request.admitted_at = customer_id, since
            return await Tombstones(self._store.records).over(request)

        own = backlog.owner or ours.customer_id or backlog.customer_id
        customers = list({own, *(row.customer_id or None for row in backlog.rows())})
        found = dict(zip(customers, await _each(map(over, customers)), strict=True))
        self._erased_customers = {name for name in customers if name and found[name] == "customer"}
        return found[own]

    async def _write_session(self) -> None:
        backlog, sessions = self._backlog, self._store.sessions
        answered = await self._answered_before()
        turn = Turn(sessions, backlog.key)
        await self._write_trips(await sessions.timeline(backlog.key) if backlog.trips else [], answered)
        snapshot = await turn.load(0)
        while not has_stamp(session_in(snapshot), backlog):
            stored, theirs = await self._with_runs(snapshot)
            closed = await self._settled_elsewhere(theirs)
            repeats = [*answered, *await self._settled_before(theirs, answered)]
            theirs.settled += closed
            new = _without(backlog.entries, repeats)
            await self._write_ledgers(new, set(closed))
            was_lost = stored.head is backlog.base.head  # and with it whatever had landed in it
            change = merge(
                backlog, stored, theirs, [each for each in repeats if not (was_lost and each.has_landed)]
            )
            if was_lost:
                change.fresh = True
                change.runs = {
                    key: run for key, run in stored.runs.items() if run and key in theirs.runs
                } | change.runs
            change.spend = self._summed(
                [*backlog.sums.values(), *(row for entry in new for row in entry.rows)]
            )
            if await sessions.commit(backlog.key, change):
                return
            snapshot = await turn.take(0)
        await turn.give_up()

    async def _with_runs(self, snapshot: Snapshot) -> tuple[Snapshot, Session]:
        """A session that the store has lost, as by a restart, starts again from what this process knew."""
        backlog = self._backlog
        if (theirs := read_session(snapshot, self._clock())) is None:
            return replace(backlog.base, version=snapshot.version), session_in(backlog.base)
        # If a run is of a later version than the session, the commit fails, and all is read again.
        parts = await _each(self._store.sessions.load(backlog.key, run) for run in changed_runs(backlog))
        return replace(snapshot, runs={key: run for part in parts for key, run in part.runs.items()}), theirs

    async def _write_without_session(self, keeps_trips: bool) -> None:
        backlog = self._backlog
        new = [entry for entry in backlog.entries if not entry.has_landed]
        if keeps_trips:
            await self._write_trips([], [])
        await self._write_ledgers(new, set())
        charges = {scoped_key(self._uid, backlog.stamp): list(backlog.sums.values())}
        charges |= {
            entry.spend_key or scoped_key(self._uid, entry.request_id): list(entry.rows) for entry in new
        }
        await _each(self._store.spend.add(key, self._summed(rows)) for key, rows in charges.items() if rows)

    async def _answered_before(self) -> list[Entry]:
        """The requests that the store has seen too. It gets the answers to the others, for their repeats."""

        async def is_repeat(entry: Entry) -> bool:
            if entry.has_landed or entry.claim is None:
                return entry.has_landed
            return not await self._store.sessions.keep_receipt(self._backlog.key, entry.claim, entry.receipt)

        entries = self._backlog.entries
        return [
            entry for entry, seen in zip(entries, await _each(map(is_repeat, entries)), strict=True) if seen
        ]

    async def _settled_elsewhere(self, theirs: Session) -> list[int]:
        """Those of the backlog's own holds that another server has settled."""
        holds, backlog = SettledHolds(self._store.records), self._backlog
        return [
            digest(each) for each in backlog.reservations if await holds.prepare(backlog.key, theirs, each)
        ]

    async def _settled_before(self, theirs: Session, answered: Sequence[Entry]) -> list[Entry]:
        """Only their usage is a repeat."""
        holds = SettledHolds(self._store.records)
        return [
            replace(entry, calls=0)
            for entry in _without(self._backlog.entries, answered)
            if entry.hold_id and await holds.prepare(self._backlog.key, theirs, entry.hold_id)
        ]

    async def _write_trips(self, stored_timeline: Sequence[bytes], repeats: Sequence[Entry]) -> None:
        earlier = without_repeats(stored_timeline, repeats)
        for (
            events,
            timeline,
        ) in self._backlog.trips:  # in order, since a later one may say that a run has halted
            await self._store.trips.add(self._backlog.key, events, [*earlier, *timeline][-TIMELINE_ENTRIES:])

    async def _write_ledgers(self, new: Sequence[Entry], settled: set[int]) -> None:
        backlog = self._backlog
        postings = [self._posting(owner, release=hold_id) for hold_id, owner in backlog.releases.items()]
        for entry in new:
            postings += self._charges(entry.rows, entry.charge_id or entry.request_id)
        postings += self._charges(backlog.sums.values(), None)
        for hold_id, hold in backlog.holds.items():
            posting = self._posting(hold.customer_id, release=hold_id)
            if digest(hold.request_id) not in settled:  # through another server
                posting.hold_id, posting.hold, posting.hold_until = hold_id, hold.usd, hold.until
            postings.append(posting)
        await _each(self._store.ledgers.post(self._uid, posting) for posting in postings)
        self._leave_memory_books()

    def _charges(self, rows: Iterable[SpendRow], charge_id: str | Claim | None) -> list[Posting]:
        """With no id they are sums, and get one for each customer that they were made for."""
        sums: defaultdict[tuple[str, str | None], Decimal] = defaultdict(Decimal)
        for row in rows:
            if (final := self._final(row)).is_in_app_ledger:
                name = f"{self._backlog.stamp}:{digest(row.customer_id):x}:{row.is_in_customer_ledger}"
                sums[name, final.customer_id if final.is_in_customer_ledger else None] += row.cost_usd
        return [
            replace(self._posting(customer_id or None), charge=usd, charge_id=charge_id or name)
            for (name, customer_id), usd in sums.items()
        ]

    def _posting(self, customer_id: str | None, release: str = "") -> Posting:
        now, is_erased = self._clock(), customer_id in self._erased_customers
        return Posting(now, utc_day(now), release, customer_id=None if is_erased else customer_id)

    def _summed(self, rows: Iterable[SpendRow]) -> list[SpendRow]:
        sums: dict[bytes, SpendRow] = {}
        add_rows(sums, map(self._final, rows))
        return list(sums.values())

    def _final(self, row: SpendRow) -> SpendRow:
        """What is marked as in no ledger gets there through the spend's queue, which knows earlier days too."""
        customer_id = self._backlog.owner or row.customer_id
        if customer_id in self._erased_customers:
            customer_id = ""
        if customer_id != row.customer_id:
            row = replace(row, customer_id=customer_id, is_in_customer_ledger=False)
        if row.day != utc_day(self._backlog.sealed_at):
            row = replace(row, is_in_app_ledger=False, is_in_customer_ledger=False)
        return row

    def _leave_memory_books(self) -> None:
        if not self._backlog.is_in_ledgers:
            self._backlog.is_in_ledgers = True
            for row in self._backlog.rows():
                self._books.count(row, -1)

    async def _write_record(self, key: str, value: bytes | None, seconds: int) -> None:
        records = self._store.records
        await (records.delete(key) if value is None else records.put(key, value, seconds))


def _without(entries: Iterable[Entry], repeats: Sequence[Entry]) -> list[Entry]:
    ids = {entry.request_id for entry in repeats}
    return [entry for entry in entries if entry.request_id not in ids]


async def _each(calls: Iterable[Awaitable[T]]) -> list[T]:
    results: list[T] = []
    waiting = iter(calls)
    while portion := list(islice(waiting, _AT_A_TIME)):
        results += await asyncio.gather(*portion)
    return results

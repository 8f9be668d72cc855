"""Load a session, let the engine decide, and commit; on a conflict, again."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from decimal import Decimal

import msgspec

from runguard.accounts.customer_caps import CustomerCaps
from runguard.accounts.key_cache import App
from runguard.engine.refusals import stopped_decision
from runguard.engine.session import Run, run_key
from runguard.guard.ledger import Ledger
from runguard.guard.request import Request
from runguard.guard.session_lock import SessionLocks
from runguard.guard.snapshot_cache import SnapshotCache
from runguard.guard.tombstones import Erased, Tombstones
from runguard.guard.transaction import Transaction, read_run, read_session
from runguard.infra import metrics
from runguard.lib.money import ZERO
from runguard.store.spend_rows import SpendRow
from runguard.store.state.base import Snapshot, StateStore, StoreBusyError, StoreUnavailableError, scoped_key
from runguard.wire import Decision, Step

CONTENTION_SECONDS = 5

_decode = msgspec.json.Decoder(Decision).decode

# Told of each write: the spend that it queued, and whether it queued a trip.
OnWrite = Callable[[Sequence[SpendRow], bool], None]


class Committer:
    """Works on one state store, and raises as that does."""

    def __init__(
        self, store: StateStore, customer_caps: CustomerCaps, clock: Callable[[], float], on_write: OnWrite
    ) -> None:
        self.ledger = Ledger(store.ledgers, customer_caps)
        self.tombstones = Tombstones(store.records)
        self._spend = store.spend
        self._sessions = store.sessions
        self._trips = store.trips
        self._clock = clock
        self._on_write = on_write
        self._cache = SnapshotCache()
        self._locks = SessionLocks()  # so that this process's requests for a session do not conflict

    async def decide(self, request: Request) -> Decision:
        deadline = time.perf_counter() + CONTENTION_SECONDS
        key, decision = scoped_key(request.app.uid, request.session_id), None
        request.posted = None
        try:
            if request.is_detached:
                charges_customer = request.customer_id is not None and request.step.usage is not None
                erased = await self.tombstones.over(request) if charges_customer else None
                decision = await self._decide_detached(request, key, erased)
            elif self._locks.try_acquire(key) or await self._locks.wait(key, CONTENTION_SECONDS):
                try:
                    decision = await self._decide_and_commit(request, key, deadline)
                finally:
                    self._locks.release(key)
            else:
                raise StoreBusyError
        finally:
            if request.posted and request.step.reserve_usd:
                await self.ledger.match_hold(request, request.posted.customer_id, decision, self._clock())
        return decision

    async def resume(self, app: App, session_id: str, add_usd: Decimal = ZERO) -> bool:
        """Lift the session's halts and raise its budget. False if it is not live. Raises as the store does."""
        key, deadline = scoped_key(app.uid, session_id), time.perf_counter() + CONTENTION_SECONDS
        request = Request(app, session_id, Step(), app.policy)
        while time.perf_counter() < deadline:
            snapshot = await self._sessions.load(key, 0)
            transaction = Transaction(snapshot, app.policy, self._clock(), request.id)
            # If a run is of a later version than the session, the commit fails, and all is read again.
            loaded = await asyncio.gather(*(self._sessions.load(key, run) for run in transaction.run_keys))
            snapshot.runs = {run: stored for part in loaded for run, stored in part.runs.items()}
            if not transaction.resume(add_usd):
                return False
            if await self._sessions.commit(key, transaction.change(request)):
                self._on_write((), False)
                return True
        raise StoreBusyError

    async def latest_run(self, app: App, session_id: str, besides: str) -> Run | None:
        """The session's most recently used run other than `besides`. None also if the store fails."""
        key, skipped = scoped_key(app.uid, session_id), run_key(besides)
        try:
            session = read_session(await self._sessions.load(key, skipped), self._clock())
            if session is None or not (runs := [run for run in session.runs if run != skipped]):
                return None
            return read_run((await self._sessions.load(key, runs[-1])).runs[runs[-1]])
        except StoreUnavailableError:
            return None

    def forget(self, is_chosen: Callable[[str], bool]) -> None:
        """Drop sessions from this process's memory, by their keys."""
        self._cache.forget(is_chosen)

    async def _decide_and_commit(self, request: Request, key: str, deadline: float) -> Decision:
        sessions, cache, tracker = self._sessions, self._cache, request.tracker
        cached = cache.take(key)
        snapshot = cached if cache.is_trusted else None
        run = run_key(request.step.run_id)
        if tracker and cached and not request.step.run_id:
            run = next(iter(cached.runs), run)  # the tracker will most likely stay in the latest run
        conflicts = 0
        while not conflicts or time.perf_counter() < deadline:
            snapshot = snapshot or await sessions.load(key, run)
            transaction = Transaction(snapshot, request.policy, self._clock(), request.id)
            if request.admitted_at is None:
                request.admitted_at = transaction.now
            # Only a session that has begun anew since can have been erased, so most requests need not ask.
            elif transaction.started_at > request.admitted_at and (
                erased := await self.tombstones.over(request)
            ):
                return await self._decide_detached(request, key, erased)
            if snapshot is cached and not transaction.customer_id and self.ledger.caps_customers(request):
                snapshot = None  # another server may have been told the customer, whose caps then apply
                continue
            steps = transaction.steps_of(request)
            if steps and transaction.lacks(run := run_key(steps[0].run_id)):
                version, snapshot = snapshot.version, await sessions.load(key, run)
                conflicts += snapshot.version != version
                continue
            customer_id = transaction.customer_id or request.customer_id
            if request.posted is None and self.ledger.concerns(request, customer_id):
                request.posted = await self.ledger.post(request, customer_id, transaction.now)
            decision = transaction.answer(request, steps)
            change = transaction.change(request, decision)
            committed = await sessions.commit(key, change)
            if isinstance(committed, bytes):
                return _read_receipt(committed)
            if committed:
                if cached is not None:
                    cache.learn(cached.version == change.expected)
                cache.put(key, Snapshot(change.version, change.head, change.runs))
                self._on_write(change.spend, bool(change.events))
                return decision
            snapshot = None
            conflicts += 1
            if conflicts > 2:
                await asyncio.sleep(random.uniform(0, 0.002))
        raise StoreBusyError

    async def _decide_detached(self, request: Request, key: str, erased: Erased | None) -> Decision:
        """Also for a request that has outlasted an erasure. Of that, only the cost is stored."""
        if erased == "app":
            return stopped_decision(request.id, request.policy)
        if erased == "customer":
            request.customer_id = None
        transaction = Transaction(Snapshot(), request.policy, self._clock(), request.id, epoch=key)
        request.admitted_at = request.admitted_at or transaction.now
        if self.ledger.concerns(request, request.customer_id):
            request.posted = await self.ledger.post(request, request.customer_id, transaction.now)
        decision = transaction.answer(request, transaction.steps_of(request))
        if rows := transaction.spend(request):
            hold_id = request.step.usage and request.step.usage.hold_id
            await self._spend.add(scoped_key(request.app.uid, hold_id or request.id), rows)
            self._on_write(rows, False)
        if (events := transaction.events(request)) and not (erased or await self.tombstones.over(request)):
            await self._trips.add(key, events, transaction.entries())
            self._on_write((), True)
        return decision


def _read_receipt(receipt: bytes) -> Decision:
    try:
        return _decode(receipt)
    except (msgspec.DecodeError, UnicodeError):
        metrics.UNREADABLE_STATE.inc()
        raise StoreUnavailableError("The stored answer for an Idempotency-Key is unreadable.") from None

"""Load a session, let the engine decide, and commit; on a conflict, again."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from decimal import Decimal
from functools import partial

import msgspec

from runguard.accounts.customer_caps import CustomerCaps
from runguard.accounts.key_cache import App
from runguard.engine.refusals import stopped_decision
from runguard.engine.session import Run, run_key
from runguard.guard.ledger import Ledger
from runguard.guard.loose_ends import LooseEnds, LostCommit
from runguard.guard.request import Request
from runguard.guard.session_lock import SessionLocks
from runguard.guard.settled_holds import SettledHolds
from runguard.guard.snapshot_cache import SnapshotCache
from runguard.guard.tombstones import Erased, Tombstones
from runguard.guard.transaction import Transaction, read_run, read_session
from runguard.guard.turns import CONTENTION_SECONDS, Turn
from runguard.infra import metrics
from runguard.lib.money import ZERO
from runguard.lib.off_loop import off_loop_if_large
from runguard.store.spend_rows import SpendRow
from runguard.store.state.base import (
    IdempotencyConflictError,
    Posting,
    Snapshot,
    StateStore,
    StoreBusyError,
    StoreUnavailableError,
    scoped_key,
)
from runguard.wire import Decision, Step

_decode = msgspec.json.Decoder(Decision).decode

# Told of each write: the spend that it queued, and whether it queued a trip.
OnWrite = Callable[[Sequence[SpendRow], bool], None]


class _Attempt(msgspec.Struct):
    """What a request has sent to the store, which must be put right if it gets no decision."""

    turn: Turn | None = None
    posting: Posting | None = None
    # Set while a write has had no reply. It finds out whether that was applied.
    resolve: Callable[[], Awaitable[bool]] | None = None


class Committer:
    """Works on one state store, and raises as that does. It leaves alone the sessions that `is_diverted` names."""

    def __init__(
        self,
        store: StateStore,
        customer_caps: CustomerCaps,
        clock: Callable[[], float],
        on_write: OnWrite,
        is_diverted: Callable[[str], bool] | None = None,
    ) -> None:
        self.ledger = Ledger(store.ledgers, customer_caps, clock())
        self.tombstones = Tombstones(store.records)
        self.settled_holds = SettledHolds(store.records)
        self._spend = store.spend
        self._sessions = store.sessions
        self._trips = store.trips
        self._clock = clock
        self._on_write = on_write
        self._is_diverted = is_diverted
        self._cache = SnapshotCache()
        self._locks = SessionLocks()  # so that this process's requests for a session do not conflict
        self._loose_ends = LooseEnds()

    async def decide(self, request: Request) -> Decision:
        key, attempt = scoped_key(request.app.uid, request.session_id), _Attempt()
        request.posted = request.lost_write = None
        try:
            if request.is_detached:
                charges_customer = request.customer_id is not None and request.step.usage is not None
                erased = await self.tombstones.over(request) if charges_customer else None
                answer: Decision | bytes = await self._decide_detached(request, key, attempt, erased)
            elif self._locks.try_acquire(key) or await self._locks.wait(key, CONTENTION_SECONDS):
                try:
                    answer = await self._decide_and_commit(request, key, attempt)
                finally:
                    self._locks.release(key)
            else:
                raise StoreBusyError
        except (StoreBusyError, IdempotencyConflictError):
            request.lost_write = await self._now_or_later(partial(self._undo, request.app.uid, attempt))
            raise
        except BaseException:
            # Later, since the store may be frozen, and the request has waited for it once already.
            if attempt.resolve or attempt.posting or (attempt.turn and attempt.turn.version):
                request.lost_write = self._loose_ends.tie(partial(self._undo, request.app.uid, attempt))
            raise
        if isinstance(answer, bytes):
            await self._now_or_later(partial(self._undo, request.app.uid, attempt))
            return _read_receipt(answer)
        if (posting := attempt.posting) is not None and posting.hold_id:
            await self._match_hold(request, posting, answer)
        return answer

    async def resume(self, app: App, session_id: str, add_usd: Decimal = ZERO) -> bool:
        """Lift the session's halts and raise its budget. False if it is not live. Raises as the store does."""
        key, request = scoped_key(app.uid, session_id), Request(app, session_id, Step(), app.policy)
        turn = Turn(self._sessions, key)
        snapshot = await turn.load(0)
        while True:
            transaction = Transaction(snapshot, app.policy, self._clock(), request.id)
            # If a run is of a later version than the session, the commit fails, and all is read again.
            loaded = await asyncio.gather(*(self._sessions.load(key, run) for run in transaction.run_keys))
            snapshot.runs = {run: stored for part in loaded for run, stored in part.runs.items()}
            if not transaction.resume(add_usd):
                await turn.give_up()
                return False
            if await self._sessions.commit(key, transaction.change(request)):
                self._on_write((), False)
                return True
            snapshot = await turn.take(0)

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

    async def close(self) -> None:
        """Call this before the store is closed."""
        await self._loose_ends.close()

    async def _decide_and_commit(self, request: Request, key: str, attempt: _Attempt) -> Decision | bytes:
        """The decision, or the receipt of an earlier request with the same idempotency key."""
        if self._is_diverted is not None and self._is_diverted(key):
            raise StoreUnavailableError("The session has changes that are not stored yet.")
        sessions, cache, usage = self._sessions, self._cache, request.step.usage
        turn = attempt.turn = Turn(sessions, key)
        cached = cache.take(key)
        run = run_key(request.step.run_id)
        if request.tracker and cached and not request.step.run_id:
            run = next(iter(cached.runs), run)  # the tracker will most likely stay in the latest run
        snapshot = cached if cached and cache.is_trusted else await turn.load(run)
        while True:
            transaction = Transaction(snapshot, request.policy, self._clock(), request.id)
            if request.admitted_at is None:
                request.admitted_at = transaction.now
            # Only a session that has begun anew since can have been erased, so most requests need not ask.
            elif transaction.started_at > request.admitted_at and (
                erased := await self.tombstones.over(request)
            ):
                await self._undo(request.app.uid, attempt)
                request.posted = None
                return await self._decide_detached(request, key, attempt, erased)
            steps = await off_loop_if_large(transaction.steps_of, request)
            if steps and transaction.lacks(run := run_key(steps[0].run_id)):
                version, snapshot = snapshot.version, await turn.load(run)
                if snapshot.version not in (version, turn.version):
                    snapshot = await turn.take(run)
                continue
            is_repeat = False
            if usage is not None and usage.hold_id is not None:
                is_repeat = await self.settled_holds.prepare(key, transaction.session, usage.hold_id)
            customer_id = transaction.customer_id or request.customer_id
            if attempt.posting or self.ledger.concerns(request, customer_id):
                await self._post(request, attempt, customer_id, transaction.now, is_repeat)
            decision = await off_loop_if_large(transaction.answer, request, steps)
            change = await off_loop_if_large(transaction.change, request, decision)
            try:
                committed = await sessions.commit(key, change)
            except (StoreBusyError, IdempotencyConflictError):
                raise  # nothing was applied
            except BaseException:
                instalment_of = usage.hold_id if usage and request.step.is_instalment else None
                lost = LostCommit(key, request.id, change.expected, transaction.now, instalment_of)
                attempt.resolve = partial(lost.resolve, sessions, self._clock)
                raise
            if isinstance(committed, bytes):
                return committed
            if committed:
                if cached is not None:
                    cache.learn(cached.version == change.expected)
                cache.put(key, Snapshot(change.version, change.head, change.runs))
                self._on_write(change.spend, bool(change.events))
                return decision
            # A stale copy is no sign of a race.
            snapshot = await (turn.load if snapshot is cached else turn.take)(run)

    async def _decide_detached(
        self, request: Request, key: str, attempt: _Attempt, erased: Erased | None
    ) -> Decision:
        """Also for a request that has outlasted an erasure. Of that, only the cost is stored."""
        if erased == "app":
            return stopped_decision(request.id, request.policy)
        if erased == "customer":
            request.customer_id = None
        transaction = Transaction(Snapshot(), request.policy, self._clock(), request.id, epoch=key)
        request.admitted_at = request.admitted_at or transaction.now
        if self.ledger.concerns(request, request.customer_id):
            await self._post(request, attempt, request.customer_id, transaction.now)
        steps = await off_loop_if_large(transaction.steps_of, request)
        decision = await off_loop_if_large(transaction.answer, request, steps)
        if rows := transaction.spend(request):
            hold_id = request.step.usage and request.step.usage.hold_id
            # It counts once, so the way to be sure of it is to send it again.
            attempt.resolve = partial(
                self._add_spend, scoped_key(request.app.uid, hold_id or request.id), rows
            )
            try:
                await attempt.resolve()
            except StoreBusyError:
                attempt.resolve = None
                raise
        if (events := transaction.events(request)) and not (erased or await self.tombstones.over(request)):
            await self._trips.add(key, events, transaction.entries())
            self._on_write((), True)
        return decision

    async def _add_spend(self, charge_key: str, rows: Sequence[SpendRow]) -> bool:
        await self._spend.add(charge_key, rows)
        self._on_write(rows, False)
        return True

    async def _post(
        self,
        request: Request,
        attempt: _Attempt,
        customer_id: str | None,
        now: float,
        is_repeat: bool = False,
    ) -> None:
        """Visit the ledger once, unless a later version of the session shows that the visit was wrong."""
        posting = self.ledger.draft(request, customer_id, now, is_repeat)
        if (earlier := attempt.posting) is not None:
            if (earlier.customer_id, earlier.charge_id) == (customer_id, posting.charge_id):
                if earlier.release:  # a server that writes back an outage may have taken that hold since
                    await self.ledger.post(request, earlier)
                return
            await self.ledger.withdraw(request.app.uid, earlier, now)
        attempt.posting = posting
        request.posted = await self.ledger.post(request, posting)

    async def _match_hold(self, request: Request, posting: Posting, decision: Decision) -> None:
        """Cut the ledger's hold down to what the decision granted."""
        app_uid, now = request.app.uid, self._clock()
        if decision.hold_id != request.id:
            await self._now_or_later(partial(self._release, app_uid, posting))
        elif (granted := Decimal(decision.hold_usd or 0)) != posting.hold:
            with contextlib.suppress(StoreUnavailableError, StoreBusyError):  # its settlement frees it all
                await self.ledger.cut_hold(app_uid, posting, granted, now)

    async def _release(self, app_uid: str, posting: Posting) -> bool:
        await self.ledger.withdraw(app_uid, posting, self._clock(), keeps_charge=True)
        return True

    async def _undo(self, app_uid: str, attempt: _Attempt) -> bool:
        """Leave no turn, no hold, and no charge that the session lacks. True if its write was applied."""
        if attempt.turn is not None:
            await attempt.turn.give_up()
        was_applied = attempt.resolve is not None and await attempt.resolve()
        if attempt.posting is not None:
            await self.ledger.withdraw(app_uid, attempt.posting, self._clock(), keeps_charge=was_applied)
            attempt.posting = None
        return was_applied

    async def _now_or_later(self, work: Callable[[], Awaitable[bool]]) -> asyncio.Task[bool] | None:
        try:
            await work()
        except (StoreUnavailableError, StoreBusyError):
            return self._loose_ends.tie(work)
        except asyncio.CancelledError:
            self._loose_ends.tie(work)
            raise
        return None


def _read_receipt(receipt: bytes) -> Decision:
    try:
        return _decode(receipt)
    except (msgspec.DecodeError, UnicodeError):
        metrics.UNREADABLE_STATE.inc()
        raise StoreUnavailableError("The stored answer for an Idempotency-Key is unreadable.") from None

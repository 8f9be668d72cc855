"""Read, let the engine decide, and commit. If the commit is rejected or the store fails, decide again."""

import asyncio
import random
import time
from collections.abc import Callable

from msgspec.structs import replace

from runguard.accounts.cap_cache import CustomerCaps
from runguard.checks.budget import WARN_AT
from runguard.common.bodies.off_loop import off_loop_if_large
from runguard.engine.refusals import stopped_decision
from runguard.guard import tombstones
from runguard.guard.answers import answer_keys
from runguard.guard.counters import Cap, caps_of
from runguard.guard.history import History
from runguard.guard.receipts import Receipt, add_figures, first_answer
from runguard.guard.request import Request, SideWriter
from runguard.guard.session_lock import SessionLocks
from runguard.guard.stored_session import StoredSession
from runguard.guard.tasks import TaskView
from runguard.guard.transaction import Transaction, charge_id_of, settled_hold
from runguard.state.base import (
    LOG_ENTRIES,
    Applied,
    Balance,
    Change,
    Commit,
    Query,
    RerouteError,
    Seen,
    StoreBusyError,
    Values,
    counter_name,
    pack,
)
from runguard.state.cache import Cached
from runguard.state.failover import Route, Stores
from runguard.wire import Decision

CONTENTION_SECONDS = 5
_QUICK_RETRIES = 3
_PAUSE_SECONDS = 0.005


class Committer:
    def __init__(
        self,
        stores: Stores,
        customer_caps: CustomerCaps,
        clock: Callable[[], float],
        on_commit: Callable[[Request, History], None],
    ) -> None:
        self.stores = stores
        self.customer_caps = customer_caps
        self.clock = clock
        self._on_commit = on_commit
        self._locks = SessionLocks()  # so that this process's requests for a session do not conflict

    async def decide(self, request: Request) -> Decision:
        """Raises StoreBusyError, IdempotencyConflictError and StoreUnavailableError."""
        key = request.session_key
        if request.is_detached:
            return await self._decide_on_any_store(request, key)
        if not (self._locks.try_acquire(key) or await self._locks.wait(key, CONTENTION_SECONDS)):
            raise StoreBusyError
        try:
            return await self._decide_on_any_store(request, key)
        finally:
            self._locks.release(key)

    def charge_later(self, request: Request) -> None:
        """Count the request's usage without reading its session."""
        if request.step.usage is not None:
            key, now = request.session_key, self.clock()
            cached = self.stores.cache.records.get(key)
            stored = (
                StoredSession(cached.record, cached.mark, now) if cached else StoredSession(None, None, now)
            )
            values = Values((), (), [Balance()])
            transaction = Transaction(request, key, stored, (), values, now, self.customer_caps)
            transaction.decide()
            self._keep_only_charge(request, transaction.change(False), transaction.history())

    async def _decide_on_any_store(self, request: Request, key: str) -> Decision:
        account, may_fall_back = request.app.account_id, request.policy.general.on_store_failure == "local"
        attempts = _Attempts(self, request, key)
        try:
            decision, history = await self.stores.on_any_route(account, may_fall_back, attempts.decide_on)
        except BaseException:
            if (unanswered := attempts.unanswered) is not None:
                self._keep_only_charge(request, *unanswered)
            raise
        if history is not None:
            self._on_commit(request, history)
        return decision

    def _keep_only_charge(self, request: Request, change: Change, history: History) -> None:
        """For a request that gets no decision. Its usage was real, and nobody will settle its hold."""
        if change.charge_id or change.holds:
            if change.holds:
                change.dropped = request.receipt_keys  # or a repeat would be told that it has the hold
            change.releases = [*change.releases, *(hold.id for hold in change.holds)]
            change.holds, change.marks = (), {}
            self.stores.of(request.app.account_id).save_later(
                change, pack(History(history.at, history.spend))
            )


class _Attempts:
    """One request's attempts to commit, on one store after another."""

    __slots__ = ("_committer", "_erased", "_key", "_request", "_tasks", "unanswered")

    def __init__(self, committer: Committer, request: Request, key: str) -> None:
        self.unanswered: tuple[Change, History] | None = None  # a commit that may have been applied
        self._committer = committer
        self._request = request
        self._key = key
        self._erased: tombstones.Erased | None = None

    async def decide_on(self, route: Route) -> tuple[Decision, History | None]:
        """The history is None if nothing was committed."""
        request, key, cache = self._request, self._key, self._committer.stores.cache
        cached = None if request.is_detached else cache.records.get(key)
        self._tasks = TaskView(request.app.uid, key, cache)
        customer_id = request.customer_id
        values: Values | None = None
        is_fresh, rejections, began = False, 0, time.monotonic()
        while True:
            if values is None:
                now = self._committer.clock()
                caps = self._caps(customer_id, now)
                query = self._query(caps, now)
                if not is_fresh and not route.is_fallback:
                    values = self._cached_values(cached, caps, len(query.keys))
                if values is None:
                    values, is_fresh = await route.read(query), True
            receipt = values.records[1] if request.claim is not None else None
            if request.claim and receipt and (answer := first_answer(receipt, request.claim.body_digest)):
                if self.unanswered is not None and answer.decision_id == request.id:
                    # This receipt is from our unanswered commit, which the database may void. So send it again.
                    change, history = self.unanswered
                    self._committer.stores.of(request.app.account_id).save_later(change, pack(history))
                return answer, None
            if values.is_charged and self.unanswered is not None:
                self._save_charge(*self.unanswered)

            stored = self._open_session(values, cached if is_fresh else None, route, now)
            if await self._outlasts_erasure(stored, route, now):
                if self._erased == "app":
                    return stopped_decision(request.id, request.policy), None
                cached, customer_id, values = None, request.customer_id, None
                continue
            if (own_customer := request.customer_id or stored.session.customer_id) != customer_id:
                customer_id, earlier = own_customer, caps
                if (caps := self._caps(customer_id, now)) != earlier:
                    values = None
                    continue

            tasks = None if request.is_detached else self._tasks
            transaction = Transaction(
                request, key, stored, caps, values, now, self._committer.customer_caps, tasks
            )
            decision = await off_loop_if_large(transaction.decide)
            if not is_fresh and transaction.has_tripped_budget:  # no refusal rests on the cache
                values, is_fresh = None, True
                continue
            if request.may_wait and decision.is_held_back:
                request.customer_id = customer_id
                return decision, None
            result = await self._commit(route, transaction, decision, stored, query, values, caps, is_fresh)
            if isinstance(result, History):
                request.customer_id = customer_id
                return decision, result
            values, is_fresh, rejections = result, True, rejections + 1
            if rejections > _QUICK_RETRIES:
                if time.monotonic() - began > CONTENTION_SECONDS:
                    raise StoreBusyError
                await asyncio.sleep(random.uniform(0, _PAUSE_SECONDS * rejections))
                values = None

    def _save_charge(self, change: Change, history: History) -> None:
        """The charge that a retry finds may be its own unanswered commit, which the database may void."""
        if change.charge_id:
            charge = replace(change, releases=(), holds=(), marks={}, dropped=())
            sync = self._committer.stores.of(self._request.app.account_id)
            sync.save_later(charge, pack(History(history.at, history.spend)))

    async def _commit(
        self,
        route: Route,
        transaction: Transaction,
        decision: Decision,
        stored: StoredSession,
        query: Query,
        values: Values,
        caps: list[Cap],
        is_fresh: bool,
    ) -> History | Values:
        """Returns the current values if it is rejected."""
        request, key = self._request, self._key
        decision.degraded = decision.local = route.is_fallback
        change, history = transaction.change(self.unanswered is not None), transaction.history()
        timeline = await off_loop_if_large(transaction.timeline)
        if history.trips:
            await self._complete_trips(route, history, timeline, stored)
        commit = Commit(query, at_most=transaction.at_most(is_fresh), change=change, history=pack(history))
        shared = [(cap.setting, cap.usd) for cap in caps]
        commit.seen = list(map(Seen.of, values.records, values.marks))
        if not request.is_detached:
            keeps_windows = route.is_fallback and not route.is_memory
            write, record, checkpoint = stored.write(request.id, timeline, keeps_windows, route.is_memory)
            if checkpoint is not None:
                change.marks = {**change.marks, key: checkpoint}
            commit.writes = [write]
            if isinstance(request.tracker, SideWriter):
                commit.side_writes = request.tracker.side_writes()
            if request.claim is not None:
                receipt = Receipt(key, request.claim.body_digest, decision, shared, transaction.customer_tag)
                commit.writes.append(receipt.write())
            self._tasks.add_to(commit)

        earlier, self.unanswered = self.unanswered, (change, history)
        try:
            result = await route.commit(commit)
        except RerouteError:
            self.unanswered = earlier
            raise
        if not isinstance(result, Applied):
            self.unanswered = earlier
            return result if request.is_detached else self._tasks.rejected(result)

        cache = self._committer.stores.cache
        if not request.is_detached:
            self._tasks.applied(commit)
            cache.records[key] = Cached(
                record,
                checkpoint or stored.mark,
                result.balances[0],
                query.now + write.seconds,
                route.is_memory,
            )
        for cap, balance in zip(caps, result.balances[1:], strict=True):
            cache.balances[cap.counter] = balance
        add_figures(decision, shared, result.balances)
        return history

    async def _complete_trips(
        self, route: Route, history: History, timeline: list[bytes], stored: StoredSession
    ) -> None:
        """Give them the timeline so far, or drop them if their session or customer has been erased."""
        request = self._request
        if request.is_detached and (self._erased or await tombstones.over(route.read, request, history.at)):
            history.trips = []
        elif not request.is_detached and not stored.is_new:
            (record,) = (await route.read(Query(history.at, [self._key], with_logs=True))).records
            timeline = [*(record.log if record else ()), *timeline]
        history.timeline = timeline[-LOG_ENTRIES:] if history.trips else []
        history.first_customer = next(iter(stored.session.customers), "")

    def _caps(self, customer_id: str | None, now: float) -> list[Cap]:
        request = self._request
        if request.step.usage is None and not request.step.is_action:
            return []
        budget, own_caps = request.policy.budget, self._committer.customer_caps
        return caps_of(
            request.app, budget, own_caps, request.key_id, None if request.is_free else customer_id, now
        )

    def _query(self, caps: list[Cap], now: float) -> Query:
        request, key = self._request, self._key
        keys = [] if request.is_detached else [key, *request.receipt_keys]
        keys += answer_keys(request)
        counters = [counter_name(key), *(cap.counter for cap in caps)]
        return Query(now, keys, counters, charge_id_of(request, key), settled_hold(request, key))

    def _cached_values(self, cached: Cached | None, caps: list[Cap], key_count: int) -> Values | None:
        """None unless everything is cached, and far from its cap. Keys besides the session's are taken to be new."""
        request, known = self._request, self._committer.stores.cache.balances
        nothing = (None,) * key_count
        if request.is_detached or (request.is_session_new and cached is None):
            values = Values(nothing, nothing, [Balance()])
        elif cached is None or cached.is_from_memory:
            return None
        else:
            values = Values((cached.record, *nothing[1:]), (cached.mark, *nothing[1:]), [cached.balance])
        balances = [*values.balances]
        for cap in caps:
            balance = known.get(cap.counter)
            if balance is None or balance.usd + balance.held_usd >= cap.usd * WARN_AT:
                return None
            balances.append(balance)
        values.balances = balances
        return (
            values if balances[0].usd + balances[0].held_usd < request.policy.budget.quiet_below[0] else None
        )

    def _open_session(self, values: Values, cached: Cached | None, route: Route, now: float) -> StoredSession:
        if self._request.is_detached:
            return StoredSession(None, None, now)
        record, mark = values.records[0], values.marks[0]
        if cached is not None and cached.is_better_than(record, mark, route.is_fallback):
            return StoredSession(cached.record, mark, now, is_copy=True)
        return StoredSession(record, mark, now)

    async def _outlasts_erasure(self, stored: StoredSession, route: Route, now: float) -> bool:
        """Whether its session, customer or app has been erased since the request was admitted.

        If so, the request is detached from its session, and only its cost will be stored.
        """
        request = self._request
        if request.admitted_at is None:
            request.admitted_at = now
            return False
        if request.is_detached:
            may_be_erased = request.customer_id is not None and request.step.usage is not None
        else:  # an erasure leaves a session begun anew or edited, so most requests need not ask
            session = stored.session
            may_be_erased = (
                session.started_at > request.admitted_at or session.erased_at >= request.admitted_at
            )
        if self._erased or not may_be_erased:
            return False
        self._erased = await tombstones.over(route.read, request, now)
        if self._erased == "customer":
            request.customer_id = None
        if self._erased:
            request.is_detached, request.claim = True, None
        return self._erased is not None

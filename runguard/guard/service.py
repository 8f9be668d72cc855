"""What every door asks for a decision, and what it answers when the state store fails."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence

from runguard.accounts.cap_cache import CustomerCaps
from runguard.accounts.key_cache import App
from runguard.accounts.setup.status import SetupStatus
from runguard.accounts.stops import Stops
from runguard.common import metrics
from runguard.engine.refusals import stopped_decision
from runguard.guard.committer import Committer
from runguard.guard.counters import caps_of_several
from runguard.guard.history import History
from runguard.guard.request import Request
from runguard.guard.sessions import Sessions
from runguard.guard.waiting import WaitingLines
from runguard.policy import Policy
from runguard.state.base import Query, StoreBusyError, StoreUnavailableError
from runguard.state.failover import Stores
from runguard.wire import CapUse, Decision

_LONG_WAIT_SECONDS = 10

log = logging.getLogger("runguard.guard")


class Guard:
    def __init__(
        self,
        stores: Stores,
        setup_status: SetupStatus,
        customer_caps: CustomerCaps,
        stops: Stops,
        clock: Callable[[], float] = time.time,
        is_short_of_memory: Callable[[], bool] = lambda: False,
    ) -> None:
        self.stores = stores
        self.sessions = Sessions(stores, customer_caps, clock)
        self.stops = stops
        self.clock = clock
        self.tripped = asyncio.Event()  # set when a trip is committed
        self.tripped_accounts: set[int] = set()
        self._committer = Committer(stores, customer_caps, clock, self._note_commit)
        self._customer_caps = customer_caps
        self._setup_status = setup_status
        self._is_short_of_memory = is_short_of_memory
        self._lines = WaitingLines(self._decide_now, self._must_not_wait, self._note_wait)

    async def decide(self, request: Request) -> Decision:
        """Raises StoreBusyError, IdempotencyConflictError, and StoreUnavailableError if the policy says `deny`."""
        if request.client_left is None:
            return await self._decide_now(request)
        return await self._lines.decide_in_turn(request, request.client_left)

    async def record(self, request: Request) -> Decision:
        """For a charge, which is not to pass unchecked. Raises StoreBusyError and StoreUnavailableError."""
        if (decision := await self._decide_now(request)).is_unchecked:
            raise StoreUnavailableError("A charge found no store.")
        return decision

    def refuse_as_stopped(self, decision_id: str, policy: Policy) -> Decision:
        """For work that was admitted before its stop. Nothing is stored."""
        return stopped_decision(decision_id, policy)

    async def _decide_now(self, request: Request) -> Decision:
        started = time.perf_counter()
        request.decided_at = self.clock()
        request.is_stopped = self.stops.covers(request.app.uid, request.session_id)
        try:
            decision = await self._committer.decide(request)
        except StoreUnavailableError as error:
            request.admitted_at = request.admitted_at or self.clock()
            return self._degrade(error, request)
        except StoreBusyError:
            if not request.is_stopped:
                raise
            return self._stopped_without_store(request)  # after an error, clients would go on
        if request.may_wait and decision.is_held_back:
            return decision
        if request.claim is None or decision.decision_id == request.id:  # a repeat counts once
            self._count(request, decision, time.perf_counter() - started)
        return decision

    async def cap_uses(
        self, app: App, customer_ids: Sequence[str] = (), key_ids: Sequence[str] = ()
    ) -> list[CapUse]:
        """The caps of the account, the app and these customers and keys, as of the latest sync."""
        now = self.clock()
        if not (caps := caps_of_several(app, self._customer_caps, key_ids, customer_ids, now)):
            return []
        values = await self.stores.sql.read(
            app.account_id, Query(now, counters=[cap.counter for cap in caps])
        )
        return [cap.use(app.uid, balance) for cap, balance in zip(caps, values.balances, strict=True)]

    def _must_not_wait(self, request: Request) -> bool:
        """A request that waits keeps its body in memory, which other apps may need."""
        return self._is_short_of_memory() or self.stops.covers(request.app.uid, request.session_id)

    def _note_wait(self, request: Request, seconds: float) -> None:
        if seconds >= min(_LONG_WAIT_SECONDS, request.policy.budget.max_wait_seconds):
            self._setup_status.waited_long(request.app.uid, request.step.model or "")

    def _note_commit(self, request: Request, history: History) -> None:
        if request.step.usage is not None:
            self._lines.wake(request)
        if history.trips:
            self.tripped_accounts.add(request.app.account_id)
            self.tripped.set()
        for row in history.spend:
            if row.is_fallback and row.cost_usd > 0:
                self._setup_status.charged_fallback(row.app_uid, row.model)

    def _stopped_without_store(self, request: Request) -> Decision:
        self._committer.charge_later(request)  # a stopped agent does not try again
        decision = stopped_decision(request.id, request.policy)
        decision.degraded = True
        return decision

    def _degrade(self, error: StoreUnavailableError, request: Request) -> Decision:
        policy = request.policy
        self.stores.outage.failed(error)
        if request.is_stopped:  # which needs no state store
            return self._stopped_without_store(request)
        denies = policy.general.on_store_failure == "deny"
        metrics.DEGRADED.labels("deny" if denies else "allow").inc()
        if denies:
            raise error
        log.debug(
            "Allowed unchecked.",
            extra={"decision_id": request.id, "app_id": request.app.app_id, "degraded": True},
        )
        return Decision(True, request.id, dict.fromkeys(policy.settings, "skipped"), [], degraded=True)

    def _count(self, request: Request, decision: Decision, seconds: float) -> None:
        self._setup_status.decided(
            request.app.uid, request.key_id, decision, request.step, request.begins_run
        )
        metrics.count_decision(decision.reason, decision.checks, seconds)
        if decision.local:
            metrics.DEGRADED.labels("local").inc()
        if not decision.allowed or log.isEnabledFor(logging.DEBUG):
            _log(request.app, decision)


def _log(app: App, decision: Decision) -> None:
    fields: dict[str, object] = {"decision_id": decision.decision_id, "app_id": app.app_id}
    if decision.degraded:
        fields["degraded"] = True
    if decision.allowed:
        log.debug("Allowed.", extra=fields)
    else:
        log.info("Refused.", extra=fields | {"reason": decision.reason, "event_id": decision.event_id})

"""What every door asks for a decision, and what it answers when the state store fails."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from decimal import Decimal

from runguard.accounts.customer_caps import CustomerCaps
from runguard.accounts.key_cache import App
from runguard.accounts.setup_status import SetupStatus
from runguard.accounts.stops import Stops
from runguard.engine.refusals import stopped_decision
from runguard.engine.session import Run
from runguard.guard.committer import Committer
from runguard.guard.local.fallback import Fallback
from runguard.guard.request import Request
from runguard.infra import metrics
from runguard.infra.outage_log import OutageLog
from runguard.lib.money import ZERO
from runguard.policy import Policy
from runguard.store.spend_rows import SpendRow
from runguard.store.state.base import StateStore, StoreBusyError, StoreUnavailableError, scoped_key
from runguard.wire import Decision

log = logging.getLogger("runguard.guard")


class Guard:
    def __init__(
        self,
        store: StateStore,
        setup_status: SetupStatus,
        customer_caps: CustomerCaps,
        stops: Stops,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.fallback = fallback = Fallback(store, customer_caps, clock, self._note_write)
        self._store = store = fallback.watched_store
        self._committer = Committer(
            store, customer_caps, clock, self._note_write, is_diverted=fallback.backlogs.__contains__
        )
        self.ledger = self._committer.ledger
        self.tombstones = self._committer.tombstones
        self.stops = stops
        self.records = store.records
        self.outage = OutageLog(store.name, "Until it is back, each app's on_store_failure decides.")
        self.tripped = asyncio.Event()  # set when events are queued
        self.has_queued_spend = False  # or a run's summary, which travels with it
        self._setup_status = setup_status
        self._clock = clock

    async def decide(self, request: Request) -> Decision:
        """Raises StoreBusyError, IdempotencyConflictError, and StoreUnavailableError if the policy says `deny`."""
        started = time.perf_counter()
        request.is_stopped = self.stops.covers(request.app.uid, request.session_id)
        try:
            decision = await self._decide_somewhere(request)
        except StoreUnavailableError as error:
            request.admitted_at = request.admitted_at or self._clock()
            return self._degrade(error, request)
        except StoreBusyError:
            if not request.is_stopped:
                raise
            return _stopped_unrecorded(request)  # after an error, clients would go on
        if request.claim is None or decision.decision_id == request.id:  # a repeat counts once
            self._count(request, decision, time.perf_counter() - started)
        return decision

    async def resume(self, app: App, session_id: str, add_usd: Decimal = ZERO) -> bool:
        await self.fallback.write_back.write(scoped_key(app.uid, session_id))
        return await self._committer.resume(app, session_id, add_usd)

    async def reset(self, app: App, session_id: str) -> None:
        await self.fallback.write_back.write(key := scoped_key(app.uid, session_id))
        await self._store.sessions.delete(key)

    async def latest_run(self, app: App, session_id: str, besides: str) -> Run | None:
        if scoped_key(app.uid, session_id) not in self.fallback.backlogs:
            run = await self._committer.latest_run(app, session_id, besides)
            if run is not None or not _falls_back(app.policy):
                return run
        return await self.fallback.latest_run(app, session_id, besides)

    async def keep_record_for_later(
        self, request: Request, key: str, value: bytes | None, seconds: int = 0
    ) -> bool:
        """After the store has refused it. None deletes the record. False if the policy keeps nothing."""
        if _falls_back(request.policy):
            await self.fallback.keep_record(request, key, value, seconds)
        return _falls_back(request.policy)

    def forget(self, is_chosen: Callable[[str], bool]) -> None:
        self._committer.forget(is_chosen)
        self.fallback.forget(is_chosen)

    async def close(self) -> None:
        """Store what an outage has left in memory, if the store is back."""
        await self._committer.close()
        await self.fallback.write_back.close()

    async def _decide_somewhere(self, request: Request) -> Decision:
        backlogs = self.fallback.backlogs
        if backlogs and (key := scoped_key(request.app.uid, request.session_id)) in backlogs:
            # The store lacks some of this session's steps, and perhaps its halt.
            await self.fallback.write_back.let_finish(key)
            if key in backlogs:
                if request.policy.general.on_store_failure == "deny":
                    raise StoreUnavailableError(f"{self._store.name} lacks a session's latest steps.")
                request.posted = request.lost_write = None
                return await self._decide_locally(request)
        try:
            decision = await self._committer.decide(request)
        except StoreUnavailableError as error:
            if not _falls_back(request.policy):
                raise
            self.outage.failed(error)
        except StoreBusyError:
            # A stopped agent does not try again, so the usage that it reports would be lost.
            if not (request.is_stopped and _falls_back(request.policy)):
                raise
            request.posted = None
        else:
            self.outage.recovered()
            return decision
        return await self._decide_locally(request)

    async def _decide_locally(self, request: Request) -> Decision:
        decision = await self.fallback.decide(request)
        metrics.DEGRADED.labels("local").inc()
        return decision

    def _note_write(self, rows: Sequence[SpendRow], has_tripped: bool) -> None:
        self.has_queued_spend = True
        if has_tripped:
            self.tripped.set()
        for row in rows:
            if row.is_fallback and row.cost_usd > 0:
                self._setup_status.charged_fallback(row.app_uid, row.model)

    def _degrade(self, error: StoreUnavailableError, request: Request) -> Decision:
        policy = request.policy
        self.outage.failed(error)
        if request.is_stopped:  # which needs no state store
            return _stopped_unrecorded(request)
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
        self._setup_status.decided(request.app.uid, decision, request.step)
        metrics.count_decision(decision, seconds)
        if not decision.allowed or log.isEnabledFor(logging.DEBUG):
            _log(request.app, decision)


def _falls_back(policy: Policy) -> bool:
    return policy.general.on_store_failure == "local"


def _stopped_unrecorded(request: Request) -> Decision:
    decision = stopped_decision(request.id, request.policy)
    # Early clients let every degraded answer pass. The proxy's charges need the flag, to be sent again.
    decision.degraded = request.step.is_instalment or not request.step.judged
    return decision


def _log(app: App, decision: Decision) -> None:
    fields: dict[str, object] = {"decision_id": decision.decision_id, "app_id": app.app_id}
    if decision.degraded:
        fields["degraded"] = True
    if decision.allowed:
        log.debug("Allowed.", extra=fields)
    else:
        log.info("Refused.", extra=fields | {"reason": decision.reason, "event_id": decision.event_id})

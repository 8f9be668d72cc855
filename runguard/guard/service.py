"""Load a session, let the engine decide, and commit; on a conflict, again."""

import asyncio
import logging
import random
import re
import time
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

import msgspec

from runguard.accounts.key_cache import App
from runguard.accounts.setup_status import SetupStatus
from runguard.engine.session import run_key
from runguard.guard.ledger import Ledger
from runguard.guard.session_lock import SessionLocks
from runguard.guard.snapshot_cache import SnapshotCache
from runguard.guard.transaction import RunNotLoadedError, Transaction
from runguard.infra import metrics
from runguard.infra.outage_log import OutageLog
from runguard.lib.lenient_json import encode_json
from runguard.policy import Policy
from runguard.store.state.base import Snapshot, StateStore, StoreBusyError, StoreUnavailableError, scoped_key
from runguard.wire import AppSpend, Decision, Step

CONTENTION_SECONDS = 5
_CLAIM = re.compile(r"(\w+):([0-9a-f]{24})")

log = logging.getLogger("runguard.guard")

# Runs steps through `Transaction.decide` and picks the answer. It is called again after a conflict,
# so it must change nothing outside the transaction.
Work = Callable[[Transaction], Decision]

_decode = msgspec.json.Decoder(Decision).decode


class Idempotency(NamedTuple):
    key: str
    body_digest: str


class IdempotencyConflictError(Exception):
    """The key was used before, with another body."""


class Guard:
    """Its methods raise StoreBusyError, and StoreUnavailableError where the policy says `deny`."""

    def __init__(
        self, store: StateStore, activity: SetupStatus, clock: Callable[[], float] = time.time
    ) -> None:
        self.ledger = Ledger(store)
        self.outage = OutageLog(store.name, "Until it is back, each app's on_store_failure decides.")
        self.tripped = asyncio.Event()  # set when events are queued
        self._store = store
        self._activity = activity
        self._clock = clock
        self._cache = SnapshotCache()
        self._turns = (
            SessionLocks()
        )  # so that this process's requests for a session do not conflict with each other

    def decide(
        self,
        app: App,
        session_id: str,
        step: Step,
        policy: Policy | None = None,
        idempotency: Idempotency | None = None,
    ) -> Coroutine[Any, Any, Decision]:
        return self.transact(app, session_id, step, lambda tx: tx.decide(step), policy, idempotency)

    async def transact(
        self,
        app: App,
        session_id: str,
        main_step: Step,
        work: Work,
        policy: Policy | None = None,
        idempotency: Idempotency | None = None,
        *,
        detached: bool = False,
    ) -> Decision:
        """Commit several steps as one.

        Only `main_step` may carry usage or a reservation, and its `run_id` says which run to load first.
        A `detached` session starts empty each time: its events are stored, once, and its state is not.
        """
        started = time.perf_counter()
        policy = policy or app.policy
        step_id = random.getrandbits(96).to_bytes(12).hex()
        key = scoped_key(app.uid, session_id)
        receipt_key = decision = spend = None
        try:
            if idempotency is not None:
                receipt_key = scoped_key(app.uid, idempotency.key)
                step_id, decision = await self._claim(key, receipt_key, idempotency.body_digest, step_id)
                if decision is not None:
                    return decision
            if policy.budget.caps_app and (main_step.usage is not None or main_step.is_action):
                spend = await self.ledger.post(app.uid, session_id, main_step, step_id, policy, self._clock())
            attempt = _Attempt(app.uid, session_id, key, step_id, policy, work, spend, receipt_key)
            if detached:
                decision = await self._run_detached(attempt)
            elif self._turns.try_take(key) or await self._turns.wait(key, CONTENTION_SECONDS):
                try:
                    decision = await self._run(
                        attempt, run_key(main_step.run_id), started + CONTENTION_SECONDS
                    )
                finally:
                    self._turns.give_back(key)
            else:
                raise StoreBusyError
        except StoreUnavailableError as error:
            return self._degrade(error, app, policy, step_id)
        finally:
            if (
                spend is not None
                and main_step.reserve_usd
                and (decision is None or decision.hold_id != step_id)
            ):
                await self.ledger.release(app.uid, session_id, step_id, self._clock())
        self.outage.recovered()
        self._activity.decided(app.uid, decision)
        metrics.count_decision(decision, time.perf_counter() - started)
        if not decision.allowed or log.isEnabledFor(logging.DEBUG):
            _log(app, decision)
        return decision

    async def _claim(
        self, key: str, receipt_key: str, digest: str, step_id: str
    ) -> tuple[str, Decision | None]:
        """The id of the key's first use, and its answer if it got one."""
        earlier = await self._store.claim(receipt_key, f"{digest}:{step_id}".encode())
        claim = _CLAIM.fullmatch(earlier.decode(errors="replace")) if earlier else None
        if claim is None:
            return step_id, None
        earlier_digest, earlier_id = claim.groups()
        if earlier_digest != digest:
            raise IdempotencyConflictError
        receipt = await self._store.receipt(key, receipt_key)
        return earlier_id, None if receipt is None else _read_receipt(receipt)

    async def _run(self, attempt: "_Attempt", run: int, deadline: float) -> Decision:
        store, cache, key = self._store, self._cache, attempt.key
        cached = cache.take(key)
        snapshot = cached if cache.is_trusted else None
        conflicts = 0
        while not conflicts or time.perf_counter() < deadline:
            snapshot = snapshot or await store.load(key, run)
            transaction = Transaction(snapshot, attempt.policy, self._clock(), attempt.step_id, attempt.spend)
            try:
                decision = attempt.work(transaction)
            except RunNotLoadedError as missing:
                run = missing.key
                loaded = await store.load(key, run)
                if loaded.version == snapshot.version:
                    loaded.runs = {**snapshot.runs, **loaded.runs}
                else:
                    conflicts += 1
                snapshot = loaded
                continue
            change = transaction.change(attempt.step_id.encode(), attempt.app_uid, attempt.session_id)
            if attempt.receipt_key is not None:
                change.receipt_key, change.receipt = attempt.receipt_key, encode_json(decision)
            committed = await store.commit(key, change)
            if isinstance(committed, bytes):
                return _read_receipt(committed)
            if committed:
                if cached is not None:
                    cache.learn(cached.version == change.expected)
                cache.put(key, Snapshot(change.version, change.head, change.runs))
                if change.events:
                    self.tripped.set()
                return decision
            snapshot = None
            conflicts += 1
            if conflicts > 2:
                await asyncio.sleep(random.uniform(0, 0.002))
        raise StoreBusyError

    async def _run_detached(self, attempt: "_Attempt") -> Decision:
        transaction = Transaction(
            Snapshot(), attempt.policy, self._clock(), attempt.step_id, attempt.spend, epoch=attempt.key
        )
        decision = attempt.work(transaction)
        if events := transaction.events(attempt.app_uid, attempt.session_id):
            await self._store.enqueue(attempt.key, events, transaction.entries())
            self.tripped.set()
        return decision

    def _degrade(self, error: StoreUnavailableError, app: App, policy: Policy, step_id: str) -> Decision:
        self.outage.failed(error)
        metrics.DEGRADED.labels(policy.general.on_store_failure).inc()
        if policy.general.on_store_failure == "deny":
            raise error
        log.debug(
            "Allowed unchecked.", extra={"decision_id": step_id, "app_id": app.app_id, "degraded": True}
        )
        return Decision(True, step_id, dict.fromkeys(policy.settings, "skipped"), [], degraded=True)


class _Attempt(msgspec.Struct):
    app_uid: str
    session_id: str
    key: str
    step_id: str
    policy: Policy
    work: Work
    spend: AppSpend | None
    receipt_key: str | None


def _read_receipt(receipt: bytes) -> Decision:
    try:
        return _decode(receipt)
    except (msgspec.DecodeError, UnicodeError):
        metrics.UNREADABLE_STATE.inc()
        raise StoreUnavailableError("The stored answer for an Idempotency-Key is unreadable.") from None


def _log(app: App, decision: Decision) -> None:
    fields = {"decision_id": decision.decision_id, "app_id": app.app_id}
    if decision.allowed:
        log.debug("Allowed.", extra=fields)
    else:
        log.info("Refused.", extra=fields | {"reason": decision.reason, "event_id": decision.event_id})

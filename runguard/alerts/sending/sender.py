"""Sends the deliveries that are due. Each channel has a task of its own, so none waits for another."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable

from cryptography.fernet import InvalidToken

from runguard.alerts.base import Alert, Target
from runguard.alerts.channel_queries import DAMAGED_MESSAGE, UNKNOWN_KEY_MESSAGE
from runguard.alerts.kinds import KINDS
from runguard.alerts.leases import (
    AttemptOutcome,
    Claim,
    PendingChannel,
    claim_delivery,
    record_outcome,
    waiting_channels,
)
from runguard.alerts.sending.retries import outcome_of
from runguard.alerts.sending.transport import Answer, NoAnswerError, post
from runguard.common import metrics
from runguard.common.egress import Egress
from runguard.common.times import utc
from runguard.db.database import Database, DatabaseUnavailableError
from runguard.keyring import Keyring

LEASE_SECONDS = 40  # longer than the slowest claim (15 s) and the slowest send (20 s) together
_STRANDED_SECONDS = 60

log = logging.getLogger(__name__)


class Sender:
    def __init__(
        self,
        database: Database,
        egress: Egress,
        keyring: Keyring,
        public_url: str | None,
        clock: Callable[[], float],
    ) -> None:
        self.woken = asyncio.Event()
        self.idle_seconds = 5  # how often to look for deliveries that another server has left
        self._database = database
        self._egress = egress
        self._keyring = keyring
        self._public_url = public_url
        self._clock = clock
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._queries = asyncio.Semaphore(2)  # a burst of alerts must not take every database connection
        self._next_due = math.inf
        self._next_look = -math.inf  # monotonic
        self._undecryptable_reported_at = -math.inf
        self._is_stopping = False
        for kind in KINDS:  # start each counter at 0, or Prometheus's rate() misses the first failure
            metrics.ALERT_FAILURES.labels(kind, "true")
            metrics.ALERT_FAILURES.labels(kind, "false")

    def wake(self) -> None:
        self._next_look = -math.inf
        self.woken.set()

    def seconds_to_wait(self) -> float:
        """Until `dispatch` should be called again. Never long, since the clock may jump."""
        return min(max(self._next_due - self._clock(), 0), 1)

    async def dispatch(self) -> None:
        """Start on every channel that is ready. It asks the database only if there may be one."""
        if self._clock() < self._next_due and time.monotonic() < self._next_look:
            return
        # Set first, so that a wake during the read is not lost, and a read that fails is tried again.
        self._next_look, self._next_due = time.monotonic() + self.idle_seconds, -math.inf
        waiting = await self._database.read(waiting_channels)
        now, key_ids = self._clock(), self._keyring.key_ids() if waiting else []
        self._next_due = math.inf
        self._report_undecryptable([channel for channel in waiting if channel.key_id not in key_ids], now)
        for channel in waiting:
            if channel.channel_id in self._tasks or channel.key_id not in key_ids:
                continue
            if channel.ready_at <= utc(now):
                self._tasks[channel.channel_id] = asyncio.create_task(self._serve(channel.channel_id))
            else:
                self._next_due = min(self._next_due, channel.ready_at.timestamp())

    async def settle(self, seconds: float) -> None:
        """Wait for the sends that are under way."""
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=seconds)

    async def stop(self, seconds: float) -> None:
        """A send that is cut short is tried again once its lease has ended."""
        self._is_stopping = True
        await self.settle(seconds)
        for task in self._tasks.values():
            task.cancel()
        await self.settle(seconds)

    async def _serve(self, channel_id: str) -> None:
        try:
            while not self._is_stopping and (claim := await self._claim(channel_id)):
                outcome = outcome_of(await self._send(claim), claim, KINDS[claim.kind], self._clock())
                await self._record(claim, outcome)
                _report(claim, outcome)
                if outcome.free_at > self._clock():
                    break
        except Exception as error:
            if not isinstance(error, DatabaseUnavailableError):  # the background jobs log an outage
                log.exception(
                    "Sending alerts failed, and will be tried again.", extra={"channel_id": channel_id}
                )
            await asyncio.sleep(1)
        finally:
            del self._tasks[channel_id]
            self.wake()

    async def _claim(self, channel_id: str) -> Claim | None:
        async with self._queries:
            key_ids = self._keyring.key_ids()
            return await self._database.write(
                claim_delivery, channel_id, key_ids, self._clock(), LEASE_SECONDS
            )

    async def _send(self, claim: Claim) -> Answer | NoAnswerError:
        try:
            target, now = self._keyring.open(claim.sealed, Target), self._clock()
            message = KINDS[claim.kind].compose(Alert.of(claim, self._public_url), target, now)
            return await post(self._egress, target.url, message, now)
        except NoAnswerError as error:
            return error
        except InvalidToken:
            return NoAnswerError(DAMAGED_MESSAGE, is_permanent=True)
        except Exception as error:
            # It must back off like any failure, or it would block its channel. Its text may quote the URL.
            return NoAnswerError(f"RunGuard failed to send this alert ({type(error).__name__}).")

    async def _record(self, claim: Claim, outcome: AttemptOutcome) -> None:
        """Keeps trying while the database is down: a success that is not recorded would be sent again."""
        while True:
            with contextlib.suppress(DatabaseUnavailableError):
                async with self._queries:
                    return await self._database.write(record_outcome, claim, outcome, self._clock())
            await asyncio.sleep(0.5)

    def _report_undecryptable(self, locked: list[PendingChannel], now: float) -> None:
        """Channels that this server cannot decrypt, and that no other server is serving."""
        if now - self._undecryptable_reported_at < _STRANDED_SECONDS:
            return
        for channel in locked:
            if now - channel.ready_at.timestamp() >= _STRANDED_SECONDS:
                self._undecryptable_reported_at = now
                metrics.ALERT_FAILURES.labels(channel.kind, "false").inc()
                log.error(UNKNOWN_KEY_MESSAGE, extra={"channel_id": channel.channel_id})


def _report(claim: Claim, outcome: AttemptOutcome) -> None:
    fields = {"app_id": claim.app_id, "channel_id": claim.channel_id, "delivery_id": claim.delivery_id}
    if claim.event is not None:
        fields |= {"event_id": claim.event["id"], "decision_id": claim.event["decision_id"]}
    if outcome.status == "delivered":
        log.info("An alert was delivered.", extra=fields)
    elif not claim.is_test:  # a failed test is shown to its sender, and should page no operator
        is_final = outcome.status == "failed"
        metrics.ALERT_FAILURES.labels(claim.kind, str(is_final).lower()).inc()
        ending = "for good" if is_final else "and will be tried again"
        log.warning("An alert failed %s. %s", ending, outcome.detail, extra=fields)

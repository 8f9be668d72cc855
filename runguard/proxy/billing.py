"""Charges a forwarded request exactly once, however it ends."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from decimal import Decimal
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from runguard.common.money import ZERO
from runguard.guard.counters import hold_name
from runguard.guard.request import Request, Tracker
from runguard.guard.service import Guard
from runguard.proxy import background
from runguard.proxy.holds import Reservation
from runguard.proxy.meters import Meter
from runguard.proxy.pending_charges import OpenHold, estimated_charge, refund
from runguard.state.base import StoreBusyError, StoreUnavailableError
from runguard.wire import Decision, Ending, Start, Step, Usage

_RETRY_SECONDS = (0.25, 0.5, 1, 2, 4, *[8] * 75)
_MOST_BACKGROUND_TASKS = 10_000
_SHUTDOWN_SECONDS = 2
_LAPSE_MARGIN_SECONDS = 10  # for clocks that differ, and a charge that is slow to land

log = logging.getLogger(__name__)

_background_tasks: set[asyncio.Task[None]] = set()

M = TypeVar("M", bound=Meter)


class Charge(NamedTuple):
    usage: Usage  # priced, and for the whole request
    notes: Tracker | None = None  # saved in the session, in the same commit
    follow_up: Callable[[Request], Awaitable[None]] | None = None  # gets the request that recorded it
    deferred: background.Deferred | None = None  # the provider works on, so the rest stays held
    ending: Ending | None = None  # of the run
    ended_request: Start | None = None


# Gets the meter that read the answer, or None if the provider turned the request down.
# Returns None if there is nothing to record.
Pricer = Callable[[M | None], Charge | None]


def hold_of(admitted: Request, reservation: Reservation) -> OpenHold:
    """A degraded decision may have been committed all the same, so its hold is settled too."""
    lapses_at = (admitted.decided_at or 0) + admitted.policy.budget.hold_seconds
    name = hold_name(admitted.session_key, admitted.id)
    return OpenHold(name, lapses_at, reservation.model, reservation.estimate_usd)


class Bill(Generic[M]):
    """What one forwarded request owes. Only the first settlement counts.

    It is charged to the app, session, run and customer of `payer`. `paid` has been charged already.
    """

    def __init__(
        self, guard: Guard, payer: Request, pricer: Pricer[M], hold: OpenHold, paid: Decimal = ZERO
    ) -> None:
        self._guard = guard
        self._payer = payer
        self._pricer: Pricer[M] | None = pricer  # None once it is settled
        self._hold = hold
        self._paid = paid
        self._charged: Usage | None = None

    async def settle(self, meter: M | None) -> None:
        """Wait for one attempt to record the charge. If that fails or is cancelled, retry in the background."""
        if charge := self._take_charge(meter):
            recording = self._record(charge, record_or_retry_later)
            # A client that leaves now must not come between the parts of a charge.
            has_parts = charge.follow_up or charge.deferred or self._may_have_lapsed()
            await (asyncio.shield(_in_background(recording)) if has_parts else recording)

    def settle_later(self, meter: M) -> None:
        """For a request that is being torn down, and cannot wait."""
        if charge := self._take_charge(meter):
            _in_background(self._record(charge, _record_with_retries))

    def _take_charge(self, meter: M | None) -> Charge | None:
        """Price the request. Return None on later calls."""
        pricer, self._pricer = self._pricer, None
        if pricer is None:
            return None
        charge: Charge | None
        try:
            charge = pricer(meter)
        except Exception:  # the answer must still reach the client, and the hold must still go
            log.exception("A model's answer could not be priced.")
            charge = Charge(Usage(self._paid + self._hold.estimate_usd, self._hold.model))
        self._charged = charge.usage if charge else None
        return charge

    def _record(
        self, charge: Charge, send: Callable[[Guard, Request], Awaitable[object]]
    ) -> Coroutine[Any, Any, None]:
        """Retries may last minutes, so they must not refer to this bill, which keeps the request's body."""
        guard, usage = self._guard, replace(charge.usage, prepaid_usd=self._paid)
        step = Step(self._payer.step.run_id, usage=usage, judged=False)
        step.ending, step.ended_request = charge.ending, charge.ended_request
        *earlier, request = self._settling(step)
        request.tracker = charge.notes
        remember = charge.deferred and background.defer(guard, request, charge.usage, charge.deferred)

        async def record() -> None:
            for each in (*earlier, request):
                await send(guard, each)
            for follow_up in filter(None, (remember, charge.follow_up)):
                await follow_up(request)

        return record()

    def _settling(self, step: Step) -> list[Request]:
        """The requests that settle the open hold. The last has the step.

        Any server may have charged the estimate of a hold that has lapsed. So make sure of that, and take it back.
        """
        payer, hold, request = self._payer, self._hold, self._payer.follow_up(step)
        if not self._may_have_lapsed():
            request.settles = hold.name
            return [request]
        request.settles = f"{hold.name}-late"
        return [estimated_charge(payer, hold), refund(payer, hold), request]

    def _may_have_lapsed(self) -> bool:
        hold = self._hold
        return bool(hold.estimate_usd) and self._guard.clock() >= hold.lapses_at - _LAPSE_MARGIN_SECONDS


async def _try_to_record(guard: Guard, charge: Request) -> Decision | None:
    """None if the store is busy, or is away and the policy does not let another stand in for it."""
    try:
        return await guard.record(charge)
    except (StoreUnavailableError, StoreBusyError):
        return None


async def record_or_retry_later(guard: Guard, charge: Request) -> Decision | None:
    decision = None
    try:
        decision = await _try_to_record(guard, charge)
    finally:
        if decision is None:
            if charge.step.is_instalment:  # taken late, its new hold might outlive its stream
                step = replace(charge.step, asks_to_continue=False, only=None, judged=False)
                charge = replace(charge, step=step, renewal=None)
            _in_background(_record_with_retries(guard, charge))
    return decision


async def _record_with_retries(guard: Guard, charge: Request) -> None:
    """A charge names its hold, so it counts once however often it is sent."""
    for pause in _RETRY_SECONDS:
        if await _try_to_record(guard, charge):
            return
        if len(_background_tasks) > _MOST_BACKGROUND_TASKS:
            break
        await asyncio.sleep(pause)
    log.error("A model call could not be charged, because the state store stayed unavailable.")


def record_later(guard: Guard, charge: Request) -> None:
    _in_background(_record_with_retries(guard, charge))


def _in_background(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    _background_tasks.add(task)
    task.add_done_callback(_background_tasks.discard)
    return task


async def finish_settling() -> None:
    """Give the requests that a shutdown has cut off a moment to be charged, before the store is closed."""
    await asyncio.sleep(0)
    if pending := [task for task in _background_tasks if task.get_loop() is asyncio.get_running_loop()]:
        await asyncio.wait(pending, timeout=_SHUTDOWN_SECONDS)

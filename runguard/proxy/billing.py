"""Charges a forwarded request exactly once, however it ends. A stream also pays in instalments as it flows."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from decimal import Decimal
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from runguard.checks.budget import fallback_warning
from runguard.common.ids import new_id
from runguard.common.money import ZERO
from runguard.guard.request import Request, Tracker
from runguard.guard.service import Guard
from runguard.proxy import background, holds
from runguard.proxy.admission import Admission, notes_on
from runguard.proxy.meters import Meter
from runguard.proxy.pricing import Tariff
from runguard.state.base import StoreBusyError, StoreUnavailableError
from runguard.wire import Decision, Step, Usage

_INSTALMENT_SECONDS = 2  # a server that is killed loses at most this much of a stream's cost
_TOKENS_BETWEEN_PRICINGS = 32
_TOKENS_HELD_AHEAD = 512  # once a stream has used up its first hold
_BUDGET = frozenset({"budget"})

_RETRY_SECONDS = (0.25, 0.5, 1, 2, 4, *[8] * 75)
_MOST_BACKGROUND_TASKS = 10_000
_SHUTDOWN_SECONDS = 2

log = logging.getLogger(__name__)

_background_tasks: set[asyncio.Task[None]] = set()

M = TypeVar("M", bound=Meter)


class Charge(NamedTuple):
    usage: Usage  # priced, and for the whole request
    notes: Tracker | None = None  # saved in the session, in the same commit
    follow_up: Callable[[Request], Awaitable[None]] | None = None  # gets the request that recorded it


# Gets the meter that read the answer, or None if the provider turned the request down.
# Returns None if there is nothing to record.
Pricer = Callable[[M | None], Charge | None]


class Bill(Generic[M]):
    """What one forwarded request owes. Only the first settlement counts.

    It is charged to the app, session, run and customer of `payer`. `paid` has been charged already.
    """

    def __init__(
        self, guard: Guard, payer: Request, pricer: Pricer[M], hold_id: str, paid: Decimal = ZERO
    ) -> None:
        self._guard = guard
        self._payer = payer
        self._pricer: Pricer[M] | None = pricer  # None once it is settled
        self._hold_id = hold_id
        self._paid = paid
        self._charged: Usage | None = None

    async def settle(self, meter: M | None) -> None:
        """Wait for one attempt to record the charge. If that fails or is cancelled, retry in the background."""
        if charge := self._take_charge(meter):
            recording = self._record(charge, _record_or_retry_later)
            # A client that leaves now must not come between a charge and its follow-up.
            await (asyncio.shield(_in_background(recording)) if charge.follow_up else recording)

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
            charge = Charge(Usage(self._paid))
        self._charged = charge.usage if charge else None
        return charge

    def _record(
        self, charge: Charge, send: Callable[[Guard, Request], Awaitable[object]]
    ) -> Coroutine[Any, Any, None]:
        """Retries may last minutes, so they must not refer to this bill, which keeps the request's body."""
        guard, usage = self._guard, replace(charge.usage, hold_id=self._hold_id, prepaid_usd=self._paid)
        request = self._request(Step(self._payer.step.run_id, usage=usage, judged=False), charge.notes)

        async def record() -> None:
            await send(guard, request)
            if charge.follow_up:
                await charge.follow_up(request)

        return record()

    def _request(self, step: Step, tracker: Tracker | None = None) -> Request:
        return replace(self._payer, step=step, tracker=tracker, id=new_id())


class ConversationBill(Bill[Meter]):
    """The bill of a request that carries a conversation. It adds the instalments of a stream."""

    def __init__(self, admission: Admission, tariff: Tariff, hold_id: str, held: Decimal) -> None:
        payer = admission.guard_request(Step(admission.cursor.run_id), None)
        super().__init__(admission.guard, payer, partial(_conversation_charge, admission, tariff), hold_id)
        self.admission = admission
        self._tariff = tariff
        self._held = held
        self._paid_at = self._reviewed_at = tariff.clock()
        self._priced_at_tokens = 0

    def price_warning(self) -> str:
        """Before the answer has ended, this can go only by the model that was asked for."""
        usage = self._charged or self._tariff.estimate(self.admission.request, 1, 0)
        return fallback_warning(usage) if usage.price_is_fallback else ""

    async def pay_instalment(self, meter: Meter) -> Decision | None:
        """Charge what a stream has cost so far and renew its hold, when that is due. Returns a refusal to go on."""
        now, output_estimate = self._tariff.clock(), meter.output_estimate
        is_late = now - self._reviewed_at >= _INSTALMENT_SECONDS
        has_grown = output_estimate - self._priced_at_tokens >= _TOKENS_BETWEEN_PRICINGS
        if not (is_late or has_grown):
            return None
        self._priced_at_tokens = output_estimate
        if is_late:
            self._reviewed_at = now
        so_far = _cost_so_far(self.admission, self._tariff, meter)
        due = max((so_far.cost_usd or ZERO) - self._paid, ZERO)
        needs_renewal = now - self._paid_at >= self._tariff.budget.hold_seconds / 2
        if not (due > self._held or (is_late and (due or needs_renewal))):
            return None

        wanted = self._held - due if self._held > due else self._cost_of_output(_TOKENS_HELD_AHEAD)
        usage = Usage(due, so_far.model, hold_id=self._hold_id, price_is_fallback=so_far.price_is_fallback)
        instalment = Step(
            self._payer.step.run_id,
            usage=usage,
            reserve_usd=wanted,
            least_reserve_usd=ZERO,
            only=_BUDGET,
            is_instalment=True,
        )
        request = self._request(instalment)
        self._hold_id, self._held, self._paid = request.id, wanted, self._paid + due
        self._paid_at = self._reviewed_at = now
        decision = await _record_or_retry_later(self._guard, request)
        if decision is None:
            return None
        self._held = Decimal(decision.hold_usd or wanted)
        return None if decision.allowed else decision

    def _cost_of_output(self, tokens: int) -> Decimal:
        return self._tariff.estimate(self.admission.request, 0, tokens).cost_usd or ZERO


async def admit(admission: Admission, tariff: Tariff) -> tuple[Decision, ConversationBill]:
    """Ask the guard, and hold the request's estimated cost if it may go."""
    request = admission.request
    is_strict = tariff.budget.strict and tariff.budget.mode == "enforce" and not tariff.is_free
    hold = (holds.strict_hold if is_strict else holds.likely_hold)(request, tariff)
    decision = await admission.decide(hold.least, hold.wanted)
    held = Decimal(decision.hold_usd or hold.wanted)
    if is_strict and decision.allowed and not request.output_limit:
        request.set_output_limit(holds.output_limit_within(request, tariff, held))
    # A degraded decision may have been committed all the same, so its hold is settled too.
    return decision, ConversationBill(admission, tariff, decision.decision_id, held)


def _conversation_charge(admission: Admission, tariff: Tariff, meter: Meter | None) -> Charge:
    if meter is None:
        return Charge(Usage(ZERO))
    answer, usage, notes = meter.answer, _cost_so_far(admission, tariff, meter), None
    try:
        notes = notes_on(admission, answer, usage) if admission.session_id else None
    except Exception:  # it must be charged all the same
        log.exception("A model's answer could not be read.")
    if answer.is_deferred:
        return Charge(usage, notes, partial(background.remember, admission.guard, answer.id, usage))
    return Charge(usage, notes)


def _cost_so_far(admission: Admission, tariff: Tariff, meter: Meter) -> Usage:
    """By the provider's own count, or by an estimate while it has given none."""
    request, answer = admission.request, meter.answer
    usage = request.shape.usage(answer)
    if not answer.usage_is_final or not (usage.input_tokens or usage.output_tokens):
        if answer.has_failed and not meter.output_estimate:
            return Usage(ZERO, request.model)
        usage = replace(
            usage,
            input_tokens=usage.input_tokens or request.tokens + admission.cursor.carried_tokens,
            output_tokens=max(usage.output_tokens, meter.output_estimate),
        )
    return tariff.price_answer(request, usage, answer.model)


async def _try_to_record(guard: Guard, charge: Request) -> Decision | None:
    """None if the store is busy, or is away and the policy does not let another stand in for it."""
    try:
        decision = await guard.decide(charge)
    except (StoreUnavailableError, StoreBusyError):
        return None
    return None if decision.is_unchecked else decision


async def _record_or_retry_later(guard: Guard, charge: Request) -> Decision | None:
    decision = None
    try:
        decision = await _try_to_record(guard, charge)
    finally:
        if decision is None:
            # Retry without an instalment's new hold: taken late, it might outlive its stream.
            step = replace(charge.step, reserve_usd=None, least_reserve_usd=None, only=None, judged=False)
            _in_background(_record_with_retries(guard, replace(charge, step=step)))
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

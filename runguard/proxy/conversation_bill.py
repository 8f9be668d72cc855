"""The bill of a request that carries a conversation. A stream pays it in instalments as it flows."""

import logging
from collections.abc import Awaitable, Callable
from decimal import Decimal
from functools import partial

from msgspec.structs import replace

from runguard.checks.budget import fallback_warning
from runguard.common.money import ZERO
from runguard.guard.counters import hold_name
from runguard.guard.request import Renewal, Request
from runguard.proxy import holds
from runguard.proxy.admission import Admission, AnswerNotes, notes_on
from runguard.proxy.background import Deferred
from runguard.proxy.billing import Bill, Charge, hold_of, record_later, record_or_retry_later
from runguard.proxy.conversation import starts
from runguard.proxy.conversation.prompt_samples import sample_of
from runguard.proxy.formats.base import Answer
from runguard.proxy.holds import Reservation
from runguard.proxy.meters import Meter
from runguard.proxy.pending_charges import OpenHold, note_on
from runguard.proxy.pricing import Tariff
from runguard.wire import Decision, Ending, Step, Usage

_INSTALMENT_SECONDS = 2
_INSTALMENT_TOKENS = 512  # more than a model writes in that time
# A model that says nothing for this long is taken to be reasoning, at the speed of the faster reasoning models.
_SILENCE_SECONDS = 1
_SILENT_TOKENS_PER_SECOND = 150
_BUDGET = frozenset({"budget"})

log = logging.getLogger(__name__)


class _RunningCost:
    """What an answer has cost so far: by the provider's own count, or by an estimate while it has given none."""

    def __init__(self, admission: Admission, tariff: Tariff, reservation: Reservation) -> None:
        self._admission = admission
        self._tariff = tariff
        self._reservation = reservation
        self._heard_at, self._heard_tokens = tariff.clock(), 0
        self._earlier_silence = self._silence = 0.0

    def silent_seconds(self, meter: Meter) -> float:
        """Ask often. A pause counts only as far as it has been seen, since this server may be the slow one."""
        now = self._tariff.clock()
        if meter.output_estimate > self._heard_tokens:
            self._heard_at, self._heard_tokens = now, meter.output_estimate
            self._earlier_silence = self._silence
        elif now - self._heard_at >= _SILENCE_SECONDS:
            self._silence = self._earlier_silence + now - self._heard_at
        return self._silence

    def did_not_listen(self, since: float) -> None:
        self._heard_at += self._tariff.clock() - since

    def so_far(self, meter: Meter) -> Usage:
        request, answer = self._admission.request, meter.answer
        usage = request.shape.usage(answer)
        if not answer.usage_is_final or not (usage.input_tokens or usage.output_tokens):
            if answer.has_failed and not meter.output_estimate:
                return Usage(ZERO, request.model)
            usage = replace(
                usage,
                input_tokens=usage.input_tokens or request.tokens + self._admission.cursor.carried_tokens,
                output_tokens=max(usage.output_tokens, meter.output_estimate + self._unseen_tokens(meter)),
            )
        return self._tariff.price_answer(request, usage, answer.model)

    def charge(self, meter: Meter | None) -> Charge:
        if meter is None:
            return Charge(Usage(ZERO))
        answer, usage, notes = meter.answer, self.so_far(meter), None
        request, ending, stuck = self._admission.request, None, None
        try:
            notes = notes_on(self._admission, answer, usage)
            ending = starts.ending_of(request, answer)
            stuck = starts.resent(request) if ending in (Ending.CUT_OFF, Ending.EMPTY) else None
            if usage.cache_write_tokens and not usage.cached_input_tokens:
                usage = replace(usage, prompt_sample=sample_of(self._admission.request))
        except Exception:  # it must be charged all the same
            log.exception("A model's answer could not be read.")
        if not answer.is_deferred:
            return Charge(
                replace(usage, response_id=answer.id or None), notes, ending=ending, ended_request=stuck
            )
        cost, reservation = usage.cost_usd or ZERO, self._reservation
        rest = (max(whole - cost, ZERO) for whole in (reservation.worst_case, reservation.estimate_usd))
        return Charge(usage, notes, deferred=Deferred(answer.id, *rest))

    def _unseen_tokens(self, meter: Meter) -> int:
        if meter.answer.is_complete or not (seconds := self.silent_seconds(meter)):
            return 0
        request = self._admission.request
        most = request.output_limit or self._tariff.most_output_tokens(request.model)
        each = min(
            int(seconds * _SILENT_TOKENS_PER_SECOND), most - meter.output_estimate // request.answer_count
        )
        return max(each, 0) * request.answer_count


class ConversationBill(Bill[Meter]):
    def __init__(
        self,
        admission: Admission,
        tariff: Tariff,
        admitted: Request,
        reservation: Reservation,
        decision: Decision,
    ) -> None:
        self._cost = _RunningCost(admission, tariff, reservation)
        payer = admitted.follow_up(Step(admission.cursor.run_id))
        super().__init__(admission.guard, payer, self._cost.charge, hold_of(admitted, reservation))
        self.admission = admission
        self._tariff = tariff
        self._held = Decimal(decision.hold_usd or reservation.worst_case)
        self._may_pass_cap = _leaves_no_room(decision)
        self._paid_at = self._reviewed_at = tariff.clock()
        self._paid_tokens = 0
        self._is_offered = False

    def price_warning(self) -> str:
        """Before the answer has ended, this can go only by the model that was asked for."""
        usage = self._charged or self._tariff.estimate(self.admission.request, 1, 0)
        return fallback_warning(usage) if usage.price_is_fallback else ""

    def note_silence(self, meter: Meter) -> bool:
        """Returns whether there has been any."""
        return self._cost.silent_seconds(meter) > 0

    async def offer_answer(self, answer: Answer) -> None:
        """Make a stream's answer known before the client sees its finish reason, and sends its next request."""
        recognition = self.admission.recognition
        if recognition is None or self._is_offered or self.admission.request.answer_count > 1:
            return
        self._is_offered = True
        if offers := recognition.offers_of(answer):
            request = self._payer.follow_up(Step(self._payer.step.run_id, judged=False, is_instalment=True))
            request.tracker = AnswerNotes([], offers)
            await record_or_retry_later(self._guard, request)

    async def pay_instalment(self, meter: Meter) -> Decision | None:
        """Charge what a stream has cost so far and renew its hold, when that is due. Returns a refusal to go on."""
        now, tokens = self._tariff.clock(), meter.output_estimate
        self._cost.silent_seconds(meter)
        is_late = now - self._reviewed_at >= _INSTALMENT_SECONDS
        if not is_late and tokens - self._paid_tokens < _INSTALMENT_TOKENS:
            return None
        self._paid_tokens = tokens
        if is_late:
            self._reviewed_at = now
        so_far = self._cost.so_far(meter)
        due = max((so_far.cost_usd or ZERO) - self._paid, ZERO)
        hold_seconds = self._tariff.budget.hold_seconds
        # A fast stream pays early only if its hold may not cover it.
        must_pay = due and (is_late or self._may_pass_cap or due > self._held)
        if not must_pay and now - self._paid_at < hold_seconds / 2:
            return None

        usage = Usage(due, so_far.model, price_is_fallback=so_far.price_is_fallback)
        *earlier, request = self._settling(
            Step(
                self._payer.step.run_id, usage=usage, asks_to_continue=True, only=_BUDGET, is_instalment=True
            )
        )
        self._held, self._paid = max(self._held - due, ZERO), self._paid + due
        self._paid_at = self._reviewed_at = now
        unpaid = self._tariff.estimate(self.admission.request, 0, _INSTALMENT_TOKENS).cost_usd or ZERO
        self._hold = OpenHold(
            hold_name(request.session_key, request.id), now + hold_seconds, so_far.model, unpaid
        )
        request.renewal = Renewal(self._held, hold_seconds)
        request.hold_note = partial(note_on, so_far.model, unpaid) if unpaid else None
        for each in earlier:
            record_later(self._guard, each)
        decision = await record_or_retry_later(self._guard, request)
        self._cost.did_not_listen(now)
        if decision is None:
            return None
        self._may_pass_cap = _leaves_no_room(decision)
        return None if decision.allowed else decision


async def admit(
    admission: Admission, tariff: Tariff, client_left: Callable[[], Awaitable[object]]
) -> tuple[Decision, ConversationBill]:
    """Ask the guard, and hold the request's worst case if it may go."""
    request = admission.request
    reservation = holds.reservation_for(request, tariff, client_left)
    decision, admitted = await admission.decide(reservation)
    if decision.allowed and not request.output_limit and holds.is_strict(tariff):
        held = Decimal(decision.hold_usd or reservation.worst_case)
        request.set_output_limit(holds.output_limit_within(request, tariff, held))
    return decision, ConversationBill(admission, tariff, admitted, reservation, decision)


def _leaves_no_room(decision: Decision) -> bool:
    return any(usd == "0" and name.endswith("remaining_usd") for name, usd in (decision.budget or {}).items())

"""Money: hold an estimate before a request goes upstream, charge a stream as it flows, and settle at the end."""

import logging
from decimal import Decimal

from msgspec.structs import replace

from runguard.checks.budget import fallback_warning
from runguard.conversation.formats.base import Answer
from runguard.guard.request import Request
from runguard.lib.money import ZERO
from runguard.proxy import holds, settlement
from runguard.proxy.admission import Admission
from runguard.proxy.answer_notes import notes_on
from runguard.proxy.other_routes import background
from runguard.proxy.tariff import Tariff
from runguard.wire import Decision, Step, Usage

_INSTALMENT_SECONDS = 2  # a server that is killed loses at most this much of a stream's cost
_TOKENS_BETWEEN_PRICINGS = 32
_TOKENS_HELD_AHEAD = 512  # once a stream has used up its first hold
_BUDGET = frozenset({"budget"})

log = logging.getLogger(__name__)


class Bill:
    """What one model request owes. Only the first settlement counts."""

    def __init__(self, admission: Admission, tariff: Tariff) -> None:
        self.admission = admission
        self._tariff = tariff
        self._hold_id = ""
        self._held = self._paid = ZERO
        self._paid_at = self._reviewed_at = tariff.clock()
        self._priced_at_tokens = 0
        self._settled: Usage | None = None

    async def admit(self) -> Decision:
        request, tariff = self.admission.request, self._tariff
        is_strict = tariff.budget.strict and tariff.budget.mode == "enforce" and not tariff.is_free
        hold = (holds.strict_hold if is_strict else holds.likely_hold)(request, tariff)
        decision = await self.admission.decide(hold.least, hold.wanted)
        self._hold_id = decision.decision_id  # also after a degraded decision, which may have been committed
        self._held = Decimal(decision.hold_usd or hold.wanted)
        if is_strict and decision.allowed and not request.output_limit:
            request.set_output_limit(holds.output_limit_within(request, tariff, self._held))
        return decision

    @property
    def is_free(self) -> bool:
        return self._tariff.is_free

    def price_warning(self) -> str:
        """Before the answer has ended, this can go only by the model that was asked for."""
        usage = self._settled or self._tariff.estimate(self.admission.request, 1, 0)
        return fallback_warning(usage) if usage.price_is_fallback else ""

    async def pay_instalment(self, answer: Answer, output_estimate: int) -> Decision | None:
        """Charge what a stream has cost so far and renew its hold, when that is due. Returns a refusal to go on."""
        now = self._tariff.clock()
        is_late = now - self._reviewed_at >= _INSTALMENT_SECONDS
        has_grown = output_estimate - self._priced_at_tokens >= _TOKENS_BETWEEN_PRICINGS
        if not (is_late or has_grown):
            return None
        self._priced_at_tokens = output_estimate
        if is_late:
            self._reviewed_at = now
        so_far = self._priced(answer, output_estimate)
        due = max((so_far.cost_usd or ZERO) - self._paid, ZERO)
        needs_renewal = now - self._paid_at >= self._tariff.budget.hold_seconds / 2
        if not (due > self._held or (is_late and (due or needs_renewal))):
            return None

        wanted = self._held - due if self._held > due else self._cost_of_output(_TOKENS_HELD_AHEAD)
        usage = Usage(due, so_far.model, hold_id=self._hold_id, price_is_fallback=so_far.price_is_fallback)
        question = Step(
            self.admission.cursor.run_id,
            usage=usage,
            reserve_usd=wanted,
            least_reserve_usd=ZERO,
            only=_BUDGET,
            is_instalment=True,
        )
        request = self.admission.guard_request(question, None)
        self._hold_id, self._held, self._paid, self._paid_at = request.id, wanted, self._paid + due, now
        self._reviewed_at = now
        decision = await settlement.settle(self.admission.guard, request)
        if decision is None:
            return None
        self._held = Decimal(decision.hold_usd or wanted)
        return None if decision.allowed else decision

    async def settle(self, answer: Answer | None, output_estimate: int = 0) -> None:
        """With no answer, nothing is owed. It tries once, and if that fails or is cancelled, goes on alone."""
        if charge := self._take(answer, output_estimate):
            await settlement.settle(self.admission.guard, charge)
            if answer and answer.is_deferred and self._settled:
                await background.remember(self.admission.guard, charge, answer.id, self._settled)

    def settle_later(self, answer: Answer, output_estimate: int) -> None:
        """For a request that is being torn down, and can wait for nothing."""
        if charge := self._take(answer, output_estimate):
            settlement.settle_later(self.admission.guard, charge)
            if answer.is_deferred and self._settled:
                settlement.start(background.remember(self.admission.guard, charge, answer.id, self._settled))

    def _take(self, answer: Answer | None, output_estimate: int) -> Request | None:
        """What stores the charge, unless it has been taken already."""
        if self._settled is not None:
            return None
        self._settled, notes = Usage(self._paid), None
        try:
            if answer:
                self._settled = self._priced(answer, output_estimate)
            if answer and self.admission.session_id:
                notes = notes_on(self.admission, answer, self._settled)
        except Exception:
            log.exception("A model's answer could not be metered.")  # which must not cut it off
        usage = replace(self._settled, hold_id=self._hold_id, prepaid_usd=self._paid)
        step = Step(self.admission.cursor.run_id, usage=usage, judged=False)
        return self.admission.guard_request(step, notes)

    def _priced(self, answer: Answer, output_estimate: int) -> Usage:
        request, cursor = self.admission.request, self.admission.cursor
        usage = request.shape.usage(answer)
        if not answer.usage_is_final or not (usage.input_tokens or usage.output_tokens):
            if answer.has_failed and not output_estimate:
                return Usage(ZERO, request.model)
            usage = replace(
                usage,
                input_tokens=usage.input_tokens or request.tokens + cursor.carried_tokens,
                output_tokens=max(usage.output_tokens, output_estimate),
            )
        return self._tariff.price_answer(request, usage, answer.model)

    def _cost_of_output(self, tokens: int) -> Decimal:
        return self._tariff.estimate(self.admission.request, 0, tokens).cost_usd or ZERO

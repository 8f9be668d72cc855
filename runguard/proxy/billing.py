"""Money: hold an estimate before a request goes upstream, and settle it afterwards."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from runguard.conversation import stored_responses
from runguard.conversation.cursors import Cursor, Cursors
from runguard.conversation.empty_answers import EmptyAnswers
from runguard.conversation.formats.base import Answer
from runguard.conversation.request import ModelRequest
from runguard.guard.request import Request
from runguard.lib.money import ZERO
from runguard.proxy import settlement
from runguard.proxy.admission import Admission
from runguard.proxy.tariff import Tariff
from runguard.wire import Decision, Step, Usage

# Clients set max_tokens far above what they get, and holding all of it would lock out an unspent budget.
_MOST_OUTPUT_HELD = 4096
_USUAL_OUTPUT = 1024

log = logging.getLogger(__name__)


class Bill:
    """What one admitted request owes. Only the first settlement counts."""

    def __init__(self, admission: Admission, tariff: Tariff) -> None:
        self.admission = admission
        self._hold_id = ""
        self._tariff = tariff
        self._is_settled = False

    async def admit(self) -> Decision:
        """Decide, holding the request's likely cost, or else all that is left if that covers its input."""
        request = self.admission.request
        output = min(request.output_limit or _USUAL_OUTPUT, _MOST_OUTPUT_HELD) * request.answer_count
        least, wanted = (self._tariff.estimate(request, request.tokens, n).cost_usd for n in (0, output))
        decision = await self.admission.decide(least, wanted)
        self._hold_id = decision.decision_id  # also after a degraded decision, which may have been committed
        return decision

    async def settle(self, answer: Answer | None, output_estimate: int = 0) -> None:
        """With no answer, nothing is owed. It tries once, and if that fails or is cancelled, goes on alone."""
        if charge := self._take(answer, output_estimate):
            await settlement.settle(self.admission.guard, charge)

    def settle_later(self, answer: Answer, output_estimate: int) -> None:
        """For a request that is being torn down, and can wait for nothing."""
        if charge := self._take(answer, output_estimate):
            settlement.settle_later(self.admission.guard, charge)

    def _take(self, answer: Answer | None, output_estimate: int) -> Request | None:
        """What stores the charge, unless there is nothing more to store."""
        if self._is_settled:
            return None
        self._is_settled = True
        admission, notes = self.admission, None
        usage = Usage(ZERO, hold_id=self._hold_id)
        try:
            if answer:
                usage = self._priced(answer, output_estimate)
            if answer and admission.session_id:
                notes = _notes_on(admission, answer, usage)
        except Exception:
            log.exception("A model's answer could not be metered.")  # which must not cut it off
        budget = admission.policy.budget
        if not (notes or budget.caps_app or (admission.session_id and budget.mode != "off")):
            return None
        step = Step(admission.cursor.run_id, usage=usage, judged=False)
        # This keeps nothing of the model request, which may be large, while it waits for the store.
        return admission.guard_request(step, notes)

    def _priced(self, answer: Answer, output_estimate: int) -> Usage:
        request, cursor = self.admission.request, self.admission.cursor
        usage = replace(request.shape.usage(answer), hold_id=self._hold_id)
        if not answer.usage_is_final or not (usage.input_tokens or usage.output_tokens):
            usage = replace(
                usage,
                input_tokens=usage.input_tokens or request.tokens + cursor.carried_tokens,
                output_tokens=max(usage.output_tokens, output_estimate),
            )
        return self._tariff.price(usage, request.model, answer.model)


class _Notes(NamedTuple):
    """Stores, together with the charge, what later requests need to know of an answer."""

    links: list[Cursor]  # where a chained request will find its calls
    question: int | None  # set if the answer adds to a streak of empty ones, or ends it
    is_empty: bool

    def steps(self, step: Step, memos: dict[str, bytes], now: float) -> Sequence[Step]:
        return (step,)

    def answer(self, decisions: Sequence[Decision], memos: dict[str, bytes], now: float) -> Decision:
        for link in self.links:
            Cursors(memos).save(memos, link)
        if self.question is not None:
            EmptyAnswers(memos, now).note(self.question, self.is_empty)
        return decisions[0]


def _notes_on(admission: Admission, answer: Answer, usage: Usage) -> _Notes | None:
    request = admission.request
    links = stored_responses.links_to(request, answer, admission.cursor, usage)
    is_empty = answer.is_complete and not answer.has_content and not _wants_no_answer(request)
    if is_empty or (admission.empty_answers and answer.has_content):
        return _Notes(links, request.question_digest, is_empty)
    return _Notes(links, None, False) if links else None


def _wants_no_answer(request: ModelRequest) -> bool:
    """Such requests warm a cache, or test a connection."""
    return any(request.get(field) in (0, 1) for field in request.shape.limit_fields)

"""Money: hold an estimate before a request goes upstream, and settle it afterwards."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from runguard.checks.budget import BudgetSettings
from runguard.conversation import stored_responses
from runguard.conversation.cursors import Cursor, Cursors
from runguard.conversation.empty_answers import EmptyAnswers
from runguard.conversation.formats.base import Answer, count_of
from runguard.conversation.request import ModelRequest
from runguard.lib.money import ZERO
from runguard.proxy.admission import Admission
from runguard.store.state.base import StoreBusyError, StoreUnavailableError
from runguard.wire import Decision, Step, Usage

# Clients set max_tokens far above what they get, and holding all of it would lock out an unspent budget.
_MOST_OUTPUT_HELD = 4096
_USUAL_OUTPUT = 1024
_RETRY_SECONDS = (0.25, 0.5, 1, 2, 4, *[8] * 75)
_SHUTDOWN_SECONDS = 2
_MOST_SETTLING = 10_000

log = logging.getLogger(__name__)

_Post = Callable[[], Awaitable[Decision]]
_settling: set[asyncio.Task[None]] = set()


async def admit(admission: Admission, now: float) -> Decision:
    """Decide, holding the request's likely cost, or else all that is left if that covers its input."""
    request = admission.request
    output = min(request.output_limit or _USUAL_OUTPUT, _MOST_OUTPUT_HELD) * (count_of(request.get("n")) or 1)

    def cost(output_tokens: int) -> Decimal:
        usage = Usage(model=request.model, input_tokens=request.tokens, output_tokens=output_tokens)
        return admission.policy.budget.price(usage, now).cost_usd or ZERO

    return await admission.decide(least_usd=cost(0), wanted_usd=cost(output))


class Bill:
    """What one admitted request owes. Only the first settlement counts."""

    def __init__(self, admission: Admission, decision: Decision, clock: Callable[[], float]) -> None:
        self.admission = admission
        self._hold_id = decision.decision_id  # also after a degraded decision, which may have been committed
        self._clock = clock
        self._is_settled = False

    async def settle(self, answer: Answer | None, output_estimate: int = 0) -> None:
        """With no answer, nothing is owed. It tries once, and if that fails or is cancelled, goes on alone."""
        if (post := self._take(answer, output_estimate)) is None:
            return
        is_stored = False
        try:
            is_stored = await _stored(post)
        finally:
            if not is_stored:
                _keep_trying(post)

    def settle_later(self, answer: Answer, output_estimate: int) -> None:
        """For a request that is being torn down, and can wait for nothing."""
        if (post := self._take(answer, output_estimate)) is not None:
            _keep_trying(post)

    def _take(self, answer: Answer | None, output_estimate: int) -> _Post | None:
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
        return partial(admission.guard.decide, admission.guard_request(step, notes))

    def _priced(self, answer: Answer, output_estimate: int) -> Usage:
        request, cursor = self.admission.request, self.admission.cursor
        usage = replace(request.shape.usage(answer.usage), hold_id=self._hold_id)
        if not answer.usage_is_final or not (usage.input_tokens or usage.output_tokens):
            usage = replace(
                usage,
                input_tokens=usage.input_tokens or request.tokens + cursor.carried_tokens,
                output_tokens=max(usage.output_tokens, output_estimate),
            )
        return _price(self.admission.policy.budget, usage, request.model, answer.model, self._clock())


async def finish_settling() -> None:
    """Give the requests that a shutdown has cut off a moment to be charged, before the store is closed."""
    await asyncio.sleep(0)
    if pending := [task for task in _settling if task.get_loop() is asyncio.get_running_loop()]:
        await asyncio.wait(pending, timeout=_SHUTDOWN_SECONDS)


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


async def _stored(post: _Post) -> bool:
    try:
        return not (await post()).degraded
    except (StoreUnavailableError, StoreBusyError):
        return False


def _keep_trying(post: _Post) -> None:
    """A charge names its hold, so it counts once however often it is posted."""

    async def retry() -> None:
        for pause in _RETRY_SECONDS:
            if await _stored(post):
                return
            if len(_settling) > _MOST_SETTLING:
                break
            await asyncio.sleep(pause)
        log.error("A model call could not be charged, because the state store stayed unavailable.")

    task = asyncio.create_task(retry())
    _settling.add(task)
    task.add_done_callback(_settling.discard)


def _price(budget: BudgetSettings, usage: Usage, asked_for: str, answered_by: str, now: float) -> Usage:
    """The model that answered is the more exact name, but users set their prices by the name they ask for."""
    has_own_price = asked_for in budget.prices or asked_for.lower() in budget.prices
    for model in (asked_for,) if has_own_price else (answered_by or asked_for, asked_for):
        for details in (usage.details, None):  # genai-prices refuses details that do not add up
            priced = budget.price(replace(usage, model=model, details=details), now)
            if not priced.price_is_fallback:
                return priced
    return priced

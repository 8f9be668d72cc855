"""How much of the budget a request holds before it is forwarded: the most that it can cost."""

from collections.abc import Awaitable, Callable
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from runguard.common.money import ZERO
from runguard.guard.request import Request
from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.pending_charges import note_on
from runguard.proxy.pricing import Tariff

_LONG_ANSWER = 16_384  # tokens
_LEAST_IMPOSED_LIMIT = 256  # a shorter answer is not worth asking for
_HIDDEN_INPUT = 512  # tokens that a provider adds, such as its instructions on tools
# For each call of a hosted tool: the dearer kind of search, and what the model reads of its results.
_HOSTED_CALL_USD = Decimal("0.025")
_HOSTED_CALL_TOKENS = 5000


class Reservation(NamedTuple):
    """What a request asks of the budget."""

    least: Decimal  # it goes if this much is neither spent nor held, so at most one request can pass a cap
    worst_case: Decimal  # what it holds
    model: str | None
    estimate_usd: Decimal  # what it is charged if its hold is never settled
    client_left: Callable[[], Awaitable[object]]  # ends its wait for other holds
    # What so many more tokens of input add to the worst case, where the provider keeps the history.
    price_of_history: Callable[[int], Decimal] = lambda tokens: ZERO

    def add_to(self, request: Request) -> None:
        request.step.reserve_usd, request.step.least_reserve_usd = self.worst_case, self.least
        request.client_left = self.client_left
        if self.estimate_usd:
            request.hold_note = partial(note_on, self.model, self.estimate_usd)


def is_strict(tariff: Tariff) -> bool:
    return tariff.budget.strict and tariff.budget.mode == "enforce" and not tariff.is_free


def reservation_for(
    request: ModelRequest, tariff: Tariff, client_left: Callable[[], Awaitable[object]]
) -> Reservation:
    limit, answers = request.output_limit, request.answer_count
    if is_strict(tariff):  # with no output limit of its own, it can make do with less
        least = _strict_worst_case(request, tariff, limit or _LEAST_IMPOSED_LIMIT)
        worst = least if limit else _strict_worst_case(request, tariff, _imposed_limit(request, tariff))
    else:
        least = tariff.estimate(request, request.tokens, 0).cost_usd or ZERO
        output = (limit or tariff.most_output_tokens(request.model)) * answers
        # The input's tokens are a guess, which the provider's count may exceed.
        worst = _worst_case(request, tariff, request.tokens * 3 // 2, output)
    # A provider finishes and bills an answer that is not streamed, whoever waits for it.
    lost = min(limit, _LONG_ANSWER) if request.streams else limit
    estimate = tariff.estimate(request, request.tokens, (lost or _LONG_ANSWER) * answers).cost_usd or ZERO
    history = partial(tariff.worst_case, request, output_tokens=0)
    return Reservation(least, worst, request.model or None, min(estimate, worst), client_left, history)


def output_limit_within(request: ModelRequest, tariff: Tariff, held: Decimal) -> int:
    """Under `budget.strict`, the output limit that `held` pays for."""
    most = _imposed_limit(request, tariff)
    input_cost, whole_cost = (_strict_worst_case(request, tariff, limit) for limit in (0, most))
    return most if held >= whole_cost else max(int(most * (held - input_cost) / (whole_cost - input_cost)), 1)


def _imposed_limit(request: ModelRequest, tariff: Tariff) -> int:
    return min(_LONG_ANSWER, tariff.most_output_tokens(request.model))


def _strict_worst_case(request: ModelRequest, tariff: Tariff, output_limit: int) -> Decimal:
    # No token is shorter than a byte. Attachments have far more bytes than tokens, so there the estimate decides.
    input_tokens = max(min(len(request.body()), 8 * request.tokens), 2 * request.tokens)
    return _worst_case(request, tariff, input_tokens, output_limit * request.answer_count)


def _worst_case(request: ModelRequest, tariff: Tariff, input_tokens: int, output_tokens: int) -> Decimal:
    """With an allowance for what the request does not show."""
    calls = 0 if tariff.is_free else request.hosted_calls
    input_tokens += _HIDDEN_INPUT + calls * _HOSTED_CALL_TOKENS
    usd = tariff.worst_case(request, input_tokens, output_tokens)
    return usd + calls * _HOSTED_CALL_USD if calls else usd

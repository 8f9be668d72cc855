"""How much of the budget a request holds before it is forwarded."""

from decimal import Decimal
from typing import NamedTuple

from runguard.common.money import ZERO, exact
from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.pricing import Tariff

# Clients set max_tokens far above what they get, and holding all of it would lock out an unspent budget.
_MOST_OUTPUT_HELD = 4096
_USUAL_OUTPUT = 1024
# An answer that is not streamed cannot be cut short, so it holds at least a third of its worst case.
_WORST_CASE_PER_HOLD = 3

# Under `budget.strict`, the output limit for a request that has none: the most, and the least worth sending.
_IMPOSED_LIMIT = 16_384
_LEAST_IMPOSED_LIMIT = 256
_HIDDEN_INPUT = 512  # tokens that a provider adds, such as its instructions on tools


class Hold(NamedTuple):
    least: Decimal  # with less than this left, the request is refused
    wanted: Decimal


def _likely_output(request: ModelRequest) -> int:
    return min(request.output_limit or _USUAL_OUTPUT, _MOST_OUTPUT_HELD) * request.answer_count


def likely_hold(request: ModelRequest, tariff: Tariff) -> Hold:
    """The likely cost, or else all that is left if that covers the input."""

    def cost(output_tokens: int) -> Decimal:
        return tariff.estimate(request, request.tokens, output_tokens).cost_usd or ZERO

    wanted = cost(_likely_output(request))
    if not request.streams:
        most_output = (
            request.output_limit or tariff.most_output_tokens(request.model)
        ) * request.answer_count
        wanted = max(wanted, exact(cost(most_output) / _WORST_CASE_PER_HOLD))
    return Hold(cost(0), wanted)


def strict_hold(request: ModelRequest, tariff: Tariff) -> Hold:
    """The most that the request can cost. With no output limit of its own, it can make do with less."""
    if limit := request.output_limit:
        worst = _worst_case(request, tariff, limit)
        return Hold(worst, worst)
    return Hold(
        *(
            _worst_case(request, tariff, limit)
            for limit in (_LEAST_IMPOSED_LIMIT, _imposed_limit(request, tariff))
        )
    )


def output_limit_within(request: ModelRequest, tariff: Tariff, held: Decimal) -> int:
    """The output limit that `held` pays for. `held` must cover `strict_hold(...).least`."""
    most = _imposed_limit(request, tariff)
    input_cost, whole_cost = _worst_case(request, tariff, 0), _worst_case(request, tariff, most)
    return most if held >= whole_cost else max(int(most * (held - input_cost) / (whole_cost - input_cost)), 1)


def _imposed_limit(request: ModelRequest, tariff: Tariff) -> int:
    return min(_IMPOSED_LIMIT, tariff.most_output_tokens(request.model))


def _worst_case(request: ModelRequest, tariff: Tariff, output_limit: int) -> Decimal:
    # No token is shorter than a byte. Attachments have far more bytes than tokens, so there the estimate decides.
    input_tokens = max(min(len(request.body()), 8 * request.tokens), 2 * request.tokens) + _HIDDEN_INPUT
    return tariff.worst_case(request, input_tokens, output_limit * request.answer_count)

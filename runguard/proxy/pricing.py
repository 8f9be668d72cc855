"""What an upstream's answers cost, and how much of the budget a request holds before it is forwarded."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from msgspec.structs import replace

from runguard.checks.budget import BudgetSettings
from runguard.checks.budget.prices import context_window, is_free_model, provider_at
from runguard.common.money import ZERO, exact
from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.formats.base import name_of
from runguard.wire import Usage

_LONGEST_ANSWER = 128_000  # tokens: the output limit of OpenAI's and Anthropic's largest models

# Clients set max_tokens far above what they get, and holding all of it would lock out an unspent budget.
_MOST_OUTPUT_HELD = 4096
_USUAL_OUTPUT = 1024
# An answer that is not streamed cannot be cut short, so it holds at least a third of its worst case.
_WORST_CASE_PER_HOLD = 3

# Under `budget.strict`, the output limit for a request that has none: the most, and the least worth sending.
_IMPOSED_LIMIT = 16_384
_LEAST_IMPOSED_LIMIT = 256
_HIDDEN_INPUT = 512  # tokens that a provider adds, such as its instructions on tools


@dataclass(slots=True)
class Tariff:
    """The prices at one upstream, under one app's budget."""

    budget: BudgetSettings
    url: str
    is_free: bool
    clock: Callable[[], float]

    def estimate(self, request: ModelRequest, input_tokens: int, output_tokens: int) -> Usage:
        """What the request would cost with so many tokens, at the tier and speed that it asks for."""
        return self.price_answer(request, Usage(input_tokens=input_tokens, output_tokens=output_tokens))

    def worst_case(self, request: ModelRequest, input_tokens: int, output_tokens: int) -> Decimal:
        """The dearest that so many tokens can be billed. Hosted tools' fees come on top."""
        plain = _as_asked(request, Usage(input_tokens=input_tokens, output_tokens=output_tokens))
        usages = [plain]
        asks_for_caching = request.mentions(b'"cache_control"')
        if asks_for_caching or "claude" not in request.model:  # other models may cache unasked
            for_an_hour = asks_for_caching and request.mentions(b'"1h"')
            details = {"cache_write_1h_tokens": input_tokens} if for_an_hour else None
            usages.append(replace(plain, cache_write_tokens=input_tokens, details=details))
        # A provider may serve any request at its standard tier, and `auto` leaves the choice to the account.
        tiers = {None, "priority" if plain.service_tier == "auto" else plain.service_tier}
        return max(
            self.price(replace(usage, service_tier=tier), request.model).cost_usd or ZERO
            for usage in usages
            for tier in tiers
        )

    def most_output_tokens(self, model: str) -> int:
        """An upper bound, which may be more than the provider accepts as a request's limit."""
        return min(context_window(model, provider_at(self.url)) or _LONGEST_ANSWER, _LONGEST_ANSWER)

    def price_answer(self, request: ModelRequest, usage: Usage, answered_by: str = "") -> Usage:
        """Like `price`, but where the answer states no tier or speed, those of the request count."""
        return self.price(_as_asked(request, usage), request.model, answered_by)

    def price(self, usage: Usage, asked_for: str, answered_by: str = "") -> Usage:
        """The model that answered is the more exact name, but users set their prices by the name they ask for."""
        if self.is_free:
            return replace(usage, model=answered_by or asked_for, cost_usd=ZERO)
        budget, now, provider = self.budget, self.clock(), usage.provider or provider_at(self.url)
        has_own_price = asked_for in budget.prices or asked_for.lower() in budget.prices
        # A free model may answer under the name of its paid twin.
        goes_by_request = has_own_price or is_free_model(asked_for)
        for model in (asked_for,) if goes_by_request else (answered_by or asked_for, asked_for):
            for details in (usage.details, None):  # genai-prices refuses details that do not add up
                priced = budget.price(replace(usage, model=model, details=details, provider=provider), now)
                if not priced.price_is_fallback:
                    return priced
        return budget.price(replace(usage, model=asked_for, provider=provider), now)


def _as_asked(request: ModelRequest, usage: Usage) -> Usage:
    tier = usage.service_tier or name_of(request.get("service_tier") or request.get("serviceTier"))
    return replace(
        usage, service_tier=tier or None, speed=usage.speed or name_of(request.get("speed")) or None
    )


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

"""What an upstream's answers cost."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from msgspec.structs import replace

from runguard.checks.budget import BudgetSettings
from runguard.checks.budget.prices import context_window, is_free_model, provider_at
from runguard.common.money import ZERO
from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.formats.base import name_of
from runguard.wire import Usage

_LONGEST_ANSWER = 128_000  # tokens: the output limit of OpenAI's and Anthropic's largest models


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

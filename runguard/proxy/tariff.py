"""What one upstream's answers cost."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from runguard.checks.budget import BudgetSettings
from runguard.conversation.request import ModelRequest
from runguard.lib.money import ZERO
from runguard.wire import Usage


@dataclass(slots=True)
class Tariff:
    budget: BudgetSettings
    url: str
    is_free: bool
    clock: Callable[[], float]

    def estimate(self, request: ModelRequest, input_tokens: int, output_tokens: int) -> Usage:
        """What the request would cost with so many tokens."""
        return self.price(Usage(input_tokens=input_tokens, output_tokens=output_tokens), request.model)

    def price(self, usage: Usage, asked_for: str, answered_by: str = "") -> Usage:
        """The model that answered is the more exact name, but users set their prices by the name they ask for."""
        if self.is_free:
            return replace(usage, model=answered_by or asked_for, cost_usd=ZERO)
        budget, now = self.budget, self.clock()
        has_own_price = asked_for in budget.prices or asked_for.lower() in budget.prices
        for model in (asked_for,) if has_own_price else (answered_by or asked_for, asked_for):
            for details in (usage.details, None):  # genai-prices refuses details that do not add up
                priced = budget.price(replace(usage, model=model, details=details), now)
                if not priced.price_is_fallback:
                    return priced
        return priced

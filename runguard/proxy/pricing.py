"""What an upstream's answers cost."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Self

from msgspec.structs import replace

from runguard.checks.budget import BudgetSettings
from runguard.checks.budget.price_list import price_list
from runguard.checks.budget.prices import is_free_model
from runguard.checks.budget.surcharges import TWELVE_HOURS, VERTEX
from runguard.common.money import ZERO
from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.formats.base import name_of
from runguard.proxy.formats.chat import Chat
from runguard.proxy.formats.messages import Messages
from runguard.proxy.longest_answers import longest_answer
from runguard.proxy.upstream import Upstream
from runguard.wire import Usage

_VERTEX_URL = re.compile(
    r"aiplatform\.(?:[\w.]+\.)?googleapis\.com|/projects/[^/]+/locations/|/publishers/google/"
)
_REGIONAL_URL = re.compile(
    r"//(\w+)\.api\.openai\.com|//([\w-]+)-aiplatform\.googleapis\.com|/projects/[^/]+/locations/([^/]+)"
)


@dataclass(slots=True)
class Tariff:
    """The prices at one upstream, under one app's budget."""

    budget: BudgetSettings
    url: str
    is_free: bool
    clock: Callable[[], float]
    served_model: Callable[[], str] = str  # what the answer's headers name, once they have come

    @classmethod
    def at(cls, upstream: Upstream, budget: BudgetSettings, clock: Callable[[], float]) -> Self:
        return cls(budget, upstream.address, upstream.is_free, clock, lambda: upstream.served_model)

    def estimate(self, request: ModelRequest, input_tokens: int, output_tokens: int) -> Usage:
        """What the request would cost with so many tokens, at the tier and speed that it asks for."""
        return self.price_answer(request, Usage(input_tokens=input_tokens, output_tokens=output_tokens))

    def worst_case(self, request: ModelRequest, input_tokens: int, output_tokens: int) -> Decimal:
        """The dearest that so many tokens can be billed. Hosted tools' fees come on top."""
        plain = _as_asked(request, Usage(input_tokens=input_tokens, output_tokens=output_tokens))
        if isinstance(request.shape, Messages) and not plain.region and not _is_vertex(self.url):
            plain = replace(plain, region="us")  # a workspace may keep all its requests there
        usages = [plain]
        # Each search reads the whole body, so a model is asked only for what it can have.
        is_claude = "claude" in request.model
        if not is_claude or request.mentions(b'"cache_control"'):  # other models may cache unasked
            details = None
            if is_claude and request.mentions(b'"1h"'):
                details = {"cache_write_1h_tokens": input_tokens}
            elif not is_claude and request.mentions(b'"12h"'):
                details = {TWELVE_HOURS: input_tokens}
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
        return longest_answer(model, self._provider())

    def price_answer(self, request: ModelRequest, usage: Usage, answered_by: str = "") -> Usage:
        """Like `price`, but what the answer leaves unsaid, such as its tier, is taken from the request."""
        return self.price(_as_asked(request, usage), request.model, answered_by)

    def price(self, usage: Usage, asked_for: str, answered_by: str = "") -> Usage:
        """The model that answered is the more exact name, but users set their prices by the name they ask for."""
        answered_by = self.served_model() or answered_by
        if self.is_free:
            return replace(usage, model=answered_by or asked_for, cost_usd=ZERO)
        budget, now = self.budget, self.clock()
        usage = replace(
            usage, provider=usage.provider or self._provider(), region=_region_at(self.url) or usage.region
        )
        has_own_price = asked_for in budget.prices or asked_for.lower() in budget.prices
        # A free model may answer under the name of its paid twin.
        goes_by_request = has_own_price or is_free_model(asked_for)
        has_one_name = goes_by_request or answered_by in ("", asked_for)
        guessed = ZERO
        for model in (asked_for,) if has_one_name else (answered_by, asked_for):
            priced = budget.price(replace(usage, model=model), now)
            if not priced.price_is_fallback:
                return priced
            if usage.details:  # genai-prices refuses details that do not add up
                plain = budget.price(replace(usage, model=model, details=None), now)
                if not plain.price_is_fallback:
                    return plain
            # Only the answer's name tells the family of a deployment's model.
            guessed = max(guessed, priced.cost_usd or ZERO)
        return replace(priced, cost_usd=guessed)

    def _provider(self) -> str | None:
        return VERTEX if _is_vertex(self.url) else price_list().provider_at(self.url)


@lru_cache(maxsize=256)
def _is_vertex(url: str) -> bool:
    return _VERTEX_URL.search(url) is not None


@lru_cache(maxsize=256)
def _region_at(url: str) -> str | None:
    found = _REGIONAL_URL.search(url)
    return found[1] or found[2] or found[3] if found else None


def _as_asked(request: ModelRequest, usage: Usage) -> Usage:
    # Chat Completions takes 12-hour writes, but its usage does not tell them from others.
    if usage.cache_write_tokens and isinstance(request.shape, Chat) and request.mentions(b'"12h"'):
        usage = replace(usage, details={TWELVE_HOURS: usage.cache_write_tokens, **(usage.details or {})})
    if usage.extras:
        usage = replace(usage, extras=[extra for extra in usage.extras if not _was_paid(request, extra)])
    return replace(
        usage,
        service_tier=usage.service_tier
        or name_of(request.get("service_tier") or request.get("serviceTier"))
        or None,
        speed=usage.speed or name_of(request.get("speed")) or None,
        region=usage.region or name_of(request.get("inference_geo")) or None,
    )


def _was_paid(request: ModelRequest, extra: Usage) -> bool:
    """A container that the history names was charged to an earlier answer."""
    return bool(extra.response_id) and request.mentions(f'"{extra.response_id}"'.encode(errors="replace"))

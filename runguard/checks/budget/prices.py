"""What tokens cost: the policy's prices, then genai-prices, then a fallback. Nothing is free by accident."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

import genai_prices
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, Provider, TieredPrices
from msgspec.structs import replace
from pydantic import BaseModel, ConfigDict, Field

from runguard.lib.money import Money, exact
from runguard.lib.times import utc
from runguard.wire import Usage


class Price(BaseModel):
    """US dollars for a million tokens."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input_mtok: Money
    output_mtok: Money
    cached_input_mtok: Money | None = Field(None, description="Default: the same as other input.")

    def cost(self, usage: Usage) -> Decimal:
        cached_price = self.input_mtok if self.cached_input_mtok is None else self.cached_input_mtok
        total = (
            (usage.input_tokens - usage.cached_input_tokens) * self.input_mtok
            + usage.cached_input_tokens * cached_price
            + usage.output_tokens * self.output_mtok
        )
        return total / 1_000_000


def priced(usage: Usage, prices: Mapping[str, Price], fallback: Price, now: float) -> Usage:
    """The usage with its `cost_usd` filled in."""
    if usage.cost_usd is not None:
        return usage
    # Some callers count cached tokens beside the input, not as a part of it.
    cached = usage.cached_input_tokens + usage.cache_write_tokens
    if cached > usage.input_tokens:
        usage = replace(usage, input_tokens=usage.input_tokens + cached)
    model = usage.model or ""
    if (own_price := prices.get(model) or prices.get(model.lower())) is not None:
        return replace(usage, cost_usd=exact(own_price.cost(usage)))
    if (listed := _listed_cost(usage, model, now)) is not None:
        return replace(usage, cost_usd=exact(listed))
    used_tokens = usage.input_tokens + usage.output_tokens > 0
    return replace(usage, cost_usd=exact(fallback.cost(usage)), price_is_fallback=used_tokens)


def load_prices() -> None:
    """Read the price list now, so that no request waits for it."""
    _listed_cost(Usage(input_tokens=1), "gpt-4o", 0)


class _Rates(NamedTuple):
    """A price as a straight line: what a request costs, and what each token of a kind adds."""

    request: Decimal
    input: Decimal
    output: Decimal
    cached: Decimal
    cache_write: Decimal


def _listed_cost(usage: Usage, model: str, now: float) -> Decimal | None:
    """genai-prices takes 130 µs, a quarter of a whole request, so it is asked once a minute for its rates."""
    minute = int(now // 60)
    try:
        if usage.details:
            return _calculate(usage, model, minute)
        starts = _tier_starts(model, minute)
        rates = _rates(model, minute, starts[max(bisect_left(starts, usage.input_tokens) - 1, 0)])
    except (LookupError, ValueError):
        return None
    return (
        rates.request
        + rates.input * usage.input_tokens
        + rates.output * usage.output_tokens
        + rates.cached * usage.cached_input_tokens
        + rates.cache_write * usage.cache_write_tokens
    )


@lru_cache(maxsize=256)
def _tier_starts(model: str, minute: int) -> list[int]:
    """The input sizes above which other rates apply."""
    prices = vars(_listed(model)[1].get_prices(utc(minute * 60))).values()
    return sorted(
        {0} | {tier.start for price in prices if isinstance(price, TieredPrices) for tier in price.tiers}
    )


@lru_cache(maxsize=256)
def _rates(model: str, minute: int, tier_start: int) -> _Rates:
    size = tier_start + 1
    smallest = Usage(input_tokens=size)
    base = _calculate(smallest, model, minute)

    def added(**tokens: int) -> Decimal:
        return _calculate(replace(smallest, **tokens), model, minute) - base

    per_input = added(input_tokens=size + 1)
    others = (added(**{kind: 1}) for kind in ("output_tokens", "cached_input_tokens", "cache_write_tokens"))
    return _Rates(base - per_input * size, per_input, *others)


def _calculate(usage: Usage, model: str, minute: int) -> Decimal:
    provider, info = _listed(model)
    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_input_tokens or None,
        cache_write_tokens=usage.cache_write_tokens or None,
        **(usage.details or {}),
    )
    return info.calc_price(tokens, provider, genai_request_timestamp=utc(minute * 60)).total_price


def _listed(model: str) -> tuple[Provider, ModelInfo]:
    if (found := _find(model)) is None:
        raise LookupError(model)
    return found


@lru_cache(maxsize=1024)
def _find(model: str) -> tuple[Provider, ModelInfo] | None:
    # The snapshot's own look-up remembers every miss for ever, so the providers are searched here.
    providers = get_snapshot().providers
    for provider_id, name in _readings(model.lower()):
        for provider in providers:
            claims_name = provider.model_match is not None and provider.model_match.is_match(name)
            is_candidate = provider.id == provider_id if provider_id else claims_name
            if is_candidate and (info := provider.find_model(name, all_providers=providers)):
                return provider, info
    return None


def _readings(model: str) -> Iterator[tuple[str | None, str]]:
    """Ways to read a name as (provider, model): gateways write `openai/gpt-4o` or `openai:gpt-4o`."""
    yield None, model
    for separator in "/:":
        prefix, _, name = model.partition(separator)
        if name:
            yield prefix, name
            yield None, name
    yield "aws", model
    if "/" in model:
        yield "openrouter", model

"""Prices usage from the policy, then genai-prices, then a fallback, so that an unknown model is never free."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

import genai_prices
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, Provider, TieredPrices
from msgspec.structs import replace
from pydantic import BaseModel, ConfigDict, Field

from runguard.common.money import ZERO, Money, exact
from runguard.common.times import utc
from runguard.wire import Usage

# The fees that OpenAI and Anthropic charge for one search. Used when a model's price lists none.
_USUAL_FEES = {"web_searches": Decimal("0.01"), "storage_searches": Decimal("0.0025")}
_ONE_HOUR = "cache_write_1h_tokens"
_SURCHARGED = frozenset({_ONE_HOUR, *_USUAL_FEES})  # units that each add a fixed amount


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
    model, is_fallback = usage.model or "", False
    if (own_price := prices.get(model) or prices.get(model.lower())) is not None:
        cost = own_price.cost(usage) + _usual_fees(usage)
    elif is_free_model(model):
        cost = ZERO
    elif (listed := _listed_cost(usage, now)) is not None:
        cost = listed
    else:
        cost = fallback.cost(usage) + _usual_fees(usage)
        is_fallback = usage.input_tokens + usage.output_tokens > 0
    for extra in usage.extras:
        if extra.model is None:
            extra = replace(extra, model=model, service_tier=usage.service_tier, speed=usage.speed)
        extra = priced(replace(extra, provider=usage.provider), prices, fallback, now)
        cost += extra.cost_usd or ZERO
    return replace(usage, cost_usd=exact(cost), price_is_fallback=is_fallback)


def is_free_model(model: str) -> bool:
    """Go by the name, because the price list lags behind OpenRouter's free models."""
    return model.endswith(":free") or model == "openrouter/free"


def context_window(model: str, provider: str | None) -> int | None:
    found = _find(model, provider)
    return found[1].context_window if found else None


@lru_cache(maxsize=256)
def provider_at(url: str) -> str | None:
    return next((known.id for known in get_snapshot().providers if re.match(known.api_pattern, url)), None)


def load_prices() -> None:
    """Read the price list now, so that no request waits for it."""
    _listed_cost(Usage(model="gpt-4o", input_tokens=1), 0)


def _usual_fees(usage: Usage) -> Decimal:
    details = usage.details or {}
    return sum((fee * details[unit] for unit, fee in _USUAL_FEES.items() if unit in details), ZERO)


# The key into the price list: model, provider, service tier, speed and minute.
_Terms = tuple[str, str | None, str | None, str | None, int]


class _Rates(NamedTuple):
    """A linear price: a fixed cost per request, plus a rate for each kind of token."""

    request: Decimal
    input: Decimal
    output: Decimal
    cached: Decimal
    cache_write: Decimal


def _listed_cost(usage: Usage, now: float) -> Decimal | None:
    """A genai-prices look-up takes 130 µs, a quarter of a request, so its rates are cached for a minute."""
    terms = (usage.model or "", usage.provider, usage.service_tier, usage.speed, int(now // 60))
    try:
        starts = _long_context_starts(terms)
        start = starts[max(bisect_left(starts, usage.input_tokens) - 1, 0)]
        if not usage.details:
            return _at_rates(usage, _rates(terms, start))
        others = {unit: count for unit, count in usage.details.items() if unit not in _SURCHARGED}
        rest = replace(usage, details=others)
        cost = _calculate(rest, terms) if others else _at_rates(rest, _rates(terms, start))
        for unit in usage.details.keys() - others.keys():
            count = usage.details[unit]
            if unit == _ONE_HOUR:
                count = min(count, usage.cache_write_tokens)
            cost += count * _surcharge(terms, start, unit)
    except (LookupError, ValueError):
        return None
    return cost


def _at_rates(usage: Usage, rates: _Rates) -> Decimal:
    return (
        rates.request
        + rates.input * usage.input_tokens
        + rates.output * usage.output_tokens
        + rates.cached * usage.cached_input_tokens
        + rates.cache_write * usage.cache_write_tokens
    )


@lru_cache(maxsize=512)
def _long_context_starts(terms: _Terms) -> list[int]:
    """The input sizes above which other rates apply."""
    _, info, when, context = _listed(terms)
    prices = vars(info.get_prices(when, context)).values()
    return sorted(
        {0} | {tier.start for price in prices if isinstance(price, TieredPrices) for tier in price.tiers}
    )


@lru_cache(maxsize=512)
def _rates(terms: _Terms, start: int) -> _Rates:
    size = start + 1
    smallest = Usage(input_tokens=size)
    base = _calculate(smallest, terms)

    def added(**tokens: int) -> Decimal:
        return _calculate(replace(smallest, **tokens), terms) - base

    per_input = added(input_tokens=size + 1)
    others = (added(**{kind: 1}) for kind in ("output_tokens", "cached_input_tokens", "cache_write_tokens"))
    return _Rates(base - per_input * size, per_input, *others)


@lru_cache(maxsize=512)
def _surcharge(terms: _Terms, start: int, unit: str) -> Decimal:
    plain = Usage(input_tokens=start + 1, cache_write_tokens=1)
    listed = _calculate(replace(plain, details={unit: 1}), terms) - _calculate(plain, terms)
    return listed or _USUAL_FEES.get(unit, ZERO)


def _calculate(usage: Usage, terms: _Terms) -> Decimal:
    provider, info, when, context = _listed(terms)
    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_input_tokens or None,
        cache_write_tokens=usage.cache_write_tokens or None,
        **(usage.details or {}),
    )
    return info.calc_price(tokens, provider, genai_request_timestamp=when, price_context=context).total_price


def _listed(terms: _Terms) -> tuple[Provider, ModelInfo, datetime, dict[str, str]]:
    model, provider, tier, speed, minute = terms
    if (found := _find(model, provider)) is None:
        raise LookupError(model)
    tier = (tier or "").lower()
    context = {"processing" if tier == "batch" else "service_tier": tier, "speed": (speed or "").lower()}
    return *found, utc(minute * 60), {key: value for key, value in context.items() if value}


@lru_cache(maxsize=1024)
def _find(model: str, served_by: str | None) -> tuple[Provider, ModelInfo] | None:
    # The snapshot's own look-up caches misses without bound, so search the providers here.
    providers = get_snapshot().providers
    for provider_id, name in _readings(model.lower(), served_by):
        for provider in providers:
            claims_name = provider.model_match is not None and provider.model_match.is_match(name)
            is_candidate = provider.id == provider_id if provider_id else claims_name
            if is_candidate and (info := provider.find_model(name, all_providers=providers)):
                # Return the entry's owner: with a reseller such as Azure, the tiers would be lost.
                return next(owner for owner in providers if any(m is info for m in owner.models)), info
    return None


def _readings(model: str, served_by: str | None) -> Iterator[tuple[str | None, str]]:
    """Ways to read a name as (provider, model): gateways write `openai/gpt-4o` or `openai:gpt-4o`."""
    if served_by:
        yield served_by, model
    yield None, model
    for separator in "/:":
        prefix, _, name = model.partition(separator)
        if name:
            yield prefix, name
            yield None, name
    yield "openai", model  # genai-prices cannot tell from `text-embedding-3-large` who makes it
    yield "aws", model
    if "/" in model:
        yield "openrouter", model

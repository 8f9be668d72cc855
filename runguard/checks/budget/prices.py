"""Prices usage from the policy, then genai-prices, then a fallback, so that an unknown model is never free."""

import dataclasses
from bisect import bisect_left
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

import genai_prices
from genai_prices.types import ModelInfo, ModelPrice, Tier, TieredPrices
from msgspec.structs import replace
from pydantic import BaseModel, ConfigDict, Field

from runguard.checks.budget import surcharges
from runguard.checks.budget.price_list import Entry, price_list
from runguard.checks.budget.surcharges import FEE_UNITS, TWELVE_HOURS
from runguard.common.money import ZERO, Money, exact
from runguard.common.times import utc
from runguard.wire import Usage

_ONE_HOUR = "cache_write_1h_tokens"
_PRICED_APART = frozenset({_ONE_HOUR, TWELVE_HOURS, *FEE_UNITS})  # units that each add a fixed amount
_NEW_VERSION_FACTOR = 2  # a version has cost twice the one before it, as gpt-5.5 did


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


DEFAULT_FALLBACK = Price(input_mtok=Decimal(5), output_mtok=Decimal(25))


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
        cost = own_price.cost(usage) + _fees(usage, now)
    elif is_free_model(model):
        cost = ZERO
    elif (listed := _listed_cost(usage, _terms(usage, now))) is not None:
        cost = listed + _fees(usage, now)
    else:
        cost = _fallback_cost(usage, fallback, now) + _fees(usage, now)
        is_fallback = usage.input_tokens + usage.output_tokens > 0
    for extra in usage.extras:
        if extra.model is None:
            extra = replace(extra, model=model, service_tier=usage.service_tier, speed=usage.speed)
        extra = priced(replace(extra, provider=usage.provider, region=usage.region), prices, fallback, now)
        cost += extra.cost_usd or ZERO
    return replace(usage, cost_usd=exact(cost), price_is_fallback=is_fallback)


def is_free_model(model: str) -> bool:
    """Go by the name, because the price list lags behind OpenRouter's free models."""
    return model.endswith(":free") or model == "openrouter/free"


def load_prices() -> None:
    """Read the price list now, so that no request waits for it."""
    priced(Usage(model="gpt-4o", input_tokens=1), {}, DEFAULT_FALLBACK, 0)


class _Terms(NamedTuple):
    """The key into the price list. A look-up takes 130 µs, a quarter of a request, so it is cached for a minute."""

    model: str
    provider: str | None
    tier: str | None
    speed: str | None
    region: str | None
    minute: int
    list_serial: int


class _Rates(NamedTuple):
    """A linear price: a fixed cost per request, plus a rate for each kind of token."""

    request: Decimal
    input: Decimal
    output: Decimal
    cached: Decimal
    cache_write: Decimal


def _terms(usage: Usage, now: float) -> _Terms:
    asked = (usage.model or "", usage.provider, usage.service_tier, usage.speed, usage.region)
    return _Terms(*asked, int(now // 60), price_list().serial)


def _fallback_cost(usage: Usage, fallback: Price, now: float) -> Decimal:
    """The default gives way to the model's family, where that is dearer."""
    cost = fallback.cost(usage) * surcharges.dearest_tier_factor(_plain(usage.service_tier))
    if _plain(usage.speed) == "fast":
        cost *= surcharges.FAST_MODE_FACTOR
    if not (relative := price_list().newest_of_family(usage.model or "")) or fallback != DEFAULT_FALLBACK:
        return cost
    terms = _terms(usage, now)._replace(model=relative.info.id, provider=relative.owner.id)
    return max(cost, (_listed_cost(usage, terms) or ZERO) * _NEW_VERSION_FACTOR)


def _fees(usage: Usage, now: float) -> Decimal:
    model = (usage.model or "").lower()
    searches_unasked = usage.input_tokens > 0 and surcharges.always_searches(model)
    if not (usage.details or searches_unasked):
        return ZERO
    counts = {"web_searches": int(searches_unasked), **(usage.details or {})}
    total = ZERO
    for unit in FEE_UNITS:
        if count := counts.get(unit):
            billed = 1 if surcharges.pays_once_for_searching(model) else count
            # The list files gpt-4o-mini's search model under gpt-4o-mini, whose searches cost less.
            listed = None if searches_unasked else _listed_fee(_terms(usage, now), unit)
            total += billed * (listed or surcharges.usual_fee(model, unit))
    return total


def _listed_fee(terms: _Terms, unit: str) -> Decimal | None:
    entry = _listed(terms)
    thousand = vars(entry.info.prices).get(f"{unit}_kcount") if entry else None
    return thousand / 1000 if isinstance(thousand, Decimal) else None


def _listed_cost(usage: Usage, terms: _Terms) -> Decimal | None:
    """Without the fees for searches."""
    try:
        starts = _long_context_starts(terms)
        start = starts[max(bisect_left(starts, usage.input_tokens) - 1, 0)]
        if not usage.details:
            return _at_rates(usage, _rates(terms, start))
        others = {unit: count for unit, count in usage.details.items() if unit not in _PRICED_APART}
        rest = replace(usage, details=others)
        cost = _calculate(rest, terms) if others else _at_rates(rest, _rates(terms, start))
        for unit in (_ONE_HOUR, TWELVE_HOURS):
            if count := min(usage.details.get(unit, 0), usage.cache_write_tokens):
                cost += count * _long_write_surcharge(terms, start, unit)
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
    prices = vars(_required(terms).info.prices).values()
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
def _long_write_surcharge(terms: _Terms, start: int, unit: str) -> Decimal:
    """What a token that is cached for longer costs beyond an ordinary write."""
    if unit == TWELVE_HOURS:
        rates = _rates(terms, start)
        return rates.input * (surcharges.TWELVE_HOUR_FACTOR - 1) - rates.cache_write
    plain = Usage(input_tokens=start + 1, cache_write_tokens=1)
    return _calculate(replace(plain, details={unit: 1}), terms) - _calculate(plain, terms)


def _calculate(usage: Usage, terms: _Terms) -> Decimal:
    owner, info = _required(terms)
    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_input_tokens or None,
        cache_write_tokens=usage.cache_write_tokens or None,
        **(usage.details or {}),
    )
    return info.calc_price(tokens, owner).total_price


def _required(terms: _Terms) -> Entry:
    if (entry := _listed(terms)) is None:
        raise LookupError(terms.model)
    return entry


@lru_cache(maxsize=512)
def _listed(terms: _Terms) -> Entry | None:
    """The model's entry, with only the prices that hold on these terms."""
    if (found := price_list().find(terms.model, terms.provider)) is None:
        return None
    (owner, info), when = found, utc(terms.minute * 60)
    on_vertex = "vertex" in f"{terms.provider} {terms.model}".lower()
    if on_vertex:
        when = surcharges.vertex_price_date(info.id, when)
    tier, speed, factor = _plain(terms.tier), _plain(terms.speed), Decimal(1)
    tier_key = "processing" if tier == "batch" else "service_tier"
    if not _lists(info, tier_key, tier, when):
        factor *= surcharges.tier_factor(owner.id, tier)
    if speed == "fast" and info.id.startswith("claude") and not _lists(info, "speed", speed, when):
        factor *= surcharges.FAST_MODE_FACTOR
    if _plain(terms.region) not in ("", "global", "not_available"):
        factor *= surcharges.regional_factor(info.id, on_vertex)
    prices = vars(info.get_prices(when, {tier_key: tier, "speed": speed}))
    scaled = {
        name: _times(price, factor) if name.endswith("_mtok") else price for name, price in prices.items()
    }
    if factor < 1 and owner.id == "google":  # its cheaper tiers give no discount on cache reads
        scaled |= {name: price for name, price in prices.items() if name.startswith("cache")}
    return Entry(owner, dataclasses.replace(info, prices=ModelPrice(**scaled)))


def _lists(info: ModelInfo, key: str, value: str, when: datetime) -> bool:
    return any(
        variant.when.get(key) == value and (variant.constraint is None or variant.constraint.active(when))
        for variant in info.price_variants or ()
    )


def _times(price: Decimal | TieredPrices | None, factor: Decimal) -> Decimal | TieredPrices | None:
    if isinstance(price, TieredPrices):
        return TieredPrices(price.base * factor, [Tier(one.start, one.price * factor) for one in price.tiers])
    return price and price * factor


def _plain(name: str | None) -> str:
    return (name or "").strip().lower()

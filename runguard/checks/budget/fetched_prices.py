"""Reads a fetched price list, and refuses one that is broken, empty or implausible."""

import json
import re
from datetime import datetime
from decimal import Decimal
from typing import Any

import genai_prices
from genai_prices.data_snapshot import get_snapshot
from genai_prices.data_units import unit_data
from genai_prices.types import ModelInfo, ModelPrice, Provider, TieredPrices, _providers_from_raw

from runguard.checks.budget.price_list import PriceList
from runguard.common.bodies.large_bodies import release_gil
from runguard.common.times import utc

_PRICE_KEYS = frozenset(unit.get("price_key", name) for name, unit in unit_data.items())
_UNUSED = ("extractors", "description", "price_comments")
_MOST_USD = 10_000  # for a million tokens or a thousand searches; the dearest model costs $600
# A list in other units, or one that has lost its figures, moves many prices this far.
_LEAP, _MOST_LEAPING = 100, 0.1
_SAMPLE = genai_prices.Usage(input_tokens=1000, output_tokens=1000)


class BadPricesError(Exception):
    """The message completes "The prices were not refreshed: …"."""


def read_price_list(body: bytes, now: float) -> PriceList:
    """It takes a good part of a second, so call it off the event loop."""
    try:
        providers = _providers(json.loads(body, object_hook=_tidy, parse_float=Decimal))
        costs = {
            (owner.id, info.id): _cost(owner, info, utc(now)) for owner in providers for info in owner.models
        }
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, re.error):
        raise BadPricesError(
            "the answer is not a price list that this version of genai-prices can read"
        ) from None
    if not any(costs.values()):
        raise BadPricesError("the list holds no prices")
    pairs = [
        (old, costs[owner.id, info.id])
        for owner in get_snapshot().providers
        for info in owner.models
        if (owner.id, info.id) in costs and (old := _cost(owner, info, utc(now)))
    ]
    leaps = sum(not old / _LEAP < new < old * _LEAP for old, new in pairs)
    if leaps > len(pairs) * _MOST_LEAPING:
        raise BadPricesError(f"the list changes {leaps:,} of {len(pairs):,} known prices a hundredfold")
    return PriceList(providers)


def _tidy(item: dict[str, Any]) -> dict[str, Any]:
    """Drop what RunGuard never reads, so that a newer form of it cannot spoil the list."""
    for name in _UNUSED:
        item.pop(name, None)
    for name in ("regex", "api_pattern"):
        if name in item:
            re.compile(item[name])
    if type(prices := item.get("prices")) is dict:
        item["prices"] = {name: price for name, price in prices.items() if name in _PRICE_KEYS}
    return item


def _providers(document: Any) -> list[Provider]:
    """Model by model, since validating them all in one call would hold the GIL throughout."""
    providers = []
    for raw in document["providers"] if type(document) is dict else document:
        (provider,) = _providers_from_raw([raw | {"models": []}])
        for model in raw.get("models", ()):
            provider.models += _providers_from_raw([raw | {"models": [model]}])[0].models
            release_gil()
        providers.append(provider)
    return providers


def _cost(owner: Provider, info: ModelInfo, now: datetime) -> Decimal:
    """Of a sample request. It also checks the prices of other dates and tiers."""
    release_gil()
    dated = [info.prices] if isinstance(info.prices, ModelPrice) else [one.prices for one in info.prices]
    for prices in (*dated, *(variant.prices for variant in info.price_variants or ())):
        for price in filter(None, vars(prices).values()):
            tiers = (
                [price.base, *(one.price for one in price.tiers)]
                if isinstance(price, TieredPrices)
                else [price]
            )
            if not all(0 <= amount <= _MOST_USD for amount in tiers):
                raise BadPricesError(
                    f"the list gives {info.id[:80]} a price below $0 or above ${_MOST_USD:,}"
                )
    return info.calc_price(_SAMPLE, owner, genai_request_timestamp=now).total_price

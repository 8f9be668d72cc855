"""The price list in force in this process: genai-prices' bundled one, with a fetched one laid over it."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from genai_prices.data_snapshot import find_provider_by_id, get_snapshot
from genai_prices.types import ModelInfo, Provider

_VERSION = re.compile(r"(\d{1,2})(?!\d)(?:[.-](\d)(?!\d))?")
_WORD = re.compile(r"[a-z]+")
_GATEWAY_PREFIX = re.compile(r".*(?:/|anthropic\.|openai[.:])")
_NOT_OF_A_FAMILY = frozenset({"latest", "preview", "exp", "v"})

_serials = itertools.count()
_in_force: "PriceList | None" = None


class Entry(NamedTuple):
    owner: Provider
    info: ModelInfo


class PriceList:
    """Each list has its own caches, so a new one leaves no stale price behind."""

    def __init__(self, fetched: list[Provider]) -> None:
        self.serial = next(_serials)
        self._providers = _overlay(get_snapshot().providers, fetched)
        self.find = lru_cache(maxsize=1024)(self._find)
        self.newest_of_family = lru_cache(maxsize=256)(self._newest_of_family)
        self.provider_at = lru_cache(maxsize=256)(self._provider_at)

    def _provider_at(self, url: str) -> str | None:
        return next((known.id for known in self._providers if re.match(known.api_pattern, url)), None)

    def _find(self, model: str, served_by: str | None) -> Entry | None:
        # genai-prices' own look-up caches misses without bound, so search the providers here.
        providers = self._providers
        host = find_provider_by_id(providers, served_by) if served_by else None
        for provider_id, name in _readings(model.lower(), host.id if host else None):
            for provider in providers:
                is_candidate = provider.id == provider_id if provider_id else _claims(provider, name)
                if is_candidate and (info := provider.find_model(name, all_providers=providers)):
                    # Return the entry's owner: with a reseller such as Azure, the tiers would be lost.
                    return Entry(next(one for one in providers if any(m is info for m in one.models)), info)
        return None

    def _newest_of_family(self, model: str) -> Entry | None:
        """The maker's latest model with the same name apart from its numbers."""
        name = _GATEWAY_PREFIX.sub("", model.lower(), count=1)
        family = _family(name)
        relatives = [
            Entry(maker, info)
            for maker in self._providers
            if _claims(maker, name)
            for info in maker.models
            if _family(info.id) == family
        ]
        return max(relatives, key=lambda entry: version_of(entry.info.id), default=None)


def price_list() -> PriceList:
    return _in_force or put_in_force(PriceList([]))


def put_in_force(prices: PriceList) -> PriceList:
    global _in_force
    _in_force = prices
    return prices


def version_of(model: str) -> tuple[int, int]:
    """(4, 5) for `claude-opus-4-5-20251101`, and (4, 0) for `gpt-4o`."""
    found = _VERSION.search(model)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def _family(model: str) -> frozenset[str]:
    return frozenset(_WORD.findall(model)) - _NOT_OF_A_FAMILY


def _claims(provider: Provider, model: str) -> bool:
    return provider.model_match is not None and provider.model_match.is_match(model)


def _overlay(bundled: list[Provider], fetched: list[Provider]) -> list[Provider]:
    """A provider or a model that the fetched list lacks keeps its bundled price."""
    merged = {provider.id: provider for provider in bundled}
    for provider in fetched:
        old, listed = merged.get(provider.id, provider), {info.id for info in provider.models}
        stated = {name: value for name, value in vars(provider).items() if value is not None}
        stated["models"] = [*provider.models, *(info for info in old.models if info.id not in listed)]
        merged[provider.id] = replace(old, **stated)
    return list(merged.values())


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

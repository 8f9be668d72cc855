"""Reads the billing details other than tokens (tier, speed, searches, cost) that frameworks expose."""

from collections.abc import Iterable, Mapping
from typing import Any

from runguard.client._fields import Usage
from runguard.client._payload import as_name


def fields_of(value: Any) -> Mapping[str, Any]:
    if isinstance(value, Mapping):
        return value
    # Provider SDKs store unknown fields, such as OpenRouter's `cost`, in `__pydantic_extra__`.
    return {**getattr(value, "__dict__", {}), **(getattr(value, "__pydantic_extra__", None) or {})}


def with_billing(usage: Usage, raw_usage: Any, terms: Iterable[Any], output: Iterable[Any]) -> Usage:
    """`raw_usage` is the provider's own. Of the `terms` that name a tier or a speed, the first counts."""
    raw, usage = fields_of(raw_usage), usage.copy()
    sources = [raw, *map(fields_of, terms)]
    if tier := _first("service_tier", sources):
        usage["service_tier"] = tier
    if speed := _first("speed", sources):
        usage["speed"] = speed
    reported = fields_of(raw.get("server_tool_use")).get("web_search_requests")
    if searches := reported or sum(_is_search(fields_of(item)) for item in output):
        usage["web_searches"] = searches
    for step in map(fields_of, raw.get("iterations") or ()):
        if step.get("type") == "compaction":
            _add_compaction(usage, step)
    if (cost := _stated_cost(raw)) is not None:
        usage["cost_usd"] = cost
    return usage


def _first(name: str, sources: list[Mapping[str, Any]]) -> str | None:
    values = (source.get(name) for source in sources)
    return next((as_name(v) for v in values if isinstance(v, str) and v not in ("", "auto")), None)


def _is_search(item: Mapping[str, Any]) -> bool:
    if item.get("type") == "web_search_call":
        return item.get("status") != "failed" and fields_of(item.get("action")).get("type") in (
            None,
            "search",
        )
    return item.get("type") in ("server_tool_use", "server_tool_call") and item.get("name") == "web_search"


def _add_compaction(usage: Usage, step: Mapping[str, Any]) -> None:
    read, stored = step.get("cache_read_input_tokens") or 0, step.get("cache_creation_input_tokens") or 0
    usage["input_tokens"] += (step.get("input_tokens") or 0) + read + stored
    usage["output_tokens"] += step.get("output_tokens") or 0
    usage["cached_input_tokens"] += read
    usage["cache_write_tokens"] += stored


def _stated_cost(raw: Mapping[str, Any]) -> float | None:
    cost = raw.get("cost")
    if not isinstance(cost, int | float) or not cost >= 0:
        return None
    if not raw.get("is_byok"):
        return cost
    # With the user's own provider key, `cost` is only OpenRouter's fee.
    upstream = fields_of(raw.get("cost_details")).get("upstream_inference_cost")
    return cost + upstream if isinstance(upstream, int | float) and upstream > 0 else None

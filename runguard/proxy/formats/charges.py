"""What an answer says of its price, beside its tokens."""

from decimal import Decimal
from typing import Any

from msgspec.structs import replace

from runguard.common.money import MAX_USD, ZERO, exact
from runguard.proxy.formats.base import Answer, Json, count_of, name_of, object_of, objects_of, usage_details
from runguard.wire import Usage

_IMAGE_MODEL = "gpt-image-1"  # what the image tool uses unless told otherwise
_IMAGE_TOKENS = {"low": 272, "medium": 1056, "high": 4160}  # of a square image, by its quality
# For 20 minutes, by the container's memory.
_CONTAINER_USD = {"1g": "0.03", "4g": "0.12", "16g": "0.48", "64g": "1.92"}
_PREVIEW_SEARCH_USD = Decimal("0.015")  # more than the usual fee, on models that do not reason


def note_tier(response: Json, answer: Answer) -> None:
    """`auto` only repeats the request, before the provider has chosen."""
    if (tier := name_of(response.get("service_tier"))) not in ("", "auto"):
        answer.billing["service_tier"] = tier
    elif extra := object_of(object_of(response.get("usage")).get("extra_properties")):
        answer.billing["service_tier"] = google_tier(object_of(extra.get("google")).get("traffic_type"))


def google_tier(stated: Any) -> str | None:
    """Vertex calls it a traffic type, such as ON_DEMAND_FLEX."""
    name = name_of(stated).lower()
    return next((tier for tier in ("flex", "priority", "standard") if tier in name), None)


def note_hosted_tools(response: Json, answer: Answer) -> None:
    if reported := object_of(response.get("tool_usage")):
        answer.billing["tool_usage"] = reported
    for tool in objects_of(response.get("tools")):
        if tool.get("type") == "image_generation":
            answer.billing["image_model"] = name_of(tool.get("model"))
        elif name_of(tool.get("type")).startswith("web_search_preview"):
            answer.billing["searches_by_preview"] = True
        place = tool.get("container") or tool.get("environment")
        if type(place) is str or object_of(place).get("type") == "container_reference":
            answer.billing["has_own_container"] = True
        elif memory := object_of(place).get("memory_limit"):
            answer.billing["container_memory"] = name_of(memory)


def with_stated_cost(usage: Usage, reported: Json) -> Usage:
    """A router knows best what an answer cost, since it chose who served it."""
    stated = reported.get("cost")
    cost = _amount(stated.get("total_cost") if type(stated) is dict else stated)  # Perplexity itemises it
    if cost is None:
        return usage
    upstream = _amount(object_of(reported.get("cost_details")).get("upstream_inference_cost")) or ZERO
    # With the user's own provider key, `cost` is only OpenRouter's fee, and the provider bills the rest.
    if not reported.get("is_byok", upstream > cost):
        return replace(usage, cost_usd=cost)
    if upstream:
        return replace(usage, cost_usd=exact(cost + upstream))
    return replace(usage, extras=[*usage.extras, Usage(cost)])


def hosted_searches(answer: Answer) -> dict[str, int] | None:
    """The provider's own count where it gives one. Opening or reading a page is free."""
    reported = object_of(object_of(answer.billing.get("tool_usage")).get("web_search"))
    actions = [object_of(call.get("action")) for call in _hosted_calls(answer, "web_search_call")]
    seen = sum(action.get("type", "search") == "search" for action in actions)
    return usage_details(
        web_searches=reported.get("num_requests", seen),
        storage_searches=len(_hosted_calls(answer, "file_search_call")),
    )


def long_cache_writes(read: Json) -> dict[str, int]:
    """`read` is the breakdown of the input tokens."""
    lifetimes = object_of(read.get("cache_write_tokens_details"))
    return {"cache_write_12h_tokens": count_of(lifetimes.get("ttl_12h_tokens"))} if lifetimes else {}


def container_usd(memory: str) -> Decimal:
    return Decimal(_CONTAINER_USD.get(memory.lower(), _CONTAINER_USD["1g"]))


def hosted_fees(answer: Answer) -> list[Usage]:
    """A container that the caller made was charged then. One that the provider made is named by its id."""
    fees = []
    if not answer.billing.get("has_own_container"):
        shells = [object_of(call.get("environment")) for call in _hosted_calls(answer, "shell_call")]
        places = [*_hosted_calls(answer, "code_interpreter_call"), *shells]
        usd = container_usd(answer.billing.get("container_memory", ""))
        containers = {name_of(place.get("container_id")) for place in places} - {""}
        fees += [Usage(usd, response_id=container) for container in containers]
    if answer.billing.get("searches_by_preview") and answer.model.startswith("gpt-4"):
        fees.append(Usage(_PREVIEW_SEARCH_USD * (hosted_searches(answer) or {}).get("web_searches", 0)))
    return fees


def hosted_images(answer: Answer) -> list[Usage]:
    """The image tool runs another model, whose tokens are no part of the answer's usage."""
    reported = object_of(object_of(answer.billing.get("tool_usage")).get("image_gen"))
    output = count_of(reported.get("output_tokens")) or sum(
        _IMAGE_TOKENS.get(name_of(call.get("quality")), _IMAGE_TOKENS["high"])
        for call in _hosted_calls(answer, "image_generation_call")
    )
    if not output:
        return []
    text = count_of(object_of(reported.get("output_tokens_details")).get("text_tokens"))
    images = Usage(
        model=answer.billing.get("image_model") or _IMAGE_MODEL,
        input_tokens=count_of(reported.get("input_tokens")),
        output_tokens=output,
        details=usage_details(
            input_image_tokens=object_of(reported.get("input_tokens_details")).get("image_tokens"),
            output_image_tokens=output - text,
        ),
    )
    return [images]


def _hosted_calls(answer: Answer, kind: str) -> list[Json]:
    items = answer.billing.get("output") or answer.closed_parts
    return [item for item in items if item.get("type") == kind and item.get("status") != "failed"]


def _amount(value: Any) -> Decimal | None:
    is_amount = type(value) in (int, float, Decimal) and 0 <= value <= MAX_USD
    return exact(Decimal(str(value))) if is_amount else None

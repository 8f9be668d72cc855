"""What Pydantic AI keeps of a provider's answers, as usage reports."""

from typing import Any

from pydantic_ai.messages import ModelResponse, NativeToolCallPart, NativeToolReturnPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.usage import RequestUsage

from runguard.client._fields import Usage
from runguard.client._payload import as_name
from runguard.client._usage import asked_terms, field_of, provider_hints

_STATED_IN_USAGE = ("cost", "is_byok", "server_tool_use", "inference_geo")
_OPENAI_NAMES = {"code_execution": "code_interpreter"}


def billed_usage(request: ModelRequestContext, response: ModelResponse | None) -> list[Usage]:
    """Every attempt that was paid for, under its own model, with the answer last."""
    # No public hook sees every rejected or interrupted response, so read the library's private usage lists.
    responses = getattr(request, "_usage_responses", [response] if response else [])
    attempts = [*getattr(request, "_usage_attempts", ())]
    attempts += [attempt for paid in responses for attempt in paid.failed_attempts or ()]
    rejected = [
        ModelResponse([], usage=one.usage, model_name=one.model_name, provider_name=one.provider_name)
        for one in attempts
        if one.usage
    ]
    paid = (one for one in (*rejected, *responses) if one.usage.input_tokens or one.usage.output_tokens)
    return [_usage(one, request) for one in paid]


def _usage(response: ModelResponse, request: ModelRequestContext) -> Usage:
    tokens, details = response.usage, response.provider_details or {}
    asked = request.model_settings or {}
    return {
        "model": response.model_name and as_name(response.model_name),
        "provider": provider_hints(response.provider_url, response.provider_name),
        "response_id": response.provider_response_id,
        "input_tokens": tokens.input_tokens,
        "output_tokens": tokens.output_tokens,
        "cached_input_tokens": tokens.cache_read_tokens,
        "cache_write_tokens": tokens.cache_write_tokens,
        "cache_write_1h_tokens": tokens.cache_write_1h_tokens,
        "audio_input_tokens": tokens.input_audio_tokens,
        "audio_output_tokens": tokens.output_audio_tokens,
        "cached_audio_input_tokens": tokens.cache_audio_read_tokens,
        "image_output_tokens": field_of(tokens, "output_image_tokens") or 0,
        "web_searches": field_of(tokens, "web_searches") or tokens.details.get("web_search_requests", 0),
        "raw": _raw(response, request),
        **asked_terms((details, asked, {"service_tier": asked.get("openai_service_tier")})),
    }


def _raw(response: ModelResponse, request: ModelRequestContext) -> dict[str, Any]:
    """The library keeps no raw usage. This puts back what has no plain count, in the provider's own shape."""
    details = response.provider_details or {}
    tools = {tool.kind: tool for tool in request.model_request_parameters.native_tools}
    # `usage.cost` is left out: it is mostly the library's estimate, and the app's own prices outrank that.
    usage: dict[str, Any] = {name: details[name] for name in _STATED_IN_USAGE if name in details}
    if upstream := details.get("upstream_inference_cost"):
        usage["cost_details"] = {"upstream_inference_cost": upstream}
    if advice := _advice(response.usage):
        usage["iterations"] = [
            advice | {"type": "advisor_message", "model": field_of(tools.get("advisor"), "model")}
        ]
    if traffic := details.get("traffic_type"):
        return {"usageMetadata": {"trafficType": traffic}}
    if not (response.provider_response_id or "").startswith("resp_"):
        return {"usage": usage}
    image_tool = tools.get("image_generation")
    image_model = field_of(field_of(field_of(image_tool, "provider_settings"), "openai"), "model")
    return {
        "usage": usage,
        "output": _hosted_calls(response),
        "tools": [{"type": "image_generation", "model": image_model or field_of(image_tool, "model")}],
    }


def _advice(tokens: RequestUsage) -> dict[str, Any]:
    counts = tokens.details.items()
    return {name.removeprefix("advisor_"): count for name, count in counts if name.startswith("advisor_")}


def _hosted_calls(response: ModelResponse) -> list[dict[str, Any]]:
    """As the output items of OpenAI's Responses API."""
    results = {p.tool_call_id: p.content for p in response.parts if isinstance(p, NativeToolReturnPart)}
    return [
        {name: field_of(results.get(call.tool_call_id), name) for name in ("status", "quality", "size")}
        | {"type": f"{_OPENAI_NAMES.get(call.tool_name, call.tool_name)}_call", "action": call.args_as_dict()}
        | {"container_id": call.args_as_dict().get("container_id")}
        for call in response.parts
        if isinstance(call, NativeToolCallPart)
    ]

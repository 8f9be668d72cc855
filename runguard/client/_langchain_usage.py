"""What LangChain keeps of a provider's answer, as a usage report."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import AIMessage

from runguard.client._fields import Usage
from runguard.client._payload import as_name
from runguard.client._streams import note_chunk
from runguard.client._usage import asked_terms, field_of, first_text, provider_hints

# ChatOpenAI and ChatAnthropic drop a stream's id and raw usage in these methods, and no callback sees a raw chunk.
_CHUNK_READERS = ("_convert_chunk_to_generation_chunk", "_make_message_chunk_from_anthropic_event")
_URL_FIELDS = ("openai_api_base", "azure_endpoint", "anthropic_api_url", "api_base", "base_url", "endpoint")

_stream: ContextVar[dict[str, Any] | None] = ContextVar("runguard_stream", default=None)


@contextmanager
def watching_stream(model: object) -> Iterator[dict[str, Any]]:
    """Yields a dict that fills with the raw answer, if the model streams it within the block."""
    for name in _CHUNK_READERS:
        read = getattr(type(model), name, None)
        if read is not None and not hasattr(read, "is_watched"):
            setattr(type(model), name, _watched(read))
    streamed: dict[str, Any] = {}
    token = _stream.set(streamed)
    try:
        yield streamed
    finally:
        _stream.reset(token)


def _watched(read: Any) -> Any:
    @functools.wraps(read)
    def read_and_note(model: Any, *args: Any, **kwargs: Any) -> Any:
        if args and (streamed := _stream.get()) is not None:
            note_chunk(streamed, args[0])
        return read(model, *args, **kwargs)

    read_and_note.is_watched = True  # type: ignore[attr-defined]
    return read_and_note


def usage_of(reply: AIMessage, request: ModelRequest[Any], streamed: dict[str, Any]) -> Usage | None:
    stated, model = reply.response_metadata, request.model
    answered_by = stated.get("model_name")
    # A middleware further in may have streamed a summary, or turned to another model.
    if stated.get("id") or str(streamed.get("model")) not in str(answered_by):
        streamed = {}
    raw = {
        "id": stated.get("id"),  # `reply.id` may be LangChain's own
        "model": answered_by,
        "service_tier": stated.get("service_tier"),
        "usage": stated.get("usage") or stated.get("token_usage"),
        "output": _hosted_calls(reply),
        "tools": [tool for tool in request.tools if isinstance(tool, dict)],
        "candidates": _grounded_candidates(stated.get("grounding_metadata")),
    } | streamed
    if not (reply.usage_metadata or streamed.get("usage")):
        return None
    asked_for = first_text(model, "model_name", "model", "model_id")
    if answered_by and not (asked_for and asked_for.rpartition("/")[2] in str(answered_by)):
        asked_for = answered_by  # a fallback answered, so the app's own price for the model asked for is void
    base_url = first_text(model, *_URL_FIELDS)
    return {
        "model": asked_for and as_name(asked_for),
        "provider": provider_hints(base_url, type(model).__name__, stated.get("model_provider")),
        "response_id": first_text(raw, "id"),
        "raw": raw,
        **_counts(reply.usage_metadata or {}),
        **asked_terms((request.model_settings, model, getattr(model, "model_kwargs", None))),
    }


def _counts(tokens: Any) -> Usage:
    read, wrote = tokens.get("input_token_details") or {}, tokens.get("output_token_details") or {}

    def count(details: dict[str, int], kind: str) -> int:
        # langchain-openai puts the tier before the names of its counts.
        return next((n for name, n in details.items() if n and f"_{name}".endswith(f"_{kind}")), 0)

    # langchain-anthropic counts cache writes by their lifetime instead.
    for_an_hour = count(read, "1h_input_tokens")
    return {
        "input_tokens": tokens.get("input_tokens", 0),
        "output_tokens": tokens.get("output_tokens", 0),
        "cached_input_tokens": count(read, "cache_read"),
        "cache_write_tokens": count(read, "cache_creation") or for_an_hour + count(read, "5m_input_tokens"),
        "cache_write_1h_tokens": for_an_hour,
        "audio_input_tokens": count(read, "audio"),
        "audio_output_tokens": count(wrote, "audio"),
    }


def _hosted_calls(reply: AIMessage) -> list[Any]:
    """The output items of OpenAI's Responses API, from each of LangChain's three layouts of a message."""
    items = list(reply.additional_kwargs.get("tool_outputs") or ())
    for block in reply.content if isinstance(reply.content, list) else ():
        kind = field_of(block, "type")
        if kind == "server_tool_call":
            call = {"type": f"{field_of(block, 'name')}_call", "action": field_of(block, "args")}
            items.append((field_of(block, "extras") or {}) | call)
        elif kind == "image" and str(field_of(block, "id")).startswith("ig_"):
            items.append({**(field_of(block, "extras") or {}), "type": "image_generation_call"})
        elif str(kind).endswith("_call"):
            items.append(block)
    return items


def _grounded_candidates(kept: Any) -> list[dict[str, Any]]:
    grounding = {
        "webSearchQueries": field_of(kept, "web_search_queries"),
        "imageSearchQueries": field_of(kept, "image_search_queries"),
        "groundingChunks": field_of(kept, "grounding_chunks"),
    }
    return [{"groundingMetadata": grounding}] if kept else []

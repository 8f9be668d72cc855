"""Reads an answer that did not pass through the proxy, with the reader of whichever format it is in."""

from typing import Any

from msgspec.structs import replace

from runguard.common.bodies.lenient_json import parse_embedded
from runguard.proxy.formats import CHAT, FORMATS, MESSAGES, RESPONSES
from runguard.proxy.formats.base import Answer, Format, Json, object_of
from runguard.proxy.formats.gemini import Gemini
from runguard.wire import Usage

_GEMINI = FORMATS[Gemini.route]
# A field of the usage object that tells its format. Anthropic's and the Responses API's totals are named alike.
_TELLING_FIELDS: tuple[tuple[Format, tuple[str, ...]], ...] = (
    (_GEMINI, ("promptTokenCount", "candidatesTokenCount", "totalTokenCount")),
    (CHAT, ("prompt_tokens", "completion_tokens")),
    (RESPONSES, ("input_tokens_details",)),
    (MESSAGES, ("cache_read_input_tokens", "cache_creation_input_tokens", "cache_creation")),
    (MESSAGES, ("iterations", "server_tool_use", "speed")),
)
_MOST_EXTRAS = 128  # each may cost a search of the price list


def read_raw_usage(raw: Any) -> Usage:
    """`raw` is a usage object, or any part of the answer around it. What cannot be read counts as nothing."""
    document = object_of(parse_embedded(raw))
    reported = object_of(document.get("usageMetadata") or document.get("usage")) or document
    shape, answer = _format_of(document, reported), Answer()
    shape.read_response(document | {"usageMetadata" if shape is _GEMINI else "usage": reported}, answer)
    usage = shape.usage(answer)
    return replace(
        usage,
        model=answer.model or None,
        response_id=answer.id or None,
        extras=usage.extras[:_MOST_EXTRAS],
    )


def _format_of(document: Json, reported: Json) -> Format:
    for shape, fields in _TELLING_FIELDS:
        if any(reported.get(field) is not None for field in fields):
            return shape
    if document.get("usageMetadata") or document.get("candidates"):
        return _GEMINI
    return RESPONSES if document.get("output") or document.get("tool_usage") else MESSAGES

"""Whether a request lets the provider run tools, whose fees and results the request does not show."""

import re

import msgspec
from msgspec import Raw

from runguard.proxy.formats.base import count_of, decode

_USUAL_CALLS = 10
_MOST_CALLS = 100
# The start of a tool's type, or on Gemini of its one field.
_HOSTED = re.compile(
    r"(?:web|x|file|google|enterprise_?web)_?(?:search|fetch|maps)|code_?(?:interpreter|execution)"
    r"|image_generation|url_?context|mcp|advisor",
    re.IGNORECASE,
)

_split_tools = msgspec.json.Decoder(list[dict[str, Raw]]).decode


def hosted_calls(tools: Raw, most_calls: int) -> int:
    """How many calls to allow for. `most_calls` is the request's own limit on them, or 0."""
    try:
        listed = _split_tools(tools)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return 0
    hosted = [tool for tool in listed if any(map(_HOSTED.match, _kinds(tool)))]
    if not hosted:
        return 0
    uses = sum(count_of(decode(tool["max_uses"])) for tool in hosted if "max_uses" in tool)
    # A single call may be a dear one, such as a picture, so a low limit does not lower the allowance.
    return min(max(uses, most_calls, _USUAL_CALLS), _MOST_CALLS)


def _kinds(tool: dict[str, Raw]) -> list[str]:
    return [str(decode(tool["type"]))] if "type" in tool else [*tool]

"""Vertex AI's own paths to the formats of Anthropic and OpenAI."""

import re

from runguard.proxy.formats import CHAT, MESSAGES
from runguard.proxy.formats.base import Format, Route
from runguard.proxy.formats.gemini import COUNT_TOKENS

_PLACE = r"projects/[^/]+/locations/[^/]+/"
_CLAUDE = re.compile(
    rf"({_PLACE})?publishers/anthropic/models/(?!{COUNT_TOKENS}:)([^/:]+):(stream)?rawPredict", re.IGNORECASE
)
_CHAT = re.compile(rf"({_PLACE})endpoints/([^/]+)/chat/completions", re.IGNORECASE)
_ALL_MODELS = "openapi"  # any other endpoint serves the one model that was deployed to it


def match(route: str) -> tuple[Format, Route] | None:
    """`route` is all that is below the version."""
    if found := _CLAUDE.fullmatch(route):
        method = "streamRawPredict" if found[3] else "rawPredict"
        return MESSAGES, Route(f"{found[1] or ''}publishers/anthropic/models/{found[2]}:{method}", found[2])
    if found := _CHAT.fullmatch(route):
        model = "" if found[2].lower() == _ALL_MODELS else found[2]
        return CHAT, Route(f"{found[1]}endpoints/{model or _ALL_MODELS}/{CHAT.route}", model)
    return None

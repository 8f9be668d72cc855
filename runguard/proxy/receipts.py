"""Reads what an answer cost, when the whole of it is too large to build."""

import contextlib

import msgspec
from msgspec import Raw

from runguard.conversation.formats.base import Json
from runguard.lib.large_bodies import Allowance
from runguard.lib.lenient_json import JsonError, parse_json

# The short ones come first, so that a long one cannot use up the allowance before them.
_FIELDS = (
    *("id", "type", "model", "modelVersion", "status", "service_tier", "usage", "usageMetadata", "duration"),
    *("tool_usage", "total_tokens", "background", "error", "choices", "output", "tools"),
)
_LONGEST_FIELD = 4 << 20
_MOST_VALUES = 200_000

_split = msgspec.json.Decoder(
    msgspec.defstruct("Receipt", [(name, Raw, Raw()) for name in (*_FIELDS, "response")])
).decode


def read_receipt(data: bytes | Raw, is_inner: bool = False) -> Json:
    """The fields of a JSON object that bear on its price. An event's `response` is read in the same way."""
    try:
        parts = msgspec.structs.asdict(_split(data))
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return {}
    receipt, allowance = {}, Allowance(_MOST_VALUES)
    for name in _FIELDS:
        if 0 < len(parts[name]) <= _LONGEST_FIELD:
            with contextlib.suppress(JsonError):
                receipt[name] = parse_json(bytes(parts[name]), allowance)
    if len(parts["response"]) and not is_inner:
        receipt["response"] = read_receipt(parts["response"], is_inner=True)
    return receipt

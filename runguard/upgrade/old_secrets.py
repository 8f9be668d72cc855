"""Masks what earlier releases stored, for the migration of trips and for the conversion of live state."""

from functools import lru_cache
from typing import Any

import msgspec

from runguard.common.bodies.lenient_json import encode_json
from runguard.common.masking.named_values import is_secret_name
from runguard.common.masking.redact import MASK, mask
from runguard.common.masking.stand_ins import with_stand_ins_within
from runguard.wire import kept_name

_NAMES = frozenset({"tool", "tool_name", "last_tool", "worker"})
_OWN = frozenset({"id", "app_id", "app_uid", "digest", "reason"})
# Like ids, these are compared by filters and replays, so only a credential in them is replaced.
_COMPARED = frozenset({"model", "flow", "agent", "settles", "overrides", "customer_ids"})

_mask = lru_cache(maxsize=4096)(mask)  # a session's trips share most of their timelines
_is_secret = lru_cache(maxsize=1024)(is_secret_name)


def masked(value: Any, field: str = "") -> Any:
    """An event, an alert's data, a timeline or any part of them."""
    if field in _OWN:
        return value
    if field in _COMPARED or field.endswith("_id"):
        return with_stand_ins_within(value)
    if isinstance(value, str):
        return kept_name(value) if field in _NAMES else _mask(value)
    if isinstance(value, list):
        return [masked(item, field) for item in value]
    if not isinstance(value, dict):
        return value
    if field == "delegations_per_worker":
        return {kept_name(worker): count for worker, count in value.items()}
    return {name: MASK if _is_secret(name) else masked(item, name) for name, item in value.items()}


def masked_json(stored: bytes) -> bytes:
    value = msgspec.json.decode(stored)
    return stored if (shown := masked(value)) == value else encode_json(shown)

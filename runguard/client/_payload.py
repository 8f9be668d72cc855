"""Turns whatever an agent's tools take and return into a body that the server accepts."""

import dataclasses
import hashlib
import json
import re
from collections import deque
from collections.abc import Mapping
from typing import Any

from runguard.client._usage import priced_parts

_VALUE_CHARACTERS = 64_000
_LIST_CHARACTERS = 300_000  # shared by a batch's values, so that the body stays below the server's limit
_MESSAGES_BYTES = 3_000_000
_BYTES_PER_TOKEN = 4
_DEEPEST = 32
_INTEGER_BITS = 4096  # Python refuses to write far longer ones in decimal
_NAME_CHARACTERS = 200

# The server treats such text as an unfilled workflow template. Here it is real tool output.
_LIKE_A_TEMPLATE = re.compile(r"\s*(?:=?\{\{|\[object Object\])")
_UNFIT_NAME = re.compile(r"\{|\[object Object\]|^\s*$|^undefined$|^\w+\.[a-z]+_id$")
# The first 4,000 characters of base64 are enough for the server to count an attachment.
_ENCODED_DATA = re.compile(r"([A-Za-z0-9+/]{4000})[A-Za-z0-9+/]+")


def encode(fields: Mapping[str, Any]) -> bytes:
    """Clean up the values that come from the agent. The programmer's fields are left for the server to validate."""
    body = _tidy(fields, _VALUE_CHARACTERS)
    for name in ("tool_calls", "results"):
        items = body.get(name)
        if isinstance(items, Mapping):
            items = [items]
        if isinstance(items, list | tuple) and items:
            limit = min(_VALUE_CHARACTERS, _LIST_CHARACTERS // len(items))
            body[name] = [_tidy(item, limit) if isinstance(item, Mapping) else item for item in items]
    if isinstance(context := body.get("context"), Mapping) and context.get("messages") is not None:
        body["context"] = _with_sendable_messages(context)
    if isinstance(usage := body.get("usage"), Mapping) and usage.get("raw") is not None:
        body["usage"] = {**usage, "raw": _sendable_raw(usage["raw"])}
    return _utf8(json.dumps(body, ensure_ascii=False, default=_plain))


def as_name(value: object) -> str:
    """Turn a name, which a model may have invented, into an id that the server accepts."""
    name = _utf8(str(value)).decode()
    if len(name) <= _NAME_CHARACTERS and not _UNFIT_NAME.search(name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9]', '_', name[:40])}#{_digest(name)}"


def as_text(value: object) -> str:
    """JSON where possible. The server reads JSON inside a string, and takes what it cannot read as text."""
    if isinstance(value, str):
        return value
    for rewritten in (False, True):
        try:
            data = _rewritten(value, {}) if rewritten else value
            text = json.dumps(data, ensure_ascii=False, sort_keys=True, separators=(",", ":"), default=_plain)
        except Exception:  # odd keys, a cycle, or an object that fails when it is read
            continue
        return json.loads(text) if text.startswith('"') else text
    return _describe(value)


def _tidy(fields: Mapping[str, Any], limit: int) -> dict[str, Any]:
    tidy = {name: value for name, value in fields.items() if value is not None}
    for name, value in tidy.items():
        if name in ("tool_name", "call_id", "worker"):
            tidy[name] = as_name(value)
        elif name in ("tool_args", "output", "remark") or (
            name in ("error", "http_error") and type(value) is not bool
        ):
            tidy[name] = _sendable(value, limit)
    return tidy


def _sendable(value: object, limit: int) -> str:
    text = as_text(value)
    if len(text) > limit and type(value) is dict and value:
        # Clip the long fields alone, so that a path or a URL beside them still counts as a field.
        share = max(limit // (2 * len(value)), 200)
        text = as_text({key: _clip(v, share) if isinstance(v, str) else v for key, v in value.items()})
    text = _clip(text, limit)
    return f"`{text}`" if _LIKE_A_TEMPLATE.match(text) else text


def _clip(text: str, limit: int) -> str:
    """The start and the end. A digest of the whole keeps different texts different."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} … {_digest(text)} … {text[-(limit // 2) :]}"


def _sendable_raw(raw: object) -> Any:
    """An answer that cannot be read must not cost the plain counts beside it."""
    try:
        return json.loads(json.dumps(priced_parts(raw), default=_plain), parse_constant=lambda _: None)
    except Exception:
        return {}


def _with_sendable_messages(context: Mapping[str, Any]) -> dict[str, Any]:
    text = _ENCODED_DATA.sub(r"\1", as_text(context["messages"]))
    if (size := len(_utf8(text))) > _MESSAGES_BYTES:
        return {"tokens": size // _BYTES_PER_TOKEN, **context, "messages": None}
    return {**context, "messages": _sendable(text, len(text))}


def _plain(value: Any) -> Any:
    """Convert one level of an object to JSON-compatible types."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(map(as_text, value))
    if isinstance(value, deque):
        return list(value)
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return f"<{len(value)} bytes {_digest(value)}>"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.repr}
    if hasattr(type(value), "model_dump"):
        return value.model_dump()
    return _describe(value)


def _rewritten(value: Any, seen: dict[int, object], depth: int = 0) -> Any:
    """The slow way, for values that the JSON encoder refuses. Each object is visited once."""
    if isinstance(value, int) and value.bit_length() > _INTEGER_BITS:
        return hex(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if id(value) in seen or depth >= _DEEPEST:
        return "…"
    seen[id(value)] = value  # kept, so that no other object takes its id
    if isinstance(value, dict):
        return {_describe(key): _rewritten(item, seen, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rewritten(item, seen, depth + 1) for item in value]
    try:
        return _rewritten(_plain(value), seen, depth + 1)
    except Exception:
        return _describe(value)


def _describe(value: object) -> str:
    kind: Any = type(value)
    try:
        if kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__:
            # Its address says nothing about its content, and its attributes may hold secrets.
            return f"<{kind.__name__} {_digest(repr(vars(value)))}>"
        return f"{kind.__name__}: {value}" if isinstance(value, BaseException) else str(value)
    except Exception:
        return object.__repr__(value)


def _digest(data: str | bytes | bytearray) -> str:
    return hashlib.blake2b(_utf8(data) if isinstance(data, str) else data, digest_size=8).hexdigest()


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")

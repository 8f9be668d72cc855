"""Picks what the server needs to price an answer. The server holds the rules, and no text is sent to it."""

from collections.abc import Iterable, Mapping
from typing import Any, cast
from urllib.parse import urlsplit

from runguard.client._fields import Usage

# True keeps a value whole, and a dict keeps those fields of it. Any other text becomes a placeholder.
_CONTAINER = dict.fromkeys(("type", "memory_limit", "container_id"), True)
_PRICED_PARTS: dict[str, Any] = {
    **dict.fromkeys(("model", "modelVersion", "service_tier", "usage", "usageMetadata", "tool_usage"), True),
    "output": dict.fromkeys(("type", "status", "quality", "size", "container_id"), True)
    | {"action": {"type": True}, "environment": _CONTAINER},
    "tools": {"type": True, "model": True, "container": _CONTAINER, "environment": _CONTAINER},
    "candidates": {
        "groundingMetadata": {
            "webSearchQueries": {},
            "imageSearchQueries": {},
            "groundingChunks": {"web": {"uri": {}}, "maps": {"uri": {}}},
        }
    },
}
_SIGNS_OF_AN_ANSWER = frozenset(
    {"id", "usage", "usageMetadata", "output", "candidates", "choices", "content"}
)


def priced_parts(raw: Any) -> Any:
    """`raw` is a provider's answer or its usage object, as a dict or as its SDK's own type."""
    fields = fields_of(raw)
    is_answer = not _SIGNS_OF_AN_ANSWER.isdisjoint(fields)
    return _pick(fields, _PRICED_PARTS) if is_answer else fields


def fields_of(value: Any) -> Mapping[str, Any]:
    if isinstance(value, Mapping):
        return value
    if hasattr(type(value), "model_dump"):
        dumped: Mapping[str, Any] = value.model_dump(by_alias=True, exclude_none=True, warnings=False)
        return dumped
    return getattr(value, "__dict__", {})


def field_of(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def first_text(value: Any, *names: str) -> str | None:
    return next((text for name in names if isinstance(text := field_of(value, name), str) and text), None)


def provider_hints(base_url: object, *names: object) -> list[str]:
    """The address comes first, since one provider's SDK often calls another. It is sent without credentials."""
    hints = [name for name in names if isinstance(name, str)]
    try:
        parts = urlsplit(str(base_url or ""))
    except ValueError:
        return hints
    host = parts.netloc.rpartition("@")[2]
    return [f"{parts.scheme}://{host}{parts.path}", *hints] if host else hints


def asked_terms(sources: Iterable[Any]) -> Usage:
    """The tier and speed that a request asks for. Of the settings that name one, the first counts."""
    terms: dict[str, Any] = {}
    for source in sources:
        for name in ("service_tier", "speed"):
            value = field_of(source, name)
            if isinstance(value, str) and value.isidentifier():
                terms.setdefault(name, value)
    return cast(Usage, terms)


def _pick(value: Any, kept: Any, placeholder: int = 0) -> Any:
    if kept is True:
        return value
    if isinstance(value, str):
        return value and str(placeholder)
    if isinstance(value, list | tuple):  # equal texts get equal placeholders
        return [_pick(item, kept, value.index(item) if isinstance(item, str) else 0) for item in value]
    parts = ((name, field_of(value, name)) for name in kept)
    return {name: picked for name, part in parts if part and (picked := _pick(part, kept[name]))}

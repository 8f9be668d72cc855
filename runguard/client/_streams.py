"""Keeps a stream's id and raw usage, for frameworks that drop them as they put its chunks together."""

from collections.abc import Iterator
from typing import Any

from runguard.client._usage import field_of, fields_of


def note_chunk(raw: dict[str, Any], chunk: Any) -> None:
    """`chunk` is one of OpenAI's Chat Completions chunks, or one of Anthropic's events."""
    answer = field_of(chunk, "message") or chunk
    if (answer_id := field_of(answer, "id")) and answer_id != raw.get("id"):
        raw.clear()  # the request was sent again
    for name in ("id", "model", "service_tier"):
        if value := field_of(answer, name):
            raw[name] = value
    if usage := field_of(answer, "usage"):
        earlier = raw.get("usage", {})
        raw["usage"] = {**fields_of(usage), **earlier} | {k: v for k, v in fields_of(usage).items() if v}


def noted(raw: dict[str, Any], chunks: Any) -> Iterator[Any]:
    for chunk in chunks:
        note_chunk(raw, chunk)
        yield chunk

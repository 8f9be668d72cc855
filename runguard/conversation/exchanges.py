"""A conversation as the model's turns and what came back, across user messages. It is read from its end."""

import re
from collections.abc import Iterable, Iterator

from msgspec import Struct

from runguard.conversation.formats.base import Format, Json, ToolCall, ToolResult, objects_of, written
from runguard.lib.lenient_json import as_text

_OBSERVATION = re.compile(r"\nObservation ?\d{0,4}:")
_THOUGHT = re.compile(r"\nThought ?\d{0,4}:")
_CUE = re.compile(r"\nThought ?\d{0,4}:\s*\Z")
_CUE_CHARACTERS = 32


class Exchange(Struct):
    text: str = ""  # the model's
    calls: list[ToolCall] = []
    results: list[ToolResult] = []
    reply: str | None = None  # the user messages that followed, whoever wrote them


def exchanges(latest_first: Iterable[tuple[Format, Json]]) -> Iterator[Exchange]:
    """Latest first. The messages before the model's first turn belong to none."""
    current, has_turn, is_latest = Exchange(), False, True
    for shape, entry in latest_first:
        message = shape.read_message(entry)
        said = None if message is None else message.said
        if message is not None and (said is not None or message.results):
            if has_turn:
                yield current
                current, has_turn = Exchange(), False
            if is_latest and said and _CUE.search(said[-_CUE_CHARACTERS:]):
                yield from _scratchpad(said)
                return
            current.results[:0] = message.results
            if said is not None:
                current.reply = said if current.reply is None else f"{said}\n{current.reply}"
        if (text := _model_text(entry)) is not None or (message and message.calls):
            has_turn = True
            current.text = f"{text or ''}\n{current.text}".strip()
            if message:
                current.calls[:0] = message.calls
        is_latest = False
    if has_turn:
        yield current


def _model_text(entry: Json) -> str | None:
    if entry.get("type") == "item_reference":
        return as_text(entry.get("id"))  # unknown, and so like no other
    if entry.get("role") != "assistant":
        return None
    content = entry.get("content")
    return (
        content if isinstance(content, str) else written(objects_of(content)) or as_text(entry.get("audio"))
    )


def _scratchpad(prompt: str) -> Iterator[Exchange]:
    """A ReAct agent may keep all its steps in one message, which ends with the cue for its next thought."""
    parts = _OBSERVATION.split(prompt)
    for at in reversed(range(1, len(parts))):
        yield Exchange(
            _THOUGHT.split(parts[at - 1])[-1], reply=f"Observation:{_THOUGHT.split(parts[at], 1)[0]}"
        )

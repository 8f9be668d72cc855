"""A conversation as the model's turns and what came back, across user messages. It is read from its end."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec import Struct

from runguard.proxy.formats.base import Format, Json, Message, ToolCall, ToolResult, name_of

_OBSERVATION = re.compile(r"\nObservation ?\d{0,4}:")
_THOUGHT = re.compile(r"\nThought ?\d{0,4}:")
_CUE = re.compile(r"\nThought ?\d{0,4}:\s*\Z")
_CUE_CHARACTERS = 32
_MOST_MESSAGES_READ = 1000
_SCRATCHPAD_READ = 2 << 20  # characters, from its end


class Exchange(Struct):
    text: str = ""  # the model's
    calls: list[ToolCall] = []
    results: list[ToolResult] = []
    reply: str | None = None  # the user messages that followed, whoever wrote them
    messages: list[str] = []  # the same, one by one
    references: list[str] = []  # the ids of the model's items that the provider keeps
    is_opening: bool = False  # it has no turn of the model, only what came before the first


def exchanges(latest_first: Iterable[tuple[Format, Json]], with_opening: bool = False) -> Iterator[Exchange]:
    """Latest first."""
    texts: list[str] = []
    messages: list[Message] = []
    references: list[str] = []
    has_turn = False
    for age, (shape, entry) in enumerate(islice(latest_first, _MOST_MESSAGES_READ)):
        message = shape.read_message(entry) or Message()
        if not age and message.said and is_scratchpad(message.said):
            yield from _scratchpad(message.said)
            if with_opening:
                task = _OBSERVATION.split(message.said[:_SCRATCHPAD_READ], 1)[0]
                yield Exchange(reply=task, messages=[task], is_opening=True)
            return
        if has_turn and (message.said is not None or message.results):
            yield _exchange(texts[::-1], messages[::-1], references[::-1])
            texts, messages, references, has_turn = [], [], [], False
        if (text := shape.model_text(entry)) is not None:
            texts.append(text + shape.text_joint)
        if message.is_reference:
            references.append(name_of(entry.get("id")))
        messages.append(message)
        has_turn = has_turn or text is not None or bool(message.calls or references)
    if has_turn or (with_opening and messages):
        yield _exchange(texts[::-1], messages[::-1], references[::-1], not has_turn)


def is_scratchpad(prompt: str) -> bool:
    """A ReAct agent may keep all its steps in one message, which ends with the cue for its next thought."""
    return _CUE.search(prompt[-_CUE_CHARACTERS:]) is not None


def _exchange(
    texts: list[str], messages: list[Message], references: list[str], is_opening: bool = False
) -> Exchange:
    said = [message.said for message in messages if message.said is not None]
    return Exchange(
        "".join(texts).strip(),
        [call for message in messages for call in message.calls],
        [result for message in messages for result in message.results],
        "\n".join(said) if said else None,
        said,
        references,
        is_opening,
    )


def _scratchpad(prompt: str) -> Iterator[Exchange]:
    parts = _OBSERVATION.split(prompt[-_SCRATCHPAD_READ:])
    for at in reversed(range(1, len(parts))):
        reply = f"Observation:{_THOUGHT.split(parts[at], 1)[0]}"
        yield Exchange(_THOUGHT.split(parts[at - 1])[-1], reply=reply, messages=[reply])

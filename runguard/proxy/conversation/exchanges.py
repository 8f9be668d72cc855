"""A conversation as the model's turns and what came back, across user messages. It is read from its end."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec import Struct

from runguard.proxy.formats.base import Format, Json, Message, ToolCall, ToolResult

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


def exchanges(latest_first: Iterable[tuple[Format, Json]]) -> Iterator[Exchange]:
    """Latest first. The messages before the model's first turn belong to none."""
    texts: list[str] = []
    messages: list[Message] = []
    has_turn = False
    for age, (shape, entry) in enumerate(islice(latest_first, _MOST_MESSAGES_READ)):
        message = shape.read_message(entry) or Message()
        if not age and message.said and _CUE.search(message.said[-_CUE_CHARACTERS:]):
            yield from _scratchpad(message.said)
            return
        if has_turn and (message.said is not None or message.results):
            yield _exchange(texts[::-1], messages[::-1])
            texts, messages, has_turn = [], [], False
        if (text := shape.model_text(entry)) is not None:
            texts.append(text + shape.text_joint)
        messages.append(message)
        has_turn = has_turn or text is not None or bool(message.calls)
    if has_turn:
        yield _exchange(texts[::-1], messages[::-1])


def _exchange(texts: list[str], messages: list[Message]) -> Exchange:
    said = [message.said for message in messages if message.said is not None]
    return Exchange(
        "".join(texts).strip(),
        [call for message in messages for call in message.calls],
        [result for message in messages for result in message.results],
        "\n".join(said) if said else None,
    )


def _scratchpad(prompt: str) -> Iterator[Exchange]:
    """A ReAct agent may keep all its steps in one message, which ends with the cue for its next thought."""
    parts = _OBSERVATION.split(prompt[-_SCRATCHPAD_READ:])
    for at in reversed(range(1, len(parts))):
        yield Exchange(
            _THOUGHT.split(parts[at - 1])[-1], reply=f"Observation:{_THOUGHT.split(parts[at], 1)[0]}"
        )

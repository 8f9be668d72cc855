"""A model call's messages: the prompt that opens a run, and the tool calls that the answer asks for."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from runguard.checks.spiral.repeats.marks import mark_of, mark_of_instructions
from runguard.common.bodies.lenient_json import as_text
from runguard.otel import names
from runguard.otel.attributes import Attributes, content, name, structure
from runguard.wire import Start

_USER_ROLES = ("user", "human")
_INSTRUCTING_ROLES = ("system", "developer")


def read_start(attributes: Attributes) -> Start | None:
    """None unless its messages are recorded, and end with a user's words."""
    messages = list(_messages(attributes))
    turns = [(role, text) for role, text in messages if role not in _INSTRUCTING_ROLES]
    if not turns or turns[-1][0] not in _USER_ROLES or not turns[-1][1]:
        return None
    instructions = as_text(content(attributes, names.INSTRUCTIONS))
    instructions += "".join(text for role, text in messages if role in _INSTRUCTING_ROLES)
    model = name(attributes, names.REQUEST_MODEL + names.RESPONSE_MODEL)
    # Several user messages in a row are one prompt, such as a fixed preamble and a question.
    first = max((at + 1 for at, (role, _) in enumerate(turns) if role not in _USER_ROLES), default=0)
    prompt = "\n".join(text for _, text in turns[first:])
    return Start(prompt, mark_of(model, mark_of_instructions(instructions)), is_continued=first > 0)


def count_proposed(attributes: Attributes) -> int:
    """How many tool calls the answer asks for. Zero if it is not recorded."""
    match structure(attributes, names.OUTPUT_MESSAGES):
        case [{"parts": list(parts)}, *_]:
            return sum(type(part) is dict and part.get("type") == "tool_call" for part in parts)
    if type(calls := structure(attributes, names.PROPOSED_CALLS)) is list:
        return len(calls)
    for key in names.NUMBERED_CALLS:
        prefix, suffix = key.split("{}")
        if found := sum(held.startswith(prefix) and held.endswith(suffix) for held in attributes):
            return found
    return 0


def _messages(attributes: Attributes) -> Iterator[tuple[Any, str]]:
    listed = structure(attributes, names.MESSAGES)
    if type(listed) is dict:  # a whole request to Gemini
        listed = listed.get("contents")
    if type(listed) is list:
        for message in listed:
            if type(message) is dict:
                yield message.get("role"), _words(message.get("parts") or message.get("content"))
        return
    for role_key, text_keys in names.NUMBERED_MESSAGES.items():
        for number in count(0 if role_key.format(0) in attributes else 1):  # 0 may be kept for instructions
            if (role := attributes.get(role_key.format(number))) is None:
                break
            yield role, _words(content(attributes, tuple(key.format(number) for key in text_keys)))


def _words(parts: Any) -> str:
    """Empty for a message with anything but text: a tool's result is no prompt, and a file may be the task."""
    if type(parts) is not list:
        return parts if type(parts) is str else ""
    texts = []
    for part in parts:
        match part:
            case {"text": str(text)} | {"type": "text", "content": str(text)}:
                texts.append(text)
            case _:
                return ""
    return "\n".join(texts)

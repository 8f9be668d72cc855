"""Finds the action in a model's text, without the reasoning around it, which changes even in a loop."""

import json
import re
from typing import Any, NamedTuple

from runguard.common.bodies.lenient_json import parse_embedded

_LONGEST_READ = 20_000
_MOST_REASONING = 1500  # characters; an answer with more prose than this is not only an action
_MOST_CALLS = 16

# Action: search, Action Input: … or Action 3: search[…]
_LABELLED = re.compile(r"^[*# ]{0,4}Action ?\d{0,4}[*]{0,2}:[* ]{0,4}([A-Za-z_][\w.-]{0,63})", re.MULTILINE)
# A name and its arguments, in JSON or as Python prints them.
_NAMED = re.compile(
    r"""["'](?:tool|tool_name|name|action|command|function)["']\s*:\s*["']([\w. -]{1,64})["']\s*,\s*"""
    r"""["'](?:(?:tool|action)_)?(?:args|arguments|input|parameters|params)["']\s*:\s*"""
)
_CALL_ID = re.compile(r"""["']id["']: ?["'][\w-]{1,64}["']""")
_BLOCK_START = re.compile(r"```|<([A-Za-z][\w:-]{0,63})[^<>\n]{0,200}>")
_REASONING = re.compile(r"think|thought|reason|plan|reflect|analysis|critic|explanation|rationale", re.I)
# Observation: …, <result>…, or data.
_TOOL_OUTPUT = re.compile(r"\s*(?:[<{\[`]|[^\W\d][^\d\n:?.,]{0,40}:)")

_decode_start = json.JSONDecoder().raw_decode


class WrittenAction(NamedTuple):
    tool: str
    args: Any
    names_tool: bool  # otherwise it is only code or data, which an answer to a person may be too


def find_action(text: str) -> WrittenAction | None:
    if len(text) > _LONGEST_READ:
        return None
    if calls := list(_NAMED.finditer(text))[:_MOST_CALLS]:
        ends = [*(call.start() for call in calls[1:]), len(text)]
        args = [_value(text[call.end() : end]) for call, end in zip(calls, ends, strict=True)]
        names = [call[1] for call in calls]
        return WrittenAction(names[0], args[0] if len(calls) == 1 else {"tools": names, "args": args}, True)
    if label := _LABELLED.search(text):
        rest = text[label.end() :].strip().removeprefix("Action Input:").strip()
        return WrittenAction(label[1], _as_arguments(parse_embedded(rest)), True)
    blocks = [text] if isinstance(parse_embedded(text), dict) else _blocks(text)
    if not blocks or len(text) - sum(map(len, blocks)) > _MOST_REASONING:
        return None
    args = _as_arguments(_without_reasoning(parse_embedded("\n".join(blocks).removeprefix("json"))))
    return WrittenAction("written action", args, False) if args else None


def is_tool_output(reply: str) -> bool:
    """Whether a user message has the form in which programs report results."""
    return bool(_TOOL_OUTPUT.match(reply)) and not reply.rstrip().endswith("?")


def _value(text: str) -> Any:
    try:
        return _as_arguments(parse_embedded(text[: _decode_start(text)[1]]))
    except (ValueError, RecursionError):
        return _as_arguments(_CALL_ID.sub("", text))


def _as_arguments(value: Any) -> Any:
    return value if isinstance(value, dict) else {"input": value}


def _without_reasoning(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: item for key, item in value.items() if not _REASONING.search(key)}


def _blocks(text: str) -> list[str]:
    """What stands in code fences and tags. A stop sequence may have cut off the last one's end."""
    blocks, at = [], 0
    while start := _BLOCK_START.search(text, at):
        closing = f"</{start[1]}>" if start[1] else "```"
        end = text.find(closing, start.end())
        end = len(text) if end < 0 else end
        if not start[1]:
            blocks.append(text[start.end() : end].strip())
        elif not _REASONING.search(start[1]):
            blocks.append(text[start.start() : end])
        at = end + len(closing)
    return blocks

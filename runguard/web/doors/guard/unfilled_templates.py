"""Finds a variable that a flow left unfilled inside a call's arguments.

Agents also write templates on purpose, so this looks only at short values of one line, in calls that show no
sign of handling code. Shell's ${NAME} is never one.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from runguard.web.lenient import snake_case
from runguard.wire import Call

_LONGEST_TEXT = 20_000
_LONGEST_VALUE = 300
_VALUES_READ = 500
# Only n8n, Flowise and Dify write these, so they count in the middle of a sentence too.
_FLOW_VARIABLE = re.compile(
    r"\{\{\s*\$(?:(?:json|input|node|flow|vars|form|execution|fromAI)\b|\()[^{}]*\}\}|\{\{#\w+(?:\.\w+)+#\}\}"
)
_VARIABLE = re.compile(r"\{\{\s*\$?\w[\w.\[\]-]*\s*(?:\|\s*\w+\s*)*\}\}")
_WHOLE_VALUE = re.compile(rf"=?{_VARIABLE.pattern}|\[object Object\](?:,\[object Object\])*")
_BEFORE_VARIABLE_IN_URL = re.compile(r"https?://[^\s{]*")
_CODE_WORD = re.compile(
    r"(?<![a-z])(?:templates?|jinja|render|code|script|command|cmd|shell|bash|pattern|regex|grep|file(?:name)?|"
    r"edit|patch|diff|replace(?:ment)?|html|yaml|placeholder|expression)(?![a-z])"
)
_FILE_NAME = re.compile(r"[\w./\\~-]+\.[a-z][a-z0-9]{0,5}")
_PLAIN_KEY = re.compile(r"[A-Za-z_]{1,32}")  # any other may be somebody's data


class Unfilled(NamedTuple):
    field: str
    template: str


def unfilled_template(call: Call) -> Unfilled | None:
    text = call.text
    if len(text) > _LONGEST_TEXT or ("{{" not in text and "[object Object]" not in text):
        return None
    values = list(islice(_strings(call.args, ()), _VALUES_READ))
    if _is_about_code(call.tool) or any(_names_a_file(keys, value) for keys, value in values):
        return None
    for keys, value in values:
        if len(value) > _LONGEST_VALUE or "\n" in (value := value.strip()):
            continue
        found = _WHOLE_VALUE.fullmatch(value) or _FLOW_VARIABLE.search(value) or _variable_in_url(value)
        if found and not any(map(_is_about_code, keys)):
            shown = (key if _PLAIN_KEY.fullmatch(key) else "*" for key in keys)
            return Unfilled(".".join(("tool_args", *shown))[:80], found[0][:80])
    return None


def _variable_in_url(value: str) -> re.Match[str] | None:
    url = _BEFORE_VARIABLE_IN_URL.match(value)
    return _VARIABLE.match(value, url.end()) if url else None


def _strings(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, str):
        yield keys, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _strings(item, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, keys)


def _is_about_code(name: str) -> bool:
    return _CODE_WORD.search(snake_case(name[:64])) is not None


def _names_a_file(keys: tuple[str, ...], value: str) -> bool:
    is_path = bool(keys) and keys[-1].lower().endswith(("path", "file", "filename"))
    return is_path and _FILE_NAME.fullmatch(value[-100:]) is not None

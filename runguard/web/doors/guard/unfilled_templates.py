"""Finds what a flow left unfilled in a call's arguments: a variable, or all of them.

Agents also write templates on purpose, so this looks only at short values of one line. In a call that handles
templates or code, it takes only a value that can be nothing else.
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
# Any tool's way to write a variable, such as {{ $json.city }}, {city} or ${city}.
_NAMED_VARIABLE = re.compile(r"=?(?:\$?\{\{?\s*|\$)(?:[$\w]+\.)*\$?(?P<name>\w+)\s*\}{0,2}")
_TEMPLATE_WORDS = "templates?|jinja|pattern|regex|placeholder|replacement|expression|html|yaml|diff|patch"
# A key says what it holds by its last word: a template_id is no template, and a zip_code is no program.
_TEMPLATE_KEY = re.compile(rf"(?:.*_)?(?:{_TEMPLATE_WORDS})")
_TEMPLATE_TOOL = re.compile(rf"(?<![a-z])(?:{_TEMPLATE_WORDS}|render|grep|replace|editor)(?![a-z])")
_PROGRAM = re.compile(r"(?:.*_)?(?:script|command|cmd|shell|bash)|(?:(?:source|js|python|run|execute)_)?code")
_BLANK_WORDS = ("", "undefined", "null")
_LONGEST_BLANK = 500
_FILE_NAME = re.compile(r"[\w./\\~-]+\.[a-z][a-z0-9]{0,5}")
_PLAIN_KEY = re.compile(r"[A-Za-z_]{1,32}")  # any other may be somebody's data


class Unfilled(NamedTuple):
    field: str
    template: str


def unfilled_template(call: Call) -> Unfilled | None:
    text = call.text
    if len(text) > _LONGEST_TEXT or not (
        "{{" in text or '"{' in text or '"$' in text or "[object Object]" in text
    ):
        return None
    values = list(islice(_strings(call.args, ()), _VALUES_READ))
    tool = _words(call.tool)
    edits = bool(_TEMPLATE_TOOL.search(tool)) or any(_names_a_file(keys, value) for keys, value in values)
    for keys, value in values:
        if len(value) > _LONGEST_VALUE or "\n" in (value := value.strip()):
            continue
        words = [*map(_words, keys)]
        found = _FLOW_VARIABLE.fullmatch(value.removeprefix("=")) or _named_as_its_field(value, words)
        if not (found or edits or any(map(_TEMPLATE_KEY.fullmatch, words))):
            found = _WHOLE_VALUE.fullmatch(value)
            if not (found or any(map(_PROGRAM.fullmatch, (tool, *words)))):
                found = _FLOW_VARIABLE.search(value) or _variable_in_url(value)
        if found:
            shown = (key if _PLAIN_KEY.fullmatch(key) else "*" for key in keys)
            return Unfilled(".".join(("tool_args", *shown))[:80], found[0][:80])
    return None


def has_arguments(call: Call) -> bool:
    return bool(call.args_hash) or len(call.text) > _LONGEST_BLANK or not _is_blank(call.args)


def _is_blank(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_blank, value.values() if isinstance(value, dict) else value))
    return value is None or (isinstance(value, str) and value.strip() in _BLANK_WORDS)


def _named_as_its_field(value: str, words: list[str]) -> re.Match[str] | None:
    """Such as {zip} in zip_code. Names in capitals are the shell's, which fills them in later."""
    found = _NAMED_VARIABLE.fullmatch(value)
    if found is None or found["name"].isupper() or not words:
        return None
    name, field = _words(found["name"]), words[-1]
    is_part = {*name.split("_")} <= {*field.split("_")} and not _TEMPLATE_KEY.fullmatch(field)
    return found if is_part or name == field else None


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


def _words(name: str) -> str:
    return snake_case(name[:64])


def _names_a_file(keys: tuple[str, ...], value: str) -> bool:
    is_path = bool(keys) and keys[-1].lower().endswith(("path", "file", "filename"))
    return is_path and _FILE_NAME.fullmatch(value[-100:]) is not None

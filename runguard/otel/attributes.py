"""Looks up a row of the table of names in a span's attributes. A value of the wrong type counts as absent."""

from collections.abc import Mapping
from typing import Any

from runguard.checks.base import MAX_COUNT
from runguard.common.bodies.lenient_json import JsonError, parse_json
from runguard.common.masking.stand_ins import with_stand_ins
from runguard.otel.names import PLACEHOLDERS

Attributes = Mapping[str, Any]

_MOST_CHARACTERS = 256


def content(attributes: Attributes, row: tuple[str, ...]) -> Any:
    for key in row:
        if (value := attributes.get(key)) is not None and value not in PLACEHOLDERS:
            return value
    return None


def structure(attributes: Attributes, row: tuple[str, ...]) -> Any:
    """Content that may be written as JSON. It is not kept, so it does not count towards a request's values."""
    value = content(attributes, row)
    try:
        return parse_json(value) if type(value) is str else value
    except JsonError:  # such as text that the SDK has cut to a length
        return None


def name(attributes: Attributes, row: tuple[str, ...]) -> str | None:
    for key in row:
        if type(value := attributes.get(key)) in (str, int) and (text := as_name(str(value))):
            return text
    return None


def as_name(text: str) -> str:
    return with_stand_ins(text[:_MOST_CHARACTERS].strip().replace("\0", ""))


def count(attributes: Attributes, row: tuple[str, ...]) -> int:
    for key in row:
        value = attributes.get(key)
        if type(value) is str and len(value) < 16 and value.isdecimal():
            value = int(value)
        if isinstance(value, int | float) and 0 < value <= MAX_COUNT:
            return int(value)
    return 0

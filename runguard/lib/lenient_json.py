"""JSON as callers really send it, made safe to store."""

import json
import math
from typing import Any

import msgspec

MAX_DEPTH = 128
MAX_VALUES = 1_000_000  # each takes far more memory than its text
_CHUNK = 1 << 16

encode_json = msgspec.json.Encoder(enc_hook=str).encode
_decode = msgspec.json.Decoder().decode
_encode_sorted = msgspec.json.Encoder(order="sorted", enc_hook=str).encode


class JsonError(ValueError):
    """The text is not JSON."""


class TooDeepError(JsonError):
    def __init__(self, problem: str = f"it is nested more than {MAX_DEPTH} levels deep") -> None:
        super().__init__(problem)


def parse_json(data: bytes | str) -> Any:
    """Parse JSON. Lone surrogates become escapes; NaN and unrepresentable numbers become strings."""
    raw = data if isinstance(data, bytes) else data.encode("utf-8", "surrogatepass")
    if len(raw) > MAX_VALUES and _count_values(raw) > MAX_VALUES:
        raise TooDeepError(f"it holds more than {MAX_VALUES:,} values")
    try:
        try:
            value = _decode(data)
        except (msgspec.DecodeError, UnicodeError):
            value = _parse_leniently(data)
    except RecursionError:
        raise TooDeepError from None
    if count_brackets(raw) > MAX_DEPTH:
        _check_depth(value)
    return value


def parse_embedded(value: Any) -> Any:
    """The object or list that a string holds as JSON, or else the value as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return parse_json(value)
        except JsonError:
            return value
    return value


def as_text(value: Any) -> str:
    """A string as it is, nothing for None, and anything else as JSON with sorted keys."""
    if isinstance(value, str):
        return value
    return "" if value is None else _encode_sorted(value).decode()


def without_surrogates(text: str) -> str:
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def count_brackets(data: bytes) -> int:
    return data.count(b"[") + data.count(b"{")


def _count_values(data: bytes) -> int:
    """The brackets and commas outside strings."""
    data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    count = in_string = 0
    for start in range(0, len(data), _CHUNK):
        parts = data[start : start + _CHUNK].split(b'"')
        structure = b"".join(parts[in_string::2])
        count += count_brackets(structure) + structure.count(b",")
        in_string = (in_string + len(parts) - 1) % 2
    return count


def _parse_leniently(data: bytes | str) -> Any:
    if isinstance(data, bytes):
        data = data.decode(json.detect_encoding(data), "backslashreplace")
    try:
        value = json.loads(
            data.lstrip("\ufeff"), strict=False, parse_int=_int, parse_float=_float, parse_constant=str
        )
    except ValueError as error:
        raise JsonError(str(error)) from None
    return _scrub(value)


def _int(digits: str) -> int | str:
    return int(digits) if len(digits) <= 100 else digits


def _float(digits: str) -> float | str:
    number = float(digits)
    return number if math.isfinite(number) else digits


def _scrub(value: Any) -> Any:
    if isinstance(value, str):
        return without_surrogates(value)
    if isinstance(value, list):
        return [_scrub(item) for item in value]
    if isinstance(value, dict):
        return {without_surrogates(key): _scrub(item) for key, item in value.items()}
    return value


def _check_depth(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        if not level:
            return
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    if level:
        raise TooDeepError

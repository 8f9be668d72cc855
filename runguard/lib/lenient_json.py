"""JSON as callers really send it, made safe to store."""

import gc
import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from runguard.lib import large_bodies
from runguard.lib.json_text import MAX_DEPTH, JsonError, TooDeepError, as_utf8, measure, mended
from runguard.lib.large_bodies import LARGE_BYTES, MAX_VALUES, Allowance

__all__ = [
    "JsonError",
    "TooDeepError",
    "as_text",
    "decode_leniently",
    "encode_json",
    "parse_embedded",
    "parse_json",
    "without_surrogates",
]

T = TypeVar("T")

encode_json = msgspec.json.Encoder(enc_hook=str).encode
_decode = msgspec.json.Decoder().decode
_encode_sorted = msgspec.json.Encoder(order="sorted", enc_hook=str).encode
_OPENS_STRUCTURE = re.compile(r"\s*+[{\[]")


def parse_json(data: bytes | str, allowance: Allowance | None = None) -> Any:
    """Parse JSON. Lone surrogates become escapes; NaN and unrepresentable numbers become strings."""
    raw = data if isinstance(data, bytes) else data.encode("utf-8", "backslashreplace")
    value = decode_leniently(_decode, raw, allowance)
    if raw.count(b"[") + raw.count(b"{") > MAX_DEPTH:
        _check_depth(value)
    return value


def decode_leniently(decode: Callable[[bytes], T], data: bytes, allowance: Allowance | None = None) -> T:
    """With one of msgspec's decoders. Too many values are refused before any is built."""
    if allowance is not None or len(data) > MAX_VALUES:
        data = _within(allowance or Allowance(), as_utf8(data))
    if len(data) > LARGE_BYTES:
        decode = _without_collections(decode)
    try:
        try:
            return decode(data)
        except (msgspec.DecodeError, UnicodeError):
            data = mended(as_utf8(data))
        return decode(data)
    except RecursionError:
        raise TooDeepError from None
    except UnicodeError:
        raise JsonError("it is not valid UTF-8") from None
    except msgspec.DecodeError as error:
        raise JsonError(_problem(data, error)) from None


def parse_embedded(value: Any) -> Any:
    """The object or list that a string holds as JSON, or else the value as it is."""
    if isinstance(value, str) and _OPENS_STRUCTURE.match(value):
        try:
            return parse_json(value, large_bodies.allowance())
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


def _within(allowance: Allowance, data: bytes) -> bytes:
    values, has_long_number = measure(data)
    if allowance.used + values > allowance.limit:
        raise TooDeepError(f"it holds more than {allowance.limit:,} values and keys")
    allowance.used += values
    return mended(data) if has_long_number else data


def _without_collections(decode: Callable[[bytes], T]) -> Callable[[bytes], T]:
    """The collector would scan the growing value again and again, all within one call that holds the GIL."""

    def quicker(data: bytes) -> T:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return decode(data)
        finally:
            if was_enabled:
                gc.enable()

    return quicker


def _problem(data: bytes, error: msgspec.DecodeError) -> str:
    """The standard library names the line and what it expected, which helps with text that a person wrote."""
    if len(data) <= LARGE_BYTES:
        try:
            json.loads(data.decode(errors="replace"))
        except (ValueError, RecursionError) as clearer:
            return str(clearer)
    return "it is not an object" if isinstance(error, msgspec.ValidationError) else str(error)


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

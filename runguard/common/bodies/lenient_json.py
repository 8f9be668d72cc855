"""Parses imperfect JSON into values that are safe to store."""

import contextlib
import gc
import heapq
import json
import re
from collections.abc import Callable
from itertools import islice
from math import isfinite
from typing import Any, TypeVar

import msgspec

from runguard.common.bodies import large_bodies
from runguard.common.bodies.json_text import MAX_DEPTH, JsonError, TooDeepError, as_utf8, measure, mended
from runguard.common.bodies.large_bodies import LARGE_BYTES, MAX_CONTAINERS, UNCOUNTED_BYTES, Allowance

__all__ = [
    "JsonError",
    "TooDeepError",
    "TooManyValuesError",
    "as_text",
    "decode_leniently",
    "decode_strictly",
    "encode_json",
    "encode_sorted",
    "parse_embedded",
    "parse_json",
    "within",
    "without_surrogates",
]

T = TypeVar("T")

_LONGEST_WIDE_TEXT = 4 << 20
_KEYS_AT_A_TIME = 20_000


def _float(digits: str) -> float | str:
    """msgspec's own conversion takes a hundred times as long for some numbers, such as 1.5e300."""
    number = float(digits)
    return number if isfinite(number) else digits


encode_json = msgspec.json.Encoder(enc_hook=str).encode
decode_strictly = msgspec.json.Decoder(float_hook=_float).decode
_encode_sorted = msgspec.json.Encoder(order="sorted", enc_hook=str).encode
_OPENS_STRUCTURE = re.compile(r"\s*+[{\[]")


class TooManyValuesError(TooDeepError):
    """It would take too much memory."""


def parse_json(data: bytes | str, allowance: Allowance | None = None) -> Any:
    """Parse JSON. Lone surrogates become escapes; NaN and unrepresentable numbers become strings."""
    raw = data if isinstance(data, bytes) else data.encode("utf-8", "backslashreplace")
    value = decode_leniently(decode_strictly, raw, allowance)
    if raw.count(b"[") + raw.count(b"{") > MAX_DEPTH:
        _check_depth(value)
    return value


def decode_leniently(decode: Callable[[bytes], T], data: bytes, allowance: Allowance | None = None) -> T:
    """Decode with a msgspec decoder. A text with too many values is refused before any is built."""
    if allowance is not None or len(data) > UNCOUNTED_BYTES:
        data = within(allowance or Allowance(), as_utf8(data))
    if len(data) > LARGE_BYTES:
        decode = _without_gc(decode)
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
    if value is None:
        return ""
    data = encode_sorted(value)
    if len(data) <= _LONGEST_WIDE_TEXT:
        return data.decode()
    text = _with_rare_emoji_escaped(data).decode()
    large_bodies.release_gil()
    return text


def encode_sorted(value: Any) -> bytes:
    if (allowance := large_bodies.allowance()) is None:
        return _encode_sorted(value)
    if allowance.values > 2 * _KEYS_AT_A_TIME:
        with contextlib.suppress(RecursionError):
            value = _with_wide_objects_encoded(value)
    data = _encode_sorted(value)
    large_bodies.release_gil()
    return data


def without_surrogates(text: str) -> str:
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def within(allowance: Allowance, data: bytes) -> bytes:
    """Charge the text's values to the allowance, and return UTF-8 that is safe to parse."""
    values, containers, has_long_number = measure(data)
    if allowance.values + values > allowance.most_values:
        raise TooManyValuesError(f"it holds more than {allowance.most_values:,} values and keys")
    if allowance.containers + containers > MAX_CONTAINERS:
        raise TooManyValuesError(
            f"it holds more than {MAX_CONTAINERS:,} lists and objects that are not empty"
        )
    allowance.values += values
    allowance.containers += containers
    return mended(data) if has_long_number else data


def _without_gc(decode: Callable[[bytes], T]) -> Callable[[bytes], T]:
    """Disable the garbage collector while decoding. It would rescan the growing value with the GIL held."""

    def quicker(data: bytes) -> T:
        large_bodies.release_gil()
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return decode(data)
        finally:
            if was_enabled:
                large_bodies.release_gil()
                gc.enable()

    return quicker


def _with_wide_objects_encoded(value: Any) -> Any:
    """Pre-encode objects with very many keys in slices, since one large sort would hold the GIL too long."""
    if type(value) not in (dict, list):
        return value
    changed = {
        place: encoded
        for place, item in (value.items() if type(value) is dict else enumerate(value))
        if item and type(item) in (dict, list) and (encoded := _with_wide_objects_encoded(item)) is not item
    }
    if type(value) is list:
        return [changed.get(place, item) for place, item in enumerate(value)] if changed else value
    value = value | changed if changed else value
    if len(value) <= _KEYS_AT_A_TIME:
        return value
    keys, starts = iter(value), range(0, len(value), _KEYS_AT_A_TIME)
    merged = heapq.merge(*[sorted(islice(keys, _KEYS_AT_A_TIME)) for _ in starts])
    parts = (_encode_sorted({key: value[key] for key in islice(merged, _KEYS_AT_A_TIME)}) for _ in starts)
    return msgspec.Raw(b"{%b}" % b",".join(part[1:-1] for part in parts))


def _with_rare_emoji_escaped(data: bytes) -> bytes:
    """One character beyond U+FFFF makes Python store every character of its text in four bytes."""
    for lead in range(0xF0, 0xF5):
        large_bodies.release_gil()
        if lead in data and data.count(lead) < len(data) // 64:
            data = re.sub(b"%c..." % lead, lambda found: json.dumps(found[0].decode())[1:-1].encode(), data)
    return data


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

"""Measures and mends the bytes of JSON a slice at a time, without building its values."""

import codecs
import json
import math
import re
from typing import NamedTuple

from runguard.common.bodies.large_bodies import SLICE

MAX_DEPTH = 128

_MOST_DIGITS = 100  # converting a whole number takes quadratic time
_MOST_ESCAPES = 1_000_000  # each makes the text up to five bytes longer
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_NUMBER = b"0" * (_MOST_DIGITS + 1)

# Every repeat is bounded, so that no match runs long.
_SOUND_VALUES = re.compile(
    rb"""(?: [^"\dNI-]{1,256}+
           | "[^"\\\x00-\x1f]{0,256}+"
           | -?\d{1,100}+(?>(?:\.\d{1,100}+)?(?:[eE][+-]?\d\d?+)?)(?![\d.eE])
           | (?!)
         ){0,256}+""",
    re.VERBOSE,
)
_SOUND_TEXT = re.compile(
    rb"""(?: [^"\\\x00-\x1f]{1,256}+
           | \\[^u] | \\u(?![dD][89a-fA-F])
           | \\u[dD][89abAB][\da-fA-F]{2}\\u[dD][c-fC-F][\da-fA-F]{2}
           | (?!)
         ){0,256}+""",
    re.VERBOSE,
)
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F][\da-fA-F]{2}")
_NUMBER = re.compile(rb"NaN|-?Infinity|-?(?:0|[1-9]\d*+)((?:\.\d++)?(?:[eE][+-]?\d++)?)")
_QUOTE, _BACKSLASH = b'"\\'


class JsonError(ValueError):
    """The text is not JSON."""


class TooDeepError(JsonError):
    """The JSON exceeds a limit on depth or size."""

    def __init__(self, problem: str = f"it is nested more than {MAX_DEPTH} levels deep") -> None:
        super().__init__(problem)


class Measure(NamedTuple):
    values: int  # keys too, and an empty list or object twice
    containers: int  # lists and objects that are not empty
    has_long_number: bool


def measure(data: bytes) -> Measure:
    """Measure UTF-8 JSON by counting the brackets, commas and colons outside strings."""
    values = containers = in_string = 0
    has_long_number, open_escape, tail = False, b"", b""
    for start in range(0, len(data), SLICE):
        piece = open_escape + data[start : start + SLICE]
        if _BACKSLASH in piece:
            piece = piece.replace(b"\\\\", b"").replace(b'\\"', b"")
        open_escape = b"\\" if piece.endswith(b"\\") else b""
        parts = piece.split(b'"') if _QUOTE in piece else [piece]
        structure = b'"'.join(parts[in_string::2])
        in_string = (in_string + len(parts) - 1) % 2
        values += len(structure) - len(structure.translate(None, b"[{,:"))
        containers += structure.count(b"[") + structure.count(b"{")
        containers -= structure.count(b"[]") + structure.count(b"{}")
        digits = tail + structure.translate(_DIGITS_AS_ZEROS)
        has_long_number, tail = has_long_number or _LONG_NUMBER in digits, digits[-_MOST_DIGITS:]
    return Measure(values, containers, has_long_number)


def as_utf8(data: bytes) -> bytes:
    """Convert JSON in UTF-8, UTF-16 or UTF-32 to UTF-8 without a byte-order mark."""
    encoding = json.detect_encoding(data)
    if not encoding.startswith("utf-8"):
        decode = codecs.getincrementaldecoder(encoding)().decode
        try:
            data = b"".join(
                decode(data[at : at + SLICE], at + SLICE >= len(data)).encode()
                for at in range(0, len(data), SLICE)
            )
        except UnicodeError:
            raise JsonError(f"it is not valid {encoding.upper()}") from None
    return data.removeprefix(codecs.BOM_UTF8).removeprefix(codecs.BOM_UTF8)


def mended(data: bytes) -> bytes:
    """UTF-8 with raw control characters and lone surrogates escaped, and NaN and huge numbers in quotes.

    Any other fault stays, for the parser to name.
    """
    result, view = bytearray(), memoryview(data)
    at = copied = escapes = 0
    in_string = False
    while at < len(data):
        if (sound := (_SOUND_TEXT if in_string else _SOUND_VALUES).match(data, at)) and sound.end() > at:
            at = sound.end()
            continue
        if data[at] == _QUOTE:
            at, in_string = at + 1, not in_string
            continue
        if in_string and data[at] != _BACKSLASH:
            end, better = at + 1, b"\\u%04x" % data[at]
        elif (found := (_SURROGATE if in_string else _NUMBER).match(data, at)) is None:
            break
        elif in_string:
            end, better = found.end(), b"\\" + found[0].lower()
        else:
            end, better = found.end(), found[0] if _is_representable(found) else b'"%b"' % found[0]
        if (escapes := escapes + in_string) > _MOST_ESCAPES:
            raise TooDeepError(f"it holds more than {_MOST_ESCAPES:,} characters that JSON must escape")
        result += view[copied:at]
        result += better
        at = copied = end
    if not copied:
        return data
    result += view[copied:]
    return bytes(result)


def _is_representable(number: re.Match[bytes]) -> bool:
    if number[1] == b"":
        return len(number[0]) <= _MOST_DIGITS
    return math.isfinite(float(number[0]))

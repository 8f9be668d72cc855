"""Regular expressions over a large text, a window at a time, since one search holds the GIL until it ends."""

import re

from runguard.lib.large_bodies import give_way

_WINDOW = 256 << 10
_OVERLAP = 16 << 10  # how far past its window a match may reach
REST_OF_STRING = re.compile(rb'(?:[^"\\]++|\\.|(?!))*+', re.DOTALL)


def search(pattern: re.Pattern[bytes], data: bytes) -> re.Match[bytes] | None:
    """For patterns whose matches are short."""
    if len(data) <= _WINDOW:
        return pattern.search(data)
    for start in range(0, len(data), _WINDOW):
        found = pattern.search(data, start, start + _WINDOW + _OVERLAP)
        if found and found.start() < start + _WINDOW:
            return found
        give_way()
    return None


def captured_lengths(pattern: re.Pattern[bytes], data: bytes) -> list[int]:
    """The pattern captures a JSON string's text or the rest of a line, and must match one that is cut off."""
    if len(data) <= _WINDOW:
        return list(map(len, pattern.findall(data)))
    lengths, at = [], 0
    while at < len(data):
        window_end, horizon = at + _WINDOW, at + _WINDOW + _OVERLAP
        for found in pattern.finditer(data, at, horizon):
            if found.start() >= window_end:
                break
            start, end = found.span(1)
            if end >= horizon - 1:  # the horizon may lie inside an escape
                end = (
                    _end_of_string(data, end) if data[start - 1 : start] == b'"' else _end_of_line(data, end)
                )
            lengths.append(end - start)
            at = max(found.end(), end)
        at = max(at, window_end)
        give_way()
    return lengths


def _end_of_string(data: bytes, at: int) -> int:
    while (text := REST_OF_STRING.match(data, at, at + _WINDOW)) and text.end() > at:
        at = text.end()
        give_way()
    return at


def _end_of_line(data: bytes, at: int) -> int:
    return end if (end := data.find(b"\n", at)) >= 0 else len(data)

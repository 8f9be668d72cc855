"""The JSON values in a file: one document or one a line, gzipped or not."""

import gzip
import json
import zlib
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BufferedReader, TextIOWrapper
from itertools import chain, islice, pairwise
from typing import Any

import msgspec

from runguard.common.bodies.large_bodies import UNCOUNTED_BYTES
from runguard.common.bodies.lenient_json import JsonError, decode_strictly, parse_json
from runguard.replay.recording import RecordError

_LINES_TO_TELL = 20
_BLANK = b"\xef\xbb\xbf \t\r\n"


class CutShortError(RecordError):
    """The last line ends in the middle, as in a log that is still being written."""


def json_values(stream: BufferedReader) -> Iterator[tuple[int, Any]]:
    """Each JSON value with its line number, or the exception that says why there is none."""
    file = gzip.open(stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream  # noqa: SIM115
    number = 0
    try:
        lines = ((number, line) for number, line in enumerate(_in_utf8(file), 1) if line.strip(_BLANK))
        for count, (number, line) in enumerate(lines):
            value = _parsed_line(line)
            if count == 0 and isinstance(value, Exception):
                yield from _document_or_lines([(number, line), *islice(lines, _LINES_TO_TELL)], lines)
            else:
                yield number, value
    except (OSError, EOFError, zlib.error) as error:
        yield number + 1, RecordError(f"the rest of the file cannot be read: {error}")


def _in_utf8(file: BufferedReader | gzip.GzipFile) -> Iterable[bytes]:
    if file.peek(2)[:2] in (BOM_UTF16_LE, BOM_UTF16_BE):  # as Windows PowerShell writes files
        return map(str.encode, TextIOWrapper(file, "utf-16", "replace"))
    return file


def _document_or_lines(
    head: list[tuple[int, bytes]], rest: Iterator[tuple[int, bytes]]
) -> Iterator[tuple[int, Any]]:
    """The first line is not JSON by itself: either one value spans the lines, or that line is bad."""
    first = head[0][1].strip(_BLANK)
    are_whole = [line.startswith(b"{") and isinstance(_parsed(line), dict) for _, line in head]
    if not first.startswith((b"[", b"{")) or any(map(all, pairwise(are_whole))):
        yield from ((number, _parsed_line(line)) for number, line in chain(head, rest))
        return
    document, last = bytearray(), 0
    for number, line in chain(head, rest):
        document += b"\n" * (number - last - 1) + line  # blank lines keep an error's line number right
        last = number
    whole = _parsed(bytes(document))
    if not isinstance(whole, Exception):
        yield head[0][0], whole
    elif first not in (b"[", b"{") and any(are_whole):
        lines = enumerate(bytes(document).splitlines(keepends=True), 1)
        yield from ((number, _parsed_line(line)) for number, line in lines if line.strip())
    else:
        yield _located(document, last) or (head[0][0], whole)


def _located(document: bytearray, last_line: int) -> tuple[int, RecordError] | None:
    with suppress(UnicodeError, RecursionError):
        try:
            json.loads(document, strict=False)
        except json.JSONDecodeError as error:
            return min(error.lineno, last_line), RecordError(f"not JSON: {error.msg}")
    return None


def _parsed_line(line: bytes) -> Any:
    value = _parsed(line)
    is_cut = isinstance(value, Exception) and line.startswith(b"{") and not line.endswith(b"\n")
    return CutShortError("the last line is cut short, and is left out") if is_cut else value


def _parsed(data: bytes) -> Any:
    if len(data) > UNCOUNTED_BYTES:  # the server's limit on a body's values is too low for a file
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            return decode_strictly(data.lstrip(_BLANK))
    try:
        return parse_json(data)
    except JsonError as error:
        return RecordError(f"not JSON: {str(error).partition(': line')[0]}")

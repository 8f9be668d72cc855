"""URL-encoded and multipart forms, read in memory of a few times their size."""

import codecs
import logging
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes

from python_multipart.multipart import MultipartParser, parse_options_header

from runguard.common.bodies.large_bodies import SLICE

MAX_FIELDS = 1000
_MOST_PARTS = 2 * MAX_FIELDS  # room for one file per field
_MOST_GROWTH = 1 << 20  # characters that escapes may add to a text

# The parser logs a warning for each bad form. The caller already gets an error, so silence it.
logging.getLogger("python_multipart").setLevel(logging.ERROR)


class FormError(ValueError):
    """The form cannot be read."""


@dataclass(slots=True)
class Part:
    name: str = ""
    is_file: bool = False
    data: bytearray = field(default_factory=bytearray)


def read_urlencoded(body: bytes, most_fields: int = MAX_FIELDS) -> list[tuple[str, str]]:
    if body.count(b"&") >= most_fields:
        raise FormError(f"it has more than {most_fields:,} fields")
    pairs = (pair.partition(b"=") for pair in body.split(b"&") if pair)
    return [(_unquoted(name), _unquoted(value)) for name, _, value in pairs]


def read_multipart(body: bytes, boundary: bytes) -> list[Part]:
    parts: list[Part] = []
    header = bytearray()

    def begin_part() -> None:
        if len(parts) == _MOST_PARTS:
            raise FormError(f"it has more than {_MOST_PARTS:,} parts")
        parts.append(Part())

    def read_header() -> None:
        name, _, value = bytes(header).partition(b":")
        header.clear()
        if name.lower() == b"content-disposition":
            options = parse_options_header(value)[1]
            if b"name" not in options:
                raise FormError("a part's Content-Disposition has no name")
            parts[-1].name, parts[-1].is_file = text_of(options[b"name"]), b"filename" in options

    def add_to_value(data: bytes, start: int, end: int) -> None:
        header.extend(data[start:end] if b":" in header else b":" + data[start:end])

    try:
        parser = MultipartParser(
            boundary,
            {
                "on_part_begin": begin_part,
                "on_header_field": lambda data, start, end: header.extend(data[start:end]),
                "on_header_value": add_to_value,
                "on_header_end": read_header,
                "on_part_data": lambda data, start, end: parts[-1].data.extend(data[start:end]),
            },
        )
        for start in range(0, len(body), SLICE):
            parser.write(body[start : start + SLICE])
    except ValueError as error:
        raise FormError(str(error)[:200]) from None
    return parts


def text_of(data: bytes | bytearray) -> str:
    """Decode UTF-8, escaping invalid bytes. In binary data, every non-ASCII byte is escaped."""
    try:
        return data.decode()
    except UnicodeError:
        pass
    decode = codecs.getincrementaldecoder("utf-8")("backslashreplace").decode
    pieces, length = [], 0
    for start in range(0, len(data), SLICE):
        pieces.append(decode(data[start : start + SLICE], start + SLICE >= len(data)))
        length += len(pieces[-1])
        if length > start + SLICE + _MOST_GROWTH:  # one emoji would make each character four bytes wide
            return data.decode("latin-1").encode("ascii", "backslashreplace").decode()
    return "".join(pieces)


def _unquoted(quoted: bytes) -> str:
    """In slices, because the standard library makes an object of each escape."""
    data, start = bytearray(), 0
    while start < len(quoted):
        end = start + SLICE
        if (split_escape := quoted.find(b"%", end - 2, end)) >= 0:
            end = split_escape
        data += unquote_to_bytes(quoted[start:end].replace(b"+", b" "))
        start = end
    return text_of(data)

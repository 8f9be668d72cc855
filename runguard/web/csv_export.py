"""CSV that a spreadsheet opens safely."""

import csv
import io
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from runguard.common.bodies.lenient_json import encode_json
from runguard.common.money import plain


def csv_head(columns: Iterable[str]) -> bytes:
    # The byte-order mark is how Excel knows that the file is UTF-8.
    return "\ufeff".encode() + csv_rows([columns])


def csv_rows(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode()


def _cell(value: Any) -> str:
    if isinstance(value, Decimal):
        return plain(value)
    if not isinstance(value, str):
        return "" if value is None else encode_json(value).decode().strip('"')
    # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
    start = unicodedata.normalize("NFKC", value.lstrip()[:1])
    return (
        f"'{value}"
        if start.startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r", "\n"))
        else value
    )

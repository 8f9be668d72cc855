"""Each way of recognising a secret yields its spans in a text, from left to right."""

from collections.abc import Iterable

MASK = "[masked]"

Span = tuple[int, int, str]  # a secret's start and end, and the quote to put around its mask


def hide(text: str, spans: Iterable[Span]) -> str:
    parts, copied = [], 0
    for start, end, quote in spans:
        if copied <= start < end:
            parts += [text[copied:start], quote, MASK, quote]
            copied = end
    return "".join(parts) + text[copied:] if parts else text

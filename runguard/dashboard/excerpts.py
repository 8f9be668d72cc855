"""The places where two long values differ, each with a few words around it."""

import re
from difflib import SequenceMatcher
from typing import NamedTuple

_TOKEN = re.compile(r"\w{1,20}|\W")
_CONTEXT = 12  # tokens
_MOST_COMPARED = 1000  # tokens. Comparing takes quadratic time, so a longer stretch is one change.


class Excerpt(NamedTuple):
    lead: str
    before: str
    after: str
    tail: str


def excerpts(before: str, after: str) -> list[Excerpt]:
    old, new = _TOKEN.findall(before), _TOKEN.findall(after)
    found = []
    for start, end, new_start, new_end in _changes(old, new):
        lead = "…" * (start > _CONTEXT) + "".join(old[max(start - _CONTEXT, 0) : start])
        tail = "".join(old[end : end + _CONTEXT]) + "…" * (end + _CONTEXT < len(old))
        found.append(Excerpt(lead, "".join(old[start:end]), "".join(new[new_start:new_end]), tail))
    return found


def _changes(old: list[str], new: list[str]) -> list[tuple[int, int, int, int]]:
    """Where each starts and ends in `old`, and in `new`. Those that lie close together are one."""
    head = _common_start(old, new)
    tail = _common_start(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) > _MOST_COMPARED:
        return [(head, head + len(old), head, head + len(new))]
    changes = []
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT // 2):
        edits = [edit for edit in group if edit[0] != "equal"]
        (_, start, _, new_start, _), (_, _, end, _, new_end) = edits[0], edits[-1]
        changes.append((head + start, head + end, head + new_start, head + new_end))
    return changes


def _common_start(old: list[str], new: list[str]) -> int:
    shorter = min(len(old), len(new))
    return next((place for place in range(shorter) if old[place] != new[place]), shorter)

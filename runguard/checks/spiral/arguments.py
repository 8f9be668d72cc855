"""What a call asks for, reduced to hashes, and how two requests relate."""

import re
from functools import lru_cache
from itertools import filterfalse
from typing import Any

import msgspec

from runguard.checks.spiral.fields import MAX_TEXT, read_fields
from runguard.checks.spiral.text import atoms, codes, digest, pack, stem_code, unpack, words

_MAX_WORDS = 40
_MAX_PROSE_WORDS = 120
_CODE_MARKS = re.compile(rb"[_=<>*|{$(](?<! \()")
_QUESTION_FIELDS = frozenset({"query", "q"})
_PAGE_FIELDS = frozenset(
    {
        "page",
        "page_number",
        "page_token",
        "pageToken",
        "cursor",
        "offset",
        "skip",
        "limit",
        "max_results",
        "top_k",
    }
)
_PAUSE = re.compile(rb"(?:(?:s|secs?|seconds|ms|milliseconds|delay|duration)=|\w*=(?:sleep|wait) )[\d.]+s?")
_WRITE_VERBS = frozenset(
    b"add alter create delete drop insert remove save send set update upsert write".split()
)
_LONG_ADDITION = 5  # words
_DIGIT = re.compile(rb"\d")


class Wording(msgspec.Struct, array_like=True, gc=False):
    """What is needed to compare a call with the few that follow it."""

    target: int  # the fields that are not free text: ids, paths, pages, options
    numbers: int  # the numbers in the free text
    words: bytes  # the free text, as packed word codes in order
    is_prose: bool
    is_remark: bool  # prose and nothing else, or a pause: a call that seems to change nothing
    is_write: bool  # going by the verb in the tool's name or at the start of the text
    page: int  # the fields that choose a page or its size, or 0
    echo: bytes  # packed codes of everything that a result could quote back


def read_arguments(tool: str, arguments: Any) -> tuple[int, int, Wording]:
    """The call's key, its form and its wording.

    Calls that ask for the same thing have one key. Calls that differ only in ids and numbers have one form.
    """
    label = tool.encode()
    named, fixed, free, values = [label], [], [], []
    paging = b""
    for name, value in read_fields(tool, arguments):
        field = b"%s=%s" % (name.encode(), value)
        named.append(field)
        values.append(value)
        if name in _PAGE_FIELDS:
            paging += field
        if name in _QUESTION_FIELDS or value.find(32) >= 0 or not value.isascii():
            free.append(value)
        else:
            fixed.append(field)
    free_text = b" ".join(free)[:MAX_TEXT]
    text = words(free_text)
    symbolic = list(filter(bytes.isascii, filterfalse(bytes.isalpha, text)))
    numbers = b" ".join(filter(_DIGIT.search, symbolic))
    is_prose = 3 * len(symbolic) <= len(text) > 0 and not _CODE_MARKS.search(free_text)
    kept = _MAX_PROSE_WORDS if is_prose else _MAX_WORDS
    if len(text) > kept or len(free_text) == MAX_TEXT:  # a document: after its opening, it must be equal
        fixed += text[kept:] + free[1:]
        del text[kept:]
    parts = atoms(b" ".join(values)[:512])[:_MAX_WORDS]
    wording = Wording(
        target=digest(b"\0".join(fixed)),
        numbers=digest(numbers) if numbers else 0,
        words=pack(filter(None, map(stem_code, text))),
        is_prose=is_prose,
        is_remark=(is_prose and len(text) > 1 and not fixed)
        or (len(named) == 2 and bool(_PAUSE.fullmatch(named[1]))),
        is_write=_writes(tool) or (bool(text) and text[0] in _WRITE_VERBS),
        page=digest(paging) if paging else 0,
        echo=pack(codes(parts)),
    )
    form = b" ".join([label, *filter(bytes.isalpha, parts), *filterfalse(bytes.isascii, parts)])
    return digest(b"\0".join(named)), digest(form), wording


@lru_cache(maxsize=256)
def _writes(tool: str) -> bool:
    return not _WRITE_VERBS.isdisjoint(atoms(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", tool).lower().encode()))


def similarity(one: Wording, other: Wording) -> float:
    """The Jaccard similarity of two calls' free text."""
    first, second = set(unpack(one.words)), set(unpack(other.words))
    shared = len(first & second)
    return shared / (len(first) + len(second) - shared) if shared else 0


def moves_on(one: Wording, other: Wording) -> bool:
    """Whether two calls are about different things, however alike: the next page, id, file or company.

    Rewording adds, drops and reorders words. Moving on puts a new value where the old one stood,
    or goes on writing where the text ended.
    """
    if one.target != other.target or (one.numbers and other.numbers and one.numbers != other.numbers):
        return True
    first, second = unpack(one.words), unpack(other.words)
    if abs(len(first) - len(second)) >= _LONG_ADDITION and all(map(int.__eq__, first, second)):
        return True
    shared = set(first).intersection(second)
    if _slots(first, shared) & _slots(second, shared):
        return True
    in_place = sum(map(int.__eq__, first, second))
    return len(first) == len(second) and 2 * in_place >= len(first) and sorted(first) != sorted(second)


def _slots(text: list[int], shared: set[int]) -> set[tuple[int, int]]:
    """For each stretch of words that the other call lacks, the shared words on either side."""
    slots, before, inside = set(), 0, False
    for code in (*text, 0):
        if code and code not in shared:
            inside = True
            continue
        if inside:
            slots.add((before, code))
        before, inside = code, False
    return slots

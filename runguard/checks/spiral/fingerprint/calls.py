"""Fingerprints of calls, and how two calls are compared."""

import re
from functools import lru_cache
from itertools import filterfalse
from typing import Any

import msgspec

from runguard.checks.spiral.fingerprint.fields import RANDOM, URL_PAGE, read_fields
from runguard.checks.spiral.fingerprint.text import (
    QUESTION_MARK,
    SPACE,
    atoms,
    codes,
    digest,
    fold,
    pack,
    stem_code,
    unpack,
    words,
)

_MAX_WORDS = 40
_MAX_NAMES = 16
_LONGEST_TEXT = 1280  # bytes
_LONGEST_BESIDE_A_NAME = 512  # such as the content beside a path
_MAX_PROSE_WORDS = 120
_CODE_MARKS = re.compile(rb"[=<>*|{$(](?<! \()|_[^_ ]*+ [^_]*+_")  # a question may name one identifier
_PAUSE = re.compile(rb"(?:(?:s|secs?|seconds|ms|milliseconds|delay|duration)=|\w*=(?:sleep|wait) )[\d.]+s?")
_LONGEST_PAUSE = 16
_SHORTEST_RANDOM = 8
_WRITE_VERBS = frozenset(
    b"add alter create delete drop insert remove save send set update upsert write".split()
)
_LONG_ADDITION = 5  # words
_DIGIT = re.compile(rb"\d")


class Wording(msgspec.Struct, array_like=True, gc=False):
    """The features used to compare a call with the next few calls."""

    target: int  # the fields that are not free text: ids, paths, pages, options
    page: int  # the fields that choose a page or its size, or 0
    echo: bytes  # packed codes of everything that a result could quote back
    is_write: bool  # going by the verb in the tool's name or at the start of the text
    is_remark: bool = False  # prose and nothing else, or a pause: a call that seems to change nothing
    is_prose: bool = False
    words: bytes = b""  # the free text, as packed word codes in order
    is_question: bool = False  # it has a field named as a query
    numbers: int = 0  # the numbers in the free text
    core: int = 0  # the call without its random values, if it has some beside an id or a query
    subject: int = 0  # a hash of the call's subject, ignoring page, range and element
    names: bytes = b""  # packed codes of the words in the names of the tool and its fields


def read_arguments(tool: str, arguments: Any) -> tuple[int, int, Wording]:
    """The call's key, its form and its wording.

    Calls that ask for the same thing have one key. Calls that differ only in ids and numbers have one form.
    """
    label = tool.encode()
    named, fixed, free, values = [label], [], [], []
    paging, random, is_question = b"", [], False
    subject = [label]
    parents: list[bytes] = []
    for field, value in read_fields(tool, arguments, parents):
        whole = field.label + value
        named.append(whole)
        values.append(value)
        # A name may have two words, or be in any script.
        is_phrase = value.count(SPACE) > 1 if field.is_subject else SPACE in value or not value.isascii()
        if is_phrase or field.is_question:
            is_question |= field.is_question
            free.append(value)
            continue
        fixed.append(whole)
        if not (field.is_page or field.is_part):
            subject.append(whole)
        if field.is_page:
            paging += whole
        elif QUESTION_MARK in value:
            paging += b"".join(URL_PAGE.findall(value))
        elif not field.is_subject and len(value) >= _SHORTEST_RANDOM and RANDOM.fullmatch(value):
            random.append(whole)
    fixed += parents
    quotable = b" ".join(values)[:512]
    parts = atoms(quotable)[:_MAX_WORDS]
    form = [label, *filter(bytes.isalpha, parts)]
    if not quotable.isascii():
        form += filterfalse(bytes.isascii, parts)
    wording = Wording(
        digest(b"\0".join(fixed)), digest(paging) if paging else 0, pack(codes(parts)), _writes(tool)
    )
    wording.names = _names(" ".join([tool, *arguments])[:256] if type(arguments) is dict else tool)
    if free:
        wording.is_question = is_question
        _read_free_text(wording, free, fixed)
        subject += dict.fromkeys(form)
    wording.subject = digest(b"\0".join(subject))
    if random:
        rest = [*filterfalse(set(random).__contains__, named)]
        if is_question or any(whole not in paging and _DIGIT.search(whole) for whole in rest[1:]):
            wording.core = digest(b"\0".join(rest))
    if len(values) == 1 and len(quotable) <= _LONGEST_PAUSE and _PAUSE.fullmatch(named[1]):
        wording.is_remark = True
    return digest(b"\0".join(named + parents)), digest(b" ".join(form)), wording


def _read_free_text(wording: Wording, free: list[bytes], fixed: list[bytes]) -> None:
    free_text = b" ".join(free)
    if len(free_text) > (_LONGEST_BESIDE_A_NAME if fixed and not wording.is_question else _LONGEST_TEXT):
        # Long text is only compared whole, which avoids splitting it into words.
        wording.target = digest(b"\0".join(fixed + free))
        wording.is_write |= free_text.partition(b" ")[0] in _WRITE_VERBS
        return
    if not (text := words(free_text)):
        return
    symbolic = [*filter(bytes.isascii, filterfalse(bytes.isalpha, text))]
    if symbolic and (numbers := b" ".join(dict.fromkeys(filter(_DIGIT.search, symbolic)))):
        wording.numbers = digest(numbers)
    wording.is_prose = 3 * len(symbolic) <= len(text) and not _CODE_MARKS.search(free_text)
    kept = _MAX_PROSE_WORDS if wording.is_prose else _MAX_WORDS
    if len(text) > kept:  # the words beyond this limit must match exactly
        wording.target = digest(b"\0".join(fixed + text[kept:] + free[1:]))
        del text[kept:]
    else:
        wording.is_remark = wording.is_prose and len(text) > 1 and not fixed
    wording.is_write |= text[0] in _WRITE_VERBS
    wording.words = b"".join(map(stem_code, text))


@lru_cache(maxsize=256)
def _names(names: str) -> bytes:
    return pack(codes(atoms(fold(names.encode()))[:_MAX_NAMES]))


@lru_cache(maxsize=256)
def _writes(tool: str) -> bool:
    return not _WRITE_VERBS.isdisjoint(atoms(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", tool).lower().encode()))


def similarity(one: Wording, other: Wording) -> float:
    """The Jaccard similarity of two calls' free text."""
    first, second = set(unpack(one.words)), unpack(other.words)
    if first.isdisjoint(second):
        return 0
    return len(first.intersection(second)) / len(first.union(second))


def moves_on(one: Wording, other: Wording) -> bool:
    """Whether two calls are about different things, however alike: the next page, id, file or company.

    Rewording adds, drops and reorders words. Moving on puts a new value where the old one stood,
    or goes on writing where the text ended.
    """
    if one.target != other.target:
        return True
    first, second = sorted((unpack(one.words), unpack(other.words)), key=len)
    shared = set(first).intersection(second)
    # A number added to a question narrows it, as a year does. A command that only gains clauses stays the same.
    has_grown = len(first) < len(second) and shared.issuperset(first) and not other.is_prose
    if one.numbers and other.numbers and one.numbers != other.numbers and not has_grown:
        return True
    if len(second) - len(first) >= _LONG_ADDITION and all(map(int.__eq__, first, second)):
        return not shared.issuperset(second)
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

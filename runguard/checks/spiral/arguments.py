"""What a call asks for, reduced to hashes, and how two requests relate."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from zlib import crc32

import msgspec

from runguard.checks.spiral.text import atoms, digest, fold, pack, stem_code, unpack, words
from runguard.jsonish import as_text

MAX_WORDS = 40
_MAX_FIELDS = 24
_MAX_DEPTH = 3
_MAX_TEXT = 2048  # a longer value is only ever compared whole

# Fields that say something about the call and nothing about what it asks for.
_NONCE = re.compile(
    r"(?:x_?)?(?:(request|req|trace|correlation|span|call|idempotency)_?(?:id|key|token)"
    r"|(nonce|attempt|retry|retries|cache_?bust|thought|reason|rationale|explanation|justification)"
    r"(?:s|ing|er|_?(?:count|number|num|no))?|_)"
)
_CLOCK_FIELDS = frozenset({"timestamp", "ts", "t", "_t", "now", "sent_at", "requested_at", "current_time"})
_CLOCK_VALUE = re.compile(r"1\d{9}|.*\d\d:\d\d:\d\d")
_REMARK_FIELDS = frozenset({"description", "comment", "note"})
_CODE_FIELDS = frozenset({"", "command", "cmd", "code", "script", "sql", "query", "q", "input"})
_URL_NONCE = re.compile(
    rb"(?<=[?&])(?:_|_t|cb|nonce|cache_?bust\w*|request_?id|(?:t|ts|timestamp)(?==1\d{9}))=[\w.-]*"
)
_COMMENT = re.compile(rb"(?:^|\s)(?:#|//) \D.*|/\* .*? \*/")
_SQL_COMMENT = re.compile(rb"-- .*")
_SQL = re.compile(rb"\b(?:select|insert|update|delete) ")
_CODE_MARKS = re.compile(rb"[_=<>*|{$]|\w\(")
_QUESTION_FIELDS = frozenset({"query", "q"})
_PAGE_FIELDS = frozenset({"page", "offset", "cursor", "skip", "page_token", "pageToken", "page_number"})
_DIGIT = re.compile(rb"\d")


class Wording(msgspec.Struct, array_like=True, gc=False):
    """What is needed to compare a call with the few that follow it."""

    target: int  # the fields that are not free text: ids, paths, pages, options
    numbers: int  # the numbers in the free text
    words: bytes  # the free text, as packed word codes in order
    is_prose: bool
    is_remark: bool  # prose and nothing else
    is_paged: bool
    echo: bytes  # packed codes of everything that a result could quote back


class Request(NamedTuple):
    key: int  # equal for calls that ask for the same thing
    form: int  # equal for calls that differ only in ids and numbers
    wording: Wording | None


def read_arguments(tool: str, arguments: Any) -> Request:
    named, fixed, free, values = [tool.encode()], [], [], []
    is_paged = False
    for name, value in _fields(tool.lower(), "", arguments, 0):
        field = name.encode() + b"=" + value
        named.append(field)
        values.append(value)
        is_paged = is_paged or name in _PAGE_FIELDS
        if b" " in value or name in _QUESTION_FIELDS or not value.isascii():
            free.append(value)
        else:
            fixed.append(field)
    text = words(b" ".join(free)[:_MAX_TEXT])
    if len(text) > MAX_WORDS:  # a document: the opening is compared by words, and the rest must be equal
        fixed += text[MAX_WORDS:] + free[1:]
        del text[MAX_WORDS:]
    symbolic = [word for word in text if not word.isalpha() and word.isascii()]
    numbers = b" ".join(filter(_DIGIT.search, symbolic))
    is_prose = 3 * len(symbolic) <= len(text) > 0 and not _CODE_MARKS.search(b" ".join(free)[:_MAX_TEXT])
    parts = atoms(b" ".join(values)[:512])[:MAX_WORDS]
    wording = Wording(
        target=digest(b"\0".join(fixed)),
        numbers=digest(numbers) if numbers else 0,
        words=pack([*filter(None, map(stem_code, text))]),
        is_prose=is_prose,
        is_remark=is_prose and len(text) > 1 and not fixed,
        is_paged=is_paged,
        echo=pack([crc32(part) & 0xFFFF for part in parts]),
    )
    form = digest(b" ".join([named[0], *(part for part in parts if part.isalpha() or not part.isascii())]))
    return Request(digest(b"\0".join(named)), form, wording)


def _fields(tool: str, name: str, value: Any, depth: int) -> Iterator[tuple[str, bytes]]:
    """The fields that matter, in a fixed order, with case, spacing, comments and nonces removed."""
    if isinstance(value, dict) and len(value) <= _MAX_FIELDS and depth < _MAX_DEPTH:
        names = [key for key in sorted(value) if not _incidental(tool, key, value)]
        for key in names if names or depth else sorted(value):
            yield from _fields(tool, key[:64], value[key], depth + 1)
        return
    data = as_text(value).encode()
    if len(data) > _MAX_TEXT:
        yield name, b"%d" % digest(data)
        return
    data = fold(data)
    if b"?" in data:
        data = _URL_NONCE.sub(b"", data)
    if name in _CODE_FIELDS and len(data) < 512:
        data = _without_comments(data)
    yield name, b" ".join(data.split())


def _incidental(tool: str, key: str, fields: dict[str, Any]) -> bool:
    name = key.lower().replace("-", "_")
    if match := _NONCE.fullmatch(name):
        # A request id is a nonce, except to a tool that is about requests.
        return (match[1] or match[2] or name * 2) not in tool
    if name in _CLOCK_FIELDS:
        return bool(_CLOCK_VALUE.match(as_text(fields[key])[:40]))
    return name in _REMARK_FIELDS and name not in tool and not _CODE_FIELDS.isdisjoint(fields)


def _without_comments(code: bytes) -> bytes:
    bare = _COMMENT.sub(_unless_quoted, code) if b"# " in code or b"/ " in code or b"/*" in code else code
    if b"-- " in bare and _SQL.search(bare):
        bare = _SQL_COMMENT.sub(_unless_quoted, bare)
    return bare if bare.strip() else code


def _unless_quoted(comment: re.Match[bytes]) -> bytes:
    line = comment.string[: comment.start() + 1].rpartition(b"\n")[2]
    return comment[0] if line.count(b"'") % 2 or line.count(b'"') % 2 else b" "


def similarity(one: Wording, other: Wording) -> float:
    """The Jaccard similarity of two calls' free text."""
    first, second = set(unpack(one.words)), set(unpack(other.words))
    return len(first & second) / (len(first | second) or 1)


def moves_on(one: Wording, other: Wording) -> bool:
    """Whether two calls are about different things, however alike: the next page, id, file or company.

    Rewording adds, drops and reorders words. Moving on puts a new value where the old one stood.
    """
    if one.target != other.target or (one.numbers and other.numbers and one.numbers != other.numbers):
        return True
    first, second = unpack(one.words), unpack(other.words)
    shared = set(first).intersection(second)
    if _slots(first, shared) & _slots(second, shared):
        return True
    in_place = sum(map(int.__eq__, first, second))
    return len(first) == len(second) and 2 * in_place >= len(first) and not shared.issuperset(first + second)


def _slots(codes: tuple[int, ...], shared: set[int]) -> set[tuple[int, int]]:
    """For each stretch of words that the other call lacks, the shared words on either side."""
    slots, before, inside = set(), 0, False
    for code in (*codes, 0):
        if code and code not in shared:
            inside = True
            continue
        if inside:
            slots.add((before, code))
        before, inside = code, False
    return slots

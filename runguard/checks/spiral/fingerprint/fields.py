"""The parts of a call's arguments that matter, without case, spacing, comments and nonces.

A nonce is known by its field's name. Under an unusual name it looks like the next id until results show it to be noise,
and inside a sentence or a list it always does. In turn, random ids under an unusual name pass for noise if the first
five all miss with one message.
"""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from msgspec import Struct

from runguard.checks.spiral.fingerprint.text import QUESTION_MARK, digest, fold
from runguard.common.bodies.lenient_json import as_text

_MAX_TEXT = 2048  # bytes; a longer value is only ever compared whole
_MAX_FIELDS = 24
_MAX_DEPTH = 3
_LONGEST_COMMAND = 512  # in a longer script, a change to a comment may be the work

# Metadata fields, which do not change what the call asks for.
_NONCE = re.compile(
    r"(?:x_?)?(?:(request|req|trace|correlation|span|call|idempotency|dedupe?|attempt|invocation)"
    r"_?(?:id|key|token)"
    r"|(nonce|attempt|retry|retries|tries|timeout|cache_?bust|thought|reason|rationale|explanation|justification)"
    r"(?:s|ing|er|_?(?:count|number|num|no|ms|s|seconds))?|_)"
)
_TRACE_FIELD = re.compile(
    r"(?<![a-z])(trace|span|corr)(?:elation)?_?(?:id|parent|ref|key|token|tag|context)?$"
)
_CLOCK_FIELDS = frozenset({"timestamp", "ts", "t", "_t", "now", "sent_at", "requested_at", "current_time"})
_CLOCK_VALUE = re.compile(r"1\d{9}|.*\d\d:\d\d:\d\d")
_REMARK_FIELDS = frozenset({"description", "comment", "note"})
_QUESTION_FIELDS = frozenset({"query", "q"})
_PAGE_NAME = (
    r"(?:next_?|per_?)?page_?(?:number|num|no|index|token|size)?|(?:next_?|start_?)?cursor|starting_after"
    r"|(?:next|continuation)_?token|offset|skip|limit|max_?results|top_?k"
)
_PAGE_FIELD = re.compile(_PAGE_NAME)
URL_PAGE = re.compile(rf"[?&](?:{_PAGE_NAME})=[^&]*".encode())
# Fields that choose a part of something: a range of lines, or an element of a page.
_PART_FIELD = re.compile(
    r"(?:\w*_)?(?:lines?|range)(?:_\w*)?|(?:start|end)_?(?:line|index|char|byte)?|(?:max_?)?(?:length|chars|bytes)"
    r"|head|tail|ref|uid|index"
)
# Fields that name the thing to work on, by their last word.
_SUBJECT_FIELD = re.compile(
    r"(?:ids?|name|path|file|url|sha|hash|commit|user|account|customer|company|order|document|doc|item|record"
    r"|object|resource|container|city)$"
)
# After any prefix: a UUID, a run of hex digits, or a token that keeps changing between digits and letters.
# Serial numbers and host names do none of that.
RANDOM = re.compile(
    rb"(?:[a-z]{1,12}[_-])?(?:(?=[\d-]*+[a-f])(?:\d\d-)?[\da-f]{8}[\da-f-]*+"
    rb"|[a-z]*+(?:\d++[a-z]++|(?!)){3,}+\d*+)"
    rb"|0\.\d{8,}"
)
_CODE_FIELDS = frozenset({"", "command", "cmd", "code", "script", "sql", "query", "q", "input"})
_URL_NONCE = re.compile(
    rb"(?<=[?&])(?:_|_t|cb|r(?:nd|and\w*)|nonce|cache_?bust\w*|(?:request|trace)_?id"
    rb"|(?:t|ts|timestamp)(?==1\d{9}))=[\w.-]*"
)
_COMMENT = re.compile(rb"(?:^|\s)(?:#|//) \D.*|/\* .*? \*/")
_SQL_COMMENT = re.compile(rb"-- .*")
_TRY_MARK = re.compile(
    rb"\((?:attempt|retry|try) #?\d+\)|^(?:attempt|retry|try) #?\d+:|^sleep [\d.]+s? ?(?:&&|;)"
)
_SQL = re.compile(rb"\b(?:select|insert|update|delete) ")
_COMMENT_MARKS = b"#(:/-&;"


class _Role(Enum):
    NONCE = auto()
    CLOCK = auto()  # a nonce if its value is a timestamp
    TRACE = auto()  # a nonce if its value looks random
    REMARK = auto()  # a nonce if the call also has a code field


class Field(Struct, frozen=True, gc=False):
    """A field's properties, inferred from its name."""

    label: bytes
    role: _Role | None
    is_code: bool
    is_question: bool
    is_page: bool
    is_part: bool
    is_subject: bool


def read_fields(tool: str, arguments: Any, parents: list[bytes], depth: int = 0) -> list[tuple[Field, bytes]]:
    """Each field and its value, in a fixed order. Arguments that are no object are one field named "".

    Nested fields are listed with the others, and `parents` is given the name and place of each object.
    """
    if type(arguments) is not dict or len(arguments) > _MAX_FIELDS:
        arguments = {"": as_text(arguments)}
    found = []
    for key in sorted(arguments):
        field, value = _field(tool, key[:64]), arguments[key]
        if field.role and _is_nonce(field.role, key, arguments):
            continue
        if type(value) is int:
            found.append((field, b"%d" % value))
        elif type(value) is dict and len(value) <= _MAX_FIELDS and depth + 1 < _MAX_DEPTH:
            if inner := read_fields(tool, value, parents, depth + 1):
                parents.append(b"%s%d+%d" % (field.label, len(found), len(inner)))
                found += inner
        else:
            found.append((field, _plain(value, field.is_code)))
    if found or depth:
        return found
    # If every field looks like a nonce, they are the real arguments.
    return [(_field(tool, key[:64]), _plain(arguments[key], False)) for key in sorted(arguments)]


def _plain(value: Any, is_code: bool) -> bytes:
    data = (value if type(value) is str else as_text(value)).encode()
    if len(data) > _MAX_TEXT:
        return b"%d" % digest(data)
    data = data.lower() if data.isascii() else fold(data)
    if QUESTION_MARK in data:
        data = _URL_NONCE.sub(b"", data)
    if is_code and len(data) < _LONGEST_COMMAND and data.translate(None, _COMMENT_MARKS) != data:
        data = _without_comments(data)
    return b" ".join(data.split())


@lru_cache(maxsize=1024)
def _field(tool: str, key: str) -> Field:
    name = key.lower().replace("-", "_")
    return Field(
        label=f"{key}=".encode(),
        role=_role(tool.lower(), name),
        is_code=name in _CODE_FIELDS,
        is_question=name in _QUESTION_FIELDS,
        is_page=bool(_PAGE_FIELD.fullmatch(name)),
        is_part=bool(_PART_FIELD.fullmatch(name)),
        is_subject=bool(_SUBJECT_FIELD.search(name)),
    )


def _role(tool: str, name: str) -> _Role | None:
    """Classify a field by name. If the tool is named after it (`request_id` in `get_request`), it is no nonce."""
    if match := _NONCE.fullmatch(name):
        subject = match[1] or match[2]
        return None if subject and subject in tool else _Role.NONCE
    if (match := _TRACE_FIELD.search(name)) and match[1] not in tool:
        return _Role.TRACE
    if name in _CLOCK_FIELDS:
        return _Role.CLOCK
    return _Role.REMARK if name in _REMARK_FIELDS and name not in tool else None


def _is_nonce(role: _Role, key: str, fields: dict[str, Any]) -> bool:
    if role is _Role.CLOCK:
        return bool(_CLOCK_VALUE.match(as_text(fields[key])[:40]))
    if role is _Role.TRACE:
        return bool(RANDOM.fullmatch(as_text(fields[key])[:128].lower().encode()))
    return role is _Role.NONCE or not _CODE_FIELDS.isdisjoint(fields)


def _without_comments(code: bytes) -> bytes:
    bare = _TRY_MARK.sub(b" ", _COMMENT.sub(_unless_quoted, code))
    if bare.find(b"-- ") >= 0 and _SQL.search(bare):
        bare = _SQL_COMMENT.sub(_unless_quoted, bare)
    return bare if bare.strip() else code


def _unless_quoted(comment: re.Match[bytes]) -> bytes:
    line = comment.string[: comment.start() + 1].rpartition(b"\n")[2]
    return comment[0] if line.count(b"'") % 2 or line.count(b'"') % 2 else b" "

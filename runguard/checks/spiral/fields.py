"""The parts of a call's arguments that matter, without case, spacing, comments and nonces."""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from runguard.checks.spiral.text import digest, fold
from runguard.jsonish import as_text

MAX_TEXT = 2048  # bytes; a longer value is only ever compared whole
_MAX_FIELDS = 24
_MAX_DEPTH = 3
_LONGEST_COMMAND = 512  # in a longer script, a change to a comment may be the work

# Fields that say something about the call and nothing about what it asks for.
_NONCE = re.compile(
    r"(?:x_?)?(?:(request|req|trace|correlation|span|call|idempotency)_?(?:id|key|token)"
    r"|(nonce|attempt|retry|retries|tries|timeout|cache_?bust|thought|reason|rationale|explanation|justification)"
    r"(?:s|ing|er|_?(?:count|number|num|no|ms|s|seconds))?|_)"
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
_TRY_COUNT = re.compile(rb"\((?:attempt|retry|try) #?\d+\)|^(?:attempt|retry|try) #?\d+:")
_SQL = re.compile(rb"\b(?:select|insert|update|delete) ")

_DISTRACTIONS = re.compile(rb"[?#/(:]|--")


class _Role(Enum):
    NONCE = auto()
    CLOCK = auto()  # a nonce if its value is a moment
    REMARK = auto()  # a nonce if it stands beside code


def read_fields(tool: str, arguments: Any) -> list[tuple[str, bytes]]:
    """Each field's name and value, in a fixed order. Arguments that are no object are one field named ""."""
    found: list[tuple[str, bytes]] = []
    _collect(found, tool, "", arguments, 0)
    return found


def _collect(found: list[tuple[str, bytes]], tool: str, name: str, value: Any, depth: int) -> None:
    if type(value) is int:
        found.append((name, b"%d" % value))
    elif type(value) is dict and len(value) <= _MAX_FIELDS and depth < _MAX_DEPTH:
        keys = sorted(value)
        kept = [
            key for key in keys if (role := _role(tool, key[:64])) is None or not _is_nonce(role, key, value)
        ]
        for key in kept if kept or depth else keys:
            _collect(found, tool, key[:64], value[key], depth + 1)
    elif len(data := as_text(value).encode()) > MAX_TEXT:
        found.append((name, b"%d" % digest(data)))
    else:
        data = fold(data)
        if _DISTRACTIONS.search(data):
            data = _URL_NONCE.sub(b"", data)
            if name in _CODE_FIELDS and len(data) < _LONGEST_COMMAND:
                data = _without_comments(data)
        found.append((name, b" ".join(data.split())))


@lru_cache(maxsize=1024)
def _role(tool: str, key: str) -> _Role | None:
    """A request id is a nonce, except to a tool that is about requests. So it is with the others."""
    tool, name = tool.lower(), key.lower().replace("-", "_")
    if match := _NONCE.fullmatch(name):
        subject = match[1] or match[2]
        return None if subject and subject in tool else _Role.NONCE
    if name in _CLOCK_FIELDS:
        return _Role.CLOCK
    return _Role.REMARK if name in _REMARK_FIELDS and name not in tool else None


def _is_nonce(role: _Role, key: str, fields: dict[str, Any]) -> bool:
    if role is _Role.CLOCK:
        return bool(_CLOCK_VALUE.match(as_text(fields[key])[:40]))
    return role is _Role.NONCE or not _CODE_FIELDS.isdisjoint(fields)


def _without_comments(code: bytes) -> bytes:
    bare = _COMMENT.sub(_unless_quoted, code) if b"# " in code or b"/ " in code or b"/*" in code else code
    bare = _TRY_COUNT.sub(b" ", bare)
    if b"-- " in bare and _SQL.search(bare):
        bare = _SQL_COMMENT.sub(_unless_quoted, bare)
    return bare if bare.strip() else code


def _unless_quoted(comment: re.Match[bytes]) -> bytes:
    line = comment.string[: comment.start() + 1].rpartition(b"\n")[2]
    return comment[0] if line.count(b"'") % 2 or line.count(b'"') % 2 else b" "

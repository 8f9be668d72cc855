"""Fingerprints of what starts a run and of what it meets. They leave out what changes on every try."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import filterfalse
from typing import Any, NamedTuple

from msgspec.structs import replace

from runguard.checks.spiral.fingerprint.failure_words import Tone, tone_of
from runguard.checks.spiral.fingerprint.fields import RANDOM
from runguard.checks.spiral.fingerprint.results import read_result, shape_of
from runguard.checks.spiral.fingerprint.text import atoms, codes, fold, pack, unpack
from runguard.wire import Call, Result, digest

_ENDS_READ = 1024  # characters at each end of a text
_WORDS_KEPT = 256
_WORDS_SAID = 48
_OPENING_READ = 160
_LONGEST_NOTICE = 400
_CALLS_READ = 8
_FEWEST_WORDS = 4
_EVEN = pack([0xFFFE] * _WORDS_KEPT)
_MULTIPLIER, _PRIME = 0x9E3779B97F4A7C15, 2**61 - 1
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE = rf"(?:\d{{4}}[-/]\d\d[-/]\d\d|\d\d?[./]\d\d?[./]\d{{4}}|\d\d?\ {_MONTH},?\ \d{{4}}|\d\d?[a-z]{{0,2}},\ \d{{4}})"
# Narrower than a result's stamps: in a prompt, a bare id, date or duration may be the very subject.
# The look-ahead only saves time: it lists how the forms after it begin.
_STAMP = re.compile(
    rf"""\b(?=\d|at|co|de|e[sx]|i[nt]|no|po|r[eu]|s[ep]|t[eru]|ve)(?:
        (?:{_DATE}(?:t|,?\ (?:at\ |[-—]\ )?))?(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)[.,]?\d{{0,9}})?z?
      | (?P<epoch>1[5-9]\d{{8}})(?:\d{{3}}|\.\d{{1,9}})?\b
      | (?:(?:request|req|trace|span|correlation|run|session|execution|invocation|delivery)[-_\ ]?id|nonce)
        ["'\ :=\#]{{1,4}}[\w-]{{1,64}}
      | (?:req|run|exec|trace)[-_](?=[a-z-]{{0,12}}\d)[\w-]{{1,64}}
      | (?:attempts?|(?:re)?try|retries|run|turn|iteration|(?:re)?intento|versuch|tentativ[aeo]|essai|poging)
        (?:[-_\ ](?:count|number|no\.?))?
        ["'\ :=\#]{{1,4}}\d{{1,9}}\b(?:(?:\ of\ |/)\d{{1,9}})?
      | \d{{1,9}}(?:st|nd|rd|th)\ (?:attempt|try)
    )""".encode(),
    re.VERBOSE,
)
# After a word for a unit of work, or with no word before it.
_JOB_ID = re.compile(
    rb"""(?:\b(?:job|task|run|exec(?:ution)?|invocation|workflow|pipeline|build|batch|worker)(?:[-_ ]?(?:uu)?id)?"""
    rb"""["' :=#/_-]{1,4}|^[\[(]?|\[)([\w-]{8,64})""",
    re.MULTILINE,
)
_MIXED = re.compile(rb"\d[a-z-]")  # a quick test for a random id
_MOST_JOB_IDS = 8
_DIGIT = re.compile(rb"\d")
_NUMBER = re.compile(rb"\d[\d.,]*")
_RANDOM = re.compile(rb"\b[0-9a-f]{8}[0-9a-f-]*")
_POSTS = re.compile(
    r"add|append|comment|create|post|publish|reply|respond|say|send|update|write", re.IGNORECASE
)
_QUOTED = re.compile(r"""(["'])(.{16,}?)\1(?=\s|$)""", re.DOTALL)


class Post(NamedTuple):
    """A call that leaves a message somewhere."""

    place: int
    place_names: list[set[int]]  # the words of each argument beside the message
    said: list[int]


def mark_of(*parts: object) -> int:
    return digest(repr(parts))


def extended(mark: int, keys: list[int]) -> int:
    """The mark of a path, one attempt further on. The keys are hashes already."""
    for key in keys:
        mark = (mark + key) * _MULTIPLIER % _PRIME
    return mark + 1


def without_stamps(text: str) -> tuple[bytes, int | None]:
    """The text without times, request ids and counts of attempts, and the second of the day that it states."""
    middle = b""
    if len(text) > 2 * _ENDS_READ:
        # Cut at lines or words, since offsets shift when a stamp grows.
        mark = "\n" if text.count("\n", 0, _ENDS_READ) > 8 else " "
        count = 8 if mark == "\n" else 64
        *head, rest = text.split(mark, count)
        rest, *tail = rest.rsplit(mark, count)
        ends = mark.join(head + tail)
        text, middle = (
            (ends, b"%d" % digest(rest)) if len(ends) <= 4 * _ENDS_READ else ("", b"%d" % digest(text))
        )
    data = fold(text.encode(errors="replace"))
    if len(data.translate(None, b"0123456789")) == len(data):
        return data + middle, None
    stated: list[int] = []

    def drop(stamp: re.Match[bytes]) -> bytes:
        if stamp["hour"]:
            stated.append(3600 * int(stamp["hour"]) + 60 * int(stamp["minute"]) + int(stamp["second"] or 0))
        elif stamp["epoch"]:
            stated.append(int(stamp["epoch"]) % 86_400)
        return b""

    return _STAMP.sub(drop, data) + middle, sum(stated) if stated else None


def without_job_ids(folded: bytes) -> tuple[bytes, bytes]:
    """The text without the random ids that a scheduler gives a job, and a packed code for each."""
    if not _MIXED.search(folded):
        return folded, b""
    ids = [*filter(RANDOM.fullmatch, _JOB_ID.findall(folded))][:_MOST_JOB_IDS]
    for each in ids:
        folded = folded.replace(each, b"")
    return folded, pack(codes([max(atoms(each), key=len) for each in ids]))


def uses_id(calls: Sequence[Call], ids: bytes) -> bool:
    text = " ".join(ends_of(call.text) for call in calls[:_CALLS_READ])
    return not set(unpack(ids)).isdisjoint(codes(atoms(fold(text.encode(errors="replace")))))


def without_numbers(folded: bytes) -> bytes:
    return _NUMBER.sub(b"", folded)


def mark_of_instructions(text: str) -> int:
    """Instructions may name the worker or the session that they were made for."""
    return mark_of(_RANDOM.sub(b"", without_stamps(text)[0]))


def words_of(folded: bytes) -> list[int]:
    """A code for each different word. It is odd if the word has a digit."""
    return _codes(_kept([*dict.fromkeys(atoms(folded))]))


def packed_words(folded: bytes) -> bytes:
    """The same codes in any order, and some perhaps twice. Every run needs these, so they are made in bulk."""
    words = atoms(folded)
    if len(words) > _WORDS_KEPT:
        words = _kept([*dict.fromkeys(words)])
    plain = pack(codes([*filter(bytes.isalpha, words)]))
    even = int.from_bytes(plain) & int.from_bytes(_EVEN[: len(plain)])
    return even.to_bytes(len(plain)) + pack(_codes([*filterfalse(bytes.isalpha, words)]))


def _kept(words: list[bytes]) -> list[bytes]:
    return words if len(words) <= _WORDS_KEPT else words[: _WORDS_KEPT // 2] + words[-_WORDS_KEPT // 2 :]


def _codes(words: list[bytes]) -> list[int]:
    return [
        code | 1 if _DIGIT.search(word) else code & ~1 for word, code in zip(words, codes(words), strict=True)
    ]


def words_in(text: str) -> list[int]:
    return words_of(without_stamps(ends_of(text))[0])


def ends_of(text: str) -> str:
    ends = text if len(text) <= 2 * _ENDS_READ else f"{text[:_ENDS_READ]} {text[-_ENDS_READ:]}"
    return ends.replace("\\n", " ")


def has_failed(result: Result) -> bool:
    """Chat Completions has no flag for an error, so a result's opening words count too."""
    if result.error or result.http_error or (result.status_code or 0) >= 400:
        return True
    opening = fold(result.text[:_OPENING_READ].encode(errors="replace"))
    if len(result.text) > _LONGEST_NOTICE:  # it is content, unless it has an error for a headline
        opening = b" ".join(atoms(opening)[:2])
    return _tells_of_failure(opening)


@lru_cache(maxsize=512)  # a tool's results mostly open alike
def _tells_of_failure(opening: bytes) -> bool:
    words = atoms(opening)
    tone = tone_of(opening, words, False)
    if tone in (Tone.EMPTY, Tone.MISSING) and opening[:1].isalpha():  # as in "Error: no such table"
        tone = tone_of(words[0], words[:1], False)
    return tone is Tone.FAILED


def code_of(result: Result) -> int:
    """An error is the same error whatever its numbers, unless they measure progress."""
    shape = has_failed(result) and shape_of(replace(result, error=True))  # with or without a flag
    return (shape or read_result(result).steady) & 0xFFFF


def first_post(calls: Sequence[Call]) -> Post | None:
    for call in calls[:_CALLS_READ]:
        if post := _post_in(call):
            return post
    return None


@lru_cache(maxsize=256)
def _posts(tool: str) -> bool:
    return _POSTS.search(tool) is not None


def _post_in(call: Call) -> Post | None:
    if type(call.args) is not dict or len(call.text) > 8 * _ENDS_READ:
        return None
    if _posts(call.tool[:128]):
        values = [str(value) for value in _leaves(call.args)]
        message = max(values, key=len, default="")
        others = [value for value in values if value is not message]
    else:  # it may be a command, with the message in quotes
        command = call.args.get("command")
        if type(command) is not str or not (quoted := _QUOTED.search(command)):
            return None
        message, others = quoted[2], command[: quoted.start()].split()[:16]
        if not any(map(_POSTS.fullmatch, others)):
            return None
    said = words_of(without_stamps(message[:_ENDS_READ])[0])[:_WORDS_SAID]
    if len(said) < _FEWEST_WORDS:
        return None
    names = [set(words_of(fold(value[:256].encode(errors="replace")))) for value in others[:16]]
    return Post(
        mark_of(call.tool, [[*dict.fromkeys(value.split())] for value in others]),
        [*filter(None, names)],
        said,
    )


def _leaves(args: dict[str, Any]) -> list[Any]:
    inner = [each for value in args.values() if type(value) is dict for each in value.values()]
    return [value for value in (*args.values(), *inner) if type(value) in (str, int)]

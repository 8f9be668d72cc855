"""Fingerprints of what is said: a chat's messages, a worker's replies and the model's words beside a call."""

import re
from collections.abc import Iterable
from itertools import islice

from runguard.checks.spiral.fingerprint.novelty import shingles
from runguard.checks.spiral.fingerprint.text import atoms, codes, fold, pack, unpack
from runguard.wire import Speech, digest

_LONGEST_READ = 1000  # characters; a longer message is only compared whole
_LONGEST_FOLDED = 1 << 18  # folding takes up to twelve bytes for each character
_KEPT = 4096
_MOST_NEW_WORDS = 3
_CLAUSE_END = re.compile(r"[.,;:!?\n—–…。！？，、；：،؛؟।]+| - ")
# The time that a host puts before a message: in brackets, or to the second.
_STAMP = re.compile(r"\A\s*(?:\[[^\]\n]{0,24}\d:\d\d[^\]\n]{0,24}\]|[\d./T -]{0,12}\d:\d\d:\d\d\S{0,16})")
_WORD = re.compile(r"[^\W\d]+")
_NUMBER = re.compile(r"\d+")

_read: dict[int, Speech] = {}  # by digest, since each request repeats nearly all of the one before


def read_speech(text: str) -> Speech:
    key = digest(text)
    if (speech := _read.get(key)) is None:
        if len(_read) >= _KEPT:
            _read.clear()
        speech = _read[key] = _speech(text, key)
    return speech


def is_plainly_new(latest: Iterable[str], earlier: Iterable[str]) -> bool:
    """Whether the latest messages have several new words. It spares most chats their fingerprints."""
    said, heard = (" ".join(text[:_LONGEST_READ] for text in texts).lower() for texts in (latest, earlier))
    new = (word for word in set(_WORD.findall(said)) if word not in heard)
    return next(islice(new, _MOST_NEW_WORDS, None), None) is not None


def _speech(text: str, key: int) -> Speech:
    whole = key if len(text) > _LONGEST_FOLDED else digest(text.casefold().rstrip(" .!\n"))
    if len(text) > _LONGEST_READ:
        return Speech(whole)
    unstamped = _STAMP.sub("", text)
    words = atoms(fold(unstamped.encode(errors="ignore")))
    if 2 * sum(map(len, words)) < len(unstamped) - unstamped.count(" "):
        return Speech(whole)  # a board or a formula says what it says by its layout
    # Shingles end with their clause, so that old sentences in a new order are not new.
    phrases = {code & 0xFFFF for clause in _CLAUSE_END.split(text) for code in shingles(clause, len(clause))}
    return Speech(
        whole, pack([*{*codes(words), *_figures(unstamped)}]), pack([*phrases.union(_figures(text))])
    )


def _figures(text: str) -> list[int]:
    """Old numbers in a new order are new, as where "7 times 8" follows "8 times 3" and "7 times 2"."""
    return codes([" ".join(numbers).encode()]) if (numbers := _NUMBER.findall(text)) else []


def phrases_of(text: str) -> set[int]:
    """Of a long text, those of its two ends."""
    end = _LONGEST_READ // 2
    speech = read_speech(text[:end] + text[-end:] if len(text) > _LONGEST_READ else text)
    return set(unpack(speech.phrases)) or {speech.whole & 0xFFFF}

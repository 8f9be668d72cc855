"""Fingerprints of what is said: a chat's messages, a worker's replies and the model's words beside a call."""

import re

from runguard.checks.spiral.fingerprint.novelty import shingles
from runguard.checks.spiral.fingerprint.text import atoms, codes, fold, pack
from runguard.wire import Speech, digest

_LONGEST_READ = 2000  # characters; a longer message is only compared whole
_LONGEST_FOLDED = 1 << 18  # folding takes up to twelve bytes for each character
_KEPT = 4096
_CLAUSE_END = re.compile(r"[.,;:!?\n—–…。！？，、；：،؛؟।]+| - ")
_NUMBER = re.compile(r"\d+")

_read: dict[int, Speech] = {}  # by digest, since each request repeats nearly all of the one before


def read_speech(text: str) -> Speech:
    key = digest(text)
    if (speech := _read.get(key)) is None:
        if len(_read) >= _KEPT:
            _read.clear()
        speech = _read[key] = _speech(text, key)
    return speech


def _speech(text: str, key: int) -> Speech:
    whole = key if len(text) > _LONGEST_FOLDED else digest(text.casefold().rstrip(" .!\n"))
    if len(text) > _LONGEST_READ:
        return Speech(whole)
    words = atoms(fold(text.encode(errors="ignore")))
    if 2 * sum(map(len, words)) < len(text) - text.count(" "):
        return Speech(whole)  # a board or a formula says what it says by its layout
    # Shingles end with their clause, so that old sentences in a new order are not new.
    phrases = {code & 0xFFFF for clause in _CLAUSE_END.split(text) for code in shingles(clause, len(words))}
    # Old numbers in a new order are: "7 times 8" follows "8 times 3" and "7 times 2".
    figures = codes([" ".join(numbers).encode()]) if (numbers := _NUMBER.findall(text)) else []
    return Speech(whole, pack([*{*codes(words), *figures}]), pack([*phrases.union(figures)]))

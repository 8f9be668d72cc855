"""A streamed answer whose text or reasoning has collapsed into repetition.

The same passage, letter for letter, has come at least eight times and fills 4,000 characters; or a handful of
sentences have, in any order. Rows that differ in anything, even one digit, are no repetition. Identical rows can
be real data, so they may fill 20,000 characters, or 64,000 if they hold no letters.
"""

import re
from collections import Counter

from runguard.checks.base import Verdict
from runguard.wire import Collapse

_PROSE_CHARACTERS = 4_000
_DATA_CHARACTERS = 20_000
_NUMBER_CHARACTERS = 64_000
_FEWEST_REPEATS = 8
_LONGEST_PASSAGE = 8_000
_PROBE = 200  # the end of the text, which is looked for further back
_SENTENCES_KEPT = 256
_SHORTEST_SENTENCE = 16  # bytes, on average; shorter ones are labels, which a healthy list repeats

_SENTENCE_END = re.compile(r"[\n。！？]+|[.!?]\s+")
_DATA_MARK = re.compile(r"""[\d,;|{}\[\]<>="'()\t]""")
_STOP = re.compile(r"[.!?。！？…]\s*$", re.MULTILINE)


class CollapseWatch:
    """Reads one stream's text as it is written, in bounded memory."""

    def __init__(self) -> None:
        self._tail = ""
        self._period = 0  # of the passage that the text ends with, if that repeats
        self._repeated = 0  # characters written since the repetition began
        self._unfinished = ""
        self._sentences: dict[str, None] = {}
        self._recycled: Counter[str] = Counter()  # the sentences since the last new one

    def read(self, text: str) -> Collapse | None:
        return self._one_passage(text) or self._few_sentences(text)

    def _one_passage(self, text: str) -> Collapse | None:
        tail, period = self._tail + text, self._period
        self._tail = tail[-_LONGEST_PASSAGE - _PROBE :]
        if period and tail.endswith(text, 0, -period):
            self._repeated += len(text)
        else:
            earlier = tail.rfind(tail[-_PROBE:], 0, -1)
            period = self._period = len(tail) - _PROBE - earlier if earlier >= 0 else 0
            self._repeated = _PROBE
        if not period or self._repeated < max(_PROSE_CHARACTERS, _FEWEST_REPEATS * period):
            return None
        if self._repeated < _allowance(tail[-period:]):
            return None
        return Collapse(self._repeated, self._repeated // period)

    def _few_sentences(self, text: str) -> Collapse | None:
        *sentences, unfinished = _SENTENCE_END.split(self._unfinished + text)
        self._unfinished = unfinished[-_LONGEST_PASSAGE:]
        seen, recycled = self._sentences, self._recycled
        for sentence in filter(None, map(str.strip, sentences)):
            if sentence in seen:
                recycled[sentence] += 1
                continue
            recycled.clear()
            seen[sentence] = None
            if len(seen) > _SENTENCES_KEPT:
                del seen[next(iter(seen))]
        characters = sum(len(sentence) * count for sentence, count in recycled.items())
        if characters < _PROSE_CHARACTERS:
            return None
        stock = "".join(recycled)
        is_prose = len(stock.encode()) >= _SHORTEST_SENTENCE * len(recycled) and not _is_data(stock)
        repeats = characters // len(stock)
        return Collapse(characters, repeats) if is_prose and repeats >= _FEWEST_REPEATS else None


def judge(collapse: Collapse) -> Verdict:
    message = (
        f"The model's answer collapsed into repetition: its last {collapse.characters:,} characters say the same "
        f"{collapse.repeats:,} times over. Do not continue it. Start the answer again, and keep it short."
    )
    evidence = {"pattern": "collapsed_output", "count": collapse.repeats, "characters": collapse.characters}
    return Verdict("trip", message, evidence)


def _allowance(passage: str) -> int:
    is_label = "\n" in passage and 0 < len(passage.split()) < 3 * passage.count("\n")
    if not _is_data(passage) and (not is_label or _STOP.search(passage * 2)):
        return _PROSE_CHARACTERS
    return _DATA_CHARACTERS if any(map(str.isalpha, passage)) else _NUMBER_CHARACTERS


def _is_data(text: str) -> bool:
    written = len("".join(text.split()))
    return written > 0 and 5 * len(_DATA_MARK.findall(text)) >= written

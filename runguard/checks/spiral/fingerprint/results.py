"""Fingerprints of results: hashes that ignore ids, times and quoted arguments.

To save time, a result that looks new is searched for times and ids only once its call repeats. That can delay a stop by
one call or lap.
"""

import re
from functools import lru_cache
from itertools import filterfalse

from msgspec import Struct

from runguard.checks.spiral.fingerprint.failure_words import Tone, says_to_wait, tone_of
from runguard.checks.spiral.fingerprint.novelty import Seen
from runguard.checks.spiral.fingerprint.standing import is_caption
from runguard.checks.spiral.fingerprint.text import TOP_BIT, atoms, codes, digest, fold, pack, unpack
from runguard.wire import Result

_SHORT = 512  # bytes; a longer result is not treated as a templated message
_NOTICE = 96  # bytes; a result this short is always analysed in full
_LONG = 256
_EDGE = 16
_MOST_LINES = 200  # the rest of a result counts as one line
_LINES_UP_TO = 65536
_SPLIT_UP_TO = 2048
_MASKED_UP_TO = 16384
_SKETCH_SIZE = 24
_SHORTEST_SKETCHED = 8
_SHORTEST_ECHO, _LONG_ECHO = 6, 30  # words

_TIMES = r"""
    (?=\d)(?:
        (?:\d{4}[-/]\d\d[-/]\d\d[t\ ])?\d\d?:\d\d:\d\d[.,\d]*z?
      | \d{4}-\d\d-\d\d[t\ ]\d\d:\d\d | \d\d?:\d\d\ ?(?:[ap]m|utc|gmt|\])
      | 1\d{9}(?:\.\d+|\d{3}\b)                                     # the epoch
      | (?:\d+[hm]\ ?){0,2}\d+(?:\.\d+)?\ ?                         # a duration, but no countdown
        (?:(?:[mn]?s|secs?|(?:milli)?seconds?|mins?|minutes?)\b|毫秒|秒|ミリ秒|초|мс|сек|วินาที|ثانية)
        (?!\ (?:left|remaining))
    )
  | (?:ts|ms|(?:created|updated|checked)?at(?=["':=])               # a number labelled as a time or a try
      |(?:response|execution|processing|server|up)?time|timestamp|took
      |(?:elapsed|duration|latency)[a-z_]{0,16}|attempts?|(?:re)?try|retries|poll
    )["']?[:=\ ]\ ?["'\#]?\d[\w.:-]{0,40}+(?!%)
"""
_IDS = r"""
    [0-9a-f]{8}-[0-9a-f-]{27}
  | (?=[a-z]*+\d++[a-z]++\d|\d*+[a-f]++\d++[a-f])[a-z0-9]{8,64}\b    # a random token
  | 0x[0-9a-f]{6,}
  | req[-_]\w+
  | (?:\d{1,3}\.){3}\d{1,3}:[3-6]\d{4}\b                             # a port chosen by the system
  | (?:(?:request|message|trace|p|uu)?id|nonce|ref|reference)["']?[:=\ ]\ ?["'\#]?[a-z_-]{0,12}\d[\w.:-]*
"""
# A stamp (a time or an id) starts a word and soon has a digit. Testing that first speeds up the scan.
# Repeats that can fail are bounded, or a long run of spaces would take quadratic time.
_START = r"""[^a-z0-9](?=[a-z_]{0,24}+["':=\ \#-]{0,4}+[a-z_-]{0,12}+\d)"""
_TIME = re.compile(rf"{_START}(?:{_TIMES})".encode(), re.VERBOSE)
_TIME_OR_ID = re.compile(rf"{_START}(?:{_TIMES}|{_IDS})".encode(), re.VERBOSE)
_MOST_IDS = 3  # in a result with more, the ids are the content, unless most of it is other text
_MOSTLY = 0.6
_COUNTDOWN = re.compile(rb"\b(?:eta|remaining|left)\W{1,4}([\d:.]+)")
_MEASURE = re.compile(rb"(?<!\d)\d{1,9}(?: ?%| ?/ ?\d| of \d)")
_DIGITS = b"0123456789"
_BRACE, _BRACKET, _EQUALS, _BACKSLASH = b"{[=\\"  # as numbers, which `in` finds fastest
# Numbers that say nothing of the content: the handles of a page's elements, and the scores of search hits.
_HANDLE = re.compile(rb"ref=\w+|uid=\w+|\n[\t *]{0,40}\[\d+\]")
_FRACTION = re.compile(rb"\.\d")
_SCORE = re.compile(rb"""(?:score|similarity|distance|relevance)["']?[:= ] ?-?\d+\.\d+""")


class ResultFingerprint(Struct, array_like=True, gc=False):
    exact: int
    steady: int  # without ids, times and durations
    gist: int  # also without the words that quote the call
    tone: Tone
    long: bool
    sketch: bytes = b""  # a sample of the words, to see that two results mostly agree
    records: int = 0  # a hash of the list of records that makes up most of the result, or 0
    shape: int = 0  # without any numbers but those that measure progress
    lines: int = 0
    stale: bool = False  # whether the run had seen all its lines or, for a flagged error, all its words
    quotes: bool = False  # whether it mentions the call's arguments
    waiting: bool = False  # whether it says that the work is still under way
    new_lines: int = 100  # the percentage of it, by length, that lay in lines which the run had not seen

    @property
    def is_bad(self) -> bool:
        return self.tone >= Tone.EMPTY

    def repeats(self, other: "ResultFingerprint") -> bool:
        """Whether two results of the same call match, ignoring ids and times."""
        return self.exact == other.exact or self.steady == other.steady

    def says_the_same(self, other: "ResultFingerprint") -> bool:
        """Whether the results of different calls match, ignoring the arguments that they quote."""
        return self.gist == other.gist or self.exact == other.exact

    def overlap(self, other: "ResultFingerprint") -> float:
        """An estimate of the Jaccard similarity of two results' words, or 0 if either has no sketch."""
        first, second = set(unpack(self.sketch)), set(unpack(other.sketch))
        sample = sorted(first | second)[:_SKETCH_SIZE]
        return len((first & second).intersection(sample)) / (len(sample) or 1)

    def joined(self, other: "ResultFingerprint") -> "ResultFingerprint":
        """Combine two results of one batch. Their order does not matter."""
        sums = (self.exact + other.exact, self.steady + other.steady, self.gist + other.gist)
        exact, steady, gist = (total % TOP_BIT | TOP_BIT for total in sums)
        tone, waiting = min(self.tone, other.tone), self.waiting or other.waiting
        return ResultFingerprint(exact, steady, gist, tone, False, waiting=waiting)


def skim_result(result: Result, seen: Seen) -> tuple[ResultFingerprint, bool]:
    """Return a cheap fingerprint, and whether the result is clearly new and needs no further analysis."""
    data, failed = _content(result)
    exact, size = digest(data), len(data)
    outcome = ResultFingerprint(exact, exact, exact, Tone.CONTENT, size > _LONG)
    if failed or size <= _NOTICE:
        return outcome, False
    if size <= _LINES_UP_TO:
        text = data.replace(b"\\n", b"\n") if _BACKSLASH in data else data  # lines inside JSON count too
        lines = _without_handles(text).split(b"\n", _MOST_LINES)
        new = seen.sift(lines)
        outcome.lines, outcome.stale = len(lines), not new or (len(new) == 1 and is_caption(new[0], lines))
        if len(new) < len(lines):
            outcome.new_lines = round(100 * sum(map(len, new)) / size)
    # A message made from a template starts or ends like the last one did.
    is_template = size <= _SHORT and seen.learn([data[:_EDGE], data[-_EDGE:]]) < 2
    return outcome, not (outcome.stale or is_template)


def read_result(
    result: Result, echo: bytes = b"", names: bytes = b"", seen: Seen | None = None
) -> ResultFingerprint:
    """`echo` holds the codes of the call's own words, and `names` those of its tool's and fields' names."""
    data, failed = _content(result)
    exact, steady, tone, words, rest = (_read_notice if len(data) <= _NOTICE else _read)(data, failed)
    own = [*filterfalse(set(unpack(echo)).__contains__, words)]
    gist = digest(pack([*dict.fromkeys(own)]) + rest) ^ failed
    outcome = ResultFingerprint(exact, steady, gist, tone, len(data) > _LONG, quotes=len(own) < len(words))
    if not failed and _is_echo(data, words, unpack(echo)):
        outcome.tone, outcome.gist = Tone.RECEIPT, steady
    elif len(own) >= _SHORTEST_SKETCHED:
        outcome.sketch = pack(sorted(set(own))[:_SKETCH_SIZE])
    if _BRACE in data:
        outcome.records = _records(data)
    if failed and seen and not rest:
        outcome.stale = not seen.learn([code.to_bytes(2) for code in set(own).difference(unpack(names))])
    return outcome


def _is_echo(data: bytes, words: list[int], echo: list[int]) -> bool:
    """Whether a result hands the call's text back, as a formatter does, with at most a label before it.

    Only the call's opening words are kept, so of a long text only the opening is compared.
    """
    if min(len(words), len(echo)) < _SHORTEST_ECHO or words[1] not in echo:
        return False
    if _BACKSLASH in data:
        words = codes(atoms(fold(data[:_SPLIT_UP_TO].replace(b"\\n", b" "))))  # text inside JSON
    if len(echo) < _LONG_ECHO and len(words) > len(echo) + 1:
        return False
    if not set(echo).issuperset(words[1 : len(echo) - 1]):
        return False
    label = atoms(fold(data[:_NOTICE]))[:1]
    return not words or words[0] in echo or tone_of(b"".join(label), label, False) < Tone.EMPTY


def _read(data: bytes, failed: bool) -> tuple[int, int, Tone, list[int], bytes]:
    """The exact and the steady hash, the tone, the codes of the opening words, and the text after them."""
    text = _without_stamps(data)
    words = atoms(text[:_SPLIT_UP_TO])
    tone = tone_of(text, words, failed)
    return digest(data) ^ failed, digest(text) ^ failed, tone, codes(words), text[_SPLIT_UP_TO:]


_read_notice = lru_cache(maxsize=512)(_read)  # tools return the same few short messages again and again


def is_under_way(result: Result) -> bool:
    """Whether a result says that the work has not finished yet."""
    status = result.status_code or 0
    if result.error or result.http_error or status >= 400:
        return False
    return status == 202 or says_to_wait(fold(result.text[:1024].encode()))


def shape_of(result: Result) -> int:
    """A hash that ignores every number but a measure of progress, such as "40%" or "3 of 10"."""
    if len(result.text) > _MASKED_UP_TO:
        return 0
    data, failed = _content(result)
    text = _without_stamps(data) if failed else data
    measures = _MEASURE.findall(text) + _COUNTDOWN.findall(text) if failed else []
    return digest(b" ".join([text.translate(None, _DIGITS + b" "), *measures])) ^ failed


def measures_progress(text: str) -> bool:
    """Whether a text has a measure near one of its ends, such as "40%" or "3 of 10"."""
    return bool(_MEASURE.search(f"{text[:_LONG]} {text[-_LONG:]}".encode()))


def _without_handles(text: bytes) -> bytes:
    labelled = _EQUALS in text and (text.find(b"ref=") >= 0 or text.find(b"uid=") >= 0)
    numbered = _BRACKET in text and (text.find(b"]<") >= 0 or text.find(b"\n[") >= 0)
    return _HANDLE.sub(b"\n", text) if labelled or numbered else text


def _content(result: Result) -> tuple[bytes, bool]:
    """The result's text, and whether it is flagged as a failure."""
    if status := result.status_code:
        return f"{status} {result.text}".encode(), result.error or result.http_error or status >= 400
    return result.text.encode(), result.error or result.http_error


def _records(data: bytes) -> int:
    start, end = data.find(b"[{", 0, _SHORT), data.rfind(b"}]", -_SHORT)
    return digest(data[start:end]) if start >= 0 and 2 * (end - start) >= len(data) else 0


def _without_stamps(data: bytes) -> bytes:
    if len(data) > _MASKED_UP_TO:
        # Stamps are usually near the ends. Cut at lines or commas, since offsets shift when a stamp grows.
        mark = b"\n" if data.count(b"\n", 0, _MASKED_UP_TO) > 16 else b","
        *head, rest = data.split(mark, 8)
        middle, *tail = rest.rsplit(mark, 8)
        ends = mark.join(head + tail)
        if len(ends) > _MASKED_UP_TO:
            ends, middle = b"", data
        return b"%s %d" % (_without_stamps(ends), digest(middle))
    text = fold(data)
    if len(text.translate(None, _DIGITS)) == len(text):
        return text
    text = _without_handles(text)
    if len(_FRACTION.findall(text)) > 1:
        unscored, scores = _SCORE.subn(b" ", text)
        text = unscored if scores > 1 else text  # a single score may measure progress
    countdowns = _COUNTDOWN.findall(text) if max(map(text.find, (b"eta", b"remaining", b"left"))) >= 0 else []
    bare, stamps = _TIME_OR_ID.subn(b" ", b" " + text)
    if stamps > _MOST_IDS:
        timeless, times = _TIME.subn(b" ", b" " + text)
        bare = timeless if stamps - times > _MOST_IDS and len(bare) < _MOSTLY * len(timeless) else bare
    return b" ".join([bare[1:], *countdowns])

"""What a result says, reduced to hashes that ignore ids, times and quoted arguments."""

import re
from itertools import filterfalse

from msgspec import Struct

from runguard.checks.spiral.fingerprint.failure_words import Tone, tone_of
from runguard.checks.spiral.fingerprint.text import TOP_BIT, atoms, codes, digest, fold, pack, unpack
from runguard.wire import Result

_SHORT = 512  # bytes; a longer result is read closely only when there is cause
_SPLIT_UP_TO = 2048
_MASKED_UP_TO = 16384
_SKETCH_SIZE = 24
_SHORTEST_SKETCHED = 8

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
# A stamp starts a word, and a digit soon follows. Testing that first makes the scan several times faster.
# Repeats that can fail are bounded, or a long run of spaces would take quadratic time.
_START = r"""[^a-z0-9](?=[a-z_]{0,24}+["':=\ \#-]{0,4}+[a-z_-]{0,12}+\d)"""
_TIME = re.compile(rf"{_START}(?:{_TIMES})".encode(), re.VERBOSE)
_TIME_OR_ID = re.compile(rf"{_START}(?:{_TIMES}|{_IDS})".encode(), re.VERBOSE)
_MOST_IDS = 3  # in a result with more, the ids are the content
_COUNTDOWN = re.compile(rb"\b(?:eta|remaining|left)\W{1,4}([\d:.]+)")


class ResultFingerprint(Struct, array_like=True, gc=False):
    exact: int
    steady: int  # without ids, times and durations
    gist: int  # also without the words that quote the call
    tone: Tone
    long: bool
    sketch: bytes = b""  # a sample of the words, to see that two results mostly agree
    records: int = 0  # the list of records that makes up most of it, without the envelope, or 0

    @property
    def is_bad(self) -> bool:
        return self.tone >= Tone.EMPTY

    def repeats(self, other: "ResultFingerprint") -> bool:
        """For two results of the same call."""
        return self.exact == other.exact or self.steady == other.steady

    def says_the_same(self, other: "ResultFingerprint") -> bool:
        """For the results of different calls."""
        return self.gist == other.gist or self.exact == other.exact

    def overlap(self, other: "ResultFingerprint") -> float:
        """An estimate of the Jaccard similarity of two results' words, or 0 if either has no sketch."""
        first, second = set(unpack(self.sketch)), set(unpack(other.sketch))
        sample = sorted(first | second)[:_SKETCH_SIZE]
        return len((first & second).intersection(sample)) / (len(sample) or 1)

    def joined(self, other: "ResultFingerprint") -> "ResultFingerprint":
        """Two results of one batch as one, whatever their order."""
        sums = (self.exact + other.exact, self.steady + other.steady, self.gist + other.gist)
        exact, steady, gist = (total % TOP_BIT | TOP_BIT for total in sums)
        return ResultFingerprint(exact, steady, gist, min(self.tone, other.tone), False)


def skim_result(result: Result) -> ResultFingerprint | None:
    """A long result that is no error, only hashed. None for any other."""
    data, failed = _content(result)
    if failed or len(data) <= _SHORT:
        return None
    exact = digest(data)
    return ResultFingerprint(exact, exact, exact, Tone.CONTENT, True)


def read_result(result: Result, echo: bytes = b"") -> ResultFingerprint:
    """`echo` holds the codes of the call's own words."""
    data, failed = _content(result)
    text = _without_stamps(data)
    words = atoms(text[:_SPLIT_UP_TO])
    tone = tone_of(text, words, failed)
    own = [*filterfalse(set(unpack(echo)).__contains__, codes(words))]
    gist = digest(pack(own) + text[_SPLIT_UP_TO:]) ^ failed
    sketch = pack(sorted(set(own))[:_SKETCH_SIZE]) if len(own) >= _SHORTEST_SKETCHED else b""
    return ResultFingerprint(
        digest(data) ^ failed,
        digest(text) ^ failed,
        gist,
        tone,
        len(data) > _SHORT // 2,
        sketch,
        _records(data),
    )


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
        # Stamps live near the ends. Cut at lines or commas, which stay put when a stamp grows by a digit.
        mark = b"\n" if data.count(b"\n", 0, _MASKED_UP_TO) > 16 else b","
        *head, rest = data.split(mark, 8)
        middle, *tail = rest.rsplit(mark, 8)
        ends = mark.join(head + tail)
        if len(ends) > _MASKED_UP_TO:
            ends, middle = b"", data
        return b"%s %d" % (_without_stamps(ends), digest(middle))
    text = fold(data)
    if len(text.translate(None, b"0123456789")) == len(text):
        return text
    countdowns = _COUNTDOWN.findall(text) if max(map(text.find, (b"eta", b"remaining", b"left"))) >= 0 else []
    bare, stamps = _TIME_OR_ID.subn(b" ", b" " + text)
    if stamps > _MOST_IDS:
        timeless, times = _TIME.subn(b" ", b" " + text)
        bare = timeless if stamps - times > _MOST_IDS else bare
    return b" ".join([bare[1:], *countdowns])

"""What a result says, reduced to hashes that ignore ids, times and quoted arguments."""

import re
from enum import IntEnum
from zlib import crc32

import msgspec

from runguard.checks.spiral.text import atoms, digest, fold, pack, unpack
from runguard.wire import Result

SHORT = 512  # bytes; longer results are read closely only when there is cause
_MAX_READ = 16384
_SKETCH_SIZE = 24

_VOLATILE = re.compile(
    rb"""(?<![a-z0-9])(?:
        (?=[0-9])(?:
            (?:\d{4}[-/]\d\d[-/]\d\d[t\ ])?\d\d?:\d\d:\d\d[.,\d]*z?          # a time
          | \d{4}-\d\d-\d\d[t\ ]\d\d:\d\d
          | 1\d{9}(?:\.\d+|\d{3}\b)                                          # the epoch
          | (?:\d+[hm]\ ?)*\d+(?:\.\d+)?\ ?                                  # a duration, but no countdown
            (?:(?:[mn]?s|secs?|(?:milli)?seconds?|mins?|minutes?)\b|%s)(?!\ (?:left|remaining))
          | 0x[0-9a-f]{6,}
        )
      | [0-9a-f]{8}-[0-9a-f-]{27}                                            # a UUID
      | (?=[a-z]*\d+[a-z]+\d)[a-z0-9]{8,}                                    # a random token
      | (?:(?:request|message|trace|p|uu)?id|nonce|at|ts|ms|time|timestamp|elapsed|duration\w*|took|latency
          |attempts?|retry|retries|ref|reference)["']?[:=\ ]\ ?["'\#]?[a-z_-]*\d[\w.:-]*+(?![%%/])
      | req[-_]\w+
    )"""
    % "毫秒|秒|ミリ秒|초|мс|сек|วินาที|ثانية".encode(),
    re.VERBOSE,
)
_DIGITS = b"0123456789"

# Words of refusal and of absence, so that a dead end can be told from an acknowledgement without an error flag.
_GOOD_NEWS = re.compile(
    rb"\b(?:no|0|zero|without) (?:\w+ )?(?:errors?|fail\w*|issues?|problems?|warnings?|content|output|conflicts?)"
    rb"|(?:errors?|fail\w*)[\"']?[:=] ?(?:null|none|false|0|\[\]|\{\}|\"\")"
)
_ABSENT_WORDS = frozenset(
    """no not none nothing unknown missing 404 nicht kein keine aucun aucune introuvable não nenhum ningún nessun
    не нет ничего لا لم غير नहीं""".encode().split()
)
_FAILED_WORDS = frozenset(
    """error errors failed failure fatal exception traceback invalid denied forbidden unauthorized refused
    rejected unable cannot unavailable exceeded fehler erreur erro errore ошибка запрещен خطأ فشل""".encode().split()
)
_ABSENT_UNSPACED = re.compile("未找到|没有|找不到|不存在|无结果|ません|なし|없|ไม่".encode())
_FAILED_UNSPACED = re.compile("错误|錯誤|失败|失敗|无法|拒绝|エラー|오류|실패|ผิดพลาด|ล้มเหลว".encode())
_EMPTY_LIST = re.compile(rb"\[\]|\{\"(?:results?|items|data|hits|rows|matches)\": ?\[\]")
_OPENING = 16  # a result that is bad news says so in its first words


class Tone(IntEnum):
    PLAIN = 0
    ABSENT = 1  # what was asked for is not there
    FAILED = 2


class Outcome(msgspec.Struct, array_like=True, gc=False):
    exact: int
    steady: int  # without ids, times and durations
    gist: int  # also without the words that quote the call
    tone: Tone
    long: bool
    sketch: bytes = b""  # a sample of the words, to see that two long results mostly agree

    def repeats(self, other: "Outcome") -> bool:
        return self.exact == other.exact or self.steady == other.steady

    def says_the_same(self, other: "Outcome") -> bool:
        return self.gist == other.gist or self.exact == other.exact

    def joined(self, other: "Outcome") -> "Outcome":
        """Two results of one batch as one, whatever their order."""
        sums = ((self.exact + other.exact), (self.steady + other.steady), (self.gist + other.gist))
        exact, steady, gist = (total & 0xFFFFFFFF for total in sums)
        return Outcome(exact, steady, gist, min(self.tone, other.tone), False)

    def overlap(self, other: "Outcome") -> float:
        """An estimate of the Jaccard similarity of two results' words."""
        first, second = set(unpack(self.sketch)), set(unpack(other.sketch))
        sample = sorted(first | second)[:_SKETCH_SIZE]
        return len((first & second).intersection(sample)) / (len(sample) or 1)


def read_result(result: Result, echo: bytes = b"", *, closely: bool = True) -> Outcome:
    """`echo` holds the codes of the call's own words. Without `closely`, a long result is only hashed."""
    status = result.status_code
    failed = result.error or result.http_error or (status or 0) >= 400
    data = (result.text if status is None else f"{status} {result.text}").encode()
    exact = digest(data) ^ failed
    if len(data) > SHORT and not (closely or failed):
        return Outcome(exact, exact, exact, Tone.PLAIN, True)
    text = _steady(data)
    parts = atoms(text[: 4 * SHORT])
    quoted = set(unpack(echo))
    own = [part for part in parts if crc32(part) & 0xFFFF not in quoted] if quoted else parts
    gist = digest(b" ".join(own) + text[4 * SHORT :]) ^ failed
    sketch = sorted({crc32(part) & 0xFFFF for part in own})[:_SKETCH_SIZE] if len(parts) >= 8 else []
    tone = _tone(text, own, failed)
    return Outcome(exact, digest(text) ^ failed, gist, tone, len(data) > SHORT, pack(sketch))


def _steady(data: bytes) -> bytes:
    if len(data) > _MAX_READ:
        # Stamps live near the ends. The middle is cut at commas or lines, which stay put when a stamp grows.
        mark = b"\n" if data.count(b"\n", 0, _MAX_READ) > 16 else b","
        middle = data.split(mark, 8)[-1].rsplit(mark, 8)[0]
        head, _, tail = data.partition(middle) if middle else (data, b"", b"")
        if len(head) + len(tail) > _MAX_READ:
            return b"%d" % digest(data)
        data = b"%s %d %s" % (head, digest(middle) % 10**9, tail)
    text = fold(data)
    return _VOLATILE.sub(b" ", text) if len(text.translate(None, _DIGITS)) < len(text) else text


def _tone(text: bytes, own: list[bytes], failed: bool) -> Tone:
    opening, head = own[:_OPENING], text[:160]
    bad = not _FAILED_WORDS.isdisjoint(opening)
    absent = not _ABSENT_WORDS.isdisjoint(opening)
    if (bad or absent) and _GOOD_NEWS.search(head):
        opening = atoms(_GOOD_NEWS.sub(b" ", head))[:_OPENING]
        bad = bad and not _FAILED_WORDS.isdisjoint(opening)
        absent = absent and not _ABSENT_WORDS.isdisjoint(opening)
    if not head.isascii():
        bad = bad or bool(_FAILED_UNSPACED.search(head))
        absent = absent or bool(_ABSENT_UNSPACED.search(head))
    if (absent and (failed or len(text) <= SHORT)) or _EMPTY_LIST.match(head):
        return Tone.ABSENT
    return Tone.FAILED if failed or (bad and len(text) <= SHORT) else Tone.PLAIN

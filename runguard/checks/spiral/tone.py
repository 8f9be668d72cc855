"""Whether a result is good news, bad news or neither.

"OK" and "No results" both repeat across different calls, and many tools set no error flag, so only
the words can tell a batch of writes from a dead end. An error flag needs no words, in any language.
"""

import re
from enum import IntEnum
from functools import lru_cache

from runguard.checks.spiral.text import without_marks


class Tone(IntEnum):
    CONTENT = 0  # enough text to be an answer in itself
    RECEIPT = 1  # silence, a few words, or word of success
    EMPTY = 2  # the call worked and found nothing
    MISSING = 3  # the call failed because what it asked for is not there
    FAILED = 4


class _Phrases:
    """Phrases that begin a word, and phrases in other scripts, which may begin anywhere."""

    def __init__(self, latin: list[str], other: list[str]) -> None:
        self._latin = re.compile(f" (?:{'|'.join(latin)})")
        self._any = re.compile("|".join([self._latin.pattern, *other]))

    def pattern_for(self, text: str) -> re.Pattern[str]:
        return self._latin if text.isascii() else self._any


_NO_PROBLEM = _Phrases(
    [
        r"(?:no|0|zero|without|sin|keine?|sans|aucune?) (?:\w+ )?"
        r"(?:error|fail|issue|problem|warning|conflict|fehler|erreur)\w*(?: (?:\w+ )?found)?",
        r"(?:error|fail)\w* (?:null|none|false|0)\b",
    ],
    [
        r"(?:без|нет) ошибок|ошибок не\w*(?: найдено)?",
        r"[没无未].{0,3}(?:错误|问题)",
        r"(?:問題|エラー).{0,8}ません",
        r"(?:오류|문제).{0,3}없",
        r"ไม่(?:มี|พบ)(?:ข้อผิดพลาด|ปัญหา)",
    ],
)
_ABSENT = _Phrases(
    [
        r"(?:no|0|zero) (?:\w+ ){0,3}(?:result|match|such|found|more|data|row|record|hit|item|entr|available)",
        r"(?:not|t|cannot|unable to) ?(?:be )?(?:found|find|exist|locate)",
        r"nothing|(?:found|exists) false|404 (?!\d)",
        r"no (?:se )?(?:encontr|exist|hay)|sin resultados|não (?:foi )?encontr|nenhum|nessun|non trovat",
        r"nicht gefunden|keine |aucun|introuvable",
    ],
    [
        r"не (?:найд|сущест)|ничего|нет (?:результ|данных)",
        r"لا توجد|لا يوجد|لم يتم العثور|غير موجود",
        r"नहीं मिल",
        r"[未没沒]有?(?:找到|结果|結果|相关|匹配|数据)|找不到|不存在|[无無][结結]果",
        r"見つかりません|ありません|該当なし",
        r"없",
        r"ไม่พบ|ไม่มี",
    ],
)
_FAILED = _Phrases(
    [
        r"error |fail(?:ed|ure)|fatal|exception|traceback|invalid|denied|forbidden|unauthori|refused|rejected",
        r"unable|cannot|could not|unavailable|exceeded|timed out|too many|rate limit|not (?:a )?valid",
        r"(?:ok|success) false|fehler|erreur|erro |errore",
    ],
    [
        r"ошибка|запрещ|не удалось",
        r"خطأ|فشل",
        r"त्रुटि",
        r"错误|錯誤|失败|失敗|无法|拒绝",
        r"エラー|できません",
        r"오류|실패",
        r"ผิดพลาด|ล้มเหลว",
    ],
)
_SUCCESS = frozenset(
    b"ok success successful successfully succeeded passed done saved sent created updated deleted queued".split()
)
_EMPTY_LIST = re.compile(rb'\[\]\s*$|\{.{0,40}"(?:results?|items|data|hits|rows|matches)": ?\[\]')
_EMPTY_VALUE = re.compile(rb'"\w+": ?(?:""|\[\]|\{\})')

_OPENING_BYTES = 128  # bad news comes in the first words
_LONGEST_NOTICE = 100  # words; a longer text that mentions an error is a document
_SHORTEST_CONTENT = 8


def tone_of(text: bytes, words: list[bytes], failed: bool) -> Tone:
    """`text` is folded, and `words` are its atoms."""
    is_notice = len(words) <= _LONGEST_NOTICE
    if (failed or is_notice) and (news := _bad_news(text[:_OPENING_BYTES])):
        return news if not failed or news is Tone.FAILED else Tone.MISSING
    if failed:
        return Tone.FAILED if words else Tone.EMPTY  # failing in silence is how a search says "no match"
    is_receipt = len(words) < _SHORTEST_CONTENT or (is_notice and not _SUCCESS.isdisjoint(words))
    return Tone.RECEIPT if is_receipt and not text.startswith(b"[{") else Tone.CONTENT


@lru_cache(maxsize=1024)
def _bad_news(opening: bytes) -> Tone | None:
    if _EMPTY_LIST.match(opening):
        return Tone.EMPTY
    text = b" %s " % b" ".join(without_marks(_EMPTY_VALUE.sub(b"", opening)).split())
    words = text.decode(errors="ignore")
    words = _NO_PROBLEM.pattern_for(words).sub(" ", words)
    if _ABSENT.pattern_for(words).search(words):
        return Tone.EMPTY
    return Tone.FAILED if _FAILED.pattern_for(words).search(words) else None

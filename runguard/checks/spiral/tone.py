"""Whether a result is good news, bad news or neither.

"OK" and "No results" both repeat across different calls, and many tools set no error flag, so only
the words can tell a batch of writes from a dead end. An error flag needs no words, in any language.
"""

import re
from enum import IntEnum


class Tone(IntEnum):
    CONTENT = 0  # enough text to be an answer in itself
    RECEIPT = 1  # silence, a few words, or word of success
    EMPTY = 2  # the call worked and found nothing
    MISSING = 3  # the call failed because what it asked for is not there
    FAILED = 4


def _phrases(text: str) -> re.Pattern[bytes]:
    return re.compile(text.encode())


# These are matched against words joined by single spaces, and start with a space to match whole words.
_NO_PROBLEM = _phrases(
    r" (?:(?:no|0|zero|without|без|sin|keine?|sans) (?:\S+ )?(?:error|fail|issue|problem|warning|conflict|ошиб"
    r"|fehler|erreur)\S*(?: \S+)?(?: found)?|(?:error|fail)\S* (?:null|none|false|0)\b|[没无未] (?:\S+ ){0,3}(?:错 误|问 题))"
)
_ABSENT = _phrases(
    r" (?:(?:no|0|zero) (?:\S+ ){0,3}(?:result|match|such|found|more|data|row|record|hit|item|entr|available)"
    r"|(?:not|t|cannot|unable to) (?:be )?(?:found|find|exist|locate)|notfound|nothing|found false|404 "
    r"|no (?:se )?(?:encontr|exist|hay)|sin resultados|n[aã]\S* (?:foi )?encontr|nenhum|nessun|non trovat"
    r"|nicht gefunden|keine |aucun|introuvable|не (?:найд|сущест)|ничего|нет (?:рез|дан)"
    r"|لا (?:توجد|يوجد)|لم يتم|غير موجود|नह\S* म|[未没] (?:有 )?[找结相]|找 不 到|不 存 在|无 结 果|見 つか|あり りま ませ"
    r"|\S*없|ไม ม่ ่[พม])"
)
_FAILED = _phrases(
    r" (?:errors? |fail(?:ed|ure)|fatal|\S*exception|traceback|invalid|denied|forbidden|unauthori|refused|rejected"
    r"|unable|cannot|could not|unavailable|exceeded|timed out|too many|(?:ok|success) false|not (?:a )?valid"
    r"|fehler|erreur|erro |errore|ошибк|запрещ|не удалось|خطأ|فشل|错 误|錯 誤|失 败|失 敗|无 法|拒 绝|エラ ラー|오류|실패"
    r"|ผิ ิด ดพ|ล้ ้ม มเ)"
)
_SUCCESS = frozenset(
    b"ok success successful successfully succeeded passed done saved sent created updated deleted queued".split()
)
_EMPTY_LIST = re.compile(rb'\[\]\s*$|\{.{0,40}"(?:results?|items|data|hits|rows|matches)": ?\[\]')

_OPENING = 16  # bad news comes in the first words
_LONGEST_NOTICE = 100  # words; a longer text that mentions an error is a document
_SHORTEST_CONTENT = 8


def tone_of(text: bytes, words: list[bytes], failed: bool) -> Tone:
    if failed or len(words) <= _LONGEST_NOTICE:
        opening = _NO_PROBLEM.sub(b" ", b" %s " % b" ".join(words[:_OPENING]))
        if _ABSENT.search(opening) or _EMPTY_LIST.match(text):
            return Tone.MISSING if failed else Tone.EMPTY
        if failed or _FAILED.search(opening):
            return Tone.FAILED
    is_receipt = len(words) < _SHORTEST_CONTENT or (
        len(words) <= _LONGEST_NOTICE and not _SUCCESS.isdisjoint(words)
    )
    return Tone.RECEIPT if is_receipt else Tone.CONTENT

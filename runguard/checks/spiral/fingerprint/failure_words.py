"""Classifies a result as a success, a failure or neither.

"OK" and "No results" both repeat across different calls, and many tools set no error flag, so only the words
can tell a batch of writes from a dead end. A result with an error flag fails in any language. Without one, and in
an unknown language, a fixed phrase from a tool that has never answered otherwise looks like a receipt.
"""

import re
from enum import IntEnum
from functools import lru_cache

from runguard.checks.spiral.fingerprint.text import fold, without_marks


class Tone(IntEnum):
    CONTENT = 0  # enough text to be an answer in itself
    BRIEF = 1  # a few words, which may be an answer or a receipt
    RECEIPT = 2  # no output, or a success message
    EMPTY = 3  # the call worked and found nothing
    MISSING = 4  # what the call named is not there
    FAILED = 5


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
        r"(?:no|0) \w+ (?:affected|changed)|nothing to",
    ],
    [
        r"(?:без|нет) ошибок|ошибок не\w*(?: найдено)?",
        r"[没无未].{0,3}(?:错误|问题)",
        r"(?:問題|エラー).{0,8}ません",
        r"(?:오류|문제).{0,3}없",
        r"ไม่(?:มี|พบ)(?:ข้อผิดพลาด|ปัญหา)",
    ],
)
_MISSING = _Phrases(
    [
        r"(?:not|t|cannot|unable to) ?(?:be )?(?:found|find|exist|locate)|no such|404 (?!\d)",
        r"no existe|no encontrad|não (?:foi )?encontrad|non trovat|nicht gefunden|niet gevonden|introuvable",
    ],
    [r"(?<!ничего) не (?:найд|сущест)", r"غير موجود", r"不存在"],
)
_EMPTY = _Phrases(
    [
        r"(?:no|0|zero) (?:\w+ ){0,3}(?:result|match|found|more|data|row|record|hit|item|entr|available)",
        r"no (?:relevant|matching) |(?:don t|do not) (?:know|have (?:\w+ )?information)",
        r"nothing|(?:found|exists) false|no (?:se encontr|hay)|sin resultados|nenhum|nessun|keine |geen |aucun",
        r"brak |nie znalez|bulunamad|không (?:tìm thấy|có)|tidak (?:ada|ditemukan)",
    ],
    [
        r"ничего|нет (?:результ|данных)",
        r"لا توجد|لا يوجد|لم يتم العثور",
        r"לא נמצא",
        r"नहीं मिल",
        r"[未没沒]有?(?:找到|结果|結果|相关|匹配|数据)|找不到|[无無][结結]果",
        r"見つかりません|ありません|該当なし",
        r"없",
        r"ไม่พบ|ไม่มี",
    ],
)
_FAILED = _Phrases(
    [
        r"error |fail(?:ed|ure)|fatal|exception|traceback|invalid|denied|forbidden|unauthori|refused|rejected",
        r"unable|cannot|could not|unavailable|exceeded|timed out|too many|rate limit|not (?:a )?valid",
        r"errors (?:message|code)|(?:code|status) (?:40\d|429|50[0-4]) |please (?:sign|log) ?in",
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
_TRIUMPH = frozenset(b"success successful successfully succeeded passed".split())
_SUCCESS = _TRIUMPH.union(b"ok true done saved sent created updated deleted queued".split())
_DONE = _Phrases(
    [r"\w+(?:ed|ado|ada|iert|é) |written|complete|listo|fertig|erfolgreich"],
    [
        r"успешно|готово|[её]н[ао]? ",
        r"بنجاح| تم ",
        r"成功|完成|已",
        r"ました|完了",
        r"완료|성공",
        r"สำเร็จ|แล้ว",
    ],
)
_EMPTY_LIST = re.compile(
    rb'\[\]\s*$|\{.{0,40}"(?:results?|items|data|hits|rows|matches)": ?\[\]'
    rb'|(?=.*\[\])\{(?:"(?!error|warning)\w+": ?(?:\[\]|0|null|false),? ?)+\}'  # whatever the list is called
)
_LIST = re.compile(rb"""(?:^|": ?)\[\s*[{"']""")
_SEVERAL_RECORDS = re.compile(rb"\},\s*\{")
_PHRASE = re.compile(rb"\w \w|[\x80-\xff]")
_EMPTY_VALUE = re.compile(rb'"\w+": ?(?:""|\[\]|\{\})')

_WARNING = re.compile(
    rb"^(?:\W{0,4}(?:\S{1,40} ){0,2}?\W{0,2}(?:\w{0,24}warn(?:ing)?|notice|note|hint|deprecat\w+)\b"
    rb"|[^\n:]{0,60}warning:).*\n?",
    re.MULTILINE,
)
_UNDER_WAY = (
    r"(?<!not )(?:running|pending|in[ _-]?progress|processing|waiting|queued(?! as)|building|starting|provisioning"
    r"|creating|deploying|working|not (?:yet )?(?:ready|finished|done|complete)|en cours|en curso|pendiente|läuft)"
)
_WAITING = re.compile(
    rf"(?<![a-z]){_UNDER_WAY}(?![a-z])|выполняется|в очереди|(?:处理|运行|进行|排队|実行|処理)中|진행 중".encode()
)
_WAITING_STATUS = re.compile(
    rf"""(?:status|state|phase)["']?[:=>] ?["']?{_UNDER_WAY}|"(?:done|ready|finished)": ?false""".encode()
)
_LONGEST_STATUS = 160  # bytes; in a longer result, only a status field counts

_FAILURE = frozenset(b"error exception failed failure".split())
_NO_CAUSE = re.compile(rb"\b(?:(?:unknown|unexpected|unhandled) (?:error|exception)|something went wrong)\b")
_ABOUT_A_CALL = frozenset(
    b"""tool function call calling execute executing execution invoke invoking invocation run running
    occurred raised a an the this in of to with while when during has sorry please try again""".split()
)
_LONGEST_BARE_FAILURE = 256  # characters

_OPENING_BYTES = 128  # failures are stated in the first words
_LONGEST_NOTICE = 100  # words; a longer text that mentions an error is a document
_HEADLINE_WORDS = 3  # a long text still fails if the error is within this many words
_SHORTEST_CONTENT = 8
_LONGEST_RECEIPT = 100  # bytes, for a success message recognised only by its past tense


def says_to_wait(text: bytes) -> bool:
    """Whether a folded result says that work is still under way."""
    if _WAITING_STATUS.search(text):
        return True
    return (
        len(text) <= _LONGEST_STATUS
        and bool(_WAITING.search(text))
        and _tone_of_opening(text[:_OPENING_BYTES]) is not Tone.FAILED
    )


def tone_of(text: bytes, words: list[bytes], failed: bool) -> Tone:
    """`text` is folded, and `words` are its atoms."""
    if not failed and (warning := _WARNING.search(text, 0, _OPENING_BYTES)):
        # A warning is not a failure. Classify the other lines.
        text = text[: warning.start()] + _WARNING.sub(b"", text[warning.start() :])
        words = without_marks(text[:1024]).split()
    if len(words) > _LONGEST_NOTICE and not failed:
        return (
            Tone.FAILED
            if _tone_of_opening(b" ".join(words[:_HEADLINE_WORDS])[:_OPENING_BYTES]) is Tone.FAILED
            else _kind_of_answer(text)
        )
    news = _tone_of_opening(text[:_OPENING_BYTES])
    if failed:
        if not words:
            return Tone.EMPTY  # some searches report "no match" as an error with no text
        return Tone.MISSING if news in (Tone.EMPTY, Tone.MISSING) else Tone.FAILED
    if news is not None and news is not Tone.RECEIPT:
        return Tone.RECEIPT if _ends_well(text) else news
    if _SEVERAL_RECORDS.search(text) or (news is None and _holds_content(text)):
        return Tone.CONTENT
    if news is not None or not words or not _SUCCESS.isdisjoint(words):
        return Tone.RECEIPT
    return Tone.BRIEF if len(words) < _SHORTEST_CONTENT else _kind_of_answer(text)


def _ends_well(text: bytes) -> bool:
    """Whether a last line declares success, whatever was logged on the way."""
    before, _, last = text.rstrip().rpartition(b"\n")
    if not before or len(last) > _LONGEST_RECEIPT or _TRIUMPH.isdisjoint(without_marks(last).split()):
        return False
    return _tone_of_opening(last) in (None, Tone.RECEIPT)


def _holds_content(text: bytes) -> bool:
    """Whether the text has a list that holds more than success messages."""
    found = _LIST.search(text)
    return found is not None and not _SUCCESS.issuperset(without_marks(text[found.end() :]).split())


def _kind_of_answer(text: bytes) -> Tone:
    """An object of flags and numbers is brief at any length, since different inputs often produce the same one."""
    is_verdict = text.startswith(b"{") and not _PHRASE.search(text) and not _LIST.search(text)
    return Tone.BRIEF if is_verdict else Tone.CONTENT


@lru_cache(maxsize=1024)
def _tone_of_opening(opening: bytes) -> Tone | None:
    if _EMPTY_LIST.match(opening):
        return Tone.EMPTY
    text = b" %s " % b" ".join(without_marks(_EMPTY_VALUE.sub(b"", opening)).split())
    words = text.decode(errors="ignore")
    words, reassurances = _NO_PROBLEM.pattern_for(words).subn(" ", words)
    for tone, phrases in ((Tone.MISSING, _MISSING), (Tone.EMPTY, _EMPTY), (Tone.FAILED, _FAILED)):
        if phrases.pattern_for(words).search(words):
            return tone
    if len(opening) <= _LONGEST_RECEIPT and (reassurances or _DONE.pattern_for(words).search(words)):
        return Tone.RECEIPT
    return None


def hides_cause(error: str, tool: str) -> bool:
    """Whether an error says nothing beyond the tool's name and that it failed."""
    if len(error) > _LONGEST_BARE_FAILURE:
        return False
    text = _NO_CAUSE.sub(b"error", without_marks(fold(error.encode())))
    words, name = set(text.split()), without_marks(fold(tool.encode())).split()
    return not _FAILURE.isdisjoint(words) and not words.difference(_FAILURE, _ABOUT_A_CALL, name)

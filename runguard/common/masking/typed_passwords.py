"""Passwords with no shape of their own, known by the sentence, form or command that they are typed into."""

import re
from collections.abc import Iterator

from runguard.common.masking import secret_values as values
from runguard.common.masking.shapes import is_term
from runguard.common.masking.spans import Span, hide

_Q = r"""\\*+["']"""
_SECRET = r"pass(?:word|wd|phrase|code)|pwd|(?<![a-z])(?:pin|cv[vc]|otp)(?![a-z])"
# Most texts have none of these, and need no pattern.
_HINTS = (
    *("passw", "phrase", "passcode", "login", "log in", "sign in", "credentials", "secret"),
    *("mysql", "sshpass", "redis-cli", "curl", "identified by", "sudo -"),
)
_SHORT_HINTS = {
    word: re.compile(rf"{word}(?<![a-z]...)(?![a-z])") for word in ("pwd", "pin", "cvv", "cvc", "otp")
}
_CUE = re.compile(r"pass(?:word|wd|phrase|code)|(?:log ?in|sign in)(?![/_])|credentials|secret")
_REACH = 60
_WORD_WITH_DIGITS = re.compile(
    r"""(?<![^\s"'\[(:=/])(?<! as )(?!user)(?=[a-z@$!]{3,32}+\d)[a-z\d@$!#%^&*]{6,64}+(?![^\s"'\\\]),;.]|\.\w)"""
)
_STATES = (
    r"\w+(?:ed|ing|ly|ble)|(?:in)?(?:correct|valid|secure)|wrong|empty|blank|weak|strong|set|reset|null|none|true|false"
    r"|not|ok|optional|short|long|unknown|hidden|right|fine|safe|known|sent|bad|good|here|there|below|above|it"
)
_SAME_COMMAND = r"(?:\\+(?:\r?\n|\\n)|(?!\\n)[^\n;&|]){0,200}?"
# Each ends where a secret begins.
_LEAD = re.compile(
    rf"""(?:{_SECRET})(?:[ ]for[ ][\w@.-]{{1,64}})?[ ](?:is|was|to(?=[ ]{_Q}|[ ]\S{{0,40}}\d)):?[ ]
            (?={_Q}|\S{{0,40}}\d|(?!(?:{_STATES})\b)[\w-]{{4,64}}+(?:[.,;](?!\w)|{_Q}|$))
      | (?:pin|cv[vc]|otp|passcode)(?<![a-z]...)[ ](?=\d{{3,8}}\b)
      | identified[ ]by[ ](?={_Q})
      | (?:fill|type|send_?keys)\([^\n,]{{0,60}}?(?:{_SECRET})[^\n,]{{0,40}}+,[ ]?(?={_Q})
      | (?:{_SECRET})[^\n,(]{{0,20}}?\)\.(?:fill|type|send_?keys)\(
      | (?:echo|printf)[ ](?=[^\s|]{{1,200}}+[ ]?\|{_SAME_COMMAND}(?:-stdin|sudo[ ]-s|passwd))
      | mysql{_SAME_COMMAND}[ ]-p(?=\S) | sshpass[ ]-p[ ]?
      | login{_SAME_COMMAND}[ ]-p[ ] | redis-cli{_SAME_COMMAND}[ ]-a[ ]
    """,
    re.VERBOSE,
)
_PHRASE = re.compile(r"(?:passphrase|(?:seed|recovery) phrase) is:? ([a-z]++(?: [a-z]++){2,23})")
_USER_OPTION = re.compile(
    rf"""(?<![\w-])(?:-[a-z]{{0,6}}u|--(?:proxy-)?user|-b)(?:{_Q}, ?|[ =]*+)"""
    rf"""(?=(?:{_Q})?[^\s:="'+]{{0,128}}+[:=](?!//))"""
)
# A browser tool's arguments: one field names the box, and another holds what is typed into it.
_OBJECT = re.compile(r"\{[^{}]*+")
_SECRET_BOX = re.compile(
    rf"(?:selector|element|field|label|name|id|locator|target|placeholder|xpath|css|type|description){_Q}: ?{_Q}"
    rf"[^,]{{0,60}}?(?:{_SECRET})"
)
_TYPED_FIELD = re.compile(rf"{_Q}(?:text|value|input|keys|content){_Q}: ?")


def mask_typed(text: str) -> str:
    lowered = values.in_lower_case(text)
    if not _has_hint(lowered):
        return text
    spans = [*_after(_LEAD, text, lowered), *_near_a_cue(lowered), *_in_forms(text, lowered)]
    spans += [(*found.span(1), "") for found in _PHRASE.finditer(lowered)]
    if (start := lowered.find("curl")) >= 0:
        spans += _after(_USER_OPTION, text, lowered, start)
    return hide(text, sorted(spans, key=lambda span: (span[0], -span[1])))


def _has_hint(lowered: str) -> bool:
    for hint in _HINTS:
        if hint in lowered:
            return True
    return any(word in lowered and _SHORT_HINTS[word].search(lowered) for word in _SHORT_HINTS)


def _after(lead: re.Pattern[str], text: str, lowered: str, at: int = 0) -> Iterator[Span]:
    while found := lead.search(lowered, at):
        at = found.end()
        if span := values.value_at(text, at, values.WORD):
            yield span
            at = max(at, span[1])


def _near_a_cue(lowered: str) -> Iterator[Span]:
    """As in "log in with hunter2"."""
    for cue in _CUE.finditer(lowered):
        for word in _WORD_WITH_DIGITS.finditer(lowered, cue.end(), cue.end() + _REACH + 64):
            if word.start() < cue.end() + _REACH and not is_term(word[0]):
                yield *word.span(), ""


def _in_forms(text: str, lowered: str) -> Iterator[Span]:
    for form in _OBJECT.finditer(lowered):
        if _SECRET_BOX.search(form[0]):
            for field in _TYPED_FIELD.finditer(form[0]):
                at = form.start() + field.end()
                if values.QUOTE.match(text, at) and (span := values.value_at(text, at, values.JSON_ITEM)):
                    yield span
                    break

"""Passwords with no shape of their own, known by the sentence, call or command that they are typed into."""

import re
from collections.abc import Iterator

from runguard.common.masking import secret_values as values
from runguard.common.masking.named_values import PASSWORD, PASSWORD_BOX
from runguard.common.masking.spans import Span, hide

_Q = r"""(?<!\\)\\*+["']"""
_CUE = rf"{PASSWORD_BOX}|(?:log ?in|sign in)(?![/_])|cred(?:ential)?s|secret|api.?key"
TYPED_CUE = (
    rf"{PASSWORD}|passe?\b|pwd|pin\b(?<![a-z]...)|cv[vc]|otp\b|phrase|cred(?:ential)?s|secret|api.?key|login|mysql"
    r"|log$(?<![a-su-z]...)|sign$(?<![a-su-z]....)|api$|identified|one.time|verification|security|2fa|auth=?\(|sudo|-stdin"
    r"|-(?<![\w-]-)(?:[pPabw]$|[a-z]{0,6}[uU](?:$|.*[:%])|-user|-proxy)"
)
_STATES = (
    r"\w+(?:ed|ing|ly|ble)|(?:in)?(?:correct|valid|secure)|wrong|empty|blank|weak|strong|reset|null|none|true|false"
    r"|optional|short|long|unknown|hidden|right|fine|safe|known|sent|good|here|there|below|above|falsch"
)
_IN_COMMAND = r"(?:\\+(?:\r?\n|\\n)|(?!\\n)[^\n;&|]){0,200}?"
# Each ends where a secret begins.
_LEAD = re.compile(
    rf"""# A sentence that says what it is.
        (?:{PASSWORD_BOX}|api.?key|(?:one.time|verification|security|2fa)[ ]code)(?:[ ]for[ ][\w@.-]{{1,64}})?
        (?:[ ](?:is|was|ist|lautet|es|est|è|é|to(?=[ ]{_Q}|[ ]\S{{0,40}}\d)):?[ ]|[是为は：][ ]?)
        (?={_Q}|\S{{0,40}}\d|(?!(?:{_STATES})\b)[\w-]{{4,64}}+(?:[.,;](?!\w)|{_Q}|$))
      | (?:pin|cv[vc]|otp|passcode)(?<![a-z]...)[ ](?=\d{{3,8}}\b)
      | identified[ ]by[ ](?={_Q}) | machine[ ]\S{{1,253}}+\s++login[ ]\S{{1,64}}+\s++password[ ]
        # The argument after a password box, or after a login's user.
      | (?:(?:fill|type|send_?keys)\([^\n,]{{0,60}}?(?:{PASSWORD_BOX})|login\(|auth(?:=?\())[^\n,]{{0,40}}+,[ ]?(?={_Q})
      | (?:{PASSWORD_BOX})[^\n,(]{{0,20}}?\)\.(?:fill|type|send_?keys)\(
        # In a command that logs in somewhere: what is piped in, and an option that holds no port or path.
      | (?:echo|printf)[ ](?=[^\s|]{{1,200}}+[ ]?\|{_IN_COMMAND}(?:-stdin|sudo[ ]-s|passwd))
      | (?:login|pass|sql|redis|[ ]-[uh][ ]\w){_IN_COMMAND}
        [ ]-(?:p[ ](?!\d{{2,5}}(?::[\d:]++)?(?![^\s"'\\]))|[aw][ ](?!\d\d?\b))(?![-/.~\s])
      | (?:mysql|sshpass){_IN_COMMAND}[ ]-p(?=\S) | sshpass[ ]-p[ ]
        # An option that gives a user with a password.
      | (?<![\w-])(?:-[a-z]{{0,6}}u|--(?:proxy-)?user(?![\w-]))(?:{_Q},[ ]?|[ =]*+)
        (?=(?:{_Q})?(?!\d++:\d++\b(?!\S))[^\s:="'+$]{{0,128}}+[:%](?!//))
      | curl{_IN_COMMAND}[ ]-b[ ](?=\S{{1,128}}=)
    """,
    re.VERBOSE,
)
# As in "log in with hunter2": soon after a cue, a word with a digit is enough.
_NEAR_CUE = re.compile(
    rf"""(?:{_CUE})(?=.{{0,60}}?(?<![^\s"'\[(:=/])(?<! as )(?!user|oauth|sha\d|base\d|utf|python|http)"""
    r"""((?=[a-z@$!]{3,32}+\d)[a-z\d@$!#%^&*]{6,64}+)(?![^\s"'\\\]),;.]|\.\w))"""
)
_PHRASE = re.compile(r"(?:passphrase|(?:seed|recovery) phrase) is:? ([a-z]++(?: [a-z]++){2,23})")


def mask_typed(text: str) -> str:
    lowered = values.in_lower_case(text)
    spans = [*_after_leads(text, lowered)]
    spans += [(*found.span(1), "") for rule in (_NEAR_CUE, _PHRASE) for found in rule.finditer(lowered)]
    return hide(text, sorted(spans, key=lambda span: (span[0], -span[1])))


def _after_leads(text: str, lowered: str) -> Iterator[Span]:
    at = 0
    while found := _LEAD.search(lowered, at):
        at = found.end()
        if span := values.value_at(text, at, values.WORD):
            yield span
            at = max(at, span[1])

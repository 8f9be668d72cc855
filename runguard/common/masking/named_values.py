"""Values that are secret by their name, in JSON, YAML, XML, headers, URLs, shell commands and code."""

import re
from collections.abc import Iterator

from runguard.common.masking import secret_values as values
from runguard.common.masking.secret_values import LINE_BREAK, NO_SECRET, QUOTE, value_at
from runguard.common.masking.spans import Span, hide

_LOOK_BACK = 160
_LONGEST_ELEMENT = 400

# Names are sought in lower case, by their endings. Each starts with a literal, which keeps the search quick.
PASSWORD = (
    r"pass(?:w(?:or)?ds?|wort|phrase|code)|kennwort|contraseña|senha|mot.de.passe|wachtwoord|hasło|пароль"
    r"|密码|密碼|パスワード|비밀번호"
)
_NAME = (
    rf"{PASSWORD}|pass|pwd?|secrets?|tokens?|cred(?:entials?|s)|auth(?:orization|entication)?|"
    r"cookies?|signature|keys?|jwt|cv[vc]|otp|mnemonic|seed.phrase|recovery.phrase|pin"
)
_Q = r"""\\*+["']"""
_GAP = rf"(?:\s|{LINE_BREAK}|(?!)){{0,80}}+"
_SUFFIX = r"value|hash|base|confirm(?:ation)?|again|header|str(?:ing)?|data|plain(?:text)?|pem|\d{1,3}"
NAME_HINT = rf"{_NAME}|passe|phrase|bearer|sig|sess(?:ion)?id|hooks?"
NAME_CUE = rf"(?:{NAME_HINT})(?:{_SUFFIX})?(?![a-z])|passw|pwd"
_NAMED = re.compile(
    rf"""({_NAME})(?:[_-]?(?:{_SUFFIX}))?(?P<quote>{_Q})?(?:
        (?P<record>,?{_GAP}(?:{_Q})?value(?:{_Q})?[ ]?[:=][ ]*+)
      | \]?[ \t]{{0,40}}+(?P<sign>===?|=>|:=|=|:(?!:))[ \t]*+
      | (?(quote)(?P<pair>,{_GAP})(?=b?{_Q})|(?:(?P<flag>[ \t]++)(?!-)|(?P<tag>>)))
    )""",
    re.VERBOSE,
)
_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyz0123456789_-."
# Some names are also ordinary words, or end them. Those count only after these.
_QUALIFIERS = {
    r"keys?": r"(?:api|access|private|secret|routing|account|runguard|subscription|encryption|signing|master|license"
    r"|admin|auth|client|app|ssh|application|functions)[ _-]?",
    r"tokens": r"(?:access|refresh|api|auth|bearer)[_-]?",
    r"pass|pw|auth|creds|jwt|otp|pin": r"^|[\W\d_]|\\[nt]|db|pg|user|admin|root|smtp|ssh|key|store|basic|card",
}
_QUALIFIED = [(re.compile(name), re.compile(rf"(?:{before})\Z")) for name, before in _QUALIFIERS.items()]
# Or as in STRIPE_KEY=, dbPass and a map of tokens that are not counts.
_SURE_NAME = re.compile(
    r"(?<=_)KEY\w*+\W{0,3}=|(?<=[a-z])[PACJO]"
    rf"""|(?i:tokens){_Q}: ?\{{{_Q}[\w.-]{{1,64}}+{_Q}: ?{_Q}(?!\d++{_Q})"""
)
# A test's report, a scope such as auth:login, a comparison, or a prompt that ends its string.
_NO_VALUE = re.compile(
    r"(?<!_)PASS: *+(?i:\S{0,80}?test|[^\s\\]{1,120}+ (?![\w-]++:)\S)|(?i:auth|secrets|cookies|jwt):[^\W\d_]"
    rf"|\w++ *+===? ++(?!{_Q})|\w++ ?[:=] *+{_Q}[}}\]]*+(?:,\s?{_Q}|$)"
)
_HEADERS = frozenset({"authorization", "authentication", "cookie", "cookies"})
_BEFORE_QUOTED = frozenset({"password", "passwd", "authorization"})  # as in SQL's PASSWORD 'x'
_STARTS_LINE = re.compile(r"""(?:^|\n|\\n|["'])(?:\d+[:\t])?([ \t]*+(?:[-<>] )?)$""")
_BLANK = re.compile(_GAP)
_YAML_KEY = re.compile(r"[\w-]{1,64}:\s")
# A header, a variable or a browser's form as an object: one field says what it is, and another holds it.
_OBJECT = re.compile(r"\{[^{}]*+")
_LABEL = re.compile(
    rf"(?:selector|element|field|label|name|key|id|locator|target|placeholder|xpath|css|type|description){_Q}: ?{_Q}"
    r"(?=([^,]{0,80}))([\w.-]{0,64}+)",
    re.I,
)
_HELD = re.compile(rf"""["'](?:text|value|input|keys|content){_Q}: ?(?={_Q}|\d)""", re.I)
PASSWORD_BOX = rf"{PASSWORD}|pwd|(?<![a-z])(?:pass|pin|cv[vc]|otp)(?![a-z])"
_NAMES_A_BOX = re.compile(PASSWORD_BOX, re.I)
# Names that are secret only in these places.
_IN_PLACE = re.compile(
    r"(?:[?&](?:key|sig)=|sess(?:ion)?id=|\bbearer (?=[\w.~+/=-]{8})|hooks\.slack\.com/\w++/|hooks?/(?=[0-9a-f]{8}-))"
    r"""([^\s&"'\\]++)"""
)


def mask_named(text: str) -> str:
    text = hide(text, [(*found.span(1), "") for found in _IN_PLACE.finditer(values.in_lower_case(text))])
    text = hide(text, _named_values(text))
    return hide(text, _in_objects(text))


def _named_values(text: str) -> Iterator[Span]:
    """The search resumes after each secret, so no text is scanned twice."""
    lowered, at = values.in_lower_case(text), 0
    while match := _NAMED.search(lowered, at):
        at = match.end()
        if span := _named_value(text, match):
            at = span[1]
            yield span


def _in_objects(text: str) -> Iterator[Span]:
    at = 0
    for found in _OBJECT.finditer(text):
        labels = _LABEL.findall(found[0]) if _HELD.search(found[0]) else ()
        if any(_NAMES_A_BOX.search(label) or is_secret_name(name) for label, name in labels):
            for held in _HELD.finditer(text, *found.span()):
                if held.end() >= at and (span := value_at(text, held.end(), values.JSON_ITEM)):
                    at = span[1]
                    yield span


def is_secret_name(name: str) -> bool:
    return mask_named(probe := f'"{name}":0') != probe


def _ends_secret_name(text: str, match: re.Match[str], before: str) -> bool:
    is_word = any(name.fullmatch(match[1]) and not needed.search(before[-16:]) for name, needed in _QUALIFIED)
    return not is_word or bool(_SURE_NAME.match(text, match.start()))


def _named_value(text: str, match: re.Match[str]) -> Span | None:
    at = match.end()
    before = match.string[max(match.start() - _LOOK_BACK, 0) : match.start()]
    quote = QUOTE.match(text, at) if match["flag"] and match[1] in _BEFORE_QUOTED else None
    if quote and not values.closes_string(text, quote):
        return value_at(text, at, values.WORD)
    if match["flag"] and "--" not in before[-40:]:
        return None  # the usual case: a word in a sentence
    if not _ends_secret_name(text, match, before):
        return None
    lead = before.rstrip(_NAME_CHARACTERS)  # what precedes the whole name
    if lead.endswith("\\") and before.startswith("n", len(lead)):
        lead += "n"
    is_option = before.startswith("--", len(lead))
    if match["flag"]:
        return value_at(text, at, values.WORD) if is_option else None
    if match["tag"]:
        is_closed = f"{match[1]}>" in match.string[at : at + _LONGEST_ELEMENT]
        is_element = lead.endswith(("<", ":")) and (
            is_closed or text[at : at + 1].isalnum()
        )  # not "send <token> too"
        end = text.find("</", at) if is_element else at
        return (at, len(text) if end < 0 else end, "")
    if match["pair"]:
        opens_pair = lead[:-1].rstrip("\\b").rstrip().endswith(("[", "("))
        is_header = match[1] in _HEADERS or before.startswith("x-", len(lead))
        span = value_at(text, at, values.WORD) if opens_pair or is_option or is_header else None
        is_longer_list = span and not (is_option or is_header) and text.startswith(",", span[1])
        return None if is_longer_list else span
    if match["record"]:
        return value_at(text, at, values.JSON_ITEM if match["quote"] else values.LINE)
    if match["quote"]:
        stop = values.WORD if match["sign"] == "=" else values.JSON_ITEM
        return value_at(text, _skip_blank(text, at), stop, match["quote"])
    return _after_bare_name(text, match, lead)


def _after_bare_name(text: str, match: re.Match[str], lead: str) -> Span | None:
    name, sign, at = match[1], match["sign"], match.end()
    is_spaced = text[at - 1] in " \t"
    quote = QUOTE.match(text, at)
    if _NO_VALUE.match(text, match.start()):
        return None
    if sign == "=" and lead.endswith(("?", "&", "#", "&amp;")) and not lead.endswith("&&"):
        return value_at(text, at, values.PARAMETER)
    line = _STARTS_LINE.search(lead) if is_spaced or sign == ":" else None
    if line and sign == ":" and not quote and not text.startswith(("{", "["), at):
        end = values.end_of_block(text, at, len(line[1]))
        if end > at:
            return None if end - at < 10 and NO_SECRET.match(text, at) else (at, end, "")
    if sign == ":":
        at = _skip_blank(text, at)
        if at > match.end() and _YAML_KEY.match(text, at):
            return None
    if line or name in _HEADERS:
        return value_at(text, at, values.LINE)
    is_in_flow = sign == ":" and lead.rstrip().endswith(("{", ","))
    return value_at(text, at, values.FLOW_ITEM if is_in_flow else values.WORD)


def _skip_blank(text: str, at: int) -> int:
    blank = _BLANK.match(text, at)
    return blank.end() if blank else at

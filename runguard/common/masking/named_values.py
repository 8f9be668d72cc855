"""Values that are secret by their name, in JSON, YAML, XML, headers, URLs, shell commands and code."""

import re
from collections.abc import Callable, Iterator

from runguard.common.masking import secret_values as values
from runguard.common.masking.secret_values import LINE_BREAK, NO_SECRET, QUOTE, value_at
from runguard.common.masking.spans import Span, hide

_LOOK_BACK = 160
_LONGEST_ELEMENT = 400

# Names are sought in lower case, by their endings. Each starts with a literal, which keeps the search quick.
_KINDS_OF_KEY = (
    *("api", "access", "private", "secret", "routing", "account", "runguard", "subscription"),
    *("encryption", "signing", "master", "license", "admin", "auth", "client", "app", "ssh"),
    *("application", "functions"),
)
_NAME = (
    r"pass(?:w(?:or)?ds?|phrase|code)?|pwd?|secrets?|tokens?|cred(?:entials?|s)|auth(?:orization|entication)?|"
    r"cookies?|signature|keys?|jwt|cv[vc]|otp|mnemonic|(?:seed|recovery).phrase|pin"
)
_NAME_HINTS = (
    *("pass", "pw", "secret", "token", "cred", "auth", "cookie", "signature", "key", "jwt"),
    *("cv", "otp", "mnemonic", "phrase", "pin"),
)
_Q = r"""\\*+["']"""
_GAP = rf"(?:\s|{LINE_BREAK}|(?!)){{0,80}}+"
_SUFFIX = r"value|hash|base|confirm(?:ation)?|again|header|str(?:ing)?|data|plain(?:text)?|pem|\d{1,3}"
_OTHER_FIELD = rf",{_GAP}{_Q}(?!value)\w{{1,32}}+{_Q}:[ ]?(?:{_Q}[\w-]{{0,32}}+{_Q}|true|false)"
_NAMED = re.compile(
    rf"""({_NAME})(?:[_-]?(?:{_SUFFIX}))?(?P<quote>{_Q})?(?:
        (?P<record>(?:{_OTHER_FIELD}){{0,2}},?{_GAP}(?:{_Q})?value(?:{_Q})?[ ]?[:=][ ]*+)
      | \]?[ \t]{{0,40}}+(?P<sign>===?|=>|:=|=|:(?!:))[ \t]*+
      | (?(quote)(?P<pair>,{_GAP})(?=b?{_Q})|(?:(?P<flag>[ \t]++)(?!-)|(?P<tag>>)))
    )""",
    re.VERBOSE,
)
_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyz0123456789_-."
_SHORT_NAMES = frozenset(
    {"pass", "pw", "auth", "creds", "jwt", "otp", "pin"}
)  # these also end ordinary words
_BEFORE_SHORT_NAME = ("db", "pg", "user", "admin", "root", "smtp", "ssh", "key", "store", "basic", "card")
_KINDS_OF_TOKENS = ("access", "refresh", "api", "auth", "bearer")  # other tokens are counted
_HEADERS = frozenset({"authorization", "authentication", "cookie", "cookies"})
_BEFORE_QUOTED = frozenset({"password", "passwd", "authorization"})  # as in SQL's PASSWORD 'x'
_SCOPES = frozenset({"auth", "secrets", "cookies", "jwt"})  # as in auth:login
_STARTS_LINE = re.compile(r"""(?:^|\n|\\n|["'])(?:\d+[:\t])?([ \t]*+(?:[-<>] )?)$""")
_BLANK = re.compile(_GAP)
_TEST_REPORT = re.compile(r"\S{0,80}?test|[^\s\\]{1,120}+ (?![\w-]++:)\S", re.I)
_ENDS_STRING = re.compile(r"[}\]]*+(?:,\s?\\*+[\"']|$)")
_MAP_OF_TEXTS = re.compile(rf"\{{{_Q}[\w.-]{{1,64}}+{_Q}: ?{_Q}(?!\d++{_Q})")
_YAML_KEY = re.compile(r"[\w-]{1,64}:\s")
_VALUE_BEFORE_NAME = re.compile(
    rf"""(value{_Q}: ?)(?=({_Q})(?:(?!\2).|(?!)){{1,400}}+\2, ?\2(?:name|key)\2: ?\2([\w-]{{1,64}})\2)"""
)
# Names that are secret only in these places.
_IN_PLACE = re.compile(
    r"""(?:[?&](?:key|sig)=|sess(?:ion)?id=|\bbearer (?=[\w.~+/=-]{8})|hooks\.slack\.com/\w++/)([^\s&"'\\]++)"""
)


def mask_named(text: str) -> str:
    lowered = values.in_lower_case(text)
    if (
        "bearer " in lowered
        or "hooks." in lowered
        or ("=" in text and ("key=" in lowered or "sig=" in lowered or "id=" in lowered))
    ):
        text = hide(text, [(*found.span(1), "") for found in _IN_PLACE.finditer(lowered)])
        lowered = values.in_lower_case(text)
    if ":" in text or "=" in text or " -" in text or _may_hold_pairs(text) or _has_quoted_word(text):
        for hint in _NAME_HINTS:
            if hint in lowered:
                text = hide(text, _each(text, _NAMED, lowered, _named_value))
                if "value" in lowered:
                    text = hide(text, _each(text, _VALUE_BEFORE_NAME, text, _value_before_name))
                break
    return text


def _may_hold_pairs(text: str) -> bool:
    return ("[" in text or "(" in text or "<" in text or text[:1] == "-") and (
        '",' in text or "'," in text or "</" in text or "--" in text
    )


def _has_quoted_word(text: str) -> bool:
    return " '" in text or ' "' in text


def _each(
    text: str, pattern: re.Pattern[str], searched: str, find: Callable[[str, re.Match[str]], Span | None]
) -> Iterator[Span]:
    """The search resumes after each secret that `find` locates, so no text is scanned twice."""
    at = 0
    while match := pattern.search(searched, at):
        at = match.end()
        if span := find(text, match):
            at = span[1]
            yield span


def _value_before_name(text: str, match: re.Match[str]) -> Span | None:
    return value_at(text, match.end(), values.WORD) if is_secret_name(match[3]) else None


def is_secret_name(name: str) -> bool:
    return mask_named(probe := f'"{name}":0') != probe


def _ends_secret_name(text: str, match: re.Match[str], before: str) -> bool:
    ending, start = match[1], match.start()
    if ending in ("key", "keys"):
        is_variable = text.endswith("_KEY", 0, match.end(1)) and match["sign"] == "="
        return is_variable or before[: -1 if before.endswith(("_", "-", " ")) else None].endswith(
            _KINDS_OF_KEY
        )
    if ending == "tokens":
        return before.rstrip("_-").endswith(_KINDS_OF_TOKENS) or bool(_MAP_OF_TEXTS.match(text, match.end()))
    if ending in _SHORT_NAMES and before[-1:].isalpha():
        is_camel_case = text[start].isupper() and text[start - 1].islower()
        return is_camel_case or before.endswith(("\\n", "\\t", *_BEFORE_SHORT_NAME))
    return True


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
        end = text.find("</", at)
        return (at, len(text) if end < 0 else end, "") if _opens_element(text, lead, match) else None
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


def _opens_element(text: str, lead: str, match: re.Match[str]) -> bool:
    """Not a placeholder, as in "send <token> with it"."""
    at = match.end()
    is_closed = f"{match[1]}>" in match.string[at : at + _LONGEST_ELEMENT]
    return lead.endswith(("<", ":")) and (is_closed or text[at : at + 1].isalnum())


def _after_bare_name(text: str, match: re.Match[str], lead: str) -> Span | None:
    name, sign, at = match[1], match["sign"], match.end()
    is_spaced = text[at - 1] in " \t"
    quote = QUOTE.match(text, at)
    if quote and _ENDS_STRING.match(text, quote.end()):
        return None  # "Enter your password:"
    if sign.startswith("==") and is_spaced and not quote:
        return None
    if sign == ":" and not is_spaced and name in _SCOPES and text[at : at + 1].isalpha():
        return None
    if (
        text.startswith("PASS:", match.start())
        and not text.endswith("_", 0, match.start())
        and _TEST_REPORT.match(text, at)
    ):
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

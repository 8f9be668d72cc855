"""Short previews of arguments and results, with secrets masked."""

import re
from collections.abc import Callable
from typing import Any

from runguard.common.masking import secret_values as values
from runguard.common.masking.secret_values import LINE_BREAK, QUOTE
from runguard.common.masking.url_passwords import find_credentials

PREVIEW_CHARACTERS = 300
MASK = "[masked]"
# Masking sees past the cut, so that a secret which straddles it is still recognised.
_MASKED_CHARACTERS = PREVIEW_CHARACTERS + 100
_REST_OF_WORD = re.compile(r'[^\s"]{0,4096}')
_LOOK_BACK = 160

# Names are sought in lower case, by their endings. Each starts with a literal, which keeps the search quick.
_KINDS_OF_KEY = (
    *("api", "access", "private", "secret", "routing", "account", "runguard", "subscription"),
    *("encryption", "signing", "master", "license", "admin", "auth", "client", "app", "ssh"),
    *("application", "functions"),
)
_NAME = (
    r"pass(?:w(?:or)?ds?|phrase|code)?|pwd?|secrets?|tokens?|cred(?:entials?|s)|auth(?:orization|entication)?|"
    r"cookies?|signature|keys?|jwt"
)
_NAME_HINTS = ("pass", "pw", "secret", "token", "cred", "auth", "cookie", "signature", "key", "jwt")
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
_SHORT_NAMES = frozenset({"pass", "pw", "auth", "creds", "jwt"})  # these also end ordinary words
_BEFORE_SHORT_NAME = ("db", "pg", "user", "admin", "root", "smtp", "ssh", "key", "store", "basic")
_KINDS_OF_TOKENS = ("access", "refresh", "api", "auth", "bearer")  # other tokens are counted
_HEADERS = frozenset({"authorization", "authentication", "cookie", "cookies"})
_BEFORE_QUOTED = frozenset({"password", "passwd", "authorization"})  # as in SQL's PASSWORD 'x'
_SCOPES = frozenset({"auth", "secrets", "cookies", "jwt"})  # as in auth:login
_STARTS_LINE = re.compile(r"""(?:^|\n|\\n|["'])(?:\d+[:\t])?([ \t]*+(?:[-<>] )?)$""")
_BLANK = re.compile(_GAP)
_NO_SECRET = re.compile(r"(?:true|false|null|none|undefined)(?=[,}\])]*+(?:\s|\\*[\"']|\\n|$))", re.I)
_TEST_REPORT = re.compile(r"\S{0,80}?test|[^\s\\]{1,120}+ (?![\w-]++:)\S", re.I)
_PREFIXED = re.compile(r"[bruf]{1,2}(?=\\*+[\"'])|[A-Za-z_][\w.]{0,40}+(?=\()")
_ENDS_STRING = re.compile(r"[}\]]*+(?:,\s?\\*+[\"']|$)")
_SCHEME = re.compile(r"(?:bearer|basic|token|(?:api-?)?key|digest|negotiate|ntlm|oauth|jwt|ssws|bot) ", re.I)
_YAML_KEY = re.compile(r"[\w-]{1,64}:\s")
_VALUE_BEFORE_NAME = re.compile(
    rf"""(value{_Q}: ?)(?=({_Q})(?:(?!\2).|(?!)){{1,400}}+\2, ?\2(?:name|key)\2: ?\2([\w-]{{1,64}})\2)"""
)
# Up to the next command. A backslash before a line's end continues this one.
_SAME_COMMAND = r"(?:\\+(?:\r?\n|\\n)|(?!\\n)[^\n;&|]){0,400}?"
_COMMAND_OPTIONS = {
    "curl": re.compile(
        rf"""(?<![\w-])(?:-[a-zA-Z]{{0,6}}[uU]|--(?:proxy-)?user|-b)(?:{_Q}, ?|[ =]*+)"""
        rf"""(?=(?:{_Q})?[^\s:="'+]{{0,128}}+[:=](?!//))"""
    ),
    "mysql": re.compile(r" -p(?=\S)"),
    "redis-cli": re.compile(rf"redis-cli{_SAME_COMMAND} -a "),
    "docker login": re.compile(rf"docker login{_SAME_COMMAND} -p "),
    "sshpass": re.compile(r"sshpass -p ?"),
}
_URL = re.compile(r":(?://|\\++/\\++/)")


def _after(separator: str, prefixes: str) -> str:
    """The separator that follows a well-known key prefix at the start of a word or an escaped line."""
    starts = [rf"(?<={edge}{prefix}{separator})" for prefix in prefixes.split() for edge in (r"\b", r"\\n")]
    return rf"({separator})(?=[\w+/=-]{{10}})(?:{'|'.join(starts)})"


# A pattern is tried only if a hint of it is in the text, so most texts need none. Its first group is kept.
_PATTERN_BY_HINT = {
    "Y": r"(-----BEGIN [A-Z ]{0,40}PRIVATE KEY(?: BLOCK)?-----)[\s\S]*",
    "earer ": r"(\b[Bb]earer )[\w.~+/=-]{8,}",
    "=": r"(=)(?:(?<=[?&]key=|[?&]sig=)|(?<=sessionid=|SESSIONID=|PHPSESSID=))[^\s&\"'\\]+",
    "/": r"(hooks\.slack\.com/\w+/)[\w/]+",
    "/api/webhooks/": r"(/api/webhooks/\d++/)[\w-]+",  # Discord's
    "/bot": r"(/bot\d++:)[\w-]+",  # Telegram's
    **dict.fromkeys(("IDENTIFIED ", "identified "), r"""(?i)(identified by \\*+["'])[^"'\\]+"""),
    "_": _after("_", "rg rga gh[pousr] github_pat [sr]k_live [sr]k_test whsec hf gsk npm") + r"[\w+/=-]{16,}",
    "-": _after("-", "sk xox[a-z] glpat") + r"[\w-]{10,}",
    "I": r"(A)(?:[KS]IA[0-9A-Z]{16}|Iza[\w-]{30,})",
    "J": r"(eyJ)[\w-]{8,256}+[\w.-]{9,}",
}
_RULES = [(hint, re.compile(pattern)) for hint, pattern in _PATTERN_BY_HINT.items()]

_Span = tuple[int, int, str]  # a secret's start and end, and the quote to put around its mask


def preview(text: str) -> str:
    seen = text[:_MASKED_CHARACTERS]
    shown = mask(seen)
    is_cut = len(text) > _MASKED_CHARACTERS
    # Masking can shorten the text, and a URL's password shows only at its "@", so read to the word's end.
    if is_cut and (shown != seen or (":" in seen and "://" in seen.rpartition(" ")[2])):
        rest = _REST_OF_WORD.match(text, _MASKED_CHARACTERS)
        shown = mask(seen + rest[0]) if rest and rest[0] else shown
    return shown[:PREVIEW_CHARACTERS] + "…" if is_cut or len(shown) > PREVIEW_CHARACTERS else shown


def mask(text: str) -> str:
    has_colon = ":" in text
    if has_colon and "/" in text and ("@" in text or len(text) > _MASKED_CHARACTERS):
        text = _mask_each(text, _URL, text, _url_password)
    if (
        has_colon
        or "=" in text
        or ("-" in text and " -" in text)
        or _may_hold_pairs(text)
        or _has_quoted_word(text)
    ):
        text = _mask_named(text)
    for hint, pattern in _RULES:
        if hint in text:
            text = pattern.sub(_masked, text)
    return text


def mask_name(name: str) -> str:
    """Some flows name a tool or a worker after its URL or its command. Other names, such as token:refresh, stay."""
    return mask(name) if "=" in name or "://" in name else name


def mask_within(value: Any) -> Any:
    """A JSON value with its texts masked, and whatever stands under a secret name."""
    if isinstance(value, dict):
        return {name: MASK if _is_secret_name(str(name)) else mask_within(value[name]) for name in value}
    if isinstance(value, list | tuple):
        return [mask_within(item) for item in value]
    return mask(value) if isinstance(value, str) else value


def _masked(match: re.Match[str]) -> str:
    return match[1] + MASK


def _may_hold_pairs(text: str) -> bool:
    return ("[" in text or "(" in text or "<" in text or text[:1] == "-") and (
        '",' in text or "'," in text or "</" in text or "--" in text
    )


def _has_quoted_word(text: str) -> bool:
    return " '" in text or ' "' in text


def _mask_named(text: str) -> str:
    lowered = text.lower()
    for hint in _NAME_HINTS:
        if hint in lowered:
            if len(lowered) != len(text):
                lowered = text.replace("İ", "I").lower()  # the only letter whose lower case is longer
            text = _mask_each(text, _NAMED, lowered, _named_value)
            if "value" in lowered:
                text = _mask_each(text, _VALUE_BEFORE_NAME, text, _value_before_name)
            break
    if "-" in text:
        for command, option in _COMMAND_OPTIONS.items():
            if (start := text.find(command)) >= 0:
                text = text[:start] + _mask_each(text[start:], option, text[start:], _option_value)
    return text


def _mask_each(
    text: str, pattern: re.Pattern[str], searched: str, find: Callable[[str, re.Match[str]], _Span | None]
) -> str:
    """Mask each secret that `find` locates. The search resumes after it, so no text is scanned twice."""
    parts, copied, at = [], 0, 0
    while match := pattern.search(searched, at):
        at = match.end()
        if span := find(text, match):
            start, at, quote = span
            if start < at:
                parts += [text[copied:start], quote, MASK, quote]
                copied = at
    return "".join(parts) + text[copied:] if parts else text


def _url_password(text: str, match: re.Match[str]) -> _Span:
    start, end, _ = find_credentials(text, match.end())
    return start, end, ""


def _option_value(text: str, match: re.Match[str]) -> _Span | None:
    return _value(text, match.end(), values.WORD)


def _value_before_name(text: str, match: re.Match[str]) -> _Span | None:
    return _value(text, match.end(), values.WORD) if _is_secret_name(match[3]) else None


def _is_secret_name(name: str) -> bool:
    return _mask_named(probe := f'"{name}":0') != probe


def _ends_secret_name(text: str, match: re.Match[str], before: str) -> bool:
    ending, start = match[1], match.start()
    if ending in ("key", "keys"):
        is_variable = text.endswith("_KEY", 0, match.end(1)) and match["sign"] == "="
        return is_variable or before[: -1 if before.endswith(("_", "-", " ")) else None].endswith(
            _KINDS_OF_KEY
        )
    if ending == "tokens":
        return before.rstrip("_-").endswith(_KINDS_OF_TOKENS)
    if ending in _SHORT_NAMES and before[-1:].isalpha():
        is_camel_case = text[start].isupper() and text[start - 1].islower()
        return is_camel_case or before.endswith(("\\n", "\\t", *_BEFORE_SHORT_NAME))
    return True


def _named_value(text: str, match: re.Match[str]) -> _Span | None:
    at = match.end()
    before = match.string[max(match.start() - _LOOK_BACK, 0) : match.start()]
    quote = QUOTE.match(text, at) if match["flag"] and match[1] in _BEFORE_QUOTED else None
    if quote and not values.closes_string(text, quote):
        return _value(text, at, values.WORD)
    if match["flag"] and "--" not in before[-40:]:
        return None  # the usual case: a word in a sentence
    if not _ends_secret_name(text, match, before):
        return None
    lead = before.rstrip(_NAME_CHARACTERS)  # what precedes the whole name
    if lead.endswith("\\") and before.startswith("n", len(lead)):
        lead += "n"
    is_option = before.startswith("--", len(lead))
    if match["flag"]:
        return _value(text, at, values.WORD) if is_option else None
    if match["tag"]:
        end = text.find("</", at)
        return (at, len(text) if end < 0 else end, "") if _opens_element(text, lead, match) else None
    if match["pair"]:
        opens_pair = lead[:-1].rstrip("\\b").rstrip().endswith(("[", "("))
        is_header = match[1] in _HEADERS or before.startswith("x-", len(lead))
        span = _value(text, at, values.WORD) if opens_pair or is_option or is_header else None
        is_longer_list = span and not (is_option or is_header) and text.startswith(",", span[1])
        return None if is_longer_list else span
    if match["record"]:
        return _value(text, at, values.JSON_ITEM if match["quote"] else values.LINE)
    if match["quote"]:
        stop = values.WORD if match["sign"] == "=" else values.JSON_ITEM
        return _value(text, _skip_blank(text, at), stop, match["quote"])
    return _after_bare_name(text, match, lead)


def _opens_element(text: str, lead: str, match: re.Match[str]) -> bool:
    """Not a placeholder, as in "send <token> with it"."""
    at = match.end()
    is_closed = f"{match[1]}>" in match.string[at : at + _MASKED_CHARACTERS]
    return lead.endswith(("<", ":")) and (is_closed or text[at : at + 1].isalnum())


def _after_bare_name(text: str, match: re.Match[str], lead: str) -> _Span | None:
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
        return _value(text, at, values.PARAMETER)
    line = _STARTS_LINE.search(lead) if is_spaced or sign == ":" else None
    if line and sign == ":" and not quote and not text.startswith(("{", "["), at):
        end = values.end_of_block(text, at, len(line[1]))
        if end > at:
            return None if end - at < 10 and _NO_SECRET.match(text, at) else (at, end, "")
    if sign == ":":
        at = _skip_blank(text, at)
        if at > match.end() and _YAML_KEY.match(text, at):
            return None
    if line or name in _HEADERS:
        return _value(text, at, values.LINE)
    is_in_flow = sign == ":" and lead.rstrip().endswith(("{", ","))
    return _value(text, at, values.FLOW_ITEM if is_in_flow else values.WORD)


def _skip_blank(text: str, at: int) -> int:
    blank = _BLANK.match(text, at)
    return blank.end() if blank else at


def _value(text: str, start: int, stop: re.Pattern[str], name_quote: str = "") -> _Span | None:
    """Find a value's span. The mask takes the value's quotes, or else the name's, to keep JSON valid."""
    if _NO_SECRET.match(text, start):
        return None
    at = prefix.end() if (prefix := _PREFIXED.match(text, start)) else start
    if quote := QUOTE.match(text, at):
        end = values.end_of_string(text, quote)
        if text[end : end + 1].isalnum():
            end = values.end_of_bare(text, end, values.WORD)
        return start, end, quote[0]
    if text.startswith(("{", "[", "("), at):
        at = values.end_of_brackets(text, at)
    elif scheme := _SCHEME.match(text, at):
        at = scheme.end()
    end = values.end_of_bare(text, at, stop)
    if stop is values.WORD and end > at and text[end - 1] in ",;)":
        end -= 1
    return start, end, name_quote

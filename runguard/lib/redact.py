"""Short previews of arguments and results, with secrets masked."""

import re

PREVIEW_CHARACTERS = 300
MASK = "[masked]"
# Masking sees past the cut, so that a secret which straddles it is still recognised.
_MASKED_CHARACTERS = PREVIEW_CHARACTERS + 100

_SECRET_NAME = (
    r"(?:passw(?:or)?d|passphrase|pwd|secret|token|credentials?|authorization|cookie|signature|"
    r"(?:api|access|private|secret|routing|account|runguard|subscription)[_ -]?key)"
)
_QUOTED_OR_BARE = r"""\\"[^"]*?(?:\\"|$)|"(?:[^"\\]|\\.)*"?|'[^']*'?|(?:(?:bearer|basic) )?[^\s"'&,;}\\]+"""


def _after(separator: str, prefixes: str) -> str:
    """The separator that follows a well-known key prefix at the start of a word or an escaped line."""
    starts = [rf"(?<={edge}{prefix}{separator})" for prefix in prefixes.split() for edge in (r"\b", r"\\n")]
    return rf"({separator})(?=[\w+/=-]{{10}})(?:{'|'.join(starts)})"


# A pattern is tried only if a hint of it is in the text, so most texts need none. Its first group is kept.
_NAME_HINTS = ("pass", "pwd", "secret", "token", "credential", "authoriz", "cookie", "signature", "key")
_NAMED_VALUE = re.compile(
    rf"(?i)({_SECRET_NAME}\\?[\"']?\s*[:=]\s*|--{_SECRET_NAME}\s+)(?:{_QUOTED_OR_BARE})"
)
_PRIVATE_KEY = re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)[\s\S]*")
_PATTERN_BY_HINT = {
    "earer ": r"(\b[Bb]earer )[\w.~+/=-]{8,}",
    "@": r"(://[^\s/:@\"]*:)[^\s/@\"]+(?=@)",
    "=": r"(=)(?<=[?&]key=|[?&]sig=)[^\s&\"']+",
    "/": r"(hooks\.slack\.com/\w+/)[\w/]+",
    "_": _after("_", "rg rga gh[pousr] github_pat [sr]k_live [sr]k_test whsec hf gsk npm") + r"[\w+/=-]{16,}",
    "-": _after("-", "sk xox[a-z] glpat") + r"[\w-]{10,}",
    "I": r"(A)(?:[KS]IA[0-9A-Z]{16}|Iza[\w-]{30,})",
    "J": r"(eyJ)[\w-]{8,}\.[\w.-]{8,}",
}
_RULES = [(hint, re.compile(pattern)) for hint, pattern in _PATTERN_BY_HINT.items()]


def preview(text: str) -> str:
    shown = mask(text[:_MASKED_CHARACTERS])
    if len(shown) > PREVIEW_CHARACTERS or len(text) > _MASKED_CHARACTERS:
        return shown[:PREVIEW_CHARACTERS] + "…"
    return shown


def mask(text: str) -> str:
    if ":" in text or "=" in text or ("-" in text and "--" in text):
        text = _PRIVATE_KEY.sub(_masked, text)
        lowered = text.lower()
        for hint in _NAME_HINTS:
            if hint in lowered:
                text = _NAMED_VALUE.sub(_masked, text)
                break
    for hint, pattern in _RULES:
        if hint in text:
            text = pattern.sub(_masked, text)
    return text


def _masked(match: re.Match[str]) -> str:
    """The mask inside the value's own quotes, so that JSON stays JSON."""
    value = match[0][len(match[1]) :]
    quote = next((mark for mark in ('\\"', '"', "'") if value.startswith(mark)), "")
    return f"{match[1]}{quote}{MASK}{quote}"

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

# Each rule is tried only if one of its hints is in the lower-cased text: most texts need no regex at all.
_RULES = [
    (("private key-",), r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)[\s\S]*"),
    (
        ("passw", "passp", "pwd", "secret", "token", "credential", "authoriz", "cookie", "signature", "key"),
        rf"(?i)({_SECRET_NAME}\\?[\"']?\s*[:=]\s*|--{_SECRET_NAME}\s+)(?:{_QUOTED_OR_BARE})",
    ),
    (("bearer ",), r"(?i)(\bbearer )[\w.~+/=-]{8,}"),
    (("@",), r"(://[^\s/:@\"]*:)[^\s/@\"]+(?=@)"),
    (("?key=", "&key=", "sig="), r"([?&](?:key|sig)=)[^\s&\"']+"),
    (("hooks.slack",), r"(hooks\.slack\.com/\w+/)[\w/]+"),
    (
        ("_",),
        r"(\b|(?<=\\n))(?:rg[a]?|gh[pousr]|github_pat|[sr]k_(?:live|test)|whsec|hf|gsk|npm)_[\w+/=-]{16,}",
    ),
    (("sk-", "xox", "glpat-"), r"(\b|(?<=\\n))(?:sk|xox[a-z]|glpat)-[\w-]{10,}"),
    (("akia", "asia", "aiza"), r"(\b|(?<=\\n))(?:A[KS]IA[0-9A-Z]{16}|AIza[\w-]{30,})"),
    (("eyj",), r"(\b|(?<=\\n))eyJ[\w-]{8,}\.[\w.-]{8,}"),
]
_PATTERN_BY_HINT = [(hint, re.compile(pattern)) for hints, pattern in _RULES for hint in hints]


def preview(text: str) -> str:
    shown = mask(text[:_MASKED_CHARACTERS])
    if len(shown) > PREVIEW_CHARACTERS or len(text) > _MASKED_CHARACTERS:
        return shown[:PREVIEW_CHARACTERS] + "…"
    return shown


def mask(text: str) -> str:
    lowered = text.lower()
    for pattern in dict.fromkeys([pattern for hint, pattern in _PATTERN_BY_HINT if hint in lowered]):
        text = pattern.sub(_masked, text)
    return text


def _masked(match: re.Match[str]) -> str:
    """The mask inside the value's own quotes, so that JSON stays JSON."""
    value = match[0][len(match[1]) :]
    quote = next((mark for mark in ('\\"', '"', "'") if value.startswith(mark)), "")
    return f"{match[1]}{quote}{MASK}{quote}"

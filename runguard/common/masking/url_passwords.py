"""Where a URL's credentials end. People paste passwords unescaped, so a URL parser would take part for the host."""

import re
from collections.abc import Iterator

from runguard.common.masking.spans import Span, hide

# A quote ends a URL only where punctuation or a space follows it.
_CHARACTER = r"""(?:[^\s"'\\]|\\++(?![nr"'])|\\*+["'](?=[\w@!#$%^&*])|(?!))"""
_AUTHORITY = re.compile(rf"(?:(?![/?#]){_CHARACTER}|(?!))*+")
_REST = re.compile(rf"{_CHARACTER}*+")
_REST_BEFORE_NEXT_URL = re.compile(rf"(?:(?!://){_CHARACTER}|(?!))*+")
_HOST_AND_PORT = re.compile(r"([\w.-]*+|\[[\w:.%]*+\]):(\d{1,5}|\$?\{\w+\}|\$PORT)\\*+")
_IPV6 = re.compile(r"\[[\w:.%]*+\]")
_SURE_HOST = r"(?:[\w.-]{1,253}\.[A-Za-z]{2,24}|\d{1,3}(?:\.\d{1,3}){3}|localhost|[\w.-]{1,253}(?=:\d))"
_IS_SURE_HOST = re.compile(rf"{_SURE_HOST}(?::\d{{1,5}})?(?![\w.@:-])").match
_IS_NAME = re.compile(r"[^\W\d]|\[").match
# After a host, an @ may open a path segment (/@scope) or stand in a parameter (/find?to=a@b.example).
_HOST_WITH_LATER_AT = re.compile(
    rf"@{_SURE_HOST}(?::\d{{1,5}})?(?=/)(?:/@[\w-]++(?![.:@])|[^@?]|(?!))*+(?:\?[\w.-]++=.*+)?"
)
_IN_PARAMETER = re.compile(r"\?[\w.-]++=")
_LONGEST_HOST = 260
_SHORTEST_TOKEN = 20  # a longer user name with no password is a token
_URL = re.compile(r":(?://|\\++/\\++/)")
# Without a scheme, only the word before the colon tells bob:fish@db.example from to:mia@a.example.
_BARE_LOGIN = re.compile(
    r"""(?::(?<=\w:)(?<!\b[Tt]o:)(?<!\b[Cc]c:)(?<![Ff]rom:)(?<!mail:)(?<!mailto:)(?<!\b\d\d:)|/(?<=\w/)(?=[^\s/@]{1,128}+@[\w.-]{1,253}+:\d))"""
    r"""([^\s:"'/\\]{1,128})@(?!sha\d|latest)(?=[A-Za-z(/]|\d++\.\d++\.\d++\.)"""
)


def mask_logins(text: str) -> str:
    if ":" not in text:
        return text
    if "@" in text:
        text = hide(text, _url_passwords(text))
        return hide(text, [(*found.span(1), "") for found in _BARE_LOGIN.finditer(text)])
    return hide(text, _url_passwords(text)) if len(text) > _LONGEST_HOST and "/" in text else text


def _url_passwords(text: str) -> Iterator[Span]:
    at = 0
    while url := _URL.search(text, at):
        start, at, _ = find_credentials(text, url.end())
        yield start, at, ""


def find_credentials(text: str, start: int) -> tuple[int, int, int]:
    """For the URL whose `://` ends at `start`: where its secret starts and ends, and where its host starts.

    A URL with no secret gets an empty span, before which no other URL has one either.
    """
    authority = text[start : _end(_AUTHORITY, text, start)]
    colon = authority.find(":")
    if colon < 0 or _IPV6.fullmatch(authority):
        at = max(authority.rfind("@"), 0)
        return start, start + (at if at >= _SHORTEST_TOKEN else 0), start + at + (at > 0)
    if (port := _HOST_AND_PORT.fullmatch(authority)) and not (port[2].isdecimal() and int(port[2]) > 65535):
        rest = text[start : _end(_REST_BEFORE_NEXT_URL, text, start)]
        if not _port_is_password(port[1], rest, is_web=text.endswith(("http://", "https://"), 0, start)):
            return start, start, start
    else:
        rest = text[start : _end(_REST, text, start)]
    at = rest.rfind("@")
    if len(authority) - max(at, colon) > _LONGEST_HOST:  # a long password has been cut before its end
        return start + colon + 1, start + len(rest), start + len(rest)
    if at < colon:
        return start + len(rest), start + len(rest), start + at + 1
    own_at = authority.rfind("@")
    if colon < own_at < at and "://" not in rest and _HOST_WITH_LATER_AT.fullmatch(rest, own_at):
        at = own_at
    # With an empty password, the user name is the key.
    return start + (0 if at == colon + 1 else colon + 1), start + at, start + at + 1


def _port_is_password(name: str, rest: str, is_web: bool) -> bool:
    """Tells user:1234/abc@host from host:8080/@scope/package."""
    at = rest.rfind("@")
    if at < 0 or (is_web and ("." in name or name == "localhost")) or name.startswith("["):
        return False
    if _IN_PARAMETER.search(rest, 0, at):
        return False
    return bool(_IS_SURE_HOST(rest, at + 1) or (rest[at - 1] != "/" and _IS_NAME(rest, at + 1)))


def _end(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start

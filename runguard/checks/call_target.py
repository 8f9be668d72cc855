"""Finds a call's target host in its arguments."""

import re

from runguard.common.masking.stand_ins import with_stand_ins
from runguard.common.masking.url_passwords import find_credentials
from runguard.wire import Call, digest, label

_SCHEME = re.compile(r"https?://(?=[^\s/?#\"'\\<>])", re.IGNORECASE)
_HOST = re.compile(r"""[^\s/?#"'\\<>]{1,256}""")
_URL_FIELDS = ("url", "uri", "endpoint")
_SEARCHED_CHARACTERS = 4096


def target_of(call: Call) -> tuple[str, int | None]:
    """The host (or ""), and a digest of the arguments (or None)."""
    text = call.text
    identity = text or call.args_hash
    request = digest(identity) if identity else None
    if "://" in text:
        if isinstance(call.args, dict):
            named = (call.args.get(field) for field in _URL_FIELDS)
            text = next((value for value in named if isinstance(value, str) and "://" in value), text)
        if scheme := _SCHEME.search(text, 0, _SEARCHED_CHARACTERS):
            return _host(text[scheme.start() : scheme.end() + _SEARCHED_CHARACTERS], len(scheme[0])), request
    return "", request


def without_credentials(host: str) -> str:
    """Keep only the name and port. Drop fragments of credentials, as in "ss@a.example" or "user:pa"."""
    if "@" not in host and ":" not in host:
        return host
    host = host.rpartition("@")[2]
    name, _, port = host.partition(":")
    return host if name.startswith("[") or (port.isdecimal() and len(port) <= 5) else name


def _host(url: str, start: int) -> str:
    if "@" in url or len(url) > _SEARCHED_CHARACTERS:
        start = find_credentials(url[:start].lower() + url[start:], start)[2]
    host = _HOST.match(url, start)
    return label(without_credentials(with_stand_ins(host[0]).lower())) if host else ""

"""Where a call goes, as far as its arguments show."""

import re

from runguard.wire import Call, digest, label

_URL = re.compile(r"""https?://(?:[^\s/@"'\\]{1,256}@)?([^\s/?#"'\\<>]{1,256})[^\s"'\\<>]*""", re.IGNORECASE)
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
        if url := _URL.search(text, 0, _SEARCHED_CHARACTERS):
            return label(url[1].lower()), request
    return "", request

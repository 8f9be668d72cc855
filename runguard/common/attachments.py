"""Pictures and other attachments in a result's text. A door writes a stand-in for each, or leaves its base64."""

import re

_START = "attachment "
_AS_LETTERS = str.maketrans("0123456789abcdef", "ghijklmnopqrstuv")
_STAND_IN = re.compile(rf"{_START}[g-v]{{4}} [g-v]{{4}} [g-v]{{4}} [g-v]{{4}}")
_SHORTEST_ENCODED = 1000
_PROBES = 7
_BASE64 = r"[A-Za-z0-9+/=_\\\r\n-]"  # either alphabet, with line ends and JSON's escapes
# Long lines in mixed case, which a list of ids or of hashes does not have.
_PROBE = re.compile(
    rf"(?={_BASE64}{{200}})(?=[^A-Z]{{0,99}}[A-Z])(?=[^a-z]{{0,99}}[a-z])(?s:.{{0,80}}?)[\w+/-]{{60}}",
    re.ASCII,
)
# RunGuard's clients put a digest in place of the middle of a long value.
_ENCODED = re.compile(
    rf"(?<!{_BASE64}){_BASE64}{{{_SHORTEST_ENCODED},}}+(?: … \w{{1,64}} … {_BASE64}*+)?",
)


def spelled(number: int) -> str:
    """In letters, because a result that differs only in an id or a number may count as unchanged."""
    letters = f"{number:016x}".translate(_AS_LETTERS)
    return " ".join(letters[at : at + 4] for at in range(0, 16, 4))


def stand_in(digest: int) -> str:
    return _START + spelled(digest)


def without_attachments(text: str) -> str | None:
    """The text that stands around them. None if it has no attachment."""
    found = 0
    if len(text) >= _SHORTEST_ENCODED:
        # Probing a few places spares ordinary text a search of every character.
        step = len(text) // (_PROBES + 1)
        if any(_PROBE.match(text, at * step) for at in range(1, _PROBES + 1)):
            text, found = _ENCODED.subn("", text)
    if _START in text:
        text, stand_ins = _STAND_IN.subn("", text)
        found += stand_ins
    return text if found else None

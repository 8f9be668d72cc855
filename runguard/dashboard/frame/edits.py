"""A form changes only what its user changed.

It carries the stored values that it was opened with. They tell what the user typed, and what others changed meanwhile.
"""

import re
from collections.abc import Mapping

import msgspec

SEEN = "seen"  # the field


def same_text(one: str, other: str) -> bool:
    """Whether they differ only as a browser or a stray space makes them."""
    return _as_typed(one) == _as_typed(other)


def _as_typed(text: str) -> str:
    return re.sub("\r\n?", "\n", text).replace("\0", "\ufffd").strip()


def write_seen(stored: Mapping[str, str]) -> str:
    return msgspec.json.encode({name: text for name, text in stored.items() if text}).decode()


def read_seen(form: Mapping[str, str]) -> dict[str, str]:
    """A form that does not say is taken to have been empty, so it replaces nothing unasked."""
    try:
        return msgspec.json.decode(form.get(SEEN, ""), type=dict[str, str])
    except (msgspec.DecodeError, UnicodeError):
        return {}


class Edit:
    """`stored` has what the form's fields would hold if it were opened now, with "" for what is not set.

    `sent` has what they do hold. It lacks the values that the form replaces without showing them in a field.
    """

    def __init__(self, seen: Mapping[str, str], stored: Mapping[str, str], sent: Mapping[str, str]) -> None:
        self.stored = stored
        self.typed = {
            name: _as_typed(text) for name, text in sent.items() if not same_text(text, seen.get(name, ""))
        }
        self.values = dict(stored) | self.typed
        self.meanwhile = [
            (name, seen.get(name), text or None)
            for name, text in stored.items()
            if text != seen.get(name, "")
        ]

    @property
    def is_stale(self) -> bool:
        return bool(self.meanwhile)

    @property
    def disputed(self) -> list[str]:
        """The fields that both the user and someone else changed, to different values."""
        return [name for name, _, text in self.meanwhile if not same_text(self.values[name], text or "")]

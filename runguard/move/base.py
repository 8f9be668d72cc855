"""What the parts of a move share."""

from typing import Protocol

from runguard.common.redis_url import split_url
from runguard.settings import SettingsError


class MoveError(Exception):
    """The message says what was found and what to do, and holds no password."""


class Progress(Protocol):
    def say(self, line: str) -> None: ...

    def count(self, what: str, done: int) -> None:
        """Called often, while a long step goes on."""


def nothing_to_move(reason: str) -> MoveError:
    return MoveError(
        f"There is nothing to move: {reason}. Set RUNGUARD_DATA_DIR to the folder that the server used."
    )


def refuse_split_password(variable: str, url: str) -> None:
    """A `/`, `?` or `#` in a password ends the host early, and an error would then quote the rest."""
    parts = split_url(url)
    if "@" in parts.path + parts.fragment or (parts.netloc and "@" not in parts.netloc and "@" in url):
        raise SettingsError(f"{variable} is wrong: percent-encode the special characters in it.")

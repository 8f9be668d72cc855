"""What the parts of a move share."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import islice
from typing import Protocol, TypeVar

from runguard.infra.redis_url import split_url
from runguard.infra.settings import SettingsError

T = TypeVar("T")


class MoveError(Exception):
    """The message says what was found and what to do, and holds no password."""


class Progress(Protocol):
    def say(self, line: str) -> None: ...

    def track(self, what: str, items: Iterable[T], total: int) -> Iterator[T]:
        """Yields the items, and shows how far they have come."""


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def usd(amount: Decimal) -> str:
    whole, _, decimals = f"{amount:,f}".partition(".")
    return f"${whole}.{decimals.rstrip('0'):0<2}"


def nothing_to_move(reason: str) -> MoveError:
    return MoveError(
        f"There is nothing to move: {reason}. Set RUNGUARD_DATA_DIR to the folder that the server used."
    )


def refuse_split_password(variable: str, url: str) -> None:
    """A `/`, `?` or `#` in a password ends the host early, and an error would then quote the rest."""
    parts = split_url(url)
    if "@" in parts.path + parts.fragment or (parts.netloc and "@" not in parts.netloc and "@" in url):
        raise SettingsError(f"{variable} is wrong: percent-encode the special characters in it.")

"""Values on their way into Redis. Each kind can write itself, and read itself back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

Command = tuple[Any, ...]


@dataclass
class String:
    key: str
    value: bytes
    expires: float | None = None

    def write(self) -> Command:
        return "SET", self.key, self.value

    def check(self) -> tuple[Command, Any]:
        """A command, and the reply that it must get."""
        return ("GET", self.key), self.value


@dataclass
class Fields:
    """Some fields of a hash."""

    key: str
    fields: Mapping[Any, bytes]
    expires: float | None = None

    def write(self) -> Command:
        return "HSET", self.key, *chain.from_iterable(self.fields.items())

    def check(self) -> tuple[Command, Any]:
        return ("HMGET", self.key, *self.fields), list(self.fields.values())


@dataclass
class Items:
    key: str
    items: Sequence[bytes]
    expires: float | None = None

    def write(self) -> Command:
        return "RPUSH", self.key, *self.items

    def check(self) -> tuple[Command, Any]:
        return ("LRANGE", self.key, 0, -1), list(self.items)


@dataclass
class Member:
    """One member of a sorted set."""

    key: str
    name: str
    score: float
    expires: float | None = None

    def write(self) -> Command:
        return "ZADD", self.key, self.score, self.name

    def check(self) -> tuple[Command, Any]:
        return ("ZSCORE", self.key, self.name), self.score


@dataclass
class StreamEntry:
    key: str
    id: str
    fields: Mapping[bytes, bytes]
    expires: float | None = None

    def write(self) -> Command:
        return "XADD", self.key, self.id, *chain.from_iterable(self.fields.items())

    def check(self) -> tuple[Command, Any]:
        return ("XRANGE", self.key, self.id, self.id), [(self.id.encode(), self.fields)]


Value = String | Fields | Items | Member | StreamEntry

"""A bounded cache in which no app can push out the others."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

V = TypeVar("V")

_ENTRY_OVERHEAD = 400
_FREED_AT_A_TIME = 1 / 256  # so that the search for the largest app is rare


class FairCache(Generic[V]):
    """A key begins with its app's uid. When it is full, the largest app loses what it has written least lately."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._apps: dict[str, OrderedDict[str, tuple[V, int]]] = {}
        self._sizes: dict[str, int] = {}
        self._bytes = 0

    def get(self, key: str) -> V | None:
        entries = self._apps.get(key.partition(":")[0])
        entry = entries.get(key) if entries else None
        return entry[0] if entry else None

    def put(self, key: str, value: V, size: int = 0) -> None:
        app, size = key.partition(":")[0], size + _ENTRY_OVERHEAD
        if (entries := self._apps.get(app)) is None:
            entries, self._sizes[app] = self._apps.setdefault(app, OrderedDict()), 0
        earlier = entries.pop(key, None)
        entries[key] = value, size
        growth = size - earlier[1] if earlier else size
        self._sizes[app] += growth
        self._bytes += growth
        while self._bytes > self._most_bytes:
            self._shrink(max(self._sizes, key=self._sizes.__getitem__))

    def discard(self, key: str) -> None:
        app = key.partition(":")[0]
        if (entries := self._apps.get(app)) and (entry := entries.pop(key, None)):
            self._sizes[app] -= entry[1]
            self._bytes -= entry[1]
            if not entries:
                del self._apps[app], self._sizes[app]

    def discard_if(self, is_chosen: Callable[[str, V], bool]) -> None:
        for entries in list(self._apps.values()):
            for key in [key for key, (value, _) in entries.items() if is_chosen(key, value)]:
                self.discard(key)

    def _shrink(self, app: str) -> None:
        entries, target = self._apps[app], self._bytes - self._most_bytes * _FREED_AT_A_TIME
        while entries and self._bytes > target:
            self.discard(next(iter(entries)))

"""The sessions that this process wrote last, which saves reading them back.

A stale entry is harmless, since the commit compares versions, but it wastes a decision. So the cache is
used only while it is mostly right, which it is not behind a balancer that spreads a session over servers.

`KnownState` cannot serve in its place: it may hold a run that is older than its session's version, and a commit
would not notice that.
"""

from collections import OrderedDict
from collections.abc import Callable

from runguard.store.state.base import Snapshot

_MAX_BYTES = 8 << 20
_ENTRY_OVERHEAD = 600
_TRUSTED_FROM = 0.8
_LEARNING_RATE = 0.02


class SnapshotCache:
    def __init__(self) -> None:
        self._entries: OrderedDict[str, tuple[Snapshot, int]] = OrderedDict()
        self._bytes = 0
        self._accuracy = 1.0

    @property
    def is_trusted(self) -> bool:
        return self._accuracy >= _TRUSTED_FROM

    def learn(self, was_right: bool) -> None:
        self._accuracy += (was_right - self._accuracy) * _LEARNING_RATE

    def take(self, key: str) -> Snapshot | None:
        snapshot, size = self._entries.pop(key, (None, 0))
        self._bytes -= size
        return snapshot

    def forget(self, is_chosen: Callable[[str], bool]) -> None:
        for key in list(filter(is_chosen, self._entries)):
            self.take(key)

    def put(self, key: str, snapshot: Snapshot) -> None:
        """Only after `take`."""
        size = _ENTRY_OVERHEAD + len(snapshot.head or b"")
        for run in snapshot.runs.values():
            size += len(run or b"")
        self._entries[key] = snapshot, size
        self._bytes += size
        while self._bytes > _MAX_BYTES:
            self._bytes -= self._entries.popitem(last=False)[1][1]

"""What this server saw last. It saves a read before most commits, and is all there is when both stores are away."""

from collections.abc import Callable
from typing import NamedTuple

from cachetools import LRUCache

from runguard.common.money import to_parts
from runguard.state.base import Balance, Mark, Record
from runguard.state.sql.ledger import COUNTER, MARK, Row

_RECORD_BYTES = 32 << 20
_OVERHEAD_BYTES = 900
_BALANCES = 20_000
_TASKS = 4096
_FAR_AHEAD = 2.0**40


class Cached(NamedTuple):
    record: Record
    mark: Mark | None
    balance: Balance  # of the counter whose scope is the record's key
    expires: float
    is_from_memory: bool  # so no store has it

    def is_better_than(self, record: Record | None, mark: Mark | None, is_fallback: bool) -> bool:
        """Records do not move between stores, so this server's own copy may be the best that there is."""
        may_be_better = (is_fallback or self.is_from_memory) and self.mark == mark
        return may_be_better and (record is None or record.version != self.record.version)


class Cache:
    """A stale entry is harmless, since a commit's conditions are checked."""

    def __init__(self) -> None:
        self.records: LRUCache[str, Cached] = LRUCache(_RECORD_BYTES, _size)
        self.balances: LRUCache[str, Balance] = LRUCache(_BALANCES)
        self._tasks: dict[str, tuple[Record, float]] = {}  # a plain dict, since threads read it

    def task(self, key: str, now: float) -> Record | None:
        record, expires = self._tasks.get(key, (None, 0))
        return record if expires > now else None

    def keep_task(self, key: str, record: Record | None, expires: float) -> None:
        self._tasks.pop(key, None)
        if record is not None:
            self._tasks[key] = record, expires
        if len(self._tasks) > _TASKS:
            del self._tasks[next(iter(self._tasks))]

    def better_copy(
        self, key: str, record: Record | None, mark: Mark | None, is_fallback: bool
    ) -> Record | None:
        cached = self.records.get(key)
        return cached.record if cached and cached.is_better_than(record, mark, is_fallback) else None

    def forget(self, is_chosen: Callable[[str], bool]) -> None:
        for key in list(filter(is_chosen, self.records)):
            del self.records[key]

    def ledger_row(self, name: str) -> Row | None:
        """Holds are left out, because memory could never release them."""
        kind, name = name[:2], name[2:]
        cached = self.records.get(name.removesuffix("/"))
        if kind == MARK and cached is not None and cached.mark is not None:
            return cached.mark.expires, cached.mark.value
        if kind == COUNTER and (balance := cached.balance if cached else self.balances.get(name)):
            return cached.expires if cached else _FAR_AHEAD, *to_parts(balance.usd), balance.tokens
        return None


def _size(cached: Cached) -> int:
    size = _OVERHEAD_BYTES + len(cached.record.value) + sum(map(len, cached.record.parts.values()))
    return min(size + (len(cached.mark.value) if cached.mark else 0), _RECORD_BYTES)

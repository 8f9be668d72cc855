"""The latest state that this process has read from the store or written to it."""

from collections.abc import Callable
from typing import NamedTuple

from runguard.engine.session import RUNS_KEPT
from runguard.lib.fair_cache import FairCache
from runguard.store.state.base import IDEMPOTENCY_SECONDS, Change, Claim, IdempotencyConflictError, Snapshot
from runguard.store.state.memory.books import Books

_SESSION_BYTES = 32 << 20
_RECEIPT_BYTES = 4 << 20
_RECORD_BYTES = 2 << 20
_RUN_OVERHEAD = 120


class _Receipt(NamedTuple):
    session_key: str
    body_digest: str
    answer: bytes
    expires_at: float


class KnownState:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.books = Books()
        self._clock = clock
        self._sessions: FairCache[Snapshot] = FairCache(_SESSION_BYTES)
        self._receipts: FairCache[_Receipt] = FairCache(_RECEIPT_BYTES)
        self._records: FairCache[tuple[bytes, float]] = FairCache(_RECORD_BYTES)

    def session(self, key: str) -> Snapshot:
        """With all of its runs that this process has seen."""
        return self._sessions.get(key) or Snapshot()

    def saw(self, key: str, loaded: Snapshot) -> None:
        if loaded.head is None:
            self._sessions.discard(key)
            return
        runs = {**self.session(key).runs, **loaded.runs}
        kept = [(run, data) for run, data in runs.items() if data is not None][-2 * RUNS_KEPT :]
        self._keep(key, Snapshot(loaded.version, loaded.head, dict(kept)))

    def wrote(self, key: str, change: Change) -> None:
        self._keep(key, changed(self.session(key), change))
        self.keep_receipt(key, change)

    def keep_receipt(self, key: str, change: Change) -> None:
        if (claim := change.claim) is not None:
            receipt = _Receipt(key, claim.body_digest, change.receipt, self._clock() + IDEMPOTENCY_SECONDS)
            self._receipts.put(claim.key, receipt, len(change.receipt) + 300)

    def receipt(self, claim: Claim) -> bytes | None:
        """Raises IdempotencyConflictError."""
        receipt = self._receipts.get(claim.key)
        if receipt is None or receipt.expires_at <= self._clock():
            return None
        if receipt.body_digest != claim.body_digest:
            raise IdempotencyConflictError
        return receipt.answer

    def record(self, key: str) -> bytes | None:
        value, expires_at = self._records.get(key) or (None, 0)
        return value if expires_at > self._clock() else None

    def keep_record(self, key: str, value: bytes | None, seconds: int = 0) -> None:
        if value is None:
            self._records.discard(key)
        else:
            self._records.put(key, (value, self._clock() + seconds), len(value))

    def forget(self, is_chosen: Callable[[str], bool]) -> None:
        """Sessions, by their keys, with their receipts. Records do not say whose they are, so all of them go."""
        self._sessions.discard_if(lambda key, _: is_chosen(key))
        self._receipts.discard_if(lambda _, receipt: is_chosen(receipt.session_key))
        self._records.discard_if(lambda *_: True)

    def _keep(self, key: str, snapshot: Snapshot) -> None:
        self._sessions.put(key, snapshot, size_of(snapshot))


def changed(snapshot: Snapshot, change: Change) -> Snapshot:
    runs: dict[int, bytes | None] = {} if change.fresh else dict(snapshot.runs)
    runs.update(change.runs)
    for run in change.dropped_runs:
        runs.pop(run, None)
    return Snapshot(change.version, change.head, runs)


def size_of(snapshot: Snapshot) -> int:
    size = len(snapshot.head or b"") + 300
    for run in snapshot.runs.values():
        size += len(run or b"") + _RUN_OVERHEAD
    return size

"""Small values under a key, most of which expire: claims, receipts and the marks of charges."""

from runguard.store.state.base import IDEMPOTENCY_SECONDS, Claim
from runguard.store.state.sqlite.file import SWEEP_BATCH, StateFile


class Marks:
    """Its writes belong inside `StateFile.write`."""

    def __init__(self, file: StateFile) -> None:
        self._file = file

    def get(self, key: str) -> bytes | None:
        query = "SELECT value FROM marks WHERE key = ? AND (expires IS NULL OR expires > ?)"
        rows = self._file.read(query, key, self._file.clock())
        return rows[0][0] if rows else None

    def put(self, key: str, value: bytes, seconds: int | None = None) -> None:
        expires = None if seconds is None else self._file.clock() + seconds
        self._file.execute("REPLACE INTO marks VALUES (?, ?, ?)", (key, value, expires))

    def put_if_absent(self, key: str, value: bytes, seconds: int) -> bytes | None:
        """Returns the value that is there already."""
        earlier = self.get(key)
        if earlier is None:
            self.put(key, value, seconds)
        return earlier

    def delete(self, key: str) -> None:
        self._file.execute("DELETE FROM marks WHERE key = ?", (key,))

    def claim(self, claim: Claim) -> bytes | None:
        return self.put_if_absent(f"claim:{claim.key}", claim.value, IDEMPOTENCY_SECONDS)

    def sweep_some(self) -> int:
        query = "DELETE FROM marks WHERE rowid IN (SELECT rowid FROM marks WHERE expires <= ? LIMIT ?)"
        return self._file.execute(query, (self._file.clock(), SWEEP_BATCH)).rowcount

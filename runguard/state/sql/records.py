"""An account's records during one SQL transaction. A log is a ring of parts, so it needs no trimming."""

from collections.abc import Iterable, Sequence

import msgspec

from runguard.common import metrics
from runguard.state.base import LOG_ENTRIES, Balance, Record, Write, read_balances
from runguard.state.sql import tables
from runguard.state.sql.drivers import Sql

_LOG = "~"  # sorts after the name of any part

_Row = tuple[str, int, float, bytes, bytes]  # version, logged, expires, balances and value


class Records:
    def __init__(self, sql: Sql, account: int) -> None:
        self._sql = sql
        self._account = account
        self._rows: dict[str, _Row | None] = {}
        self._dropped: list[str] = []
        self._written: dict[str, list[tuple[int, str, str, bytes]]] = {}  # with each one's parts

    def load(self, keys: Iterable[str]) -> None:
        if missing := [key for key in dict.fromkeys(keys) if key not in self._rows]:
            self._rows |= dict.fromkeys(missing)
            columns = "key, version, logged, expires, balances, value"
            query = f"SELECT {columns} FROM state_records WHERE account = ? AND key IN"
            self._rows |= {row[0]: row[1:] for row in self._sql.among(query, self._account, missing)}

    def version(self, key: str, now: float) -> str:
        row = self._rows[key]
        return row[0] if row is not None and row[2] > now else ""

    def get(self, key: str, now: float, with_log: bool) -> Record | None:
        if (row := self._rows[key]) is None or row[2] <= now:
            return None
        if key in self._written:
            self.flush()
        version, logged, _, balances, value = row
        query = "SELECT part, value FROM state_parts WHERE account = ? AND key = ? AND part < ?"
        parts = dict(self._sql.run(query, self._account, key, "\x7f" if with_log else _LOG))
        places = range(max(logged - LOG_ENTRIES, 0), logged) if with_log else ()
        log = [entry for place in places if (entry := parts.pop(_log_part(place), None))]
        return Record(version, value, parts, log, _read_balances(balances))

    def write(self, key: str, write: Write, now: float, balances: bytes) -> None:
        if key in self._written:
            self.flush()
        if (row := self._rows[key]) is not None and (write.replaces or row[2] <= now):
            self.drop([key])
            row = None
        account, logged = self._account, row[1] if row else 0
        for part in write.dropped_parts:
            self._sql.run(
                "DELETE FROM state_parts WHERE account = ? AND key = ? AND part = ?", account, key, part
            )
        log = {_log_part(place): entry for place, entry in enumerate(write.log, logged)}
        self._written[key] = [(account, key, *part) for part in (*write.parts.items(), *log.items())]
        self._rows[key] = write.version, logged + len(write.log), now + write.seconds, balances, write.value

    def drop(self, keys: Sequence[str]) -> None:
        for key in keys:
            self._rows[key] = None
            self._written.pop(key, None)
        self._dropped += keys

    def flush(self) -> None:
        if self._dropped:
            for table in (tables.records, tables.parts):
                self._sql.among(
                    f"DELETE FROM {table.name} WHERE account = ? AND key IN", self._account, self._dropped
                )
        if self._written:
            self._sql.put(
                tables.records, [(self._account, key, *(self._rows[key] or ())) for key in self._written]
            )
        if parts := [part for own in self._written.values() for part in own]:
            self._sql.put(tables.parts, parts)
        self._dropped, self._written = [], {}


def _read_balances(packed: bytes) -> list[Balance]:
    try:
        return read_balances(packed) if packed else []
    except msgspec.DecodeError:
        metrics.UNREADABLE_STATE.inc()
        return []


def _log_part(place: int) -> str:
    return f"{_LOG}{place % LOG_ENTRIES}"

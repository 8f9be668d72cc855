"""An account's ledger during one SQL transaction.

A row is a MessagePack array that begins with its expiry, and Redis keeps the same bytes under the same name.
"""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple, replace

from runguard.common import metrics
from runguard.common.money import PICOS
from runguard.state.base import (
    DROP_KEPT_SECONDS,
    LONGEST_HOLD_SECONDS,
    Change,
    Entry,
    Hold,
    Mark,
    PackedBalances,
    Query,
    pack,
)
from runguard.state.sql import tables
from runguard.state.sql.drivers import Sql

COUNTER = "c:"  # expiry, dollars, picodollars, tokens
POOL = "p:"  # the same for the sum and the number of a scope's open holds. Each store keeps its own.
HOLD = "h:"  # a Hold. One that is released stays, so that its late arrival is ignored.
MARK = "m:"  # a Mark
DROP = "d:"  # expiry
CHARGE = "o:"  # expiry
STREAM = "w:"  # expiry, and the highest number that has been applied

CLOSED = 2**53  # the number that ends a stream. Whatever else arrives in it is void.
_STREAM_KEPT_SECONDS = 400 * 86_400  # for as long as an old snapshot of Redis might return
_RELEASE_KEPT_SECONDS = 2 * 3600
_MOST = 10**15  # so that Lua's floats stay exact
_EMPTY = (0, 0, 0, 0)
_NUMBERS = tuple[float, int, int, int]
_SHAPES: dict[str, Any] = {
    COUNTER: _NUMBERS,
    POOL: _NUMBERS,
    HOLD: Hold,
    MARK: tuple[float, str],
    DROP: tuple[float],
    CHARGE: tuple[float],
    STREAM: tuple[float, int],
}
_DECODERS = {kind: msgspec.msgpack.Decoder(shape).decode for kind, shape in _SHAPES.items()}

log = logging.getLogger(__name__)

Row = tuple[Any, ...]
Known = Callable[[str], Row | None]  # stands in for rows that are not stored


class Refill(NamedTuple):
    """Rows that Redis lacks, oldest first."""

    rows: list[tuple[str, bytes]]
    reached: int  # the revision that they bring it to
    latest: int
    applied: dict[str, int]  # by stream, so that Redis knows which of its entries these rows count


class Ledger:
    """Rows are loaded together beforehand, changed in memory, and written together by `flush`."""

    def __init__(self, sql: Sql, account: int, known: Known | None = None) -> None:
        self.revision = self._stored_revision = sql.lock(account)
        self.has_corrected = False  # a change had a different result here than in Redis
        self._sql = sql
        self._account = account
        self._known = known
        self._rows: dict[str, Row | None] = {}
        self._changed: dict[str, bool] = {}  # with whether Redis needs to hear of it
        self._expired_at = 0.0

    def load(self, names: Iterable[str]) -> None:
        if not (missing := [name for name in dict.fromkeys(names) if name not in self._rows]):
            return
        self._rows |= {name: self._known(name) for name in missing} if self._known else dict.fromkeys(missing)
        query = "SELECT name, value FROM state_ledger WHERE account = ? AND name IN"
        pools = []
        for name, value in self._sql.among(query, self._account, missing):
            row = self._rows[name] = _read(name, value)
            if row and name.startswith(HOLD):
                pools += [POOL + scope for scope in row[3]]
        self.load(pools)

    def get(self, name: str, now: float = 0) -> Row | None:
        """None also if it has expired by `now`."""
        if name not in self._rows:
            self.load([name])
        row = self._rows[name]
        return row if row is not None and row[0] > now else None

    def mark(self, key: str, now: float) -> Mark | None:
        return Mark(*row) if (row := self.get(MARK + key, now)) else None

    def balances(self, query: Query, without_hold: str = "") -> PackedBalances:
        pools = [POOL + counter.partition("/")[0] for counter in query.counters]
        if abs(query.now - self._expired_at) > 1 and any(map(self.get, pools)):
            self.release_expired(query.now)
        left_out = self.get(HOLD + without_hold) if without_hold else None
        found = []
        for counter, pool in zip(query.counters, pools, strict=True):
            held = self.get(pool) or _EMPTY
            if left_out and held[3] and pool.removeprefix(POOL) in left_out[3]:
                held = _plus(held, 0, -left_out[1], -left_out[2], -1)
            found.append((*(self.get(COUNTER + counter, query.now) or _EMPTY)[1:], *held[1:]))
        return found

    def apply(self, change: Change, is_late: bool = False, is_in_redis: bool = False) -> bool:
        """Returns False if its charge has been counted before.

        A late change comes from a stream. It does not overwrite a stored hold or a newer mark.
        """
        at = change.at
        for counter in change.cleared:
            self._put(COUNTER + counter, ((self.get(COUNTER + counter) or (at,))[0], 0, 0, 0))
            self._leave_holds(counter.partition("/")[0])
        is_new = not (change.charge_id and self.get(CHARGE + change.charge_id, at))
        if is_new and change.charge_id:
            self._put(CHARGE + change.charge_id, (change.charge_expires,), is_shared=not is_in_redis)
        for name, expires, dollars, picos, tokens in _additions(change):
            row = self.get(name, at) or _EMPTY
            self._put(
                name, _plus(row, expires, dollars, picos, tokens) if is_new else _plus(row, expires, 0, 0, 0)
            )
        for counter, expires in change.expiries.items():
            if stored := self.get(COUNTER + counter, at):
                self._put(COUNTER + counter, (expires, *stored[1:]))
        for hold_id in change.releases:
            self._release(hold_id, at)
        for hold in change.holds:
            if is_late and (stored := self.get(HOLD + hold.id)):
                self._put(HOLD + hold.id, stored)
                self.has_corrected = True
            else:
                self._take(hold)
        for key, mark in change.marks.items():
            stored = self.get(MARK + key)
            if is_late and stored and stored[0] > mark.expires:
                self._put(MARK + key, stored)
                self.has_corrected = True
            else:
                self._put(MARK + key, (mark.expires, mark.value))
        for key in change.dropped:
            self._put(DROP + key, (at + DROP_KEPT_SECONDS,))
        self.has_corrected |= not is_new
        return is_new

    def void(self, change: Change) -> None:
        """Undo a change that only Redis has applied, by putting the rows that it touched into the next refill."""
        for counter in (*change.cleared, *change.expiries):
            if stored := self.get(COUNTER + counter):
                self._put(COUNTER + counter, stored)
        for counter in change.cleared:
            for row in self._holds_on(counter.partition("/")[0]):
                self._put(HOLD + row[4], row)
        for name, expires, *_ in _additions(change):
            self._put(name, self.get(name) or (expires, 0, 0, 0))
        # These two stand-ins have expired, so that the request's next attempt can still charge and hold.
        if change.charge_id:
            self._put(CHARGE + change.charge_id, self.get(CHARGE + change.charge_id) or (0,))
        for hold in change.holds:
            self._put(HOLD + hold.id, self.get(HOLD + hold.id) or (0, 0, 0, [], hold.id))
        for hold_id in change.releases:
            if stored := self.get(HOLD + hold_id):
                self._put(HOLD + hold_id, stored)
        for key, mark in change.marks.items():
            self._put(MARK + key, self.get(MARK + key) or (mark.expires, ""))
        self.has_corrected = True

    def applied(self, stream: str) -> int:
        return int((self.get(STREAM + stream) or _EMPTY)[1])

    def note_applied(self, entry: Entry) -> None:
        self._put(STREAM + entry.stream, (time.time() + _STREAM_KEPT_SECONDS, entry.number))

    def release_expired(self, now: float) -> None:
        self._expired_at = now
        query = "SELECT name FROM state_ledger WHERE account = ? AND held_until {} ?"
        bounds = self._account, now, self._account, now + LONGEST_HOLD_SECONDS
        names = [
            name for (name,) in self._sql.run(f"{query.format('<=')} UNION {query.format('>')}", *bounds)
        ]
        self.load(names)
        for name in names:
            if not ((row := self._rows[name]) and row[0] <= now and Hold(*row).note):
                self._release(name.removeprefix(HOLD), now)

    def edit_notes(self, edit: Callable[[str], str]) -> None:
        for hold in (Hold(*row) for row in self._open_holds()):
            if hold.note and (note := edit(hold.note)) != hold.note:
                self._put(HOLD + hold.id, astuple(replace(hold, note=note)))

    def next_revision(self) -> int:
        # It follows the clock, so that a database restored from a backup uses no revision again.
        self.revision = max(self.revision + 1, time.time_ns() // 1000)
        return self.revision

    def flush(self) -> None:
        rows = []
        for name, is_shared in self._changed.items():
            row = self._rows[name]
            assert row is not None
            held_until = row[0] if name.startswith(HOLD) and row[3] else None
            revision = self.next_revision() if is_shared else None
            rows.append((self._account, name, pack(row), row[0], held_until, revision))
        if rows:
            self._sql.put(tables.ledger, rows)
            self._changed = {}
        if self.revision != self._stored_revision:
            self._sql.put(tables.accounts, [(self._account, self.revision)])
            self._stored_revision = self.revision

    def refill(self, since: int, limit: int) -> Refill:
        """Call `flush` first."""
        changed = "SELECT name, value, revision FROM state_ledger WHERE account = ? AND revision > ?"
        found = self._sql.run(f"{changed} ORDER BY revision LIMIT ?", self._account, since, limit)
        reached = found[-1][2] if len(found) == limit else self.revision
        streams = self._sql.run(f"{changed} AND name >= 'w:' AND name < 'w;'", self._account, since)
        applied = {
            name.removeprefix(STREAM): row[1] for name, value, _ in streams if (row := _read(name, value))
        }
        rows = [
            (name, value) for name, value, _ in found if not name.startswith(STREAM) and _read(name, value)
        ]
        return Refill(rows, reached, self.revision, applied)

    def _put(self, name: str, row: Row, is_shared: bool = True) -> None:
        self._rows[name] = row
        self._changed[name] = is_shared

    def _holds_on(self, scope: str) -> list[Row]:
        return [row for row in self._open_holds() if scope in row[3]] if self.get(POOL + scope) else []

    def _open_holds(self) -> list[Row]:
        query = "SELECT name FROM state_ledger WHERE account = ? AND held_until IS NOT NULL"
        self.load(name for (name,) in self._sql.run(query, self._account))
        return [row for name, row in self._rows.items() if row and name.startswith(HOLD) and row[3]]

    def _leave_holds(self, scope: str) -> None:
        """Take the scope off its open holds. Otherwise, releasing them would subtract from later holds."""
        for row in self._holds_on(scope):
            self._take(Hold(row[0], row[1], row[2], [each for each in row[3] if each != scope], *row[4:]))

    def _take(self, hold: Hold) -> None:
        self._release(hold.id, 0)  # an earlier attempt of the same request may have taken it
        self._put(HOLD + hold.id, astuple(hold))
        self._add_to_pools(hold.scopes, hold.expires, hold.dollars, hold.picos, 1)

    def _release(self, hold_id: str, at: float) -> None:
        expires, dollars, picos, scopes, *_ = self.get(HOLD + hold_id) or (
            at + _RELEASE_KEPT_SECONDS,
            0,
            0,
            (),
        )
        self._put(HOLD + hold_id, (expires, 0, 0, (), hold_id))
        self._add_to_pools(scopes, 0, -dollars, -picos, -1)

    def _add_to_pools(
        self, scopes: Sequence[str], expires: float, dollars: int, picos: int, count: int
    ) -> None:
        for scope in scopes:
            pool = _plus(self.get(POOL + scope) or _EMPTY, expires, dollars, picos, count)
            self._put(POOL + scope, pool if pool[3] > 0 else _EMPTY, is_shared=False)


def rows_read_by(query: Query) -> list[str]:
    """A mark for each key, and then each counter with its pool."""
    names = [MARK + key for key in query.keys]
    for counter in query.counters:
        names += COUNTER + counter, POOL + counter.partition("/")[0]
    return names


def names_read_by(query: Query) -> list[str]:
    names = rows_read_by(query)
    if query.charge_id:
        names.append(CHARGE + query.charge_id)
    if query.without_hold:
        names.append(HOLD + query.without_hold)
    return names


def names_changed_by(change: Change) -> list[str]:
    names = [added[0] for added in _additions(change)]
    if change.charge_id:
        names.append(CHARGE + change.charge_id)
    for hold in change.holds:
        names += HOLD + hold.id, *(POOL + scope for scope in hold.scopes)
    if change.releases or change.marks or change.cleared:
        names += [HOLD + hold_id for hold_id in change.releases]
        names += [MARK + key for key in change.marks]
        names += [COUNTER + counter for counter in change.cleared]
    return names


def _additions(change: Change) -> list[tuple[str, float, int, int, int]]:
    """With those of its spreads: each one's row, expiry and amounts."""
    return [(COUNTER + a.counter, a.expires, a.dollars, a.picos, a.tokens) for a in change.additions] + [
        (f"{COUNTER}{scope}/{period}", expires, spread.dollars, spread.picos, 0)
        for spread in change.spreads
        for scope in spread.scopes
        for period, expires in spread.periods.items()
    ]


def _plus(row: Row, expires: float, dollars: int, picos: int, count: int) -> Row:
    """A charge calls it for every scope and period, so it avoids the calls of `min` and `max`."""
    dollars, picos, count = row[1] + dollars, row[2] + picos, row[3] + count
    if not 0 <= picos < PICOS:
        dollars, picos = dollars + picos // PICOS, picos % PICOS
    if not 0 <= dollars <= _MOST:
        dollars, picos = (0, 0) if dollars < 0 else (_MOST, picos)
    return row[0] if row[0] > expires else expires, dollars, picos, count if count < _MOST else _MOST


def _read(name: str, value: bytes) -> Row | None:
    try:
        row: Row | Hold = _DECODERS[name[:2]](value)
    except (msgspec.DecodeError, UnicodeError, TypeError, KeyError):
        log.error("A row of the ledger is unreadable, and starts afresh.")
        metrics.UNREADABLE_STATE.inc()
        return None
    return astuple(row) if isinstance(row, Hold) else row


def read_hold(value: bytes) -> Hold | None:
    return Hold(*row) if (row := _read(HOLD, value)) else None

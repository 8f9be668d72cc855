"""One account during one SQL transaction: what a read, a commit and a sync do."""

import logging
from collections.abc import Sequence

import msgspec

from runguard.common import metrics
from runguard.common.money import PICOS, to_parts
from runguard.state.base import (
    Applied,
    Change,
    Commit,
    Entry,
    Query,
    Values,
    balances_of,
    pack,
    pack_balances,
    unpack_change,
)
from runguard.state.sql import tables
from runguard.state.sql.drivers import Sql
from runguard.state.sql.ledger import CHARGE, CLOSED, STREAM, Known, Ledger, Refill, names_changed_by
from runguard.state.sql.records import Records

_REFILL_ROWS = 2000  # at a time, so that Redis is never busy for long

log = logging.getLogger(__name__)


class Shard:
    def __init__(self, sql: Sql, account: int, known: Known | None = None) -> None:
        self.ledger = Ledger(sql, account, known)
        self.records = Records(sql, account)
        self._sql = sql
        self._account = account
        self._history: list[tuple[bytes, bool]] = []  # with whether its charge counts

    def read(self, query: Query) -> Values:
        ledger, now = self.ledger, query.now
        return Values(
            [self.records.get(key, now, query.with_logs) for key in query.keys],
            [ledger.mark(key, now) for key in query.keys],
            balances_of(ledger.balances(query, query.without_hold)),
            bool(query.charge_id and ledger.get(CHARGE + query.charge_id, now)),
        )

    def commit(self, commit: Commit) -> Applied | Values:
        query = commit.query
        if not self._may_apply(commit):
            return self.read(query)
        if commit.change is not None:
            self._apply(commit.change, commit.history)
        after = self.ledger.balances(query)
        for key, write in zip(query.keys, commit.writes, strict=False):
            kept = pack(after) if write.keeps_balances else pack_balances(write.balances)
            self.records.write(key, write, query.now, kept)
        for key, write in commit.side_writes.items():
            self.records.write(key, write, query.now, b"")
        return Applied(balances_of(after))

    def replay(self, entries: Sequence[Entry], is_in_redis: bool = False) -> bool:
        """Apply those that have not been applied yet. Returns whether there were any."""
        ledger = self.ledger
        ledger.load({STREAM + entry.stream for entry in entries})
        applied = {stream: ledger.applied(stream) for stream in {entry.stream for entry in entries}}
        latest: dict[str, Entry] = {}
        changes = []
        for entry in entries:
            is_new = entry.number > applied[entry.stream]
            if is_new:
                applied[entry.stream], latest[entry.stream] = entry.number, entry
            if (is_new or (is_in_redis and applied[entry.stream] == CLOSED)) and (change := _read(entry)):
                changes.append((change, entry.history, is_new))
        ledger.load(name for change, _, _ in changes for name in names_changed_by(change))
        for change, history, is_new in changes:
            if is_new:
                self._apply(change, history, True, is_in_redis)
            else:
                ledger.void(change)
        for entry in latest.values():
            ledger.note_applied(entry)
        return bool(latest)

    def sync(self, outbox: Sequence[Entry], remembered: Sequence[Entry], installed: int | None) -> Refill:
        """Apply Redis's outbox, and whatever it has lost of this server's commits. Returns what Redis lacks.

        `installed` is the revision that Redis has. It is None if the outbox has more entries, and then no rows
        are returned.
        """
        ledger = self.ledger
        self.flush()  # commits that share this transaction must have their revisions first
        # A ledger that has begun anew also has revision 0, and lacks what its outbox holds.
        was_in_step = ledger.revision == installed != 0
        self.replay(outbox, is_in_redis=True)
        has_lost_some = self.replay(remembered)
        self.flush()
        if installed is None:
            return Refill([], -1, ledger.revision, {})
        if was_in_step and not has_lost_some and not ledger.has_corrected:
            return Refill([], ledger.revision, ledger.revision, {})
        return ledger.refill(installed, _REFILL_ROWS)

    def flush(self) -> None:
        if self._history:
            self._sql.put(tables.outbox, [(self._account, self.ledger.next_revision(), pack(self._history))])
            self._history = []
        self.records.flush()
        self.ledger.flush()

    def _may_apply(self, commit: Commit) -> bool:
        ledger, query, change = self.ledger, commit.query, commit.change
        if change is not None and change.charge_id and ledger.get(CHARGE + change.charge_id, query.now):
            return False
        for key, seen in zip(query.keys, commit.seen, strict=False):
            mark = ledger.mark(key, query.now)
            if (self.records.version(key, query.now), mark.expires if mark else 0) != (
                seen.version,
                seen.mark_expires,
            ):
                return False
        for numbers, most in zip(ledger.balances(query, query.without_hold), commit.at_most, strict=False):
            if most is not None and _total(*numbers) > to_parts(most):
                return False
        return True

    def _apply(
        self, change: Change, history: bytes, is_late: bool = False, is_in_redis: bool = False
    ) -> None:
        is_new_charge = self.ledger.apply(change, is_late, is_in_redis)
        if change.dropped:
            self.records.drop(change.dropped)
        if history:
            self._history.append((history, is_new_charge))


def _total(dollars: int, picos: int, _: int, held_dollars: int, held_picos: int, __: int) -> tuple[int, int]:
    carry, picos = divmod(picos + held_picos, PICOS)
    return dollars + held_dollars + carry, picos


def _read(entry: Entry) -> Change | None:
    try:
        return unpack_change(entry.change)
    except (msgspec.DecodeError, UnicodeError):
        log.error("An entry in the outbox is unreadable, and is dropped.")
        metrics.DROPPED_EVENTS.inc()
        return None

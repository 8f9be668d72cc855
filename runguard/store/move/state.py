"""Turns the rows of the SQLite state store into the values that the Redis one would hold."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from runguard.engine.session import SESSION_IDLE_SECONDS
from runguard.lib.money import ZERO
from runguard.store.accounts import Listing
from runguard.store.move.base import MoveError
from runguard.store.move.redis_target import LISTING
from runguard.store.move.redis_values import Fields, Items, Member, StreamEntry, String, Value
from runguard.store.run_summary import read_summary
from runguard.store.spend_rows import row_of
from runguard.store.state.amounts import read_amount, read_totals
from runguard.store.state.base import (
    CUSTOMER_LEDGER_SECONDS,
    IDEMPOTENCY_SECONDS,
    scoped_key,
)
from runguard.store.state.redis.shards import PREFIXES, claim_key, place
from runguard.store.state.redis.spend_queue import spend_arguments, summary_arguments
from runguard.store.state.sqlite.file import StateFile
from runguard.store.state.sqlite.sessions import _timeline_range
from runguard.wire import Trip

# Tests fail when the state file has a table, or a kind of mark, that is not listed here.
CARRIED_TABLES = frozenset(
    {"sessions", "runs", "timeline", "events", "marks", "ledgers", "holds", "spend", "spend_source"}
)
CARRIED_MARKS = frozenset(
    {"claim", "receipt", "charged", "counted", "record", "batch", "periods", "directory"}
)

# All spend waits in one shard, so that a refund cannot overtake the charge that it corrects.
_PENDING_SPEND = f"{PREFIXES[0]}spend"
_DAY_SECONDS = 86_400


class Part(NamedTuple):
    """The rows of a query, and what each becomes."""

    name: str
    query: str
    values_of: Callable[..., Iterator[Value]]


class _Step(msgspec.Struct):
    """Part of a receipt, or of a line of a timeline."""

    decision_id: str = ""
    session_key: str = ""


class StateCopy:
    """`path` is a copy of the state file, which this may change."""

    def __init__(self, path: Path, now: float) -> None:
        StateFile(path, lambda: now).close()  # brings an earlier release's file up to date
        self._db = sqlite3.connect(path, isolation_level=None)
        self._now = now
        self._is_cluster = False
        self._source_name = ""
        self.parts = [
            Part("sessions", "SELECT id, key, version, head, expires FROM sessions", self._session),
            Part("ledgers", "SELECT app, day, day_usd, month_usd, held_usd FROM ledgers", self._ledger),
            Part(
                "holds", "SELECT app, day, id, usd, expires FROM holds JOIN ledgers USING (app)", self._hold
            ),
            Part("queued trips", "SELECT id, event, timeline FROM events ORDER BY id", self._trip),
            Part(
                "queued spend",
                "SELECT batch, label, cost_usd, input_tokens, output_tokens FROM spend "
                "WHERE run_summary IS NULL",
                self._spend,
            ),
            Part(
                "queued runs",  # of two summaries of a run, the one that is in no batch yet is the later
                "SELECT run_summary, min(batch) FROM spend WHERE run_summary IS NOT NULL GROUP BY label",
                self._run_summary,
            ),
            Part("receipts and records", "SELECT key, value, expires FROM marks", self._mark),
        ]

    def close(self) -> None:
        self._db.close()

    def app_uids(self) -> set[str]:
        """Those that the last server to use this file knew."""
        for (stored,) in self._db.execute("SELECT value FROM marks WHERE key = 'directory'"):
            with contextlib.suppress(msgspec.DecodeError, UnicodeError):
                return {app.uid for app in msgspec.json.decode(stored, type=Listing).apps}
        return set()

    def prepare(self, source_name: str, stored_batch: Callable[[str], int], is_cluster: bool) -> None:
        """`stored_batch` gives the number of the last batch that the database has had from a source."""
        db, self._source_name, self._is_cluster = self._db, source_name, is_cluster
        for table in ("sessions", "marks"):
            db.execute(f"DELETE FROM {table} WHERE expires <= ?", (self._now,))
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
        kinds = db.execute("SELECT DISTINCT substr(key, 1, instr(key || ':', ':') - 1) FROM marks")
        if (
            unknown := {name for (name,) in tables} - CARRIED_TABLES
            | {kind for (kind,) in kinds} - CARRIED_MARKS
        ):
            raise MoveError(
                f"The state file holds what this release cannot move: {', '.join(sorted(unknown))}."
            )
        # In Redis the queue has another name, under which the database would store such a batch again.
        name = self._old_source()[0]
        db.execute("DELETE FROM spend WHERE batch BETWEEN 1 AND ?", (stored_batch(name),))
        self._index_recent_steps()

    def count(self, part: Part) -> int:
        return int(self._db.execute(f"SELECT count(*) FROM ({part.query})").fetchone()[0])

    def rows(self, part: Part) -> Iterator[tuple[Any, ...]]:
        return self._db.execute(part.query)

    def queued_usd(self) -> Decimal:
        costs = self._db.execute("SELECT cost_usd FROM spend WHERE run_summary IS NULL")
        return sum((read_amount(cost) for (cost,) in costs), ZERO)

    def fixed_values(self, listing: Listing) -> list[Value]:
        """The keys and policies come from the database, since the file's copy of them may be behind."""
        source = {"name": self._source_name.encode(), "number": b"%d" % self._old_source()[1]}
        return [
            String(LISTING, msgspec.json.encode(listing)),
            String(f"{LISTING}:revision", listing.revision.encode()),
            Fields(f"{_PENDING_SPEND}:source", source),
        ]

    def _session(
        self, session: int, key: str, version: bytes, head: bytes, expires: float
    ) -> Iterator[Value]:
        prefix = place(key)[1]
        runs = self._db.execute("SELECT run, data FROM runs WHERE session = ?", (session,))
        fields = {name: _bytes(value) for name, value in (("v", version), ("h", head), *runs)}
        yield Fields(f"{prefix}s:{key}", fields, expires)
        if entries := self._timeline(session):
            yield Items(f"{prefix}t:{key}", entries, expires)

    def _ledger(self, key: str, day: str, day_usd: str, month_usd: str, held_usd: str) -> Iterator[Value]:
        totals = read_totals(day, day_usd, month_usd)
        fields = {
            "day": totals.day.encode(),
            "day_usd": _amount(totals.day_usd),
            "month_usd": _amount(totals.month_usd),
            "held_usd": _amount(read_amount(held_usd)),
        }
        yield Fields(_ledger_name(key), fields, self._ledger_expiry(key, day))

    def _hold(self, key: str, day: str, hold_id: str, usd: str, until: float) -> Iterator[Value]:
        """Also one that has run out: its ledger counts it until the next posting lets it go."""
        name, expires = _ledger_name(key), self._ledger_expiry(key, day)
        yield Fields(name, {f"hold:{hold_id}": _amount(read_amount(usd))}, expires)
        yield Member(f"{name}:holds", hold_id, until, expires)

    def _trip(self, position: int, event: bytes, timeline: bytes) -> Iterator[Value]:
        """In its session's shard, so that it stays ahead of that session's later trips."""
        prefix, event = PREFIXES[0], _bytes(event)
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            trip = msgspec.json.decode(event, type=Trip)
            prefix = place(scoped_key(trip.app_uid, trip.session_id))[1]
        yield StreamEntry(
            f"{prefix}events", f"1-{position}", {b"event": event, b"timeline": _bytes(timeline)}
        )

    def _spend(self, batch: int, label: bytes, *sums: Any) -> Iterator[Value]:
        """A batch keeps its number, so the ledgers that have had it pass over it."""
        if (row := row_of(label, *sums)) is not None:
            field, *numbers = spend_arguments([row])
            key = f"{_PENDING_SPEND}:batch" if batch else _PENDING_SPEND
            yield Fields(key, {field: " ".join(map(str, numbers)).encode()})

    def _run_summary(self, packed: bytes, _batch: int) -> Iterator[Value]:
        """In its session's shard, where the run's next summary replaces it."""
        if (run := read_summary(packed)) is not None:
            field, value = summary_arguments([run])
            prefix = place(scoped_key(run.app_uid, run.session_id))[1]
            yield Fields(f"{prefix}spend", {field: _bytes(value)})

    def _mark(self, key: str, value: bytes, expires: float | None) -> Iterator[Value]:
        kind, _, name = key.partition(":")
        (app_uid, _, rest), value = name.partition(":"), _bytes(value)
        if kind in ("counted", "record"):
            yield String(f"{place(name)[1]}{key}", value, expires)
        elif kind == "charged":
            yield String(f"{_ledger_name(app_uid)}:charged:{rest}", value, expires)
        elif kind == "batch" and rest == self._old_source()[0]:
            yield Fields(_ledger_name(app_uid), {f"batch:{source_in_redis(self._source_name)}": value})
        elif kind == "periods":  # the name is an app's uid, a colon, and perhaps a customer's digest
            yield Fields(_ledger_name(name.rstrip(":")), {"periods": value}, expires if rest else None)
        elif kind == "receipt":
            for prefix in self._session_prefixes(name):
                yield String(f"{prefix}r:{name}", value, expires)
        elif kind == "claim":  # on a cluster, the session and the ledger each keep their own
            visited = {*self._session_prefixes(name), place(app_uid)[1]} if self._is_cluster else {""}
            for prefix in visited:
                yield String(claim_key(name, prefix, self._is_cluster), value, expires)

    def _session_prefixes(self, idempotency_key: str) -> list[str]:
        """Redis looks for a receipt in its session's shard. If that is not known, it goes to every shard."""
        found = self._db.execute("SELECT value FROM marks WHERE key = ?", (f"receipt:{idempotency_key}",))
        step = _read_step((found.fetchone() or [b""])[0])
        if step.session_key:
            return [place(step.session_key)[1]]
        rows = self._db.execute("SELECT prefix FROM steps WHERE id = ?", (step.decision_id,))
        return [prefix for (prefix,) in rows] or PREFIXES

    def _index_recent_steps(self) -> None:
        """An earlier release's receipts do not name their session, but the timelines do."""
        db = self._db
        db.execute("CREATE TEMP TABLE steps (id, prefix, PRIMARY KEY (id, prefix)) WITHOUT ROWID")
        receipts = db.execute("SELECT value FROM marks WHERE key GLOB 'receipt:*'")
        if all(_read_step(receipt).session_key for (receipt,) in receipts):
            return
        since = self._now - IDEMPOTENCY_SECONDS + SESSION_IDLE_SECONDS
        db.execute("BEGIN")
        for session, key in db.execute("SELECT id, key FROM sessions WHERE expires >= ?", (since,)):
            ids = filter(None, (_read_step(entry).decision_id for entry in self._timeline(session)))
            db.executemany(
                "INSERT OR IGNORE INTO steps VALUES (?, ?)", [(each, place(key)[1]) for each in ids]
            )
        db.execute("COMMIT")

    def _timeline(self, session: int) -> list[bytes]:
        query = "SELECT entry FROM timeline WHERE id >= ? AND id < ? ORDER BY id"
        return [_bytes(entry) for (entry,) in self._db.execute(query, _timeline_range(session))]

    def _old_source(self) -> tuple[str, int]:
        name, number = self._db.execute("SELECT name, number FROM spend_source").fetchone() or ("", 0)
        return name, number

    def _ledger_expiry(self, key: str, day: str) -> float | None:
        """An app's lasts. A customer's was last used no later than the end of its day."""
        if ":" not in key:
            return None
        try:
            last_used = datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp() + _DAY_SECONDS
        except (TypeError, ValueError):
            last_used = self._now
        return min(last_used, self._now) + CUSTOMER_LEDGER_SECONDS


def source_in_redis(name: str) -> str:
    """What the ledgers and the database call the queue that the spend is moved to."""
    return f"0-{name}"


def _ledger_name(key: str) -> str:
    return f"{place(key.partition(':')[0])[1]}l:{key}"


def _amount(usd: Decimal) -> bytes:
    return f"{usd:.12f}".encode()


def _bytes(stored: Any) -> bytes:
    """A damaged value travels as it is, and the server deals with it as it would have."""
    return stored if isinstance(stored, bytes) else str(stored).encode()


def _read_step(stored: bytes) -> _Step:
    try:
        return msgspec.json.decode(_bytes(stored), type=_Step)
    except (msgspec.DecodeError, UnicodeError):
        return _Step()

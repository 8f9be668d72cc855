"""What the state store has missed of one session."""

import asyncio
import secrets
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from runguard.accounts.key_cache import App
from runguard.lib.money import ZERO
from runguard.store.run_summary import RunSummary
from runguard.store.spend_rows import SpendRow, label_of
from runguard.store.state.base import TIMELINE_ENTRIES, Change, Claim, Snapshot
from runguard.store.state.memory.known import changed, size_of

# Of Python's objects, beside the bytes that they hold.
_BACKLOG_BYTES = 2500
_ITEM_BYTES = 600
_LINE_BYTES = 50


class Entry(Struct):
    """A request that the store may have counted already: its write got no reply, or it can be sent twice."""

    request_id: str
    rows: Sequence[SpendRow] = ()
    lost_write: asyncio.Task[bool] | None = None
    claim: Claim | None = None
    receipt: bytes = b""
    hold_id: str | None = None  # that it settles
    charge_id: str | Claim = ""  # under which the ledgers count it once
    spend_key: str = ""  # under which the store counts a charge with no session once
    run: int = 0
    calls: int = 0  # that it added to that run

    @property
    def cost_usd(self) -> Decimal:
        return sum((row.cost_usd for row in self.rows), ZERO)

    @property
    def is_in_doubt(self) -> bool:
        return self.lost_write is not None and not self.lost_write.done()

    @property
    def has_landed(self) -> bool:
        """Whether the write that got no reply is known to have been applied."""
        write = self.lost_write
        return bool(
            write and write.done() and not (write.cancelled() or write.exception()) and write.result()
        )

    @property
    def size(self) -> int:
        return _ITEM_BYTES * (1 + len(self.rows)) + len(self.receipt)


class Trips(NamedTuple):
    """The events of one request, with the timeline that this process had then."""

    events: Sequence[bytes]
    timeline: Sequence[bytes]

    @property
    def size(self) -> int:
        return _ITEM_BYTES + sum(map(len, (*self.events, *self.timeline)))


class Hold(NamedTuple):
    request_id: str
    usd: Decimal
    until: float
    customer_id: str | None


class Backlog:
    """With no `session_id`, it holds the trips and spend of an app's sessions that memory had no room for."""

    def __init__(self, key: str, app: App, session_id: str | None, base: Snapshot, now: float) -> None:
        self.key, self.app, self.session_id = key, app, session_id
        self.stamp = secrets.token_hex(8)  # by which the store counts it once
        self.began_at = self.used_at = self.sealed_at = now
        self.base = self.state = base  # the session before the first local decision, and after the latest
        self.customer_id: str | None = None  # the first that its requests named
        self.timeline: deque[bytes] = deque()
        self.summaries: dict[str, RunSummary] = {}  # by epoch
        self.trips: deque[Trips] = deque()
        self.entries: deque[Entry] = deque()
        self.sums: dict[bytes, SpendRow] = {}  # of all other requests, by label
        self.reservations: set[str] = set()  # the requests whose holds it has not seen settled
        self.holds: dict[str, Hold] = {}  # in the ledgers, and still open
        self.releases: dict[str, str | None] = {}  # of holds from before it began, with their customers
        self.records: dict[str, tuple[bytes | None, int]] = {}  # None deletes it
        self.owner: str | None = None  # the customer that the store has for it, once its write-back has asked
        self.is_in_ledgers = False
        self._bytes = _BACKLOG_BYTES  # of the timeline, the trips and the entries

    @property
    def size(self) -> int:
        items = len(self.summaries) + len(self.sums) + len(self.releases) + len(self.reservations)
        items += 2 * (len(self.holds) + len(self.records))
        return self._bytes + size_of(self.base) + size_of(self.state) + _ITEM_BYTES * items

    @property
    def has_state(self) -> bool:
        return self.state is not self.base

    @property
    def is_halted(self) -> bool:
        return any(summary.halted_by for summary in self.summaries.values())

    def rows(self) -> Iterator[SpendRow]:
        yield from self.sums.values()
        for entry in self.entries:
            yield from entry.rows

    def apply(self, change: Change, entry: Entry, reserves: bool) -> None:
        self.reservations.discard(entry.hold_id or "")
        if reserves:
            self.reservations.add(entry.request_id)
        self.add_entry(entry)
        if change.fresh:
            self.base = Snapshot()
        self.state = changed(self.state, change)
        self.summaries |= {summary.epoch: summary for summary in change.summaries}
        for line in change.entries:
            self.timeline.append(line)
            self._bytes += len(line) + _LINE_BYTES
        self.trim_timeline(TIMELINE_ENTRIES)
        if change.events:
            self.add_trips(Trips(change.events, list(self.timeline)))

    def trim_timeline(self, length: int) -> None:
        while len(self.timeline) > length:
            self._bytes -= len(self.timeline.popleft()) + _LINE_BYTES

    def add_trips(self, trips: Trips) -> None:
        self.trips.append(trips)
        self._bytes += trips.size

    def pop_trips(self) -> Trips:
        """The newest."""
        self._bytes -= self.trips[-1].size
        return self.trips.pop()

    def add_entry(self, entry: Entry) -> None:
        if entry.lost_write or entry.claim or entry.hold_id:
            self.entries.append(entry)
            self._bytes += entry.size
        else:
            self.add_sums(entry.rows)

    def add_sums(self, rows: Iterable[SpendRow]) -> None:
        add_rows(self.sums, rows)

    def sum_entries(self, keep: int = 0, doubtful_too: bool = False) -> int:
        """Reduce all but the latest to their spend, and say how many. A repeat of those then counts again."""
        entries, kept = self.entries, []
        before = len(entries)
        while len(entries) > keep:
            entry = entries.popleft()
            if not doubtful_too and (entry.is_in_doubt or entry.has_landed):
                kept.append(entry)
                continue
            self._bytes -= entry.size
            self.add_sums(entry.rows)
        entries.extendleft(reversed(kept))
        return before - len(entries)


def add_rows(sums: dict[bytes, SpendRow], rows: Iterable[SpendRow]) -> None:
    for row in rows:
        earlier = sums.get(label := label_of(row))
        sums[label] = (
            row
            if earlier is None
            else replace(
                row,
                cost_usd=earlier.cost_usd + row.cost_usd,
                input_tokens=earlier.input_tokens + row.input_tokens,
                output_tokens=earlier.output_tokens + row.output_tokens,
            )
        )

"""What a store is. It keeps two kinds of thing for each account.

- **Records** are versioned values, such as a session's loop windows. They stay in the store that wrote them, and
  losing one costs no money.
- **The ledger** has counters, holds and marks. Every change to it reaches the database, which refills Redis.

A store knows nothing of caps, sessions or periods. Times are epoch seconds on the caller's clock.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from decimal import Decimal
from typing import Protocol, Self

import msgspec
from msgspec import Struct

from runguard.common.money import ZERO, from_parts, to_parts

LOG_ENTRIES = 128
DROP_KEPT_SECONDS = 3 * 3600  # longer than a dropped record could live on in a snapshot
LONGEST_HOLD_SECONDS = 25 * 3600  # a hold that ends later than this was taken on a wrong clock
NOTED_HOLD_GRACE_SECONDS = 60  # how long before its expiry a hold with a note is handed back, to be settled


class StoreUnavailableError(Exception):
    """The store is down, frozen or full. A commit that ended in this may have been applied, once."""


class RerouteError(StoreUnavailableError):
    """Nothing was applied, because the store must be synced first or another one has taken over."""


class StoreBusyError(Exception):
    """The store works, but others keep winning. Nothing was applied."""


def counter_name(scope: str, period: str = "") -> str:
    """Holds are taken on a scope, and count against all of its counters."""
    return f"{scope}/{period}"


class Balance(Struct, frozen=True):
    """A counter, with the open holds on its scope."""

    usd: Decimal = ZERO
    tokens: int = 0
    held_usd: Decimal = ZERO
    holds: int = 0


# Lua reads the next five by position. It has only floats, so an amount is whole dollars and picodollars.


class Addition(Struct, array_like=True):
    """Added to a counter, which never goes below zero and starts afresh once it has expired."""

    expires: float
    dollars: int
    picos: int
    tokens: int
    counter: str

    @classmethod
    def of(cls, counter: str, usd: Decimal, tokens: int, expires: float) -> Self:
        return cls(expires, *to_parts(usd), tokens, counter)


class Spread(Struct, array_like=True):
    """One amount, added to the counter of each scope in each period. It takes a fifth of those additions' room."""

    dollars: int
    picos: int
    scopes: Sequence[str]
    periods: Mapping[str, float]  # with when their counters expire


class Hold(Struct, array_like=True, omit_defaults=True):
    expires: float
    dollars: int
    picos: int
    scopes: Sequence[str]  # none once it is released
    id: str
    note: str = ""  # for whoever must settle it. With one, the database keeps it open past its expiry.

    @classmethod
    def of(cls, hold_id: str, usd: Decimal, scopes: Sequence[str], expires: float, note: str = "") -> Self:
        return cls(expires, *to_parts(usd), scopes, hold_id, note)


class Mark(Struct, array_like=True, frozen=True):
    """A small value that must outlast Redis. Of two for one key, the one that expires later wins."""

    expires: float
    value: str

    @classmethod
    def replacing(cls, previous: "Mark | None", value: str, expires: float) -> Self:
        return cls(max(expires, previous.expires + 0.001) if previous else expires, value)


class Change(Struct, array_like=True):
    """What a commit does to the ledger, in this order."""

    at: float
    cleared: Sequence[str] = ()  # counters to set to zero; their scopes lose their holds too
    charge_id: str = ""  # additions with the same id count once, in whichever stores they land
    charge_expires: float = 0
    additions: Sequence[Addition] = ()
    releases: Sequence[str] = ()  # of holds
    holds: Sequence[Hold] = ()
    marks: Mapping[str, Mark] = {}
    dropped: Sequence[str] = ()  # the keys of records to delete from every store
    spreads: Sequence[Spread] = ()  # they count as additions
    expiries: Mapping[str, float] = {}  # by counter. Unlike an addition's, each may be earlier than it was.


class Entry(Struct, array_like=True):
    """A commit on its way to the database, which applies each stream's numbers once and in order."""

    stream: str
    number: int
    change: bytes
    history: bytes


class Record(Struct):
    version: str
    value: bytes
    parts: dict[str, bytes] = {}
    log: list[bytes] = []  # only if it was asked for
    balances: list[Balance] = []  # see `Write.keeps_balances`


class Query(Struct):
    now: float
    keys: Sequence[str] = ()  # each may have a record, a mark, or both
    counters: Sequence[str] = ()
    charge_id: str = ""
    without_hold: str = ""  # the balances leave this one out
    with_logs: bool = False


class Values(Struct):
    """The answer to a query, in the order of its keys and counters."""

    records: Sequence[Record | None]
    marks: Sequence[Mark | None]
    balances: Sequence[Balance]
    is_charged: bool = False


class Write(Struct):
    """A record's new contents. The first write goes to the query's first key, and so on."""

    version: str
    value: bytes
    seconds: int
    parts: Mapping[str, bytes] = {}
    dropped_parts: Sequence[str] = ()
    log: Sequence[bytes] = ()  # appended; the last LOG_ENTRIES are kept
    replaces: bool = False  # forget the stored parts and log first
    keeps_balances: bool = False  # store the balances after this commit, so that a repeat can report them
    balances: Sequence[Balance] = ()  # to keep instead, for a record that comes from another store


class Seen(Struct, array_like=True):
    """What a key must still have: its record's version and its mark's expiry, or nothing."""

    version: str = ""
    mark_expires: float = 0

    @classmethod
    def of(cls, record: Record | None, mark: Mark | None) -> Self:
        return cls(record.version if record else "", mark.expires if mark else 0)


class Commit(Struct):
    """Applies wholly, or not at all if a condition fails or its charge has been counted before."""

    query: Query
    seen: Sequence[Seen] = ()  # for the query's first keys
    at_most: Sequence[Decimal | None] = ()  # limits on spent plus held, for the query's first counters
    writes: Sequence[Write] = ()
    change: Change | None = None
    history: bytes = b""  # for the outbox; it needs a change
    side_writes: Mapping[str, Write] = {}  # to records outside the query, whatever they hold


class Applied(Struct):
    balances: Sequence[Balance]


class Store(Protocol):
    """Every method may raise StoreUnavailableError."""

    name: str  # for messages; holds no password

    async def read(self, account: int, query: Query) -> Values: ...

    async def commit(self, account: int, commit: Commit, entry: Entry | None = None) -> Applied | Values:
        """A commit that is rejected returns the current values. `entry` is its change as the database will get it."""

    def scan(self, account: int, prefix: str) -> AsyncIterator[list[str]]:
        """The keys of records, some at a time."""


PackedBalances = list[tuple[int, int, int, int, int, int]]

pack = msgspec.msgpack.Encoder().encode
unpack_change = msgspec.msgpack.Decoder(Change).decode
_unpack_balances = msgspec.msgpack.Decoder(PackedBalances).decode


def read_balances(packed: bytes) -> list[Balance]:
    return balances_of(_unpack_balances(packed))


def pack_balances(balances: Sequence[Balance]) -> bytes:
    if not balances:
        return b""
    return pack([(*to_parts(b.usd), b.tokens, *to_parts(b.held_usd), b.holds) for b in balances])


def balances_of(numbers: PackedBalances) -> list[Balance]:
    return [
        Balance(from_parts(dollars, picos), tokens, from_parts(held, held_picos) if holds else ZERO, holds)
        for dollars, picos, tokens, held, held_picos, holds in numbers
    ]

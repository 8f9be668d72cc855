"""What both state stores offer: one small interface for each job."""

import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from decimal import Decimal
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from runguard.lib.money import ZERO
from runguard.store.run_summary import RunSummary
from runguard.store.spend_rows import SpendBatch, SpendRow
from runguard.wire import AppSpend

DEADLINE_SECONDS = 0.25
TIMELINE_ENTRIES = 128
IDEMPOTENCY_SECONDS = 15 * 60
CHARGE_MARK_SECONDS = 2 * 3600
CUSTOMER_LEDGER_SECONDS = 35 * 86_400  # after its last use, which is longer than any month
TURN = b"turn:"  # how a session's version begins while one request has the session to itself


class StoreUnavailableError(Exception):
    """The store is down, frozen or full. A write that ended in this may have been applied, once."""


class StoreBusyError(Exception):
    """The store works, but others keep winning. Nothing was applied."""


class IdempotencyConflictError(Exception):
    """The idempotency key was used before, with another body. Nothing was applied."""


def scoped_key(app_uid: str, name: str) -> str:
    """A key for an id that a user chose. It ends in hex digits, which also choose its shard."""
    return f"{app_uid}:{xxh3_128_hexdigest(name.encode('utf-8', 'surrogatepass'))}"


class Claim(Struct):
    """A request's use of an idempotency key. The first use is kept for IDEMPOTENCY_SECONDS."""

    key: str
    body_digest: str
    step_id: str

    @property
    def value(self) -> bytes:
        return f"{self.body_digest}:{self.step_id}".encode()

    def conflicts_with(self, earlier: bytes | None) -> bool:
        """A damaged value conflicts with nothing."""
        first_use = earlier and re.fullmatch(rb"(\w+):[0-9a-f]+", earlier)
        return bool(first_use and first_use[1].decode() != self.body_digest)


def ledger_key(app_uid: str, customer_id: str | None) -> str:
    return app_uid if customer_id is None else scoped_key(app_uid, customer_id)


class Snapshot(Struct):
    """A session at one version, with those of its runs that were asked for (None: not stored)."""

    version: bytes = b""
    head: bytes | None = None
    runs: Mapping[int, bytes | None] = {}


class Change(Struct):
    """One atomic write to a session. It applies only while the stored version is `expected`."""

    expected: bytes
    version: bytes
    head: bytes
    runs: dict[int, bytes]
    dropped_runs: Sequence[int] = ()
    entries: Sequence[bytes] = ()  # for the timeline, as JSON
    events: Sequence[bytes] = ()  # each is queued with a copy of the timeline
    fresh: bool = False  # forget whatever is stored first
    claim: Claim | None = None
    receipt: bytes = b""  # the answer, kept for repeats of the claim
    spend: Sequence[SpendRow] = ()
    summaries: Sequence[RunSummary] = ()  # they wait in the spend's queue


class Posting(Struct):
    """One atomic visit to an app's ledger: release a hold, charge, then hold if there is room."""

    now: float
    day: str
    release: str = ""
    charge: Decimal = ZERO  # below zero, a refund
    charge_id: str | Claim = ""  # a charge with an id counts once
    hold_id: str = ""
    hold: Decimal = ZERO
    least_hold: Decimal | None = None  # without room for `hold`, what room there is, if at least this
    hold_until: float = 0
    daily_cap: Decimal | None = None
    monthly_cap: Decimal | None = None
    customer_id: str | None = None  # whose ledger gets the same release, charge and hold
    customer_daily_cap: Decimal | None = None
    customer_monthly_cap: Decimal | None = None
    attempt: str = ""  # by which it can be withdrawn
    # It undoes its attempt, which may not have arrived yet. A charge stands while any attempt at it does.
    is_withdrawal: bool = False
    # If `now` is in doubt, holds that end after this are kept, though they count as expired.
    surely_past: float | None = None


class Charge(NamedTuple):
    customer_id: str | None  # None: it is for the app's own ledger
    day: str
    usd: Decimal


class Totals(NamedTuple):
    """What a ledger holds for the latest day that it has seen."""

    day: str = ""
    day_usd: Decimal = ZERO
    month_usd: Decimal = ZERO

    def on(self, day: str) -> "Totals":
        """It never goes backwards, since servers' clocks differ."""
        if day <= self.day:
            return self
        return Totals(day, ZERO, self.month_usd if day[:7] == self.day[:7] else ZERO)

    def plus(self, day: str, usd: Decimal) -> "Totals":
        latest, day_usd, month_usd = self.on(day)
        return Totals(
            latest,
            max(day_usd + usd, ZERO) if day == latest else day_usd,
            max(month_usd + usd, ZERO) if day[:7] == latest[:7] else month_usd,
        )


class Queued(Struct):
    """A trip event on its way to the database."""

    ticket: tuple[int, bytes]
    event: bytes
    timeline: bytes  # a JSON array


Kind = Literal["session", "receipt", "record"]


class Found(NamedTuple):
    """Something of an app's that may hold its users' text."""

    kind: Kind
    key: str
    value: bytes  # of a session, its head
    place: str  # which only the store understands


class Sessions(Protocol):
    async def load(self, key: str, run: int) -> Snapshot: ...

    async def commit(self, key: str, change: Change) -> bool | bytes:
        """True if applied, False if the version has moved on, or else the receipt of the claim's first use.

        Raises IdempotencyConflictError.
        """

    async def set_version(self, key: str, run: int, version: bytes, over: bytes = b"") -> Snapshot:
        """Load the session, after giving it this version unless it is missing or has a TURN other than `over`."""

    async def keep_receipt(self, key: str, claim: Claim, receipt: bytes) -> bool:
        """For an answer that was given without the store. False if the same request already has another."""

    async def timeline(self, key: str) -> list[bytes]: ...

    async def delete(self, key: str) -> bool: ...


class Ledgers(Protocol):
    async def post(self, app_uid: str, posting: Posting) -> AppSpend:
        """The ledger after the release and the charge, without the posting's own hold."""

    async def add_batch(self, app_uid: str, source: str, number: int, charges: Sequence[Charge]) -> None:
        """Unless the app has had this batch, or a later one from the same source."""

    async def totals(self, app_uid: str, customer_ids: Sequence[str | None], day: str = "") -> list[Totals]:
        """On that day, or else on the day of each one's latest use. None stands for the app itself."""


class SpendQueue(Protocol):
    """Sums of spend on their way to the database. Most get here through `Sessions.commit`."""

    async def add(self, charge_key: str, rows: Sequence[SpendRow]) -> None:
        """For a charge that belongs to no stored session. Its key counts once in IDEMPOTENCY_SECONDS."""

    async def batches(self, or_fail: bool = False, routine: bool = False) -> list[SpendBatch]:
        """Each source's batch. It is handed out again, unchanged, until it is removed.

        A cluster's node that is down is passed over, unless `or_fail` is set.
        A `routine` read is cheap: it may leave what other servers have queued for a later one.
        """

    async def remove(self, batches: Sequence[SpendBatch]) -> None: ...


class TripQueue(Protocol):
    """Trips on their way to the database. Most get here through `Sessions.commit`."""

    async def add(self, key: str, events: Sequence[bytes], entries: Sequence[bytes]) -> None:
        """Queue events that belong to no stored session."""

    async def oldest(self, limit: int, or_fail: bool = False, routine: bool = False) -> list[Queued]:
        """Some of the oldest events. They stay queued until they are removed. The options are as for spend."""

    async def remove(self, events: Sequence[Queued]) -> None: ...


class KeyCopy(Protocol):
    """A copy of the keys and policies, for servers that start while the database is down."""

    async def save(self, revision: str, listing: bytes) -> None: ...

    async def revision(self) -> str | None: ...

    async def load(self) -> bytes | None: ...


class Records(Protocol):
    """Small values that outlive a session, and expire. A key is a `scoped_key`, so it begins with its app."""

    async def put(self, key: str, value: bytes, seconds: int) -> None: ...

    async def get(self, key: str) -> bytes | None: ...

    async def delete(self, key: str) -> None: ...


class Erasing(Protocol):
    """None of this is quick, and none of it holds up a request for long."""

    def scan(self, app_uid: str) -> AsyncIterator[Found]: ...

    async def delete(self, found: Sequence[Found]) -> None: ...

    async def delete_ledger(self, app_uid: str, customer_id: str) -> None: ...

    async def delete_app(self, app_uid: str) -> None:
        """All but what it has in the queues."""

    async def scrub(self, whatever_its_size: bool = False) -> None:
        """Clear what was deleted out of the store's files."""


class StateStore(ABC):
    """Every method of every part may raise StoreUnavailableError, and every write StoreBusyError."""

    name: str  # for messages; holds no password
    sessions: Sessions
    ledgers: Ledgers
    trips: TripQueue
    spend: SpendQueue
    key_copy: KeyCopy
    records: Records
    erasing: Erasing

    @abstractmethod
    async def sweep(self) -> None:
        """Delete what has expired."""

    @abstractmethod
    async def ping(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...


def json_array(items: Sequence[bytes]) -> bytes:
    return b"[" + b",".join(items) + b"]"

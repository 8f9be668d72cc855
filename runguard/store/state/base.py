"""What both state stores offer."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Protocol

from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from runguard.lib.money import ZERO
from runguard.wire import AppSpend

DEADLINE_SECONDS = 0.25
TIMELINE_ENTRIES = 128
IDEMPOTENCY_SECONDS = 15 * 60
CHARGE_MARK_SECONDS = 2 * 3600


class StoreUnavailableError(Exception):
    """The store is down, frozen or full. A write that ended in this may have been applied, once."""


class StoreBusyError(Exception):
    """The store works, but others keep winning. Nothing was applied."""


def scoped_key(app_uid: str, name: str) -> str:
    """A key for an id that a user chose. It ends in hex digits, which also choose its shard."""
    return f"{app_uid}:{xxh3_128_hexdigest(name.encode('utf-8', 'surrogatepass'))}"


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
    receipt_key: str | None = None
    receipt: bytes = b""


class Posting(Struct):
    """One atomic visit to an app's ledger: release a hold, charge, then hold if there is room."""

    now: float
    day: str
    release: str = ""
    charge: Decimal = ZERO
    charge_id: str = ""  # a charge with an id counts once
    hold_id: str = ""
    hold: Decimal = ZERO
    hold_until: float = 0
    daily_cap: Decimal | None = None
    monthly_cap: Decimal | None = None


class Queued(Struct):
    """A trip event on its way to the database."""

    ticket: tuple[int, bytes]
    event: bytes
    timeline: bytes  # a JSON array


class StateStore(Protocol):
    """Every method may raise StoreUnavailableError, and every write StoreBusyError."""

    name: str  # for messages; holds no password

    async def load(self, key: str, run: int) -> Snapshot: ...

    async def commit(self, key: str, change: Change) -> bool | bytes:
        """True if applied, False on a conflict, or else the receipt that an earlier commit left."""

    async def timeline(self, key: str) -> list[bytes]: ...

    async def delete(self, key: str) -> bool: ...

    async def claim(self, key: str, value: bytes) -> bytes | None:
        """Keep `value` under an idempotency key, or return the value that is there already."""

    async def receipt(self, key: str, receipt_key: str) -> bytes | None: ...

    async def post(self, app_uid: str, posting: Posting) -> AppSpend:
        """The ledger after the release and the charge, without the posting's own hold."""

    async def enqueue(self, key: str, events: Sequence[bytes], entries: Sequence[bytes]) -> None:
        """Queue events that belong to no stored session."""

    async def queued(self, limit: int) -> list[Queued]:
        """Some of the oldest events. They stay queued until they are dequeued."""

    async def dequeue(self, events: Sequence[Queued]) -> None: ...

    async def save_directory(self, revision: str, directory: bytes) -> None:
        """Keep a copy of the keys and policies, for servers that start while the database is down."""

    async def directory_revision(self) -> str | None: ...

    async def directory(self) -> bytes | None: ...

    async def sweep(self) -> None:
        """Delete what has expired."""

    async def ping(self) -> None: ...

    async def close(self) -> None: ...


def json_array(items: Sequence[bytes]) -> bytes:
    return b"[" + b",".join(items) + b"]"

"""What the readers of both old stores yield. An app's keys are its uid, a colon and a hash."""

import contextlib
import logging
from collections.abc import AsyncIterator, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple, Protocol

import msgspec

from runguard.common import metrics
from runguard.guard.history_rows import RunSummary, SpendRow

AT_A_TIME = 100

log = logging.getLogger(__name__)

_decode_label = msgspec.json.Decoder(tuple[str, str, str, str, bool, bool, bool]).decode


class Book(NamedTuple):
    """The spend of an app or a customer."""

    day: str  # the latest
    day_usd: Decimal
    month_usd: Decimal
    periods: str  # other days and months, each as name=usd/counted
    numbers: dict[str, int]  # of an app: the latest batch that it has from each source


class Sum(NamedTuple):
    row: SpendRow
    # Whether it went straight into these books, because they had caps to check.
    is_in_apps: bool
    is_in_customers: bool


class Batch(NamedTuple):
    """Spend and runs on their way to the database."""

    source: str
    number: int  # 0: it is still pending
    sums: list[Sum]
    runs: list[RunSummary]

    def is_among(self, numbers: Mapping[str, int]) -> bool:
        return 0 < self.number <= numbers.get(self.source, 0)

    def add_sum(self, label: bytes, usd: Decimal, input_tokens: int, output_tokens: int) -> None:
        app_uid, day, model, customer_id, is_fallback, is_in_apps, is_in_customers = _decode_label(label)
        row = SpendRow(app_uid, day, model, customer_id, is_fallback, usd, input_tokens, output_tokens)
        self.sums.append(Sum(row, is_in_apps, is_in_customers))

    def add_run(self, packed: bytes) -> None:
        self.runs.append(msgspec.msgpack.decode(packed, type=RunSummary))


class Trip(NamedTuple):
    event: bytes
    timeline: bytes  # a JSON array


class Session(NamedTuple):
    key: str
    head: bytes
    runs: dict[str, bytes]
    timeline: list[bytes]


class Receipt(NamedTuple):
    key: str
    answer: bytes
    claim: bytes  # the body's digest, a colon and the request's id
    expires: float


class Record(NamedTuple):
    """A pending charge, a settled hold, a tombstone or a copy of the customers' caps."""

    key: str
    value: bytes
    expires: float


Item = Trip | Session | Receipt | Record


class OldStore(Protocol):
    kind: str
    is_surely_unconverted: bool

    async def key_copy(self) -> bytes:
        """The list of apps and keys, which every old server kept there. Empty if there is none."""

    async def money(self) -> tuple[dict[str, Book], list[Batch]]:
        """The books by their keys, and each source's batches in order."""

    def items(self) -> AsyncIterator[list[Item]]:
        """Some at a time, and the trips first."""

    async def delete(self) -> None: ...

    async def aclose(self) -> None: ...


@contextlib.contextmanager
def unless_damaged(what: str) -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, ValueError, TypeError, LookupError, ArithmeticError):
        log.error("An earlier release left an unreadable %s, which is dropped.", what)
        metrics.UNREADABLE_STATE.inc()

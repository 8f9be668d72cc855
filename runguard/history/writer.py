"""Carries trips, spend and runs from the store's outbox into the history, each exactly once."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from runguard.accounts.key_cache import App, KeyCache
from runguard.alerts.queueing.caps import queue_cap_alerts
from runguard.alerts.queueing.trips import queue_alerts
from runguard.checks.budget import WARN_AT
from runguard.common import metrics
from runguard.db.database import Connection, Database
from runguard.guard.history import History
from runguard.guard.history_rows import SpendRow
from runguard.guard.service import Guard
from runguard.history.late_names import apply_late_names
from runguard.history.runs.storage import store_runs
from runguard.history.spend.storage import claim_numbers, store_spend
from runguard.history.tombstones import Tombstones
from runguard.history.trips.events import store_trips
from runguard.history.trips.search import Timeline
from runguard.state.base import StoreUnavailableError
from runguard.state.sql.store import OutboxRow
from runguard.wire import CapUse, Trip

_ROWS_READ, _ALL_ROWS = 500, 2**31
_STEPS_IN_A_PORTION = 10_000  # after an outage, all that has waited would not fit into one transaction's time
_TRIPS_IN_A_PORTION = 256
_CATCH_UP_TIMEOUTS = 20

log = logging.getLogger(__name__)

_unpack_history = msgspec.msgpack.Decoder(History).decode


class _Steps(NamedTuple):
    """One row of the outbox."""

    row: OutboxRow
    steps: list[History]


class HistoryWriter:
    def __init__(
        self, database: Database, guard: Guard, keys: KeyCache, timeout: float, on_alerts: Callable[[], None]
    ) -> None:
        self._database = database
        self._guard = guard
        self._stores = guard.stores
        self._keys = keys
        self._catch_up_seconds = _CATCH_UP_TIMEOUTS * timeout
        self._on_alerts = on_alerts
        self._draining = asyncio.Lock()
        self._oldest_at: float | None = None  # of the steps that could not be stored

    async def drain(self) -> None:
        """The routine job. It does not wait for the next sync of an account that has just tripped."""
        accounts, self._guard.tripped_accounts = self._guard.tripped_accounts, set()
        await asyncio.gather(
            *(self._stores.of(account).sync() for account in accounts), return_exceptions=True
        )
        try:
            await self._drain(None)
        finally:
            now = self._guard.clock()
            metrics.EVENT_BACKLOG_AGE.set(
                now - min(self._oldest_at or now, self._stores.waiting_since or now, now)
            )

    async def catch_up(self, account: int) -> None:
        """Call this before reading the history, so that every request that has been answered is in it."""
        with contextlib.suppress(StoreUnavailableError, TimeoutError):
            async with asyncio.timeout(self._catch_up_seconds):
                with contextlib.suppress(StoreUnavailableError):
                    await self._stores.of(account).sync()
                await self._database.if_writable(lambda: self._drain(account))

    async def drain_all(self, account: int) -> None:
        """Store all that was committed before now, or raise."""
        await self._stores.of(account).sync()
        await self._drain(account)

    async def store_waiting_runs(self, app: App, customer_id: str) -> set[str]:
        """Store a customer's runs ahead of the rest of the outbox. Returns the sessions of others' waiting runs."""
        await self._stores.of(app.account_id).sync()
        rows = await self._stores.sql.pending(_ALL_ROWS, app.account_id)
        runs = (
            run for portion in _portions(rows) for _, steps in portion for step in steps for run in step.runs
        )
        named = [run for run in runs if run.app_uid == app.uid and run.customer_id is not None]
        await self._database.write(store_runs, [run for run in named if run.customer_id == customer_id])
        return {run.session_id for run in named if run.customer_id != customer_id}

    async def _drain(self, account: int | None) -> None:
        while True:
            async with self._draining:
                rows = await self._stores.sql.pending(_ROWS_READ, account)
                for portion in _portions(rows):
                    self._oldest_at = min((step.at for _, steps in portion for step in steps), default=None)
                    uses = await self._nearly_spent(portion)
                    if await self._database.write(_store, portion, uses, self._guard.clock()):
                        self._on_alerts()
                    await self._stores.sql.acknowledge([row for row, _ in portion])
                self._oldest_at = None
            if len(rows) < _ROWS_READ:
                return

    async def _nearly_spent(self, portion: Sequence[_Steps]) -> list[CapUse]:
        """The caps that these steps count against, and that are at least 80% spent."""
        by_app: defaultdict[str, list[SpendRow]] = defaultdict(list)
        for charge in (charge for _, steps in portion for step in steps for charge in step.spend):
            by_app[charge.app_uid].append(charge)
        uses = await asyncio.gather(
            *(
                self._guard.cap_uses(
                    app, sorted({c.customer_id for c in rows}), sorted({c.key_id for c in rows})
                )
                for uid, rows in by_app.items()
                if (app := self._keys.app_with_uid(uid)) is not None
            )
        )
        return [use for of_app in uses for use in of_app if use.spent_usd >= use.cap_usd * WARN_AT]


def _portions(rows: Sequence[OutboxRow]) -> Iterator[list[_Steps]]:
    portion: list[_Steps] = []
    step_count = trip_count = 0
    for row in rows:
        steps = [step for item in row.items if (step := _read_step(*item)) is not None]
        portion.append(_Steps(row, steps))
        step_count += len(steps)
        trip_count += sum(len(step.trips) + len(step.parts) for step in steps)
        if step_count >= _STEPS_IN_A_PORTION or trip_count >= _TRIPS_IN_A_PORTION:
            yield portion
            portion, step_count, trip_count = [], 0, 0
    if portion:
        yield portion


def _store(
    connection: Connection, portion: Sequence[_Steps], nearly_spent: Sequence[CapUse], now: float
) -> int:
    """Returns how many alerts were queued."""
    are_new = claim_numbers(connection, [(f"account-{row.account}", row.number) for row, _ in portion])
    steps = [step for (_, steps), is_new in zip(portion, are_new, strict=True) if is_new for step in steps]
    parts = (part for step in steps for part in (step, *step.parts))
    trips = [(trip, part) for part in parts for packed in part.trips if (trip := _read_trip(packed))]
    app_uids = {row.app_uid for step in steps for row in step.spend}
    app_uids |= {run.app_uid for step in steps for run in step.runs}
    erased = Tombstones(
        connection, app_uids | {trip.app_uid for trip, _ in trips}, [step.at for step in steps]
    )

    charges = [(charge, step.at) for step in steps for charge in step.spend]
    for charge, at in charges:
        if charge.customer_id and erased.covers(charge.app_uid, None, charge.customer_id, at):
            charge.customer_id = ""
    store_spend(connection, charges)
    runs = (run for step in steps for run in step.runs)
    store_runs(
        connection, (r for r in runs if not erased.covers(r.app_uid, r.session_id, r.customer_id, r.last_at))
    )

    # Whoever stored the other steps has alerted for them, and their customers may have been erased since.
    owners = {(charge.app_uid, owner) for charge, _ in charges for owner in (None, charge.customer_id)}
    alerts = queue_cap_alerts(
        connection, [u for u in nearly_spent if (u.app_uid, u.customer_id) in owners], now
    )

    kept = [
        (trip, _read_timeline(step))
        for trip, step in trips
        if not erased.covers(trip.app_uid, trip.session_id, trip.event.customer_id, trip.event.at)
    ]
    new, refused = store_trips(connection, kept) if kept else ([], 0)
    metrics.DROPPED_EVENTS.inc(refused)
    apply_late_names(connection, (names for step in steps for names in step.late_names))
    return alerts + queue_alerts(connection, new, now)


def _read_step(packed: bytes, is_new_charge: bool) -> History | None:
    try:
        step = _unpack_history(packed)
    except (msgspec.DecodeError, UnicodeError):
        log.error("A step in the outbox is unreadable, and is dropped.")
        metrics.DROPPED_EVENTS.inc()
        return None
    if not is_new_charge:
        step.spend = []
    return step


def _read_trip(packed: bytes) -> Trip | None:
    try:
        return msgspec.json.decode(packed, type=Trip)
    except (msgspec.DecodeError, UnicodeError):
        log.error("A queued event is unreadable and is dropped.")
        metrics.DROPPED_EVENTS.inc()
        return None


def _read_timeline(step: History) -> Timeline:
    try:
        timeline = msgspec.json.decode(b"[%b]" % b",".join(step.timeline), type=Timeline)
    except (msgspec.DecodeError, UnicodeError):
        log.error("A trip's timeline is unreadable, so the trip is stored without it.")
        return []
    return (
        [{"customer": step.first_customer} | entry for entry in timeline] if step.first_customer else timeline
    )

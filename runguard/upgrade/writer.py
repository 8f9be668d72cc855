"""Commits old state to today's stores. Money is added to what is there, and nothing else replaces anything.

Changes to the ledger go straight to the database. In Redis, one that got no answer would be void, and yet its charge's
id would turn the next attempt away.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from decimal import Decimal

import msgspec
from msgspec import Struct

from runguard.checks.budget import BudgetState
from runguard.common.bodies.lenient_json import encode_json
from runguard.common.ids import scoped_key
from runguard.common.masking.stand_ins import with_stand_ins_within
from runguard.common.money import ZERO
from runguard.engine.session import FORMAT, SESSION_IDLE_SECONDS
from runguard.guard import tombstones
from runguard.guard.counters import Span, ledger_scopes, spans_at
from runguard.guard.history import History
from runguard.guard.receipts import Receipt
from runguard.guard.request import receipts_of
from runguard.guard.stored_session import StoredSession
from runguard.proxy.background import pending_charges_of
from runguard.state.base import (
    Addition,
    Applied,
    Change,
    Commit,
    Hold,
    Mark,
    Query,
    Record,
    Seen,
    Values,
    Write,
    counter_name,
    pack,
)
from runguard.state.failover import Stores
from runguard.upgrade import old
from runguard.upgrade.check_states import convert_check_states
from runguard.upgrade.old_secrets import masked_json
from runguard.upgrade.renames import Renames, rename_in_session
from runguard.upgrade.totals import Totals, periods_of
from runguard.wire import Decision, Trip

_VERSION = "upgrade"  # of a session that has not been used since
_QUEUED_ID_SECONDS = 400 * 86_400  # for as long as an interrupted conversion might wait


class _Head(Struct):
    """What a session's head had, and today's lacks. Holds are known by their ids' digests."""

    settled: list[int] = []


class _Budget(Struct):
    spent: Decimal = ZERO
    tokens: int = 0
    holds: dict[int, tuple[Decimal, float]] = {}  # with each one's expiry
    settled: list[int] = []  # 8c31be7 kept them here
    added: Decimal = ZERO


class _Owned(Struct):
    session_key: str = ""  # 8c31be7 did not say


class Writer:
    """Whatever belongs to an app that the database does not have is left out."""

    def __init__(
        self, stores: Stores, clock: Callable[[], float], accounts: dict[str, int], renames: Renames
    ) -> None:
        self._stores = stores
        self._clock = clock
        self._accounts = accounts
        self._renames = renames
        self._changed: set[int] = set()
        self._owed: set[int] = set()  # accounts that have pending charges
        self._tombstones: dict[str, Mark] = {}

    async def raise_totals(self, totals: Totals, are_old: bool = True) -> None:
        """Add to each counter, until the old spend in it is at least this, or without `are_old`, all its spend."""
        spans = spans_at(self._clock())
        periods = {name: spans[period] for period, name in periods_of(spans["day"].began).items()}
        by_account: dict[int, defaultdict[tuple[str, Span], Decimal]] = {}
        for (app_uid, scope, period), usd in totals.items():
            if app_uid in self._accounts and period in periods and usd.is_finite() and usd > 0:
                account = self._accounts[app_uid]
                sums = by_account.setdefault(account, defaultdict(Decimal))
                with_account = ledger_scopes(account, app_uid, None, None).values()
                for each in with_account if scope == app_uid else [scope]:
                    sums[each, periods[period]] += usd
        for account, sums in by_account.items():
            wanted = [(*counter, usd) for counter, usd in sums.items()]
            for start in range(0, len(wanted), old.AT_A_TIME):
                await self._raise_some(account, wanted[start : start + old.AT_A_TIME], are_old)

    async def queue(self, batches: Iterable[old.Batch]) -> None:
        """For the history. Their money is in the totals."""
        for batch in batches:
            now = self._clock()
            by_account: defaultdict[int | None, History] = defaultdict(lambda: History(self._clock()))
            for row, _, _ in batch.sums:
                by_account[self._accounts.get(row.app_uid)].spend.append(row)
            for run in batch.runs:
                by_account[self._accounts.get(run.app_uid)].runs.append(run)
            name = pack(batch).hex()  # pending spend has no number
            for account, history in by_account.items():
                if account is not None:
                    await self._queue_once(account, name, history, now)

    async def write(self, items: Iterable[old.Item]) -> None:
        await _together(map(self._write, items))

    async def finish(self) -> None:
        """Afterwards the database has all that was written, and so has Redis."""
        # A tombstone names no account. It stops only what began earlier, which can only be a pending charge.
        for account in self._owed:
            for key, mark in self._tombstones.items():
                await self._mark_if_absent(account, key, mark)
        for account in self._changed:
            await self._stores.of(account).sync()

    async def _raise_some(
        self, account: int, wanted: Sequence[tuple[str, Span, Decimal]], are_old: bool
    ) -> None:
        """Each counter has a twin that counts its old spend alone."""
        self._changed.add(account)
        counters = [span.counter(scope) for scope, span, _ in wanted]
        measured = [counter_name(scoped_key("upgrade", each)) for each in counters] if are_old else counters
        query = Query(self._clock(), counters=measured)
        result: Applied | Values = await self._stores.sql.read(account, query)
        while isinstance(result, Values):
            additions = [
                Addition.of(counter, usd - so_far.usd, 0, span.expires)
                for (scope, span, usd), twin, so_far in zip(wanted, measured, result.balances, strict=True)
                if usd > so_far.usd
                for counter in {span.counter(scope), twin}
            ]
            if not additions:
                return
            at_most = [balance.usd + balance.held_usd for balance in result.balances]
            change = Change(query.now, additions=additions)
            result = await self._stores.sql.commit(account, Commit(query, at_most=at_most, change=change))

    async def _queue_once(self, account: int, name: str, history: History, now: float) -> None:
        change = Change(now, charge_id=scoped_key("upgrade", name), charge_expires=now + _QUEUED_ID_SECONDS)
        await self._commit(account, change, history=pack(history))

    async def _write(self, item: old.Item) -> None:
        with old.unless_damaged(type(item).__name__.lower()):
            now = self._clock()
            if isinstance(item, old.Trip):
                await self._write_trip(item, now)
                return
            app_uid, _, name = item.key.partition(":")
            if isinstance(item, old.Record) and app_uid == "erased":
                self._tombstones |= tombstones.placed([item.key], float(item.value))
            elif (account := self._accounts.get(app_uid)) is None:
                return
            elif isinstance(item, old.Session):
                await self._write_session(account, item, now)
            elif item.expires <= now:
                return
            elif isinstance(item, old.Receipt):
                await self._write_receipt(account, f"{receipts_of(app_uid)}:{name}", item, now)
            elif item.value == b"1":  # a settled hold, under the id of its charge
                await self._commit(account, Change(now, charge_id=item.key, charge_expires=item.expires))
            else:
                self._owed.add(account)
                pending = Mark(item.expires, str(_renamed_json(item.value), "utf-8"))
                await self._mark_if_absent(account, f"{pending_charges_of(app_uid)}:{name}", pending)

    async def _write_trip(self, queued: old.Trip, now: float) -> None:
        trip = msgspec.json.decode(queued.event, type=Trip)
        self._renames.learn(trip.session_id)  # before anything is awaited, since its session may be next
        history = History(trip.event.at, trips=[masked_json(queued.event)])
        with old.unless_damaged("timeline"):
            lines = msgspec.json.decode(queued.timeline, type=list[msgspec.Raw])
            history.timeline = [masked_json(bytes(line)) for line in lines]
        if (account := self._accounts.get(trip.app_uid)) is not None:
            await self._queue_once(account, queued.event.hex(), history, now)

    async def _write_session(self, account: int, item: old.Session, now: float) -> None:
        key, app_uid = self._renames.key(item.key), item.key.partition(":")[0]
        stored = StoredSession(Record("", item.head, item.runs), None, now, is_copy=True)
        if stored.is_new:  # it has expired
            return
        session, budget = stored.session, _Budget()
        with old.unless_damaged("budget"):
            budget = msgspec.msgpack.decode(session.states.pop("budget", pack({})), type=_Budget)
        runs = stored.all_runs()
        convert_check_states(session, runs.values())
        stored.replace_runs(rename_in_session(session, runs))
        expires = min(session.last_at, now) + SESSION_IDLE_SECONDS
        await _together(
            self._commit(account, Change(now, charge_id=_hold_name(key, hold), charge_expires=expires))
            for hold in (*msgspec.msgpack.decode(item.head, type=_Head).settled, *budget.settled)
        )

        scopes = [key, *ledger_scopes(account, app_uid, None, session.customer_id).values()]
        change = Change(
            now, charge_id=scoped_key("upgrade", item.key), charge_expires=now + 2 * SESSION_IDLE_SECONDS
        )
        if budget.spent or budget.tokens:
            change.additions = [Addition.of(counter_name(key), budget.spent, budget.tokens, expires)]
        change.holds = [
            Hold.of(_hold_name(key, hold), usd, scopes, until)
            for hold, (usd, until) in budget.holds.items()
            if until > now
        ]

        session.format = FORMAT
        if budget.added:
            session.states["budget"] = pack(BudgetState(budget.added))
        timeline = []
        for line in item.timeline:
            with old.unless_damaged("line of a timeline"):
                timeline.append(masked_json(line))
        write, _, checkpoint = stored.write(_VERSION, timeline, keeps_windows=False)
        write.seconds = math.ceil(expires - now)
        if await self._write_if_absent(account, key, write) and checkpoint is not None:
            whole = msgspec.structs.replace(change, marks={key: checkpoint})
            await self._commit(account, whole, {key: Seen("" if self._stores.redis else _VERSION)})
        await self._commit(account, change)  # also for a session that is in use; it counts once

    async def _write_receipt(self, account: int, key: str, item: old.Receipt, now: float) -> None:
        body_digest = str(item.claim, "ascii").partition(":")[0]
        owner = self._renames.key(msgspec.json.decode(item.answer, type=_Owned).session_key)
        decision = msgspec.json.decode(_renamed_json(item.answer), type=Decision)
        write = Receipt(owner, body_digest, decision, []).write()
        write.seconds, write.keeps_balances = math.ceil(item.expires - now), False  # it has its figures
        await self._write_if_absent(account, key, write)
        await self._commit(
            account, Change(now, charge_id=f"{key}:{body_digest}", charge_expires=item.expires)
        )

    async def _write_if_absent(self, account: int, key: str, write: Write) -> bool:
        """Returns whether the record is a converted one, from this attempt or another."""
        commit = Commit(Query(self._clock(), [key]), [Seen()], writes=[write])
        result = await self._stores.commit(account, commit)
        return isinstance(result, Applied) or Seen.of(result.records[0], None).version == write.version

    async def _mark_if_absent(self, account: int, key: str, mark: Mark) -> None:
        await self._commit(account, Change(self._clock(), marks={key: mark}), {key: Seen()})

    async def _commit(
        self, account: int, change: Change, seen: Mapping[str, Seen] = {}, history: bytes = b""
    ) -> None:
        """It is rejected if its charge has been counted, or if a key has something else."""
        self._changed.add(account)
        query = Query(change.at, list(seen), charge_id=change.charge_id)
        await self._stores.sql.commit(
            account, Commit(query, list(seen.values()), change=change, history=history)
        )


async def _together(work: Iterable[Awaitable[object]]) -> None:
    """After a failure, nothing is left running."""
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result


def _renamed_json(stored: bytes) -> bytes:
    value = msgspec.json.decode(stored)
    return stored if (renamed := with_stand_ins_within(value)) == value else encode_json(renamed)


def _hold_name(session_key: str, hold: int) -> str:
    """As `hold_name` gives it, from the digest of the hold's id."""
    app_uid, _, session = session_key.partition(":")
    return scoped_key(app_uid, f"settled:{session}:{hold}")

"""Erases a customer, a session or a whole app from both stores. See docs/privacy.md.

Tombstones come first, so that nothing under way is stored afterwards. What tells whose a session is goes last,
so that an erasure which failed halfway finds everything again when it is repeated.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Concatenate, ParamSpec, Protocol

from runguard.accounts import audit
from runguard.accounts import queries as accounts
from runguard.accounts.audit import Actor, Target
from runguard.accounts.audit_log import AuditLog
from runguard.accounts.cap_cache import CustomerCaps
from runguard.accounts.customer_caps import erase_caps
from runguard.accounts.key_cache import App, KeyCache
from runguard.accounts.setup.status import SetupStatus
from runguard.accounts.stops import Stops
from runguard.checks.spiral.repeats.streaks import Streak
from runguard.common.ids import scoped_key
from runguard.db.database import Connection, Database, DatabaseUnavailableError
from runguard.engine.customers import tag_of
from runguard.guard import tombstone_names
from runguard.guard.counters import customer_scope, spans_at
from runguard.guard.receipts import Receipt
from runguard.guard.service import Guard
from runguard.guard.tasks import mark_of
from runguard.guard.tombstones import placed
from runguard.history import tombstones
from runguard.history.erasure import app_removal, mentions, portions, shared_history, shared_state
from runguard.history.erasure import trips_and_runs as history
from runguard.history.erasure.state_search import ErasableState, search
from runguard.history.erasure.trips_and_runs import Selection
from runguard.history.spend.storage import disown_some_spend
from runguard.history.writer import HistoryWriter
from runguard.proxy import background
from runguard.proxy.links import Links
from runguard.proxy.pending_charges import PendingCharge, edited_note
from runguard.state.base import Change, Commit, Query, StoreBusyError, StoreUnavailableError
from runguard.state.failover import Stores

KEYS_SETTLE_SECONDS = 2  # after which every server has heard that a key is revoked
_PAUSE_SECONDS = 0.03  # between portions; SQLite's waiting writers only look for the lock now and then
_COUNTED = {"events": "trips", "runs": "runs", "keys": "keys", "channels": "channels"}

P = ParamSpec("P")


@dataclass
class _Subject:
    """Who is being erased, as far as is known."""

    app: App
    customer_id: str | None
    session_ids: set[str] = field(default_factory=set)
    session_keys: set[str] = field(default_factory=set)  # of those that have served nobody else
    shared_ids: set[str] = field(default_factory=set)  # of sessions that have served others
    counts: Counter[str] = field(default_factory=Counter)
    was_gone: bool = False  # a session that an earlier erasure has taken

    def has_part_in(self, streaks: list[Streak]) -> bool:
        sessions = {session for streak in streaks for session in streak.sessions}
        customers = {streak.customer for streak in streaks}
        is_customers = self.customer_id is not None and mark_of(self.customer_id) in customers
        return is_customers or not sessions.isdisjoint(map(mark_of, self.session_keys))

    def owns(self, receipt: Receipt, held: ErasableState) -> bool:
        """A halt's refusal counts as theirs in any session that they shared, since it may quote their step."""
        if receipt.session_key in self.session_keys or self.customer_id is None:
            return receipt.session_key in self.session_keys
        served = held.sessions.get(receipt.session_key, [])
        if receipt.decision.halt and shared_state.may_have_served(served, self.customer_id):
            return True
        return (receipt.customer or next(iter(served), "")) == tag_of(self.customer_id)


class Parts(Protocol):
    """The parts of a server that hold anything of an app's."""

    clock: Callable[[], float]
    database: Database
    state: Stores
    keys: KeyCache
    stops: Stops
    customer_caps: CustomerCaps
    audit_log: AuditLog
    setup_status: SetupStatus
    guard: Guard
    links: Links
    history: HistoryWriter

    async def upgrade_state(self) -> None: ...


class Eraser:
    """Every method raises if a store cannot be reached, and may then be called again."""

    def __init__(self, services: Parts) -> None:
        self._services = services
        self._database = services.database
        self._state = services.state

    async def erase_customer(self, actor: Actor, app: App, customer_id: str) -> dict[str, int]:
        """Returns how many sessions, runs and trips went."""
        return (await self.erase_customer_from(actor, [app], customer_id))[app.app_id]

    async def erase_customer_from(
        self, actor: Actor, apps: Sequence[App], customer_id: str
    ) -> dict[str, dict[str, int]]:
        """Returns the counts by app."""
        return await self._erase(actor, [_Subject(app, customer_id) for app in apps])

    async def erase_session(self, actor: Actor, app: App, session_id: str) -> dict[str, int]:
        subject = _Subject(app, None, {session_id}, {scoped_key(app.uid, session_id)})
        subject.was_gone = not await self._holds(app, session_id)
        return (await self._erase(actor, [subject]))[app.app_id]

    async def apps_with_session(self, apps: Collection[App], session_id: str) -> list[App]:
        """Those that hold anything of it, or else those in which an erasure of it was begun lately."""
        await self._services.audit_log.flush()
        for account_id in {app.account_id for app in apps}:
            await self._services.history.drain_all(account_id)
        read = self._database.read
        return [app for app in apps if await self._holds(app, session_id)] or [
            app
            for app in apps
            if await read(tombstones.stands, tombstone_names.of_session(scoped_key(app.uid, session_id)))
        ]

    async def remove_app(self, actor: Actor, app: App) -> dict[str, int]:
        """The app stays listed until all else has gone, so that a removal which failed can be repeated."""
        services = self._services
        await self._begin()
        await services.keys.change(app_removal.shut, app.row, services.clock())
        await self._place_tombstones(app, [tombstone_names.of_app(app.uid)])
        await asyncio.sleep(KEYS_SETTLE_SECONDS)
        await services.history.drain_all(app.account_id)
        held = await search(self._state, app)
        for keys in _chunks(held.pending_charges):
            await background.store_pending_charges(services.guard, app, dict.fromkeys(keys))
        nameless = partial(PendingCharge.without_ids, keep_customer=False)
        await self._state.sql.edit_notes(app.account_id, partial(edited_note, app.uid, nameless))
        await self._drop(app, [*held.receipts, *held.links, *held.traces, *held.tasks], held.sessions)
        counts = dict.fromkeys(_COUNTED.values(), 0)
        for table in app_removal.tables_to_empty(app.row):
            deleted = await self._in_portions(app_removal.delete_some_rows, app.row, table)
            if table.name in _COUNTED:
                counts[_COUNTED[table.name]] = deleted
        self._state.cache.forget(lambda key: key.startswith(app.uid))
        await services.audit_log.flush()
        await self._database.write(app_removal.erase_names, app.row)
        await self._finish()
        await services.keys.change(app_removal.delete_app, actor, app.row, counts)
        # Only its name and policy are left to clear, and a repeat would no longer find the app.
        with contextlib.suppress(StoreUnavailableError, StoreBusyError, DatabaseUnavailableError):
            await self._finish()
        return counts

    async def scrub(self, whatever_their_size: bool = False) -> None:
        await self._database.scrub(whatever_their_size)
        await self._state.scrub(whatever_their_size)

    async def _erase(self, actor: Actor, subjects: Sequence[_Subject]) -> dict[str, dict[str, int]]:
        await self._begin()
        for subject in subjects:
            for _ in range(2):  # the second takes what requests stored during the first
                await self._sweep(subject)
        await self._finish()
        by_app = {}
        for subject in subjects:
            kind: audit.Kind = "session" if subject.customer_id is None else "customer"
            sessions = 0 if subject.was_gone else max(len(subject.session_keys), len(subject.session_ids))
            counts = {"sessions": sessions, "runs": subject.counts["runs"], "trips": subject.counts["trips"]}
            await self._database.write(
                audit.record, actor, f"{kind}.erased", Target(subject.app, kind), counts
            )
            by_app[subject.app.app_id] = counts
        return by_app

    async def _sweep(self, subject: _Subject) -> None:
        services, app, customer_id = self._services, subject.app, subject.customer_id
        if customer_id is not None:
            # Their runs tell which sessions are theirs, and the tombstone would drop those that are waiting.
            subject.shared_ids |= await services.history.store_waiting_runs(app, customer_id)
            await self._place_tombstones(app, [tombstone_names.of_customer(app.uid, customer_id)])
        await self._state.of(app.account_id).sync()
        held = await search(self._state, app)
        if customer_id is not None:
            await self._find_sessions(subject, customer_id, held)
        await self._place_tombstones(app, [tombstone_names.of_session(key) for key in subject.session_keys])
        await services.history.drain_all(app.account_id)
        for session_ids in _chunks(subject.session_ids - subject.shared_ids):
            await self._delete_history(subject, Selection(session_ids=session_ids))
            await self._database.write(_erase_session_names, app, session_ids)
        await self._lift_stops(subject)
        await self._clear_state(subject, held)
        if customer_id is not None:
            await self._delete_unnamed(subject, customer_id)
            await self._leave_live_sessions(subject, customer_id, held)
            await self._leave_shared_history(subject, customer_id)
            await self._delete_history(subject, Selection(customer_id))
            await self._erase_customers_own(app, customer_id)

    async def _find_sessions(self, subject: _Subject, customer_id: str, held: ErasableState) -> None:
        app, read, tag = subject.app, self._database.read, tag_of(customer_id)
        subject.session_ids |= await read(history.sessions_of, app.row, customer_id)
        subject.session_ids |= {
            pending.session_id
            for pending in held.pending_charges.values()
            if pending.customer_id == customer_id
        }
        live = {key for key, served in held.sessions.items() if tag in served}
        # The state store has only the hashes of their ids.
        if nameless := live - _keys_of(app, subject.session_ids).keys():
            candidates = _keys_of(app, await read(history.sessions_without_customer, app.row))
            subject.session_ids |= {candidates[key] for key in nameless & candidates.keys()}
        names = _keys_of(app, subject.session_ids)
        of_others = {key for key, served in held.sessions.items() if set(served) - {tag}}
        subject.shared_ids |= {names[key] for key in of_others & names.keys()}
        for some in _chunks(subject.session_ids):
            subject.shared_ids |= await read(shared_history.sessions_with_others, app.row, some, customer_id)
        of_others |= _keys_of(app, subject.shared_ids).keys()
        subject.session_keys = (subject.session_keys | live | names.keys()) - of_others

    async def _delete_unnamed(self, subject: _Subject, customer_id: str) -> None:
        """Their trips and runs from before a shared session was told its customer."""
        app, read = subject.app.row, self._database.read
        for session_id in subject.session_ids & subject.shared_ids:
            for row_ids in _chunks(await read(shared_history.unnamed_rows, app, session_id, customer_id)):
                await self._delete_history(subject, Selection(row_ids=row_ids))

    async def _delete_history(self, subject: _Subject, chosen: Selection) -> None:
        subject.counts["trips"] += await self._in_portions(history.delete_some_trips, subject.app.row, chosen)
        subject.counts["runs"] += await self._in_portions(history.delete_some_runs, subject.app.row, chosen)

    async def _lift_stops(self, subject: _Subject) -> None:
        """A stop holds its session's id."""
        uid = subject.app.uid
        stopped = [
            stop.session_id
            for stop in (await self._listing()).stops
            if stop.app_uid == uid
            and stop.session_id
            and scoped_key(uid, stop.session_id) in subject.session_keys
        ]
        for session_id in stopped:
            await self._database.write(accounts.remove_stop, uid, session_id)

    async def _clear_state(self, subject: _Subject, held: ErasableState) -> None:
        keys, app = subject.session_keys, subject.app

        def erased(pending: PendingCharge) -> PendingCharge:
            is_customers = subject.customer_id is not None and pending.customer_id == subject.customer_id
            is_sessions = scoped_key(app.uid, pending.session_id) in keys
            if is_customers or (is_sessions and None in (pending.customer_id, subject.customer_id)):
                return pending.without_ids(keep_customer=subject.customer_id is None)
            return pending

        for key, pending in held.pending_charges.items():
            if (nameless := erased(pending)) is not pending:
                await background.store_pending_charges(self._services.guard, app, {key: nameless})
        await self._state.sql.edit_notes(app.account_id, partial(edited_note, app.uid, erased))
        receipts = [key for key, receipt in held.receipts.items() if receipt and subject.owns(receipt, held)]
        links = [key for key, owners in held.links.items() if not owners.isdisjoint(keys)]
        tasks = [key for key, streaks in held.tasks.items() if subject.has_part_in(streaks)]
        theirs = {*keys, tag_of(subject.customer_id)}
        traces = [key for key, owners in held.traces.items() if not owners.isdisjoint(theirs)]
        await self._drop(app, [*receipts, *links, *traces, *tasks], keys)

    async def _leave_live_sessions(self, subject: _Subject, customer_id: str, held: ErasableState) -> None:
        """Those whose ids have served others too."""
        app, sessions = subject.app, self._services.guard.sessions
        edit = partial(shared_state.take_out, customer_id, self._services.clock)
        for key, served in held.sessions.items():
            if key in subject.session_keys or not shared_state.may_have_served(served, customer_id):
                continue
            if served == [tag_of(customer_id)] or not await sessions.rewrite(app, key, edit):
                await sessions.forget(app, [key])

    async def _leave_shared_history(self, subject: _Subject, customer_id: str) -> None:
        app = subject.app.row
        await self._services.history.drain_all(app.account_id)  # others' trips may hold their steps
        await self._in_portions(shared_history.leave_some_timelines, app, customer_id)
        await self._in_portions(shared_history.leave_some_runs, app, customer_id)
        subject.counts["runs"] += await self._in_portions(history.delete_some_tagged_runs, app, customer_id)

    async def _drop(self, app: App, records: Collection[str], sessions: Collection[str]) -> None:
        self._services.links.forget(records)
        self._state.cache.forget({*records}.__contains__)
        for keys in _chunks(records):
            await self._change(app, Change(self._services.clock(), dropped=keys))
        for keys in _chunks(sessions):
            await self._services.guard.sessions.forget(app, keys)
        await self._state.of(app.account_id).sync()

    async def _change(self, app: App, change: Change) -> None:
        await self._state.commit(app.account_id, Commit(Query(change.at), change=change))

    async def _erase_customers_own(self, app: App, customer_id: str) -> None:
        await self._in_portions(disown_some_spend, app.uid, customer_id)
        after: str | None = ""
        while after is not None:
            after = await self._database.write(mentions.erase_from_some_alerts, app.row, customer_id, after)
        await self._database.write(_erase_customer_name, app, customer_id, self._services.clock())
        now, scope = self._services.clock(), customer_scope(app.uid, customer_id)
        await self._change(app, Change(now, cleared=[span.counter(scope) for span in spans_at(now).values()]))
        await self._state.of(app.account_id).sync()

    async def _holds(self, app: App, session_id: str) -> bool:
        return (
            self._services.stops.find(app.uid, session_id) is not None
            or await self._services.guard.sessions.read(app, session_id) is not None
            or await self._database.read(history.knows_session, app.row, session_id)
        )

    async def _begin(self) -> None:
        """Fail before anything is changed if the state store is down, and write out what waits in memory."""
        await self._state.ping()
        await self._services.upgrade_state()  # in case a store was away at start
        await self._services.audit_log.flush()
        await self._services.setup_status.flush()

    async def _finish(self) -> None:
        """Renew the state store's copies. Their usual renewal would not tell if it failed."""
        await self._services.keys.poll()
        await self._services.keys.save_copy()
        await self._services.customer_caps.poll()
        await self._services.customer_caps.publish(even_if_current=True)
        await self.scrub()

    async def _listing(self) -> accounts.Listing:
        listing = await self._database.read(accounts.listing_unless, "no revision")
        assert listing is not None
        return listing

    async def _place_tombstones(self, app: App, names: list[str]) -> None:
        now = self._services.clock()
        for some in _chunks(names):
            await self._change(app, Change(now, marks=placed(some, now)))
            await self._database.write(tombstones.place, app.uid, some, now)

    async def _in_portions(
        self, query: Callable[Concatenate[Connection, P], int], /, *args: P.args, **kwargs: P.kwargs
    ) -> int:
        total = 0
        while deleted := await self._database.write(query, *args, **kwargs):
            total += deleted
            if deleted >= portions.ROWS:
                await asyncio.sleep(_PAUSE_SECONDS)
        return total


def _erase_session_names(connection: Connection, app: App, session_ids: Collection[str]) -> None:
    audit.erase_names(connection, app.uid, "session", session_ids)
    mentions.erase_quotes(connection, app.row, session_ids)


def _erase_customer_name(connection: Connection, app: App, customer_id: str, now: float) -> None:
    erase_caps(connection, app.uid, customer_id)
    audit.erase_names(connection, app.uid, "customer", [customer_id])
    mentions.erase_cap_marks(connection, app.row, customer_id, now)
    mentions.erase_quotes(connection, app.row, [customer_id])


def _keys_of(app: App, session_ids: Collection[str]) -> dict[str, str]:
    """By their keys in the state store. The database keeps NUL as its symbol."""
    return {
        scoped_key(app.uid, form): name for name in session_ids for form in (name, name.replace("␀", "\0"))
    }


def _chunks(names: Collection[str]) -> Iterator[list[str]]:
    listed = sorted(names)
    return (listed[start : start + portions.ROWS] for start in range(0, len(listed), portions.ROWS))

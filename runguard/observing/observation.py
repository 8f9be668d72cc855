"""Read, judge and commit a portion of spans. If the commit is rejected or the store fails, judge again."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from runguard.accounts.cap_cache import CustomerCaps
from runguard.accounts.key_cache import App
from runguard.accounts.setup.status import SetupStatus
from runguard.common.bodies.off_loop import off_loop, off_loop_if_large
from runguard.common.ids import new_id, scoped_key
from runguard.engine.session import SESSION_IDLE_SECONDS
from runguard.guard.committer import CONTENTION_SECONDS
from runguard.guard.service import Guard
from runguard.guard.stored_session import forgetting
from runguard.guard.tasks import ObservedTasks
from runguard.guard.transaction import CHARGE_ID_SECONDS
from runguard.observing.judging import Judging
from runguard.observing.reading import Reading
from runguard.observing.traces import Excerpt
from runguard.state.base import (
    LOG_ENTRIES,
    Applied,
    Balance,
    Change,
    Commit,
    Query,
    Record,
    RerouteError,
    StoreBusyError,
    Write,
    counter_name,
    pack,
)
from runguard.state.cache import Cached
from runguard.state.failover import Route, Stores

_SPANS_ON_THE_LOOP = 8
_PAUSE_SECONDS = 0.01


async def observe(
    guard: Guard,
    own_caps: CustomerCaps,
    setup: SetupStatus,
    app: App,
    key_id: str,
    portion: Sequence[Excerpt],
) -> None:
    """Raises StoreBusyError and StoreUnavailableError, after which the portion may safely be sent again."""
    judging = await _Attempts(guard.stores, own_caps, guard.clock, app, key_id, portion).commit()
    if judging is None:
        return
    for decision, step in judging.decided:
        setup.decided(app.uid, key_id, decision, step)
    for row in judging.history.spend:
        if row.is_fallback and row.cost_usd > 0:
            setup.charged_fallback(app.uid, row.model)
    if judging.tripped:
        guard.tripped_accounts.add(app.account_id)
        guard.tripped.set()


class _Attempts:
    """One portion's attempts to commit, on one store after another. It counts once, however often it is sent."""

    def __init__(
        self,
        stores: Stores,
        own_caps: CustomerCaps,
        clock: Callable[[], float],
        app: App,
        key_id: str,
        excerpts: Sequence[Excerpt],
    ) -> None:
        self._stores, self._own_caps, self._clock = stores, own_caps, clock
        self._app, self._key_id, self._excerpts = app, key_id, excerpts
        ids = [excerpt.trace_id + span.span_id for excerpt in excerpts for span in excerpt.spans]
        self._charge_id = scoped_key(app.uid, f"spans:{''.join(ids)}")
        self._off_loop = off_loop if len(ids) > _SPANS_ON_THE_LOOP else off_loop_if_large
        self._unanswered: tuple[Change, bytes] | None = None  # a commit that may have been applied

    async def commit(self) -> Judging | None:
        """None if nothing was new. Raises StoreBusyError and StoreUnavailableError."""
        may_fall_back = self._app.policy.general.on_store_failure == "local"
        try:
            return await self._stores.on_any_route(self._app.account_id, may_fall_back, self._commit_on)
        finally:
            if self._unanswered is not None:
                # A retry may find it applied, though the database voids it. Under its id it counts once.
                self._stores.of(self._app.account_id).save_later(*self._unanswered)

    async def _commit_on(self, route: Route) -> Judging | None:
        cache, began = self._stores.cache, time.monotonic()
        tasks = ObservedTasks(self._app.uid, cache)
        rejections = 0
        while True:
            reading = Reading(route, cache, self._app, self._key_id, self._clock())
            if not await reading.load(self._excerpts, self._charge_id, self._own_caps):
                return None
            judging = Judging(reading, tasks)
            await self._off_loop(judging.judge)
            if not judging.changed:
                return None
            logs = await reading.logs(session for session, _ in judging.tripped)
            for (_, history), log in zip(judging.tripped, logs, strict=True):
                history.timeline = [*log, *history.timeline][-LOG_ENTRIES:]
                judging.history.parts.append(history)
            commit, copies = await self._off_loop(self._commit_of, route, reading, judging)
            tasks.add_to(commit)

            assert commit.change is not None
            charge = replace(commit.change, marks=judging.marks, cleared=(), dropped=())
            earlier, self._unanswered = self._unanswered, (charge, commit.history)
            try:
                result = await route.commit(commit)
            except RerouteError:
                self._unanswered = earlier
                raise
            if isinstance(result, Applied):
                self._unanswered = None
                tasks.applied(commit)
                self._remember(commit, result, copies)
                return judging
            self._unanswered, rejections = earlier, rejections + 1
            tasks.rejected(result)
            if time.monotonic() - began > CONTENTION_SECONDS and rejections > 2:
                raise StoreBusyError
            await asyncio.sleep(random.uniform(0, _PAUSE_SECONDS * (rejections - 1)))

    def _commit_of(
        self, route: Route, reading: Reading, judging: Judging
    ) -> tuple[Commit, dict[str, Cached]]:
        """With the records as they will then be."""
        now, version = reading.now, new_id()
        expires, keeps_windows = now + SESSION_IDLE_SECONDS, route.is_fallback and not route.is_memory
        marks, writes, copies = dict(judging.marks), {}, {}
        sessions = {trace.session.key: trace.session for trace in judging.changed}
        for key, (stored, log) in ((key, (each.stored, each.log)) for key, each in sessions.items()):
            writes[key], record, mark = stored.write(
                version, log[-LOG_ENTRIES:], keeps_windows, route.is_memory
            )
            copies[key] = Cached(record, mark or stored.mark, Balance(), expires, route.is_memory)
            if mark is not None:
                marks[key] = mark
        for trace in judging.changed:
            value = pack(trace.record)
            writes[trace.key] = Write(version, value, SESSION_IDLE_SECONDS)
            copies[trace.key] = Cached(Record(version, value), None, Balance(), expires, route.is_memory)
        left = [
            trace.former for trace in judging.changed if trace.former and trace.former.key not in sessions
        ]
        marks |= {session.key: forgetting(session.stored.mark, now) for session in left}
        change = Change(
            now,
            cleared=[counter_name(session.key) for session in left],
            charge_id=self._charge_id,
            charge_expires=now + CHARGE_ID_SECONDS,
            additions=judging.charges.additions(sessions),
            marks=marks,
            dropped=[session.key for session in left],
            spreads=judging.charges.spreads(sessions),
        )
        keys = [*dict.fromkeys([*writes, *reading.seen])]
        query = Query(now, keys, [*reading.balances], self._charge_id)
        seen = [reading.seen[key] for key in keys]
        return Commit(query, seen, (), [*writes.values()], change, pack(judging.history)), copies

    def _remember(self, commit: Commit, result: Applied, copies: dict[str, Cached]) -> None:
        cache = self._stores.cache
        balances = dict(zip(commit.query.counters, result.balances, strict=True))
        for key, copy in copies.items():
            cache.records[key] = copy._replace(balance=balances.pop(counter_name(key), Balance()))
        for key in commit.change.dropped if commit.change else ():
            cache.records.pop(key, None)
            del balances[counter_name(key)]
        cache.balances.update(balances)

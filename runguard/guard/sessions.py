"""Reading, resuming, editing and resetting a live session. These need the usual store, and raise as it does."""

import time
from collections.abc import Callable, Collection
from decimal import Decimal
from typing import NamedTuple

from runguard.accounts.cap_cache import CustomerCaps
from runguard.accounts.key_cache import App
from runguard.common.ids import new_id, scoped_key
from runguard.common.money import ZERO
from runguard.engine.halts import Rules, lift_eased_halt
from runguard.engine.repeats import notes_of
from runguard.engine.resume import resume
from runguard.engine.session import SESSION_IDLE_SECONDS, Run, lift_lapsed_halt, run_key
from runguard.guard.committer import CONTENTION_SECONDS
from runguard.guard.counters import rules_of
from runguard.guard.history import History
from runguard.guard.stored_session import StoredSession, forgetting
from runguard.guard.tasks import forget_streaks, mark_of
from runguard.guard.transaction import summary_of
from runguard.state.base import (
    Addition,
    Applied,
    Balance,
    Change,
    Commit,
    Query,
    Seen,
    StoreBusyError,
    StoreUnavailableError,
    counter_name,
    pack,
)
from runguard.state.failover import Stores


class LiveSession(NamedTuple):
    stored: StoredSession
    balance: Balance
    timeline: list[bytes]
    seen: Seen


class Sessions:
    def __init__(self, stores: Stores, customer_caps: CustomerCaps, clock: Callable[[], float]) -> None:
        self.customer_caps = customer_caps
        self._stores = stores
        self._clock = clock

    async def read(
        self, app: App, session_id: str, with_timeline: bool = False, may_fall_back: bool = False
    ) -> LiveSession | None:
        return await self._read(app, scoped_key(app.uid, session_id), with_timeline, may_fall_back)

    async def _read(
        self, app: App, key: str, with_timeline: bool, may_fall_back: bool = False
    ) -> LiveSession | None:
        now = self._clock()
        query = Query(now, [key], [counter_name(key)], with_logs=with_timeline)
        values = await self._stores.read(app.account_id, query, may_fall_back)
        (record,), (mark,), (balance,) = values.records, values.marks, values.balances
        stored = StoredSession(record, mark, now)
        if stored.is_new and balance == Balance():
            return None
        timeline = record.log if record and not stored.is_new else []
        return LiveSession(stored, balance, timeline, Seen.of(record, mark))

    async def latest_run(self, app: App, session_id: str, besides: str) -> Run | None:
        """The session's most recently used run other than `besides`. None also if no store answers."""
        try:
            live = await self.read(
                app, session_id, may_fall_back=app.policy.general.on_store_failure == "local"
            )
        except StoreUnavailableError:
            return None
        keys = [key for key in live.stored.session.runs if key != run_key(besides)] if live else []
        run = live.stored.run(keys[-1]) if live and keys else None
        return run and self.as_it_stands(app, run)

    def rules(self, app: App, customer_id: str | None) -> Rules:
        return rules_of(app, self.customer_caps, customer_id)

    def as_it_stands(self, app: App, run: Run) -> Run:
        """A halt that has ended is stored until the run's next step. Take it off this copy."""
        lift_lapsed_halt(run, self._clock())
        lift_eased_halt(run, self.rules(app, run.customer_id))
        return run

    async def runs_not_halted(self, app: App, session_ids: Collection[str]) -> set[str]:
        """The epochs of these sessions' runs that have no halt now."""
        now, keys = self._clock(), [scoped_key(app.uid, session_id) for session_id in session_ids]
        values = await self._stores.read(app.account_id, Query(now, keys))
        return {
            run.epoch
            for record, mark in zip(values.records, values.marks, strict=True)
            for run in StoredSession(record, mark, now).all_runs().values()
            if self.as_it_stands(app, run).halt is None
        }

    async def resume(
        self, app: App, session_id: str, add_usd: Decimal = ZERO, only_run: int | None = None
    ) -> bool:
        """Lift the halts of the session, or of the run with this key, and raise its budget. False if it is not live."""
        key = scoped_key(app.uid, session_id)

        def resumed(live: LiveSession, now: float) -> Commit:
            stored = live.stored
            stored.runs = stored.all_runs()
            chosen = [run for each, run in stored.runs.items() if only_run in (None, each)]
            resume(stored.session, chosen, app.policy, add_usd, now)
            runs = [summary_of(app.uid, session_id, stored.session, run) for run in stored.runs.values()]
            return _saving(key, live, now, now + SESSION_IDLE_SECONDS, pack(History(now, runs=runs)))

        return await self._change(app, key, resumed, may_resend=False)  # a repeat could add the budget twice

    async def keep(self, app: App, session_id: str, until: float, at_least: float) -> None:
        """Keep the session's spend `until` then, however idle it is. Do nothing if it is kept until `at_least`."""
        key = scoped_key(app.uid, session_id)

        def kept(live: LiveSession, now: float) -> Commit | None:
            if live.balance == Balance() or live.stored.session.kept_until >= at_least:
                return None
            live.stored.session.kept_until = until
            return _saving(key, live, now, until)

        await self._change(app, key, kept)

    async def release_tasks(self, app: App, session_id: str) -> bool:
        """Forget the streaks for which the session has been refused, which may outlast it. False if there are none."""
        live, now = await self.read(app, session_id), self._clock()
        if live is None:
            session = mark_of(scoped_key(app.uid, session_id))
            return await forget_streaks(self._stores, app, lambda streak: streak.refused_in == session, now)
        refused = notes_of(live.stored.session).refused
        return await forget_streaks(
            self._stores, app, lambda streak: streak.task in refused, now, {*refused.values()}
        )

    async def rewrite(
        self, app: App, key: str, edit: Callable[[StoredSession, list[bytes]], list[bytes]]
    ) -> bool:
        """Replace every copy of a session, and keep its spend. False if it is not live.

        `edit` changes the session and its runs in place, and returns the timeline.
        """

        def rewritten(live: LiveSession, now: float) -> Commit | None:
            if (stored := live.stored).is_new:
                return None
            stored.runs = stored.all_runs()
            write, checkpoint = stored.rewrite(new_id(), edit(stored, live.timeline))
            change = Change(now, marks={key: checkpoint}, dropped=[key])
            return Commit(Query(now, [key]), [live.seen], (), [write], change)

        if is_rewritten := await self._change(app, key, rewritten, with_timeline=True):
            self._stores.cache.records.pop(key, None)
        return is_rewritten

    async def forget(self, app: App, keys: list[str]) -> None:
        """Delete sessions with their own spend and holds, by their keys."""
        now = self._clock()
        values = await self._stores.read(app.account_id, Query(now, keys))
        marks = {key: forgetting(mark, now) for key, mark in zip(keys, values.marks, strict=True)}
        expiries = {counter_name(key): now + SESSION_IDLE_SECONDS for key in keys}  # some may have been kept
        change = Change(now, cleared=list(expiries), marks=marks, dropped=keys, expiries=expiries)
        await self._stores.commit(app.account_id, Commit(Query(now), change=change))
        for key in keys:
            self._stores.cache.records.pop(key, None)

    async def _change(
        self,
        app: App,
        key: str,
        make_commit: Callable[[LiveSession, float], Commit | None],
        with_timeline: bool = False,
        may_resend: bool = True,
    ) -> bool:
        """Read the session and commit, again if a request came between. False if there is nothing to commit."""
        began = time.monotonic()
        while live := await self._read(app, key, with_timeline):
            if (commit := make_commit(live, self._clock())) is None:
                break
            if may_resend:
                result = await self._stores.commit(app.account_id, commit)
            else:
                result = await (await self._stores.route(app.account_id)).commit(commit)
            if isinstance(result, Applied):
                return True
            if time.monotonic() - began > CONTENTION_SECONDS:
                raise StoreBusyError
        return False


def _saving(key: str, live: LiveSession, now: float, spend_expires: float, history: bytes = b"") -> Commit:
    """The commit that stores a changed session with a new checkpoint, and renews the counter of its spend."""
    write, _, checkpoint = live.stored.write(new_id(), (), keeps_windows=False)
    assert checkpoint is not None
    renewal = Addition.of(counter_name(key), ZERO, 0, spend_expires)
    change = Change(now, additions=[renewal], marks={key: checkpoint})
    return Commit(Query(now, [key]), [live.seen], (), [write], change, history)

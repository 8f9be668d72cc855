"""Keeps what stopped sessions have spent, so that a long stop does not end in a fresh budget."""

import asyncio
import contextlib
from collections.abc import Callable

from sqlalchemy import Connection, func, select

from runguard.accounts.key_cache import App, KeyCache
from runguard.accounts.queries import StopRow
from runguard.accounts.reach import Reach
from runguard.db.database import Database, DatabaseUnavailableError
from runguard.engine.session import RUN_IDLE_SECONDS, SESSION_IDLE_SECONDS
from runguard.guard.sessions import Sessions
from runguard.history.runs.tables import STATES, runs
from runguard.history.writer import HistoryWriter
from runguard.state.base import StoreBusyError, StoreUnavailableError

_DAY = 86_400
_KEPT_SECONDS = 30 * _DAY  # and renewed each day that the stop lasts
_LEAST_WAIT_SECONDS = 2


class StoppedSpend:
    def __init__(
        self,
        database: Database,
        keys: KeyCache,
        sessions: Sessions,
        writer: HistoryWriter,
        timeout: float,
        clock: Callable[[], float],
    ) -> None:
        self._database = database
        self._keys = keys
        self._sessions = sessions
        self._writer = writer
        self._timeout = max(timeout, _LEAST_WAIT_SECONDS)
        self._clock = clock

    async def keep_now(self, app: App, session_id: str | None) -> None:
        """After a stop, which must answer soon and needs no state store. `renew` does whatever is left undone."""
        failures = TimeoutError, DatabaseUnavailableError, StoreUnavailableError, StoreBusyError
        if stop := self._keys.stops.find(app.uid, session_id):
            with contextlib.suppress(*failures):
                async with asyncio.timeout(self._timeout):
                    await self._keep(app, stop)

    async def renew(self) -> None:
        for account_id in self._keys.account_ids:
            for app in self._keys.apps(Reach(account_id, None)):
                for stop in self._keys.stops.of(app.uid):
                    await self._keep(app, stop)

    async def _keep(self, app: App, stop: StopRow) -> None:
        if stop.session_id is not None:
            session_ids = [stop.session_id]
        else:
            await self._writer.catch_up(app.account_id)
            session_ids = await self._database.read(_interrupted, app.uid, stop.at.timestamp())
        until = self._clock() + _KEPT_SECONDS
        for session_id in session_ids:
            await self._sessions.keep(app, session_id, until, at_least=until - _DAY)


def _interrupted(connection: Connection, app_uid: str, stopped_at: float) -> list[str]:
    """The sessions with spend that were live when their app was stopped, or have called since. Costliest first."""
    cost = func.sum(runs.c.cost_order)
    query = select(runs.c.session_id).where(
        runs.c.app_uid == app_uid,
        runs.c.state.in_(STATES),
        runs.c.last_at >= stopped_at - SESSION_IDLE_SECONDS,
        ~runs.c.observed,
    )
    was_live = func.max(runs.c.last_at) >= stopped_at - RUN_IDLE_SECONDS
    query = query.group_by(runs.c.session_id).having(was_live, cost > 0).order_by(cost.desc())
    return list(connection.scalars(query))

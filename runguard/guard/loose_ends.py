"""Tidies up after requests that got no decision, once the store answers again.

A write that timed out may have been applied, or may still be. So it is first made impossible, and then looked for.
Afterwards the request holds nothing, and its charge is in the ledgers only if it is in the session.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable

import msgspec

from runguard.checks import installed_checks
from runguard.engine.decide import read_state
from runguard.engine.session import Session
from runguard.guard.transaction import read_session
from runguard.guard.turns import Turn, new_version
from runguard.store.state.base import (
    TIMELINE_ENTRIES,
    Change,
    Sessions,
    StoreBusyError,
    StoreUnavailableError,
)
from runguard.wire import digest

_MOST_WAITING = 2000  # the first of an outage matter most: later requests do not reach the store
_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 0.5
_SHUTDOWN_SECONDS = 0.5

log = logging.getLogger(__name__)


class LooseEnds:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[bool]] = set()

    def tie(self, work: Callable[[], Awaitable[bool]]) -> asyncio.Task[bool] | None:
        """Repeat the work in the background until the store lets it finish. None if too much is waiting."""
        if len(self._tasks) >= _MOST_WAITING:
            return None
        task = asyncio.create_task(_until_done(work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        if self._tasks and (left := (await asyncio.wait(self._tasks, timeout=_SHUTDOWN_SECONDS))[1]):
            log.warning("%d unanswered requests may have left holds, which will expire.", len(left))
            for task in left:
                task.cancel()
            await asyncio.wait(left)


async def _until_done(work: Callable[[], Awaitable[bool]]) -> bool:
    pause = _FIRST_PAUSE_SECONDS
    while True:
        try:
            return await work()
        except (StoreUnavailableError, StoreBusyError):
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        except Exception:
            log.exception("A request that got no answer could not be undone.")
            return False


class LostCommit(msgspec.Struct):
    """A commit that has had no reply."""

    key: str
    request_id: str
    expected: bytes
    at: float
    instalment_of: str | None  # the hold that it settles, if it leaves no line in the timeline
    was_applied: bool = False
    is_resolved: bool = False

    async def resolve(self, sessions: Sessions, clock: Callable[[], float]) -> bool:
        """Release its hold, and say whether it was applied."""
        turn = Turn(sessions, self.key)
        while not self.is_resolved:
            snapshot = await turn.take(0)
            if snapshot.head is None and self.expected:
                break
            # A session that is missing gets a version too, and stays as good as forgotten.
            session = read_session(snapshot, clock()) or Session()
            head = snapshot.head or msgspec.msgpack.encode(session)
            budget = read_state(installed_checks()["budget"], session.states)
            if budget.holds.pop(digest(self.request_id), None):
                session.states["budget"] = msgspec.msgpack.encode(budget)
                head, self.was_applied = msgspec.msgpack.encode(session), True
            self.was_applied = self.was_applied or self._shows_in(session, await sessions.timeline(self.key))
            change = Change(snapshot.version, new_version(), head, {})
            self.is_resolved = bool(await sessions.commit(self.key, change))
        return self.was_applied

    def _shows_in(self, session: Session, timeline: list[bytes]) -> bool:
        if self.instalment_of is not None:
            return digest(self.instalment_of) in session.settled
        if any(self.request_id.encode() in entry for entry in timeline):
            return True
        # If the timeline has moved past it, nobody can tell. A command that was sent has usually run.
        return len(timeline) >= TIMELINE_ENTRIES and _time_of(timeline[0]) > self.at


class _Timed(msgspec.Struct):
    at: float


def _time_of(entry: bytes) -> float:
    try:
        return msgspec.json.decode(entry, type=_Timed).at
    except (msgspec.DecodeError, UnicodeError):
        return 0

"""Gives a request that has lost a race the session to itself, since a slow one would lose every race.

A turn is a version of the session, so it fails every commit that is under way, and its holder's commit ends it.
Whoever loads such a version waits. Nothing but fairness rests on this: commits still compare versions.
"""

import asyncio
import random
import time

from runguard.store.state.base import TURN, Sessions, Snapshot, StoreBusyError

CONTENTION_SECONDS = 5
TURN_SECONDS = 1  # then its holder is taken for dead
_LONGEST_TURN = 4  # in multiples of that, for a request that has shown how slow it is
_PAUSE_SECONDS = 0.002


def new_version() -> bytes:
    return random.getrandbits(96).to_bytes(12).hex().encode()


def _seconds_of(turn: bytes) -> float:
    return TURN_SECONDS * (min(int(turn[-1:]), _LONGEST_TURN) if turn[-1:].isdigit() else 1)


class Turn:
    """One request's reads of a session. They raise StoreBusyError once it has tried for too long."""

    __slots__ = ("_began", "_key", "_sessions", "version")

    def __init__(self, sessions: Sessions, key: str) -> None:
        self._sessions = sessions
        self._key = key
        self._began = time.perf_counter()
        self.version = b""  # set while it may have the turn

    async def load(self, run: int) -> Snapshot:
        snapshot = await self._sessions.load(self._key, run)
        is_anothers = snapshot.version.startswith(TURN) and snapshot.version != self.version
        return await self.take(run) if is_anothers else snapshot

    async def take(self, run: int) -> Snapshot:
        if not self.version:
            length = min(1 + int(2 * (time.perf_counter() - self._began) / TURN_SECONDS), _LONGEST_TURN)
            self.version = b"%b%b:%d" % (TURN, new_version(), length)
        holder, held_since = b"", 0.0
        while (now := time.perf_counter()) < self._began + CONTENTION_SECONDS:
            overdue = holder if now - held_since > _seconds_of(holder) else b""
            snapshot = await self._sessions.set_version(self._key, run, self.version, overdue)
            if snapshot.version == self.version or not snapshot.version.startswith(TURN):
                return snapshot
            if snapshot.version != holder:
                holder, held_since = snapshot.version, now
            await asyncio.sleep(random.uniform(0, _PAUSE_SECONDS) + min(now - held_since, 0.5) / 10)
        raise StoreBusyError

    async def give_up(self) -> None:
        if self.version:
            await self._sessions.set_version(self._key, 0, new_version(), self.version)
            self.version = b""

"""Empties the backlogs as soon as the state store, or a cluster's node, takes writes again."""

import asyncio
import contextlib
import contextvars
import logging
import random
from collections.abc import Callable

from runguard.guard.local.backlogs import Backlogs
from runguard.guard.local.delivery import Delivery
from runguard.store.state.base import Change, StateStore, StoreBusyError, StoreUnavailableError
from runguard.store.state.memory.known import KnownState

_PAUSE_SECONDS = 0.1
_SESSIONS_AT_A_TIME = 16
_HANDOVER_SECONDS = 0.03  # with the store's own deadline, still under 300 ms
_SHUTDOWN_SECONDS = 5
_PROBE = Change(b"no such version", b"", b"", {})

log = logging.getLogger("runguard.guard")


class WriteBack:
    """`on_written` is told each session's key, whether it had trips, and whether it has been erased."""

    def __init__(
        self,
        backlogs: Backlogs,
        store: StateStore,
        known: KnownState,
        clock: Callable[[], float],
        on_written: Callable[[str, bool, bool], None],
    ) -> None:
        self._backlogs = backlogs
        self._store = store
        self._known = known
        self._clock = clock
        self._on_written = on_written
        self._task: asyncio.Task[None] | None = None
        self._writing: dict[str, asyncio.Task[bool]] = {}
        self._handing_over: set[str] = set()

    def start(self) -> None:
        """It runs until no backlog is left."""
        if self._backlogs and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._keep_trying(), context=contextvars.Context())

    async def let_finish(self, key: str) -> None:
        """A busy session would always have a new backlog, so its requests wait a moment for the last of it."""
        if key in self._handing_over:
            await asyncio.wait([self._writing[key]], timeout=_HANDOVER_SECONDS)

    async def write(self, key: str) -> None:
        """One session's backlog, now. Raises StoreUnavailableError."""
        if key in self._backlogs and not await asyncio.shield(self._begin(key)):
            raise StoreUnavailableError(f"{self._store.name} has not taken this session's latest steps yet.")

    async def close(self) -> None:
        """Go on for as long as the store takes writes, within the time that a shutdown allows."""
        if self._task is not None:
            self._task.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SHUTDOWN_SECONDS):
                while self._backlogs and await self.catch_up():
                    pass
        for task in self._writing.values():
            task.cancel()
        if left := [*self._backlogs.sealed.values(), *self._backlogs.open.values()]:
            log.error(
                "The state store is still away, so %d trips and $%s of spend that this process kept are lost.",
                sum(len(trips.events) for backlog in left for trips in backlog.trips),
                sum(row.cost_usd for backlog in left for row in backlog.rows()),
            )

    async def _keep_trying(self) -> None:
        while self._backlogs:
            await asyncio.sleep(_PAUSE_SECONDS)
            await self.catch_up()

    async def catch_up(self) -> bool:
        """Try every backlog, up to the first group in which nothing can be written. True if anything was."""
        keys = list(self._backlogs.sealed.keys() | self._backlogs.open.keys())
        has_written = False
        while keys:
            # At random, so that the sessions of a node that is away do not stand before the others for ever.
            group = [_pop_any(keys) for _ in range(min(len(keys), _SESSIONS_AT_A_TIME))]
            done, _ = await asyncio.wait(map(self._begin, group))
            if not any(task.result() for task in done):
                break
            has_written = True
        return has_written

    def _begin(self, key: str) -> asyncio.Task[bool]:
        if key not in self._writing:
            self._writing[key] = asyncio.create_task(self._write_all_of(key))
        return self._writing[key]

    async def _write_all_of(self, key: str) -> bool:
        backlogs = self._backlogs
        try:
            while key in backlogs:
                if key not in backlogs.sealed and not await self._seal(key):
                    return False
                backlog = backlogs.sealed[key]
                is_kept = await Delivery(backlog, self._store, self._known.books, self._clock).run()
                backlogs.remove(backlog)
                self._on_written(key, bool(backlog.trips), not is_kept)
                self._handing_over.add(key)
        except (StoreUnavailableError, StoreBusyError):
            return False
        except Exception:
            log.exception("What was decided during an outage could not be stored, and will be tried again.")
            await asyncio.sleep(1)
            return False
        finally:
            self._handing_over.discard(key)
            del self._writing[key]
        return True

    async def _seal(self, key: str) -> bool:
        """Only once the store takes writes, and has said what became of those that got no reply."""
        if key not in self._handing_over:
            await self._store.sessions.commit(key, _PROBE)
        backlog = self._backlogs.open.get(key)
        if backlog is None or any(entry.is_in_doubt for entry in backlog.entries):
            return False
        return self._backlogs.seal(key) is not None


def _pop_any(keys: list[str]) -> str:
    place = random.randrange(len(keys))
    keys[place], keys[-1] = keys[-1], keys[place]
    return keys.pop()

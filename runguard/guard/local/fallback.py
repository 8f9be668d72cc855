"""Decides with the same engine on this process's memory, and sees that the state store gets it all later."""

import contextlib
from collections.abc import Callable, Iterator

from runguard.accounts.customer_caps import CustomerCaps
from runguard.accounts.key_cache import App
from runguard.engine.session import Run
from runguard.guard.committer import Committer, OnWrite
from runguard.guard.local.backlogs import Backlogs
from runguard.guard.local.store import LocalStore, Visit, visit
from runguard.guard.local.write_back import WriteBack
from runguard.guard.request import Request
from runguard.store.state.base import StateStore, scoped_key
from runguard.store.state.memory.known import KnownState
from runguard.store.state.memory.watched import WatchedStore
from runguard.wire import Decision


class Fallback:
    def __init__(
        self, store: StateStore, customer_caps: CustomerCaps, clock: Callable[[], float], on_write: OnWrite
    ) -> None:
        self.known = KnownState(clock)
        self.watched_store = WatchedStore(store, self.known)  # all that is decided must go through it
        self.backlogs = Backlogs(self.known, clock)
        self.write_back = WriteBack(self.backlogs, self.watched_store, self.known, clock, self._note_written)
        self._memory = LocalStore(self.known, self.backlogs)
        self._committer = Committer(self._memory, customer_caps, clock, lambda rows, _: on_write(rows, False))
        self._on_write = on_write

    async def decide(self, request: Request) -> Decision:
        """Raises IdempotencyConflictError, StoreBusyError, and StoreUnavailableError for state it cannot read."""
        with self._visiting(request):
            decision = await self._committer.decide(request)
        if decision.hold_id != request.id and (
            backlog := self.backlogs.open.get(scoped_key(request.app.uid, request.session_id))
        ):
            backlog.reservations.discard(request.id)  # it got no hold, so nothing will ever settle it
        decision.degraded = decision.local = True
        return decision

    async def keep_record(self, request: Request, key: str, value: bytes | None, seconds: int) -> None:
        """It is written with the request's session, unless that has been erased by then. None deletes it."""
        records = self._memory.records
        with self._visiting(request):
            await (records.delete(key) if value is None else records.put(key, value, seconds))

    def unwritten_record(self, key: str) -> bytes | None:
        """The store may answer reads before it has been given everything, or while it is full."""
        return self.known.record(key) if self.backlogs else None

    async def latest_run(self, app: App, session_id: str, besides: str) -> Run | None:
        return await self._committer.latest_run(app, session_id, besides)

    def forget(self, is_chosen: Callable[[str], bool]) -> None:
        self.known.forget(is_chosen)
        self._committer.forget(is_chosen)

    @contextlib.contextmanager
    def _visiting(self, request: Request) -> Iterator[None]:
        key = scoped_key(request.app.uid, request.session_id)
        token = visit.set(Visit(request, key, request.lost_write, was_posted=request.posted is not None))
        try:
            yield
        finally:
            visit.reset(token)
            self.write_back.start()

    def _note_written(self, key: str, has_tripped: bool, is_erased: bool) -> None:
        if is_erased:
            self.forget(key.__eq__)
        self._on_write((), has_tripped)

"""A fixed amount of memory that the requests of one process share."""

import asyncio
from typing import NamedTuple


class _PendingHold(NamedTuple):
    amount: int
    needs: int
    granted: asyncio.Future[None]


class MemoryBudget:
    """A holder may grow only while its whole eventual need is available, so holders cannot deadlock.

    Waiters are served oldest first, but a waiter that fits never queues behind one that does not.
    """

    def __init__(self, size: int) -> None:
        self.size = self.free = size
        self._held: dict[object, int] = {}
        self._waiting: dict[object, _PendingHold] = {}

    @property
    def is_contended(self) -> bool:
        return bool(self._waiting)

    def try_hold(self, holder: object, amount: int, needs: int) -> bool:
        """Raise the holder's share to `amount`, if its whole need (`needs`) is available."""
        available = self.free + self._held.get(holder, 0)
        if available < needs:
            return False
        self._held[holder], self.free = amount, available - amount
        return True

    async def wait_to_hold(self, holder: object, amount: int, needs: int, seconds: float) -> bool:
        """Wait up to `seconds` for memory. Call this after `try_hold` has failed."""
        granted = asyncio.get_running_loop().create_future()
        self._waiting[holder] = _PendingHold(amount, needs, granted)
        try:
            await asyncio.wait([granted], timeout=seconds)
        finally:
            self._waiting.pop(holder, None)
        return granted.done()

    def release(self, holder: object, keep: int = 0) -> None:
        held = self._held.pop(holder, 0)
        if keep := min(keep, held):
            self._held[holder] = keep
        self.free += held - keep
        if self._waiting:
            for waiter, wish in list(self._waiting.items()):
                if self.try_hold(waiter, wish.amount, wish.needs):
                    del self._waiting[waiter]
                    wish.granted.set_result(None)

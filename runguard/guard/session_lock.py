"""One holder at a time for each key, first come first served. Free keys cost no lock and no await."""

import asyncio
from collections import deque


class SessionLocks:
    def __init__(self) -> None:
        self._waiting: dict[str, deque[asyncio.Future[None]] | None] = {}

    def try_acquire(self, key: str) -> bool:
        if key in self._waiting:
            return False
        self._waiting[key] = None
        return True

    async def wait(self, key: str, seconds: float) -> bool:
        """After `try_acquire` has failed. False if the turn did not come in time."""
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        queue = self._waiting[key] = self._waiting[key] or deque()
        queue.append(turn)
        try:
            async with asyncio.timeout(seconds):
                await turn
        except BaseException as error:
            if turn.done() and not turn.cancelled():  # it came just as the wait ended
                self.release(key)
            if isinstance(error, TimeoutError):
                return False
            raise
        return True

    def release(self, key: str) -> None:
        queue = self._waiting[key]
        while queue:
            if not (turn := queue.popleft()).done():
                turn.set_result(None)
                return
        del self._waiting[key]

"""One holder at a time for each key, first come first served. Free keys cost no lock and no await."""

import asyncio
from collections import deque

_MOST_EXTENSIONS = 5


class SessionLocks:
    def __init__(self) -> None:
        self._waiting: dict[str, deque[asyncio.Future[None]] | None] = {}

    def try_acquire(self, key: str) -> bool:
        if key in self._waiting:
            return False
        self._waiting[key] = None
        return True

    async def wait(self, key: str, seconds: float) -> bool:
        """After `try_acquire` has failed. False if the queue stood still for this long, or is far too long."""
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if (queue := self._waiting[key]) is None:
            queue = self._waiting[key] = deque()
        queue.append(turn)
        try:
            for _ in range(1 + _MOST_EXTENSIONS):
                first = queue[0]
                await asyncio.wait([turn], timeout=seconds)
                if turn.done() or queue[0] is first:
                    break
        except BaseException:
            if not turn.cancel():  # it came just as the wait ended
                self.release(key)
            raise
        return not turn.cancel()

    def release(self, key: str) -> None:
        queue = self._waiting[key]
        while queue:
            if not (turn := queue.popleft()).done():
                turn.set_result(None)
                return
        del self._waiting[key]

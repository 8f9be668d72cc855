"""Sends requests to a store in order, in batches, and notices when the store has failed."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, TypeVar

from runguard.state.base import RerouteError, StoreUnavailableError

_BATCH = 256
_TICKS = 10  # in one timeout. A late tick counts as one, so an overloaded server does not blame its store.
_TIMEOUTS_UNTIL_GIVEN_UP = 12  # time enough to ask several sentinels, or to connect over TLS
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 0.25

T = TypeVar("T")


class Lane(Generic[T]):
    """What arrives while a batch is under way leaves as the next batch. Nothing is ever sent twice.

    `send` returns a result or an exception for each request. After a failure, `fault` is set until `probe` succeeds.
    """

    def __init__(
        self, name: str, send: Callable[[list[T]], Awaitable[Sequence[Any]]], probe: T, timeout: float
    ) -> None:
        self.fault: StoreUnavailableError | None = None
        self.recoveries = 0
        self._name = name
        self._send = send
        self._probe = probe
        self._timeout = timeout
        self._waiting: deque[tuple[T, asyncio.Future[Any]]] = deque()
        self._sent: list[tuple[T, asyncio.Future[Any]]] = []
        self._pump: asyncio.Task[None] | None = None
        self._prober: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._silent_ticks = 0
        self._is_closed = False

    def submit(self, request: T) -> asyncio.Future[Any]:
        if self.fault is not None and (self._silent_ticks >= _TICKS or self._is_closed):
            raise StoreUnavailableError(*self.fault.args)
        loop = asyncio.get_running_loop()
        result = loop.create_future()
        self._waiting.append((request, result))
        if self._pump is None:
            self._pump = loop.create_task(self._send_all())
        if self._timer is None:
            self._timer = loop.call_later(self._timeout / _TICKS, self._tick)
        return result

    def note_progress(self) -> None:
        """The store is alive, although the batch has not been answered yet."""
        self._silent_ticks = 0

    async def close(self) -> None:
        for task in (self._prober, self._pump):
            while task is not None and not task.done():  # a library's timeout can swallow a cancellation
                task.cancel()
                await asyncio.wait([task], timeout=0.1)
        self.fault, self._is_closed = (
            StoreUnavailableError(f"The connection to {self._name} is closed."),
            True,
        )
        self._fail_all(self.fault)

    async def _send_all(self) -> None:
        try:
            while waiting := self._waiting:
                batch = self._sent = [waiting.popleft() for _ in range(min(len(waiting), _BATCH))]
                try:
                    results = await self._send([request for request, _ in batch])
                except Exception as error:
                    results = [error] * len(batch)
                self._sent, self._silent_ticks = [], 0
                for (_, future), result in zip(batch, results, strict=True):
                    if isinstance(result, StoreUnavailableError) and not isinstance(result, RerouteError):
                        self._note_fault(result)
                    _resolve(future, result)
        finally:
            self._pump, self._silent_ticks = None, 0

    def _tick(self) -> None:
        self._timer = None
        if self._pump is None:
            return
        self._silent_ticks += 1
        if self._silent_ticks == _TICKS:
            # The batch stays under way, so that a store which wakes up is noticed at once.
            error = StoreUnavailableError(
                f"{self._name} does not answer within {self._timeout * 1000:.0f} ms."
            )
            self._note_fault(error)
            self._fail_all(error)
        elif self._silent_ticks >= _TICKS * _TIMEOUTS_UNTIL_GIVEN_UP:
            self._pump.cancel()
        self._timer = asyncio.get_running_loop().call_later(self._timeout / _TICKS, self._tick)

    def _fail_all(self, error: StoreUnavailableError) -> None:
        for _, future in (*self._sent, *self._waiting):
            _resolve(future, error)
        self._sent = []
        self._waiting.clear()

    def _note_fault(self, error: StoreUnavailableError) -> None:
        self.fault = error
        if self._prober is None or self._prober.done():
            self._prober = asyncio.create_task(self._probe_until_back())

    async def _probe_until_back(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while self.fault is not None:
            if self._pump is not None:
                await asyncio.wait([self._pump], timeout=pause)
            else:
                await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            with contextlib.suppress(Exception):
                await self.submit(self._probe)
                self.fault = None
                self.recoveries += 1


def _resolve(future: asyncio.Future[Any], result: Any) -> None:
    if future.done():
        return
    if isinstance(result, StoreUnavailableError):
        future.set_exception(type(result)(*result.args))  # a shared one would collect every traceback
    elif isinstance(result, Exception):
        future.set_exception(result)
    else:
        future.set_result(result)

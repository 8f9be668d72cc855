"""One pipelined connection to one Redis server.

Commands that arrive while a batch is in flight leave together as the next batch. Nothing is ever sent
twice: after a lost reply nobody knows whether the command was applied.
"""

import asyncio
import contextlib
from collections import deque
from typing import Any

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import RedisError, ResponseError

from runguard.store.state.base import DEADLINE_SECONDS, StoreUnavailableError

# The deadline is counted in ticks of the event loop, so that an overloaded process, whose ticks come
# late, does not mistake its own delay for a silent Redis.
_TICKS = 10
_PROBE_SECONDS = 1


class Lane:
    def __init__(self, connection: AbstractConnection, name: str) -> None:
        self.name = name
        self._connection = connection
        self._unsent: list[bytes] = []
        self._awaited: deque[asyncio.Future[Any]] = deque()  # one for each command, sent or not
        self._task: asyncio.Task[None] | None = None
        self._idle: asyncio.Future[None] | None = None
        self._watchdog: asyncio.TimerHandle | None = None
        self._silent_ticks = 0
        self._frozen = False

    def send(self, command: bytes) -> asyncio.Future[Any]:
        """The reply. An error reply is returned as a ResponseError, not raised."""
        if self._frozen:
            raise self._timeout()
        loop = asyncio.get_running_loop()
        reply = loop.create_future()
        if not self._awaited:
            self._silent_ticks = 0
        self._unsent.append(command)
        self._awaited.append(reply)
        if self._task is None:
            self._task = loop.create_task(self._pump())
        elif self._idle is not None:
            self._idle.set_result(None)
            self._idle = None
        if self._watchdog is None:
            self._watchdog = loop.call_later(DEADLINE_SECONDS / _TICKS, self._tick)
        return reply

    async def close(self) -> None:
        self._fail(StoreUnavailableError(f"The connection to {self.name} is closed."))
        await _cancel(self._task)
        self._task = self._idle = None
        await self._disconnect()

    async def _pump(self) -> None:
        while True:
            if not self._unsent:
                self._idle = asyncio.get_running_loop().create_future()
                await self._idle
            try:
                await self._exchange()
            except (RedisError, OSError, ValueError) as error:
                self._fail(StoreUnavailableError(f"{self.name} cannot be reached: {error}"))
                await self._disconnect()

    async def _exchange(self) -> None:
        connection = self._connection
        if connection.is_connected:
            try:
                is_stale = await connection.can_read()
            except RedisError:
                is_stale = True
            if is_stale:  # closed while idle, as by a restart
                await self._disconnect()
        batch, self._unsent = self._unsent, []
        await connection.send_packed_command(b"".join(batch), check_health=False)
        for _ in batch:
            try:
                value = await connection.read_response()
            except ResponseError as error:
                value = error
            self._silent_ticks = 0
            reply = self._awaited.popleft()
            if not reply.done():
                reply.set_result(value)

    def _tick(self) -> None:
        self._watchdog = None
        if not self._awaited:
            return
        loop = asyncio.get_running_loop()
        self._silent_ticks += 1
        if self._silent_ticks < _TICKS:
            self._watchdog = loop.call_later(DEADLINE_SECONDS / _TICKS, self._tick)
            return
        self._frozen = True
        pump, self._task = self._task, None
        if pump is not None:
            pump.cancel()
        self._fail(self._timeout())
        self._task = loop.create_task(self._recover(pump))

    async def _recover(self, pump: asyncio.Task[None] | None) -> None:
        """While Redis is silent, commands fail at once and only this probe waits for it."""
        await _cancel(pump)
        while self._frozen:
            await self._disconnect()
            try:
                async with asyncio.timeout(_PROBE_SECONDS):
                    await self._connection.send_command("PING", check_health=False)
                    await self._connection.read_response()
            except TimeoutError:
                continue
            except (RedisError, OSError):
                await self._disconnect()  # a refusal is quick, so commands may try for themselves
            self._frozen = False
        self._task = self._idle = None

    def _timeout(self) -> StoreUnavailableError:
        return StoreUnavailableError(f"{self.name} does not answer within {DEADLINE_SECONDS * 1000:.0f} ms.")

    def _fail(self, error: StoreUnavailableError) -> None:
        self._unsent = []
        while self._awaited:
            reply = self._awaited.popleft()
            if not reply.done():
                reply.set_exception(StoreUnavailableError(*error.args))

    async def _disconnect(self) -> None:
        with contextlib.suppress(RedisError, OSError):
            await self._connection.disconnect(nowait=True)


async def _cancel(task: asyncio.Task[None] | None) -> None:
    if task is not None:
        task.cancel()
        await asyncio.wait([task])

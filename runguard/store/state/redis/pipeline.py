"""One pipelined connection to one Redis server.

Commands that arrive while a batch is in flight leave together as the next batch. Nothing is ever sent
twice: after a lost reply nobody knows whether the command was applied.
"""

import asyncio
import contextlib
from collections import deque
from typing import Any

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import ReadOnlyError, RedisError, ResponseError

from runguard.store.state.base import DEADLINE_SECONDS, StoreUnavailableError
from runguard.store.state.stall_timer import TICK_SECONDS, StallTimer

_PROBE_SECONDS = 2


class PipelinedConnection:
    def __init__(self, connection: AbstractConnection, name: str) -> None:
        self.name = name
        self._connection = connection
        self._unsent: list[bytes] = []
        self._awaited: deque[asyncio.Future[Any]] = deque()  # one for each command, sent or not
        self._task: asyncio.Task[None] | None = None
        self._idle: asyncio.Future[None] | None = None
        self._is_watched = False
        self._has_heard = False  # since the last tick
        self._stall = StallTimer()
        self._is_frozen = False

    def send(self, command: bytes) -> asyncio.Future[Any]:
        """The reply. An error reply is returned as a ResponseError, not raised."""
        if self._is_frozen:
            raise StoreUnavailableError(self._timeout_message())
        loop = asyncio.get_running_loop()
        reply = loop.create_future()
        self._unsent.append(command)
        self._awaited.append(reply)
        if self._idle is not None:
            self._idle.set_result(None)
            self._idle = None
        elif self._task is None:
            self._task = loop.create_task(self._pump())
        if not self._is_watched:
            self._is_watched, self._has_heard = True, False
            self._stall.restart(loop.time())
            loop.call_later(TICK_SECONDS, self._tick)
        return reply

    async def close(self) -> None:
        task, self._task, self._idle = self._task, None, None
        self._fail(f"The connection to {self.name} is closed.")
        await _cancel(task)
        await self._disconnect()

    async def _pump(self) -> None:
        while True:
            if not self._unsent:
                self._idle = asyncio.get_running_loop().create_future()
                await self._idle
            try:
                await self._exchange()
            except Exception as error:  # whatever went wrong, replies no longer line up with commands
                self._fail(f"{self.name} cannot be used: {str(error).rstrip('.')}.")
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
        if not connection.is_connected:
            await connection.connect()  # type: ignore[no-untyped-call]
        batch, self._unsent = self._unsent, []
        await connection.send_packed_command(b"".join(batch), check_health=False)
        for _ in batch:
            try:
                value = await connection.read_response()
            except ReadOnlyError:
                raise  # after a failover, only a new connection finds the new primary behind the same name
            except ResponseError as error:
                value = error
            self._has_heard = True
            reply = self._awaited.popleft()
            if not reply.done():
                reply.set_result(value)

    def _tick(self) -> None:
        loop = asyncio.get_running_loop()
        if not self._awaited:
            self._is_watched = False
            return
        if self._has_heard:
            self._has_heard = False
            self._stall.restart(loop.time())
        if self._stall.tick(loop.time()) < DEADLINE_SECONDS - TICK_SECONDS:
            loop.call_later(TICK_SECONDS, self._tick)
            return
        self._is_watched, self._is_frozen = False, True
        if (pump := self._task) is not None:
            pump.cancel()
        self._fail(self._timeout_message())
        self._task = loop.create_task(self._recover(pump))

    async def _recover(self, pump: asyncio.Task[None] | None) -> None:
        """While Redis is silent, commands fail at once and only a probe waits for it."""
        await _cancel(pump)
        loop = asyncio.get_running_loop()
        while self._is_frozen:
            await self._disconnect()
            probe = loop.create_task(self._probe())
            self._stall.restart(loop.time())
            try:
                while not probe.done() and self._stall.tick(loop.time()) < _PROBE_SECONDS:
                    await asyncio.wait([probe], timeout=TICK_SECONDS)
                self._is_frozen = not probe.done()
            finally:
                if not probe.done():
                    await _cancel(probe)
        self._task = self._idle = None

    async def _probe(self) -> None:
        try:
            await self._connection.send_command("PING", check_health=False)
            await self._connection.read_response()
        except Exception:  # a refusal is quick, so commands may try for themselves
            await self._disconnect()

    def _timeout_message(self) -> str:
        return f"{self.name} does not answer within {DEADLINE_SECONDS * 1000:.0f} ms."

    def _fail(self, message: str) -> None:
        self._unsent = []
        self._has_heard = True
        while self._awaited:
            reply = self._awaited.popleft()
            if not reply.done():
                reply.set_exception(StoreUnavailableError(message))

    async def _disconnect(self) -> None:
        with contextlib.suppress(RedisError, OSError):
            await self._connection.disconnect(nowait=True)


async def _cancel(task: asyncio.Task[None] | None) -> None:
    if task is not None:
        task.cancel()
        await asyncio.wait([task])

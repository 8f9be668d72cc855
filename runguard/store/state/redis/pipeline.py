"""One pipelined connection to one Redis server.

Commands that arrive while a batch is in flight leave together as the next batch. Nothing is ever sent
twice: after a lost reply nobody knows whether the command was applied.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from redis.asyncio.connection import AbstractConnection, DefaultParser
from redis.exceptions import ReadOnlyError, RedisError, ResponseError

from runguard.store.state.base import DEADLINE_SECONDS, StoreUnavailableError
from runguard.store.state.stall_timer import TICK_SECONDS, StallTimer

_PROBE_SECONDS = 2
_SILENT_SECONDS = DEADLINE_SECONDS - 0.03  # the rest is for answering without Redis
# Once a batch has left, Redis needs nothing from this process, so a busy loop's late ticks count in full.
# The limit still allows four turns of the loop for reading a reply, and excuses a pause of the whole machine.
_MOST_PER_TICK_ONCE_SENT = 0.06


class PipelinedConnection:
    def __init__(self, connection: AbstractConnection, name: str) -> None:
        self.name = name
        self._connection = connection
        self._unsent: list[bytes] = []
        self._awaited: deque[asyncio.Future[Any]] = deque()  # one for each command, sent or not
        self._task: asyncio.Task[None] | None = None
        self._idle: asyncio.Future[None] | None = None
        self._is_watched = False
        self._is_sent = False  # a batch is with Redis
        self._stall = StallTimer()
        self._is_frozen = False
        connection.set_parser(_reporting_parser(self._restart_stall))

    def send(self, command: bytes) -> asyncio.Future[Any]:
        """The reply. An error reply is returned as a ResponseError, not raised."""
        if self._is_frozen:
            raise StoreUnavailableError(self._timeout_message())
        loop = asyncio.get_running_loop()
        reply = loop.create_future()
        if not self._awaited:
            self._restart_stall()
        self._unsent.append(command)
        self._awaited.append(reply)
        if self._idle is not None:
            self._idle.set_result(None)
            self._idle = None
        elif self._task is None:
            self._task = loop.create_task(self._pump())
        if not self._is_watched:
            self._is_watched = True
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
        self._stall.tick(time.monotonic())
        self._is_sent = True
        for _ in batch:
            try:
                value = await connection.read_response()
            except ReadOnlyError:
                raise  # after a failover, only a new connection finds the new primary behind the same name
            except ResponseError as error:
                value = error
            reply = self._awaited.popleft()
            if not reply.done():
                reply.set_result(value)
        self._is_sent = False

    def _restart_stall(self) -> None:
        self._stall.restart(time.monotonic())

    def _tick(self) -> None:
        loop = asyncio.get_running_loop()
        if not self._awaited:
            self._is_watched = False
            return
        now = time.monotonic()
        silence = self._stall.tick(now, _MOST_PER_TICK_ONCE_SENT) if self._is_sent else self._stall.tick(now)
        if silence < _SILENT_SECONDS:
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
            self._restart_stall()
            try:
                while not probe.done() and self._stall.tick(time.monotonic()) < _PROBE_SECONDS:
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
        self._is_sent = False
        while self._awaited:
            reply = self._awaited.popleft()
            if not reply.done():
                reply.set_exception(StoreUnavailableError(message))

    async def _disconnect(self) -> None:
        with contextlib.suppress(RedisError, OSError):
            await self._connection.disconnect(nowait=True)


def _reporting_parser(on_data: Callable[[], None]) -> type[Any]:
    """A long reply takes many turns of the loop, and each part of it shows that Redis is alive."""

    class ReportingParser(DefaultParser):  # type: ignore[valid-type,misc]
        async def read_from_socket(self) -> Any:
            result = await super().read_from_socket()
            on_data()
            return result

    return ReportingParser


async def _cancel(task: asyncio.Task[None] | None) -> None:
    if task is not None:
        task.cancel()
        await asyncio.wait([task])

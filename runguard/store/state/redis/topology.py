"""Sends each shard's commands to the server that holds it. A cluster is learned from its redirections."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, TypeVar

import hiredis
from redis.asyncio.connection import Connection, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import (
    AskError,
    ClusterCrossSlotError,
    MovedError,
    NoScriptError,
    OutOfMemoryError,
    RedisError,
    ResponseError,
    TryAgainError,
)

from runguard.infra import metrics
from runguard.infra.settings import SettingsError
from runguard.store.state.base import StoreBusyError, StoreUnavailableError
from runguard.store.state.redis.pipeline import PipelinedConnection
from runguard.store.state.redis.script import Script
from runguard.store.state.redis.shards import PREFIXES, SHARDS

_MAX_ATTEMPTS = 100
_KEYS_SCANNED_AT_A_TIME = 1000
_MIGRATION_PAUSE_SECONDS = 0.03

T = TypeVar("T")
Argument = str | bytes | int | float
_pack: Callable[[Any], bytes] = hiredis.pack_command


log = logging.getLogger(__name__)


class CrossSlotError(Exception):
    """The router has just learned that this is a cluster. The script did not run; place its keys anew."""


class _WrongTypeError(StoreUnavailableError):
    """Something that RunGuard did not write lies under one of its keys."""


class Router:
    def __init__(self, url: str) -> None:
        self._connections: dict[tuple[str, int], PipelinedConnection] = {}
        try:
            self._options: dict[str, Any] = dict(parse_url(url))
            self._address = (self._options.get("host", ""), self._options.get("port", 6379))
            seed = self._connection_to(*self._address)
        except (TypeError, ValueError, RedisError) as error:
            raise SettingsError(f"RUNGUARD_REDIS_URL is wrong: {error}") from None
        self.name = seed.name
        self.is_cluster = False  # as far as is known
        self._owners = [seed] * SHARDS

    async def call(self, shard: int, command: tuple[Argument, ...]) -> Any:
        """Run a command whose first argument is its key."""
        try:
            return await self._send(shard, command)
        except _WrongTypeError as error:
            await self._clear(shard, command[1:2], error)
        return await self._send(shard, command)

    async def run(
        self, shard: int, script: Script, keys: Sequence[str], arguments: Sequence[Argument]
    ) -> Any:
        """Raises CrossSlotError only for keys that were placed before `is_cluster` was known."""
        command = (b"EVALSHA", script.sha, len(keys), *keys, *arguments)
        try:
            return await self._send(shard, command, script)
        except _WrongTypeError as error:
            await self._clear(shard, keys, error)
        return await self._send(shard, command, script)

    async def on_every_shard(self, read: Callable[[int], Awaitable[T]], or_fail: bool = False) -> list[T]:
        """What the shards answer. One node of a cluster that is down must not hold up the others."""
        answers = await asyncio.gather(*map(read, range(SHARDS)), return_exceptions=True)
        failures = [answer for answer in answers if isinstance(answer, BaseException)]
        if len(failures) == SHARDS or (failures and or_fail):
            raise failures[0]
        return [answer for answer in answers if not isinstance(answer, BaseException)]

    async def scan(self, pattern: str) -> AsyncIterator[list[bytes]]:
        """The keys that match, on every node. Raises StoreBusyError if a shard moves, since keys could be missed."""
        owners = await self._settled_owners()
        for shard in map(owners.index, dict.fromkeys(owners)):
            cursor = None
            while cursor != b"0":
                command = ("SCAN", cursor or 0, "MATCH", pattern, "COUNT", _KEYS_SCANNED_AT_A_TIME)
                cursor, keys = await self._send(shard, command)
                yield keys
        if await self._settled_owners() != owners:
            raise StoreBusyError

    async def _settled_owners(self) -> list[PipelinedConnection]:
        await self.on_every_shard(lambda shard: self._send(shard, ("EXISTS", f"{PREFIXES[shard]}ping")), True)
        owners = list(self._owners)
        if len(self._connections) > 1:  # only a cluster names other nodes
            for shard in map(owners.index, dict.fromkeys(owners)):
                if b"->-" in await self._send(shard, ("CLUSTER", "NODES")):  # a slot is on its way out
                    raise StoreBusyError
        return owners

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections.values()))

    async def _clear(self, shard: int, keys: Sequence[Argument], error: _WrongTypeError) -> None:
        """A foreign value would otherwise block its key for ever."""
        log.error("%s It is deleted, so that state starts afresh.", error)
        metrics.UNREADABLE_STATE.inc()
        await self._send(shard, ("DEL", *keys))

    async def _send(self, shard: int, command: tuple[Argument, ...], script: Script | None = None) -> Any:
        """A command is sent again only after a reply which proves that it did not run."""
        knew_of_cluster = self.is_cluster
        connection = self._owners[shard]
        asking = False
        for _ in range(_MAX_ATTEMPTS):
            try:
                if asking:
                    connection.send(_pack(("ASKING",))).cancel()
                reply = await connection.send(_pack(command))
            except StoreUnavailableError:
                self._ask_elsewhere(shard, connection)
                raise
            if not isinstance(reply, ResponseError):
                return reply
            if isinstance(reply, NoScriptError) and script is not None:
                command = ("EVAL", script.source, *command[2:])
            elif isinstance(reply, ClusterCrossSlotError) and not knew_of_cluster:
                self.is_cluster = True
                raise CrossSlotError
            elif isinstance(reply, AskError):
                connection = self._connection_to(reply.host or self._address[0], reply.port)
                asking = not isinstance(reply, MovedError)
                if not asking:
                    self._owners[shard] = connection
            elif isinstance(reply, TryAgainError):  # the keys lie on two nodes until their slot has moved
                await asyncio.sleep(_MIGRATION_PAUSE_SECONDS)
                connection, asking = self._owners[shard], False
            else:
                raise _translate(reply, connection)
        raise StoreBusyError

    def _ask_elsewhere(self, shard: int, failed: PipelinedConnection) -> None:
        """Any other node of a cluster can say where the shard has gone after a failover."""
        connections = list(self._connections.values())
        self._owners[shard] = connections[(connections.index(failed) + 1) % len(connections)]

    def _connection_to(self, host: str, port: int) -> PipelinedConnection:
        if (host, port) not in self._connections:
            options: dict[str, Any] = self._options | ({"host": host, "port": port} if host else {})
            # The pipeline keeps the deadline, and a retry by the library could apply a step twice.
            options |= {
                "protocol": 2,
                "decode_responses": False,
                "socket_timeout": None,
                "socket_connect_timeout": None,
                "retry": Retry(NoBackoff(), 0),
                "driver_info": None,
            }
            socket = options.pop("connection_class", Connection)(**options)
            place = f"{host}:{port}" if host else options.get("path")
            self._connections[host, port] = PipelinedConnection(socket, f"Redis at {place}")
        return self._connections[host, port]


def _translate(error: ResponseError, connection: PipelinedConnection) -> StoreUnavailableError:
    if isinstance(error, OutOfMemoryError):
        return StoreUnavailableError(f"{connection.name} is full: raise its maxmemory.")
    if "WRONGTYPE" in str(error):
        return _WrongTypeError(f"{connection.name} holds a foreign value under one of RunGuard's keys.")
    # An unknown command's error quotes its arguments.
    reason = str(error).partition(", with args")[0].rstrip(".")
    if "compiling script" in reason or "syntax error" in reason:
        return StoreUnavailableError(f"{connection.name} is too old: version 7 or later is needed.")
    return StoreUnavailableError(f"{connection.name} refused a command: {reason}.")

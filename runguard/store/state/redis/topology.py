"""Sends each shard's commands to the server that holds it. Discovery and redirections say which that is."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, TypeVar

import hiredis
from redis.asyncio.connection import Connection, parse_url
from redis.exceptions import (
    AskError,
    ClusterCrossSlotError,
    ClusterDownError,
    MovedError,
    NoScriptError,
    OutOfMemoryError,
    RedisError,
    ResponseError,
    TryAgainError,
)

from runguard.infra import metrics
from runguard.infra.redis_url import Address, read_redis_url, show_address
from runguard.infra.settings import SettingsError
from runguard.store.state.base import StoreBusyError, StoreUnavailableError
from runguard.store.state.redis.cluster import ClusterDiscovery, ClusterMap
from runguard.store.state.redis.discovery import Discovery, client_options
from runguard.store.state.redis.pipeline import PipelinedConnection
from runguard.store.state.redis.script import Script
from runguard.store.state.redis.sentinel import SentinelDiscovery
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
        self._connections: dict[Address, PipelinedConnection] = {}
        try:
            parts = read_redis_url(url)
            self._options: dict[str, Any] = dict(parse_url(parts.plain))
            self._seeds = parts.addresses or [("", 0)]
            seed = self._connection_to(self._seeds[0])  # which also checks the options
        except (TypeError, ValueError, RedisError) as error:
            raise SettingsError(f"RUNGUARD_REDIS_URL is wrong: {error}") from None
        self.name = seed.name
        self.is_cluster = False  # as far as is known
        self.writes = [0] * SHARDS  # how often this process may have added to each shard's queues
        self._owners = [seed] * SHARDS
        self._discovery: Discovery | None = None
        self._discovering: asyncio.Task[None] | None = None
        self._is_ready = False
        if parts.service is not None:
            self._discovery = SentinelDiscovery(parts, self._options, self._follow_primary)
            self.name, self._owners, self._connections = self._discovery.name, [], {}
        elif parts.addresses:
            self._discovery = ClusterDiscovery(parts.addresses, self._options, self._follow_cluster)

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
            try:
                return await self._send(shard, command, script)
            except _WrongTypeError as error:
                await self._clear(shard, keys, error)
            return await self._send(shard, command, script)
        finally:
            if not script.frees_memory:
                self.writes[shard] += 1

    async def unless_replaced(self, reading: Awaitable[list[T]]) -> list[T]:
        """What was read, or StoreBusyError if it may come from a primary whose replica has already taken over."""
        if not isinstance(self._discovery, SentinelDiscovery):
            return await reading
        before = self._owners
        found = await reading
        if found and (
            await self._discovery.is_replacing_primary() or (before and before is not self._owners)
        ):
            raise StoreBusyError
        return found

    def one_shard_per_node(self) -> list[int]:
        return [self._owners.index(owner) for owner in dict.fromkeys(self._owners)]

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
        await asyncio.gather(*(self._send(n, ("EXISTS", f"{PREFIXES[n]}ping")) for n in range(SHARDS)))
        owners = list(self._owners)
        if len(self._connections) > 1:  # only a cluster has several
            for shard in self.one_shard_per_node():
                if b"->-" in await self._send(shard, ("CLUSTER", "NODES")):  # a slot is on its way out
                    raise StoreBusyError
        return owners

    async def close(self) -> None:
        task, self._discovering, self._is_ready = self._discovering, None, False
        while task is not None and not task.done():  # the library's timeouts can swallow a cancellation
            task.cancel()
            await asyncio.wait([task], timeout=0.1)
        await asyncio.gather(*(connection.close() for connection in self._connections.values()))

    async def _clear(self, shard: int, keys: Sequence[Argument], error: _WrongTypeError) -> None:
        """A foreign value would otherwise block its key for ever."""
        log.error("%s It is deleted, so that state starts afresh.", error)
        metrics.UNREADABLE_STATE.inc()
        await self._send(shard, ("DEL", *keys))

    async def _send(self, shard: int, command: tuple[Argument, ...], script: Script | None = None) -> Any:
        """A command is sent again only after a reply which proves that it did not run."""
        knew_of_cluster = self.is_cluster
        if not self._is_ready:
            await self._get_ready()
        connection = self._owners[shard]
        asking = False
        for _ in range(_MAX_ATTEMPTS):
            try:
                if asking:
                    connection.send(_pack(("ASKING",))).cancel()
                reply = await connection.send(_pack(command))
            except StoreUnavailableError:
                self._doubt()
                raise
            if not isinstance(reply, ResponseError):
                return reply
            if isinstance(reply, NoScriptError) and script is not None:
                command = ("EVAL", script.source, *command[2:])
            elif isinstance(reply, ClusterCrossSlotError) and not knew_of_cluster:
                self.is_cluster = True
                raise CrossSlotError
            elif isinstance(reply, AskError):
                connection = self._connection_to((reply.host or self._seeds[0][0], reply.port))
                asking = not isinstance(reply, MovedError)
                if not asking:
                    self._owners[shard] = connection
                    self._doubt()
            elif isinstance(reply, TryAgainError):  # the keys lie on two nodes until their slot has moved
                await asyncio.sleep(_MIGRATION_PAUSE_SECONDS)
                connection, asking = self._owners[shard], False
            else:
                if isinstance(reply, ClusterDownError):
                    self._doubt()
                raise _translate(reply, connection)
        raise StoreBusyError

    async def _get_ready(self) -> None:
        discovery = self._discovery
        if discovery is not None and self._discovering is None:
            self._discovering = asyncio.create_task(discovery.run())
        if isinstance(discovery, SentinelDiscovery):
            await discovery.wait_for_first_answers()
            if not self._owners:
                raise StoreUnavailableError(discovery.explain())
        self._is_ready = True

    def _doubt(self) -> None:
        if self._discovery is not None:
            self._discovery.doubt()

    async def _follow_primary(self, address: Address) -> None:
        if self._owners:
            log.warning("%s has a new primary, %s.", self.name, show_address(address))
        self._owners = [self._connection_to(address)] * SHARDS
        await self._close_all_but([address])  # what the old primary still answered would be lost

    async def _follow_cluster(self, cluster: ClusterMap) -> None:
        self.is_cluster = True
        moved: dict[Address, list[int]] = {}
        for shard, address in enumerate(cluster.primaries):
            if address is not None and self._connections.get(address) is not self._owners[shard]:
                moved.setdefault(address, []).append(shard)
        await asyncio.gather(*map(self._hand_over, moved, moved.values()))
        in_use = [address for address, connection in self._connections.items() if connection in self._owners]
        await self._close_all_but([*cluster.nodes, *self._seeds, *in_use])

    async def _hand_over(self, address: Address, shards: Sequence[int]) -> None:
        """Only to a node that answers: behind NAT or TLS, the name in the URL may be the only way to it."""
        for candidate in (address, *self._seeds):
            connection = self._connection_to(candidate)
            with contextlib.suppress(StoreUnavailableError):
                # A node that does not hold the shard answers with a redirection.
                reply = await connection.send(_pack(("EXISTS", f"{PREFIXES[shards[0]]}ping")))
                if not isinstance(reply, ResponseError):
                    for shard in shards:
                        self._owners[shard] = connection
                    return

    async def _close_all_but(self, kept: Sequence[Address]) -> None:
        unused = [self._connections.pop(address) for address in self._connections.keys() - set(kept)]
        await asyncio.gather(*(connection.close() for connection in unused))

    def _connection_to(self, address: Address) -> PipelinedConnection:
        if address not in self._connections:
            host, port = address
            options: dict[str, Any] = self._options | ({"host": host, "port": port} if host else {})
            options |= client_options(timeout=None)  # the pipeline keeps the deadline
            socket = options.pop("connection_class", Connection)(**options)
            place = show_address(address) if host else options.get("path")
            self._connections[address] = PipelinedConnection(socket, f"Redis at {place}")
        return self._connections[address]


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

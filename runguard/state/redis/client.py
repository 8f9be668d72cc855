"""Runs scripts on one Redis, on the primary that Sentinel names, or on a Cluster, through redis-py."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import hiredis
from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.connection import AbstractConnection, parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError
from redis.backoff import NoBackoff
from redis.exceptions import (
    NoScriptError,
    OutOfMemoryError,
    ReadOnlyError,
    RedisClusterException,
    RedisError,
    ResponseError,
)

from runguard.infra.redis_url import read_redis_url, show_address
from runguard.infra.settings import SettingsError
from runguard.state.base import RerouteError, StoreBusyError, StoreUnavailableError

_KEYS_SCANNED_AT_A_TIME = 1000
_SCAN_SECONDS = 10
_pack: Callable[[Any], bytes] = hiredis.pack_command


class DamagedError(Exception):
    """A script has met a value that RunGuard did not write."""


class Script:
    def __init__(self, *names: str, frees_memory: bool = False) -> None:
        """The files are joined, so that a script can follow the functions that it shares with others."""
        # With this first line, a full Redis refuses the whole script, and never stops it halfway.
        first_line = b"#!lua flags=allow-oom" if frees_memory else b"#!lua"
        self.source = b"\n".join([first_line, *(files(__package__).joinpath(n).read_bytes() for n in names)])
        self.sha = hashlib.sha1(self.source, usedforsecurity=False).hexdigest()


class Call(NamedTuple):
    script: Script
    keys: Sequence[str]
    arguments: Sequence[str | bytes | int | float] = ()
    connects: int | None = None  # if given, it is not sent once the client has connected more often


class RedisClient:
    def __init__(self, url: str, timeout: float) -> None:
        self.connects = 0  # a new connection may lead to a Redis that has lost writes
        self._timeout = timeout
        self._cluster: RedisCluster | None = None
        self._sentinel: Sentinel | None = None
        try:
            self._url = read_redis_url(url)
            # These override the URL's. A retry by the library could apply a step twice.
            self._options: dict[str, Any] = dict(parse_url(self._url.plain)) | {
                "protocol": 2,
                "decode_responses": False,
                "retry": Retry(NoBackoff(), 0),
                "driver_info": None,
            }
            self._redis = self._open_one()
            self._redis.connection_pool.make_connection()  # type: ignore[no-untyped-call]  # checks the options
        except (TypeError, ValueError, RedisError) as error:
            raise SettingsError(f"RUNGUARD_REDIS_URL is wrong: {error}") from None
        self._may_be_cluster = self._url.service is None and bool(self._url.addresses)
        place = ", ".join(map(show_address, self._url.addresses)) or self._options["path"]
        self.name = f"Redis under Sentinel as {self._url.service}" if self._sentinel else f"Redis at {place}"

    @property
    def is_cluster(self) -> bool:
        return self._cluster is not None

    async def run(self, calls: list[Call]) -> list[Any]:
        """In order, with a reply or an exception for each. On a cluster, they must all be for one slot."""
        with self._failures():
            if self._may_be_cluster:
                await self._find_out_if_cluster()
            replies = await self._send(calls, "EVALSHA")
            if unknown := [n for n, reply in enumerate(replies) if isinstance(reply, NoScriptError)]:
                for n, reply in zip(
                    unknown, await self._send([calls[n] for n in unknown], "EVAL"), strict=True
                ):
                    replies[n] = reply
        return [self._explained(reply) if isinstance(reply, Exception) else reply for reply in replies]

    async def scan(self, pattern: str) -> AsyncIterator[list[str]]:
        """Raises StoreBusyError while a cluster moves a slot, since keys could be missed."""
        keys = (self._cluster or self._redis).scan_iter(pattern, _KEYS_SCANNED_AT_A_TIME)
        with self._failures():
            while True:
                found: list[str] = []
                async with asyncio.timeout(_SCAN_SECONDS):
                    while len(found) < _KEYS_SCANNED_AT_A_TIME and (key := await anext(keys, None)):
                        found.append(key.decode(errors="replace"))
                if not found:
                    break
                yield found
            for node in self._cluster.get_primaries() if self._cluster else ():
                if any(each["migrations"] for each in (await node.execute_command("CLUSTER NODES")).values()):
                    raise StoreBusyError

    async def close(self) -> None:
        for client in (self._cluster, self._redis, self._sentinel):
            if client is not None:
                with contextlib.suppress(RedisError, OSError):
                    await client.aclose()

    def _open_one(self) -> Redis:
        options = _without(self._options, "connection_class") | {
            "redis_connect_func": self._on_connect,
            "socket_timeout": None,  # the lane keeps the deadline
            "socket_connect_timeout": None,
        }
        redis: Redis
        if self._url.service is None:
            redis = Redis.from_url(self._url.plain)
            redis.connection_pool.connection_kwargs.update(options)
        else:
            options["ssl"] = self._url.plain.startswith("rediss:")
            own = {name: value for name, value in options.items() if name.startswith("ssl")}
            own |= self._url.sentinel_login | self._library_timeouts() | {"protocol": 2, "driver_info": None}
            self._sentinel = Sentinel(self._url.addresses, sentinel_kwargs=own)
            redis = self._sentinel.master_for(self._url.service, **_without(options, "host", "port"))
        return redis

    async def _find_out_if_cluster(self) -> None:
        if len(self._url.addresses) > 1 or b"cluster" in await self._hello():
            options = _without(self._options, "connection_class", "host", "port") | self._library_timeouts()
            cluster = RedisCluster(
                startup_nodes=[ClusterNode(*address) for address in self._url.addresses],
                require_full_coverage=False,
                dynamic_startup_nodes=False,  # the URL's names may lead to new nodes later
                max_connections=2**31,  # each account has at most one in use
                ssl=self._url.plain.startswith("rediss:"),
                **options,
            )
            for own in (
                cluster.connection_kwargs,
                *(node.connection_kwargs for node in cluster.startup_nodes),
            ):
                own["redis_connect_func"] = self._on_connect
            self._cluster = self._cluster or cluster
        self._may_be_cluster = False

    async def _hello(self) -> list[Any]:
        reply: list[Any] = await self._redis.execute_command("HELLO", 2)  # type: ignore[no-untyped-call]
        return reply

    def _library_timeouts(self) -> dict[str, Any]:
        """By which redis-py moves on from a silent sentinel or cluster node to the next."""
        return dict.fromkeys(("socket_timeout", "socket_connect_timeout"), 2 * self._timeout)

    async def _on_connect(self, connection: AbstractConnection) -> None:
        await connection.on_connect()
        self.connects += 1

    async def _send(self, calls: list[Call], verb: str) -> list[Any]:
        commands = [
            (verb, script.sha if verb == "EVALSHA" else script.source, len(keys), *keys, *arguments)
            for script, keys, arguments, _ in calls
        ]
        if self._cluster is not None:
            pipeline = self._cluster.pipeline()
            for command in commands:
                pipeline.execute_command(*command)
            return await pipeline.execute(raise_on_error=False)

        # Not the library's pipeline, which would send before we could see that it has reconnected.
        pool = self._redis.connection_pool
        connection = await pool.get_connection()  # type: ignore[no-untyped-call]
        try:
            may_go = [call.connects in (None, self.connects) for call in calls]
            packed = b"".join(_pack(command) for command, goes in zip(commands, may_go, strict=True) if goes)
            await connection.send_packed_command(packed, check_health=False)
            return [await _reply(connection) if goes else RerouteError(self.name) for goes in may_go]
        except BaseException:
            await connection.disconnect(nowait=True)  # its replies no longer line up with commands
            raise
        finally:
            await pool.release(connection)

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (RedisError, RedisClusterException, OSError) as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> Exception:
        # An unknown command's error quotes its arguments, and a sentinel's describes the whole client.
        reason = str(error).partition(", with args")[0].rstrip(". ") or "it does not answer"
        if isinstance(error, RerouteError):
            return error
        if isinstance(error, MasterNotFoundError):
            reason = "no sentinel names a primary. Check the URL's hosts, service and sentinel_password"
        elif isinstance(error, OutOfMemoryError):
            return StoreUnavailableError(f"{self.name} is full: raise its maxmemory.")
        elif "compiling script" in reason or "unknown command" in reason:
            return StoreUnavailableError(f"{self.name} is too old: version 7 or later is needed.")
        elif "WRONGTYPE" in reason or reason.startswith("user_script:"):
            return DamagedError(f"{self.name} holds a damaged value under one of RunGuard's keys.")
        return StoreUnavailableError(f"{self.name} cannot be used: {reason}.")


async def _reply(connection: AbstractConnection) -> Any:
    try:
        return await connection.read_response()
    except ReadOnlyError:
        raise  # after a failover, only a new connection finds the new primary behind the same name
    except ResponseError as error:
        return error


def _without(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}

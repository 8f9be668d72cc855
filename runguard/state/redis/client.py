"""Runs scripts on one Redis, on the primary that Sentinel names, or on a Cluster.

redis-py finds the node and connects to it. Its clients are not used, because they reconnect unseen, and a new
connection may lead to a Redis that has lost writes.
"""

import asyncio
import contextlib
import hashlib
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from importlib.resources import files
from itertools import groupby
from typing import Any, NamedTuple

import hiredis
from redis.asyncio import ConnectionPool, Sentinel, SentinelConnectionPool
from redis.asyncio.cluster import ClusterNode, NodesManager
from redis.asyncio.connection import AbstractConnection, Connection, parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.exceptions import (
    AskError,
    ClusterDownError,
    MovedError,
    NoScriptError,
    OutOfMemoryError,
    ReadOnlyError,
    RedisClusterException,
    RedisError,
    ResponseError,
    TryAgainError,
)

from runguard.common.redis_url import read_redis_url, show_address
from runguard.settings import SettingsError
from runguard.state.base import RerouteError, StoreBusyError, StoreUnavailableError

_KEYS_SCANNED_AT_A_TIME = 1000
_SCAN_SECONDS = 10
_MOST_RESENDS = 3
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
    connects: int | None = None  # if given, it is not sent once `RedisClient.connects` has risen


class _Link:
    """One connection at a time, to one Redis or to the owner of one slot."""

    def __init__(self) -> None:
        self.connection: Connection | None = None
        self.connects = 0
        self.node: str | None = None  # of a cluster
        self.has_failed = False
        self.loaded: set[Script] = set()
        self.lock = asyncio.Lock()

    async def drop(self) -> None:
        connection, self.connection = self.connection, None
        if connection is not None:
            await connection.disconnect(nowait=True)


class RedisClient:
    def __init__(self, url: str, timeout: float) -> None:
        self._cluster: NodesManager | None = None
        self._sentinel: Sentinel | None = None
        self._links: defaultdict[str, _Link] = defaultdict(_Link)  # by `_tag`
        # By these, redis-py moves on from a silent sentinel or cluster node to the next.
        self._asking: dict[str, Any] = dict.fromkeys(
            ("socket_timeout", "socket_connect_timeout"), 2 * timeout
        )
        try:
            self._url = read_redis_url(url)
            self._pool = self._open_pool()
            self._new_connection()  # checks the options
        except (TypeError, ValueError, RedisError) as error:
            raise SettingsError(f"RUNGUARD_REDIS_URL is wrong: {error}") from None
        self._may_be_cluster = self._url.service is None and bool(self._url.addresses)
        place = ", ".join(map(show_address, self._url.addresses)) or self._pool.connection_kwargs["path"]
        self.name = f"Redis under Sentinel as {self._url.service}" if self._sentinel else f"Redis at {place}"

    @property
    def is_cluster(self) -> bool:
        return self._cluster is not None

    def connects(self, key: str) -> int:
        """How many connections have led to this key."""
        return self._links[_tag(key) if self._cluster else ""].connects

    async def run(self, calls: list[Call], note_progress: Callable[[], None]) -> list[Any]:
        """In order, with a reply or an exception for each. Each stage of connecting is noted as progress."""
        with self._failures():
            if self._may_be_cluster:
                await self._find_out_if_cluster(note_progress)
            replies = []
            for tag, own in (
                groupby(calls, lambda call: _tag(call.keys[0])) if self._cluster else [("", calls)]
            ):
                replies += await self._run_on(tag, [*own], note_progress)
        return [self._explained(reply) if isinstance(reply, Exception) else reply for reply in replies]

    async def scan(self, pattern: str) -> AsyncIterator[list[str]]:
        """Raises StoreBusyError while a cluster moves a slot, since keys could be missed."""
        with self._failures():
            if self._may_be_cluster:
                async with asyncio.timeout(_SCAN_SECONDS):
                    await self._find_out_if_cluster(lambda: None)
            for node in await self._nodes_with(_tag(pattern)):
                connection, cursor = self._new_connection(node), None
                try:
                    slots = node and await _steady_slots(connection)
                    while cursor != b"0":
                        page = "SCAN", cursor or 0, "MATCH", pattern, "COUNT", _KEYS_SCANNED_AT_A_TIME
                        cursor, found = await _ask(connection, *page)
                        if found:
                            yield [key.decode(errors="replace") for key in found]
                    if node and await _steady_slots(connection) != slots:
                        raise StoreBusyError
                finally:
                    await connection.disconnect(nowait=True)

    async def close(self) -> None:
        closing = [link.drop() for link in self._links.values()]
        if self._cluster is not None:
            closing += self._cluster.aclose(), self._cluster.aclose("startup_nodes")
        if self._sentinel is not None:
            closing.append(self._sentinel.aclose())
        await asyncio.gather(*closing, return_exceptions=True)

    def _open_pool(self) -> ConnectionPool:
        """It only makes connections."""
        # These override the URL's. The lane keeps the deadline.
        common = {"protocol": 2, "driver_info": None, "retry": Retry(NoBackoff(), 0)}
        options: dict[str, Any] = {**parse_url(self._url.plain), **common, **dict.fromkeys(self._asking)}
        options["decode_responses"] = False
        if self._url.service is None:
            return ConnectionPool(**options)
        options = _without(options, "connection_class", "host", "port")
        options["ssl"] = self._url.plain.startswith("rediss:")
        tls = {name: value for name, value in options.items() if name.startswith("ssl")}
        own = {**tls, **common, **self._asking, **self._url.sentinel_login}
        self._sentinel = Sentinel(self._url.addresses, sentinel_kwargs=own)
        return SentinelConnectionPool(self._url.service, self._sentinel, **options)  # type: ignore[no-untyped-call]

    def _new_connection(self, node: ClusterNode | None = None) -> Connection:
        connection: Connection = self._pool.make_connection()  # type: ignore[no-untyped-call]
        if node is not None:
            connection.host, connection.port = node.host, int(node.port)
        return connection

    async def _find_out_if_cluster(self, note_progress: Callable[[], None]) -> None:
        link = self._links[""]
        async with link.lock:
            if not self._may_be_cluster:
                return
            if len(self._url.addresses) > 1 or await self._says_it_is_cluster(note_progress):
                options = _without(self._pool.connection_kwargs, "host", "port") | self._asking
                options["connection_class"] = self._pool.connection_class
                seeds = [ClusterNode(*address, **options) for address in self._url.addresses]
                # The URL's names stay the first to be asked, since they may lead to new nodes later.
                self._cluster = NodesManager(seeds, False, options, dynamic_startup_nodes=False)
            self._may_be_cluster = False

    async def _says_it_is_cluster(self, note_progress: Callable[[], None]) -> bool:
        connection = self._new_connection()
        try:
            await _open(connection, note_progress)
            await connection.send_command("HELLO", 2)
            return b"cluster" in await connection.read_response()
        finally:
            await connection.disconnect(nowait=True)

    async def _nodes_with(self, tag: str) -> Sequence[ClusterNode | None]:
        if self._cluster is None:
            return [None]
        await self._cluster.initialize()
        if "*" in tag:
            return self._cluster.get_nodes_by_server_type("primary")
        return [self._cluster.get_node_from_slot(key_slot(tag.encode()))]

    async def _run_on(
        self, tag: str, calls: list[Call], note_progress: Callable[[], None], resends: int = _MOST_RESENDS
    ) -> list[Any]:
        link = self._links[tag]
        async with link.lock:
            try:
                replies = await self._send(link, await self._connect(link, tag, note_progress), calls)
            except BaseException:
                link.has_failed = True
                await link.drop()  # its replies no longer line up with commands
                raise
            link.has_failed = False
            if not (unrun := [n for n, r in enumerate(replies) if isinstance(r, MovedError | NoScriptError)]):
                return replies
            if self._cluster is not None and isinstance(moved := replies[unrun[-1]], MovedError):
                assert link.connection is not None
                moved.host = moved.host or link.connection.host
                await self._cluster.move_slot(moved)
            await link.drop()  # so that no commit is resent, after others that have overtaken it
        if resends:
            again = await self._run_on(tag, [calls[n] for n in unrun], note_progress, resends - 1)
            for n, reply in zip(unrun, again, strict=True):
                replies[n] = reply
        return replies

    async def _connect(self, link: _Link, tag: str, note_progress: Callable[[], None]) -> Connection:
        if link.connection is not None:
            with contextlib.suppress(RedisError, OSError):
                if link.connection.is_connected and not await link.connection.can_read():
                    return link.connection
            await link.drop()  # Redis has closed it meanwhile
        node = None
        if self._cluster is not None:
            slot = key_slot(tag.encode())
            if link.has_failed or slot not in self._cluster.slots_cache:
                await self._cluster.initialize(last_failed_node_name=link.node)
                note_progress()
            node = self._cluster.get_node_from_slot(slot)
            link.node = node.name
        connection = link.connection = self._new_connection(node)
        await _open(connection, note_progress)
        link.connects += 1
        link.loaded = set()
        return connection

    async def _send(self, link: _Link, connection: Connection, calls: list[Call]) -> list[Any]:
        may_go = [call.connects in (None, link.connects) for call in calls]
        commands = []
        for (script, keys, arguments, _), goes in zip(calls, may_go, strict=True):
            if goes:
                start = ("EVALSHA", script.sha) if script in link.loaded else ("EVAL", script.source)
                link.loaded.add(script)
                commands.append(_pack((*start, len(keys), *keys, *arguments)))
        await connection.send_packed_command(b"".join(commands), check_health=False)
        rerouted = f"The connection to {self.name} is new."
        return [await _reply(connection) if goes else RerouteError(rerouted) for goes in may_go]

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (RedisError, RedisClusterException, OSError) as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> Exception:
        # An unknown command's error quotes its arguments.
        reason = str(error).partition(", with args")[0].rstrip(". ") or "it does not answer"
        if isinstance(error, RerouteError):
            return error
        if isinstance(error, MasterNotFoundError):
            reason = _why_no_primary(reason)
        elif isinstance(error, AskError | TryAgainError):
            reason = "an account's slot is being moved"
        elif isinstance(error, OutOfMemoryError):
            return StoreUnavailableError(f"{self.name} is full: raise its maxmemory.")
        elif "compiling script" in reason or "unknown command" in reason:
            return StoreUnavailableError(f"{self.name} is too old: version 7 or later is needed.")
        elif "WRONGTYPE" in reason or reason.startswith("user_script:"):
            return DamagedError(f"{self.name} holds a damaged value under one of RunGuard's keys.")
        return StoreUnavailableError(f"{self.name} cannot be used: {reason}.")


def _tag(key: str) -> str:
    """The part that decides its slot in a cluster."""
    return key[: key.index("}") + 1]


def _why_no_primary(text: str) -> str:
    """redis-py's text describes each whole client, before its error."""
    if "AuthenticationError" in text:
        return "a sentinel refuses the login. Check sentinel_password and sentinel_username in the URL"
    if problems := [problem.rstrip(",. ") for problem in re.findall(r"Error: ([^<]+)", text)]:
        return f"no sentinel names a primary, and some cannot be asked: {'; '.join(problems)}"
    return "the sentinels know no service of that name, or say that its primary is down"


async def _open(connection: Connection, note_progress: Callable[[], None]) -> None:
    async def sign_in(connection: AbstractConnection) -> None:
        note_progress()
        await connection.on_connect()

    connection.redis_connect_func = sign_in
    await connection.connect()  # type: ignore[no-untyped-call]
    note_progress()


async def _reply(connection: Connection) -> Any:
    try:
        return await connection.read_response()
    except (ReadOnlyError, ClusterDownError):
        raise  # after a failover, only a new connection finds the new primary
    except ResponseError as error:
        return error


async def _ask(connection: Connection, *command: str | bytes | int) -> Any:
    async with asyncio.timeout(_SCAN_SECONDS):
        await connection.connect()  # type: ignore[no-untyped-call]
        await connection.send_command(*command)
        return await connection.read_response()


async def _steady_slots(connection: Connection) -> list[bytes]:
    """The slots of a cluster's node. Raises StoreBusyError if one is moving, or all have gone."""
    lines: list[bytes] = (await _ask(connection, "CLUSTER", "NODES")).splitlines()
    slots = next(line for line in lines if b"myself" in line).split()[8:]
    if not slots or slots[-1].startswith(b"["):
        raise StoreBusyError
    return slots


def _without(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}

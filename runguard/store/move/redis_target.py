"""Redis or Redis Cluster as the target: what it holds, and the mark that a move leaves in it.

The server's own client will not do here: it cannot list keys, and it gives up after a quarter of a second.
"""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import OutOfMemoryError, RedisClusterException, RedisError, ResponseError
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError, Sentinel

from runguard.infra.redis_url import Address, RedisUrl, read_redis_url, show_address
from runguard.infra.settings import SettingsError
from runguard.store.accounts import Listing
from runguard.store.move.base import MoveError, chunks
from runguard.store.move.redis_values import Value
from runguard.store.state.redis.sentinel import sentinel_name, sentinel_options
from runguard.store.state.redis.shards import PREFIXES

LISTING = f"{PREFIXES[0]}directory"
_MARK = f"{PREFIXES[0]}move"
_OUR_KEYS = "rg:{[0-9][0-9]}:*"
_KIND = re.compile(rb"rg:\{\d\d\}:([a-z]*)")
_KINDS_IN_WORDS = {
    b"s": "sessions",
    b"l": "ledgers",
    b"events": "queues of trips",
    b"spend": "queues of spend",
}
_AT_A_TIME = 200
_CONNECT_SECONDS = 3
_CLOCK_SLACK_SECONDS = 2


class Mark(msgspec.Struct):
    installation: str
    move_id: str
    fingerprint: str  # of the state file
    with_database: bool  # the move is then finished only once Postgres has committed
    is_copied: bool = False


class Contents(NamedTuple):
    mark: Mark | None = None
    app_uids: frozenset[str] = frozenset()  # of the installation that has used it
    other_apps: str | None = None  # their names, unless the demo is the only one
    other_data: str | None = None  # in words


class RedisTarget:
    def __init__(self, url: str, wait_seconds: float = 30) -> None:
        options: dict[str, Any] = {
            "protocol": 2,
            "socket_connect_timeout": min(wait_seconds, _CONNECT_SECONDS),
            "socket_timeout": wait_seconds,
            "retry": Retry(NoBackoff(), 0),
        }
        try:
            parts = read_redis_url(url)
            own = parse_url(parts.plain)  # type: ignore[no-untyped-call]
            redis.ConnectionPool(**options | own).make_connection()
        except (TypeError, ValueError, RedisError) as error:
            raise SettingsError(f"RUNGUARD_REDIS_URL is wrong: {error}") from None
        addresses = parts.addresses
        if parts.service is not None:
            self.name = sentinel_name(parts)
            with self._errors():
                # Asked once: a move that went on after a failover could lack what the replica had missed.
                addresses = [_find_primary(parts, sentinel_options(parts, own) | options)]
        places: list[dict[str, Any]] = [{"host": host, "port": port} for host, port in addresses] or [{}]
        for place in places:
            self.name = f"Redis at {place['host']}:{place['port']}" if place else f"Redis at {own['path']}"
            try:
                self._connect(options | own | place)
                return
            except MoveError:
                if place is places[-1]:
                    raise

    def _connect(self, options: dict[str, Any]) -> None:
        with self._errors():
            self._client: Any = redis.Redis.from_pool(redis.ConnectionPool(**options))
            self._client.ping()
            self.is_cluster = self._is_cluster_node()
            if self.is_cluster:
                self._client.close()
                is_tls = options.pop("connection_class", None) is redis.SSLConnection
                options.pop("db", None)
                self._client = redis.RedisCluster(ssl=is_tls, **options)

    def close(self) -> None:
        self._client.close()

    def mark(self) -> Mark | None:
        with self._errors(), contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.decode(self._client.get(_MARK) or b"", type=Mark)
        return None

    def inspect(self) -> Contents:
        with self._errors():
            try:
                self._client.eval("#!lua flags=no-writes\nreturn 1", 1, _MARK)
            except ResponseError as error:
                if "compiling script" not in str(error):
                    raise
                raise MoveError(f"{self.name} is too old: version 7 or later is needed.") from None
            if (mark := self.mark()) is not None:
                return Contents(mark)
            kinds = Counter(filter(None, map(self._in_words, self._keys())))
            listing = Listing()
            with contextlib.suppress(msgspec.DecodeError):
                listing = msgspec.json.decode(self._client.get(LISTING) or b"", type=Listing)
        names = [f"{listing.accounts.get(app.account_id)}/{app.app_id}" for app in listing.apps]
        return Contents(
            None,
            frozenset(app.uid for app in listing.apps),
            None if set(names) <= {"default/demo"} else ", ".join(names[:5]),
            ", ".join(f"{kind}: {count:,}" for kind, count in sorted(kinds.items())) or None,
        )

    def set_mark(self, mark: Mark, only_first: bool = False) -> None:
        with self._errors():
            if not self._client.set(_MARK, msgspec.json.encode(mark), nx=only_first):
                raise MoveError(f"Another move has just begun to fill {self.name}.")

    def clear(self) -> None:
        """Of RunGuard's keys, all but the mark."""
        with self._errors():
            for keys in chunks(self._keys(), _AT_A_TIME):
                self._run(("UNLINK", key) for key in keys if key != _MARK.encode())

    def write(self, values: Iterable[Value], clock: Callable[[], float]) -> None:
        with self._errors():
            for chunk in chunks(values, _AT_A_TIME):
                now = clock()  # lifetimes are relative, since Redis's clock may differ from ours
                expiries = (
                    ("PEXPIRE", value.key, max(int((value.expires - now) * 1000), 1))
                    for value in chunk
                    if value.expires is not None
                )
                self._run([*(value.write() for value in chunk), *expiries])

    def check(self, values: Iterable[Value], clock: Callable[[], float]) -> None:
        with self._errors():
            for chunk in chunks(values, _AT_A_TIME):
                checks = [value.check() for value in chunk]
                replies = self._run(command for command, _ in checks)
                for value, (_, expected), reply in zip(chunk, checks, replies, strict=True):
                    has_expired = value.expires is not None and value.expires < clock() + _CLOCK_SLACK_SECONDS
                    if reply != expected and not has_expired:
                        raise MoveError(
                            f"{self.name} does not hold what was written to {value.key}. Check that its "
                            "maxmemory-policy is noeviction, and that no server is using it."
                        )

    def _run(self, commands: Iterable[tuple[Any, ...]]) -> list[Any]:
        with self._client.pipeline(transaction=False) as pipeline:
            for command in commands:
                pipeline.execute_command(*command)
            replies: list[Any] = pipeline.execute(raise_on_error=False)
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply  # as it is: the library's own would quote the command, and with it users' text
        return replies

    def _keys(self) -> Iterator[bytes]:
        yield from self._client.scan_iter(match=_OUR_KEYS, count=1000)

    def _in_words(self, key: bytes) -> str | None:
        """None for what a server writes before any agent has called."""
        kind = match[1] if (match := _KIND.match(key)) else b""
        if kind in (b"directory", b"ping", b"t"):  # a timeline is counted with its session
            return None
        if kind == b"l" and self._client.type(key) == b"hash":  # looking at an app opens its ledger
            amounts = self._client.hmget(key, "day_usd", "month_usd", "held_usd")
            if not any(Decimal((amount or b"0").decode()) for amount in amounts):
                return None
        return _KINDS_IN_WORDS.get(kind, "other keys")

    def _is_cluster_node(self) -> bool:
        try:
            self._client.execute_command("CLUSTER", "KEYSLOT", _MARK)
        except ResponseError:
            return False
        return True

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OutOfMemoryError:
            raise MoveError(f"{self.name} is full: raise its maxmemory.") from None
        except (RedisError, RedisClusterException, OSError) as error:
            reason = str(error).partition(", with args")[0].rstrip(".")
            raise MoveError(
                f"{self.name} cannot be used: {reason}. Check that it runs, and RUNGUARD_REDIS_URL."
            ) from None


def _find_primary(url: RedisUrl, options: dict[str, Any]) -> Address:
    options = options | {"socket_timeout": options["socket_connect_timeout"]}
    sentinel: Any = Sentinel(url.addresses, sentinel_kwargs=options)
    try:
        primary: Address = sentinel.discover_master(url.service)
    except MasterNotFoundError:  # whose text would describe the whole client
        raise MoveError(
            f"{sentinel_name(url)} cannot be found through {', '.join(map(show_address, url.addresses))}. Check "
            "that the sentinels run, and the service's name and sentinel_password in RUNGUARD_REDIS_URL."
        ) from None
    finally:
        for client in sentinel.sentinels:
            client.close()
    return primary

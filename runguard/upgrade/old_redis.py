"""Reads the keys that earlier releases spread over rg:{00} to rg:{63}."""

import asyncio
import hashlib
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any

from runguard.common.money import from_parts
from runguard.settings import Settings
from runguard.state.base import StoreUnavailableError
from runguard.state.failover import Stores
from runguard.state.redis.client import Call, RedisClient, Script
from runguard.upgrade import old

_SHARDS = 64
_ALL = "rg:{[0-9][0-9]*}:*"  # the star in the tag sends the scan to every node of a cluster
_KEY_COPY = "rg:{00}:directory"
_WANTED = re.compile(r"(rg:\{\d\d\}:)(events|l|s|r|record)(?::([\w-]+(?::[0-9a-f]{32})?))?")
_WAIT_SECONDS = 10


class _Script(Script):
    def __init__(self, body: str) -> None:
        self.source = f"#!lua flags=allow-oom\n{body}".encode()
        self.sha = hashlib.sha1(self.source, usedforsecurity=False).hexdigest()


# A key of another type counts as missing.
_READ = _Script("""
local value = redis.pcall(ARGV[1], KEYS[1], unpack(ARGV, 2))
return not (type(value) == 'table' and value.err) and value
""")
_DELETE = _Script("return redis.call('UNLINK', KEYS[1])")


class OldRedis:
    kind = "redis"
    is_surely_unconverted = False  # converted keys can come back with a snapshot

    def __init__(self, settings: Settings, stores: Stores, clock: Callable[[], float]) -> None:
        assert settings.redis_url is not None
        self._client = RedisClient(settings.redis_url, settings.store_timeout_seconds)
        self._stores = stores
        self._clock = clock
        self._found: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)  # prefixes and keys, by kind

    async def key_copy(self) -> bytes:
        await self._stores.ping()  # it has the short deadline
        return (await self._read([_KEY_COPY], "GET"))[0] or b""

    async def money(self) -> tuple[dict[str, old.Book], list[old.Batch]]:
        async for names in self._client.scan(_ALL):
            for found in filter(None, map(_WANTED.fullmatch, names)):
                self._found[found[2]].add((found[1], found[3] or ""))
        books = {}
        for page in self._pages("l"):
            for (_, key), fields in zip(
                page, await self._hashes([f"{p}l:{k}" for p, k in page]), strict=True
            ):
                with old.unless_damaged("ledger"):
                    books[key] = _book({name.decode(): value.decode() for name, value in fields.items()})
        return books, [batch for shard in range(_SHARDS) for batch in await self._batches(shard)]

    async def items(self) -> AsyncIterator[list[old.Item]]:
        """Of the keys that `money` has found."""
        for prefix, _ in self._found["events"]:
            stream, start = [f"{prefix}events"], b"-"
            while entries := (await self._read(stream, "XRANGE", start, "+", "COUNT", old.AT_A_TIME))[0]:
                yield [old.Trip(fields[1], fields[-1]) for _, fields in entries]
                start = b"(" + entries[-1][0]
        for page in self._pages("record"):
            values = await self._expiring([f"{prefix}record:{key}" for prefix, key in page])
            yield [old.Record(key, *each) for (_, key), each in zip(page, values, strict=True) if each[0]]
        for page in self._pages("r"):
            answers = await self._expiring([f"{prefix}r:{key}" for prefix, key in page])
            # A cluster has the claim beside its receipt, and a single Redis in the key's own shard.
            beside = await self._read([f"{prefix}c:{key}" for prefix, key in page], "GET")
            own = await self._read([f"{_prefix(int(key[-4:], 16))}c:{key}" for _, key in page], "GET")
            yield [
                old.Receipt(key, answer, near or far, expires)
                for (_, key), (answer, expires), near, far in zip(page, answers, beside, own, strict=True)
                if answer and (near or far)
            ]
        for page in self._pages("s"):
            hashes = await self._hashes([f"{prefix}s:{key}" for prefix, key in page])
            timelines = await self._read([f"{prefix}t:{key}" for prefix, key in page], "LRANGE", 0, -1)
            yield [
                old.Session(key, fields[b"h"], _runs(fields), timeline or [])
                for (_, key), fields, timeline in zip(page, hashes, timelines, strict=True)
                if b"h" in fields
            ]

    async def delete(self) -> None:
        """The key copy goes last, so that a later start knows if some are left."""
        async for names in self._client.scan(_ALL):
            await self._run([Call(_DELETE, [name]) for name in sorted(names) if name != _KEY_COPY])
        await self._run([Call(_DELETE, [_KEY_COPY])])

    async def aclose(self) -> None:
        await self._client.close()

    def _pages(self, kind: str) -> Iterator[list[tuple[str, str]]]:
        found = [each for each in sorted(self._found[kind]) if each[1]]  # a cluster takes one shard at a time
        return (found[start : start + old.AT_A_TIME] for start in range(0, len(found), old.AT_A_TIME))

    async def _batches(self, shard: int) -> list[old.Batch]:
        names = [f"{_prefix(shard)}spend{part}" for part in (":source", ":batch", "")]
        source, taken, pending = await self._hashes(names)
        name = f"{shard}-{source.get(b'name', b'').decode(errors='replace')}"
        number = int(digits) if (digits := source.get(b"number", b"")).isdigit() else 0
        return [_batch(name, *each) for each in ((number, taken), (0, pending)) if each[1]]

    async def _hashes(self, names: Sequence[str]) -> list[dict[bytes, bytes]]:
        replies = (reply or [] for reply in await self._read(names, "HGETALL"))
        return [dict(zip(fields[::2], fields[1::2], strict=True)) for fields in replies]

    async def _expiring(self, names: Sequence[str]) -> list[tuple[bytes, float]]:
        values, lives = await self._read(names, "GET"), await self._read(names, "PTTL")
        now = self._clock()
        return [(value, now + milliseconds / 1000) for value, milliseconds in zip(values, lives, strict=True)]

    async def _read(self, names: Sequence[str], *command: str | bytes | int) -> list[Any]:
        return await self._run([Call(_READ, [name], command) for name in names])

    async def _run(self, calls: list[Call]) -> list[Any]:
        try:
            async with asyncio.timeout(_WAIT_SECONDS):
                replies = await self._client.run(calls, lambda: None) if calls else []
        except TimeoutError:
            raise StoreUnavailableError(f"{self._client.name} does not answer.") from None
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies


def _prefix(number: int) -> str:
    return f"rg:{{{number % _SHARDS:02}}}:"


def _runs(fields: dict[bytes, bytes]) -> dict[str, bytes]:
    return {name.decode(): run for name, run in fields.items() if name.isdigit()}


def _book(fields: dict[str, str]) -> old.Book:
    numbers = {name.removeprefix("batch:"): int(n) for name, n in fields.items() if name.startswith("batch:")}
    day_usd, month_usd = (Decimal(fields.get(name, 0)) for name in ("day_usd", "month_usd"))
    return old.Book(fields.get("day", ""), day_usd, month_usd, fields.get("periods", ""), numbers)


def _batch(source: str, number: int, fields: dict[bytes, bytes]) -> old.Batch:
    batch = old.Batch(source, number, [], [])
    for label, value in sorted(fields.items()):
        with old.unless_damaged("sum of spend or run"):
            if label.startswith(b"run:"):
                batch.add_run(value)
            else:
                dollars, picos, input_tokens, output_tokens = map(int, value.split())
                batch.add_sum(label, from_parts(dollars, picos), input_tokens, output_tokens)
    return batch

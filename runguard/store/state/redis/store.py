"""State in Redis or Redis Cluster. All that one command touches shares a `{shard}` tag."""

import asyncio
import hashlib
import logging
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from importlib.resources import files
from typing import Any

from runguard.engine.session import SESSION_IDLE_SECONDS
from runguard.infra import metrics
from runguard.store.state.base import (
    CHARGE_MARK_SECONDS,
    IDEMPOTENCY_SECONDS,
    TIMELINE_ENTRIES,
    Change,
    Posting,
    Queued,
    Snapshot,
    StoreUnavailableError,
    json_array,
)
from runguard.store.state.redis.topology import SHARDS, Argument, Router, WrongTypeError
from runguard.wire import AppSpend

log = logging.getLogger(__name__)

_PREFIXES = [f"rg:{{{shard:02}}}:" for shard in range(SHARDS)]
_DIRECTORY = f"{_PREFIXES[0]}directory"


class _Script:
    def __init__(self, name: str, **constants: int) -> None:
        self.source = files(__package__).joinpath(name).read_bytes()
        for constant, value in constants.items():
            self.source = self.source.replace(constant.encode(), b"%d" % value)
        self.sha = hashlib.sha1(self.source, usedforsecurity=False).hexdigest()


_COMMIT = _Script("commit.lua")
_STEP = _Script("step.lua", IDLE_SECONDS=SESSION_IDLE_SECONDS, TIMELINE_ENTRIES=TIMELINE_ENTRIES)
_LEDGER = _Script("ledger.lua")


def _place(key: str) -> tuple[int, str]:
    shard = int(key[-4:], 16) % SHARDS
    return shard, _PREFIXES[shard]


def _amount(usd: Decimal | None) -> str:
    return "" if usd is None else f"{usd:.12f}"


class RedisStore:
    def __init__(self, url: str) -> None:
        self._router = Router(url)
        self.name = self._router.name

    async def load(self, key: str, run: int) -> Snapshot:
        shard, prefix = _place(key)
        version, head, stored = await self._call(shard, ("HMGET", f"{prefix}s:{key}", "v", "h", run))
        return Snapshot(version or b"", head, {run: stored})

    async def commit(self, key: str, change: Change) -> bool | bytes:
        shard, prefix = _place(key)
        session, timeline = f"{prefix}s:{key}", f"{prefix}t:{key}"
        is_plain = not (change.fresh or change.events or change.dropped_runs or change.receipt_key)
        if is_plain and len(change.runs) == len(change.entries) == 1:
            ((run_key, stored),) = change.runs.items()
            step = (change.expected, change.version, change.head, run_key, stored, change.entries[0])
            return bool(
                await self._router.call(
                    shard, (b"EVALSHA", _STEP.sha, b"2", session, timeline, *step), _STEP.source
                )
            )
        keys = [session, timeline, f"{prefix}events"]
        fields: list[Argument] = ["v", change.version, "h", change.head]
        for run in change.runs.items():
            fields += run
        receipt: tuple[Argument, ...] = ()
        if change.receipt_key is not None:
            keys.append(f"{prefix}r:{change.receipt_key}")
            receipt = (change.receipt, IDEMPOTENCY_SECONDS)
        entries = change.entries[-TIMELINE_ENTRIES:]
        command: tuple[Any, ...] = (
            *("EVALSHA", _COMMIT.sha, len(keys), *keys),
            *(change.expected, SESSION_IDLE_SECONDS, TIMELINE_ENTRIES, int(change.fresh)),
            *(len(fields), len(change.dropped_runs), len(entries), len(change.events)),
            *(*fields, *change.dropped_runs, *entries, *change.events, *receipt),
        )
        reply = await self._router.call(shard, command, _COMMIT.source)
        return reply if isinstance(reply, bytes) else bool(reply)

    async def timeline(self, key: str) -> list[bytes]:
        shard, prefix = _place(key)
        return list(await self._call(shard, ("LRANGE", f"{prefix}t:{key}", 0, -1)))

    async def delete(self, key: str) -> bool:
        shard, prefix = _place(key)
        return bool(await self._router.call(shard, ("DEL", f"{prefix}s:{key}", f"{prefix}t:{key}")))

    async def claim(self, key: str, value: bytes) -> bytes | None:
        shard, prefix = _place(key)
        return await self._bytes(
            shard, "SET", f"{prefix}c:{key}", value, "NX", "GET", "EX", IDEMPOTENCY_SECONDS
        )

    async def receipt(self, key: str, receipt_key: str) -> bytes | None:
        shard, prefix = _place(key)
        return await self._bytes(shard, "GET", f"{prefix}r:{receipt_key}")

    async def post(self, app_uid: str, posting: Posting) -> AppSpend:
        shard, prefix = _place(app_uid)
        ledger = f"{prefix}l:{app_uid}"
        command = (
            *("EVALSHA", _LEDGER.sha, 3, ledger, f"{ledger}:holds", f"{ledger}:charged:{posting.charge_id}"),
            *(posting.now, posting.day, posting.release, _amount(posting.charge), posting.charge_id),
            *(posting.hold_id, _amount(posting.hold), posting.hold_until),
            *(_amount(posting.daily_cap), _amount(posting.monthly_cap), CHARGE_MARK_SECONDS),
        )
        amounts = await self._call(shard, command, _LEDGER.source)
        return AppSpend(*(Decimal(amount.decode()) for amount in amounts))

    async def enqueue(self, key: str, events: Sequence[bytes], entries: Sequence[bytes]) -> None:
        shard, prefix = _place(key)
        timeline = json_array(entries[-TIMELINE_ENTRIES:])
        for event in events:
            await self._call(shard, ("XADD", f"{prefix}events", "*", "event", event, "timeline", timeline))

    async def queued(self, limit: int) -> list[Queued]:
        count = max(limit // SHARDS, 1)
        streams = await asyncio.gather(
            *(self._read_stream(n, count) for n in range(SHARDS)), return_exceptions=True
        )
        failures = [stream for stream in streams if isinstance(stream, BaseException)]
        if len(failures) == SHARDS:  # one node of a cluster must not hold up the events on the others
            raise failures[0]
        return [event for stream in streams if isinstance(stream, list) for event in stream]

    async def dequeue(self, events: Sequence[Queued]) -> None:
        by_shard = defaultdict(list)
        for shard, entry_id in (event.ticket for event in events):
            by_shard[shard].append(entry_id)
        await asyncio.gather(
            *(self._router.call(n, ("XDEL", f"{_PREFIXES[n]}events", *ids)) for n, ids in by_shard.items())
        )

    async def save_directory(self, revision: str, directory: bytes) -> None:
        await self._router.call(0, ("MSET", f"{_DIRECTORY}:revision", revision, _DIRECTORY, directory))

    async def directory_revision(self) -> str | None:
        revision, directory = await asyncio.gather(
            self._router.call(0, ("MGET", f"{_DIRECTORY}:revision")),
            self._router.call(0, ("EXISTS", _DIRECTORY)),
        )
        return revision[0].decode(errors="replace") if revision[0] and directory else None

    async def directory(self) -> bytes | None:
        return await self._bytes(0, "GET", _DIRECTORY)

    async def sweep(self) -> None:
        """Redis expires keys by itself."""

    async def ping(self) -> None:
        # A write, because a full or read-only Redis still answers PING.
        replies = await asyncio.gather(
            *(self._router.call(n, ("SET", f"{_PREFIXES[n]}ping", 1, "EX", 1)) for n in range(SHARDS)),
            return_exceptions=True,
        )
        for reply in replies:
            if isinstance(reply, StoreUnavailableError):
                raise reply

    async def close(self) -> None:
        await self._router.close()

    async def _read_stream(self, shard: int, count: int) -> list[Queued]:
        entries = await self._router.call(
            shard, ("XRANGE", f"{_PREFIXES[shard]}events", "-", "+", "COUNT", count)
        )
        return [Queued((shard, entry_id), fields[1], fields[-1]) for entry_id, fields in entries]

    async def _bytes(self, shard: int, *command: Argument) -> bytes | None:
        reply = await self._call(shard, command)
        return reply if isinstance(reply, bytes) else None

    async def _call(self, shard: int, command: tuple[Any, ...], script: bytes | None = None) -> Any:
        """Clears a foreign value out of the command's way, which would otherwise block its key for ever."""
        try:
            return await self._router.call(shard, command, script)
        except WrongTypeError as error:
            log.error("%s It is deleted, so that state starts afresh.", error)
            metrics.UNREADABLE_STATE.inc()
        keys = command[1:2] if script is None else command[3 : 3 + command[2]]
        await self._router.call(shard, ("DEL", *keys))
        return await self._router.call(shard, command, script)

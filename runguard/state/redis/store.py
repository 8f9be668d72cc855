"""An account's records, ledger and outbox in Redis."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple, NoReturn

import msgspec

from runguard.common import metrics
from runguard.common.ids import new_id
from runguard.common.money import to_parts
from runguard.state.base import (
    DROP_KEPT_SECONDS,
    LOG_ENTRIES,
    Applied,
    Commit,
    Entry,
    Mark,
    Query,
    Record,
    RerouteError,
    StoreUnavailableError,
    Values,
    pack,
    pack_balances,
    read_balances,
)
from runguard.state.lane import Lane
from runguard.state.redis.client import Call, DamagedError, RedisClient, Script
from runguard.state.sql.ledger import CHARGE, DROP, Refill, rows_read_by

_COMMIT = Script("ledger.lua", "commit.lua")
_PENDING = Script("ledger.lua", "pending.lua", frees_memory=True)
_ACKNOWLEDGE = Script("ledger.lua", "acknowledge.lua", frees_memory=True)
_SWEEP = Script("ledger.lua", "sweep.lua", frees_memory=True)
_PING = Script("ping.lua")
_DISCARD = Script("discard.lua", frees_memory=True)
_DELETE = Script("delete.lua", frees_memory=True)
_NO_ENTRY = Entry("", 0, b"", b"")

log = logging.getLogger(__name__)

_unpack_mark = msgspec.msgpack.Decoder(Mark).decode


class Backlog(NamedTuple):
    """The oldest part of an account's outbox."""

    entries: list[Entry]
    is_whole: bool
    first_kept: str  # the id that follows them
    epoch: str  # changes when the ledger is lost and begun anew
    installed: int  # the database's revision that the ledger has
    is_filled: bool  # the ledger has been wholly refilled at least once in this epoch
    generation: int


class _Shard:
    def __init__(self, account: int, lane: Lane[Call]) -> None:
        self.prefix = f"rg:{{a{account}}}:"
        self.ledger_keys = tuple(self.prefix + name for name in ("ledger", "holds", "outbox"))
        self.lane = lane
        self.epoch = ""
        self.generation = -1

    def record_keys(self, keys: Sequence[str]) -> list[str]:
        prefix = self.prefix
        return [name for key in keys for name in (f"{prefix}r:{key}", f"{prefix}t:{key}")]


class RedisStore:
    """An account's ledger can be used once `trust` has been told of a sync. Records alone need none."""

    def __init__(self, url: str, timeout: float) -> None:
        self._client = RedisClient(url, timeout)
        self.name = self._client.name
        self._timeout = timeout
        self._first_lane = self._new_lane(0)
        self._lanes = [self._first_lane]
        self._shards: dict[int, _Shard] = {}

    def fault(self, account: int) -> StoreUnavailableError | None:
        return self._shard(account).lane.fault

    def generation(self, account: int) -> int:
        """It rises whenever Redis may have missed or lost writes."""
        shard = self._shard(account)
        return self._client.connects(shard.prefix) + shard.lane.recoveries

    def is_trusted(self, account: int) -> bool:
        shard = self._shard(account)
        generation = self._client.connects(shard.prefix) + shard.lane.recoveries
        return shard.generation == generation and shard.lane.fault is None

    def trust(self, account: int, backlog: Backlog) -> bool:
        """Returns whether writes may have been lost since it was last trusted."""
        shard = self._shard(account)
        has_changed = (shard.epoch, shard.generation) != (backlog.epoch, backlog.generation)
        shard.epoch, shard.generation = backlog.epoch, backlog.generation
        return has_changed

    async def read(self, account: int, query: Query) -> Values:
        values = await self._run(self._shard(account), query, None, _NO_ENTRY)
        assert isinstance(values, Values)
        return values

    async def commit(self, account: int, commit: Commit, entry: Entry | None = None) -> Applied | Values:
        return await self._run(self._shard(account), commit.query, commit, entry or _NO_ENTRY)

    async def scan(self, account: int, prefix: str) -> AsyncIterator[list[str]]:
        start = f"{self._shard(account).prefix}r:"
        async for names in self._client.scan(f"{start}{prefix}*"):
            yield [name.removeprefix(start) for name in names]

    def all_keys(self) -> AsyncIterator[list[str]]:
        """Every key of RunGuard's, by its name in Redis."""
        return self._client.scan("rg:{*}:*")

    async def delete(self, account: int, names: Sequence[str]) -> None:
        """Keys of any kind, by what follows the account's prefix. The database does not hear of it."""
        if names:
            shard = self._shard(account)
            await self._submit(shard, Call(_DELETE, [shard.prefix + name for name in names]))

    async def pending(self, account: int, limit: int) -> Backlog:
        shard = self._shard(account)
        call = Call(_PENDING, shard.ledger_keys, (limit, new_id()))
        epoch, installed, is_filled, found = await self._submit(shard, call)
        entries = [entry for _, fields in found if (entry := _read_entry(fields)) is not None]
        first_kept = ""
        if found:
            milliseconds, sequence = found[-1][0].split(b"-")
            first_kept = f"{int(milliseconds)}-{int(sequence) + 1}"
        state = epoch.decode(errors="replace"), int(installed), bool(is_filled), self.generation(account)
        return Backlog(entries, len(found) < limit, first_kept, *state)

    async def acknowledge(self, account: int, backlog: Backlog, refill: Refill, now: float) -> int:
        """Trim the backlog and install the refill. Returns the revision that the ledger then has."""
        shard = self._shard(account)
        keys = list(shard.ledger_keys)
        plan = pack((backlog.epoch, now, backlog.first_kept, refill.applied))
        arguments: list[str | bytes | int] = [plan, backlog.installed, refill.reached, refill.latest]
        for name, row in refill.rows:
            arguments += name, row
            if name.startswith(CHARGE):
                keys.append(shard.prefix + name)
            elif name.startswith(DROP):
                keys += shard.record_keys([name.removeprefix(DROP)])
        # The refill assumes that Redis has applied the backlog, which may be untrue on a new connection.
        connects = backlog.generation - shard.lane.recoveries
        return int(await self._submit(shard, Call(_ACKNOWLEDGE, keys, arguments, connects)))

    async def sweep(self, account: int, now: float) -> None:
        shard, cursor = self._shard(account), None
        while cursor != b"0":
            cursor = await self._submit(shard, Call(_SWEEP, shard.ledger_keys, (now, cursor or 0)))

    async def ping(self) -> str:
        """Raises if any account's commits would fail. Returns the eviction policy, or "" if Redis does not tell."""
        policy: bytes = await self._first_lane.submit(_ping(0))
        for lane in self._lanes:
            if lane.fault is not None:
                raise StoreUnavailableError(*lane.fault.args)
        return policy.decode()

    async def close(self) -> None:
        await asyncio.gather(*(lane.close() for lane in self._lanes))
        await self._client.close()

    def _shard(self, account: int) -> _Shard:
        if (shard := self._shards.get(account)) is None:
            shard = self._shards[account] = _Shard(account, self._first_lane)
        if shard.lane is self._first_lane and account and self._client.is_cluster:
            shard.lane = self._new_lane(account)  # so that a dead node holds up only its own accounts
            self._lanes.append(shard.lane)
        return shard

    def _new_lane(self, account: int) -> Lane[Call]:
        lane: Lane[Call] = Lane(
            self.name,
            lambda calls: self._client.run(calls, lane.note_progress),
            _ping(account),
            self._timeout,
        )
        return lane

    async def _submit(self, shard: _Shard, call: Call) -> Any:
        try:
            return await shard.lane.submit(call)
        except DamagedError as error:
            await self._discard(shard, call.keys, str(error))

    async def _discard(self, shard: _Shard, keys: Sequence[str], reason: str) -> NoReturn:
        log.error("%s It is deleted, and the account's totals are refilled from the database.", reason)
        metrics.UNREADABLE_STATE.inc()
        shard.generation = -1
        await shard.lane.submit(Call(_DISCARD, keys))
        raise RerouteError(reason) from None

    async def _run(
        self, shard: _Shard, query: Query, commit: Commit | None, entry: Entry
    ) -> Applied | Values:
        keys = [
            *shard.ledger_keys,
            f"{shard.prefix}{CHARGE}{query.charge_id}",
            *shard.record_keys(query.keys),
        ]
        arguments: list[str | bytes | int] = [b"", entry.stream, entry.number, entry.change, entry.history]
        conditions: tuple[Any, ...] = (False, False, False)
        if commit is not None:
            dropped = commit.change.dropped if commit.change is not None else ()
            keys += shard.record_keys([*dropped, *commit.side_writes])
            beside = enumerate(commit.side_writes.values(), len(query.keys) + len(dropped) + 1)
            writes = []
            for place, write in (*enumerate(commit.writes, 1), *beside):
                lines = write.log[-LOG_ENTRIES:]
                arguments.append(write.value)
                for part in write.parts.items():
                    arguments += part
                if write.balances:  # as a last part, which overwrites the script's own
                    arguments += "b", pack_balances(write.balances)
                arguments += lines
                counts = len(write.parts) + bool(write.balances), write.dropped_parts, len(lines)
                writes.append(
                    (place, write.version, str(write.seconds), *counts, write.replaces, write.keeps_balances)
                )
            conditions = commit.seen, [most is not None and to_parts(most) for most in commit.at_most], writes
        asked = (
            rows_read_by(query),
            len(query.keys),
            bool(query.charge_id),
            query.without_hold,
            query.with_logs,
        )
        arguments[0] = pack((shard.epoch, query.now, *asked, *conditions, LOG_ENTRIES, DROP_KEPT_SECONDS))
        # A ledger that has never been trusted is not in use, so a new connection does it no harm.
        connects = shard.generation - shard.lane.recoveries if shard.epoch else None
        reply = await self._submit(shard, Call(_COMMIT, keys, arguments, connects))
        if isinstance(reply, bytes):
            return Applied(read_balances(reply))
        if not reply:
            shard.generation = -1
            raise RerouteError(f"{self.name} has lost an account's totals.")
        balances, is_charged, *found = reply
        try:
            records = [_read_record(fields, lines) for _, fields, lines in found]
            marks = [_read_mark(mark, query.now) for mark, _, _ in found]
        except (msgspec.DecodeError, UnicodeError):
            await self._discard(shard, keys, f"{self.name} holds a damaged record.")
        return Values(records, marks, read_balances(balances), bool(is_charged))


def _ping(account: int) -> Call:
    # The key never exists, so a cluster refuses this, like any commit, for as long as it moves the slot.
    return Call(_PING, [f"rg:{{a{account}}}:ping"])


def _read_mark(packed: bytes | None, now: float) -> Mark | None:
    mark = None if packed is None else _unpack_mark(packed)
    return mark if mark is not None and mark.expires > now else None


def _read_record(fields: list[bytes], lines: list[bytes]) -> Record | None:
    parts = {
        name.decode(errors="replace"): value for name, value in zip(fields[::2], fields[1::2], strict=True)
    }
    if "v" not in parts:
        return None
    version, value, balances = parts.pop("v"), parts.pop("h", b""), parts.pop("b", b"")
    return Record(version.decode(), value, parts, lines, read_balances(balances) if balances else [])


def _read_entry(fields: list[bytes]) -> Entry | None:
    try:
        _, stream, _, number, _, change, _, history = fields
        return Entry(stream.decode(), int(number), change, history)
    except ValueError:
        log.error("An entry in the outbox is unreadable, and is dropped.")
        metrics.DROPPED_EVENTS.inc()
        return None

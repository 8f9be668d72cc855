"""A session is a hash (its version, its head and one field for each run) and a list, its timeline."""

from runguard.engine.session import SESSION_IDLE_SECONDS
from runguard.store.state.base import (
    IDEMPOTENCY_SECONDS,
    TIMELINE_ENTRIES,
    TURN,
    Change,
    Claim,
    IdempotencyConflictError,
    Snapshot,
)
from runguard.store.state.redis.script import Script
from runguard.store.state.redis.shards import claim_key, place
from runguard.store.state.redis.spend_queue import spend_arguments, summary_arguments
from runguard.store.state.redis.topology import Argument, CrossSlotError, Router

_COMMIT = Script("sums.lua", "commit.lua")
_SET_VERSION = Script("set_version.lua")
_RECEIPT = Script("receipt.lua")
_CLAIMED_BY_ANOTHER_BODY = -1


class RedisSessions:
    def __init__(self, router: Router) -> None:
        self._router = router

    async def load(self, key: str, run: int) -> Snapshot:
        shard, prefix = place(key)
        version, head, stored = await self._router.call(shard, ("HMGET", f"{prefix}s:{key}", "v", "h", run))
        return Snapshot(version or b"", head, {run: stored})

    async def commit(self, key: str, change: Change) -> bool | bytes:
        shard, prefix = place(key)
        keys = [f"{prefix}s:{key}", f"{prefix}t:{key}", f"{prefix}events", f"{prefix}spend"]
        fields: list[Argument] = ["v", change.version, "h", change.head]
        for run in change.runs.items():
            fields += run
        entries = change.entries[-TIMELINE_ENTRIES:]
        spend, summaries = spend_arguments(change.spend), summary_arguments(change.summaries)
        arguments = [
            *(change.expected, SESSION_IDLE_SECONDS, TIMELINE_ENTRIES, int(change.fresh)),
            *(
                len(fields),
                len(change.dropped_runs),
                len(entries),
                len(change.events),
                len(spend),
                len(summaries),
            ),
            *(*fields, *change.dropped_runs, *entries, *change.events, *spend, *summaries),
        ]
        if (claim := change.claim) is not None:
            keys += claim_key(claim.key, prefix, self._router.is_cluster), f"{prefix}r:{claim.key}"
            arguments += claim.value, change.receipt, IDEMPOTENCY_SECONDS
        try:
            reply = await self._router.run(shard, _COMMIT, keys, arguments)
        except CrossSlotError:
            return await self.commit(key, change)
        if reply == _CLAIMED_BY_ANOTHER_BODY:
            raise IdempotencyConflictError
        return reply if isinstance(reply, bytes) else bool(reply)

    async def set_version(self, key: str, run: int, version: bytes, over: bytes = b"") -> Snapshot:
        shard, prefix = place(key)
        current, head, stored = await self._router.run(
            shard, _SET_VERSION, [f"{prefix}s:{key}"], [run, version, over, TURN]
        )
        return Snapshot(current or b"", head, {run: stored})

    async def keep_receipt(self, key: str, claim: Claim, receipt: bytes) -> bool:
        shard, prefix = place(key)
        keys = claim_key(claim.key, prefix, self._router.is_cluster), f"{prefix}r:{claim.key}"
        try:
            return bool(
                await self._router.run(shard, _RECEIPT, keys, [claim.value, receipt, IDEMPOTENCY_SECONDS])
            )
        except CrossSlotError:
            return await self.keep_receipt(key, claim, receipt)

    async def timeline(self, key: str) -> list[bytes]:
        shard, prefix = place(key)
        return list(await self._router.call(shard, ("LRANGE", f"{prefix}t:{key}", 0, -1)))

    async def delete(self, key: str) -> bool:
        shard, prefix = place(key)
        return bool(await self._router.call(shard, ("DEL", f"{prefix}s:{key}", f"{prefix}t:{key}")))

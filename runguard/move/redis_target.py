"""Redis as the target: whose data it holds, and the copying of records. Its ledger comes from the database."""

import contextlib
import re
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from runguard.accounts.queries import Listing
from runguard.move.base import MoveError, Progress
from runguard.state.base import Applied, Commit, Query, Seen, Write
from runguard.state.copies import NO_ACCOUNT
from runguard.state.redis.store import RedisStore
from runguard.state.sql.store import SqlStore
from runguard.state.sync import AccountSync

_LISTING = "directory"  # the copy that every server keeps of its accounts, apps and keys
_CLAIM = "moved-from"  # a record whose version names the installation that a move has filled this Redis for
_CLAIM_SECONDS = 30 * 86_400
_KEY = re.compile(r"rg:\{a(\d+)\}:(.*)", re.DOTALL)
_EARLIER_KEY = re.compile(r"rg:\{\d\d\}:")
_RECORDS_AT_A_TIME = 50
_SLACK_SECONDS = 60
_NAMES_SHOWN = 5


@dataclass
class Contents:
    claimed_by: str = ""
    listing: Listing = field(default_factory=Listing)  # as the servers that use it have left it
    records: int = 0
    revisions: dict[int, int] = field(default_factory=dict)  # of the database, by account
    has_outbox: bool = False
    has_earlier_format: bool = False

    def is_used_by(self, identifiers: set[str]) -> bool:
        """`identifiers` are an installation's app uids and key hashes."""
        listing = self.listing
        return not identifiers.isdisjoint([*(app.uid for app in listing.apps), *listing.grants])

    def other_data(self, installation: str) -> str:
        """In words. Empty if it holds only an unused demo account, or what a move of this installation wrote."""
        names = [f"{self.listing.accounts.get(app.account_id)}/{app.app_id}" for app in self.listing.apps]
        found = [] if set(names) <= {"default/demo"} else [f"apps: {', '.join(names[:_NAMES_SHOWN])}"]
        if self.claimed_by not in ("", installation):
            found.append("a move from another data folder")
        elif not self.claimed_by and (self.records or self.has_outbox or any(self.revisions.values())):
            found.append("sessions or spend")
        return "; ".join(found)


async def inspect(redis: RedisStore) -> Contents:
    await redis.ping()
    values = await redis.read(NO_ACCOUNT, Query(time.time(), [_CLAIM, _LISTING]))
    claim, listing = values.records
    found = Contents(claim.version if claim else "")
    with contextlib.suppress(msgspec.DecodeError, UnicodeError):
        found.listing = msgspec.json.decode(listing.value if listing else b"", type=Listing)
    async for keys in redis.all_keys():
        found.has_earlier_format |= any(map(_EARLIER_KEY.match, keys))
        for account, names in _by_account(keys).items():
            found.records += sum(account != NO_ACCOUNT and name.startswith("r:") for name in names)
            if "ledger" in names:
                backlog = await redis.pending(account, 1)
                found.revisions[account] = backlog.installed
                found.has_outbox |= bool(backlog.entries)
    return found


async def claim_and_clear(redis: RedisStore, found: Contents, installation: str) -> None:
    """The claim tells the next attempt that what it finds here may be discarded."""
    claim = Write(installation, b"", _CLAIM_SECONDS)
    commit = Commit(Query(time.time(), [_CLAIM]), [Seen(found.claimed_by)], writes=[claim])
    if not isinstance(await redis.commit(NO_ACCOUNT, commit), Applied):
        raise MoveError(f"Another move has just begun to fill {redis.name}.")
    async for keys in redis.all_keys():
        for account, names in _by_account(keys).items():
            await redis.delete(account, [name for name in names if name != f"r:{_CLAIM}"])


async def fill(
    redis: RedisStore,
    sql: SqlStore,
    accounts: list[int],
    timeout: float,
    clock: Callable[[], float],
    progress: Progress,
) -> None:
    lifetimes: list[int] = []
    began = time.monotonic()
    for account in accounts:
        # First, since the ledger's note of a session that was reset would delete that session's new record.
        await AccountSync(account, redis, sql, timeout, clock).sync()
        async for keys in sql.scan(account, ""):
            for start in range(0, len(keys), _RECORDS_AT_A_TIME):
                lifetimes += await _copy(
                    redis, sql, account, keys[start : start + _RECORDS_AT_A_TIME], clock()
                )
            progress.count("records", len(lifetimes))
    progress.say(f"  records: {len(lifetimes):,}")
    arrived = (await inspect(redis)).records
    passed = time.monotonic() - began + _SLACK_SECONDS
    if arrived < sum(seconds > passed for seconds in lifetimes):
        raise MoveError(
            f"{redis.name} was given {len(lifetimes):,} records, but holds {arrived:,}. "
            "Check that its maxmemory-policy is noeviction."
        )


async def _copy(redis: RedisStore, sql: SqlStore, account: int, keys: list[str], now: float) -> list[int]:
    """Returns the seconds that each record has left."""
    records = (await sql.read(account, Query(now, keys, with_logs=True))).records
    expiries = await sql.expiries(account, keys)
    writes = {
        key: Write(
            record.version,
            record.value,
            max(int(expiries[key] - now), 1),
            record.parts,
            log=record.log,
            replaces=True,
            balances=record.balances,
        )
        for key, record in zip(keys, records, strict=True)
        if record is not None
    }
    await redis.commit(account, Commit(Query(now, list(writes)), writes=list(writes.values())))
    return [write.seconds for write in writes.values()]


def _by_account(keys: list[str]) -> dict[int, list[str]]:
    names = defaultdict(list)
    for match in filter(None, map(_KEY.match, keys)):
        names[int(match[1])].append(match[2])
    return names

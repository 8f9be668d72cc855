"""The SQL store. All that waits for it shares one transaction."""

import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec

from runguard.common import metrics
from runguard.state.base import Applied, Change, Commit, Entry, Hold, Query, StoreUnavailableError, Values
from runguard.state.lane import Lane
from runguard.state.sql import tables
from runguard.state.sql.drivers import Driver, Sql
from runguard.state.sql.ledger import MARK, Known, Refill, names_changed_by, names_read_by, read_hold
from runguard.state.sql.shard import Shard

_ROWS_AT_A_TIME = 500  # so that decisions are served in between
_PROBED_ACCOUNT = -1

log = logging.getLogger(__name__)

T = TypeVar("T")

_unpack_items = msgspec.msgpack.Decoder(list[tuple[bytes, bool]]).decode


class OutboxRow(NamedTuple):
    """The history of some commits. Each account's rows have rising numbers."""

    account: int
    number: int
    items: list[tuple[bytes, bool]]  # with whether its charge counts, which a repeat's does not


class _Job(NamedTuple):
    account: int | None  # `work` is given this account's shard, or the bare transaction if it is None
    work: Callable[[Any], Any]
    query: Query | None = None
    change: Change | None = None
    side_keys: Iterable[str] = ()


class SqlStore:
    def __init__(self, driver: Driver, timeout: float, known: Known | None = None) -> None:
        self.name = driver.name
        self._driver = driver
        self._known = known
        probe = _Job(None, lambda sql: sql.put(tables.accounts, [(_PROBED_ACCOUNT, self._lane.recoveries)]))
        self._lane: Lane[_Job] = Lane(self.name, self._send, probe, timeout)

    @property
    def fault(self) -> StoreUnavailableError | None:
        return self._lane.fault

    async def read(self, account: int, query: Query) -> Values:
        values: Values = await self._lane.submit(_Job(account, lambda shard: shard.read(query), query))
        return values

    async def commit(self, account: int, commit: Commit, entry: Entry | None = None) -> Applied | Values:
        job = _Job(
            account, lambda shard: shard.commit(commit), commit.query, commit.change, commit.side_writes
        )
        result: Applied | Values = await self._lane.submit(job)
        return result

    def scan(self, account: int, prefix: str) -> AsyncIterator[list[str]]:
        return self._scan("state_records", "key", account, prefix)

    async def scan_marks(self, account: int, prefix: str) -> AsyncIterator[list[str]]:
        async for names in self._scan("state_ledger", "name", account, MARK + prefix):
            yield [name.removeprefix(MARK) for name in names]

    async def expiries(self, account: int, keys: Sequence[str]) -> dict[str, float]:
        """When each of these records expires."""
        query = "SELECT key, expires FROM state_records WHERE account = ? AND key IN"
        return dict(await self._on_sql(lambda sql: sql.among(query, account, keys)))

    async def noted_holds(self, until: float) -> list[tuple[int, Hold]]:
        """The open holds that have a note and expire by then, with their accounts."""
        query = "SELECT account, value FROM state_ledger WHERE held_until IS NOT NULL AND held_until <= ?"
        rows = await self._on_sql(lambda sql: sql.run(query, until))
        return [(account, hold) for account, value in rows if (hold := read_hold(value)) and hold.note]

    async def edit_notes(self, account: int, edit: Callable[[str], str]) -> None:
        """Of the open holds. Redis gets the new ones at the next sync."""
        await self._on_shard(account, lambda shard: shard.ledger.edit_notes(edit))

    async def replay(self, account: int, entries: Sequence[Entry]) -> None:
        await self._on_shard(account, lambda shard: shard.replay(entries))

    async def sync(
        self, account: int, outbox: Sequence[Entry], remembered: Sequence[Entry], installed: int | None
    ) -> Refill:
        return await self._on_shard(account, lambda shard: shard.sync(outbox, remembered, installed))

    async def pending(self, limit: int, account: int | None = None) -> list[OutboxRow]:
        """The oldest rows of the outbox. They stay until they are acknowledged."""
        where = "" if account is None else f"WHERE account = {account:d}"
        query = f"SELECT account, number, items FROM state_outbox {where} ORDER BY account, number LIMIT ?"
        rows = await self._on_sql(lambda sql: sql.run(query, limit))
        return [OutboxRow(account, number, _read_items(items)) for account, number, items in rows]

    async def acknowledge(self, rows: Sequence[OutboxRow]) -> None:
        query = "DELETE FROM state_outbox WHERE account = ? AND number <= ?"
        highest = {row.account: row.number for row in rows}
        await self._on_sql(lambda sql: [sql.run(query, *bounds) for bounds in sorted(highest.items())])

    async def sweep(self, now: float) -> None:
        """Delete what has expired."""
        held = "SELECT DISTINCT account FROM state_ledger WHERE held_until IS NOT NULL"
        for (account,) in await self._on_sql(lambda sql: sql.run(held)):
            await self._on_shard(account, lambda shard: shard.ledger.release_expired(now))
        await self._delete_where([tables.ledger.name], "name", "held_until IS NULL AND expires <= ?", now)
        await self._delete_where([tables.records.name, tables.parts.name], "key", "expires <= ?", now)

    async def shrink(self, most_bytes: int) -> None:
        """For SQLite: while it is larger than this, delete the records that would expire first."""
        used = "SELECT (page_count - freelist_count) * page_size"
        size = f"{used} FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        oldest = (
            f"SELECT max(expires) FROM (SELECT expires FROM state_records ORDER BY 1 LIMIT {_ROWS_AT_A_TIME})"
        )
        while True:
            ((taken, until),) = await self._on_sql(lambda sql: sql.run(f"SELECT ({size}), ({oldest})"))
            if taken <= most_bytes or until is None:
                return
            await self._delete_where([tables.records.name, tables.parts.name], "key", "expires <= ?", until)

    async def ping(self) -> str:
        """Returns its eviction policy, as Redis does."""
        await self._on_sql(lambda sql: sql.run("SELECT 1 FROM state_accounts LIMIT 1"))
        if self.fault is not None:
            raise StoreUnavailableError(*self.fault.args)
        return "noeviction"

    async def scrub(self, whatever_its_size: bool = False) -> None:
        """Clear what was deleted out of a SQLite file."""
        await self._driver.scrub(whatever_its_size)

    async def close(self) -> None:
        await self._lane.close()
        self._driver.close()

    async def _on_sql(self, work: Callable[[Sql], T]) -> T:
        result: T = await self._lane.submit(_Job(None, work))
        return result

    async def _on_shard(self, account: int, work: Callable[[Shard], T]) -> T:
        result: T = await self._lane.submit(_Job(account, work))
        return result

    async def _scan(self, table: str, column: str, account: int, prefix: str) -> AsyncIterator[list[str]]:
        query = f"SELECT {column} FROM {table} WHERE account = ? AND {column} > ? AND {column} < ? ORDER BY 1 LIMIT ?"
        bounds = [account, prefix, f"{prefix}\x7f", _ROWS_AT_A_TIME]
        while names := [name for (name,) in await self._on_sql(lambda sql: sql.run(query, *bounds))]:
            bounds[1] = names[-1]
            yield names

    async def _delete_where(
        self, table_names: Sequence[str], column: str, condition: str, now: float
    ) -> None:
        """The condition is on the first table."""
        expired = f"SELECT {column} FROM {table_names[0]} WHERE {condition} AND account = ? LIMIT ?"

        def delete_some(sql: Sql) -> bool:
            for (account,) in sql.run(f"SELECT account FROM {table_names[0]} WHERE {condition} LIMIT 1", now):
                sql.lock(account)  # or a row that is renewed meanwhile would go too
                names = [name for (name,) in sql.run(expired, now, account, _ROWS_AT_A_TIME)]
                for table in table_names:
                    sql.among(f"DELETE FROM {table} WHERE account = ? AND {column} IN", account, names)
                return True
            return False

        while await self._on_sql(delete_some):
            pass

    async def _send(self, jobs: list[_Job]) -> list[Any]:
        """Each account has a transaction of its own, so that none waits for a lock while it has another."""
        by_account: defaultdict[int | None, list[int]] = defaultdict(list)
        for place, job in enumerate(jobs):
            by_account[job.account].append(place)
        groups = [[place] for place in by_account.pop(None, ())]
        results: list[Any] = [None] * len(jobs)
        for places in (*by_account.values(), *groups):
            own = [jobs[place] for place in places]
            try:
                done = await self._driver.transact(partial(self._run, own), self._lane.note_progress)
            except Exception as error:
                done = [error] * len(own)
            else:
                self._lane.note_progress()
            for place, result in zip(places, done, strict=True):
                results[place] = result
        return results

    def _run(self, jobs: list[_Job], sql: Sql) -> list[Any]:
        if (account := jobs[0].account) is None:
            return [job.work(sql) for job in jobs]
        shard = Shard(sql, account, self._known)
        queries = [job.query for job in jobs if job.query is not None]
        names = [name for query in queries for name in names_read_by(query)]
        names += [name for job in jobs if job.change is not None for name in names_changed_by(job.change)]
        shard.ledger.load(names)
        keys = [key for query in queries for key in query.keys]
        shard.records.load([*keys, *(key for job in jobs for key in job.side_keys)])
        results = [job.work(shard) for job in jobs]
        shard.flush()
        return results


def _read_items(packed: bytes) -> list[tuple[bytes, bool]]:
    try:
        return _unpack_items(packed)
    except (msgspec.DecodeError, UnicodeError, TypeError):
        log.error("A row of the outbox is unreadable, and is dropped.")
        metrics.DROPPED_EVENTS.inc()
        return []

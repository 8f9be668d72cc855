"""Short ways to read and commit through the store's interface."""

import asyncio
import time
from decimal import Decimal

from runguard.state.base import (
    Addition,
    Applied,
    Change,
    Commit,
    Hold,
    Query,
    StoreUnavailableError,
    Write,
)

HOUR, DAY = 3600, 86_400
COUNTER = "app/day"


class StoppedClock:
    def __init__(self):
        self.now = float(int(time.time()))

    def __call__(self):
        return self.now


def write(version="1", value=b"value", seconds=HOUR, **rest):
    return Write(version, value, seconds, **rest)


def flush(nodes):
    """Before a whole server starts with a new database, whose accounts are numbered from 1 again."""
    for node in nodes:
        node.run("FLUSHALL")


class Account:
    def __init__(self, stores, number, clock):
        self.stores, self.number, self.clock = stores, number, clock

    def other(self, number):
        return Account(self.stores, number, self.clock)

    def addition(self, usd, counter=COUNTER, tokens=0, seconds=DAY):
        return Addition.of(counter, Decimal(usd), tokens, self.clock() + seconds)

    def hold(self, hold_id, usd, scopes=("app",), seconds=HOUR):
        return Hold.of(hold_id, Decimal(usd), scopes, self.clock() + seconds)

    async def read(self, *keys, **query):
        return await self.stores.read(self.number, Query(self.clock(), keys, **query))

    async def record(self, key):
        return (await self.read(key, with_logs=True)).records[0]

    async def balance(self, counter=COUNTER, **query):
        return (await self.read(counters=[counter], **query)).balances[0]

    async def commit(
        self,
        writes=None,
        *,
        seen=(),
        counters=(COUNTER,),
        at_most=(),
        without_hold="",
        history=b"",
        may_fall_back=False,
        side_writes=None,
        **change,
    ):
        """`writes` is by key. The other arguments that Commit and Query lack are the Change's."""
        now, writes = self.clock(), writes or {}
        if "charge_id" in change:
            change.setdefault("charge_expires", now + HOUR)
        query = Query(now, list(writes), counters, change.get("charge_id", ""), without_hold)
        most = [None if usd is None else Decimal(usd) for usd in at_most]
        changed = Change(now, **change) if change or history else None
        commit = Commit(query, seen, most, list(writes.values()), changed, history, side_writes or {})
        return await self.stores.commit(self.number, commit, may_fall_back)

    async def applies(self, *writes, **rest):
        return isinstance(await self.commit(*writes, **rest), Applied)

    async def charge(self, usd, **rest):
        """Returns what is spent afterwards."""
        return (await self.commit(additions=[self.addition(usd)], **rest)).balances[0].usd

    async def sync(self):
        assert await self.stores.of(self.number).sync()

    async def in_database(self, counter=COUNTER):
        await self.sync()
        return (await self.stores.sql.read(self.number, Query(self.clock(), counters=[counter]))).balances[0]

    async def outbox(self):
        """Each commit's history, with whether its charge counts."""
        await self.sync()
        return [item for row in await self.stores.sql.pending(10_000, self.number) for item in row.items]

    async def scan(self, prefix=""):
        return sorted([key async for keys in self.stores.usual.scan(self.number, prefix) for key in keys])

    async def until_available(self):
        async with asyncio.timeout(60):
            while True:
                try:
                    return await self.balance()
                except StoreUnavailableError:
                    await asyncio.sleep(0.02)

    def keys_in(self, node):
        return node.run("KEYS", f"rg:{{a{self.number}}}:*")

    def holder(self, nodes):
        return next(node for node in nodes if self.keys_in(node))

    def empty(self, nodes):
        """As a restart without persistence would. It returns at once, so no other task runs meanwhile."""
        node = self.holder(nodes)
        node.run("DEL", *self.keys_in(node))

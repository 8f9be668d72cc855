"""Spend on its way to the database: the same on SQLite, Redis and Redis Cluster."""

import asyncio
from decimal import Decimal

from runguard.store.spend_rows import SpendRow
from tests.store.conftest import RedisBackend
from tests.store.steps import APP, KEY, KEYS, change


def row(usd, customer_id="ann", tokens=(100, 10)):
    return SpendRow(APP, "2026-03-30", "gpt-4o", customer_id, False, Decimal(usd), *tokens)


async def test_sums_are_exact_from_the_smallest_amount_to_the_largest(store):
    amounts = ["1e-12", "0.999999999999", "0.999999999999", "1E+12", "-0.25", "-3.000000000001", "0.1"]
    await store.sessions.commit(KEY, change(spend=[*map(row, amounts), row("-0.5", 'é "\\ \0', (10**12, 0))]))
    (batch,) = await store.spend.batches()
    assert sorted(batch.rows, key=lambda row: row.cost_usd) == [
        row("-0.5", 'é "\\ \0', (10**12, 0)),
        row(sum(map(Decimal, amounts)), tokens=(700, 70)),
    ]


async def test_a_commit_that_loses_counts_nothing(store):
    await store.sessions.commit(KEY, change(b"stale", spend=[row(1)]))
    assert await store.spend.batches() == []


async def test_a_batch_stays_as_it_is_until_it_is_removed(store):
    await store.sessions.commit(KEY, change(spend=[row(1)]))
    first = await store.spend.batches()
    await store.sessions.commit(KEY, change(b"1", b"2", spend=[row(2)]))
    assert await store.spend.batches() == first

    await store.spend.remove(first)
    (second,) = await store.spend.batches()
    await store.spend.remove(first)  # by a server that is late
    assert await store.spend.batches() == [second]
    assert (second.source, second.number > first[0].number, second.rows) == (first[0].source, True, [row(2)])


async def test_a_charge_with_no_session_counts_once_whatever_its_shard(store):
    await asyncio.gather(*(store.spend.add(key, [row("0.01")]) for key in KEYS * 2))
    batches = await store.spend.batches()
    assert sum(row.cost_usd for batch in batches for row in batch.rows) == 3
    await store.spend.remove(batches)
    assert await store.spend.batches() == []


async def test_a_charge_that_is_sent_again_after_a_long_outage_counts_once(standalone, closing):
    redis = RedisBackend(standalone)
    store, other = closing(redis.open()), closing(redis.open())
    await store.spend.add(KEY, [row(1)])
    in_its_shard = [f"{APP}:{n:028x}{KEY[-4:]}" for n in range(300)]
    await asyncio.gather(*(other.spend.add(key, [row("0.01")]) for key in in_its_shard))
    redis.age(3 * 86_400)
    await store.spend.add(KEY, [row(1)])
    assert sum(row.cost_usd for batch in await store.spend.batches() for row in batch.rows) == 4
    assert sorted(standalone[0].run("LLEN", key) for key in standalone[0].run("KEYS", "*:charges:*")) == [
        1,
        256,
    ]

"""A real Redis Cluster while it changes shape. The store is only ever told of one node."""

import asyncio
from decimal import Decimal

import pytest
from redis.crc import key_slot

from runguard.store.spend_rows import SpendRow
from runguard.store.state.base import StoreUnavailableError
from runguard.store.state.redis.shards import SHARDS
from runguard.store.state.redis.store import RedisStore
from tests.store.steps import APP, KEY, KEYS, change, count, take_one, until_available
from tests.support.backends import redis_cluster, wait_until
from tests.support.servers import ThreadServer

SPEND = SpendRow(APP, "2026-03-30", "", "", False, Decimal(1), 0, 0)


def slot_of(key):
    return key_slot(b"{%02d}" % (int(key[-4:], 16) % SHARDS))


def holder(nodes, key):
    return next(node for node in nodes if node.run("KEYS", f"*s:{key}"))


def node_id(node):
    return node.run("CLUSTER", "MYID")


def test_a_whole_server_decides_and_stores_trips_on_every_node(cluster, tmp_path):
    for node in cluster:
        node.run("FLUSHALL")
    with ThreadServer(data_dir=tmp_path, redis_url=cluster[1].url) as server:
        app = server.new_app(budget={"app_daily_usd": 100})
        trips = {app.trip(f"user {{{n}}}", usage={"cost_usd": 1})["event_id"] for n in range(30)}
        assert {event["id"] for event in app.events()} == trips
        assert app.guard("late", tool_name="pay", reserve_usd=11).json()["reason"] == "budget"
        body, headers = {"session_id": "once", "tool_name": "pay"}, {"Idempotency-Key": "k"}
        first, again = (app.http.post("/api/guard", json=body, headers=headers).json() for _ in range(2))
        assert first == again
        assert app.http.get("/readyz").json()["status"] == "ok"
    assert all(node.run("KEYS", "rg:*:events") for node in cluster)


async def test_no_step_is_lost_or_refused_while_its_slot_moves(closing):
    with redis_cluster() as nodes:
        store = closing(RedisStore(nodes[0].url))
        await store.sessions.commit(KEY, change(head=b"1", entries=[b"1"], events=[b"trip"], spend=[SPEND]))
        slot, source = slot_of(KEY), holder(nodes, KEY)
        target = next(node for node in nodes if node is not source)

        def move(pattern):
            keys = source.run("KEYS", pattern)
            source.run("MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "KEYS", *keys)

        target.run("CLUSTER", "SETSLOT", slot, "IMPORTING", node_id(source))
        source.run("CLUSTER", "SETSLOT", slot, "MIGRATING", node_id(target))
        assert await take_one(store)

        move("*:s:*")  # a commit's keys now lie on two nodes
        assert await count(store) == 2
        waiting = asyncio.ensure_future(take_one(store))
        while "errorstat_TRYAGAIN" not in source.run("INFO", "errorstats") and not waiting.done():
            await asyncio.sleep(0.005)
        move("*")
        assert await waiting

        for node in (target, *nodes):
            node.run("CLUSTER", "SETSLOT", slot, "NODE", node_id(target))
        assert await take_one(store)
        assert await count(store) == 4
        assert [item.event for item in await store.trips.oldest(256)] == [b"trip"]
        assert holder(nodes, KEY) is target


@pytest.mark.parametrize("fault", ["kill", "freeze"])
async def test_a_dead_node_takes_only_its_own_shards_with_it(closing, fault):
    with redis_cluster("--cluster-require-full-coverage", "no") as nodes:
        store = closing(RedisStore(nodes[0].url))
        await asyncio.gather(
            *(store.sessions.commit(key, change(head=b"1", events=[key.encode()])) for key in KEYS)
        )
        lost = {key.decode().partition("}:s:")[2] for key in nodes[0].run("KEYS", "*}:s:*")}
        getattr(nodes[0], fault)()

        for _ in range(3):
            outcomes = await asyncio.gather(*(take_one(store, key) for key in KEYS), return_exceptions=True)
            assert {key for key, done in zip(KEYS, outcomes, strict=True) if done is not True} == lost
            assert {type(outcome) for outcome in outcomes} == {bool, StoreUnavailableError}
        assert {item.event.decode() for item in await store.trips.oldest(6400)} == set(KEYS) - lost
        with pytest.raises(StoreUnavailableError, match=str(nodes[0].port)):
            await store.ping()


async def test_a_replica_takes_over_from_the_node_in_the_url(closing):
    with redis_cluster("--repl-diskless-sync-delay", "0", spares=1) as nodes:
        primary, replica = nodes[0], nodes[-1]
        replica.run("CLUSTER", "REPLICATE", node_id(primary))
        store = closing(RedisStore(primary.url))
        await asyncio.gather(*(take_one(store, key) for key in KEYS))
        wait_until(lambda: replica.run("DBSIZE") == primary.run("DBSIZE"), what="replication")

        primary.kill()
        replica.run("CLUSTER", "FAILOVER", "TAKEOVER")
        await until_available(store)
        await asyncio.gather(*(take_one(store, key) for key in KEYS))
        assert {await count(store, key) for key in KEYS} == {2}


async def test_a_database_number_is_explained(cluster, closing):
    with pytest.raises(StoreUnavailableError, match="SELECT is not allowed in cluster mode"):
        await closing(RedisStore(cluster[0].url[:-1] + "3")).ping()

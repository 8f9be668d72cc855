"""A real Redis Cluster while it changes shape. The store is only ever told of one node."""

import asyncio

import pytest
from redis.crc import key_slot

from runguard.state.base import Balance, StoreBusyError, StoreUnavailableError
from tests.state.accounts import flush, write
from tests.support.backends import redis_cluster, wait_until
from tests.support.servers import IMPATIENT, ThreadServer


def node_id(node):
    return node.run("CLUSTER", "MYID")


def slot_of(account):
    return key_slot(b"a%d" % account.number)


def test_a_whole_server_decides_and_stores_trips_on_every_node(cluster, tmp_path):
    flush(cluster)
    with ThreadServer(data_dir=tmp_path, redis_url=cluster[1].user_url) as server:
        for _ in range(8):
            app = server.new_app(budget={"app_daily_usd": 10})
            trips = {app.trip(f"user {{{n}}}", usage={"cost_usd": 1})["event_id"] for n in range(3)}
            assert {event["id"] for event in app.events()} == trips
            assert app.guard("late", tool_name="pay", reserve_usd=2).json()["reason"] == "budget"
        body, headers = {"session_id": "once", "tool_name": "pay"}, {"Idempotency-Key": "k"}
        first, again = (app.http.post("/api/guard", json=body, headers=headers).json() for _ in range(2))
        assert first == again
        assert not first.get("degraded")
        assert app.http.get("/readyz").json()["status"] == "ok"
    assert all(node.run("KEYS", "rg:{a[1-8]}:r:*") for node in cluster)


async def test_accounts_on_every_node_may_be_the_first_to_ask(cluster, connect, new_number):
    first = connect(cluster[0].user_url)
    accounts = [first.other(new_number()) for _ in range(30)]
    assert await asyncio.gather(*(account.charge(1) for account in accounts)) == [1] * 30
    assert {account.holder(cluster) for account in accounts} == set(cluster)


async def test_no_step_is_lost_or_refused_while_its_slot_moves(cluster, connect):
    account = connect(cluster[0].user_url)
    await account.charge(1, writes={"a": write(log=[b"1"])}, history=b"before")
    slot, source = slot_of(account), account.holder(cluster)
    target = next(node for node in cluster if node is not source)

    target.run("CLUSTER", "SETSLOT", slot, "IMPORTING", node_id(source))
    source.run("CLUSTER", "SETSLOT", slot, "MIGRATING", node_id(target))
    try:
        with pytest.raises(StoreUnavailableError, match="slot is being moved"):
            await account.charge(1)
        for total, count in ((2, 2), (3, 1000)):  # at first, the account's keys lie on two nodes
            keys = source.run("CLUSTER", "GETKEYSINSLOT", slot, count)
            source.run("MIGRATE", "127.0.0.1", target.port, "", 0, 60_000, "KEYS", *keys)
            assert await account.charge(1, history=b"meanwhile", may_fall_back=True) == total
            with pytest.raises(StoreBusyError):
                await account.scan()
    finally:
        for node in (target, *cluster):
            node.run("CLUSTER", "SETSLOT", slot, "NODE", node_id(target))

    assert await account.until_available() == Balance(3)
    assert await account.charge(1) == (await account.in_database()).usd == 4
    assert (await account.record("a")).log == [b"1"]
    assert [history for history, _ in await account.outbox()] == [b"before", b"meanwhile", b"meanwhile"]
    assert (account.holder(cluster), await account.scan()) == (target, ["a"])


@pytest.mark.parametrize("fault", ["kill", "freeze"])
async def test_a_dead_node_takes_only_its_own_accounts_with_it(connect, new_number, fault):
    with redis_cluster("--cluster-require-full-coverage", "no") as nodes:
        first = connect(nodes[0].url, **IMPATIENT)
        accounts = [first.other(new_number()) for _ in range(12)]
        for account in accounts:
            await account.charge(1, writes={"a": write()})
        is_lost = [account.holder(nodes) is nodes[0] for account in accounts]
        assert 0 < sum(is_lost) < len(accounts)
        getattr(nodes[0], fault)()

        for total in (2, 3, 4):
            totals = await asyncio.gather(*(each.charge(1) for each in accounts), return_exceptions=True)
            assert [isinstance(each, StoreUnavailableError) for each in totals] == is_lost
            assert totals.count(total) == is_lost.count(False)
        assert await accounts[is_lost.index(False)].scan() == ["a"]
        assert await accounts[is_lost.index(True)].charge(1, may_fall_back=True) == 2
        with pytest.raises(StoreUnavailableError, match=str(nodes[0].port)):
            await first.stores.ping()


@pytest.mark.parametrize("is_alive", [False, True], ids=["dead", "alive"])
async def test_a_replica_that_is_behind_takes_over_from_the_node_in_the_url(connect, is_alive):
    with redis_cluster("--repl-diskless-sync-delay", "0", size=1, spares=1) as (primary, replica):
        replica.run("CLUSTER", "REPLICATE", node_id(primary))
        wait_until(lambda: replica.run("INFO").get("master_link_status") == "up", what="the replica")
        primary.run("SET", "{b}", 1)  # a replica is listed only once it has received something
        wait_until(lambda: str(replica.port) in str(primary.run("CLUSTER", "SLOTS")), what="its listing")
        account = connect(primary.url)
        await account.charge(1, writes={"a": write()})
        await account.sync()
        wait_until(lambda: f"rg:{{a{account.number}}}:r:a".encode() in account.keys_in(replica))

        primary.run("ACL", "SETUSER", "default", "-psync", "-sync")
        primary.run("CLIENT", "KILL", "TYPE", "replica")
        await account.charge(2)  # nothing else runs until the failover is over, so this is not yet synced
        if not is_alive:
            primary.kill()
        replica.run("CLUSTER", "FAILOVER", "TAKEOVER")
        if is_alive:
            wait_until(lambda: primary.run("INFO")["role"] == "slave", what="the demotion")
        wait_until(lambda: b"cluster_state:ok" in replica.run("CLUSTER", "INFO"), what="the new primary")

        assert await account.charge(4, may_fall_back=True) == 7
        assert await account.until_available() == await account.in_database() == Balance(7)
        assert await account.scan() == ["a"]


async def test_a_database_number_is_explained(cluster, connect):
    with pytest.raises(StoreUnavailableError, match="SELECT is not allowed in cluster mode"):
        await connect(cluster[0].url[:-1] + "3").stores.ping()


async def test_several_hosts_that_are_no_cluster_are_explained(standalone, connect):
    port = standalone[0].port
    with pytest.raises(StoreUnavailableError, match="Cluster mode is not enabled"):
        await connect(f"redis://127.0.0.1:{port},localhost:{port}").stores.ping()

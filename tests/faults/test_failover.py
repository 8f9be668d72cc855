"""Real failovers of Sentinel and of Cluster, while agents keep calling."""

import contextlib
import itertools
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis.crc import key_slot

from tests.faults.support import is_checked
from tests.support.backends import redis_cluster, redis_sentinel, wait_until
from tests.support.servers import PATIENT, ThreadServer, run_cli
from tests.support.state import app_of, spent_today

AGENTS = 4
CALL = {"tool_name": "search", "tool_args": "refund policy"}
ROOM = 20  # for holds of a dollar


@contextlib.contextmanager
def load(spender, holder, urls):
    """Yields the answers so far. `spender` is charged a dollar for each, and `holder` asks to hold one."""
    charges, holds, is_over, numbers = [], [], threading.Event(), itertools.count()

    def agent(url):
        while not is_over.wait(0.02):
            body = {"session_id": f"call-{next(numbers)}", **CALL}
            charges.append(spender.http.post(f"{url}/api/guard", json=body | {"usage": {"cost_usd": 1}}))
            if url == urls[0]:  # a second server could grant the same room again, until the next sync
                holds.append(holder.http.post(f"{url}/api/guard", json=body | {"reserve_usd": 1}))

    with ThreadPoolExecutor(AGENTS) as pool:
        agents = [pool.submit(agent, urls[n % 2]) for n in range(AGENTS)]
        try:
            yield charges, holds
        finally:
            is_over.set()
    for each in agents:
        each.result()


def checked_in_a_row(answers, count=20):
    since = len(answers)
    wait_until(lambda: sum(map(is_checked, answers[since:][-count:])) == count, what="checked answers")


def checked_twice(app):
    """A session whose next such call is a loop."""
    name = uuid.uuid4().hex
    return all(is_checked(app.guard(name, **CALL)) for _ in range(2)) and name


def check_failover(settings, wait_for_replica, fail_over):
    with ThreadServer(**settings) as server, ThreadServer(**settings) as other:
        spender = server.new_app("spender", "acme", budget={"app_daily_usd": "unlimited"})
        holder = server.new_app("holder", "acme", budget={"app_daily_usd": ROOM})
        other.run(other.services.keys.poll())
        with load(spender, holder, [server.url, other.url]) as (charges, holds):
            wait_until(lambda: len(holds) >= 3, what="the first holds")
            looping = wait_until(lambda: checked_twice(spender), what="two checked answers")
            halted = wait_until(lambda: spender.guard("halted", **CALL).json().get("event_id"), what="a trip")
            wait_for_replica()
            fail_over()
            checked_in_a_row(charges)
            wait_until(lambda: len(holds) > ROOM + 5, what="the cap")

        assert {answer.status_code for answer in charges} == {200}
        assert sorted(each.status_code for each in holds) == [200] * ROOM + [409] * (len(holds) - ROOM)
        assert spender.guard(looping, **CALL).status_code == 409
        assert spender.guard("halted", **CALL).json()["event_id"] == halted
        assert [event["session_id"] for event in spender.events()] == [looping, "halted"]
        for each in (other, server, other):
            each.run(each.services.state.of(app_of(server, spender).account_id).sync())
        assert [spent_today(each, spender).usd for each in (server, other)] == [len(charges)] * 2
        assert spent_today(server, holder).held_usd == ROOM
        assert spender.admin.get("/api/usage").json()["rows"][0]["cost_usd"] == str(len(charges))


def settings_for(fault, url, tmp_path):
    """A frozen primary is left after twelve timeouts, so that one is short."""
    return {
        "data_dir": tmp_path,
        "redis_url": url,
        **({"store_timeout_seconds": 0.5} if fault == "freeze" else PATIENT),
    }


def is_used(node):
    return any(client["cmd"] == "evalsha" for client in node.run("CLIENT LIST") if client["flags"] == "N")


@pytest.mark.parametrize("fault", ["kill", "freeze", "demote"])
def test_sentinel(fault, tmp_path):
    with redis_sentinel() as group:

        def set_patience(milliseconds):
            for sentinel in group.sentinels:
                sentinel.run("SENTINEL", "SET", group.service, "down-after-milliseconds", milliseconds)

        def fail_over():
            if fault == "demote":
                group.fail_over()
                # Until now it has taken writes that are lost. The sentinels would do this some seconds later.
                group.primary.run("REPLICAOF", "127.0.0.1", group.replica.port)
            else:
                getattr(group.primary, fault)()
                set_patience(1000)  # only for now, so that a busy machine starts no other failover
                group.wait_for_promotion()
                set_patience(60_000)
            wait_until(lambda: is_used(group.replica), what="the server on the new primary")

        check_failover(settings_for(fault, group.url, tmp_path), group.wait_for_replica, fail_over)


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_cluster(fault, tmp_path):
    options = ("--repl-diskless-sync-delay", "0", "--cluster-replica-validity-factor", "0")
    with redis_cluster(*options, spares=1) as nodes:
        primary, replica = nodes[key_slot(b"a1") * 3 // 16384], nodes[-1]  # of the first account
        others = [node for node in nodes if node is not primary]
        replica.run("CLUSTER", "REPLICATE", primary.run("CLUSTER", "MYID"))

        def wait_for_replica():
            with primary.client() as client:
                client.publish("written", "")
                wait_until(lambda: client.wait(1, 1000), what="replication")

        def set_patience(milliseconds):
            for node in others:
                node.run("CONFIG", "SET", "cluster-node-timeout", milliseconds)

        def fail_over():
            getattr(primary, fault)()
            set_patience(1000)  # only for now, so that a busy machine starts no other failover
            wait_until(lambda: is_used(replica), what="the server on the new primary")
            set_patience(15_000)

        wait_until(lambda: replica.run("INFO").get("master_link_status") == "up", what="the replica")
        primary.run("SET", "{a1}", 1)  # a replica is listed only once it has received something
        wait_until(lambda: str(replica.port) in str(primary.run("CLUSTER", "SLOTS")), what="its listing")
        check_failover(settings_for(fault, primary.url, tmp_path), wait_for_replica, fail_over)


def test_a_server_starts_on_a_cluster_whose_first_node_is_dead(tmp_path):
    with redis_cluster(size=1, spares=1) as (primary, spare):
        spare.kill()
        url = f"redis://127.0.0.1:{spare.port},127.0.0.1:{primary.port}"
        with ThreadServer(data_dir=tmp_path, redis_url=url) as server:
            app = server.new_app()
            wait_until(lambda: is_checked(app.guard(uuid.uuid4().hex, **CALL)), what="a checked answer")
            assert primary.run("KEYS", "rg:{a1}:r:*")


def test_commands_work_through_sentinel(tmp_path):
    with ThreadServer(data_dir=tmp_path) as server:
        server.new_app(account="acme").trip("looping")
    with redis_sentinel(sentinels=2) as group:
        group.sentinels[0].kill()
        settings = {"data_dir": tmp_path, "redis_url": group.url}
        lost = run_cli("move", **settings | {"redis_url": f"{group.url}-2?sentinel_password=hunter2"})
        assert "sentinel" in lost.stderr
        assert "hunter2" not in lost.stderr
        moved = run_cli("move", **settings)
        assert moved.returncode == 0, moved.stderr
        assert group.primary.run("KEYS", "rg:{a1}:r:*")
        erased = run_cli(
            "erase", "session", "looping", "--app", "shop", "--account", "acme", "--yes", **settings
        )
        assert erased.returncode == 0, erased.stderr
        assert not group.primary.run("KEYS", "rg:{a1}:r:*")

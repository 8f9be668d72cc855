"""Real failovers of Sentinel and of Cluster, while agents keep calling."""

import contextlib
import itertools
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select

from runguard.store.spend_tables import spend
from tests.faults.support import is_checked
from tests.support.backends import redis_cluster, redis_sentinel, wait_until
from tests.support.servers import ThreadServer, run_cli

AGENTS = 4
CALL = {"tool_name": "search", "tool_args": "refund policy"}


@contextlib.contextmanager
def load(app):
    """Yields every answer so far, by its request's own customer, who is charged one dollar."""
    answers, is_over, numbers = {}, threading.Event(), itertools.count()

    def agent():
        while not is_over.wait(0.02):
            name = f"call-{next(numbers)}"
            answers[name] = app.guard(name, customer_id=name, usage={"cost_usd": 1}, **CALL)

    with ThreadPoolExecutor(AGENTS) as pool:
        agents = [pool.submit(agent) for _ in range(AGENTS)]
        try:
            yield answers
        finally:
            is_over.set()
    for each in agents:
        each.result()


def checked_in_a_row(answers, count=40):
    since = len(answers)

    def latest():
        names = list(answers)[since:][-count:]
        return len(names) == count and all(is_checked(answers[name]) for name in names) and names

    return wait_until(latest, what="checked answers")


def charges(server):
    server.run(server.services.spend_writer.drain_all())
    query = select(spend.c.customer_id, func.sum(spend.c.cost_dollars)).group_by(spend.c.customer_id)
    return dict(server.run(server.services.database.read(lambda connection: connection.execute(query).all())))


def check_failover(server, wait_for_replica, fail_over):
    app = server.new_app()
    with load(app) as answers:
        before = checked_in_a_row(answers)
        looping = uuid.uuid4().hex
        assert [is_checked(app.guard(looping, **CALL)) for _ in range(2)] == [True, True]
        wait_for_replica()
        fail_over()
        after = checked_in_a_row(answers)
    assert {answer.status_code for answer in answers.values()} == {200}
    assert app.guard(looping, **CALL).status_code == 409
    assert [event["session_id"] for event in app.events()] == [looping]
    charged = charges(server)
    assert set(charged.values()) == {1}
    assert {*before, *after} <= charged.keys()
    return app


def is_used(node):
    return any(client["cmd"] == "evalsha" for client in node.run("CLIENT LIST") if client["flags"] == "N")


@pytest.mark.parametrize("fault", ["kill", "freeze", "demote"])
def test_sentinel(fault, tmp_path):
    with (
        redis_sentinel() as group,
        ThreadServer(data_dir=tmp_path, redis_url=group.url) as server,
    ):

        def set_patience(milliseconds):
            for sentinel in group.sentinels:
                sentinel.run("SENTINEL", "SET", group.service, "down-after-milliseconds", milliseconds)

        def fail_over():
            if fault == "demote":
                group.fail_over()
            else:
                getattr(group.primary, fault)()
                set_patience(1000)  # only for now, so that a busy machine starts no other failover
                group.wait_for_promotion()
                set_patience(60_000)
            wait_until(lambda: is_used(group.replica), what="the server on the new primary")

        check_failover(server, group.wait_for_replica, fail_over)


@pytest.mark.parametrize(("fault", "size"), [("kill", 3), ("freeze", 3), ("kill", 1)])
def test_cluster(fault, size, tmp_path):
    options = ("--repl-diskless-sync-delay", "0", "--cluster-replica-validity-factor", "0")
    with redis_cluster(*options, size=size, spares=1) as nodes:
        primary, replica = nodes[0], nodes[-1]
        replica.run("CLUSTER", "REPLICATE", primary.run("CLUSTER", "MYID"))

        def wait_for_replica():
            with primary.client() as client:
                client.publish("written", "")
                wait_until(lambda: client.wait(1, 1000), what="replication")

        def set_patience(milliseconds):
            for node in nodes[1:]:
                node.run("CONFIG", "SET", "cluster-node-timeout", milliseconds)

        def fail_over():
            getattr(primary, fault)()
            set_patience(1000)  # only for now, so that a busy machine starts no other failover
            if size == 1:  # there is nobody to vote
                replica.run("CLUSTER", "FAILOVER", "TAKEOVER")
            wait_until(lambda: is_used(replica), what="the server on the new primary")
            set_patience(15_000)

        wait_until(lambda: replica.run("INFO").get("master_link_status") == "up", what="the replica")
        primary.run("SET", "{b}", 1)  # a replica is listed only once it has received something
        wait_until(lambda: str(replica.port) in str(primary.run("CLUSTER", "SLOTS")), what="its listing")
        with ThreadServer(data_dir=tmp_path, redis_url=primary.url) as server:
            check_failover(server, wait_for_replica, fail_over)


def test_a_server_starts_on_a_cluster_whose_first_node_is_dead(tmp_path):
    with redis_cluster(size=1, spares=1) as (primary, spare):
        spare.kill()
        url = f"redis://127.0.0.1:{spare.port},127.0.0.1:{primary.port}"
        with ThreadServer(data_dir=tmp_path, redis_url=url) as server:
            app = server.new_app()
            wait_until(lambda: is_checked(app.guard(uuid.uuid4().hex, **CALL)), what="a checked answer")
            assert primary.run("KEYS", "*}:s:*")


def test_commands_work_through_sentinel(tmp_path):
    with ThreadServer(data_dir=tmp_path) as server:
        server.new_app(account="acme").trip("looping")
    with redis_sentinel() as group:
        group.sentinels[0].kill()
        settings = {"data_dir": tmp_path, "redis_url": group.url}
        lost = run_cli("move", **settings | {"redis_url": f"{group.url}-2?sentinel_password=hunter2"})
        assert "cannot be found through" in lost.stderr
        assert "hunter2" not in lost.stderr
        moved = run_cli("move", **settings)
        assert moved.returncode == 0, moved.stderr
        assert group.primary.run("KEYS", "*}:s:*")
        erased = run_cli(
            "erase", "session", "looping", "--app", "shop", "--account", "acme", "--yes", **settings
        )
        assert erased.returncode == 0, erased.stderr
        assert not group.primary.run("KEYS", "*}:s:*")

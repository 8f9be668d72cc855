"""TLS, passwords, and the ways in which a connection to Redis can mislead."""

import asyncio
import os
import time
from urllib.parse import quote

import pytest

from runguard.settings import SettingsError
from runguard.state.base import Balance, StoreUnavailableError
from tests.state.accounts import write
from tests.support.backends import LocalRedis, free_port, wait_until
from tests.support.certificates import write_certificates

PASSWORD = "s3cret/p@ss word"
TIMEOUT = 0.25


@pytest.fixture(scope="module", params=["standalone", "cluster"])
def tls_redis(request, tmp_path_factory):
    """The node, and a URL that reaches it through TLS with a password."""
    port, is_cluster = free_port(), request.param == "cluster"
    authority, certificate, key = write_certificates(tmp_path_factory.mktemp("tls"), with_address=is_cluster)
    options = {"tls-port": port, "tls-cert-file": certificate, "tls-key-file": key, "tls-auth-clients": "no"}
    if is_cluster:
        options |= {"cluster-enabled": "yes", "tls-cluster": "yes", "tls-ca-cert-file": authority}
    with LocalRedis(*(str(part) for name, value in options.items() for part in (f"--{name}", value))) as node:
        node.run("ACL", "SETUSER", "guard", "on", f">{PASSWORD}", "~rg:*", "+@all", "-@dangerous")
        if is_cluster:
            node.run("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
            wait_until(lambda: b"cluster_state:ok" in node.run("CLUSTER", "INFO"), what="the cluster")
        login, database = f"guard:{quote(PASSWORD, safe='')}", 0 if is_cluster else 2
        yield node, f"rediss://{login}@localhost:{port}/{database}?ssl_ca_certs={authority}"


async def test_redis_through_tls_with_a_password(tls_redis, connect):
    node, url = tls_redis
    account = connect(url)
    assert await account.stores.ping() == ""
    assert await account.charge(1, writes={"a": write()}) == (await account.in_database()).usd == 1
    assert await account.scan() == ["a"]
    users = {(each["user"], each["db"]) for each in node.run("CLIENT LIST")}
    assert users - {("default", "0")} == {("guard", url.partition("?")[0][-1])}


@pytest.mark.parametrize("tls_redis", ["standalone"], indirect=True)
@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("s3cret", "s3cre7", "invalid username-password pair"),
        ("ssl_ca_certs", "client_name", "certificate verify failed"),
        ("localhost", "127.0.0.1", "IP address mismatch"),
        ("ca.pem", "missing.pem", "No such file"),
    ],
)
async def test_a_refused_connection_says_why_without_the_password(
    tls_redis, connect, caplog, right, wrong, complaint
):
    with pytest.raises(StoreUnavailableError, match=complaint) as raised:
        await connect(tls_redis[1].replace(right, wrong)).stores.ping()
    assert "s3cre" not in str(raised.value) + caplog.text


@pytest.mark.parametrize("option", ["no_such_option=1", "ssl_cert_reqs=sometimes", "db=first"])
@pytest.mark.parametrize("form", ["rediss://localhost:{}", "rediss+sentinel://localhost:{}/main"])
async def test_a_wrong_redis_option_names_the_variable(connect, form, option):
    with pytest.raises(SettingsError, match="RUNGUARD_REDIS_URL"):
        connect(f"{form.format(free_port())}?{option}")


async def test_a_local_socket(connect):
    with LocalRedis("--unixsocket", "socket") as node:
        account = connect(f"unix://{node.folder}/socket?db=3")
        assert await account.charge(1) == 1
        assert list(node.run("INFO", "keyspace")) == ["db3"]


async def under_load(work):
    """Returns the finished task, and how many turns of the loop it took."""
    task, turns = asyncio.ensure_future(work), 0
    while not task.done():
        time.sleep(TIMEOUT / 4)  # the load: other work takes this long in every turn
        turns += 1
        await asyncio.sleep(0)
    return task, turns


async def test_an_overloaded_loop_is_not_mistaken_for_a_dead_redis(tls_redis, connect):
    stores = connect(tls_redis[1], store_timeout_seconds=TIMEOUT).stores
    task, turns = await under_load(stores.ping())  # connects, shakes hands and signs in
    assert task.result() == ""
    assert turns > 4


async def test_a_long_reply_on_a_busy_loop_is_not_mistaken_for_silence(standalone, connect):
    value = os.urandom(2_000_000)
    await connect(standalone[0].url).commit({"a": write(value=value)})
    account = connect(standalone[0].url, store_timeout_seconds=TIMEOUT)
    await account.until_available()
    task, _ = await under_load(account.record("a"))
    assert task.result().value == value


async def test_a_busy_loop_notices_a_frozen_redis_within_a_few_turns(standalone, connect):
    account = connect(standalone[0].url, store_timeout_seconds=TIMEOUT)
    await account.until_available()
    standalone[0].freeze()
    try:
        task, turns = await under_load(account.balance())
    finally:
        standalone[0].thaw()
    assert isinstance(task.exception(), StoreUnavailableError)
    assert turns < 25  # a timeout is ten ticks, and each takes two turns here


async def test_a_loop_that_stalls_during_a_write_does_not_blame_redis(standalone, connect):
    account = connect(standalone[0].url, store_timeout_seconds=TIMEOUT)
    await account.until_available()
    with standalone[0].client() as operator:
        operator.client_pause(60_000, all=False)  # Redis takes writes in, and holds them unanswered
        try:
            asked = asyncio.ensure_future(account.charge(1))
            for _ in range(2):
                for _ in range(5):  # overdue timers fire while Redis still holds the write
                    await asyncio.sleep(0)
                time.sleep(2 * TIMEOUT)  # the stall itself
            await asyncio.sleep(0)
            assert operator.info("clients")["blocked_clients"]
        finally:
            operator.client_unpause()
    assert await asked == 1


async def test_a_demoted_primary_is_left_for_a_new_connection(connect):
    def connections():
        return {each["id"] for each in node.run("CLIENT LIST") if each["name"] == "guard"}

    with LocalRedis() as node:
        account = connect(f"{node.url}?client_name=guard")
        await account.charge(1)
        before = connections()
        node.run("REPLICAOF", "127.0.0.1", node.port)
        with pytest.raises(StoreUnavailableError, match=r"(?i)read.?only"):
            await account.stores.ping()
        node.run("REPLICAOF", "NO", "ONE")
        assert await account.until_available() == Balance(1)
        assert len(before) == len(connections() - before) == 1


async def test_a_full_redis_says_so_and_the_database_goes_on(connect):
    with LocalRedis() as node:
        account = connect(node.url)
        await account.charge(1)
        node.run("CONFIG", "SET", "maxmemory", 1)
        with pytest.raises(StoreUnavailableError, match="is full: raise its maxmemory"):
            await account.charge(1)
        assert await account.charge(2, may_fall_back=True) == 3
        node.run("CONFIG", "SET", "maxmemory", 0)
        assert await account.until_available() == Balance(3)

"""TLS, passwords, and the ways in which a connection can mislead."""

import asyncio
import os
import sqlite3
import time
from urllib.parse import quote

import pytest
from sqlalchemy import text

from runguard.infra.settings import Settings, SettingsError
from runguard.store.database import Database, DatabaseUnavailableError
from runguard.store.state.base import DEADLINE_SECONDS, StoreUnavailableError
from runguard.store.state.redis.store import RedisStore
from runguard.store.state.sqlite.writer import Writer
from tests.store.certificates import write_certificates
from tests.store.steps import KEY, count, take_one, until_available
from tests.support.backends import LocalPostgres, LocalRedis, free_port

PASSWORD = "s3cret/p@ss word"


@pytest.fixture(scope="module")
def tls_redis(tmp_path_factory):
    """The node, and a URL that reaches it through TLS with a password."""
    authority, certificate, key = write_certificates(tmp_path_factory.mktemp("tls"))
    port = free_port()
    tls = (
        "--tls-port",
        port,
        "--tls-cert-file",
        certificate,
        "--tls-key-file",
        key,
        "--tls-auth-clients",
        "no",
    )
    with LocalRedis(*map(str, tls)) as node:
        node.run("ACL", "SETUSER", "guard", "on", f">{PASSWORD}", "~rg:*", "+@all", "-@dangerous")
        yield node, f"rediss://guard:{quote(PASSWORD, safe='')}@localhost:{port}/2?ssl_ca_certs={authority}"


async def test_redis_through_tls_with_a_password(tls_redis, closing):
    node, url = tls_redis
    store = closing(RedisStore(url))
    await until_available(store)
    assert await take_one(store)
    with node.client() as client:
        assert ("guard", "2") in [(each["user"], each["db"]) for each in client.client_list()]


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
    tls_redis, closing, right, wrong, complaint
):
    with pytest.raises(StoreUnavailableError, match=complaint) as raised:
        await closing(RedisStore(tls_redis[1].replace(right, wrong))).ping()
    assert "s3cre" not in str(raised.value)


@pytest.mark.usefixtures("real_deadlines")
async def test_an_overloaded_loop_is_not_mistaken_for_a_dead_redis(tls_redis, closing):
    store = closing(RedisStore(tls_redis[1]))
    asked = asyncio.ensure_future(take_one(store))  # connects, shakes hands and signs in, all under the load
    blocked_seconds = 0
    while not asked.done():
        time.sleep(DEADLINE_SECONDS / 4)  # the load: other work takes this long in every turn of the loop
        blocked_seconds += DEADLINE_SECONDS / 4
        await asyncio.sleep(0)
    assert await asked
    assert blocked_seconds > DEADLINE_SECONDS


@pytest.mark.usefixtures("real_deadlines")
async def test_a_long_reply_on_a_busy_loop_is_not_mistaken_for_silence(standalone, closing):
    store, value = closing(RedisStore(standalone[0].url)), os.urandom(2_000_000)
    await store.records.put(KEY, value, 60)
    asked = asyncio.ensure_future(store.records.get(KEY))
    while not asked.done():
        time.sleep(DEADLINE_SECONDS / 4)
        await asyncio.sleep(0)
    assert await asked == value


@pytest.mark.usefixtures("real_deadlines")
async def test_a_busy_loop_notices_a_frozen_redis_within_a_few_turns(closing):
    with LocalRedis() as node:
        store = closing(RedisStore(node.url))
        await take_one(store)
        node.freeze()
        asked, turns = asyncio.ensure_future(count(store)), 0
        while not asked.done():
            time.sleep(DEADLINE_SECONDS / 4)
            turns += 1
            await asyncio.sleep(0)
        assert isinstance(asked.exception(), StoreUnavailableError)
        assert turns < 16  # at the rate for a connection that is still opening, it would take over 18


@pytest.mark.usefixtures("real_deadlines")
async def test_a_loop_that_stalls_during_a_write_does_not_blame_redis(closing):
    with LocalRedis() as node, node.client() as operator:
        store = closing(RedisStore(node.url))
        await take_one(store)
        operator.client_pause(60_000, all=False)  # Redis takes writes in, and holds them unanswered
        asked = asyncio.ensure_future(take_one(store))
        while not operator.info("clients")["blocked_clients"]:
            assert not asked.done()
            await asyncio.sleep(0)

        for _ in range(2):  # a reply just before the first stall could excuse that one
            time.sleep(2 * DEADLINE_SECONDS)  # the stall itself
            for _ in range(5):  # overdue timers fire while Redis still holds the write
                await asyncio.sleep(0)
            assert not asked.done()

        operator.client_unpause()
        assert await asked
        assert await count(store) == 2


async def test_a_demoted_primary_is_left_for_a_new_connection(closing):
    with LocalRedis() as node, LocalRedis() as successor:
        store = closing(RedisStore(node.url))
        await take_one(store)
        connections = node.client()
        before = connections.info("stats")["total_connections_received"]
        connections.replicaof("127.0.0.1", successor.port)
        with pytest.raises(StoreUnavailableError, match=r"(?i)read.?only"):
            await store.ping()
        connections.replicaof("NO", "ONE")
        await until_available(store)
        assert connections.info("stats")["total_connections_received"] > before


def test_postgres_through_tls(tmp_path):
    postgres = LocalPostgres("-c", "ssl=on", "-c", "ssl_cert_file=server.pem")
    authority, *own = write_certificates(postgres.folder / "data")
    for path in own:
        os.chown(path, postgres.folder.stat().st_uid, -1)
    with postgres:
        url = f"{postgres.url}?sslmode=verify-full&sslrootcert={authority}"
        database = Database(Settings(database_url=url.replace("127.0.0.1", "localhost")))
        with database.transaction() as connection:
            assert connection.scalar(text("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"))
        database.close()
        wrong_name = Database(Settings(database_url=url))
        with pytest.raises(DatabaseUnavailableError, match="does not match"), wrong_name.transaction():
            pass


def test_an_unencoded_password_is_not_shown_as_a_host():
    with pytest.raises(SettingsError, match="percent-encoded") as raised:
        Database(Settings(database_url="postgresql://user:top@s3cret@127.0.0.1/runguard"))
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize("option", ["no_such_option=1", "ssl_cert_reqs=sometimes", "db=first"])
def test_a_wrong_redis_option_names_the_variable(option):
    with pytest.raises(SettingsError, match="RUNGUARD_REDIS_URL"):
        RedisStore(f"rediss://localhost:{free_port()}?{option}")


async def test_a_failing_sqlite_job_spoils_no_other_in_its_transaction(tmp_path):
    db = sqlite3.connect(tmp_path / "file", isolation_level=None)
    db.execute("CREATE TABLE seen (n)")
    writer = Writer(db, "The file")

    def insert(n):
        db.execute("INSERT INTO seen VALUES (?)", [n])
        return 6 // n

    jobs = [writer.submit(lambda n=n: insert(n)) for n in (1, 0, 2)]
    first, failed, last = await asyncio.gather(*jobs, return_exceptions=True)
    assert (first, type(failed), last) == (6, ZeroDivisionError, 3)
    assert db.execute("SELECT n FROM seen").fetchall() == [(1,), (2,)]
    db.close()

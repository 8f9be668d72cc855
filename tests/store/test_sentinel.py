"""Finding the primary through real sentinels, in good health and in bad."""

import asyncio
from decimal import Decimal

import pytest

from runguard.infra.redis_url import read_redis_url
from runguard.infra.settings import SettingsError, load_settings
from runguard.store.spend_rows import SpendRow
from runguard.store.state.base import StoreBusyError, StoreUnavailableError
from runguard.store.state.redis.store import RedisStore
from tests.store.certificates import write_certificates
from tests.store.steps import APP, KEY, change, count, take_one, until_available
from tests.support.backends import LocalRedis, LocalSentinel, free_port, redis_sentinel, wait_until


async def until_it_writes_to(store, node):
    async with asyncio.timeout(60):
        while not node.run("KEYS", "*:ping"):
            await until_available(store)
            await asyncio.sleep(0.02)


def watching(node, *lines):
    return LocalSentinel(f"sentinel monitor main 127.0.0.1 {node.port} 1", *lines)


def test_every_part_of_the_url():
    url = read_redis_url(
        "rediss+sentinel://u:p%40@one,[::1]:7/my%20app/3?sentinel_password=a%26b&ssl_ca_certs=ca"
    )
    assert (url.addresses, url.service) == ([("one", 26379), ("::1", 7)], "my app")
    assert (url.plain, url.sentinel_login) == ("rediss://u:p%40@one/3?ssl_ca_certs=ca", {"password": "a&b"})


@pytest.mark.parametrize(
    "rest",
    [
        ":hunter2@one:26379",
        ":hunter2@one,/main",
        ":hunter2@one:port/main",
        ":hunter2@one/main/first",
        ":12/hunter2@one",
        "user:12?hunter2@one/main",
        "one/main?sentinel_password=x#hunter2",
    ],
)
def test_a_wrong_url_shows_the_form_and_no_password(rest, monkeypatch):
    monkeypatch.setenv("RUNGUARD_REDIS_URL", f"redis+sentinel://{rest}")
    with pytest.raises(SettingsError, match=r"RUNGUARD_REDIS_URL is wrong.*host2:26379/SERVICE") as raised:
        load_settings()
    assert "hunter2" not in str(raised.value)


async def test_logins_a_database_number_and_what_goes_wrong_with_them(closing):
    with LocalRedis() as node, watching(node) as sentinel:
        node.run("ACL", "SETUSER", "guard", "on", ">hunter1", "~rg:*", "+@all", "-@dangerous")
        # This user may not subscribe, and must find the primary all the same.
        sentinel.run("ACL", "SETUSER", "asker", "on", ">hunter2", "resetchannels", "+sentinel")
        login = "sentinel_username=asker&sentinel_password=hunter2"
        url = f"redis+sentinel://guard:hunter1@127.0.0.1:{sentinel.port}/main/2?{login}"
        store = closing(RedisStore(url))
        await until_available(store)
        assert await take_one(store)
        assert list(node.run("INFO", "keyspace")) == ["db2"]
        assert [found.key async for found in store.erasing.scan(APP)] == [KEY]

        for right, wrong, complaint in [
            ("hunter1", "hunter3", "invalid username-password pair"),
            ("hunter2", "hunter3", "refuses the login: check sentinel_password"),
            ("/main", "/other", "knows no service of that name"),
            (str(sentinel.port), str(free_port()), "cannot be asked"),
        ]:
            with pytest.raises(StoreUnavailableError, match=complaint) as raised:
                await closing(RedisStore(url.replace(right, wrong))).ping()
            assert "hunter" not in str(raised.value)


async def test_through_tls(closing, tmp_path):
    authority, certificate, key = write_certificates(tmp_path)
    files = {"tls-cert-file": certificate, "tls-key-file": key, "tls-ca-cert-file": authority}
    options = [str(part) for name, path in files.items() for part in (f"--{name}", path)]
    redis_port, sentinel_port = free_port(), free_port()
    lines = [
        *(f"{name} {path}" for name, path in files.items()),
        *(f"tls-port {sentinel_port}", "tls-replication yes", "tls-auth-clients no"),
        *("sentinel resolve-hostnames yes", "sentinel announce-hostnames yes"),
        f"sentinel monitor main localhost {redis_port} 1",
    ]
    with (
        LocalRedis("--tls-port", str(redis_port), "--tls-auth-clients", "no", *options),
        LocalSentinel(*lines),
    ):
        store = closing(
            RedisStore(f"rediss+sentinel://localhost:{sentinel_port}/main?ssl_ca_certs={authority}")
        )
        await until_available(store)
        assert await take_one(store)


@pytest.mark.usefixtures("real_deadlines")
async def test_it_starts_with_no_sentinel_and_goes_on_without_them(closing):
    with redis_sentinel() as group:
        frozen, dead, late = group.sentinels
        frozen.freeze()
        dead.kill()
        late.kill()
        store = closing(RedisStore(group.url))
        with pytest.raises(
            StoreUnavailableError, match=f"{frozen.port} does not answer.*{dead.port} cannot be"
        ):
            await store.ping()
        late.start()
        await until_available(store)
        late.kill()
        assert [await take_one(store) for _ in range(3)] == [True] * 3


async def test_a_replaced_primary_is_left_while_it_still_takes_writes(closing):
    with redis_sentinel() as group:
        store = closing(RedisStore(group.url))
        await until_available(store)
        await take_one(store)
        group.primary.run("ACL", "SETUSER", "default", "-replicaof", "-slaveof")  # so it is never demoted
        group.primary.run("DEL", *group.primary.run("KEYS", "*:ping") or ["none"])
        group.wait_for_replica()
        group.sentinels[0].freeze()
        await asyncio.to_thread(group.fail_over, 1)
        await until_it_writes_to(store, group.replica)
        assert await count(store) == 1
        assert group.primary.run("INFO")["role"] == "master"


async def test_spend_is_not_taken_from_a_primary_that_is_being_replaced(closing):
    with redis_sentinel(sentinels=1) as group:
        store = closing(RedisStore(group.url))
        await until_available(store)
        row = SpendRow(APP, "2026-03-30", "", "", False, Decimal(1), 0, 0)
        await store.sessions.commit(KEY, change(spend=[row]))
        group.wait_for_replica()
        group.replica.run("ACL", "SETUSER", "default", "-replicaof", "-slaveof")  # holds the failover halfway
        group.sentinels[0].run("SENTINEL", "SET", group.service, "failover-timeout", 60_000)
        group.sentinels[0].run("SENTINEL", "FAILOVER", group.service)
        with pytest.raises(StoreBusyError):
            await store.spend.batches()


async def test_the_sentinel_with_the_newest_epoch_is_believed(closing):
    with (
        LocalRedis() as old,
        LocalRedis() as new,
        watching(old) as stale,
        watching(new, "sentinel config-epoch main 5") as current,
    ):
        store = closing(RedisStore(f"redis+sentinel://127.0.0.1:{stale.port},127.0.0.1:{current.port}/main"))
        await until_it_writes_to(store, new)
        current.kill()
        await asyncio.to_thread(wait_until, lambda: "cannot be" in store._router._discovery.explain())
        assert await take_one(store)
        assert new.run("KEYS", f"*:s:{KEY}")

        new.kill()  # as when all was set up anew, and the epochs start again
        await until_it_writes_to(store, old)
        await until_available(store)

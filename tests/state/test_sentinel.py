"""Finding the primary through real sentinels, in good health and in bad."""

import pytest

from runguard.common.redis_url import read_redis_url
from runguard.settings import SettingsError, load_settings
from runguard.state.base import Balance, StoreUnavailableError
from tests.state.accounts import write
from tests.support.backends import LocalRedis, LocalSentinel, free_port, redis_sentinel, wait_until
from tests.support.certificates import write_certificates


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


async def test_logins_a_database_number_and_what_goes_wrong_with_them(connect, caplog):
    with LocalRedis() as node, watching(node) as sentinel:
        node.run("ACL", "SETUSER", "guard", "on", ">hunter1", "~rg:*", "+@all", "-@dangerous")
        sentinel.run("ACL", "SETUSER", "asker", "on", ">hunter2", "resetchannels", "+sentinel")
        login = "sentinel_username=asker&sentinel_password=hunter2"
        url = f"redis+sentinel://guard:hunter1@127.0.0.1:{sentinel.port}/main/2?{login}"
        account = connect(url)
        assert await account.charge(1, writes={"a": write()}) == 1
        assert list(node.run("INFO", "keyspace")) == ["db2"]
        assert await account.scan() == ["a"]

        closed = free_port()
        for right, wrong, complaint in [
            ("hunter1", "hunter3", "invalid username-password pair"),
            ("hunter2", "hunter3", "refuses the login. Check sentinel_password"),
            ("/main", "/other", "know no service of that name"),
            (str(sentinel.port), str(closed), f"cannot be asked: [^<]*127.0.0.1:{closed}[^<]*$"),
            (f"{sentinel.port}/main/2?{login}", f"{node.port}/main", "unknown command 'SENTINEL'"),
        ]:
            with pytest.raises(StoreUnavailableError, match=complaint) as raised:
                await connect(url.replace(right, wrong)).stores.ping()
            assert "hunter" not in str(raised.value) + caplog.text


async def test_through_tls(connect, tmp_path):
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
        url = f"rediss+sentinel://localhost:{sentinel_port}/main"
        assert await connect(f"{url}?ssl_ca_certs={authority}").charge(1) == 1
        with pytest.raises(StoreUnavailableError, match="certificate verify failed"):
            await connect(url).stores.ping()


async def test_it_starts_with_no_sentinel_and_goes_on_without_them(standalone, connect):
    (node,) = standalone
    with watching(node) as frozen, watching(node) as dead, watching(node) as late:
        frozen.freeze()
        dead.kill()
        late.kill()
        hosts = ",".join(f"127.0.0.1:{sentinel.port}" for sentinel in (frozen, dead, late))
        account = connect(f"redis+sentinel://{hosts}/main", store_timeout_seconds=0.5)
        with pytest.raises(StoreUnavailableError, match="Sentinel as main"):
            await account.stores.ping()
        late.start()
        await account.until_available()
        late.kill()
        assert [await account.charge(1) for _ in range(3)] == [1, 2, 3]


async def test_a_replaced_primary_that_still_takes_writes_loses_no_spend(connect):
    with redis_sentinel(sentinels=1) as group:
        early = connect(group.url)
        await early.charge(1, history=b"before")
        group.wait_for_replica()
        group.primary.run("ACL", "SETUSER", "default", "-replicaof", "-slaveof")  # so it is not demoted
        group.fail_over()
        with group.sentinels[0].client() as sentinel:
            wait_until(lambda: sentinel.sentinel_master(group.service)["port"] == group.replica.port)

        late = connect(group.url)
        await early.charge(2, writes={"old": write()}, history=b"old")
        await late.charge(4, writes={"new": write()}, history=b"new")
        assert [len(node.run("KEYS", "*:r:old")) for node in (group.primary, group.replica)] == [1, 0]
        assert [len(node.run("KEYS", "*:r:new")) for node in (group.primary, group.replica)] == [0, 1]
        for server in (early, late, early):
            await server.sync()
        assert await early.balance() == await late.balance() == Balance(7)

        await early.charge(8, history=b"last")
        group.primary.kill()
        assert await early.until_available() == await late.in_database() == Balance(15)
        assert sorted(await late.outbox()) == [(name, True) for name in (b"before", b"last", b"new", b"old")]

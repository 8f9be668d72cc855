"""The conversion of 7f39144's live state, in each set-up and under faults. Each test ends with exact figures."""

import asyncio
import contextlib
import json
import sqlite3
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import redis
from sqlalchemy import delete, insert, select, text

from runguard.db.database import Database
from runguard.db.schema import migrate
from runguard.history.all_tables import metadata
from runguard.services import Services
from runguard.settings import Settings
from runguard.state.redis import client as redis_client
from runguard.state.redis.store import RedisStore
from runguard.state.sql.store import SqlStore
from runguard.upgrade.old_file import OldFile
from runguard.upgrade.old_redis import OldRedis
from tests.compatibility import dumps, traffic
from tests.compatibility.test_stored_spending import figures, left, look, runs, usage
from tests.compatibility.traffic import SEARCH, answer, spend
from tests.compatibility.upgrading import load_stores, read_facts, refusal, todays_server
from tests.support.backends import (
    LocalPostgres,
    LocalRedis,
    new_database,
    redis_cluster,
    redis_sentinel,
    wait_until,
)
from tests.support.servers import PATIENT, TestApp, ThreadServer, run_cli
from tests.support.upstream import Upstream

RELEASE = Path(__file__).parent / "stored" / "7f39144"
SQLITE, REDIS = RELEASE / "sqlite", RELEASE / "redis+postgres"
OLD_KEYS = "rg:{[0-9][0-9]}:*"
CAPS = {"app_daily_usd": "20", "customer_daily_usd": "6"}

either = pytest.mark.parametrize("folder", [SQLITE, REDIS], ids=lambda folder: folder.name)


@contextlib.contextmanager
def serving(folder, stores):
    """Yields the apps, by id."""
    facts = read_facts(folder)
    with contextlib.ExitStack() as stack:
        upstream = stack.enter_context(Upstream(traffic.looping_model))
        url = stack.enter_context(todays_server(stores, facts, upstream)).url
        yield {
            app_id: stack.enter_context(contextlib.closing(TestApp(url, app_id, key, facts["admin_key"])))
            for app_id, key in facts["keys"].items()
        }


@pytest.fixture(autouse=True)
def _webhooks():
    """The stored channels post to these ports."""
    with contextlib.ExitStack() as stack:
        for folder in (SQLITE, REDIS):
            stack.enter_context(traffic.webhook(read_facts(folder)["webhook_port"]))
        yield


def assert_whole(folder, apps):
    """One of each thing that is carried over. `test_stored_spending.py` explains the figures."""
    facts = read_facts(folder)
    apps["queued-uncapped"].set_policy(budget=CAPS)
    for app in (apps["queued-capped"], apps["queued-uncapped"]):
        assert left(app, "acme") == ["16.25", "2.25"]
        assert usage(app, "customer_id") == {"acme": ("3.75", 400, 80)}
        assert runs(app, "worker") == [("live", 2, "2.75", "acme")]
        assert figures(look(app, "worker"), "spent") == ["2.75"]
    assert figures(look(apps["monthly"], "new"), "app_remaining") == ["12.5"]
    assert [event["id"] for event in apps["queued-uncapped"].events()] == [facts["queued_halt"]]
    assert refusal(look(apps["queued-uncapped"], "late-loop"))["halt"]
    assert refusal(apps["shop"].guard("looping", **SEARCH))["reason"] == "spiral"
    assert apps["shop"].session("halted")["timeline"] == facts["answers"]["/api/sessions/halted"]["timeline"]

    assert left(apps["reserving"], "acme") == ["17", "3"]
    apps["reserving"].guard("open", usage={"cost_usd": "0.5", "hold_id": facts["spending"]["open_hold"]})
    assert left(apps["reserving"], "acme") == ["18.5", "4.5"]
    for hold_id in ("hold-0", "hold-256"):
        again = apps["sessions"].guard("many-holds", usage={"cost_usd": "0.01", "hold_id": hold_id})
        assert figures(again, "spent") == ["2.57"]
    assert figures(look(apps["sessions"], "resumed"), "max", "spent") == ["8", "5.5"]
    retried = answer(traffic.retried_charge(apps["retrying"]))
    assert retried["decision_id"] == facts["spending"]["customer_receipt"]["decision_id"]
    answer(traffic.retrieve(apps["background"], "acme"))
    assert figures(look(apps["background"], "owing"), "spent") == ["0.2"]


def leftovers(stores):
    """The old keys or tables."""
    if "redis_url" in stores:
        with redis.Redis.from_url(stores["redis_url"], protocol=2) as client:
            return client.keys(OLD_KEYS)
    with contextlib.closing(sqlite3.connect(stores["data_dir"] / "state.sqlite3")) as state:
        tables = state.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        return [name for (name,) in tables if not name.startswith(("state_", "sqlite_"))]


def assert_converts(folder, stores):
    with serving(folder, stores) as apps:
        assert leftovers(stores) == []
        assert_whole(folder, apps)


def settings_of(stores):
    return Settings(**{"redis_url": None, "database_url": None} | PATIENT | stores)


def old_redis_keys():
    return (REDIS / "redis.jsonl").read_text(encoding="utf-8")


def with_redis_at(url, new_stores, *kind):
    dumps.load_redis(url, old_redis_keys(), *kind)
    return load_stores(REDIS, new_stores) | {"redis_url": url}


def copy_database(source_stores, target_stores):
    """From one kind of database to the other."""
    with (
        contextlib.closing(Database(settings_of(source_stores))) as source_database,
        contextlib.closing(Database(settings_of(target_stores))) as target_database,
        source_database.transaction(write=True) as source,
        target_database.transaction(write=True) as target,
    ):
        migrate(source, settings_of(source_stores))
        migrate(target, settings_of(target_stores))
        for table in metadata.sorted_tables:
            target.execute(delete(table))
            if rows := source.execute(select(table)).mappings().all():
                target.execute(insert(table), [dict(row) for row in rows])
            if target.dialect.name == "postgresql" and (serial := table.autoincrement_column) is not None:
                sequence = f"pg_get_serial_sequence('{table.name}', '{serial.name}')"
                target.execute(text(f"SELECT setval({sequence}, max({serial.name})) FROM {table.name}"))


class Interrupted(BaseException):
    pass


@either
def test_a_conversion_that_is_interrupted_again_and_again_counts_everything_once(
    folder, new_stores, monkeypatch
):
    stores, offset = load_stores(folder, new_stores), read_facts(folder)["frozen_at"] - time.time()
    calls, interrupted_at = Counter(), set()

    def interrupt(owner, method, is_chosen):
        """Once after each chosen call, so that every run gets a little further than the last."""
        real = getattr(owner, method)

        async def call(*arguments):
            result = await real(*arguments)
            calls[owner] += 1
            if (
                is_chosen(calls[owner])
                and not has_ended
                and (point := (owner, calls[owner])) not in interrupted_at
            ):
                interrupted_at.add(point)
                has_ended.append(point)
            if has_ended:
                raise Interrupted
            return result

        monkeypatch.setattr(owner, method, call)

    async def convert():
        services = Services(settings_of(stores), lambda: time.time() + offset)
        try:
            with services.database.transaction(write=True) as connection:
                migrate(connection, services.settings)
            await services.upgrade_state()
        finally:
            await services.close()

    monkeypatch.setattr(
        redis_client, "_KEYS_SCANNED_AT_A_TIME", 100
    )  # so that the deletion has several steps
    interrupt(Database, "write", lambda count: True)
    interrupt(SqlStore, "commit", lambda count: count < 12 or count % 23 == 0)
    interrupt(RedisStore, "commit", lambda count: count % 7 == 1)
    interrupt(OldRedis, "_run", lambda count: count < 4 or count % 20 == 0)
    interrupt(OldFile, "key_copy", lambda count: True)
    has_ended = [None]
    while has_ended:
        has_ended = []
        calls.clear()
        with contextlib.suppress(Interrupted):
            asyncio.run(convert())
    monkeypatch.undo()

    assert len(interrupted_at) > 20
    assert leftovers(stores) == []
    assert_converts(folder, stores)


@either
def test_servers_that_start_at_once_each_serve_converted_state(folder, new_stores):
    stores = load_stores(folder, new_stores)
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(3) as pool:

        def start(_):
            apps = stack.enter_context(serving(folder, stores))
            return apps, left(apps["reserving"], "acme")

        started = list(pool.map(start, range(3)))
        assert [first_answer for _, first_answer in started] == [["17", "3"]] * 3
        assert leftovers(stores) == []
        assert_whole(folder, started[0][0])


def test_on_a_cluster(new_stores):
    with redis_cluster() as nodes:
        stores = load_stores(REDIS, new_stores) | {"redis_url": nodes[0].url}
        # On a cluster, the release kept each claim in its receipt's shard.
        commands = [json.loads(line) for line in old_redis_keys().splitlines()]
        beside = {key[10:]: key[:8] for _, key, *_ in commands if key[8:10] == "r:"}
        for command in commands:
            if command[1][8:10] == "c:":
                command[1] = beside[command[1][10:]] + command[1][8:]
        dumps.load_redis(nodes[0].url, "\n".join(map(json.dumps, commands)), redis.RedisCluster)
        assert all(node.run("KEYS", OLD_KEYS) for node in nodes)
        with serving(REDIS, stores) as apps:
            assert not any(node.run("KEYS", OLD_KEYS) for node in nodes)
            assert_whole(REDIS, apps)


def test_under_sentinel(new_stores):
    with redis_sentinel(sentinels=1) as group:
        stores = with_redis_at(group.primary.url, new_stores) | {"redis_url": group.url}
        with serving(REDIS, stores) as apps:
            assert group.primary.run("KEYS", OLD_KEYS) == []
            assert_whole(REDIS, apps)


def test_with_redis_and_a_sqlite_database(new_stores):
    frozen = load_stores(REDIS, new_stores)
    stores = new_stores("sqlite") | {"redis_url": frozen["redis_url"]}
    copy_database(frozen, stores)
    assert_converts(REDIS, stores)


def test_with_postgres_and_a_state_file_the_state_moves_into_postgres(new_stores, postgres_url):
    frozen = load_stores(SQLITE, new_stores)
    stores = frozen | {"database_url": new_database(postgres_url)}
    copy_database(frozen, stores)
    with serving(SQLITE, stores):
        assert leftovers(stores) == []
    for file in stores["data_dir"].glob("*.sqlite3*"):
        file.unlink()
    assert_converts(SQLITE, stores)


def test_with_redis_down_at_first_its_state_is_added_to_what_was_spent_meanwhile(new_stores):
    with LocalRedis() as node:
        stores = with_redis_at(node.url, new_stores)
        node.run("ACL", "SETUSER", "runguard", "off", ">secret", "~rg:*", "+@all", "-@dangerous")
        stores["redis_url"] = node.url.replace("//", "//runguard:secret@")
        with serving(REDIS, stores) as apps:
            app = apps["queued-capped"]
            assert left(app, "acme") == ["17", "3"]  # the database has $3 of the $3.75
            assert answer(spend(app, "worker", "0.125", "acme"))["degraded"]
            for _ in range(2):
                answer(app.guard("worker", run_id="meanwhile", **SEARCH))
            assert usage(app, "customer_id") == {"acme": ("3.125", 300, 60)}
        with serving(REDIS, stores) as apps:
            node.run("ACL", "SETUSER", "runguard", "on")
            wait_until(lambda: not node.run("KEYS", OLD_KEYS), what="the conversion")
            app = apps["queued-capped"]
            assert left(app, "acme") == ["16.125", "2.125"]
            assert usage(app, "customer_id") == {"acme": ("3.875", 500, 100)}
            assert refusal(app.guard("worker", run_id="meanwhile", **SEARCH))["reason"] == "spiral"
            assert figures(look(app, "worker"), "spent") == ["2.875"]
            assert refusal(look(apps["queued-uncapped"], "late-loop"))["halt"]


def test_with_the_database_down_at_first_it_is_converted_when_that_is_back(new_stores):
    with LocalPostgres() as postgres:
        stores = load_stores(REDIS, new_stores) | {"database_url": new_database(postgres.url)}
        dumps.load_postgres(stores["database_url"], (REDIS / "postgres.sql").read_text(encoding="utf-8"))
        postgres.stop()
        with serving(REDIS, stores) as apps:
            assert apps["shop"].http.get("/healthz").status_code == 200
            postgres.start()
            wait_until(lambda: not leftovers(stores), what="the conversion")
            assert_whole(REDIS, apps)


def test_a_cap_counts_the_databases_spend_if_redis_had_lost_its_ledgers(new_stores):
    stores = load_stores(REDIS, new_stores)
    with redis.Redis.from_url(stores["redis_url"], protocol=2) as client:
        assert client.delete(*client.keys("rg:*:l:*"))
    assert_converts(REDIS, stores)


def test_later_starts_do_not_scan_and_old_keys_that_come_back_do_not_count(new_stores):
    with LocalRedis() as node:
        stores = with_redis_at(node.url, new_stores)
        with serving(REDIS, stores):
            assert "cmdstat_scan" in node.run("INFO", "commandstats")
        node.run("CONFIG", "RESETSTAT")
        with serving(REDIS, stores) as apps:
            assert "cmdstat_scan" not in node.run("INFO", "commandstats")
            answer(apps["shop"].admin.delete("/api/sessions/holding?erase=true"))
        node.run("FLUSHALL")
        dumps.load_redis(node.url, old_redis_keys())
        with serving(REDIS, stores) as apps:
            assert leftovers(stores) == []
            app = apps["queued-capped"]
            assert left(app, "acme") == ["16.25", "2.25"]
            assert usage(app, "customer_id") == {"acme": ("3.75", 400, 80)}
            assert figures(look(app, "worker"), "spent") == ["2.75"]
            assert apps["shop"].admin.get("/api/sessions/holding").status_code == 404


def test_damaged_values_are_dropped_and_the_rest_is_converted(new_stores, caplog):
    stores = load_stores(REDIS, new_stores)
    with redis.Redis.from_url(stores["redis_url"], protocol=2) as client:
        uid = json.loads(client.get("rg:{00}:directory"))["apps"][0]["uid"]
        key = f"{uid}:{'0' * 32}"
        client.hset(f"rg:{{00}}:s:{key}", "h", b"\xc1")
        client.set(f"rg:{{01}}:s:{key}", "not a hash")
        client.hset(f"rg:{{00}}:l:{key}", "day_usd", "much")
        client.hset("rg:{01}:spend", "no label", "1 2")
        client.xadd("rg:{01}:events", {"event": "{", "timeline": "["})
        client.set(f"rg:{{00}}:r:{key}", "{", ex=60)
        client.set(f"rg:{{00}}:c:{key}", "abc:def", ex=60)
    assert_converts(REDIS, stores)
    assert caplog.text.count("unreadable") == 5


@either
def test_the_state_of_another_database_is_left_alone(folder, new_stores, postgres_url):
    stores = load_stores(folder, new_stores)
    before, mistaken = sorted(leftovers(stores)), stores | {"database_url": new_database(postgres_url)}
    for _ in range(3):
        with ThreadServer(**mistaken) as server:
            answer(server.new_app().guard(**SEARCH))
    assert sorted(leftovers(stores)) == before != []


@pytest.mark.parametrize(
    "command",
    ["migrate", "stop --app shop", "resume --app paused", "erase customer nobody --app shop --yes"],
)
def test_a_command_converts_first(command, new_stores):
    stores = load_stores(SQLITE, new_stores)
    done = run_cli(*command.split(), **stores)
    assert done.returncode == 0, done.stderr
    assert leftovers(stores) == []
    with serving(SQLITE, stores) as apps:
        assert usage(apps["queued-capped"], "customer_id") == {"acme": ("3.75", 400, 80)}


def test_with_redis_down_migrate_says_that_it_is_not_finished_and_stop_works(new_stores):
    with LocalRedis() as node:
        stores = load_stores(REDIS, new_stores) | {"redis_url": node.url}
        node.stop()
        migrated, stopped = run_cli("migrate", **stores), run_cli("stop", "--app", "shop", **stores)
    assert (migrated.returncode, stopped.returncode) == (1, 0)
    assert "run the command again" in migrated.stderr

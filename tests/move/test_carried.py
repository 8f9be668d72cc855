"""What a move carries."""

import asyncio
import contextlib
import json
import shutil
import signal
import sqlite3
import time
from decimal import Decimal
from pathlib import Path

import httpx
import psycopg
import pytest
import redis

from runguard.engine.session import SESSION_IDLE_SECONDS
from runguard.move.base import MoveError
from runguard.state.base import Addition, Change, Commit, Query, Write
from runguard.state.redis.store import RedisStore
from runguard.state.sql.drivers import Sqlite
from runguard.state.sql.store import SqlStore
from tests.compatibility import dumps, traffic
from tests.move.support import (
    SEARCH,
    assert_carries_on,
    contents_of,
    files_in,
    move,
    move_command,
    record_keys,
    serving,
    stop_draining,
    total_spend,
)
from tests.support.backends import LocalRedis, free_port, redis_cluster, redis_sentinel, wait_until
from tests.support.certificates import write_certificates
from tests.support.servers import ProcessServer, TestApp

STORED = Path(__file__).parents[1] / "compatibility/stored"


def same_app(server, app):
    return contextlib.closing(TestApp(server.url, app.app_id, app.key, app.admin_key))


def test_a_trial_carries_on_in_production_and_its_folder_is_untouched(trial, production):
    before = files_in(trial.folder)
    done = move_command(trial, production)
    assert (done.stderr, done.returncode) == ("", 0)
    for line in (
        "events: 1",
        "state_outbox: ",
        "records: ",
        "$3.000000000001 of stored spend",
        "runguard serve",
    ):
        assert line in done.stdout
    assert "\x1b" not in done.stdout
    assert files_in(trial.folder) == before
    assert_carries_on(trial, production)
    assert not list(production["data_dir"].iterdir())


def test_the_audit_log_goes_on_and_new_rows_get_new_ids(trial, production):
    move(trial.folder, production)
    with serving(None, **production) as server, trial.app_on(server) as app:
        app.set_policy()
        assert server.new_app().events() == []  # in a second account
        entries = app.admin.get("/api/audit").raise_for_status().json()["entries"]
    assert [entry["action"] for entry in entries[:3]] == ["policy.changed", "data.moved", "session.stopped"]
    assert entries[1]["actor"].startswith("Command line")
    assert entries[1]["before"] == {"database": "SQLite", "state": "SQLite"}


def test_into_a_cluster(trial, production):
    with redis_cluster() as nodes:
        production["redis_url"] = nodes[1].url
        move(trial.folder, production)
        assert move(trial.folder, production).state is None
        assert_carries_on(trial, production)


def test_into_the_primary_that_sentinel_names(trial, production):
    with redis_sentinel(sentinels=1) as group:
        production["redis_url"] = group.url
        move(trial.folder, production)
        assert_carries_on(trial, production)


def test_as_the_redis_user_that_the_docs_suggest(trial, production):
    with LocalRedis() as server:
        server.run("ACL", "SETUSER", "runguard", "on", ">secret", "~rg:*", "+@all", "-@dangerous")
        production["redis_url"] = server.url.replace("//", "//runguard:secret@")
        assert move(trial.folder, production).state


def test_into_redis_through_tls(trial, production, tmp_path):
    authority, certificate, key = map(str, write_certificates(tmp_path))
    port = free_port()
    files = ("--tls-cert-file", certificate, "--tls-key-file", key)
    with LocalRedis("--tls-port", str(port), "--tls-auth-clients", "no", *files):
        production["redis_url"] = f"rediss://localhost:{port}/2?ssl_ca_certs={authority}"
        move(trial.folder, production)
        assert_carries_on(trial, production)


@pytest.mark.parametrize("named", ["redis_url", "database_url"])
def test_one_store_alone(trial, production, named):
    before = files_in(trial.folder)
    settings = {"data_dir": trial.folder, named: production[named]}
    move(trial.folder, settings)
    assert files_in(trial.folder) == before
    assert_carries_on(trial, settings)


@pytest.mark.parametrize("first", ["redis_url", "database_url"])
def test_one_store_now_and_the_other_after_more_use(trial, production, first):
    settings = {"data_dir": trial.folder, first: production[first], "secret_key": production["secret_key"]}
    move(trial.folder, settings)
    with serving(None, **settings) as server, trial.app_on(server) as app:
        app.guard("between", usage={"cost_usd": "0.125"}).raise_for_status()
        spent = total_spend(app)
        trial.receiver.wait_for(2)
    outcome = move(trial.folder, production)
    assert (len(outcome.already_there), outcome.has_changed_since) == (1, False)
    assert_carries_on(trial, production, spent)


@pytest.mark.parametrize("only", ["redis_url", "database_url"])
def test_an_installation_that_had_one_of_the_two_from_the_start(production, only):
    with serving(production["data_dir"], **{only: production[only]}) as server:
        app = server.new_app()
        for _ in range(2):
            app.guard(**SEARCH, usage={"cost_usd": 1}).raise_for_status()
    move(production["data_dir"], production)
    with serving(None, **production) as server, same_app(server, app) as app:
        assert (app.guard(**SEARCH).status_code, total_spend(app)) == (409, 2)


def test_commits_that_only_redis_has_follow_the_database(production):
    folder = production["data_dir"]
    with serving(folder, redis_url=production["redis_url"]) as server:
        app = server.new_app(budget={"app_daily_usd": 10})
        app.guard(**SEARCH, usage={"cost_usd": 1}).raise_for_status()
        assert total_spend(app) == 1
        sync = server.services.state.of(1)
        server.run(sync._syncing.acquire())
        app.guard(**SEARCH, usage={"cost_usd": 2}).raise_for_status()
        sync._unsaved.clear()  # as when the server is killed
    move(folder, production)
    with redis.Redis.from_url(production["redis_url"]) as client:
        assert client.xlen("rg:{a1}:outbox") == 1
        with serving(None, **production) as server, same_app(server, app) as app:
            assert (app.guard(**SEARCH).status_code, total_spend(app)) == (409, 3)
            client.flushdb()
            assert app.guard("new", **SEARCH).json()["budget"]["app_remaining_usd"] == "7"


@pytest.mark.parametrize("is_stored", [False, True])
def test_spend_that_was_on_its_way_to_the_history_counts_once(new_stores, production, is_stored):
    async def never(rows):
        pass

    folder = new_stores()["data_dir"]
    with serving(folder) as server:
        app = server.new_app(budget={"app_daily_usd": 10})
        server.services.state.sql.acknowledge = never
        if not is_stored:
            stop_draining(server)
        app.guard(customer_id="ann", usage={"cost_usd": 1}).raise_for_status()
        if is_stored:
            assert total_spend(app) == 1
            stop_draining(server)
        app.guard(usage={"cost_usd": 2}).raise_for_status()
    move(folder, production)
    with serving(None, **production) as server, same_app(server, app) as app:
        assert total_spend(app) == 3
        assert [run["cost_usd"] for run in app.admin.get("/api/runs").json()["runs"]] == ["3"]
        assert app.guard("new", **SEARCH).json()["budget"]["app_remaining_usd"] == "7"


def test_a_session_that_was_reset_keeps_its_later_steps(new_stores, production):
    folder = new_stores()["data_dir"]
    with serving(folder) as server:
        app = server.new_app()
        app.trip()
        app.admin.delete("/api/sessions/s").raise_for_status()
        assert [app.guard(**SEARCH).status_code for _ in range(2)] == [200, 200]
    move(folder, production)
    with serving(None, **production) as server, same_app(server, app) as app:
        assert app.guard(**SEARCH).status_code == 409


def test_a_record_arrives_whole_and_a_charge_stays_counted(trial, production):
    now = time.time()
    query = Query(now, ["note"], ["scope/"], "c1", with_logs=True)
    write = Write("7", b"\0\xff", 600, {"part": b"\xfe"}, log=[b"a", b"b"], keeps_balances=True)
    added = Addition.of("scope/", Decimal("1.000000000001"), 5, now + 600)
    commit = Commit(query, writes=[write], change=Change(now, (), "c1", now + 600, [added]))

    async def read(store, commit=None):
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(store.close)
            if commit:
                await store.commit(1, commit)
            return await store.read(1, query)

    before = asyncio.run(read(SqlStore(Sqlite(trial.folder / "state.sqlite3"), 45), commit))
    assert before.is_charged
    assert before.records[0].balances[0].usd == Decimal("1.000000000001")
    move(trial.folder, production)
    assert asyncio.run(read(RedisStore(production["redis_url"], 45))) == before


def test_a_servers_copy_of_customers_caps_stays_out_of_postgres(trial, production):
    query = "SELECT count(*) FROM state_records WHERE account = 0"
    with contextlib.closing(sqlite3.connect(trial.folder / "state.sqlite3")) as state:
        assert state.execute(query).fetchone() > (0,)
    move(trial.folder, {"database_url": production["database_url"]})
    with psycopg.connect(production["database_url"]) as database:
        assert database.execute(query).fetchone() == (0,)


def test_sessions_keep_the_time_that_they_had_left(trial, production):
    move(trial.folder, production, lambda: time.time() + SESSION_IDLE_SECONDS - 600)
    with redis.Redis.from_url(production["redis_url"]) as client:
        lifetimes = [client.ttl(key) for key in client.keys("rg:{a1}:[rt]:*")]
        assert len(lifetimes) == 14  # seven sessions with their timelines, and no receipt: it has expired
        assert all(300 < seconds <= 600 for seconds in lifetimes)


def test_values_that_only_sqlite_takes(trial, production):
    with contextlib.closing(sqlite3.connect(trial.folder / "runguard.sqlite3")) as database, database:
        database.execute("UPDATE deliveries SET detail = ?", ("a\0b",))
        database.execute(
            "UPDATE event_details SET evidence = ?", (json.dumps({"x": float("nan"), "y": "\0"}),)
        )
    move(trial.folder, production)
    with psycopg.connect(production["database_url"]) as database:
        assert database.execute("SELECT detail FROM deliveries").fetchall() == [("a␀b",)]
        assert database.execute("SELECT evidence FROM event_details").fetchall() == [
            ({"x": None, "y": "\0"},)
        ]


def test_a_running_server_is_named_and_a_crashed_one_loses_nothing(new_stores, production):
    folder = new_stores()["data_dir"]
    with ProcessServer(data_dir=folder) as source:
        app = source.new_app()
        for _ in range(2):
            app.guard(**SEARCH, usage={"cost_usd": 1}).raise_for_status()
        with pytest.raises(MoveError, match=r"is still using .*Stop it"):
            move(folder, production)
        source.stop(signal.SIGKILL)
    before = files_in(folder)
    assert "state.sqlite3-wal" in before
    move(folder, production)
    assert files_in(folder) == before
    with serving(None, **production) as server, same_app(server, app) as app:
        assert (app.guard(**SEARCH).status_code, total_spend(app)) == (409, 2)


def load_release(release, folder):
    stored = STORED / release / "sqlite"
    for name in ("runguard", "state"):
        dumps.load_sqlite(folder / f"{name}.sqlite3", (stored / f"{name}.sql").read_text(encoding="utf-8"))
    shutil.copy(stored / "secret.key", folder)
    return json.loads((stored / "facts.json").read_text())


def test_an_earlier_releases_state_does_not_return_through_a_second_redis(production, new_stores):
    folder = production["data_dir"]
    facts = load_release("7f39144", folder)
    move(folder, production, lambda: facts["frozen_at"])
    assert record_keys(production)
    production["redis_url"] = new_stores("redis+postgres")["redis_url"]
    move(folder, production, lambda: facts["frozen_at"])
    assert record_keys(production) == []


def test_an_earlier_releases_folder_is_refused_if_it_would_stay_in_use(production):
    load_release("7f39144", production["data_dir"])
    with pytest.raises(MoveError, match="Start `runguard serve` on it once"):
        move(production["data_dir"], {"redis_url": production["redis_url"]})
    assert contents_of(production) == ({}, {})


@pytest.mark.parametrize("release", ["8c31be7", "7f39144"])
@pytest.mark.parametrize("without", [None, "redis_url"])
def test_the_folder_of_an_earlier_release(production, release, without):
    folder = production["data_dir"]
    facts = load_release(release, folder)
    production.pop(without, None)
    before = files_in(folder)
    move(folder, production, lambda: facts["frozen_at"])
    assert files_in(folder) == before
    server = serving(None, **production)  # on the same folder, whose old state must not count a second time
    server.clock.advance(facts["frozen_at"] - time.time())
    with contextlib.ExitStack() as stack:
        alerts = stack.enter_context(traffic.webhook(facts["webhook_port"]))
        stack.enter_context(server)
        shop, capped = (
            stack.enter_context(contextlib.closing(TestApp(server.url, name, key, facts["admin_key"])))
            for name, key in ((name, facts["keys"][name]) for name in ("shop", "capped"))
        )
        assert shop.events()[0]["id"] == facts["queued_trip"]
        wait_until(lambda: alerts, what="the queued trip's alert")
        assert shop.guard("looping", **traffic.SEARCH).json()["reason"] == "spiral"
        assert traffic.retried_request(shop).json()["decision_id"] == facts["receipt"]["decision_id"]
        capped.guard("spender", usage={"cost_usd": "0.75", "hold_id": facts["app_hold"]}).raise_for_status()
        assert capped.guard("other", **SEARCH).json()["budget"]["app_remaining_usd"] == "3"
        trip = f"{server.url}/trips/{facts['queued_trip']}"
        assert httpx.get(trip, headers={"Cookie": facts["login_cookie"]}, trust_env=False).status_code == 200

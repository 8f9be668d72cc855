"""What a move carries."""

import contextlib
import json
import re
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

import runguard.store.state.sqlite
from runguard.engine.session import SESSION_IDLE_SECONDS
from runguard.store.move.base import MoveError
from runguard.store.move.state import CARRIED_MARKS, CARRIED_TABLES
from runguard.store.spend import store_batches
from runguard.store.state.base import Posting, scoped_key
from runguard.store.state.redis.store import RedisStore
from runguard.store.state.sqlite.file import StateFile
from runguard.store.state.sqlite.store import SqliteStore
from tests.compatibility import dumps, traffic
from tests.move.support import (
    SEARCH,
    assert_carries_on,
    files_in,
    move,
    move_command,
    retry,
    serving,
    stop_draining,
    total_spend,
)
from tests.store.certificates import write_certificates
from tests.support.backends import LocalRedis, free_port, redis_cluster, wait_until
from tests.support.servers import ProcessServer, TestApp

OLD_RELEASE = Path(__file__).parents[1] / "compatibility/stored/8c31be7/sqlite"


def same_app(server, app):
    return contextlib.closing(TestApp(server.url, app.app_id, app.key, app.admin_key))


def test_a_trial_carries_on_in_production_and_its_folder_is_untouched(trial, production):
    before = files_in(trial.folder)
    done = move_command(trial, production)
    assert (done.returncode, done.stderr) == (0, "")
    for line in (
        "events: 1",
        "queued trips: 1",
        "$3.000000000001 of spend",
        "$4.25 of spend",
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
    assert (len(outcome.already_there), outcome.changed_since) == (1, [])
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


@pytest.mark.parametrize("reached", ["nothing", "the ledgers", "the database"])
def test_a_batch_that_was_on_its_way_counts_once(new_stores, production, reached):
    folder = new_stores()["data_dir"]
    with serving(folder) as server:
        app, services = server.new_app(), server.services
        stop_draining(server)
        app.guard(customer_id="ann", usage={"cost_usd": 1}).raise_for_status()
        (batch,) = server.run(services.state.spend.batches())
        if reached != "nothing":
            server.run(services.guard.ledger.add_batch(batch))
        if reached == "the database":
            server.run(services.database.write(store_batches, [batch]))
        app.guard(usage={"cost_usd": 2}).raise_for_status()
    move(folder, production)
    with serving(None, **production) as server, same_app(server, app) as app:
        assert total_spend(app) == 3
        assert [run["cost_usd"] for run in app.admin.get("/api/runs").json()["runs"]] == ["3"]
        totals = server.run(server.services.state.ledgers.totals(batch.rows[0].app_uid, [None, "ann"]))
        assert [each.month_usd for each in totals] == [3, 3]


@pytest.mark.parametrize(("is_reset", "copies"), [(False, 1), (True, 64)])
def test_a_receipt_that_does_not_name_its_session(new_stores, production, is_reset, copies):
    folder = new_stores()["data_dir"]
    with serving(folder) as server:
        app = server.new_app()
        receipt = retry(app).json()
        if is_reset:
            app.admin.delete("/api/sessions/retried").raise_for_status()
    with contextlib.closing(sqlite3.connect(folder / "state.sqlite3")) as state, state:
        state.execute(
            "UPDATE marks SET value = ? WHERE key GLOB 'receipt:*'", (json.dumps(receipt).encode(),)
        )
    move(folder, production)
    with redis.Redis.from_url(production["redis_url"]) as client:
        assert len(client.keys("rg:{??}:r:*")) == copies
    with serving(None, **production) as server, same_app(server, app) as app:
        assert (retry(app).json(), total_spend(app)) == (receipt, Decimal("0.25"))


async def test_records_and_the_marks_of_charges(trial, production):
    app, key = "ab12" * 4, scoped_key("ab12" * 4, "note")
    charge = Posting(time.time(), "2026-03-30", charge=Decimal("1E-12"), charge_id="c1")
    source = SqliteStore(trial.folder / "state.sqlite3")
    await source.records.put(key, b"\0\xff", 60)
    await source.ledgers.post(app, charge)
    await source.spend.add(key, [])
    await source.close()
    move(trial.folder, production)
    target = RedisStore(production["redis_url"])
    assert await target.records.get(key) == b"\0\xff"
    assert (await target.ledgers.post(app, charge)).day_usd == Decimal("1E-12")
    await target.close()
    with redis.Redis.from_url(production["redis_url"]) as client:
        assert len(client.keys(f"rg:*:counted:{key}")) == 1


def test_sessions_keep_the_time_that_they_had_left(trial, production):
    move(trial.folder, production, lambda: time.time() + SESSION_IDLE_SECONDS - 600)
    with redis.Redis.from_url(production["redis_url"]) as client:
        lifetimes = [client.ttl(key) for key in client.keys("rg:{??}:[st]:*")]
        assert len(lifetimes) >= 12
        assert all(300 < seconds <= 600 for seconds in lifetimes)
        assert client.keys("rg:{??}:[cr]:*") == []  # these last only a quarter of an hour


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


def test_the_folder_of_the_first_release(new_stores, production):
    folder, facts = new_stores()["data_dir"], json.loads((OLD_RELEASE / "facts.json").read_text())
    for name in ("runguard", "state"):
        dumps.load_sqlite(
            folder / f"{name}.sqlite3", (OLD_RELEASE / f"{name}.sql").read_text(encoding="utf-8")
        )
    shutil.copy(OLD_RELEASE / "secret.key", folder)
    before = files_in(folder)
    move(folder, production, lambda: facts["frozen_at"])
    assert files_in(folder) == before
    server = serving(None, **production)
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


def test_the_move_knows_every_table_of_the_state_file(tmp_path):
    with contextlib.closing(StateFile(tmp_path / "state.sqlite3", time.time)) as file:
        tables = file.read("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
    assert {name for (name,) in tables} == CARRIED_TABLES, "teach runguard/store/move/state.py to carry it"


def test_the_move_knows_every_kind_of_mark():
    code = "".join(
        path.read_text() for path in Path(runguard.store.state.sqlite.__file__).parent.glob("*.py")
    )
    assert set(re.findall(r'"([a-z_]+):[^ ]', code)) == CARRIED_MARKS


def test_a_table_that_the_move_does_not_know_is_never_left_behind(trial, production):
    with contextlib.closing(sqlite3.connect(trial.folder / "state.sqlite3")) as state:
        state.execute("CREATE TABLE quotas (id)")
    with pytest.raises(MoveError, match="cannot move: quotas"):
        move(trial.folder, production)

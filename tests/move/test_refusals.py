"""Targets that a move takes or refuses, and what it says about a wrong set-up."""

import contextlib
import sqlite3

import psycopg
import pytest
import redis

from runguard.move.base import MoveError
from tests.move.support import assert_carries_on, contents_of, first_start, move, move_command, serving
from tests.support.backends import LocalRedis
from tests.support.servers import DEAD_URL, TestApp, run_cli

DEAD = DEAD_URL.removeprefix("http://")


def assert_refused(trial, production, message):
    before = contents_of(production)
    with pytest.raises(MoveError, match=message):
        move(trial.folder, production)
    assert contents_of(production) == before


def test_a_migrated_database_and_a_shared_redis_are_taken(trial, production):
    assert run_cli("migrate", **production).returncode == 0
    with redis.Redis.from_url(production["redis_url"]) as client:
        client.mset({"cart:1": "x", "rg:theirs": "y"})
        move(trial.folder, production)
        assert client.mget("cart:1", "rg:theirs") == [b"x", b"y"]


def test_an_untouched_demo_account_is_replaced(trial, production, capsys):
    demo_keys = first_start(production)
    move(trial.folder, production)
    assert "unused demo account" in capsys.readouterr().out
    assert_carries_on(trial, production)
    with (
        serving(None, **production) as server,
        contextlib.closing(TestApp(server.url, "demo", *demo_keys)) as demo,
    ):
        assert demo.guard().status_code == 401


@pytest.mark.parametrize("use", [TestApp.trip, lambda demo: demo.set_policy(spiral={"max_repeats": 5})])
def test_a_demo_account_that_has_been_used_is_kept(trial, production, use):
    keys = first_start(production)
    with (
        serving(None, **production) as server,
        contextlib.closing(TestApp(server.url, "demo", *keys)) as demo,
    ):
        use(demo)
        demo.events()
    assert_refused(trial, production, r"already holds other data \(accounts: default; .*empty database")


def test_another_programs_tables(trial, production):
    with psycopg.connect(production["database_url"]) as database:
        database.execute("CREATE TABLE accounts (balance int)")
    assert_refused(trial, production, r"not RunGuard's \(accounts\)")


@pytest.mark.parametrize(
    ("calls", "found"), [(0, "apps: other/shop"), (1, "apps: other/shop; sessions or spend")]
)
def test_another_installations_redis_leaves_postgres_unwritten_too(trial, production, calls, found):
    with serving(production["data_dir"], redis_url=production["redis_url"]) as server:
        app = server.new_app(account="other")
        for _ in range(calls):
            app.guard(tool_name="search").raise_for_status()
    assert_refused(trial, production, f"another RunGuard's data \\({found}")


def test_another_installations_demo_account_in_redis(trial, production):
    settings = {"data_dir": production["data_dir"], "redis_url": production["redis_url"]}
    keys = first_start(settings)
    with serving(None, **settings) as server, contextlib.closing(TestApp(server.url, "demo", *keys)) as demo:
        demo.guard(usage={"cost_usd": 1}).raise_for_status()
    assert_refused(trial, production, r"another RunGuard's data \(sessions or spend")


def test_a_redis_that_another_folder_has_just_moved_to(trial, production):
    with serving(production["data_dir"]) as server:
        server.new_app()
    move(production["data_dir"], {"redis_url": production["redis_url"]})
    assert_refused(trial, production, "a move from another data folder")


def test_a_redis_of_an_earlier_release(trial, production):
    with redis.Redis.from_url(production["redis_url"]) as client:
        client.set("rg:{00}:directory", "{}")
    assert_refused(trial, production, "earlier release")


def test_a_server_that_is_running_on_the_target(trial, production):
    with serving(None, **production) as server:
        server.run(server.services.customer_caps.publish())  # which it would otherwise do in the background
        assert_refused(trial, production, "is using Postgres")


def test_a_folder_from_a_later_release(trial, production):
    with contextlib.closing(sqlite3.connect(trial.folder / "runguard.sqlite3")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    assert_refused(trial, production, "later release")


def test_channels_that_production_could_not_open_are_named(trial, production):
    (trial.folder / "secret.key").unlink()
    done = move_command(trial, production)
    assert (done.returncode, "No key here opens 1 of the alert channels" in done.stderr) == (0, True)


def test_each_wrong_set_up_gets_one_line_without_the_password(trial, production, tmp_path):
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged/runguard.sqlite3").write_text("not a database" * 100)
    with LocalRedis() as server:
        server.run("ACL", "SETUSER", "runguard", "on", ">other")
        for settings, message in [
            ({"redis_url": None, "database_url": None}, "nowhere to move to"),
            ({"data_dir": tmp_path / "missing"}, "nothing to move"),
            ({"data_dir": tmp_path / "damaged"}, "damaged/runguard.sqlite3 cannot be used"),
            ({"redis_url": f"redis://:hunter2@{DEAD}"}, f"Redis at {DEAD} cannot be used"),
            ({"redis_url": server.url.replace("//", "//runguard:hunter2@")}, "invalid username-password"),
            ({"redis_url": f"redis://:hunter2@{DEAD}?colour=red"}, "RUNGUARD_REDIS_URL is wrong"),
            ({"redis_url": f"redis://{DEAD}/hunter2@{DEAD}"}, "RUNGUARD_REDIS_URL is wrong"),
            ({"database_url": f"postgresql://me:hunter2@{DEAD}/db"}, f"Postgres at {DEAD} cannot be used"),
            ({"database_url": production["database_url"] + "_typo"}, "does not exist"),
            ({"database_url": f"mysql://me:hunter2@{DEAD}/db"}, "RUNGUARD_DATABASE_URL is wrong"),
        ]:
            done = run_cli("move", **production | {"data_dir": trial.folder} | settings)
            assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
            assert message in done.stderr
            assert "hunter2" not in done.stdout + done.stderr
    assert not (tmp_path / "missing").exists()
    assert contents_of(production) == ({}, {})

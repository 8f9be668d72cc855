"""A move that is interrupted, or run once too often."""

import shutil
import signal
import subprocess
import sys
from decimal import Decimal

import psycopg
import pytest
import redis

from runguard.move import redis_target, rows, run
from runguard.move.base import MoveError
from runguard.move.source import open_source
from tests.move.support import (
    SEARCH,
    SPENT,
    assert_carries_on,
    contents_of,
    files_in,
    first_start,
    move,
    move_command,
    record_keys,
    serving,
    stop_draining,
    total_spend,
)
from tests.support.backends import LocalRedis
from tests.support.servers import environment

MOVE = "runguard.move."
AFTER_THE_FIRST_WRITE = [
    ("redis_target._by_account", 1),  # Redis is claimed, and empty
    ("redis_target.Write", 3),  # it has the ledger, and no record
    ("rows._write", 5),
    ("run._Move._record", 1),  # Redis is whole, and Postgres has not committed
]


def kill_a_move(trial, production, function, call, temporary):
    command = [sys.executable, "-m", "tests.move.killed_move", MOVE + function, str(call)]
    variables = environment(**production | {"data_dir": trial.folder}) | {"TMPDIR": str(temporary)}
    killed = subprocess.run(command, env=variables, capture_output=True, timeout=120)
    assert killed.returncode == -signal.SIGKILL, killed.stderr


def spend_more(trial):
    with serving(trial.folder) as server, trial.app_on(server) as app:
        app.guard("meanwhile", usage={"cost_usd": "0.125"}).raise_for_status()
        assert total_spend(app) == SPENT + Decimal("0.125")
        trial.receiver.wait_for(2)
        stop_draining(server)
        app.guard("meanwhile", usage={"cost_usd": "0.125"}).raise_for_status()
    return SPENT + Decimal("0.25")


@pytest.mark.parametrize(("function", "call"), AFTER_THE_FIRST_WRITE)
def test_after_a_kill_postgres_is_empty_and_a_rerun_takes_the_source_as_it_is_now(
    trial, production, function, call, tmp_path, monkeypatch
):
    before = files_in(trial.folder)
    kill_a_move(trial, production, function, call, tmp_path)
    assert files_in(trial.folder) == before
    assert contents_of(production)[0] == {}
    spent = spend_more(trial)

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert list(tmp_path.glob("runguard-move-*"))
    move(trial.folder, production)
    assert not list(tmp_path.glob("runguard-move-*"))
    assert_carries_on(trial, production, spent)


def test_a_kill_of_a_move_to_redis_alone(trial, production, tmp_path):
    settings = {"data_dir": trial.folder, "redis_url": production["redis_url"]}
    kill_a_move(trial, settings, "redis_target.Write", 3, tmp_path)
    spent = spend_more(trial)
    move(trial.folder, settings)
    assert_carries_on(trial, settings, spent)


def test_a_server_that_was_started_on_the_targets_of_a_killed_move_does_no_harm(trial, production, tmp_path):
    kill_a_move(trial, production, "rows._write", 1, tmp_path)
    first_start(production)
    move(trial.folder, production)
    assert_carries_on(trial, production)


def test_a_session_that_is_reset_between_attempts_stays_reset(trial, production, tmp_path):
    kill_a_move(trial, production, "rows._write", 1, tmp_path)
    with serving(trial.folder) as server, trial.app_on(server) as app:
        app.admin.delete("/api/sessions/looping").raise_for_status()
    move(trial.folder, production)
    with serving(None, **production) as server, trial.app_on(server) as app:
        assert app.guard("looping", **SEARCH).status_code == 200


def test_redis_runs_out_of_memory(trial, production, monkeypatch):
    with LocalRedis() as server:
        production["redis_url"], fill = server.url, redis_target.fill
        with monkeypatch.context() as patch:
            patch.setattr(
                redis_target,
                "fill",
                lambda *call: (server.run("CONFIG", "SET", "maxmemory", 1), fill(*call))[1],
            )
            with pytest.raises(MoveError, match="is full"):
                move(trial.folder, production)
        server.run("CONFIG", "SET", "maxmemory", 0)
        move(trial.folder, production)
        assert_carries_on(trial, production)


def test_postgres_hangs_up_in_the_middle(trial, production, monkeypatch):
    write = rows._write

    def hang_up_first(target, *arguments):
        with psycopg.connect(production["database_url"]) as other:
            pid = target.connection.driver_connection.info.backend_pid
            other.execute("SELECT pg_terminate_backend(%s, 10000)", [pid])
        write(target, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(rows, "_write", hang_up_first)
        with pytest.raises(MoveError, match=r"Postgres .* can be run again"):
            move(trial.folder, production)
    move(trial.folder, production)
    assert_carries_on(trial, production)


@pytest.mark.parametrize("lost", ["a row", "a session"])
def test_what_does_not_arrive_is_noticed(trial, production, monkeypatch, lost):
    write, copy = rows._write, redis_target._copy

    async def copy_and_evict(*arguments):
        lifetimes = await copy(*arguments)
        with redis.Redis.from_url(production["redis_url"]) as client:
            client.delete(record_keys(production)[0])
        return lifetimes

    if lost == "a row":
        monkeypatch.setattr(rows, "_write", lambda *call: call[1].name == "stops" or write(*call))
    else:
        monkeypatch.setattr(redis_target, "_copy", copy_and_evict)
    with pytest.raises(MoveError, match=r"stops has 1 rows, but 0 arrived|records, but holds"):
        move(trial.folder, production)
    assert contents_of(production)[0] == {}


def test_a_server_that_writes_to_the_source_during_the_move_stops_it(trial, production, monkeypatch):
    copy_rows = run.copy_rows
    with monkeypatch.context() as patch:
        patch.setattr(run, "copy_rows", lambda *call: (spend_more(trial), copy_rows(*call))[1])
        with pytest.raises(MoveError, match="during the move"):
            move(trial.folder, production)
    move(trial.folder, production)
    assert_carries_on(trial, production, SPENT + Decimal("0.25"))


def test_two_moves_do_not_run_at_once(trial, production):
    with open_source(trial.folder), pytest.raises(MoveError, match="Another `runguard move`"):
        move(trial.folder, production)


def test_a_rerun_never_undoes_what_production_has_done(trial, production):
    move(trial.folder, production)
    assert_carries_on(trial, production)
    before = contents_of(production)
    again = move_command(trial, production)
    assert (again.returncode, "Nothing was copied" in again.stdout) == (0, True)

    spend_more(trial)
    late = move_command(trial, production)
    assert (late.returncode, "has been written to since it was moved" in late.stderr) == (1, True)
    assert contents_of(production) == before


def test_a_rerun_before_any_server_has_started_copies_nothing(trial, production):
    move(trial.folder, production)
    before = contents_of(production)
    assert len(move(trial.folder, production).already_there) == 2
    assert contents_of(production) == before


def test_productions_redis_is_not_paired_with_the_stale_folder(trial, production, new_stores):
    move(trial.folder, production)
    assert_carries_on(trial, production)
    empty = new_stores("redis+postgres")
    for database_url in (empty["database_url"], None):
        with pytest.raises(MoveError, match="used with another database"):
            move(trial.folder, production | {"database_url": database_url})
    assert contents_of(empty) == ({}, {})


@pytest.mark.parametrize("with_postgres", [False, True])
def test_nothing_counts_again_through_a_second_redis(trial, production, with_postgres):
    settings = production | {"data_dir": trial.folder} | ({} if with_postgres else {"database_url": None})
    move(trial.folder, settings)
    assert_carries_on(trial, settings)
    with redis.Redis.from_url(production["redis_url"]) as client:
        client.flushdb()
    move(trial.folder, settings)
    with serving(None, **settings) as server, trial.app_on(server) as app:
        assert total_spend(app) == SPENT + Decimal("0.5")
        assert (
            Decimal(app.guard("other", **SEARCH).json()["budget"]["app_remaining_usd"])
            == Decimal("9.5") - SPENT
        )
        assert app.guard("stopped", **SEARCH).status_code == 409


def test_a_folder_may_be_renamed_between_attempts(trial, production, tmp_path):
    kill_a_move(trial, production, "rows._write", 1, tmp_path)
    assert move(shutil.move(trial.folder, tmp_path / "renamed"), production).state

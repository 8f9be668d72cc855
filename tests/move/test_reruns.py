"""A move that is interrupted, or run once too often."""

import contextlib
import shutil
import signal
import subprocess
import sys
from decimal import Decimal

import psycopg
import pytest
import redis

from runguard.infra.settings import Settings, SettingsError
from runguard.store.move import rows, run
from runguard.store.move.base import MoveError
from runguard.store.move.gate import refuse_unfinished_move
from runguard.store.move.redis_target import RedisTarget
from runguard.store.move.source import open_source
from tests.move.support import (
    SPENT,
    assert_carries_on,
    contents_of,
    files_in,
    move,
    move_command,
    serving,
    stop_draining,
    total_spend,
)
from tests.support.backends import LocalRedis
from tests.support.servers import environment, run_cli

MOVE = "runguard.store.move."
AFTER_THE_FIRST_WRITE = [
    ("run._Move._begin_postgres", 1),
    ("rows._write", 5),
    ("redis_target.RedisTarget.write", 3),
    ("redis_target.RedisTarget.set_mark", 2),  # Redis is whole, and Postgres has not committed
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
def test_after_a_kill_no_server_starts_and_a_rerun_takes_the_source_as_it_is_now(
    trial, production, function, call, tmp_path, monkeypatch
):
    before = files_in(trial.folder)
    kill_a_move(trial, production, function, call, tmp_path)
    assert files_in(trial.folder) == before
    with pytest.raises(SettingsError, match="has not finished"):
        refuse_unfinished_move(Settings(**production))
    spent = spend_more(trial)

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert list(tmp_path.glob("runguard-move-*"))
    move(trial.folder, production)
    assert not list(tmp_path.glob("runguard-move-*"))
    refuse_unfinished_move(Settings(**production))
    assert_carries_on(trial, production, spent)


def test_a_kill_of_a_move_to_redis_alone(trial, production, tmp_path):
    settings = {"data_dir": trial.folder, "redis_url": production["redis_url"]}
    kill_a_move(trial, settings, "redis_target.RedisTarget.write", 6, tmp_path)
    started = run_cli("serve", "--port", "0", **settings)
    assert (started.returncode, "run it again" in started.stderr) == (1, True)
    spent = spend_more(trial)
    move(trial.folder, settings)
    assert_carries_on(trial, settings, spent)


def test_no_command_writes_to_a_half_moved_database(trial, production, tmp_path):
    kill_a_move(trial, production, "rows._write", 1, tmp_path)
    created = run_cli("keys", "create", "--admin", **production)
    assert (created.returncode, "has not finished" in created.stderr) == (1, True)
    with pytest.raises(MoveError, match="included Redis"):
        move(trial.folder, production | {"redis_url": None})


def test_redis_runs_out_of_memory(trial, production, monkeypatch):
    with LocalRedis() as server:
        production["redis_url"], clear = server.url, RedisTarget.clear
        with monkeypatch.context() as patch:
            patch.setattr(
                RedisTarget, "clear", lambda it: (clear(it), server.run("CONFIG", "SET", "maxmemory", 1))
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
    write, check = rows._write, RedisTarget.check

    def evict_and_check(target, *arguments):
        with redis.Redis.from_url(production["redis_url"]) as client:
            client.delete(client.keys("rg:{??}:s:*")[0])
        check(target, *arguments)

    if lost == "a row":
        monkeypatch.setattr(rows, "_write", lambda *call: call[1].name == "stops" or write(*call))
    else:
        monkeypatch.setattr(RedisTarget, "check", evict_and_check)
    with pytest.raises(MoveError, match=r"stops has 1 rows, but 0 arrived|does not hold what was written"):
        move(trial.folder, production)
    with pytest.raises(SettingsError):
        refuse_unfinished_move(Settings(**production))


def test_a_server_that_writes_to_the_source_during_the_move_stops_it(trial, production, monkeypatch):
    copy_rows = run.copy_rows
    with monkeypatch.context() as patch:
        patch.setattr(run, "copy_rows", lambda *call: (spend_more(trial), copy_rows(*call))[1])
        with pytest.raises(MoveError, match="during the move"):
            move(trial.folder, production)
    move(trial.folder, production)
    assert_carries_on(trial, production, SPENT + Decimal("0.25"))


def test_two_moves_do_not_run_at_once(trial, production):
    with open_source(trial.folder, []), pytest.raises(MoveError, match="Another `runguard move`"):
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


def test_half_of_a_finished_move_is_not_paired_with_a_stale_copy(trial, production, new_stores):
    move(trial.folder, production)
    empty = new_stores("redis+postgres")
    with pytest.raises(MoveError, match="count spend twice"):
        move(trial.folder, production | {"redis_url": empty["redis_url"]})
    with pytest.raises(MoveError, match="into another database"):
        move(trial.folder, production | {"database_url": empty["database_url"]})
    assert contents_of(empty) == ({}, {})


def test_queued_spend_is_not_delivered_again_through_a_second_redis(trial, production):
    settings = {"data_dir": trial.folder, "redis_url": production["redis_url"]}
    move(trial.folder, settings)
    assert_carries_on(trial, settings)
    with contextlib.closing(redis.Redis.from_url(production["redis_url"])) as client:
        client.flushdb()
    with pytest.raises(MoveError, match="count spend twice"):
        move(trial.folder, settings)


def test_a_folder_may_be_renamed_between_attempts(trial, production, tmp_path):
    kill_a_move(trial, production, "redis_target.RedisTarget.write", 2, tmp_path)
    assert move(shutil.move(trial.folder, tmp_path / "renamed"), production).state

import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.backends import require_program, wait_until
from tests.support.servers import ProcessServer, run_cli


def test_a_newcomer_gets_200_200_409_and_finds_the_trip_after_a_restart(stores):
    require_program("curl")
    with ProcessServer(**stores) as server:
        (curl,) = re.findall(r"^\s*(curl .*)$", server.stdout, re.MULTILINE)
        guard_key, admin_key = re.findall(r"\brga?_\w+", server.stdout)[:2]

        def paste():
            return subprocess.run(f"{curl} --noproxy '*'", shell=True, capture_output=True, text=True).stdout

        assert [paste().split()[-1] for _ in range(3)] == ["200", "200", "409"]
        server.stop(signal.SIGKILL)
        server.start()
        assert "Do not retry" in paste()
        history = httpx.get(f"{server.url}/api/events?q=refund", headers={"X-RunGuard-Key": admin_key})
        assert [(event["app_id"], event["reason"]) for event in history.json()["events"]] == [
            ("demo", "spiral")
        ]
        (loop,) = re.findall(r"^\s*(s=.*)$", server.stdout, re.MULTILINE)
        twice = subprocess.run(
            f"export no_proxy='*'; {loop}; {loop}", shell=True, capture_output=True, text=True
        )
        assert [line[-3:] for line in twice.stdout.splitlines()] == ["200", "200", "409"] * 2
        assert server.stdout.count(admin_key) == 1
        assert "may spend $100 a day" in server.stdout and "budget.app_daily_usd" in server.stdout
        assert guard_key not in server.log
        assert admin_key not in server.log


@pytest.mark.parametrize("scope", ["session", "app"])
def test_200_simultaneous_holds_over_two_servers_with_room_for_50(stores, scope):
    with ProcessServer(**stores) as first, ProcessServer(**stores) as second:
        app = first.new_app(budget={"max_usd": 5} if scope == "session" else {"app_daily_usd": 5})
        doors = [app, second.same_app(app)]

        def hold(n):
            return doors[n % 2].guard("s" if scope == "session" else f"s{n}", reserve_usd="0.10")

        with ThreadPoolExecutor(200) as pool:
            responses = list(pool.map(hold, range(200)))
    assert sorted(response.status_code for response in responses) == [200] * 50 + [409] * 150
    assert len({response.json()["hold_id"] for response in responses if response.is_success}) == 50


def test_keys_from_the_command_line_reach_a_running_server(stores):
    with ProcessServer(**stores) as server:
        key = run_cli("keys", "create", "--app", "billing", "--account", "acme", **stores).stdout
        assert re.fullmatch(r"rg_\w+\n", key)

        def status():
            headers = {"X-RunGuard-Key": key.strip()}
            return httpx.post(
                f"{server.url}/api/guard", json={"session_id": "s"}, headers=headers
            ).status_code

        assert status() == 200
        _, row = run_cli("keys", "list", "--account", "acme", **stores).stdout.splitlines()
        assert row.split()[1:4] == [f"{key[:10]}…", "acme", "billing"]
        assert run_cli("keys", "revoke", row.split()[0], **stores).returncode == 0
        assert wait_until(lambda: status() == 401)


def test_several_processes_may_migrate_at_once(stores):
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda _: run_cli("migrate", **stores), range(3)))
    assert [(run.returncode, run.stderr) for run in runs] == [(0, "")] * 3


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"redis_url": "hunter2@localhost:6379"}, "RUNGUARD_REDIS_URL"),
        ({"database_url": "mysql://user:hunter2@127.0.0.1/x"}, "RUNGUARD_DATABASE_URL"),
        ({"secret_key": "hunter2"}, "RUNGUARD_SECRET_KEY"),
        ({"agent_breaker_threshold": "three"}, "AGENT_BREAKER_THRESHOLD"),
        ({"data_dir": "/dev/null/data"}, "RUNGUARD_DATA_DIR"),
    ],
)
def test_a_wrong_setting_exits_with_one_line(tmp_path, settings, named):
    run = run_cli("serve", "--port", "0", **{"data_dir": tmp_path} | settings)
    (line,) = run.stderr.splitlines()
    assert run.returncode == 1
    assert line.startswith(named)
    assert "hunter2" not in line


def test_a_taken_port_is_named_before_the_first_keys_are_spent(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run = run_cli("serve", "--port", taken.getsockname()[1], data_dir=tmp_path)
    (line,) = run.stderr.splitlines()
    assert "--port" in line
    assert len(run_cli("keys", "list", data_dir=tmp_path).stdout.splitlines()) == 1


@pytest.mark.parametrize("arguments", [[], ["--admin", "--app", "x"], ["--app", "two words"]])
def test_keys_create_explains_wrong_options(tmp_path, arguments):
    run = run_cli("keys", "create", *arguments, data_dir=tmp_path)
    assert (run.returncode, run.stdout) == (2, "")
    assert "Invalid value" in run.stderr

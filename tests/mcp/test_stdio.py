"""`runguard mcp` as a process between two pipes."""

import contextlib
import json
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from tests.mcp.conftest import PATIENT_RUNGUARD, call, is_refusal
from tests.support.backends import wait_until
from tests.support.servers import DEAD_URL, environment, run_cli

ECHO = """
import json, os, sys
print("Starting up", flush=True)
os.write(2, f"key: {os.environ.get('RUNGUARD_KEY')}".encode())  # in one piece, since stderr is shared
for line in sys.stdin:
    message = json.loads(line)
    size = message.get("params", {}).get("arguments", {}).get("size", 0)
    result = {"content": [{"type": "text", "text": message["method"] + "x" * size}]}
    print(json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "result": result}), flush=True)
sys.exit(7)
"""
PING = {"jsonrpc": "2.0", "id": "ping", "method": "ping"}


@contextlib.contextmanager
def wrapped(url, key, *options, script=ECHO):
    command = [sys.executable, *PATIENT_RUNGUARD, "mcp", *options, "--", sys.executable, "-c", script]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=environment(url=url, key=key), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def tell(process, message):
    process.stdin.write((message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n")
    process.stdin.flush()


def ask(process, message):
    tell(process, message)
    return json.loads(process.stdout.readline())


def test_it_fails_open_and_passes_on_stderr_and_the_exit_code():
    with wrapped(DEAD_URL, "rg_key") as process:
        output, errors = process.communicate(
            b"".join(json.dumps(call(id=n)).encode() + b"\n" for n in range(6))
        )
    assert [(m["id"], is_refusal(m["result"])) for m in map(json.loads, output.splitlines())] == [
        (n, False) for n in range(6)
    ]
    assert (process.returncode, errors.count(b"UNGUARDED")) == (7, 1)
    assert b"Starting up" in errors and b"key: None" in errors


def test_options_name_the_session_and_warnings_arrive(any_app):
    with wrapped(any_app.url, any_app.key, "--session", "zoë", "--customer", "ann", "--run", "r") as process:
        answers = [ask(process, call(id=n))["result"] for n in range(4)]
    assert [len(answer["content"]) for answer in answers] == [1, 1, 2, 1] and is_refusal(answers[3])
    wait_until(any_app.events)
    (trip,) = any_app.events()
    assert (trip["session_id"], trip["customer_id"], trip["run_id"]) == ("zoë", "ann", "r")


def test_long_and_unreadable_lines(app):
    with wrapped(app.url, app.key, "--session", "s") as process:
        assert ask(process, b"\nhello")["error"]["code"] == -32700
        assert "32 MiB" in ask(process, b"x" * (33 << 20))["error"]["message"]
        large = [call(arguments={"size": 9 << 20, "text": "y" * (1 << 20)}, id=n) for n in range(4)]
        answers = [ask(process, message)["result"] for message in large]
    assert [len(answer["content"][0]["text"]) > 9 << 20 for answer in answers] == [True, True, True, False]


def test_a_call_that_is_cancelled_during_its_check_never_runs(mock):
    go = threading.Event()
    mock.answer = lambda request: (go.wait(30), request.reply(b"{}"))
    with wrapped(mock.url, "rg_key") as process:
        tell(process, call())
        wait_until(lambda: mock.seen)
        tell(process, {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}})
        assert ask(process, PING)["id"] == "ping"
        go.set()
        assert ask(process, call(id=2))["id"] == 2
        assert process.communicate()[0] == b""


def test_a_stop_stands_while_runguard_is_away_and_ends_with_a_resume(app, mock):
    def relay(request):
        answer = app.http.post("/api/hooks/mcp", content=request.body)
        request.reply(answer.content, status=answer.status_code)

    with wrapped(mock.url, app.key) as process:
        for action in ("stop", "resume"):
            app.admin.post(f"/api/apps/{app.app_id}/{action}").raise_for_status()
            for answer in (relay, lambda request: request.reply(b"", status=502)):
                mock.answer = answer
                assert is_refusal(ask(process, call())["result"]) == (action == "stop")


def test_a_halt_that_would_have_ended_by_itself_does_not_stand(mock):
    halt = b'{"refusal": "Halted.", "halt": true, "halt_seconds": 0}'
    mock.answer = lambda request: request.reply(halt, status=200 if len(mock.seen) == 1 else 502)
    with wrapped(mock.url, "rg_key") as process:
        assert [is_refusal(ask(process, call())["result"]) for _ in range(2)] == [True, False]


def test_a_wrong_key_does_not_fail_open(app):
    with wrapped(app.url, "rg_wrong") as process:
        assert "unknown or revoked" in ask(process, call())["error"]["message"]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9), (None, 143)])
def test_no_server_is_left_behind(number, code):
    if number == signal.SIGKILL and sys.platform != "linux":
        pytest.skip("only Linux tells a process of its parent's death")
    deaf = """import time; print('{"jsonrpc": "2.0"}', flush=True); time.sleep(120)"""
    with wrapped(DEAD_URL, "rg_key", script=deaf) as process:
        process.stdout.readline()
        (child,) = psutil.Process(process.pid).children()
        process.send_signal(number) if number else process.stdin.close()
        assert process.wait(60) == code

    def has_ended():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_ended)


@pytest.mark.parametrize(
    ("settings", "code", "words"),
    [
        ({}, 2, "RUNGUARD_KEY"),
        ({"key": "k", "url": "nope"}, 2, "RUNGUARD_URL"),
        ({"key": "k"}, 127, "Cannot start"),
    ],
)
def test_mistakes_are_named(tmp_path, settings, code, words):
    done = run_cli("mcp", "--", tmp_path / "missing", **{"url": DEAD_URL} | settings)
    assert (done.returncode, done.stdout, words in done.stderr) == (code, "", True)

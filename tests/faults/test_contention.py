"""Contention and overload are not store failures, so they never let an action through unchecked."""

import contextlib
import json
import select
import signal
import time
from collections import Counter

import pytest

from tests.faults.support import (
    another_app,
    at_once,
    calls_made,
    connect,
    is_checked,
    metric,
    read_answer,
    request_head,
)
from tests.support.outages import locked
from tests.support.servers import ProcessServer


def test_servers_that_race_for_one_session_admit_exactly_its_room_and_remember_it(stores):
    with (
        ProcessServer(**stores) as first,
        ProcessServer(**stores) as second,
    ):
        app = another_app(first, budget={"max_calls": 50})
        doors = [app, second.same_app(app)]

        def ask(n):
            while (answer := doors[n % 2].guard(tool_name=f"tool_{n}")).status_code == 503:
                assert answer.json()["code"] == "busy"
            return "allowed" if is_checked(answer) else answer.json()["reason"]

        assert Counter(at_once(ask, range(200), 64)) == {"allowed": 50, "budget": 150}
        first.stop(signal.SIGKILL)
        assert calls_made(doors[1]) == 50
        assert len(doors[1].events()) == 1


@contextlib.contextmanager
def suspended(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@pytest.fixture(params=["sqlite", "redis+postgres"])
def holdable_store(request, tmp_path):
    """A server's settings, and a context manager inside which its state store completes no write."""
    if request.param == "sqlite":
        return {"data_dir": tmp_path}, lambda: locked(tmp_path / "state.sqlite3")
    redis = request.getfixturevalue("redis")
    return request.getfixturevalue("settings"), lambda: suspended(redis.process)


def send_call(connection, app, session_id):
    body = json.dumps({"session_id": session_id, "tool_name": "search"}).encode()
    connection.sendall(request_head(app, f"Content-Length: {len(body)}") + body)


def assert_waiting_for_the_store(callers, probe):
    """The server has answered requests that were sent after the callers', and none of theirs."""
    for _ in range(3):
        probe.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert read_answer(probe)[0] == 200
    assert select.select(callers, [], [], 0)[0] == []


def test_a_server_that_keeps_stalling_does_not_blame_its_store(holdable_store):
    settings, store_held = holdable_store
    deadline = 2  # long enough for a busy machine to do all that lies between the stalls
    timeout = deadline if "redis_url" in settings else deadline / 4  # SQL gets four times that
    with (
        ProcessServer(store_timeout_seconds=timeout, **settings) as server,
        contextlib.ExitStack() as stack,
    ):
        app = another_app(server)
        assert is_checked(app.guard("first", tool_name="search"))  # the server now knows the key
        probe, *callers = (stack.enter_context(connect(server)) for _ in range(9))
        with store_held():
            for n, caller in enumerate(callers):
                send_call(caller, app, f"s{n}")
            assert_waiting_for_the_store(callers, probe)
            for _ in range(2):  # a reply just before the first stall could excuse that one
                with suspended(server.process):
                    time.sleep(1.1 * deadline)  # the stall itself
                assert_waiting_for_the_store(callers, probe)
        for status, answer in map(read_answer, callers):
            assert status == 200 and not answer.get("degraded")
        assert metric(server, "runguard_degraded_total") == 0

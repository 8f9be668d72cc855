"""Contention and overload are not store failures, so they never let an action through unchecked."""

import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.faults.support import another_app, at_once, calls_made, is_checked, metric
from tests.support.servers import ProcessServer


def test_servers_that_race_for_one_session_admit_exactly_its_room_and_remember_it(stores):
    with ProcessServer(**stores) as first, ProcessServer(**stores) as second:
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


def test_a_server_that_keeps_stalling_does_not_blame_its_store(stores):
    with ProcessServer(**stores) as server, ThreadPoolExecutor(1) as pool:
        app, process = another_app(server), psutil.Process(server.process.pid)
        answers = pool.submit(at_once, lambda n: app.guard(n % 20, tool_name=f"tool_{n}"), range(400))
        for _ in range(8):
            time.sleep(0.02)
            process.suspend()
            time.sleep(0.3)  # longer than the store's deadline
            process.resume()
        assert all(map(is_checked, answers.result()))
        assert metric(server, "runguard_degraded_total") == 0

"""Without Redis the failure policy answers, and service resumes by itself."""

import contextlib
import sqlite3
import uuid

import pytest

from tests.faults.support import (
    LossyRelay,
    another_app,
    at_once,
    calls_made,
    error_of,
    is_checked,
    is_degraded,
    log_lines,
    metric,
    readiness,
)
from tests.support.backends import wait_until
from tests.support.customers import spend_by_customer
from tests.support.servers import IMPATIENT, ProcessServer, ThreadServer

CALL = {"tool_name": "search", "tool_args": "refund policy"}


@contextlib.contextmanager
def stopped(redis):
    redis.kill()
    yield "cannot be used"
    redis.start()


@contextlib.contextmanager
def frozen(redis):
    redis.freeze()
    yield "does not answer"
    redis.thaw()


@contextlib.contextmanager
def full(redis):
    redis.run("CONFIG", "SET", "maxmemory", 1)
    yield "is full: raise its maxmemory"
    redis.run("CONFIG", "SET", "maxmemory", 0)


def check_outage(server, outage, name):
    lenient, strict = (another_app(server, on_store_failure=setting) for setting in ("allow", "deny"))
    for _ in range(2):
        assert is_checked(lenient.guard("looping", **CALL))

    with outage as complaint:
        # All on one session, so that they queue behind the first.
        assert all(at_once(lambda n: is_degraded(lenient.guard("busy", tool_name=f"tool_{n}")), range(64)))
        refusals = at_once(lambda n: strict.guard("busy", tool_name=f"tool_{n}"), range(32))
        assert {(*error_of(answer), answer.headers["retry-after"]) for answer in refusals} == {
            (503, "store_unavailable", "1")
        }
        assert readiness(server) == (200, "degraded", "down", "ok")
        assert metric(server, "runguard_degraded_total", policy="allow") == 64
        assert metric(server, "runguard_degraded_total", policy="deny") == 32

    wait_until(lambda: is_checked(strict.guard("probe")), what="service")
    assert lenient.guard("looping", **CALL).status_code == 409
    wait_until(lambda: readiness(server) == (200, "ok", "ok", "ok") and log_lines(server, "works again"))
    failure, recovery = (line["message"] for line in log_lines(server, name))
    assert complaint in failure
    assert recovery.endswith("works again.")


@pytest.mark.parametrize("fault", [stopped, frozen, full])
def test_the_policy_answers_until_redis_is_back(redis, tmp_path, fault):
    patience = IMPATIENT if fault is frozen else {}
    with ProcessServer(data_dir=tmp_path, redis_url=redis.url, **patience) as server:
        check_outage(server, fault(redis), f"Redis at 127.0.0.1:{redis.port}")


def test_the_policy_answers_while_the_state_file_is_locked(tmp_path):
    @contextlib.contextmanager
    def locked():
        with contextlib.closing(sqlite3.connect(tmp_path / "state.sqlite3", timeout=60)) as other_program:
            other_program.execute("BEGIN EXCLUSIVE")
            yield "does not answer"

    with ProcessServer(data_dir=tmp_path, store_timeout_seconds=0.5) as server:
        check_outage(server, locked(), "state.sqlite3")


def test_a_connection_closed_between_requests_costs_no_answer(redis, tmp_path):
    with ThreadServer(data_dir=tmp_path, redis_url=redis.url) as server:
        app = server.new_app()
        assert is_checked(app.guard(**CALL))
        redis.run("CLIENT", "KILL", "TYPE", "normal")
        assert readiness(server)[0] == 200  # by now the server has seen it close
        assert is_checked(app.guard(**CALL))
        assert app.guard(**CALL).status_code == 409


@pytest.mark.parametrize("hang_up", [True, False], ids=["connection lost", "silence"])
class TestALostReply:
    @pytest.fixture
    def lossy(self, redis, tmp_path, monkeypatch, hang_up):
        monkeypatch.setattr("runguard.state.lane._TIMEOUTS_UNTIL_GIVEN_UP", 1.2)
        with (
            LossyRelay(redis.port) as relay,
            ThreadServer(
                data_dir=tmp_path, redis_url=f"redis://127.0.0.1:{relay.port}", **IMPATIENT
            ) as server,
        ):
            app = server.new_app(on_store_failure="deny", budget={"app_daily_usd": 5})
            assert is_checked(app.guard("loads the scripts", tool_name="first"))

            @contextlib.contextmanager
            def losing_the_reply():
                relay.lose_reply_to(CALL["tool_args"].encode(), hang_up)  # only the commit has it
                yield
                wait_until(lambda: readiness(server)[1] == "ok" and is_checked(app.guard("probe")))

            yield losing_the_reply, app

    def test_is_never_sent_again(self, lossy):
        losing_the_reply, app = lossy
        with losing_the_reply():
            assert error_of(app.guard(**CALL)) == (503, "store_unavailable")
        assert calls_made(app) == 1
        assert [app.guard(**CALL).status_code for _ in range(2)] == [200, 409]

    def test_counts_once_when_the_caller_retries_with_its_key(self, lossy):
        losing_the_reply, app = lossy
        body = {"session_id": "s", "usage": {"cost_usd": 3}, **CALL}
        headers = {"Idempotency-Key": uuid.uuid4().hex}
        with losing_the_reply():
            assert app.http.post("/api/guard", json=body, headers=headers).status_code == 503
        second, third = (app.http.post("/api/guard", json=body, headers=headers) for _ in range(2))
        assert is_checked(second)
        assert second.json() == third.json()
        assert calls_made(app) == 1
        assert [app.guard(n, tool_name="pay", reserve_usd=2).status_code for n in "ab"] == [200, 409]

    def test_a_hold_that_is_granted_on_a_retry_is_held(self, lossy):
        losing_the_reply, app = lossy
        body, headers = {"session_id": "s", "reserve_usd": 3, **CALL}, {"Idempotency-Key": "once"}
        with losing_the_reply():
            assert app.http.post("/api/guard", json=body, headers=headers).status_code == 503
        assert app.http.post("/api/guard", json=body, headers=headers).json()["hold_id"]
        assert [app.guard(n, tool_name="pay", reserve_usd=2).status_code for n in "ab"] == [200, 409]

    def test_counts_once_when_the_database_decides_it_again(self, lossy):
        losing_the_reply, app = lossy
        app.set_policy(on_store_failure="local", budget={"app_daily_usd": 5})
        with losing_the_reply():
            answer = app.guard(**CALL, usage={"cost_usd": 3}, call_count=501).json()
        assert (answer["local"], answer["reason"]) == (True, "budget")
        assert [event["id"] for event in app.events()] == [answer["event_id"]]
        assert spend_by_customer(app) == {None: 3}
        assert [app.guard(n, tool_name="pay", reserve_usd=2).status_code for n in "ab"] == [200, 409]

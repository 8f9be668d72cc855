"""Questions, answers, and every way of getting no answer."""

import asyncio
import json
import logging
import pickle
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from runguard.client import ConfigurationError, RunGuard, Tripped, Unavailable
from tests.support.servers import DEAD_URL


def error(status, code):
    return status, json.dumps({"allowed": False, "code": code, "detail": "Details."}).encode()


@pytest.fixture
def clock():
    return [1000.0]


def warnings(caplog):
    return [
        r.getMessage() for r in caplog.records if r.name == "runguard.client" and r.levelno >= logging.WARNING
    ]


def test_importing_the_client_loads_none_of_the_server():
    code = "import runguard.client, sys; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert {name.split(".")[1] for name in loaded if name.startswith("runguard.")} == {"client"}
    heavy = {"starlette", "redis", "sqlalchemy", "pydantic", "msgspec", "uvicorn", "langchain", "agents"}
    assert not heavy & set(loaded)


def test_a_trip_raises_with_the_decision(guard):
    run = guard.run("s")
    assert run.check("search", {"q": "refund"}).checks["spiral"] == "passed"
    run.check("search", {"q": "refund"})
    with pytest.raises(Tripped, match="Do not retry") as raised:
        run.check("search", {"q": "refund"})
    decision = raised.value.decision
    assert (decision.allowed, decision.reason, decision.halt) == (False, "spiral", False)
    assert decision.event_id and decision.evidence
    assert pickle.loads(pickle.dumps(raised.value)).decision == decision
    assert guard.run("s").check("search", {"q": "refund"}).allowed


async def test_async_reports_holds_and_halts(guard):
    run = guard.run()
    hold = await run.acheck(reserve_usd=Decimal("2.5"))
    settled = await run.areport(usage={"cost_usd": 8.1, "hold_id": hold.hold_id})
    assert Decimal(settled.budget["remaining_usd"]) == Decimal("1.9")
    assert settled.warnings[0].check == "budget"
    assert run.pop_warnings() == [settled.warnings[0].message] and run.pop_warnings() == []
    with pytest.raises(Tripped) as raised:
        await run.areport(usage={"cost_usd": "2"})
    assert raised.value.decision.halt
    with pytest.raises(Tripped, match="halted"):
        await run.acheck()


def test_one_client_serves_threads_and_successive_event_loops_and_counts_exactly(app):
    app.set_policy(budget={"max_calls": 30}, spiral={"mode": "off"})
    run = RunGuard(app.url, app.key, deadline=60, fail_open=False).run()

    def attempt(number):
        try:
            return (
                asyncio.run(run.acheck("read", number)) if number % 2 else run.check("read", number)
            ).allowed
        except Tripped:
            return False

    with ThreadPoolExecutor(16) as pool:
        assert sum(pool.map(attempt, range(60))) == 30


def test_a_forked_worker_and_its_parent_both_stay_guarded_and_exit_quietly(app):
    code = f"""
import os, sys, warnings
from runguard.client import RunGuard
warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
run = RunGuard({app.url!r}, {app.key!r}, deadline=60, fail_open=False).run()
run.check("a")
if (child := os.fork()) == 0:
    print(run.check("b").allowed)
    sys.exit()
os.waitpid(child, 0)
print(run.check("c").allowed)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("True\nTrue\n", "")


def test_retries_share_a_key_and_count_once(guard, relay, app):
    relay.faults += ["lose the answer", error(503, "busy")]
    run = guard.run("s")
    assert Decimal(run.report(usage={"cost_usd": 1}).budget["spent_usd"]) == 1
    assert len(relay.keys) == 3 and len(set(relay.keys)) == 1
    assert Decimal(run.report(usage={"cost_usd": 1}).budget["spent_usd"]) == 2


@pytest.mark.parametrize("fault", ["stall", "drip"])
@pytest.mark.parametrize("is_async", [False, True])
def test_the_deadline_ends_a_request_that_would_never_end(relay, app, caplog, fault, is_async):
    relay.faults += [(502, b""), fault]
    run = RunGuard(relay.url, app.key, deadline=0.3).run()
    decision = asyncio.run(run.acheck("search")) if is_async else run.check("search")
    assert decision.allowed and decision.degraded
    assert "no answer within 0.3 s" in warnings(caplog)[0]


def test_the_deadline_covers_the_name_lookup(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: released.wait() and [])
    try:
        guard = RunGuard(DEAD_URL.replace("127.0.0.1", "localhost"), "key", deadline=0.1)
        assert "no answer within" in guard.run().check().message
    finally:
        released.set()


def test_a_proxy_is_used_except_for_loopback(relay, app, monkeypatch):
    monkeypatch.setenv("http_proxy", relay.url)
    monkeypatch.setenv("no_proxy", "")
    relay.faults.append((200, b'{"allowed": true, "decision_id": "proxied", "added_later": 1}'))
    assert RunGuard(app.url, app.key, deadline=60).run().check().decision_id != "proxied"
    assert RunGuard("http://runguard.invalid", "key", deadline=60).run().check().decision_id == "proxied"


@pytest.mark.parametrize("fault", [(500, b"<html>"), error(429, "rate_limited"), error(503, "busy")])
def test_server_trouble_fails_open_or_closed(relay, app, guard, fault):
    relay.faults += [fault] * 6
    assert RunGuard(relay.url, app.key, deadline=60).run().check("search").degraded
    with pytest.raises(Unavailable, match=f"status {fault[0]}"):
        guard.run().check("search")


def test_a_degraded_answer_is_an_outage_too(relay, app, guard, caplog):
    relay.faults += [(200, b'{"allowed": true, "degraded": true}')] * 2
    assert RunGuard(relay.url, app.key, deadline=60).run().check("search").degraded
    assert "store is down" in warnings(caplog)[0]
    with pytest.raises(Unavailable):
        guard.run().check("search")


def test_a_policy_that_fails_closed_outranks_the_client(relay, app):
    relay.faults.append(error(503, "store_unavailable"))
    with pytest.raises(Unavailable):
        RunGuard(relay.url, app.key, deadline=60).run().check("search")


def test_an_outage_is_logged_once_a_minute_without_the_key(caplog, clock):
    caplog.set_level(logging.DEBUG)
    run = RunGuard(DEAD_URL, "rg_secret", clock=lambda: clock[0]).run()
    assert all(run.check("search").degraded for _ in range(50))
    assert len(warnings(caplog)) == 1 and "UNGUARDED" in warnings(caplog)[0]
    clock[0] += 61
    run.check("search")
    assert len(warnings(caplog)) == 2 and "51" in warnings(caplog)[1]
    assert "rg_secret" not in caplog.text


def test_a_failing_server_is_left_alone_for_a_while_and_then_guards_again(relay, app, caplog, clock):
    relay.faults += [(502, b"")] * 9
    run = RunGuard(relay.url, app.key, deadline=60, clock=lambda: clock[0]).run()
    assert all(run.check().degraded for _ in range(20))
    assert len(relay.bodies) == 9
    clock[0] += 5
    assert not run.check().degraded
    assert warnings(caplog)[-1] == "RunGuard answers again. 20 requests went unchecked."


def test_wiring_mistakes_are_loud_even_when_failing_open(app):
    def check(key=app.key, session_id="s", url=app.url, **settings):
        RunGuard(url, key, deadline=60, **settings).run(session_id).check("search")

    for mistake, named in [
        ({"key": "rg_wrong"}, "401"),
        ({"key": app.admin_key}, "admin key"),
        ({"session_id": "{{session}}"}, "session_id"),
        ({"session_id": ""}, "session_id"),
        ({"guard_types": ["spirl"]}, "spirl"),
        ({"overrides": {"spiral": {"window": -1}}}, "overrides.spiral.window"),
        ({"url": f"{app.url}/elsewhere"}, "url:"),
    ]:
        with pytest.raises(ConfigurationError, match=named):
            check(**mistake)
    for pasted in ("/api/guard/", "/v1"):
        check(url=app.url + pasted, key=f"{app.key}\n", fail_open=False)


@pytest.mark.parametrize("fault", [(200, b"<html>"), (200, b"[]"), (200, b"{}"), (307, b""), (403, b"No")])
def test_an_answer_from_something_else_is_no_permission(relay, app, fault):
    relay.faults.append(fault)
    with pytest.raises(ConfigurationError, match="not with a decision"):
        RunGuard(relay.url, app.key, deadline=60).run().check("search")


@pytest.mark.parametrize(
    "wrong",
    [
        {"key": None},
        {"key": "a\nb"},
        {"url": "localhost:8000"},
        {"url": "http://user:secret@localhost"},
        {"url": "http://localhost:port"},
        {"deadline": 0},
        {"deadline": float("nan")},
    ],
)
def test_wrong_settings_are_named_at_once(monkeypatch, wrong):
    monkeypatch.delenv("RUNGUARD_KEY", raising=False)
    with pytest.raises(ConfigurationError, match=f"^{next(iter(wrong))}: ") as raised:
        RunGuard(**{"url": DEAD_URL, "key": "k"} | wrong)
    assert "secret" not in str(raised.value)


def test_an_ignored_override_is_logged_once_and_kept_from_the_model(app, caplog):
    run = RunGuard(app.url, app.key, deadline=60, overrides={"budget": {"max_usd": 99}}).run()
    run.check(), run.check()
    assert len(warnings(caplog)) == 1 and "budget.max_usd" in warnings(caplog)[0]
    assert run.pop_warnings() == []


def test_the_largest_batch_and_a_huge_conversation_fit_in_a_request(guard, app):
    big = "\x00😀" * 40_000
    decision = guard.run().check(
        tool_calls=[{"tool_name": "write", "tool_args": {"n": n, "text": big}} for n in range(128)],
        results=[{"output": big, "error": big, "http_error": big}] * 20,
        context={"messages": [{"role": "user", "content": "word " * 2_000_000}], "automatic": True},
    )
    assert (decision.checks["spiral"], decision.checks["context"]) == ("passed", "warned")


def test_an_image_in_a_conversation_is_not_counted_as_text(guard):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 3_000_000}}
    assert guard.run().report(context={"messages": [{"content": [image]}]}).checks["context"] == "passed"


def test_the_docs_examples_run(snippets, capsys):
    first, by_hand = snippets("python.md")
    exec(first + by_hand, {})
    assert capsys.readouterr().out.startswith("spiral ")

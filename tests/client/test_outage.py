"""While the server is away, refusals stand and usage waits."""

import asyncio
import contextlib
import json
import subprocess
import sys
import time
from decimal import Decimal
from types import SimpleNamespace

import pytest

from runguard.client import RunGuard, Tripped, Unavailable, _backlog, _refusals
from tests.support.backends import wait_until
from tests.support.servers import DEAD_URL

BAD_GATEWAY = (502, b"")
FAULTS = {
    "502": BAD_GATEWAY,
    "429": (429, b'{"code": "rate_limited", "detail": "Slow down."}'),
    "unchecked": (200, b'{"allowed": true, "degraded": true}'),
}
DOLLAR = {"cost_usd": 1}


@pytest.fixture
def guard(relay, app):
    """Its clock stands still, so a rest never ends by itself."""
    return RunGuard(relay.url, app.key, deadline=60, clock=lambda: 0)


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr("runguard.client._request._RETRY_PAUSES", (0, 0))


@contextlib.contextmanager
def away(relay, fault=BAD_GATEWAY):
    relay.faults += [fault] * 10_000
    yield
    relay.faults.clear()


def refusal(run, **fields):
    try:
        run.check(**fields)
    except Tripped as trip:
        return trip.decision.reason


def spent(app, session_id="s"):
    return Decimal(app.guard(session_id, call_count=0).json()["budget"]["spent_usd"])


def operate(app, path, **body):
    app.admin.post(f"/api/{path}?app_id={app.app_id}", json=body).raise_for_status()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_halt_stands_for_its_run_alone_until_a_resume(guard, relay, app, fault):
    for _ in range(5):
        refusal(guard.run("s", "r"), tool_name="search", tool_args="refund")
    assert guard.run("s", "r").report(usage=DOLLAR).allowed  # which says nothing of the halt
    with away(relay, FAULTS[fault]):
        assert [refusal(guard.run("s", "next")) for _ in range(4)] == [None] * 4
        with pytest.raises(Tripped) as raised:
            RunGuard(relay.url, app.key, deadline=60, fail_open=False).run("s", "r").tool(pytest.fail)(
                "It ran."
            )
        decision = raised.value.decision
        assert decision.halt and decision.degraded and decision.event_id and decision.user_message
        assert refusal(guard.run("s", "r")) == "spiral"
    operate(app, "sessions/s/resume")
    assert not guard.run("s", "r").check().degraded
    with away(relay):
        assert refusal(guard.run("s", "r")) is None


@pytest.mark.parametrize(
    ("limit", "refused", "hours"),
    [("max_usd", 1, 2), ("customer_daily_usd", 2, 24), ("app_daily_usd", 3, 24), ("key_hourly_usd", 3, 1)],
)
def test_a_spent_budget_stands_for_all_that_it_covers(guard, relay, app, monkeypatch, limit, refused, hours):
    app.set_policy(budget={limit: 1})
    first = guard.run("s", customer_id="ann")
    with pytest.raises(Tripped):
        first.report(usage=DOLLAR)
    assert refusal(first) == "budget"
    runs = [guard.run(session, customer_id=who) for session, who in [("s", "ann"), ("t", "ann"), ("u", "bo")]]
    with away(relay):
        assert list(map(refusal, runs)) == ["budget"] * refused + [None] * (3 - refused)
        monkeypatch.setattr(_refusals, "time", SimpleNamespace(time=lambda: time.time() + hours * 3600))
        assert list(map(refusal, runs)) == [None] * 3


@pytest.mark.parametrize(("target", "other"), [("sessions/s", None), ("apps/shop", "stopped")])
def test_a_stop_stands_until_a_resume_and_its_usage_still_counts(guard, relay, app, target, other):
    operate(app, f"{target}/stop")
    assert refusal(guard.run("s")) == "stopped"
    with away(relay):
        assert (refusal(guard.run("s")), refusal(guard.run("other"))) == ("stopped", other)
        with pytest.raises(Tripped):
            guard.run("s").report(usage=DOLLAR)
    assert guard.flush()
    operate(app, f"{target}/resume")
    assert guard.run("s").check().budget["spent_usd"] == "1"
    with away(relay):
        assert (refusal(guard.run("s")), refusal(guard.run("other"))) == (None, None)


def test_the_oldest_refusal_makes_room(guard, relay, monkeypatch):
    monkeypatch.setattr(_refusals, "_MOST_KEPT", 2)
    runs = [guard.run("s") for _ in range(3)]
    assert [refusal(run, call_count=10**6) for run in runs] == ["budget"] * 3
    with away(relay):
        assert list(map(refusal, runs)) == [None, "budget", "budget"]


@pytest.mark.parametrize("fault", FAULTS)
def test_usage_arrives_by_itself_without_its_calls(guard, relay, app, fault):
    app.set_policy(budget={"max_usd": 50})
    run = guard.run("s", "r", "ann")
    run.report(usage=DOLLAR)
    with away(relay, FAULTS[fault]):
        for _ in range(20):
            assert run.check("search", "refund", usage=DOLLAR, flow="support").degraded
        relay.bodies.clear()
    wait_until(lambda: spent(app) == 21)
    owner = {"session_id": "s", "run_id": "r", "customer_id": "ann", "flow": "support", "usage": None}
    assert all(body | {"usage": None} == owner for body in relay.bodies)
    assert guard.flush() and spent(app) == 21


@pytest.mark.parametrize("minutes", [0, 100], ids=["soon", "after its receipt has gone"])
def test_usage_that_did_arrive_counts_once(guard, relay, app, server, caplog, minutes):
    relay.faults.append("lose the answer")
    with away(relay):
        assert guard.run("s").check("search", usage=DOLLAR).unreachable
        assert spent(app) == 1 and not guard.flush()
        server.clock.advance(minutes * 60)
    assert guard.flush() and spent(app) == 1
    assert "lost" not in caplog.text


async def test_usage_outlasts_a_client_that_fails_closed_and_a_cancelled_caller(relay, app):
    guard = RunGuard(relay.url, app.key, deadline=60, fail_open=False)
    with away(relay), pytest.raises(Unavailable):
        await guard.run("s").areport(usage=DOLLAR)
    assert await guard.aflush()
    relay.faults.append("stall")
    reporting = asyncio.create_task(guard.run("s").areport(usage=DOLLAR))
    await asyncio.to_thread(wait_until, lambda: not relay.faults)
    reporting.cancel()
    await asyncio.wait([reporting])
    assert await guard.aflush() and spent(app) == 2


def test_past_the_bound_reports_are_folded_and_only_then_dropped(guard, relay, app, monkeypatch, caplog):
    monkeypatch.setattr(_backlog, "_MOST_REPORTS", 1)
    monkeypatch.setattr(_backlog, "_MOST_POOLS", 2)
    # Together these would be priced as one long prompt, at twice the rate.
    usages = [
        {"model": "gemini-2.5-pro", "input_tokens": 90_000 + n * n, "output_tokens": n} for n in range(7)
    ]
    usages += [{"cost_usd": cost} for cost in ("0.1", Decimal("0.25"), 1, 0.15, 0.1, 0.1, 0.2)]
    with away(relay):
        for usage in usages:
            guard.run("s", "r").report(usage=usage)
            app.guard("direct", usage=json.loads(json.dumps(usage, default=str)))
        guard.run("unlucky").report(usage=DOLLAR)
    assert guard.flush() and spent(app) == spent(app, "direct") > Decimal("1.5")
    assert "is lost" in caplog.text and '"unlucky"' in caplog.text


def test_a_report_that_is_rejected_is_logged_and_holds_up_no_other(guard, relay, app, caplog):
    with away(relay):
        guard.run("s").report(usage={"cost_usd": "much"})
        guard.run("s").report(usage=DOLLAR)
    assert guard.flush() and spent(app) == 1
    assert "is lost" in caplog.text and "much" in caplog.text


def test_at_exit_usage_gets_a_last_try_and_a_loss_is_logged(relay, app):
    relay.faults += [BAD_GATEWAY] * 3
    code = f"""
from runguard.client import RunGuard
for url in {DEAD_URL!r}, {relay.url.replace("127.0.0.1", "localhost")!r}:
    RunGuard(url, {app.key!r}, deadline=60).run("s").report(usage={DOLLAR})
from runguard.client._background import _by_process
[background._http.connector.clear_dns_cache() for background in _by_process.values()]
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert (done.returncode, spent(app)) == (0, 1)
    assert done.stderr.count("are lost: 1.") == 1 and "Traceback" not in done.stderr

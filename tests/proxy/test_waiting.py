"""A request holds its worst case, and waits while only other requests' holds stand in its way."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from uuid import uuid4

import pytest

from tests.proxy.agents import ask, user
from tests.proxy.leaving import connected
from tests.proxy.test_money import FLAT, purse
from tests.support.backends import wait_until
from tests.support.servers import ThreadServer
from tests.support.state import spent_today
from tests.support.upstream import Say


def waiting(server):
    """No page shows who waits, and a test must not guess by the time that has passed."""
    lines = server.services.guard._lines._lines
    return server.run(_count(lines))


async def _count(lines):
    return sum(map(len, lines.values()))


@pytest.fixture
def gate(upstream):
    gate = threading.Event()

    async def in_silence(request):
        while not gate.is_set():
            await asyncio.sleep(0.005)
        return Say(input_tokens=0, output_tokens=int(request.headers.get("X-Tokens", 1)))

    upstream.script = in_silence
    yield gate
    gate.set()


@pytest.fixture
def pool(gate):
    with ThreadPoolExecutor(32) as pool:
        yield pool
        gate.set()


def job(app, number, tokens=1, session="s", limit=1000, headers=(), **more):
    headers = {"X-Tokens": str(tokens), **dict(headers)}
    return ask(app, "chat", [user(f"Job {number}")], session, headers, max_tokens=limit, **more)


@pytest.mark.parametrize(
    ("cap", "session"), [("max_usd", "s"), ("app_daily_usd", None), ("customer_daily_usd", None)]
)
def test_streams_that_reason_in_silence_pass_a_cap_by_at_most_one(
    any_server, upstream, gate, pool, cap, session
):
    app = any_server.new_app(openai_upstream=upstream.url, budget=FLAT | {cap: "4.5"})
    headers = {"X-Customer-ID": "ann"}
    answers = [
        pool.submit(job, app, n, 1000, session or f"s{n}", headers=headers, stream=True) for n in range(12)
    ]
    wait_until(lambda: (len(upstream.requests), waiting(any_server)) == (5, 7))
    gate.set()

    assert sorted(answer.result().status_code for answer in answers) == [200] * 5 + [429] * 7
    assert (len(upstream.requests), spent_today(any_server, app).usd) == (5, 5)


def test_apps_wait_in_one_line_for_the_accounts_money(server, upstream, gate, pool):
    account = uuid4().hex
    apps = [server.new_app(name, account, openai_upstream=upstream.url, budget=FLAT) for name in ("a", "b")]
    limit = {"budget": {"account_monthly_usd": "2.5"}}
    apps[0].admin.put("/api/account/policy", json=limit).raise_for_status()
    answers = [pool.submit(job, apps[n % 2], n, session=f"s{n}") for n in range(8)]
    wait_until(lambda: (len(upstream.requests), waiting(server)) == (3, 5))
    gate.set()
    assert [answer.result().status_code for answer in answers] == [200] * 8


def test_requests_that_turn_out_cheap_are_all_served_in_order_with_no_trip(
    server, proxied, upstream, gate, pool
):
    app, answers = proxied(budget=FLAT | {"max_usd": "0.5"}), []
    for number in range(6):
        answers.append(pool.submit(job, app, number))
        wait_until(lambda number=number: (len(upstream.requests), waiting(server)) == (1, number))
    gate.set()

    assert {answer.result().status_code for answer in answers} == {200}
    asked = [request.json["messages"][0]["content"] for request in upstream.requests]
    assert asked == [f"Job {number}" for number in range(6)]
    assert (purse(app), app.events()) == ((Decimal("0.006"), 0), [])


def test_a_line_holds_up_neither_another_session_nor_a_tool_call(server, proxied, upstream, pool):
    app = proxied(budget=FLAT | {"max_usd": "0.5"})
    for number in range(2):
        pool.submit(job, app, number)
    wait_until(lambda: waiting(server) == 1)

    pool.submit(job, app, 2, session="another")
    wait_until(lambda: len(upstream.requests) == 2)
    assert app.guard(tool_name="search").status_code == 200


def test_a_hold_that_another_server_releases_ends_the_wait(stores, upstream, gate, pool):
    settings = stores | {"openai_upstream": upstream.url}
    with ThreadServer(**settings) as first, ThreadServer(**settings) as second:
        app = first.new_app(budget=FLAT | {"app_daily_usd": "0.5"})
        pool.submit(job, app, 0)
        wait_until(lambda: upstream.requests)
        there = type(app)(second.url, app.app_id, app.key, app.admin_key)
        answer = pool.submit(job, there, 1, session="another")
        wait_until(lambda: waiting(second) == 1)
        gate.set()
        assert answer.result().status_code == 200
        there.close()


def test_a_request_whose_client_leaves_the_line_is_never_forwarded(server, proxied, upstream, gate, pool):
    app = proxied(budget=FLAT | {"max_usd": "0.5"})
    first = pool.submit(job, app, 0)
    wait_until(lambda: upstream.requests)
    with connected(app, "chat", max_tokens=1000):
        wait_until(lambda: waiting(server) == 1)
    wait_until(lambda: waiting(server) == 0)
    gate.set()

    assert (first.result().status_code, job(app, 2).status_code) == (200, 200)
    assert (len(upstream.requests), purse(app)) == (2, (Decimal("0.002"), 0))


def test_a_stop_ends_the_wait(server, proxied, upstream, pool):
    app = proxied(budget=FLAT | {"max_usd": "0.5"})
    pool.submit(job, app, 0)
    wait_until(lambda: upstream.requests)
    answers = [pool.submit(job, app, number) for number in (1, 2)]
    wait_until(lambda: waiting(server) == 2)
    app.admin.post(f"/api/apps/{app.app_id}/stop").raise_for_status()

    assert [answer.result().json()["reason"] for answer in answers] == ["stopped", "stopped"]


def test_after_the_longest_wait_the_sdk_is_told_to_retry_and_set_up_suggests_a_limit(proxied, upstream, pool):
    app = proxied(budget=FLAT | {"max_usd": "0.5", "max_wait_seconds": 0.05}, proxy_on_trip="reply")
    pool.submit(job, app, 0)
    wait_until(lambda: upstream.requests)
    refused = job(app, 1)

    assert (refused.status_code, refused.headers["x-should-retry"]) == (429, "true")
    assert "$1.00 is only held" in refused.json()["error"]["message"]
    findings = app.admin.get(f"/api/apps/{app.app_id}/setup").json()["findings"]
    assert "`max_tokens`" in {found["code"]: found["detail"] for found in findings}["long_waits"]


def test_history_that_the_provider_keeps_is_held_too(proxied, upstream, pool):
    app = proxied(budget={"prices": {"gpt-4o": {"input_mtok": 10, "output_mtok": 0}}})
    upstream.script, held_back = lambda request: Say(input_tokens=200_000), upstream.script
    first = ask(app, "responses", previous_response_id="resp_0").json()["id"]
    upstream.script = held_back
    pool.submit(ask, app, "responses", previous_response_id=first)
    wait_until(lambda: len(upstream.requests) == 2)
    assert 2 < purse(app)[1] < Decimal("2.1")


@pytest.mark.parametrize(
    ("tools", "usd"),
    [
        ([{"type": "web_search_20250305", "name": "web_search"}], "0.25"),
        ([{"type": "web_search_20250305", "name": "web_search", "max_uses": 40}], "1"),
        ([{"type": "function", "name": "read"}, {"type": "image_generation"}], "0.25"),
        ([{"functionDeclarations": []}, {"googleSearch": {}}], "0.25"),
        (
            [{"type": "function", "name": "web_search"}, {"name": "web_search"}, {"type": "bash_20250124"}],
            "0",
        ),
        ({"type": "web_search"}, "0"),
    ],
)
def test_a_request_with_hosted_tools_holds_an_allowance_for_them(proxied, upstream, pool, tools, usd):
    app = proxied(budget=FLAT)
    pool.submit(job, app, 0, tools=tools)
    wait_until(lambda: upstream.requests)
    assert purse(app) == (0, 1 + Decimal(usd))

"""Holds and charges."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import aiohttp
import genai_prices
import pytest
from aiohttp import web

from runguard.state.base import Applied
from tests.proxy.agents import FORMATS, Agent, ask, body, user
from tests.support.backends import wait_until
from tests.support.servers import DEAD_URL, ThreadServer
from tests.support.state import app_of, spent_today
from tests.support.upstream import ROUTES, Say

every_format = pytest.mark.parametrize("format", FORMATS)
FLAVOURS = {
    "chat": ("openai", "chat"),
    "responses": ("openai", "responses"),
    "messages": ("anthropic", "default"),
}
# A dollar for a thousand tokens out, and nothing for input.
FLAT = {"prices": {"gpt-4o": {"input_mtok": 0, "output_mtok": 1000}}}
EXTRAS = {
    "chat": {"completion_tokens_details": {"reasoning_tokens": 200}},
    "responses": {"output_tokens_details": {"reasoning_tokens": 200}},
    "messages": {
        "cache_creation_input_tokens": 3000,
        "cache_creation": {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000},
        "server_tool_use": {"web_search_requests": 2, "web_fetch_requests": 0},
    },
}


def purse(app, session="s"):
    budget = app.session(session)["checks"]["budget"]
    return Decimal(budget["spent_usd"]), Decimal(budget["held_usd"])


@every_format
@pytest.mark.parametrize("stream", [False, True])
def test_the_charge_is_genai_prices_for_the_reported_usage(app, upstream, format, stream):
    say = Say(input_tokens=12_345, output_tokens=678, cached_tokens=9_000, usage=EXTRAS[format], gzip=True)
    upstream.script = lambda request: say
    provider, flavour = FLAVOURS[format]
    reported = ask(app, format, session="sample").json()
    price = genai_prices.extract_usage(reported, provider_id=provider, api_flavor=flavour).calc_price()

    Agent(app, format, stream).run()

    assert purse(app) == (price.total_price, 0)


def test_the_model_that_answered_sets_the_price_unless_the_policy_has_one(proxied, upstream):
    app = proxied(budget={"prices": {"house": {"input_mtok": 0, "output_mtok": 3}}})
    cases = [
        ("deployment-7", "gpt-4o-mini", "0.6"),
        ("house", "gpt-4o-mini", "3"),
        ("gpt-4o-mini", "x", "0.6"),
    ]
    for asked, answered, dollars in cases:
        upstream.script = lambda _, model=answered: Say(model=model, input_tokens=0, output_tokens=10**6)
        ask(app, "chat", session=asked, model=asked)
        assert purse(app, asked) == (Decimal(dollars), 0)


@pytest.mark.parametrize("stream", [False, True])
def test_a_spent_budget_stops_the_very_next_request(proxied, upstream, stream):
    app = proxied(budget=FLAT | {"max_usd": "0.05"})
    answers = [ask(app, "chat", [user(f"Task {n}")], stream=stream) for n in range(4)]

    assert [answer.status_code for answer in answers] == [200, 200, 200, 429]
    assert "has spent $0.06 of its $0.05 budget" in answers[-1].json()["error"]["message"]
    assert answers[-1].headers["x-should-retry"] == "false"
    assert len(upstream.requests) == 3


@every_format
def test_a_huge_max_tokens_locks_nothing_out(proxied, upstream, format):
    gate = threading.Event()
    upstream.script = lambda request: Say(gate=gate)
    app = proxied()  # the twelve worst cases come to $15 or $23, over its $10
    limit = {"max_output_tokens" if format == "responses" else "max_tokens": 128_000}
    with ThreadPoolExecutor(12) as pool:
        answers = [pool.submit(ask, app, format, **limit) for _ in range(12)]
        wait_until(lambda: len(upstream.requests) >= 5)
        gate.set()
    assert {answer.result().status_code for answer in answers} == {200}
    assert purse(app)[1] == 0


def test_input_that_the_budget_cannot_cover_is_refused(proxied, upstream):
    refused = ask(proxied(budget={"max_usd": "0.01"}), "chat", [user("word " * 10_000)])
    assert "this step needs $0.0325" in refused.json()["error"]["message"]
    assert upstream.requests == []


@every_format
@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_request_costs_nothing(app, upstream, format, stream):
    upstream.script = lambda request: web.json_response({"error": {"message": "No."}}, status=400)
    assert ask(app, format, stream=stream).json() == {"error": {"message": "No."}}
    assert purse(app) == (0, 0)

    app.set_policy(openai_upstream=DEAD_URL, anthropic_upstream=DEAD_URL)
    assert ask(app, format, stream=stream).status_code == 502
    assert purse(app) == (0, 0)


@every_format
@pytest.mark.parametrize("who_leaves", ["client", "provider"])
def test_a_cut_stream_is_charged_an_estimate(proxied, upstream, format, who_leaves):
    gate = threading.Event()
    upstream.script = lambda request: Say(text="word " * 800, output_tokens=10**6, gate=gate, cut=True)
    prices = dict.fromkeys(["gpt-4o", "claude-sonnet-4-5"], FLAT["prices"]["gpt-4o"])
    app = proxied(budget={"prices": prices})
    asked = {"json": body(format, stream=True), "headers": {"X-Session-ID": "s"}}

    with app.http.stream("POST", ROUTES[format], **asked) as response:
        lines = response.iter_lines()
        assert any("word" in line for line in lines)
        if who_leaves == "provider":
            gate.set()
            with pytest.raises(Exception, match="incomplete"):
                list(lines)

    wait_until(lambda: purse(app)[1] == 0)
    assert 1 <= purse(app)[0] < 10  # with any second of silence that a slow machine adds
    if who_leaves == "client":
        wait_until(lambda: upstream.requests[0].is_abandoned)


def test_the_apps_budget_covers_conversations_that_start_afresh(proxied, server):
    app = proxied(budget=FLAT | {"max_usd": "0.01", "max_tokens": 1, "app_monthly_usd": "0.05"})
    answers = [ask(app, "chat", session=None) for _ in range(4)]

    assert [answer.status_code for answer in answers] == [200, 200, 200, 429]
    assert "This month this app has spent $0.06" in answers[-1].text
    assert app.guard(tool_name="search").status_code == 409
    assert spent_today(server, app).held_usd == 0


def test_a_hundred_sessions_on_two_servers_stay_within_the_daily_cap(stores, upstream):
    gate = threading.Event()
    upstream.script = lambda request: Say(gate=gate)
    settings = stores | {"openai_upstream": upstream.url}

    async def crowd(urls, key):
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:

            async def start(number):
                headers = {"X-RunGuard-Key": key, "X-Session-ID": f"s{number}"}
                asked = body("chat", stream=True, max_tokens=1000)
                while (
                    response := await http.post(urls[number % 2], json=asked, headers=headers)
                ).status == 503:
                    response.close()
                return response

            responses = await asyncio.gather(*map(start, range(100)))
            held = spent_today(first, app).held_usd
            for response in responses:
                response.close()
            return [response.status for response in responses], held

    with ThreadServer(**settings) as first, ThreadServer(**settings) as second:
        app = first.new_app(
            budget=FLAT | {"app_daily_usd": 30, "max_wait_seconds": 0}, on_store_failure="deny"
        )
        statuses, held = asyncio.run(crowd([each.url + ROUTES["chat"] for each in (first, second)], app.key))

        assert (statuses.count(200), statuses.count(429), held) == (30, 70, 30)
        assert len(upstream.requests) == 30
        wait_until(lambda: spent_today(second, app).held_usd == 0)
        wait_until(lambda: all(request.is_abandoned for request in upstream.requests))
        assert 0 < spent_today(second, app).usd <= 30
        wait_until(lambda: all(purse(app, f"s{number}")[1] == 0 for number in range(100)))


def test_the_same_message_passes_once_the_budget_is_raised(proxied, upstream):
    app = proxied(budget={"max_usd": 0})
    assert len({ask(app, "chat").json()["event_id"] for _ in range(3)}) == 1
    app.set_policy(openai_upstream=upstream.url)
    assert ask(app, "chat").is_success


@pytest.mark.parametrize(
    ("usage", "dollars"),
    [
        ({"total_tokens": 1120}, "0.01045"),
        ({"prompt_tokens_details": {"audio_tokens": 5000}}, "0.00045"),
        ({"prompt_tokens": "many", "completion_tokens": None, "total_tokens": -1}, None),
    ],
    ids=["reasoning only in the total", "details that do not add up", "nonsense"],
)
def test_odd_usage_is_neither_free_nor_an_error(app, upstream, usage, dollars):
    upstream.script = lambda request: Say(usage=usage)
    assert ask(app, "chat").is_success
    spent, held = purse(app)
    assert spent == Decimal(dollars) if dollars else spent > 0
    assert held == 0


def test_a_client_that_leaves_during_the_charge_is_charged_once(any_server, upstream, monkeypatch):
    app = any_server.new_app(openai_upstream=upstream.url, budget=FLAT | {"app_daily_usd": 5})
    store, commits = any_server.services.state.usual, []
    commit, account_id = store.commit, app_of(any_server, app).account_id

    async def second_reply_never_comes(*arguments):
        result = await commit(*arguments)
        if isinstance(result, Applied) and arguments[0] == account_id:
            commits.append(result)
            if len(commits) == 2:
                await asyncio.Event().wait()
        return result

    monkeypatch.setattr(store, "commit", second_reply_never_comes)
    asked = {"json": body("chat", stream=True), "headers": {"X-Session-ID": "s"}}
    gate = threading.Event()
    upstream.script = lambda request: Say(gate=gate)
    with app.http.stream("POST", ROUTES["chat"], **asked):
        gate.set()
        wait_until(lambda: len(commits) == 2)

    wait_until(lambda: len(commits) >= 3)  # the charge again
    assert purse(app) == (Decimal("0.02"), 0)
    assert (spent_today(any_server, app).usd, spent_today(any_server, app).held_usd) == (Decimal("0.02"), 0)

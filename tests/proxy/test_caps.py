"""Caps hold: for streams, for answers that cannot be cut, and for clients and servers that go away."""

import contextlib
import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from tests.proxy.agents import FORMATS, MODELS, Agent, ask, body, user
from tests.proxy.test_collapse import LIMIT_REACHED, read_stream
from tests.proxy.test_money import purse
from tests.support.backends import wait_until
from tests.support.servers import ProcessServer
from tests.support.state import spent_today
from tests.support.upstream import ROUTES, Say

# A tenth of a cent for a token out, and nothing for input.
PRICES = {model: {"input_mtok": 0, "output_mtok": 1000} for model in MODELS.values()}
NO_LOOP_CHECK = {"spiral": {"mode": "off"}}  # the mock writes one word again and again
SDK_FORMATS = [format for format in FORMATS if format in LIMIT_REACHED]


def priced_app(server, upstream, **budget):
    urls = {"openai_upstream": upstream.url, "anthropic_upstream": upstream.url}
    return server.new_app(budget={"prices": PRICES} | budget, **urls, **NO_LOOP_CHECK)


@pytest.mark.parametrize("cap", ["max_usd", "app_daily_usd"])
@pytest.mark.parametrize("format", SDK_FORMATS)
def test_a_stream_ends_cleanly_when_the_money_is_gone(any_server, upstream, format, cap):
    app = priced_app(any_server, upstream, **{cap: 8})
    upstream.script = lambda request: Say("word", repeat=10**7)
    text, ending, _ = read_stream(Agent(app, format))

    assert ending == LIMIT_REACHED[format]
    assert "This answer was cut short." in text
    spent, held = purse(app)
    assert (spent, held) == (Decimal(text.count("word")) / 1000, 0)
    assert 8 <= spent <= Decimal("8.8")
    wait_until(lambda: upstream.requests[0].is_abandoned)
    assert [event["reason"] for event in app.events()] == ["budget"]
    assert sum(Decimal(entry.get("cost_usd", 0)) for entry in app.session()["timeline"]) == spent


@pytest.mark.parametrize("cap", ["max_usd", "app_daily_usd"])
def test_many_streams_pass_a_cap_by_at_most_a_tenth(any_server, upstream, cap):
    app = priced_app(any_server, upstream, **{"max_usd": 100, cap: 12})
    upstream.script = lambda request: Say("word", repeat=10**7)

    def words_received(number):
        session = "s" if cap == "max_usd" else f"s{number}"
        return ask(app, "chat", [user(f"Job {number}")], session=session, stream=True).text.count('"word"')

    with ThreadPoolExecutor(30) as pool:
        assert 11_000 < sum(pool.map(words_received, range(30))) <= 13_200


def test_the_reported_usage_corrects_the_instalments(any_server, upstream):
    app = priced_app(any_server, upstream, app_daily_usd=10)
    upstream.script = lambda request: Say("word", repeat=5000, output_tokens=2500)
    assert ask(app, "chat", stream=True).text.count('"word"') == 5000
    assert purse(app) == (Decimal("2.5"), 0)
    assert (spent_today(any_server, app).usd, spent_today(any_server, app).held_usd) == (Decimal("2.5"), 0)
    assert len(app.session()["timeline"]) == 2


@pytest.mark.parametrize("format", SDK_FORMATS)
def test_instalments_count_for_the_model_that_answers(proxied, upstream, format):
    app = proxied(**NO_LOOP_CHECK)
    upstream.script = lambda request: Say("word", repeat=5000, model="gpt-4o-2024-08-06")
    ask(app, format, model="gpt-4o", stream=True)
    rows = app.admin.get("/api/usage", params={"group_by": "model"}).json()["rows"]
    assert [(row["model"], row["cost_usd"]) for row in rows] == [("gpt-4o-2024-08-06", "0.00045")]


def test_shadow_mode_cuts_no_stream(server, upstream):
    app = priced_app(server, upstream, max_usd=1, mode="shadow")
    upstream.script = lambda request: Say("word", repeat=5000, output_tokens=5000)
    assert ask(app, "chat", stream=True).text.count('"word"') == 5000
    assert purse(app) == (5, 0)


def test_a_killed_servers_stream_is_charged_as_far_as_it_was_metered(stores, upstream):
    upstream.script = lambda request: Say("word" * 3000, gate=threading.Event())
    with ProcessServer(**stores, openai_upstream=upstream.url) as server:
        app = server.new_app(budget={"prices": PRICES}, **NO_LOOP_CHECK)
        with app.http.stream(
            "POST", ROUTES["chat"], json=body("chat", stream=True), headers={"X-Session-ID": "s"}
        ):
            wait_until(lambda: purse(app)[0])
            server.stop(signal.SIGKILL)
        server.start()
        assert purse(app)[0] == 3


def test_a_slow_stream_pays_as_time_passes(server, upstream):
    app = priced_app(server, upstream)
    upstream.script = lambda request: Say("word" * 100, gate=threading.Event())
    with app.http.stream(
        "POST", ROUTES["chat"], json=body("chat", stream=True), headers={"X-Session-ID": "s"}
    ):
        server.clock.advance(2)
        wait_until(lambda: purse(app)[0] >= Decimal("0.1"))
        assert sum(purse(app)) == Decimal("16.384")


def in_flight_together(app, upstream, count, **fields):
    """The statuses of requests that the provider answers, at their worst, once all have been decided."""
    gate = threading.Event()

    def at_worst(request):
        limit = request.json.get("max_tokens") or request.json.get("max_completion_tokens")
        return Say(gate=gate, output_tokens=limit)

    upstream.script = at_worst
    with ThreadPoolExecutor(count) as pool:
        answers = [pool.submit(ask, app, "chat", [user(f"Job {n}")], **fields) for n in range(count)]
        wait_until(lambda: len(upstream.requests) + sum(answer.done() for answer in answers) == count)
        gate.set()
    refused = [answer.result() for answer in answers if not answer.result().is_success]
    assert all(answer.json()["retryable"] for answer in refused)
    return count - len(refused)


@pytest.mark.parametrize(("limit", "admitted"), [(30_000, 4), (50_000, 2), (10**6, 1)])
def test_only_one_request_in_flight_could_pass_the_cap(any_server, upstream, limit, admitted):
    app = priced_app(any_server, upstream, max_usd=100, max_wait_seconds=0)
    assert in_flight_together(app, upstream, 20, max_tokens=limit) == admitted


@pytest.mark.parametrize(("fields", "admitted"), [({"max_tokens": 3000}, 3), ({}, 1), ({"stream": True}, 1)])
def test_under_a_strict_budget_the_bill_stays_within_the_cap(any_server, upstream, fields, admitted):
    app = priced_app(any_server, upstream, strict=True, max_wait_seconds=0)
    assert in_flight_together(app, upstream, 12, **fields) == admitted
    assert 9 <= purse(app)[0] <= 10


def test_a_strict_budget_refuses_a_limit_that_it_cannot_cover(server, upstream):
    refused = ask(priced_app(server, upstream, strict=True), "chat", max_tokens=10_001)
    assert (refused.status_code, refused.json()["retryable"], upstream.requests) == (429, False, [])


def test_an_answer_that_its_client_gave_up_on_is_charged_in_full(any_server, upstream):
    app, gate = priced_app(any_server, upstream), threading.Event()
    upstream.script = lambda request: Say(gate=gate, output_tokens=1600)
    content = json.dumps(body("chat", max_tokens=2000))
    head = f"POST {ROUTES['chat']} HTTP/1.1\r\nX-RunGuard-Key: {app.key}\r\nX-Session-ID: s\r\n"
    with contextlib.closing(
        socket.create_connection(("127.0.0.1", int(app.url.rpartition(":")[2])))
    ) as client:
        client.sendall(f"{head}Content-Length: {len(content)}\r\n\r\n{content}".encode())
        wait_until(lambda: upstream.requests)
    assert purse(app) == (0, 2)
    gate.set()
    wait_until(lambda: purse(app) == (Decimal("1.6"), 0))


@pytest.mark.parametrize("stream", [False, True])
def test_a_fallback_price_is_named_in_a_header(app, stream):
    assert (
        "house-llm has no known price"
        in ask(app, "chat", model="house-llm", stream=stream).headers["x-runguard-warning"]
    )
    assert "x-runguard-warning" not in ask(app, "chat", stream=stream).headers

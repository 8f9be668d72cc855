"""A request that was forwarded is charged, whoever leaves and whatever is killed."""

import asyncio
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from aiohttp import web

from runguard.proxy.lapsed_holds import charge_lapsed_holds
from tests.proxy.agents import ask
from tests.proxy.leaving import connected
from tests.proxy.test_background_responses import DONE, PRICE, QUEUED
from tests.proxy.test_money import FLAT, purse
from tests.proxy.test_other_routes import answering, sdk
from tests.support.backends import wait_until
from tests.support.servers import ProcessServer
from tests.support.state import spent_today
from tests.support.upstream import Say

USAGE = {"input_tokens": 0, "output_tokens": 2000}
ITEM = {"type": "message", "id": "m", "role": "assistant", "content": []}
# The event after which a client has all that it wants, and the one with the usage.
ENDINGS = {
    "chat": (
        {"choices": [{"index": 0, "delta": {"content": "42"}, "finish_reason": "stop"}]},
        {"choices": [], "usage": {"prompt_tokens": 0, "completion_tokens": 2000}},
    ),
    "responses": (
        {"type": "response.output_item.done", "item": ITEM, "text": "42"},
        {"type": "response.completed", "response": {"status": "completed", "usage": USAGE}},
    ),
    "messages": (
        {"type": "content_block_stop", "index": 42},
        {"type": "message_delta", "delta": {}, "usage": USAGE | {"input_tokens": 1}},
    ),
}


def lapse(server, seconds):
    """As any server does, once that much time has passed."""
    services = server.services
    server.clock.advance(seconds)
    for account in services.keys.account_ids[-1:] if services.state.redis else ():
        server.run(services.state.of(account).sync())
    server.run(charge_lapsed_holds(services.guard, services.keys, server.clock()))


def total(app):
    return sum(Decimal(row["cost_usd"]) for row in app.admin.get("/api/usage").json()["rows"])


@pytest.mark.parametrize("format", ENDINGS)
def test_a_client_that_leaves_at_the_finish_reason_pays_the_reported_usage(server, proxied, upstream, format):
    has_left = threading.Event()

    async def events():
        finish, usage = (b"data: %b\n\n" % json.dumps(event).encode() for event in ENDINGS[format])
        yield finish
        while not has_left.is_set():
            await asyncio.sleep(0.005)
        yield usage

    upstream.script = lambda request: web.Response(body=events(), content_type="text/event-stream")
    app = proxied(budget=FLAT)
    with connected(app, format, stream=True, model="gpt-4o") as read_until:
        read_until(b"42")
    app.session()  # by when the server has seen it leave
    has_left.set()

    wait_until(lambda: purse(app) == (2, 0))


@pytest.mark.parametrize(
    ("answers", "limit", "least", "most"), [(1, 9000, 3, 9), (1, 500, "0.5", "0.5"), (3, 3000, 9, 9)]
)
def test_a_client_that_leaves_during_silent_reasoning_pays_for_the_time(
    server, proxied, upstream, answers, limit, least, most
):
    upstream.script = lambda request: asyncio.Event().wait()
    app = proxied(budget=FLAT)
    with connected(app, "chat", stream=True, max_tokens=limit, n=answers):
        wait_until(lambda: upstream.requests)
        server.clock.advance(20)

    wait_until(lambda: purse(app)[1] == 0)
    assert Decimal(least) <= purse(app)[0] <= Decimal(most)
    wait_until(lambda: upstream.requests[0].is_abandoned)


def test_a_request_whose_server_is_killed_becomes_an_estimated_charge(stores, upstream):
    upstream.script = lambda request: asyncio.Event().wait()
    with ProcessServer(**stores, openai_upstream=upstream.url) as server:
        app = server.new_app(budget=FLAT | {"hold_seconds": 3})
        with connected(app, "chat", {"X-Customer-ID": "ann"}, max_tokens=700):
            wait_until(lambda: upstream.requests)
            server.stop(signal.SIGKILL)
        server.start()

        wait_until(lambda: purse(app) == (Decimal("0.7"), 0))
        rows = app.admin.get("/api/usage?group_by=customer_id").json()["rows"]
        assert [(row["customer_id"], Decimal(row["cost_usd"])) for row in rows] == [("ann", Decimal("0.7"))]


@pytest.mark.parametrize("is_charged_meanwhile", [False, True])
def test_an_answer_that_outlasts_its_hold_is_charged_its_price(any_server, upstream, is_charged_meanwhile):
    gate = threading.Event()
    upstream.script = lambda request: Say(gate=gate)
    app = any_server.new_app(openai_upstream=upstream.url, budget=FLAT)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(ask, app, "chat", max_tokens=700)
        try:
            wait_until(lambda: upstream.requests)
            if is_charged_meanwhile:
                lapse(any_server, 601)
                lapse(any_server, 1)
                assert purse(app) == (Decimal("0.7"), 0)
            else:
                any_server.clock.advance(601)
        finally:
            gate.set()

    assert (purse(app), total(app)) == ((Decimal("0.02"), 0), Decimal("0.02"))


def test_a_background_response_stays_held_then_is_estimated_and_at_last_corrected(any_server, upstream):
    app = any_server.new_app(openai_upstream=upstream.url)
    upstream.script = answering(QUEUED)
    sdk(app).responses.create(model="gpt-5", input="Research", background=True, max_output_tokens=100_000)
    lapse(any_server, 3600)
    assert 1 <= spent_today(any_server, app).held_usd < Decimal("1.01")

    lapse(any_server, 23 * 3600 + 1)
    assert (round(total(app), 2), spent_today(any_server, app).held_usd) == (1, 0)

    lapse(any_server, 3 * 86_400)
    upstream.script = answering(DONE)
    for _ in range(2):
        sdk(app).responses.retrieve("resp_Ab1")
    assert total(app) == PRICE


def test_a_background_response_that_is_cancelled_with_no_usage_is_held_no_longer(app, upstream):
    upstream.script = answering(QUEUED)
    sdk(app).responses.create(model="gpt-5", input="Research", background=True)
    spent, held = purse(app)
    upstream.script = answering(QUEUED | {"status": "cancelled"})
    sdk(app).responses.cancel("resp_Ab1")

    assert held > 1
    assert purse(app) == (spent, 0)


def test_a_paid_route_with_no_price_is_charged_the_fallback_until_the_budget_is_spent(proxied, upstream):
    app, upstream.script = (
        proxied(budget={"max_usd": "0.3"}),
        answering({"id": "batch_1", "status": "validating"}),
    )
    answers = [app.http.post("/v1/batches", json={}, headers={"X-Session-ID": "s"}) for _ in range(4)]

    assert [answer.status_code for answer in answers] == [200, 200, 200, 429]
    assert "budget.fallback_request_usd" in answers[0].headers["x-runguard-warning"]
    (row,) = app.admin.get("/api/usage?group_by=model").json()["rows"]
    assert (row["model"], row["cost_usd"], row["fallback_usd"]) == ("POST /batches", "0.3", "0.3")


@pytest.mark.parametrize(
    ("route", "answer", "usd"),
    [
        ("rerank", {"usage": {"cost": 0.002}}, "0.002"),
        ("classify", {"model": "gpt-4o", "usage": {"input_tokens": 4000, "output_tokens": 0}}, "0.01"),
        ("files", {"id": "file-1"}, "0"),
        ("vector_stores/vs_1/files", {"id": "file-1"}, "0"),
        ("batches", {"error": {"message": "No."}}, "0"),
    ],
)
def test_a_route_that_states_its_usage_or_only_stores_is_not_charged_the_fallback(
    app, upstream, route, answer, usd
):
    upstream.script = answering(answer)
    headers = {"X-Session-ID": "s", "Authorization": "Bearer sk-proj-made-up"}
    app.http.post(f"/v1/{route}", json={}, headers=headers).raise_for_status()
    assert purse(app) == (Decimal(usd), 0)

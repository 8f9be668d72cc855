"""Whatever mix of formats, streams, cancellations and errors comes, the ledger equals the provider's bill."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

import httpx
from aiohttp import web
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.proxy.agents import body
from tests.support.backends import wait_until
from tests.support.state import spent_today
from tests.support.upstream import ROUTES, Say, gemini_route

# The provider's own price list: dollars for a million tokens in, read from a cache, and out.
PRICES = {
    "chat": ("2.5", "1.25", "10"),
    "responses": ("2.5", "1.25", "10"),
    "messages": ("3", "0.3", "15"),
    "gemini": ("0.3", "0.03", "2.5"),
}


class Exchange(NamedTuple):
    format: str
    streams: bool
    fate: str
    input_tokens: int
    cached_share: float
    output_tokens: int
    words: int  # that a stream sends, which RunGuard meters and the usage need not match

    @property
    def cached_tokens(self):
        return int(self.input_tokens * self.cached_share)

    @property
    def is_estimated(self):
        """Its usage is never reported."""
        return self.streams and self.fate in ("client leaves", "provider breaks off")

    @property
    def bill(self):
        if self.fate not in ("answered", "client leaves"):
            return 0
        tokens = (self.input_tokens - self.cached_tokens, self.cached_tokens, self.output_tokens)
        return (
            sum(count * Decimal(price) for count, price in zip(tokens, PRICES[self.format], strict=True))
            / 10**6
        )


EXCHANGES = st.builds(
    Exchange,
    st.sampled_from(list(PRICES)),
    st.booleans(),
    st.sampled_from(
        ["answered", "answered", "client leaves", "provider breaks off", "500", "error in a 200"]
    ),
    st.integers(1, 50_000),
    st.sampled_from([0, 0.5, 1]),
    st.integers(1, 5000),
    st.sampled_from([1, 1500]),
)


def answer_to(exchange, gate):
    error = {"error": {"type": "overloaded_error", "code": 503, "message": "Try later."}}
    if exchange.fate in ("500", "error in a 200"):
        return web.json_response(error, status=500 if exchange.fate == "500" else 200)
    return Say(
        "word",
        input_tokens=exchange.input_tokens,
        cached_tokens=exchange.cached_tokens,
        output_tokens=exchange.output_tokens,
        repeat=exchange.words,
        gate=gate if exchange.fate == "client leaves" else None,
        cut=exchange.fate == "provider breaks off",
    )


def send(app, upstream, number, exchange):
    if exchange.format == "gemini":
        path, asked = gemini_route(stream=exchange.streams), {"contents": [{"parts": [{"text": "Hello."}]}]}
    else:
        path, asked = ROUTES[exchange.format], body(exchange.format, stream=exchange.streams)
    session = "estimated" if exchange.is_estimated else "reported"
    headers = {"X-RunGuard-Key": app.key, "X-Session-ID": session, "X-Exchange": f"{app.key[-8:]} {number}"}
    if exchange.fate != "client leaves":
        with suppress(httpx.TransportError):
            app.http.post(path, json=asked, headers=headers)
        return
    content = json.dumps(asked)
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection(("127.0.0.1", httpx.URL(app.url).port)) as client:
        client.sendall(
            f"POST {path} HTTP/1.1\r\n{head}Content-Length: {len(content)}\r\n\r\n{content}".encode()
        )
        wait_until(
            lambda: any(seen.headers["X-Exchange"] == headers["X-Exchange"] for seen in upstream.requests)
        )
        if exchange.streams:
            client.recv(1)


def budget_of(app, session):
    budget = app.admin.get(f"/api/sessions/{session}").json().get("checks", {}).get("budget", {})
    return Decimal(budget.get("spent_usd", 0)), budget.get("holds", 0)


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(exchanges=st.lists(EXCHANGES, min_size=4, max_size=12))
def test_the_ledger_equals_the_bill_and_no_hold_is_left(any_server, upstream, exchanges):
    urls = {f"{provider}_upstream": upstream.url for provider in ("openai", "anthropic", "gemini")}
    app = any_server.new_app(budget={"max_usd": 100, "app_monthly_usd": 100}, spiral={"mode": "off"}, **urls)
    gates = {False: threading.Event(), True: threading.Event()}  # by whether it streams

    def script(request):
        exchange = exchanges[int(request.headers["X-Exchange"].split()[1])]
        return answer_to(exchange, gates[exchange.streams])

    upstream.script = script
    with ThreadPoolExecutor(len(exchanges)) as pool:
        list(pool.map(lambda numbered: send(app, upstream, *numbered), enumerate(exchanges)))
    gates[False].set()

    wait_until(lambda: not any(budget_of(app, session)[1] for session in ("reported", "estimated")))
    reported, estimated = budget_of(app, "reported")[0], budget_of(app, "estimated")[0]
    assert reported == sum(exchange.bill for exchange in exchanges if not exchange.is_estimated)
    assert bool(estimated) == any(exchange.is_estimated for exchange in exchanges)
    spend = spent_today(any_server, app)
    assert (spend.usd, spend.held_usd) == (reported + estimated, 0)

"""What travels between the client and the provider."""

import asyncio
import json
import socket
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest
from aiohttp import web

from tests.proxy.agents import FORMATS, PROVIDER_KEY, ask, body, user
from tests.support.backends import wait_until
from tests.support.servers import ThreadServer
from tests.support.upstream import ROUTES, Say

every_format = pytest.mark.parametrize("format", FORMATS)


def send_raw(app, method, path, content=b"", until_answered=True, length=None):
    """HTTP clients tidy a path before they send it."""
    connection = socket.create_connection(("127.0.0.1", httpx.URL(app.url).port), 60)
    head = f"{method} {path} HTTP/1.1\r\nHost: x\r\nX-RunGuard-Key: {app.key}\r\nX-Session-ID: s\r\n"
    connection.sendall(f"{head}Content-Length: {length or len(content)}\r\n\r\n".encode() + content)
    if not until_answered:
        return connection
    with connection:
        return int(connection.recv(12).split()[1])


@every_format
def test_the_first_chunk_arrives_before_the_provider_has_sent_its_last(app, upstream, format):
    gate = threading.Event()
    upstream.script = lambda request: Say(text="First.", gate=gate)
    with app.http.stream("POST", ROUTES[format], json=body(format, stream=True)) as response:
        lines = response.iter_lines()
        assert any("First." in line for line in lines)
        gate.set()
        assert any(word in line for line in lines for word in ("[DONE]", "completed", "message_stop"))


@every_format
def test_memory_does_not_grow_with_a_streams_length(proxied, upstream, format):
    app = proxied(budget={"max_usd": 1000, "app_daily_usd": 1000})
    ask(app, format, stream=True)
    long_text = " ".join(f"w{n:03x}" for n in range(4000))  # too long a passage to count as a collapse
    upstream.script = lambda request: Say(text=long_text, repeat=1500)
    tracemalloc.start()
    try:
        with app.http.stream("POST", ROUTES[format], json=body(format, stream=True)) as response:
            relayed = sum(map(len, response.iter_raw()))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert relayed > 30_000_000
    assert peak < 8_000_000


@pytest.mark.parametrize("format", ["chat", "messages"])
@pytest.mark.parametrize(
    "more", [{}, {"stream": True}, {"stream": True, "stream_options": {"include_usage": True}}]
)
def test_the_client_sees_the_bytes_that_it_would_see_without_the_proxy(app, upstream, format, more):
    upstream.script = lambda request: Say(text='A "usage":null, [DONE] \n\n 退款', gzip=True)
    direct = app.http.post(upstream.url + ROUTES[format], json=body(format, **more))
    assert ask(app, format, **more).content == direct.content
    assert app.session()["checks"]["budget"]["tokens"] == 120


@every_format
def test_the_provider_gets_the_bytes_that_the_client_sent(app, upstream, format):
    sent = json.dumps(body(format, [user("Half a pair: \ud83d")], seed=10**30), indent=3).encode()
    assert app.http.post(f"{ROUTES[format]}?beta=true&a=%20b", content=sent).is_success
    assert (upstream.requests[0].path, upstream.requests[0].body) == (
        f"{ROUTES[format]}?beta=true&a=%20b",
        sent,
    )


def test_a_provider_that_refuses_stream_options_is_asked_without_them(app, upstream):
    refusal = {"error": {"message": "Unknown field: stream_options"}}
    upstream.script = lambda r: (
        web.json_response(refusal, status=422) if "stream_options" in r.json else Say()
    )
    assert ask(app, "chat", stream=True).text.endswith("data: [DONE]\n\n")
    assert app.session()["checks"]["budget"]["tokens"] > 0


def test_errors_and_their_headers_pass_through(app, upstream):
    headers = {"Retry-After": "7", "X-Request-ID": "r1", "Set-Cookie": "a=b", "X-RunGuard-Degraded": "true"}
    upstream.script = lambda request: web.Response(text="Slow down.", status=429, headers=headers)
    response = ask(app, "chat")
    assert (response.status_code, response.text) == (429, "Slow down.")
    assert [response.headers.get(name) for name in headers] == ["7", "r1", None, None]
    assert "X-Shield-Circuit-Breaker" not in response.headers


def test_a_redirect_is_neither_followed_nor_passed_on(app, upstream):
    upstream.script = lambda request: web.Response(status=307, headers={"Location": f"{upstream.url}/other"})
    response = ask(app, "chat")
    assert (response.status_code, len(upstream.requests)) == (502, 1)
    assert "openai_upstream" in response.json()["error"]["message"]


def test_only_the_providers_own_headers_go_upstream(app, upstream):
    kept = {"Authorization": f"Bearer {PROVIDER_KEY}", "OpenAI-Project": "p1", "anthropic-beta": "b"}
    dropped = {"X-Run-ID": "r", "Cookie": "a=b", "Connection": "X-Hop", "X-Hop": "1", "X-Forwarded-For": "x"}
    ask(app, "chat", headers=kept | dropped)
    received = upstream.requests[0].headers
    assert {name: received[name] for name in kept} == kept
    assert not any(name in received for name in [*dropped, "X-RunGuard-Key", "X-Session-ID"])
    assert received["Host"] == upstream.url.removeprefix("http://")


def test_both_keys_may_be_joined_in_the_api_key(app, upstream):
    joined = f"{app.key}:{PROVIDER_KEY}:with-a-colon"
    with openai.OpenAI(base_url=f"{app.url}/v1", api_key=joined) as client:
        client.chat.completions.create(**body("chat"))
        client.models.list()
    with anthropic.Anthropic(base_url=app.url, api_key=joined) as client:
        client.messages.create(**body("messages"))

    ask(app, "messages", headers={"X-RunGuard-Key": "", "x-api-key": joined})

    keys = [r.headers.get("x-api-key") or r.headers["Authorization"].split()[1] for r in upstream.requests]
    assert keys == [f"{PROVIDER_KEY}:with-a-colon"] * 4


@pytest.mark.parametrize(("api_key", "header"), [("{}", ""), ("{}:", ""), ("{}:x", "{}"), ("x:{}", "{}")])
def test_the_runguard_key_never_goes_upstream(app, upstream, api_key, header):
    headers = {"Authorization": f"Bearer {api_key.format(app.key)}", "X-RunGuard-Key": header.format(app.key)}
    assert ask(app, "chat", headers=headers).is_success
    assert app.key not in str(upstream.requests[0].headers)


@pytest.mark.parametrize(("method", "path"), [("POST", "/v1/messages"), ("GET", "/v1/models")])
def test_every_route_needs_a_guard_key(app, upstream, method, path):
    def status(key):
        headers = {"X-RunGuard-Key": key, "Authorization": f"Bearer {PROVIDER_KEY}"}
        response = app.http.request(method, path, json=body("messages"), headers=headers)
        assert PROVIDER_KEY not in response.text
        return response.status_code, response.json()["error"]["code"]

    assert status("") == (401, "missing_key")
    assert status("rg_unknown") == (401, "invalid_key")
    assert status(app.admin_key) == (403, "guard_key_required")
    assert upstream.requests == []


def test_other_routes_are_relayed_to_their_provider(server, upstream):
    app = server.new_app(openai_upstream=f"{upstream.url}/o/v1/", anthropic_upstream=f"{upstream.url}/a")
    upstream.script = lambda request: web.Response(body=request.body[::-1], status=201)

    assert app.http.post("/v1/embeddings", content=b"\x00\xff").content == b"\xff\x00"
    app.http.get("/v1/chat/completions?limit=2")
    app.http.delete("/v1/models/ft:gpt-4o:shop")
    app.http.post("/v1/messages/count_tokens", json={})
    assert app.http.get("/v1/models", headers={"anthropic-version": "2023-06-01"}).status_code == 201

    assert [f"{request.method} {request.path}" for request in upstream.requests] == [
        "POST /o/v1/embeddings",
        "GET /o/v1/chat/completions?limit=2",
        "DELETE /o/v1/models/ft:gpt-4o:shop",
        "POST /a/v1/messages/count_tokens",
        "GET /a/v1/models",
    ]
    assert "/v1/{path}" not in app.http.get("/openapi.json").json()["paths"]


def test_no_spelling_of_a_path_leaves_v1_or_avoids_the_guard(proxied, upstream):
    app, content = proxied(budget={"max_usd": 0}), json.dumps(body("chat")).encode()
    for path in ["chat/completions/", "/chat//completions", "Chat/Completions", "chat%2Fcompletions"]:
        assert send_raw(app, "POST", f"/v1/{path}", content) == 429, path
    odd = [
        "../admin",
        "%2e%2e/admin",
        "%252e%252e/x",
        "a/..%2f..%2fx",
        "./responses",
        "responses;x",
        "a\\b",
        "",
    ]
    for path in [*odd, "responses%20", "responses%3Fx", "responses%00"]:
        assert send_raw(app, "POST", f"/v1/{path}", content) == 400, path
    assert upstream.requests == []


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/embeddings"])
def test_a_client_that_leaves_cancels_its_request(app, upstream, path):
    async def think_for_ever(request):
        await asyncio.Event().wait()

    upstream.script = think_for_ever
    with send_raw(app, "POST", path, json.dumps(body("chat", stream=True)).encode(), until_answered=False):
        wait_until(lambda: upstream.requests)
    wait_until(lambda: upstream.requests[0].is_abandoned)
    if "chat" in path:
        wait_until(lambda: app.session()["checks"]["budget"]["holds"] == 0)


def test_many_requests_at_once_on_one_session_are_all_charged(any_server, upstream):
    app = any_server.new_app(openai_upstream=upstream.url)
    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(lambda n: ask(app, "chat", stream=n % 2 == 0).status_code, range(64))) == {200}
    budget = app.session()["checks"]["budget"]
    assert (budget["tokens"], budget["holds"]) == (64 * 120, 0)


def test_an_apps_upstream_may_not_be_private_but_the_operators_may(new_stores, upstream):
    with ThreadServer(**new_stores(), openai_upstream=upstream.url) as server:
        for url in (upstream.url, upstream.url.replace("127.0.0.1", "localhost")):
            app = server.new_app(openai_upstream=url)
            for response in (ask(app, "chat"), app.http.get("/v1/models")):
                assert (response.status_code, response.headers["x-should-retry"]) == (502, "false")
                assert "RUNGUARD_ALLOW_PRIVATE_URLS" in response.json()["error"]["message"]
        assert upstream.requests == []
        assert ask(server.new_app(), "chat").is_success


@pytest.mark.parametrize(
    ("content", "status"),
    [(b"", 400), (b"[1]", 400), (b'{"model": ', 400), (b'{"messages":' + b"[" * 200_000, 422)],
    ids=["empty", "list", "cut", "deep"],
)
def test_a_body_that_cannot_be_read_is_not_relayed(app, upstream, content, status):
    response = app.http.post("/v1/messages", content=content)
    assert (response.status_code, response.json()["type"]) == (status, "error")
    assert upstream.requests == []


def test_a_body_may_hold_32_mib(app):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * (12 << 20)}}
    assert ask(app, "chat", [user([image])]).is_success
    assert send_raw(app, "POST", "/v1/responses", length=33 << 20) == 413


def test_a_base_url_with_one_v1_too_many_is_named_and_not_relayed(app, upstream):
    for path in ("/v1/api/guard", "/v1/v1/messages"):
        response = app.http.post(path, json=body("messages"))
        assert (response.status_code, "base URL" in response.json()["message"]) == (404, True)
    assert upstream.requests == []

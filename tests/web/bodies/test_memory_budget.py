"""All the request bodies in a worker share one budget of memory."""

import asyncio
import contextlib
import gc
import json
import random
import socket
import threading
import tracemalloc

import pytest

import runguard
from runguard.checks.budget.prices import load_prices
from runguard.common.bodies.memory_budget import MemoryBudget
from tests.faults.support import read_answer, request_head
from tests.support.backends import wait_until
from tests.support.servers import ThreadServer
from tests.support.upstream import Say, Upstream

MIB = 1 << 20
LITELLM = "/api/hooks/litellm/beta/litellm_basic_guardrail_api"


def guard_body(size):
    return json.dumps({"session_id": "large", "tool_name": "t", "tool_args": "a " * (size // 2)}).encode()


def chat_body(size, **fields):
    messages = [{"role": "user", "content": "a " * (size // 2)}]
    return json.dumps({"model": "gpt-4o-mini", "messages": messages, **fields}).encode()


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture(scope="module")
def server(tmp_path_factory, upstream):
    """A body of 2 MiB needs 18 of its 20 MiB, and never waits for them."""
    settings = {"body_memory_mib": 20, "body_wait_seconds": 0, "openai_upstream": upstream.url}
    with ThreadServer(data_dir=tmp_path_factory.mktemp("data"), **settings) as server:
        yield server


@pytest.fixture(scope="module")
def app(server):
    return server.new_app(context={"mode": "off"}, spiral={"mode": "off"})


def allocated_in(files):
    """The client and the provider are in this process too, with their own copies."""
    snapshot = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, files)])
    return [trace.size for trace in snapshot.traces]


def held(server):
    return server.services.body_memory.size - server.services.body_memory.free


@contextlib.contextmanager
def sending(server, app, *headers):
    with socket.create_connection(
        ("127.0.0.1", int(server.url.rpartition(":")[2])), timeout=60
    ) as connection:
        connection.sendall(request_head(app, *headers))
        yield connection


@pytest.fixture
def large_stream(server, app, upstream):
    gate = threading.Event()
    upstream.script = lambda request: Say(gate=gate)
    with app.http.stream("POST", "/v1/chat/completions", content=chat_body(2 * MIB, stream=True)) as answer:
        assert answer.status_code == 200
        yield
        gate.set()
        answer.read()
    upstream.script = lambda request: Say()
    wait_until(lambda: held(server) == 0, what="the stream's room")


def test_without_room_each_door_refuses_in_its_own_protocol(app, large_stream):
    def post(path, client=app.http):
        answer = client.post(path, content=guard_body(2 * MIB))
        assert answer.headers["retry-after"] == "1"
        return answer.status_code, answer.json()

    for path, client in (("/api/guard", app.http), ("/api/hooks/mcp", app.http), ("/api/apps", app.admin)):
        status, error = post(path, client)
        assert (status, error["code"]) == (503, "overloaded")
    status, error = post("/v1/chat/completions")
    assert (status, error["error"]["code"]) == (503, "overloaded")
    status, error = post("/v1/messages")
    assert (status, error["type"]) == (503, "error")
    status, error = post("/mcp/shop")
    assert (status, error["jsonrpc"], error["error"]["code"]) == (503, "2.0", -32603)
    assert post(LITELLM)[0] == 429  # after a 503, LiteLLM would let the request pass
    assert post("/api/hooks/claude-code")[0] == 503


def test_a_tool_call_of_claude_code_that_finds_no_room_is_denied(app, large_stream):
    event = {"session_id": "s", "hook_event_name": "PreToolUse", "tool_input": "a" * 2 * MIB}
    answer = app.http.post("/api/hooks/claude-code", json=event).json()
    assert answer["hookSpecificOutput"]["permissionDecision"] == "deny"


def test_smaller_bodies_pass_meanwhile_with_or_without_a_length(app, large_stream):
    assert app.guard(tool_name="t").status_code == 200
    assert app.http.post("/api/guard", content=guard_body(MIB)).status_code == 200
    assert app.http.post("/api/guard", content=iter([guard_body(MIB // 2)])).status_code == 200
    assert app.http.post("/api/guard", content=iter([guard_body(2 * MIB)])).status_code == 503


def test_a_body_within_its_limit_is_served_however_small_the_budget(app):
    assert app.http.post("/api/guard", content=guard_body(3 * MIB)).status_code == 200


def test_a_declared_length_takes_no_room_until_the_body_comes(server, app):
    with sending(server, app, f"Content-Length: {8 * MIB}") as connection:
        connection.sendall(b" " * 100)
        wait_until(lambda: held(server) == 100, what="the first bytes")
        assert app.http.post("/api/guard", content=guard_body(2 * MIB)).status_code == 200
    wait_until(lambda: held(server) == 0, what="the room of a sender that has left")


def test_a_sender_that_stalls_is_cut_off_and_its_room_goes_to_the_next(tmp_path):
    with ThreadServer(data_dir=tmp_path, body_memory_mib=20, body_wait_seconds=60) as server:
        app = server.new_app()
        with sending(server, app, f"Content-Length: {4 * MIB}") as stalled:
            stalled.sendall(b" " * 3 * MIB)
            wait_until(lambda: held(server) == 4 * MIB, what="the stalled body")
            assert app.http.post("/api/guard", content=guard_body(2 * MIB)).status_code == 200
            assert read_answer(stalled)[1]["code"] in ("overloaded", "incomplete_body")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/guard", guard_body(MIB)),
        ("/api/guard", guard_body(MIB)[:-1]),
        ("/api/guard", guard_body(MIB).replace(b"session_id", b"reserve_usd")),
        ("/api/hooks/claude-code", guard_body(MIB)),
        ("/v1/chat/completions", chat_body(MIB)),
        ("/v1/chat/completions", chat_body(MIB, stream=True)),
        ("/v1/chat/completions", chat_body(MIB)[:-1]),
        ("/v1/embeddings", chat_body(MIB)),
        ("/mcp/shop", chat_body(MIB)),
        (LITELLM, chat_body(MIB).replace(b"messages", b"structured_messages")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_body_is_freed_with_its_room_and_needs_no_garbage_collection(server, app, path, body):
    load_prices()  # which would take a minute while every allocation is traced
    gc.disable()
    tracemalloc.start()
    try:
        assert app.http.post(path, content=body, headers={"X-Session-ID": "s"}).status_code < 500
        wait_until(
            lambda: held(server) == 0 and sum(allocated_in("*/web/body.py")) < MIB, what="the body to go"
        )
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_stream_keeps_no_decoded_text(server, upstream):
    app, gate = server.new_app("streaming", context={"mode": "off"}), threading.Event()
    upstream.script = lambda request: Say(gate=gate)
    call = {"id": "1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "1", "content": "a " * (MIB // 2) + "😀"}
    messages = [{"role": "assistant", "tool_calls": [call]}, result]
    body = chat_body(0, messages=messages, stream=True)
    load_prices()
    gc.disable()
    tracemalloc.start()
    try:
        with app.http.stream("POST", "/v1/chat/completions", content=body, headers={"X-Session-ID": "s"}):
            largest = max(allocated_in(runguard.__path__[0] + "/*"))
    finally:
        tracemalloc.stop()
        gc.enable()
        gate.set()
    assert MIB < largest < 2 * MIB  # decoded, the result takes 4 MiB


async def test_those_that_wait_are_served_in_order_and_hold_up_nothing_smaller():
    budget, served = MemoryBudget(100), []

    async def wait(name):
        assert await budget.wait_to_hold(name, 80, 90, 60)
        served.append(name)
        budget.release(name)

    assert budget.try_hold("first", 80, 90)
    waiting = asyncio.gather(*map(wait, "abc"))
    await asyncio.sleep(0)
    assert budget.is_contended and budget.try_hold("small", 8, 9)
    budget.release("first")
    await waiting
    assert served == ["a", "b", "c"]


@pytest.mark.parametrize("seed", range(5))
async def test_growing_holders_stay_within_the_budget_and_all_finish(seed):
    budget, rng = MemoryBudget(100), random.Random(seed)

    async def grow(name, needs):
        for amount in range(1, needs + 1, rng.randint(1, 9)):
            assert budget.try_hold(name, amount, needs) or await budget.wait_to_hold(name, amount, needs, 20)
            assert budget.free >= 0
            await asyncio.sleep(0)
        budget.release(name)

    await asyncio.gather(*(grow(name, rng.randint(1, 100)) for name in range(40)))
    assert budget.free == 100

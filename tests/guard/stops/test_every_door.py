"""A stop holds on the proxy and the hooks, ends streams, and needs no state store."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx
import pytest
from aiohttp import web

from tests.guard.stops.on_call import obstacles, resume, resume_app, stop, stop_app
from tests.proxy.agents import FORMATS, ask, body, turn, user
from tests.support.backends import LocalRedis, wait_until
from tests.support.servers import ThreadServer
from tests.support.upstream import ROUTES, Say, gemini_route
from tests.web.hooks import test_claude_code, test_litellm

SESSION = {"X-Session-ID": "s"}
GEMINI = {"contents": [{"role": "user", "parts": [{"text": "Hello."}]}]}
REQUESTS = {
    **{ROUTES[format]: body(format) for format in FORMATS},
    gemini_route(): GEMINI,
    "/v1/embeddings": {"model": "text-embedding-3-small", "input": "kettle"},
    "/v1/threads/runs": {},
}
STREAMS = {
    **{ROUTES[format]: body(format, stream=True) for format in FORMATS},
    gemini_route(stream=True): GEMINI,
    gemini_route(stream=True).removesuffix("?alt=sse"): GEMINI,
}
PAUSED = "I have been paused, so please try again later."


def reasons(app, headers=SESSION):
    answers = [app.http.post(path, json=sent, headers=headers) for path, sent in REQUESTS.items()]
    return {answer.headers.get("x-runguard-reason") for answer in answers}


def spent(app):
    return Decimal(app.session()["checks"]["budget"]["spent_usd"])


def test_the_proxy_refuses_on_every_paid_route(proxied, upstream):
    app = proxied(budget={"mode": "off"}, spiral={"mode": "shadow"})
    stop(app)
    assert (reasons(app), upstream.requests) == ({"stopped"}, [])
    assert ask(app, "chat").json()["user_message"] == PAUSED
    assert reasons(app, {}) == {None}
    resume(app)
    assert reasons(app) == {None}

    stop_app(app)
    assert reasons(app) == reasons(app, {}) == {"stopped"}
    resume_app(app)
    assert reasons(app) == reasons(app, {}) == {None}


def test_a_retry_of_a_refused_loop_is_told_of_the_stop(proxied):
    app, history = proxied(), [user(), *(message for n in range(4) for message in turn("chat", n))]
    assert ask(app, "chat", history).json()["reason"] == "spiral"
    stop_app(app)
    assert ask(app, "chat", history).json()["reason"] == "stopped"
    resume_app(app)
    assert ask(app, "chat", history).json()["reason"] == "spiral"


def test_claude_code_is_stopped(any_app):
    def hook(name):
        event = {"hook_event_name": name, "session_id": "s", "tool_name": "Bash", "tool_input": {}}
        return any_app.http.post(test_claude_code.PATH, json=event).json()

    stop(any_app)
    assert hook("UserPromptSubmit")["decision"] == "block"
    assert hook("PreToolUse")["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert hook("PreToolUse")["continue"] is hook("PostToolUse")["continue"] is False
    resume(any_app)
    assert hook("UserPromptSubmit") == hook("PreToolUse") == {}


def test_litellm_is_stopped_with_or_without_a_conversation(any_app):
    def actions(session):
        kinds = [([user()], "request"), (None, "request"), (None, "response")]
        return {
            test_litellm.post(any_app, sent, input_type=kind, litellm_trace_id=session).json()["action"]
            for sent, kind in kinds
        }

    stop(any_app)
    assert (actions("s"), actions("another")) == ({"BLOCKED"}, {"NONE"})
    resume(any_app)
    assert actions("s") == {"NONE"}


@pytest.mark.parametrize("path", STREAMS)
def test_a_stream_in_flight_ends_and_is_charged(proxied, upstream, path):
    app = proxied()
    upstream.script = lambda request: Say("Kettles are in stock, and", gate=threading.Event())
    with app.http.stream("POST", path, json=STREAMS[path], headers=SESSION) as response:
        text, pieces = "", response.iter_text()
        while "Kettles are in stock" not in text:
            text += next(pieces)
        stop(app)
        text += "".join(pieces)
    assert f"This answer was cut short. {PAUSED}" in text
    wait_until(lambda: upstream.requests[0].is_abandoned)
    wait_until(lambda: app.session()["checks"]["budget"]["holds"] == 0, what="the settlement")
    assert spent(app) > 0


def test_a_stream_that_has_not_begun_is_refused(proxied, upstream):
    app = proxied()
    upstream.script = lambda request: asyncio.Event().wait()
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(ask, app, "chat", stream=True)
        wait_until(lambda: upstream.requests)
        stop(app)
        assert answer.result().json()["reason"] == "stopped"
    wait_until(lambda: upstream.requests[0].is_abandoned and spent(app) > 0)


def test_another_routes_stream_is_cut_off_and_charged(proxied, upstream):
    async def endless():
        yield b'data: {"choices":[{"text":"Kettles are in stock"}]}\n\n'
        await asyncio.Event().wait()

    app = proxied()
    upstream.script = lambda request: web.Response(body=endless(), content_type="text/event-stream")
    asked = {"model": "gpt-3.5-turbo-instruct", "prompt": "Hello.", "stream": True}
    with app.http.stream("POST", "/v1/completions", json=asked, headers=SESSION) as response:
        lines = response.iter_lines()
        assert "Kettles" in next(lines)
        stop(app)
        with pytest.raises(httpx.RemoteProtocolError):
            list(lines)
    wait_until(lambda: spent(app) > 0)


@pytest.mark.parametrize("on_store_failure", ["allow", "deny"])
def test_stopping_needs_no_state_store(upstream, tmp_path, on_store_failure):
    providers = {f"{name}_upstream": upstream.url for name in ("openai", "anthropic", "gemini")}
    upstream.script = lambda request: Say(gate=threading.Event())
    with LocalRedis() as redis, ThreadServer(data_dir=tmp_path, redis_url=redis.url, **providers) as server:
        app = server.new_app(on_store_failure=on_store_failure)
        with app.http.stream("POST", ROUTES["chat"], json=body("chat", stream=True), headers=SESSION) as sent:
            redis.kill()
            stop(app).raise_for_status()
            assert PAUSED in sent.read().decode()
        refusal = app.guard(tool_name="search").json()
        assert (refusal["reason"], refusal["halt"], refusal.get("degraded")) == ("stopped", True, True)
        assert reasons(app) == {"stopped"}
        assert obstacles(resume(app)) == ["store_unavailable"]
        assert app.guard(tool_name="search").json().get("reason") is None
        redis.start()

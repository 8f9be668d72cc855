"""A store that is down, a server that is told to stop, and secrets."""

import signal
import socket
import threading
from pathlib import Path

import httpx
import pytest

from tests.proxy.agents import PROVIDER_KEY, REFUSED, Agent, ask, body
from tests.support.backends import LocalRedis, wait_until
from tests.support.servers import IMPATIENT, ProcessServer, ThreadServer
from tests.support.upstream import ROUTES, Say


def open_stream(app, session="s"):
    request = app.http.build_request(
        "POST", ROUTES["chat"], json=body("chat", stream=True), headers={"X-Session-ID": session}
    )
    return app.http.send(request, stream=True)


def tokens_and_holds(app, session="s"):
    budget = app.admin.get(f"/api/sessions/{session}").json().get("checks", {}).get("budget", {})
    return budget.get("tokens"), budget.get("holds")


def test_the_policy_decides_while_the_store_is_down_and_charges_catch_up(new_stores, upstream):
    with (
        LocalRedis() as redis,
        ThreadServer(
            **new_stores(), redis_url=redis.url, openai_upstream=upstream.url, **IMPATIENT
        ) as server,
    ):
        lenient, strict = (server.new_app(on_store_failure=setting) for setting in ("allow", "deny"))
        assert "X-RunGuard-Degraded" not in ask(lenient, "chat").headers
        redis.freeze()

        allowed, denied = ask(lenient, "chat"), ask(strict, "chat")

        assert (allowed.status_code, allowed.headers["X-RunGuard-Degraded"]) == (200, "true")
        assert (denied.status_code, denied.json()["error"]["code"]) == (503, "store_unavailable")
        assert len(upstream.requests) == 2
        redis.thaw()
        wait_until(lambda: tokens_and_holds(lenient) == (240, 0))


def test_sigterm_finishes_streams_and_charges_those_that_it_must_cut(new_stores, upstream):
    gates = [threading.Event(), threading.Event()]
    upstream.script = lambda request: Say(gate=gates[len(upstream.requests) - 1])
    with ProcessServer(**new_stores(), openai_upstream=upstream.url, shutdown_seconds=4) as server:
        app = server.new_app()
        finishing, endless = open_stream(app, "finishing"), open_stream(app, "endless")

        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not listens(server))
        gates[0].set()

        assert finishing.read().endswith(b"data: [DONE]\n\n")
        with pytest.raises(httpx.TransportError):
            endless.read()
        server.process.wait(60)
        server.start()
        assert tokens_and_holds(app, "finishing") == (120, 0)
        tokens, holds = tokens_and_holds(app, "endless")
        assert (tokens > 0, holds) == (True, 0)


def listens(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.port)) == 0


def test_no_key_is_logged_or_stored(new_stores, upstream):
    stores, secret = new_stores(), "a-very-private-argument"
    with ProcessServer(**stores, openai_upstream=upstream.url, log_level="debug") as server:
        app = server.new_app(store_previews=False)
        joined = {"X-RunGuard-Key": "", "Authorization": f"Bearer {app.key}:{PROVIDER_KEY}"}
        upstream.script = lambda request: Say(calls=[("search", {"query": secret})])
        with pytest.raises(REFUSED):
            Agent(app, "responses", chained=True).run()
        upstream.script = lambda request: Say(cut=True)
        with pytest.raises(httpx.TransportError):
            ask(app, "chat", headers=joined, stream=True)
        failures = [ask(app, format, headers=joined) for format in ("chat", "messages")]
        failures.append(ask(app, "chat", headers=joined, session="{{id}}"))
        assert [failure.status_code for failure in failures] == [502, 502, 400]
        wait_until(app.events)
        server.stop()

    written = b"".join(path.read_bytes() for path in Path(stores["data_dir"]).iterdir())
    written += b"".join(failure.content for failure in failures)
    assert b"Refused." in written
    assert [text for text in (app.key, PROVIDER_KEY, secret) if text.encode() in written] == []

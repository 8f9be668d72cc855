"""A stopped agent hears of its stop even when its app is over its rate, and a 429 is safe to send again."""

import pytest

from tests.guard.stops.on_call import stop, stop_app
from tests.proxy.agents import body, user
from tests.web.hooks import test_claude_code, test_litellm


def post(app, path, session, sent):
    return app.http.post(path, json=sent, headers={"X-Session-ID": session})


HOOK = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {}}
MCP_CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "search"}}
DOORS = [
    lambda app, session: app.guard(session, tool_name="search"),
    lambda app, session: post(app, "/v1/chat/completions", session, body("chat")),
    lambda app, session: post(app, "/v1/embeddings", session, {"model": "m", "input": "kettle"}),
    lambda app, session: app.http.post(test_claude_code.PATH, json=HOOK | {"session_id": session}),
    lambda app, session: test_litellm.post(app, [user()], litellm_trace_id=session),
    lambda app, session: post(app, "/mcp/shop", session, MCP_CALL),
    lambda app, session: post(app, "/api/hooks/mcp", session, {"server": "shop", "call": {"tool": "t"}}),
]


@pytest.fixture
def over_its_rate(server, upstream):
    app = server.new_app(
        max_requests_per_second=1, openai_upstream=upstream.url, mcp_servers={"shop": {"url": upstream.url}}
    )

    def ask(door, session):
        while app.guard("another").status_code != 429:
            pass
        server.clock.advance(-60)  # so that the bucket does not refill, however slow the machine is
        return door(app, session)

    return app, ask


def test_every_door_tells_of_the_stop(over_its_rate, upstream):
    app, ask = over_its_rate
    stop(app)
    for door in DOORS:
        assert "An operator has stopped" in ask(door, "s").text
        assert "requests a second" in ask(door, "other").text
    stop_app(app)
    for door in DOORS * 2:
        assert "An operator has stopped" in door(app, "other").text
    assert upstream.requests == []


def test_usage_that_got_a_429_counts_once_when_it_is_sent_again(over_its_rate, server):
    app, ask = over_its_rate

    def report(app, session):
        sent = {"session_id": session, "usage": {"cost_usd": 2}}
        return app.http.post("/api/guard", json=sent, headers={"Idempotency-Key": "k"})

    refused = ask(report, "s")
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert "Nothing in this request was recorded" in refused.json()["message"]
    for _ in range(2):
        server.clock.advance(1)
        assert report(app, "s").json()["budget"]["spent_usd"] == "2"

"""What a request costs the state store, counted by Redis itself."""

import uuid

import pytest

from tests.support.backends import LocalRedis
from tests.support.servers import ThreadServer


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with (
        LocalRedis() as node,
        ThreadServer(data_dir=tmp_path_factory.mktemp("data"), redis_url=node.url) as server,
    ):
        yield node, server


def commands_for(node, app, headers):
    """Those that the server sends about a session, a ledger or an idempotency key, for one request."""
    body = {"session_id": "s", "tool_name": "pay", "tool_args": uuid.uuid4().hex, "usage": {"cost_usd": 1}}
    with node.client() as client, client.monitor() as monitor:
        app.http.post("/api/guard", json=body, headers=headers).raise_for_status()
        node.run("ECHO", "done")
        seen = iter(monitor.next_command, None)
        sent = []
        while (line := next(seen))["command"] != "ECHO done":
            if line["client_type"] != "lua" and any(f"}}:{kind}:" in line["command"] for kind in "slcr"):
                sent.append(line["command"].split()[0])
        return sent


@pytest.mark.parametrize(("budget", "scripts"), [({}, 1), ({"app_daily_usd": 100}, 2)])
def test_an_idempotency_key_adds_no_round_trip(running, budget, scripts):
    node, server = running
    app = server.new_app(budget=budget)
    commands_for(node, app, {})  # reads the session, and teaches Redis the scripts
    for headers in ({}, {"Idempotency-Key": "k"}):
        assert commands_for(node, app, headers) == ["EVALSHA"] * scripts

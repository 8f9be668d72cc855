"""What a request costs the state store, counted by Redis itself."""

import uuid

import pytest

from tests.support.backends import LocalRedis
from tests.support.servers import ThreadServer
from tests.support.state import app_of


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with (
        LocalRedis() as node,
        ThreadServer(data_dir=tmp_path_factory.mktemp("data"), redis_url=node.url) as server,
    ):
        yield node, server


def commands_for(node, app, app_uid, headers):
    """Those that the server sends for one request, apart from its background work."""
    body = {"session_id": "s", "tool_name": "pay", "tool_args": uuid.uuid4().hex, "usage": {"cost_usd": 1}}
    body["customer_id"] = "ann"
    with node.client() as client, client.monitor() as monitor:
        app.http.post("/api/guard", json=body, headers=headers).raise_for_status()
        node.run("ECHO", "done")
        seen = iter(monitor.next_command, None)
        sent = []
        while (line := next(seen))["command"] != "ECHO done":
            if line["client_type"] != "lua" and f"}}:r:{app_uid}" in line["command"]:
                sent.append(line["command"].split()[0])
        return sent


@pytest.mark.parametrize(
    "budget", [{}, {"app_daily_usd": 100, "app_monthly_usd": 900, "customer_daily_usd": 50}]
)
def test_a_request_is_one_round_trip_with_caps_and_an_idempotency_key(running, budget):
    node, server = running
    app = server.new_app(budget=budget)
    uid = app_of(server, app).uid
    commands_for(node, app, uid, {})  # reads the session, and teaches Redis the scripts
    for headers in ({}, {"Idempotency-Key": "k"}):
        assert commands_for(node, app, uid, headers) == ["EVALSHA"]

"""What a release has stored must open whole in every later one. Add a file for a new format; never edit one."""

import contextlib
import json
import time
from decimal import Decimal
from pathlib import Path

import pytest
import redis

from runguard.common.ids import scoped_key
from tests.compatibility.upgrading import money, refusal
from tests.support.servers import TestApp, ThreadServer

STORED = sorted((Path(__file__).parent / "stored").glob("session-*.json"))
NOW = 1_790_000_060

# Each step is refused only because of what the stored session remembers.
NEXT_STEPS = {
    "spiral": {
        "run_id": "looping",
        "tool_name": "search",
        "tool_args": {"q": "refund policy"},
        "results": {"output": "No results."},
    },
    "delegation": {"run_id": "busy", "worker": "research"},
    "context": {"run_id": "busy", "context": {"tokens": 15_000}},
    "http_failure": {"run_id": "busy", "tool_name": "fetch", "tool_args": {"url": "https://a.example/3"}},
    "budget": {"run_id": "busy", "reserve_usd": "4"},
}


@pytest.fixture(params=STORED, ids=lambda path: path.stem)
def app(request, new_stores):
    """Its session chat-42 lay in Redis, as the releases kept it, when the server started."""
    stored, stores = json.loads(request.param.read_text()), new_stores("redis+postgres")
    assert stored["key"] == scoped_key("0123456789abcdef", "chat-42")
    with ThreadServer(**stores) as server:
        made = server.new_app()
        uid = server.services.keys.known(made.key).app.uid
    key = scoped_key(uid, "chat-42")
    fields = {name: bytes.fromhex(value) for name, value in {"h": stored["head"], **stored["runs"]}.items()}
    with redis.Redis.from_url(stores["redis_url"], protocol=2) as client:
        client.hset(f"rg:{{{int(key[-4:], 16) % 64:02}}}:s:{key}", mapping=fields)

    server = ThreadServer(**stores)
    server.clock.advance(NOW - time.time())
    with server, contextlib.closing(TestApp(server.url, made.app_id, made.key, made.admin_key)) as app:
        yield app


@pytest.mark.parametrize("check", NEXT_STEPS)
def test_every_check_remembers(app, check):
    assert app.guard("another", **NEXT_STEPS[check]).status_code == 200
    assert refusal(app.guard("chat-42", **NEXT_STEPS[check]))["reason"] == check


def test_a_stored_hold_settles(app):
    settled = app.guard("chat-42", usage={"cost_usd": "1", "hold_id": "first"})
    assert money(settled, "spent_usd", "held_usd") == [Decimal("3.5"), 0]

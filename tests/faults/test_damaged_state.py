"""Whatever lies in the store, checking goes on: the damaged part starts afresh, and that is reported."""

import contextlib
import sqlite3

import pytest

from runguard.common import metrics
from runguard.state.base import Change, pack
from tests.faults.support import is_checked
from tests.support.backends import LocalRedis, wait_until
from tests.support.servers import ThreadServer
from tests.support.state import app_of

CALL = {"tool_name": "search", "tool_args": "refund policy"}
GARBAGE = b"\xc1\xff not what RunGuard wrote"
KINDS = {
    "session": "*}:r:" + "?" * 16 + ":*",
    "any record": "*}:r:*",
    "timeline": "*}:t:*",
    "ledger": "*}:ledger",
    "holds": "*}:holds",
    "charge id": "*}:o:*",
    "outbox": "*}:outbox",
}


@pytest.fixture(scope="module")
def _running(tmp_path_factory):
    with (
        LocalRedis() as node,
        node.client() as client,
        ThreadServer(data_dir=tmp_path_factory.mktemp("data"), redis_url=node.url) as server,
    ):
        yield client, server


@pytest.fixture
def client(_running):
    _running[0].flushall()
    return _running[0]


@pytest.fixture
def app(_running, client):
    return _running[1].new_app(budget={"app_daily_usd": 100})


def total(counter):
    return counter.collect()[0].samples[0].value


def full_step(app, key="once"):
    """Touches every kind of key."""
    body = {"session_id": "s", "tool_name": "pay", "usage": {"cost_usd": 1}, "reserve_usd": 1}
    return app.http.post("/api/guard", json=body, headers={"Idempotency-Key": key})


def assert_still_guards(app):
    assert full_step(app).status_code == 200
    wait_until(lambda: is_checked(full_step(app, "a new key")))
    trip = app.trip(run_id="after the damage")
    assert trip["event_id"] in [event["id"] for event in app.events()]
    assert app.admin.get(f"/api/events/{trip['event_id']}").status_code == 200
    assert app.session()["runs"]
    assert app.guard("another", tool_name="pay", usage={"cost_usd": 100}).json()["reason"] == "budget"


def foreign_type(client, key):
    client.pipeline().delete(key).sadd(key, "foreign").execute()


def garbage(client, key):
    match client.type(key):
        case b"hash":
            client.hset(key, mapping=dict.fromkeys(client.hkeys(key), GARBAGE))
        case b"list":
            client.rpush(key, GARBAGE)
        case b"zset":
            client.zadd(key, {GARBAGE: 0})
        case b"stream":
            client.xadd(key, {GARBAGE: GARBAGE})
        case _:
            client.set(key, GARBAGE)


@pytest.mark.parametrize("damage", [foreign_type, garbage])
@pytest.mark.parametrize("kind", KINDS)
def test_damage_under_any_kind_of_redis_key(app, client, kind, damage):
    app.trip(run_id="before", usage={"cost_usd": 1})
    assert is_checked(full_step(app))
    for key in wait_until(lambda: client.keys(KINDS[kind]), what=kind):
        damage(client, key)
    assert_still_guards(app)


@pytest.mark.parametrize("damage", [foreign_type, garbage])
def test_an_unreadable_session_is_reported(app, client, caplog, damage):
    app.guard(**CALL)
    before = total(metrics.UNREADABLE_STATE)
    damage(client, client.keys(KINDS["session"])[0])
    app.trip()
    assert total(metrics.UNREADABLE_STATE) == before + 1
    assert "afresh" in caplog.text or "damaged" in caplog.text


@pytest.mark.parametrize(
    "change",
    [
        "state_records SET version = :garbage, value = :garbage",
        "state_records SET balances = :garbage",
        "state_parts SET value = :garbage",
        "state_ledger SET value = :garbage",
    ],
    ids=["records", "balances", "parts", "ledger"],
)
def test_damage_in_any_sqlite_table(tmp_path, change):
    with ThreadServer(data_dir=tmp_path) as server:
        app = server.new_app(budget={"app_daily_usd": 100})
        assert is_checked(full_step(app))
        with contextlib.closing(sqlite3.connect(tmp_path / "state.sqlite3", timeout=60)) as db, db:
            assert db.execute(f"UPDATE {change}", {"garbage": GARBAGE}).rowcount
        assert_still_guards(app)


def test_a_flushed_script_cache_loses_nothing(app, client):
    for expected in (200, 200, 409):
        client.script_flush()
        answer = app.guard(usage={"cost_usd": 1}, **CALL)
        assert (answer.status_code, answer.json().get("degraded")) == (expected, None)


def test_after_flushall_sessions_start_afresh_and_the_keys_are_copied_again(app, client):
    for _ in range(2):
        app.guard(**CALL)
    client.flushall()
    app.trip()
    wait_until(
        lambda: any(app.app_id.encode() in client.hget(key, "h") for key in client.keys("rg:{a0}:r:*"))
    )


def test_a_bad_event_holds_up_no_other(_running, app, client):
    before = total(metrics.DROPPED_EVENTS)
    assert is_checked(app.guard("first"))
    (outbox,) = client.keys(f"rg:{{a{app_of(_running[1], app).account_id}}}:outbox")
    no_change = pack(Change(0))
    for number, (change, history) in enumerate([(GARBAGE, b""), (no_change, GARBAGE), (no_change, b"{}")], 1):
        client.xadd(outbox, {"s": "a stream", "n": number, "c": change, "h": history})
    client.xadd(outbox, {GARBAGE: GARBAGE})
    trip = app.trip()
    assert [event["id"] for event in wait_until(app.events)] == [trip["event_id"]]
    wait_until(lambda: total(metrics.DROPPED_EVENTS) == before + 4)

"""Caps, halts, reports and erasures hold when Redis restarts empty, goes back in time or evicts keys."""

import contextlib

import pytest
import redis

from tests.faults.support import get
from tests.outage.support import CALL, CAPS, assert_spent, bought, charge, halt, is_halted, runs
from tests.proxy.agents import ask, turn, user
from tests.support.backends import wait_until
from tests.support.customers import spend_by_customer

every_policy = pytest.mark.parametrize("policy", ["volatile-lru", "allkeys-lru"])


def restart_empty(site):
    site.restart_redis()


def flush(site):
    site.redis.run("FLUSHALL")


@contextlib.contextmanager
def evicting(site, policy, most_bytes):
    site.redis.run("CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", most_bytes)
    try:
        yield
    finally:
        site.redis.run("CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", 0)
    site.wait_until_well()


def evict(site, policy="allkeys-lru"):
    """All that the policy allows."""
    with evicting(site, policy, 1):
        while site.redis.run("KEYS", "rg:*:r:*"):
            pass


every_loss = pytest.mark.parametrize("lose", [restart_empty, evict])


def everything_in(node):
    """Its keys and their values, as one text."""
    readers = {
        b"hash": ["HGETALL"],
        b"list": ["LRANGE", 0, -1],
        b"zset": ["ZRANGE", 0, -1],
        b"stream": ["XRANGE", "-", "+"],
        b"string": ["GET"],
    }
    with node.client() as client:
        found = [(key, readers.get(client.type(key))) for key in client.keys("*")]
        return repr([(key, client.execute_command(how[0], key, *how[1:])) for key, how in found if how])


@pytest.mark.parametrize("cap", ["app_monthly_usd", "customer_daily_usd"])
def test_a_spent_cap_stays_spent_when_redis_restarts_empty(site, cap):
    apps = site.new_app(budget={cap: 50})
    for number in range(9):
        charge(apps[number % 2], 5, session_id=f"s{number}").raise_for_status()
    assert bought(apps, 7) == 5
    assert spend_by_customer(apps[0]) == {"ann": 50}

    restart_empty(site)

    with site.new_server(apps[0]) as newcomer:
        assert bought([newcomer, *apps], 6) == 0
    assert spend_by_customer(apps[0]) == {"ann": 50}


def test_a_stopped_session_keeps_its_spend_when_redis_restarts_empty(site, monkeypatch):
    app = site.new_app()[0]
    charge(app, 3, session_id="s").raise_for_status()
    app.admin.post("/api/sessions/s/stop").raise_for_status()
    restart_empty(site)
    assert app.session()["checks"]["budget"]["spent_usd"] == "3"
    monkeypatch.setattr(site.servers[0].clock, "offset", 3 * 3600)
    assert app.session()["checks"]["budget"]["spent_usd"] == "3"


@pytest.mark.parametrize("lose", [restart_empty, flush, evict])
def test_what_the_database_has_not_heard_of_yet_is_not_lost(site, lose):
    app, _ = site.new_app(budget=CAPS)
    for _ in range(3):
        charge(app, 5).raise_for_status()
        lose(site)
    assert_spent(app, 15)


@every_loss
def test_a_halted_run_stays_halted_until_it_is_resumed(site, lose):
    app, other = site.new_app()
    event_id = halt(app, run_id="looping")["event_id"]
    assert [event["id"] for event in app.events()] == [event_id]

    lose(site)
    for door in (other, app):
        answer = door.guard(run_id="looping", tool_name="anything").json()
        assert (answer["halt"], answer["event_id"], answer.get("degraded")) == (True, event_id, None)
    assert not is_halted(other, run_id="healthy")

    other.admin.post("/api/sessions/s/resume").raise_for_status()
    assert "halted" not in [run["state"] for run in runs(app)]
    lose(site)
    assert not is_halted(app, run_id="looping")


@every_loss
@pytest.mark.parametrize("headers", [{}, {"X-Run-ID": "task"}], ids=["inferred run", "named run"])
def test_a_run_that_the_proxy_halted_stays_halted(site, upstream, lose, headers):
    app, other = site.new_app(openai_upstream=upstream.url)
    conversation = [user()]
    for number in range(7):  # an agent that ignores refusals
        conversation += turn("chat", number)
        ask(app, "chat", conversation, headers=headers)
    assert [run["state"] for run in runs(app)] == ["halted"]
    sent, trips = len(upstream.requests), len(app.events())

    lose(site)

    going_on = [*conversation, *turn("chat", 9, tool="read")]
    for door in (other, app):
        assert "This run is halted" in ask(door, "chat", going_on, headers=headers).text
    assert (len(upstream.requests), len(app.events())) == (sent, trips)
    assert ask(other, "chat", session="another").status_code == 200


@every_loss
def test_an_open_hold_and_added_budget_are_kept(site, lose):
    app, other = site.new_app(budget=CAPS | {"max_usd": 60})
    hold_id = app.guard(reserve_usd=30, customer_id="ann").json()["hold_id"]
    app.admin.post("/api/sessions/s/resume", json={"add_usd": 40}).raise_for_status()
    runs(app)  # a read waits for the database

    lose(site)

    assert other.guard("another", tool_name="t").json()["budget"]["app_remaining_usd"] == "70"
    for door in (other, app):
        door.guard(usage={"cost_usd": 7, "hold_id": hold_id}).raise_for_status()
    assert_spent(app, 7)


@pytest.mark.parametrize("is_drained", [True, False], ids=["drained", "with an outbox"])
def test_an_older_snapshot_neither_repeats_spend_nor_forgets_it(site, is_drained):
    apps = site.new_app(budget=CAPS)
    charge(apps[0], 5).raise_for_status()
    with contextlib.nullcontext() if is_drained else site.without(site.postgres):
        for number in range(3):
            charge(apps[number % 2], 5).raise_for_status()
        if is_drained:
            assert_spent(apps[0], 20)
        snapshot = site.snapshot()
    charge(apps[1], 5).raise_for_status()
    assert_spent(apps[0], 25)

    site.restart_redis(snapshot)

    with site.new_server(apps[0]) as newcomer:
        for app in (newcomer, *apps):
            assert_spent(app, 25)


def test_an_older_snapshot_undoes_no_halt_resume_reset_or_settlement(site):
    app, other = site.new_app(budget=CAPS)
    app.guard("halted later", tool_name="first")
    halt(app, "resumed later"), halt(app, "reset later")
    hold_id = app.guard(reserve_usd=30, customer_id="ann").json()["hold_id"]
    snapshot = site.snapshot()
    halt(app, "halted later")
    app.admin.post("/api/sessions/resumed later/resume").raise_for_status()
    app.admin.delete("/api/sessions/reset later").raise_for_status()
    charge(app, 2, hold_id).raise_for_status()
    assert_spent(app, 2)

    site.restart_redis(snapshot)

    for door in (other, app):
        halts = [is_halted(door, f"{what} later") for what in ("halted", "resumed", "reset")]
        assert halts == [True, False, False]
    charge(other, 2, hold_id).raise_for_status()
    assert_spent(app, 2)
    assert len(app.events()) == 3


@pytest.mark.parametrize("erased", ["session", "customer", "app"])
def test_what_was_erased_stays_erased_after_an_older_snapshot(site, erased):
    app, other = site.new_app(budget=CAPS)
    session, customer, words = (f"{erased}-{secret}" for secret in ("ticket-4711", "ann-lee", "diagnosis"))
    body = {"session_id": session, "customer_id": customer, "tool_name": "search", "tool_args": words}
    app.guard("another")
    with site.without(site.postgres):  # so that the snapshot's outbox has the trip too
        for number in range(5):
            charge(app, 1, key=f"key-{number}", **body)
        snapshot = site.snapshot()
        assert all(secret in everything_in(site.redis) for secret in (session, customer, words))
    path = {
        "session": f"/api/sessions/{session}?erase=true",
        "customer": f"/api/apps/{app.app_id}/customers/{customer}",
        "app": f"/api/apps/{app.app_id}",
    }[erased]
    other.admin.delete(path).raise_for_status()

    site.restart_redis(snapshot)

    # Also if nobody uses the account again.
    secrets = (session, words) if erased == "session" else (session, words, customer)
    wait_until(lambda: not any(map(everything_in(site.redis).count, secrets)), what="Redis to forget")
    if erased != "app":
        for door in (app, other):
            assert door.admin.get(f"/api/sessions/{session}").status_code == 404
            assert door.events() == []
            assert session not in [run["session_id"] for run in runs(door)]
        assert spend_by_customer(app) == {customer if erased == "session" else None: 5}
        assert app.guard(**body).status_code == 200


@every_policy
@pytest.mark.parametrize(("limit", "session"), [("app_daily_usd", None), ("max_usd", "s")])
def test_eviction_frees_no_money(site, policy, limit, session):
    apps = site.new_app(budget=CAPS | {limit: 20})
    charge(apps[0], 16, session_id=session or "first").raise_for_status()
    assert bought(apps, 4, session) == 4
    assert spend_by_customer(apps[0]) == {"ann": 20}

    evict(site, policy)

    assert bought(apps, 4, session) == 0
    assert spend_by_customer(apps[0]) == {"ann": 20}


@every_policy
@pytest.mark.parametrize(("limit", "session"), [("app_daily_usd", None), ("max_usd", "s")])
def test_a_limit_holds_in_a_redis_that_another_program_keeps_filling(site, policy, limit, session):
    app, _ = site.new_app(budget={limit: 8})
    before, granted = site.redis.run("INFO"), 0
    with evicting(site, policy, before["used_memory"] + 500_000), site.redis.client() as neighbour:
        for number in range(11):
            granted += bought([app], 1, session)
            with contextlib.suppress(redis.OutOfMemoryError), neighbour.pipeline(False) as filling:
                for key in range(200):
                    filling.set(f"cache:{number}:{key}", bytes(10_000), ex=3600)
                filling.execute()
    assert site.redis.run("INFO")["evicted_keys"] > before["evicted_keys"]
    assert (granted, spend_by_customer(app)) == (8, {"ann": 8})


@every_policy
def test_readiness_names_the_eviction_policy(site, policy):
    assert "eviction_policy" not in get(site.servers[0], "/readyz").json()
    with evicting(site, policy, 1 << 30):
        answer = get(site.servers[0], "/readyz")
    assert (answer.status_code, answer.json()["eviction_policy"]) == (200, policy)


@every_loss
def test_a_loop_is_caught_afterwards(site, lose):
    app, other = site.new_app()
    app.guard(**CALL)
    lose(site)
    assert 409 in [door.guard(**CALL).status_code for door in (app, other, app)]

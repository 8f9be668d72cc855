"""What was decided locally reaches the store once, whatever else happens to it."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from runguard.store.state.base import StoreUnavailableError
from tests.outage.conftest import (
    CALL,
    CAPS,
    assert_spent,
    frozen,
    is_up,
    on_both,
    usage_by_customer,
    write_back_held,
    written_back,
)
from tests.outage.test_deciding import halt
from tests.support.backends import LocalRedis, wait_until
from tests.support.servers import ThreadServer


def spend(app, usd, hold_id=None, key=None, **body):
    body = {"session_id": "s", "customer_id": "ann", "usage": {"cost_usd": usd, "hold_id": hold_id}, **body}
    return app.http.post("/api/guard", json=body, headers={"Idempotency-Key": key} if key else {})


def runs(app):
    return app.http.get("/api/runs").json()["runs"]


def test_a_local_halt_is_stored_with_its_trip_and_can_be_resumed(servers, redis):
    app, other = on_both(servers)
    app.guard(**CALL)
    with frozen(redis, *servers):
        event_id = halt(app)["event_id"]

    answer = other.guard(tool_name="anything").json()
    assert (answer["halt"], answer["event_id"], answer.get("degraded")) == (True, event_id, None)
    assert [(event["id"], event["halt"]) for event in app.events()] == [(event_id, True)]
    assert len(app.http.get(f"/api/events/{event_id}").json()["timeline"]) >= 3
    assert [(run["state"], run["calls"]) for run in runs(app)] == [("halted", 2)]
    other.admin.post("/api/sessions/s/resume").raise_for_status()
    assert other.guard(tool_name="anything").status_code == 200
    with frozen(redis, *servers):
        assert app.guard(tool_name="anything").json()["halt"]  # it has not heard of the resume
    assert app.guard(tool_name="anything else").status_code == 200


@pytest.mark.parametrize("first_read", ["events", "usage"])
def test_a_read_does_not_wait_for_the_next_write_back(servers, redis, monkeypatch, first_read):
    server, app = servers[0], servers[0].new_app()
    monkeypatch.setattr(server.services.guard.fallback.write_back, "start", lambda: None)
    redis.freeze()
    spend(app, 2)
    event_id = app.trip()["event_id"]
    redis.thaw()
    wait_until(lambda: is_up(server))

    def is_current():
        if first_read == "events":
            return [event["id"] for event in app.events()] == [event_id]
        return usage_by_customer(app) == {"ann": 2}

    wait_until(is_current, 20)  # for the write that got no reply to be cleared up
    written_back(server)


def test_a_half_finished_loop_goes_on_elsewhere(servers, redis):
    app, other = on_both(servers)
    with frozen(redis, *servers):
        assert [app.guard(**CALL).status_code for _ in range(2)] == [200, 200]
    assert other.guard(**CALL).status_code == 409


def test_two_servers_lose_none_of_a_session_and_its_customer_gets_it_all(servers, redis):
    app, other = on_both(servers, budget=CAPS)
    spend(app, 1, tool_name="first")
    with frozen(redis, *servers):
        for usd, door in ((2, app), (4, other), (8, app), (16, other)):
            assert door.guard(usage={"cost_usd": usd}, tool_name=f"tool_{usd}").json()["local"]
    assert_spent(app, 31)
    assert [(run["calls"], Decimal(run["cost_usd"])) for run in runs(app)] == [(5, 31)]


@pytest.mark.parametrize(("taken", "settled"), [(0, 1), (1, 1), (1, 2), (1, 3)])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_hold_counts_once_and_is_let_go(servers, redis, taken, settled, elsewhere):
    """The phases: before the outage, during it, before the write-back, and after it."""
    app, other = on_both(servers, budget=CAPS)
    hold = {}

    def act(phase):
        if phase == taken:
            hold.update(app.guard(reserve_usd=5, customer_id="ann").json())
        if phase >= settled:
            spend(other if elsewhere else app, 2, hold["hold_id"]).raise_for_status()

    act(0)
    with write_back_held(servers[0]):
        with frozen(redis):
            act(1)
        written_back(servers[1])
        act(2)
    if settled == 3:
        assert other.guard("t", tool_name="t").json()["budget"]["app_remaining_usd"] == "95"
    act(3)
    assert_spent(app, 2)


@pytest.mark.parametrize("phases", list(itertools.combinations_with_replacement(range(4), 2))[1:7])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_an_idempotency_key_counts_once(servers, redis, phases, elsewhere):
    apps, answers = on_both(servers, budget=CAPS), []

    def act(phase):
        for app, when in zip((apps[0], apps[elsewhere]), phases, strict=True):
            if when == phase:
                answers.append(spend(app, 3, key="once", **CALL).json())

    act(0)
    with write_back_held(servers[0]):
        with frozen(redis):
            apps[0].guard(customer_id="ann")
            act(1)
        written_back(servers[1])
        act(2)
    act(3)
    assert elsewhere or answers[0]["decision_id"] == answers[1]["decision_id"]
    assert_spent(apps[0], 3)
    assert [run["calls"] for run in apps[0].session()["runs"]] == [1]


def test_a_key_with_another_body_is_refused_locally(servers, redis):
    app = servers[0].new_app()
    spend(app, 1, key="once")
    with frozen(redis, *servers):
        assert spend(app, 2, key="once").json()["code"] == "idempotency_conflict"


@pytest.mark.parametrize("fate", ["lost", "applied", "late"])
@pytest.mark.parametrize("has_session", [True, False], ids=["known", "new"])
def test_any_write_may_be_in_doubt(servers, monkeypatch, fate, has_session):
    """First the request's own write fails, and then each write of its write-back in turn."""
    server, state = servers[0], servers[0].services.state
    writes = [
        (state.sessions, "commit"),
        (state.sessions, "keep_receipt"),
        (state.ledgers, "post"),
        (state.trips, "add"),
    ]
    for first, second in [(0, 1), (1, 2), *((1, later) for later in range(3, 11))]:
        app, late, numbers = server.new_app(budget=CAPS), [], itertools.count()
        if has_session:
            app.guard(customer_id="ann")

        def doubtful(write, late=late, numbers=numbers, failing=(first, second)):
            async def send(*arguments):
                if next(numbers) not in failing:
                    return await write(*arguments)
                if fate == "applied":
                    await write(*arguments)
                elif fate == "late":
                    late.append(lambda: write(*arguments))
                raise StoreUnavailableError("No reply.")

            return send

        with monkeypatch.context() as patch:
            for part, name in writes:
                patch.setattr(part, name, doubtful(getattr(part, name)))
            answer = spend(app, 7, key=second % 2 and "k", call_count=501).json()
            written_back(server)
        for write in late:
            server.run(write())

        assert (answer["local"], answer["reason"]) == (True, "budget")
        assert_spent(app, 7)
        assert [event["id"] for event in app.events()] == [answer["event_id"]]


def test_a_store_that_flaps_loses_nothing(servers, redis):
    apps = on_both(servers, budget=CAPS)
    for step in range(200):
        if step % 10 == 0:
            redis.run("CONFIG", "SET", "maxmemory", step // 10 % 2)
        spend(apps[step % 3 % 2], "0.25", key=step % 2 and f"k{step}").raise_for_status()
    redis.run("CONFIG", "SET", "maxmemory", 0)
    written_back(*servers)
    assert_spent(apps[0], 50)


def test_a_store_that_comes_back_empty_gets_the_whole_session(servers, redis):
    app, other = on_both(servers)
    halt(app, run_id="halted")
    spend(app, 1)
    with write_back_held(servers[0]):
        with frozen(redis):
            spend(app, 2)
        wait_until(lambda: all(map(is_up, servers)))
        redis.run("FLUSHALL")
    answer = other.guard(run_id="halted", tool_name="anything").json()
    assert (answer["halt"], answer["budget"]["spent_usd"]) == (True, "3")


@pytest.mark.parametrize("erased", ["customer", "session", "app"])
def test_an_erasure_is_not_undone(servers, redis, erased):
    app, other = on_both(servers, budget=CAPS)
    spend(app, 1)
    known = set(redis.run("KEYS", "*:s:*"))
    with write_back_held(servers[0]):
        with frozen(redis):
            spend(app, 2)
            halt(app)
        written_back(servers[1])
        path = {
            "customer": f"/api/apps/{app.app_id}/customers/ann",
            "session": "/api/sessions/s?erase=true",
            "app": f"/api/apps/{app.app_id}",
        }[erased]
        other.admin.delete(path).raise_for_status()
        (gone,) = known - set(redis.run("KEYS", "*:s:*"))

    assert not redis.run("EXISTS", gone)
    if erased == "app":
        assert redis.run("KEYS", b"*%b*" % gone.split(b":")[3]) == []
    else:
        assert (app.events(), runs(app)) == ([], [])
        assert usage_by_customer(app) == {None if erased == "customer" else "ann": 3}
        with frozen(redis, *servers):
            assert app.guard(**CALL).status_code == 200


def test_a_shutdown_writes_back(tmp_path, monkeypatch):
    monkeypatch.setattr("runguard.guard.local.write_back._PAUSE_SECONDS", 3600)
    with LocalRedis() as redis, ThreadServer(data_dir=tmp_path, redis_url=redis.url) as other:
        with ThreadServer(data_dir=tmp_path, redis_url=redis.url) as server:
            app, survivor = on_both((server, other), budget=CAPS)
            with frozen(redis):
                assert spend(app, 2).json()["local"]
            wait_until(lambda: is_up(server) and is_up(other))
            assert server.services.guard.fallback.backlogs
        assert_spent(survivor, 2)


def test_more_holds_than_a_session_remembers_are_settled_elsewhere(servers, redis):
    app, other = on_both(servers, budget=CAPS)
    with write_back_held(servers[0]):
        with frozen(redis):
            for _ in range(300):
                spend(other, "0.01", app.guard(reserve_usd=0.1, customer_id="ann").json()["hold_id"])
        written_back(servers[1])
        spend(other, 1, "another hold")
    assert_spent(app, 4)


def test_a_write_back_that_overtakes_a_settlement_leaves_nothing_held(servers, redis, monkeypatch):
    app, other = on_both(servers, budget=CAPS)
    sessions = servers[1].services.state.sessions
    commit, may_commit, is_waiting = sessions.commit, threading.Event(), threading.Event()

    async def slow_commit(*arguments):
        is_waiting.set()
        await asyncio.to_thread(may_commit.wait, 30)
        return await commit(*arguments)

    with ThreadPoolExecutor() as pool:
        with write_back_held(servers[0]):
            with frozen(redis):
                hold_id = app.guard(reserve_usd=5, customer_id="ann").json()["hold_id"]
            written_back(servers[1])
            monkeypatch.setattr(sessions, "commit", slow_commit)
            settling = pool.submit(spend, other, 2, hold_id)
            assert is_waiting.wait(30)
        may_commit.set()
        settling.result().raise_for_status()
    assert_spent(app, 2)

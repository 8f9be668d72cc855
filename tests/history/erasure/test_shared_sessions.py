"""One session, or one run, has served several customers. Each can be erased, and the others keep theirs."""

import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from runguard.engine.session import SESSION_IDLE_SECONDS
from tests.history.erasure.raw import places_with
from tests.history.erasure.work import cost_by_customer, erase_customer, new_mark, queues_held, settle
from tests.support.backends import wait_until
from tests.support.upstream import Say


def loop(app, room, customer, run_id, times=3):
    """Returns the last answer."""
    body = {"session_id": room, "run_id": run_id, "customer_id": customer, "usage": {"cost_usd": "0.1"}}
    body |= {"tool_name": f"get_{customer}", "tool_args": {"url": f"https://{customer}.test/orders"}}
    for _ in range(times):
        answer = app.http.post("/api/guard", json=body, headers={"Idempotency-Key": new_mark()})
    return answer.json()


def trips(app):
    return [app.admin.get(f"/api/events/{event['id']}").json() for event in app.events()]


def callers(timeline):
    return {call["tool"].removeprefix("get_") for entry in timeline for call in entry.get("calls", ())}


@pytest.mark.parametrize(("erased", "has_one_run"), [(0, True), (1, False), (2, True)])
def test_any_customer_is_erased_and_the_others_keep_what_guards_them(server, erased, has_one_run):
    app, room, customers = server.new_app(), new_mark(), [new_mark() for _ in range(3)]
    for customer in customers:
        loop(app, room, customer, "ours" if has_one_run else f"run-{customer}")
    app.admin.post(f"/api/sessions/{room}/stop", json={"app_id": "shop"}).raise_for_status()
    before, gone = app.session(room), customers.pop(erased)
    kept = [trip["id"] for trip in trips(app) if trip["customer_id"] != gone]
    assert len(kept) == 2

    erase_customer(app, gone)

    assert places_with(server, gone) == []
    assert [trip["id"] for trip in trips(app)] == kept
    assert callers(trips(app)[0]["timeline"]) == callers(app.session(room)["timeline"]) == set(customers)
    assert [event["customer_id"] for event in app.events(q=f"{customers[0]}.test")] == customers[:1]
    assert app.session(room)["checks"]["budget"] == before["checks"]["budget"]
    assert len(app.admin.get("/api/runs").json()["runs"]) == (1 if has_one_run else 2)
    assert app.guard(room, customer_id=customers[0], tool_name="pay").json()["reason"] == "stopped"
    for customer in customers:
        erase_customer(app, customer)
    assert places_with(server, room) == []


def test_a_halt_outlasts_the_customer_who_caused_it(server):
    app, mark = server.new_app(), new_mark()
    app.guard("room", run_id="ours", customer_id="bo", tool_name="greet").raise_for_status()
    assert loop(app, "room", mark, "ours", times=6)["halt"]
    assert mark in loop(app, "room", "bo", "ours", times=1)["detail"]
    erase_customer(app, mark)
    assert places_with(server, mark) == []
    assert app.guard("room", run_id="ours", customer_id="bo", tool_name="pay").json()["halt"]


def test_a_session_that_has_ended_is_told_apart_by_its_history(server):
    app, room, first, second = server.new_app(), new_mark(), new_mark(), new_mark()
    app.trip(room, tool_args=f"early {first}")
    for customer in (first, second):
        app.guard(room, customer_id=customer, tool_name="read", tool_args=customer).raise_for_status()
    app.admin.post(f"/api/sessions/{room}/stop", json={"app_id": "shop"}).raise_for_status()
    settle(server)
    server.clock.advance(2 * SESSION_IDLE_SECONDS)
    erase_customer(app, second)
    assert places_with(server, second) == []
    assert (len(app.events()), len(app.admin.get("/api/stops").json()["stops"])) == (1, 1)
    erase_customer(app, first)
    assert places_with(server, first) == places_with(server, room) == []


def test_a_late_comer_to_a_crowded_room_is_erased_from_queued_trips(server, monkeypatch):
    app, mark = server.new_app(), new_mark()
    with queues_held(server, monkeypatch):
        for number in range(20):
            loop(app, "room", f"c{number}", "ours", times=1)
        loop(app, "room", mark, "ours", times=1)
        loop(app, "room", "last", "ours")
        erase_customer(app, mark)
        assert places_with(server, mark) == []
    (trip,) = trips(app)
    assert (trip["customer_id"], len(callers(trip["timeline"]))) == ("last", 21)


def test_a_resume_leaves_each_run_with_its_customer(server):
    app, mark = server.new_app(), new_mark()
    loop(app, "room", mark, f"run-{mark}")
    loop(app, "room", "bo", "run-bo")
    app.admin.post("/api/sessions/room/resume", json={"app_id": "shop"}).raise_for_status()
    runs = app.admin.get("/api/runs").json()["runs"]
    assert {run["run_id"]: run["customer_id"] for run in runs} == {f"run-{mark}": mark, "run-bo": "bo"}


def test_their_model_call_in_flight_does_not_return_to_a_shared_session(server, upstream):
    app, mark, gate = server.new_app(openai_upstream=upstream.url), new_mark(), threading.Event()
    upstream.script = lambda request: Say(calls=[("lookup", {"name": mark})], gate=gate)
    app.guard("room", customer_id="bo", usage={"cost_usd": 1}).raise_for_status()
    headers = {
        "X-Session-ID": "room",
        "X-Customer-ID": mark,
        "X-Run-ID": mark,
        "Authorization": "Bearer sk-test",
    }
    body = {"model": "gpt-5", "messages": [{"role": "user", "content": mark}]}
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(app.http.post, "/v1/chat/completions", json=body, headers=headers)
        try:
            wait_until(lambda: upstream.requests)
            erase_customer(app, mark)
        finally:
            gate.set()
        assert answer.result().status_code == 200
    wait_until(lambda: cost_by_customer(app) == {"bo": 1, None: Decimal("0.000325")})
    assert places_with(server, mark) == []
    assert app.session("room")["checks"]["budget"]["holds"] == 0

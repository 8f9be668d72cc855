"""After an erasure, the stores' raw contents hold none of the text, and all else is as it was."""

import functools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from aiohttp import web
from sqlalchemy import delete

from runguard.common.times import utc
from runguard.history import writer as history_writer
from runguard.history.erasure import portions
from runguard.history.runs.tables import runs
from runguard.state.base import StoreUnavailableError
from runguard.wire import CapUse
from tests.history.erasure.raw import places_with, rows
from tests.history.erasure.work import (
    add_channel,
    cost_by_customer,
    erase_customer,
    new_mark,
    queues_held,
    settle,
    usage,
    work,
)
from tests.support.backends import wait_until
from tests.support.servers import ThreadServer
from tests.support.state import app_of
from tests.support.upstream import Say


def view_of(app, mark):
    customer = f"{mark}@example.com"
    return (
        [app.admin.get(f"/api/events/{event['id']}").json() for event in app.events(q=mark)],
        app.admin.get("/api/runs", params={"app_id": app.app_id, "customer_id": customer}).json(),
        [app.session(f"{mark}-{name}") for name in ("late", "loop", "stopped")],
        app.admin.get(f"/api/apps/shop/customers/{customer}").json(),
        cost_by_customer(app)[customer],
    )


def test_a_customer_is_gone_everywhere_and_nothing_else_is(server, receiver, monkeypatch):
    monkeypatch.setattr(portions, "ROWS", 2)
    app, mark, other = server.new_app(), new_mark(), new_mark()
    add_channel(app, receiver)
    work(app, other)
    customer = work(app, mark)
    settle(server)
    totals, others = usage(app), view_of(app, other)
    tables = {place.removeprefix("table ") for place in places_with(server, mark)}
    assert tables >= {"events", "event_details", "runs", "spend", "notifications", "stops"}
    assert tables >= {"customer_caps", "audit_entries", "rejections"}

    erase_customer(app, customer)

    assert places_with(server, mark) == []
    assert (usage(app), view_of(app, other)) == (totals, others)
    assert cost_by_customer(app) == {None: Decimal("3.3"), f"{other}@example.com": Decimal("3.3")}
    entry = app.admin.get("/api/audit").json()["entries"][0]
    assert (entry["action"], entry["target"]) == ("customer.erased", "apps/shop/customers/(erased)")
    assert entry["before"] == {"sessions": 4, "runs": 4, "trips": 3}
    account_id = server.services.keys.known(app.key).reach.account_id
    assert sum(row.trips for row in rows(server)["trip_counts"] if row.account_id == account_id) == 3
    repeat = {"session_id": f"{other}-loop", "run_id": f"run-{other}", "customer_id": f"{other}@example.com"}
    repeat |= {"tool_name": "search", "tool_args": f"orders of {other}"}
    assert (
        app.http.post("/api/guard", json=repeat, headers={"Idempotency-Key": f"{other}0"}).status_code == 200
    )


def test_what_is_still_queued_is_erased_and_never_alerted(server, receiver, monkeypatch):
    app, mark = server.new_app(), new_mark()
    add_channel(app, receiver)
    with queues_held(server, monkeypatch):
        customer = work(app, mark)
        kept = app.trip("someone else", tool_name="fetch")["event_id"]
        assert "table events" not in places_with(server, mark)
        erase_customer(app, customer)
        assert places_with(server, mark) == []
    assert [event["id"] for event in app.events()] == [kept]
    assert cost_by_customer(app) == {None: Decimal("3.3")}
    receiver.wait_for(1)
    assert [json.loads(got.body)["data"]["id"] for got in receiver.requests] == [kept]


def test_a_batch_that_another_server_was_carrying_brings_nothing_back(server, receiver, monkeypatch):
    app, mark, services = server.new_app(), new_mark(), server.services
    add_channel(app, receiver)
    with queues_held(server, monkeypatch):
        customer = work(app, mark)
        stored = app_of(server, app)
        server.run(services.state.of(stored.account_id).sync())
        (carried,) = history_writer._portions(server.run(services.state.sql.pending(1000, stored.account_id)))
        assert sum(len(step.trips) for _, steps in carried for step in steps) == 3
        erase_customer(app, customer)
    now = server.clock()
    spent = CapUse(stored.uid, "customer_daily_usd", customer, utc(now).date().isoformat(), 4, 4)
    server.run(services.database.write(history_writer._store, carried, [spent], now))
    assert places_with(server, mark) == []
    assert cost_by_customer(app) == {None: Decimal("3.3")}


@pytest.mark.parametrize("has_session", [True, False])
@pytest.mark.parametrize("stream", [True, False])
def test_a_model_call_in_flight_is_charged_to_nobody(server, upstream, has_session, stream):
    app, mark, gate = server.new_app(openai_upstream=upstream.url), new_mark(), threading.Event()
    upstream.script = lambda request: Say(calls=[("lookup", {"name": mark})], gate=gate)
    headers = {"X-Customer-ID": mark}
    if has_session:  # which alone knows the customer
        app.guard(f"{mark}-chat", customer_id=mark).raise_for_status()
        headers = {"X-Session-ID": f"{mark}-chat"}
    body = {"model": "gpt-5", "messages": [{"role": "user", "content": mark}], "stream": stream}
    headers["Authorization"] = "Bearer sk-test"
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(app.http.post, "/v1/chat/completions", json=body, headers=headers)
        try:
            wait_until(lambda: upstream.requests)
            erase_customer(app, mark)
            server.clock.advance(400)  # so that a stream renews its hold
        finally:
            gate.set()
        assert answer.result().status_code == 200
    wait_until(lambda: usage(app))
    assert cost_by_customer(app) == {None: Decimal("0.000325")}
    assert places_with(server, mark) == []


def test_a_background_response_is_still_charged_when_it_is_retrieved(server, upstream):
    app, mark = server.new_app(openai_upstream=upstream.url), new_mark()
    queued = {"id": "resp_1", "object": "response", "model": "gpt-5", "status": "queued", "background": True}
    done = queued | {"status": "completed", "usage": {"input_tokens": 0, "output_tokens": 100_000}}
    upstream.script = lambda request: web.json_response(queued if request.method == "POST" else done)
    headers = {"Authorization": "Bearer sk-test"}
    own = headers | {"X-Session-ID": f"{mark}-job", "X-Customer-ID": mark}
    body = {"model": "gpt-5", "input": "Research this", "background": True}
    app.http.post("/v1/responses", json=body, headers=own).raise_for_status()
    wait_until(lambda: usage(app))
    erase_customer(app, mark)
    app.http.get("/v1/responses/resp_1", headers=headers).raise_for_status()
    wait_until(lambda: cost_by_customer(app) == {None: 1})
    assert places_with(server, mark) == []


def test_a_customer_who_comes_back_is_new(server):
    app, mark = server.new_app(budget={"customer_daily_usd": 4, "app_daily_usd": 100}), new_mark()
    customer = work(app, mark)
    erase_customer(app, customer)
    answer = app.guard(f"{mark}-stopped", customer_id=customer, tool_name="pay", usage={"cost_usd": 1}).json()
    assert (answer["allowed"], answer["budget"]["customer_remaining_usd"]) == (True, "3")
    trip = app.trip(f"{mark}-loop", customer_id=customer)
    assert [event["id"] for event in app.events()] == [trip["event_id"]]
    assert cost_by_customer(app) == {None: Decimal("3.3"), customer: 1}


def test_a_session_with_no_run_row_is_found_by_its_hash(server):
    app, mark = server.new_app(), new_mark()
    app.trip(f"{mark}-old", tool_args=mark)
    app.guard(f"{mark}-old", customer_id=mark)
    settle(server)
    server.run(server.services.database.write(lambda connection: connection.execute(delete(runs)).rowcount))
    erase_customer(app, mark)
    assert places_with(server, mark) == []


def test_a_session_id_that_now_serves_another_customer_keeps_their_part(server):
    app, mark = server.new_app(), new_mark()
    app.trip("kiosk", tool_args=mark, customer_id=mark)
    app.admin.delete("/api/sessions/kiosk").raise_for_status()
    kept = app.trip("kiosk", customer_id="next")["event_id"]
    erase_customer(app, mark)
    assert places_with(server, mark) == []
    assert ([event["id"] for event in app.events()], app.session("kiosk")["customer_id"]) == ([kept], "next")


def test_other_servers_forget_the_caps_and_do_not_publish_them_again(server):
    app, mark = server.new_app(), new_mark()
    customer = work(app, mark)
    uid = server.services.keys.known(app.key).app.uid
    with ThreadServer(**server.stores) as second:
        assert customer in second.services.customer_caps.of(uid)
        erase_customer(app, customer)
        second.run(second.services.customer_caps.publish(even_if_current=True))
        assert customer not in second.services.customer_caps.of(uid)
        assert places_with(server, mark) == []


@pytest.mark.parametrize("step", ["usual.scan", "guard.sessions.forget", "sql.scan_marks", "scrub"])
def test_an_erasure_that_fails_halfway_says_so_and_can_be_repeated(server, monkeypatch, step):
    app, mark = server.new_app(), new_mark()

    def fail(*_):
        raise StoreUnavailableError("It is down.")

    with queues_held(server, monkeypatch), monkeypatch.context() as patch:
        customer = work(app, mark)
        *path, name = step.split(".")
        root = server.services if "guard" in path else server.services.state
        patch.setattr(functools.reduce(getattr, path, root), name, fail)
        assert app.admin.delete(f"/api/apps/shop/customers/{customer}").status_code == 503
    erase_customer(app, customer)
    assert places_with(server, mark) == []
    assert cost_by_customer(app) == {None: Decimal("3.3")}


def test_a_session_that_is_no_longer_live_is_found_in_its_app_and_erased(server):
    account, mark = new_mark(), new_mark()
    app, other = server.new_app("shop", account), server.new_app("blog", account)
    app.trip(f"{mark}/1", tool_args=mark, run_id=mark, customer_id="ann", usage={"cost_usd": "0.5"})
    kept = app.trip("another", customer_id="ann")["event_id"]
    app.admin.delete(f"/api/sessions/{mark}/1").raise_for_status()
    assert app.http.delete(f"/api/sessions/{mark}/1?erase=true").status_code == 403
    assert server.new_app().admin.delete(f"/api/sessions/{mark}/1?erase=true").status_code == 404
    for _ in range(2):
        assert other.admin.delete(f"/api/sessions/{mark}/1?erase=true").status_code == 204
    assert places_with(server, mark) == []
    assert [event["id"] for event in app.events()] == [kept]
    assert cost_by_customer(app) == {"ann": Decimal("1.5")}


def test_a_session_in_two_apps_needs_its_app_named(server):
    account = new_mark()
    apps = [server.new_app(name, account) for name in ("blog", "shop")]
    for app in apps:
        app.trip()
    answer = apps[0].admin.delete("/api/sessions/s?erase=true")
    assert (answer.status_code, "blog, shop" in answer.json()["detail"]) == (422, True)
    assert apps[0].admin.delete("/api/sessions/s?erase=true&app_id=blog").status_code == 204
    assert [len(app.events()) for app in apps] == [0, 1]
    assert [app.admin.get(f"/api/sessions/s?app_id={app.app_id}").status_code for app in apps] == [404, 200]

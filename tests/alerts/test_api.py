"""Channels through a running server, from a refused call to the alert."""

import base64
import signal
from dataclasses import replace

import pytest
from standardwebhooks import Webhook

from runguard.alerts.channel_queries import MAX_CHANNELS
from runguard.alerts.kinds import KINDS
from tests.alerts.receiver import HANG
from tests.support.backends import LocalPostgres, wait_until
from tests.support.servers import DEAD_URL, ProcessServer, ThreadServer

CHANNELS = "/api/apps/shop/channels"


def create(app, url, kind="webhook", **fields):
    answer = app.admin.post(CHANNELS, json={"kind": kind, "url": url, **fields})
    assert answer.status_code == 201, answer.text
    return answer.json()


def deliveries(app, channel, **query):
    return app.admin.get(f"{CHANNELS}/{channel['id']}/deliveries", params=query).json()["deliveries"]


def wait_for_answer(app, channel, status):
    return wait_until(lambda: [d for d in deliveries(app, channel) if d["status_code"] == status])[0]


def test_503_then_429_then_200_is_one_alert_that_verifies(any_server, any_app, receivers, monkeypatch):
    receiver = receivers(503, (429, {"Retry-After": "30"}), 200)
    began = any_server.clock()  # it stands still, so that no retry comes before the test has seen the wait
    monkeypatch.setattr(type(any_server.clock), "__call__", lambda clock: began + clock.offset)
    channel = create(any_app, receiver.url)
    refusal = any_app.trip()
    receiver.wait_for(1)
    for status, seconds in ((503, 6), (429, 30)):
        assert wait_for_answer(any_app, channel, status)["status"] == "pending"
        any_server.clock.advance(seconds)
    delivery = wait_for_answer(any_app, channel, 200)
    assert (delivery["status"], delivery["attempts"], delivery["detail"]) == ("delivered", 3, None)
    assert receiver.ids == [delivery["id"]] * 3
    assert len({request.headers["webhook-timestamp"] for request in receiver.requests}) == 3
    first, *later = [Webhook(channel["secret"]).verify(sent.body, sent.headers) for sent in receiver.requests]
    assert later == [first, first]
    (event,) = any_app.events()
    event = {name: value for name, value in event.items() if not name.startswith(("shadow", "verdict"))}
    assert first["data"] == event | {"url": f"{any_server.url}/trips/{refusal['event_id']}"}
    assert (first["type"], first["timestamp"]) == ("trip.created", event["at"])
    assert deliveries(any_app, channel, status="failed") == []


def test_one_alert_for_an_episode_on_each_kind_of_channel(app, receivers):
    by_kind = {kind: receivers() for kind in ("slack", "pagerduty", "webhook")}
    channels = [create(app, receiver.url, kind, routing_key="R" * 32) for kind, receiver in by_kind.items()]
    refusal = app.trip(tool_name="<!channel>")
    assert app.guard(tool_name="<!channel>", tool_args="refund policy").status_code == 409
    for channel, receiver in zip(channels, by_kind.values(), strict=True):
        wait_for_answer(app, channel, 200)
        assert len(deliveries(app, channel)) == len(receiver.requests) == 1
        assert f"/trips/{refusal['event_id']}".encode() in receiver.requests[0].body
    assert b"<!channel>" not in by_kind["slack"].requests[0].body
    assert by_kind["pagerduty"].requests[0].json["routing_key"] == "R" * 32


def test_a_daily_cap_warns_and_then_31_refused_sessions_make_one_alert_and_a_summary(
    any_server, any_app, receivers
):
    app, receiver = any_app, receivers()
    any_server.clock.advance(86400 - any_server.clock() % 86400)  # so that the day does not end on the way
    channel = create(app, receiver.url, "pagerduty", routing_key="R" * 32)
    app.set_policy(budget={"app_daily_usd": "5"})
    app.guard("first", usage={"cost_usd": "4"})
    assert receiver.wait_for(1).json["payload"]["summary"].startswith("shop has used 80% of its daily cap")
    app.guard("first", usage={"cost_usd": "1"})
    assert {app.guard(f"s{n}", tool_name=f"tool{n}").status_code for n in range(31)} == {409}
    trips = len(app.events())
    assert trips >= 31
    assert sorted(one["type"] for one in deliveries(app, channel)) == [
        "cap.spent",
        "cap.warning",
        "trip.summary",
    ]
    for count in (2, 3):
        wait_until(lambda count=count: len(deliveries(app, channel, status="delivered")) >= count - 1)
        any_server.clock.advance(60)
    summary = receiver.wait_for(3).json
    assert summary["payload"]["summary"].startswith(f"RunGuard halted {trips - 1} more runs in shop")
    assert summary["dedup_key"] == receiver.requests[1].json["dedup_key"]


def test_a_customers_cap_alerts_with_their_id(any_app, receivers):
    receiver = receivers()
    create(any_app, receiver.url)
    any_app.set_policy(budget={"customer_monthly_usd": "5"})
    any_app.guard(customer_id="<b>ann</b>", usage={"cost_usd": "4.5"})
    alert = receiver.wait_for(1).json
    assert (alert["type"], alert["data"]["customer_id"], alert["data"]["period"]) == (
        "cap.warning",
        "<b>ann</b>",
        "month",
    )


def test_shadow_trips_page_no_one(app, receivers):
    channel = create(app, receivers().url)
    app.set_policy(spiral={"mode": "shadow"})
    for _ in range(3):
        app.guard(tool_name="search", tool_args="refund policy").raise_for_status()
    assert [event["shadow"] for event in app.events()] == [True]
    assert deliveries(app, channel) == []


def test_hanging_channels_delay_neither_another_nor_a_decision(app, receivers):
    slow, quick = receivers(*[HANG] * 12), receivers()
    stuck = [create(app, slow.url) for _ in range(12)]
    create(app, quick.url)
    app.trip("first")
    slow.wait_for(12)
    app.trip("second", "fetch")
    quick.wait_for(2)
    assert {delivery["detail"] for delivery in deliveries(app, stuck[0])} == {None}  # none has timed out yet
    for channel in stuck:
        app.admin.delete(f"{CHANNELS}/{channel['id']}").raise_for_status()


def test_create_list_test_and_delete(any_app, receivers):
    app, receiver = any_app, receivers(200, 503)
    hook = create(app, receiver.url, name="On call \0")
    pager = create(app, DEAD_URL, "pagerduty", routing_key="R" * 32)
    secret = hook.pop("secret")
    listing = app.admin.get(CHANNELS)
    assert [channel["id"] for channel in listing.json()["channels"]] == [hook["id"], pager["id"]]
    assert (hook["host"], "secret" in pager) == ("127.0.0.1", False)
    assert not [text for text in ("s3cr3t", secret, "RRRR") if text in listing.text]

    passed, failed = [app.admin.post(f"{CHANNELS}/{hook['id']}/test").json() for _ in range(2)]
    assert (passed["status"], passed["event_id"]) == ("delivered", None)
    assert (failed["status"], failed["detail"]) == ("failed", "The answer was HTTP 503.")
    assert deliveries(app, hook) == [failed, passed]
    assert (
        Webhook(secret).verify(receiver.requests[0].body, receiver.requests[0].headers)["type"]
        == "channel.test"
    )

    assert [app.admin.delete(f"{CHANNELS}/{hook['id']}").status_code for _ in range(2)] == [204, 404]
    assert app.admin.get(CHANNELS).json() == {"channels": [pager], "inherited": []}
    assert app.admin.get(f"{CHANNELS}/%00/deliveries").status_code == 404


def test_a_url_is_called_as_it_was_given(app, receivers):
    receiver = receivers()
    base = f"http://user:p%40ss@127.0.0.1:{receiver.port}"
    for given, sent in (("/run?sp=%2Fa%2Fb&sig=x%3D%7E", None), ("/café", "/caf%C3%A9"), ("", "/")):
        app.admin.post(f"{CHANNELS}/{create(app, f' {base}{given} ')['id']}/test")
        request = receiver.requests.pop()
        assert request.path == (sent or given)
        assert request.headers["authorization"] == f"Basic {base64.b64encode(b'user:p@ss').decode()}"


def test_accounts_and_apps_are_kept_apart(any_server, receivers):
    receiver = receivers()
    owner, stranger = any_server.new_app(account="alerts-owner"), any_server.new_app()
    sibling = any_server.new_app("other", account="alerts-owner")
    channel = create(owner, receiver.url)
    for other in (stranger, sibling):
        path = f"/api/apps/{other.app_id}/channels"
        assert other.admin.get(path).json() == {"channels": [], "inherited": []}
        for method, end in (("POST", "/test"), ("GET", "/deliveries"), ("DELETE", "")):
            assert other.admin.request(method, f"{path}/{channel['id']}{end}").status_code == 404
        other.trip()
    assert owner.http.get(CHANNELS).status_code == 403
    assert (deliveries(owner, channel), receiver.requests) == ([], [])

    event_id = owner.trip()["event_id"]
    wait_for_answer(owner, channel, 200)
    services = any_server.services
    apps = [services.keys.known(app.key).app for app in (owner, stranger)]
    assert [len(any_server.run(services.channels.deliveries_of_event(app, event_id))) for app in apps] == [
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({}, "kind"),
        ({"kind": "email", "url": DEAD_URL}, "kind"),
        ({"kind": "slack"}, "url"),
        ({"kind": "pagerduty", "url": DEAD_URL}, "routing_key"),
        ({"kind": "pagerduty", "url": DEAD_URL, "routing_key": "s3cr3t key"}, "routing_key"),
        *[
            ({"kind": "webhook", "url": url}, "url")
            for url in [
                *("hooks.example/s3cr3t", "ftp://a.example/s3cr3t", "https:///s3cr3t", "http://[s3cr3t/", 7),
                *(
                    "http://a.example:s3cr3t/",
                    "http://a.example:99999/",
                    "http://a.example:0/",
                    "http://a..example",
                ),
                *(
                    "http://a.example/s3cr3t\r\nX: y",
                    "http://a.example/a b",
                    "http://<b>.example/",
                    "http://a/" * 999,
                ),
            ]
        ],
    ],
    ids=lambda value: str(value).replace(DEAD_URL, "url")[-30:],
)
def test_bad_input_names_its_field_and_quotes_no_secret(app, body, field):
    answer = app.admin.post(CHANNELS, json=body)
    assert answer.status_code == 422
    assert answer.json()["detail"].startswith(f"{field}: ")
    assert "s3cr3t" not in answer.text


def test_pagerduty_needs_no_url_and_other_spellings_are_understood(app, receivers, monkeypatch):
    receiver = receivers(202)
    monkeypatch.setitem(KINDS, "pagerduty", replace(KINDS["pagerduty"], default_url=receiver.url))
    channel = app.admin.post(CHANNELS, data={"type": "PagerDuty", "routingKey": "R" * 32, "url": ""}).json()
    assert app.admin.post(f"{CHANNELS}/{channel['id']}/test").json()["status"] == "delivered"
    assert receiver.requests[0].json["payload"]["severity"] == "info"


def test_the_number_of_channels_is_limited(app):
    for _ in range(MAX_CHANNELS):
        create(app, DEAD_URL)
    answer = app.admin.post(CHANNELS, json={"kind": "slack", "url": DEAD_URL})
    assert (answer.status_code, answer.json()["code"]) == (422, "too_many_channels")


def test_alerts_from_before_and_during_a_postgres_outage_arrive_once(tmp_path, receivers):
    receiver = receivers(HANG)
    with (
        LocalPostgres() as postgres,
        ThreadServer(data_dir=tmp_path, database_url=postgres.url, allow_private_urls=True) as server,
    ):
        app = server.new_app()
        channel = create(app, receiver.url)
        event_ids = [app.trip("before")["event_id"]]
        receiver.wait_for(1)
        postgres.stop()
        receiver.release.set()
        event_ids.append(app.trip("during", "fetch")["event_id"])
        postgres.start()
        path = f"{CHANNELS}/{channel['id']}/deliveries?status=delivered"
        wait_until(lambda: len(app.admin.get(path).json().get("deliveries", ())) == 2)  # 503 at first
    assert [request.json["data"]["id"] for request in receiver.requests] == event_ids


def test_a_pending_alert_survives_a_killed_server(tmp_path, receivers):
    receiver = receivers(503)
    with ProcessServer(data_dir=tmp_path, allow_private_urls=True, log_level="debug") as server:
        app = server.new_app()
        channel = create(app, receiver.url)
        app.trip()
        delivery = wait_for_answer(app, channel, 503)
        server.stop(signal.SIGKILL)
        server.start()
        retry = receiver.wait_for(2)
        assert (
            Webhook(channel["secret"]).verify(retry.body, retry.headers)["data"]["id"] == delivery["event_id"]
        )
        assert receiver.ids == [delivery["id"]] * 2
        wait_until(lambda: "An alert was delivered." in server.log)
        assert "s3cr3t" not in server.log

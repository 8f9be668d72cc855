import pytest
from msgspec.structs import replace

from runguard.common.times import iso
from runguard.guard.request import Request
from runguard.history.trips.events import EventFilter, find_events, store_trips
from runguard.jobs import Jobs
from runguard.wire import Step, Trip, TripEvent
from tests.support.servers import ThreadServer


def sessions(events):
    return [event["session_id"] for event in events]


def test_a_trip_comes_with_its_evidence_and_the_timeline_up_to_it(any_app):
    any_app.guard(tool_name="fetch", tool_args={"url": "https://a.example", "api_key": "hunter2hunter2"})
    any_app.guard(
        results={"output": "x" * 5000}, usage={"cost_usd": "0.5"}, context={"tokens": 1200}, worker="w"
    )
    for _ in range(8):
        refused = any_app.guard(
            tool_name="search", tool_args="refund policy", results={"output": "Nothing"}
        ).json()
        if not refused["allowed"]:
            break
    any_app.guard(tool_name="later")

    response = any_app.admin.get(f"/api/events/{refused['event_id']}")
    event = response.json()
    assert (event["reason"], event["detail"], event["evidence"]) == (
        "spiral",
        refused["detail"],
        refused["evidence"],
    )
    first, second, *_, last = event["timeline"]
    assert first["calls"][0]["preview"] == '{"api_key":"[masked]","url":"https://a.example"}'
    assert (second["results"][0]["number"], len(second["results"][0]["preview"])) == (1, 301)
    assert second["figures"]["budget"]["spent_usd"] == "0.5"
    assert second["figures"]["context"]["tokens"] == 1200
    assert second["figures"]["delegation"]["total"] == 1
    assert (last["decision_id"], last["allowed"]) == (refused["decision_id"], False)
    assert last["figures"]["spiral"]["similarity"] == 1
    assert "hunter2" not in response.text


def test_previews_can_be_turned_off(any_server):
    app = any_server.new_app(store_previews=False)
    refused = app.trip(tool_args="confidential merger")
    assert "merger" not in app.admin.get(f"/api/events/{refused['event_id']}").text + str(app.session())
    assert app.events(q="merger") == []


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("efun", ["english"]),
        ("POLICY refund", ["english"]),
        ("天气", ["chinese"]),
        ("МОСКВ", ["russian"]),
        ("weather_", ["russian", "chinese"]),
        ("chines", ["chinese"]),
        ("refund 天气", []),
        ("%", []),
        ("re_und", []),
    ],
)
def test_search_finds_parts_of_words_in_any_script(any_app, query, found):
    any_app.trip("english")
    any_app.trip("chinese", "weather_api", "北京今天的天气")
    any_app.trip("russian", "weather_api", {"q": "погода в Москве"})
    assert sessions(any_app.events(q=query)) == found


def test_filters(any_server, any_app):
    any_app.trip("old")
    any_server.clock.advance(3600)
    between = iso(any_server.clock() - 1800)
    any_app.guard("new", usage={"cost_usd": 10})
    assert sessions(any_app.events()) == ["new", "old"]
    for filters in ({"reason": "spiral"}, {"tool_name": "search"}, {"session_id": "old"}, {"until": between}):
        assert sessions(any_app.events(**filters)) == ["old"]
    assert sessions(any_app.events(since=between, app_id="shop", q="")) == ["new"]


def test_pages_neither_skip_nor_repeat_when_trips_arrive(any_app):
    for n in range(7):
        any_app.guard(f"s{n}", usage={"cost_usd": 10})
    seen, cursor = [], ""
    while cursor is not None:
        page = any_app.admin.get("/api/events", params={"limit": 3, "cursor": cursor}).json()
        seen += sessions(page["events"])
        cursor = page["next_cursor"]
        any_app.guard(f"late{len(seen)}", usage={"cost_usd": 10})
    assert seen == [f"s{n}" for n in reversed(range(7))]


@pytest.mark.parametrize("wrong", [{"limit": 501}, {"cursor": "nonsense"}, {"since": "last week"}])
def test_a_wrong_filter_is_named(app, wrong):
    response = app.admin.get("/api/events", params=wrong)
    assert (response.status_code, response.json()["detail"].partition(":")[0]) == (422, *wrong)


def test_stats(any_server):
    app = any_server.new_app(context={"mode": "shadow"})
    app.trip("a")
    app.trip("b")
    any_server.clock.advance(86_400)
    app.guard("c", context={"tokens": 90_000})
    stats = app.admin.get("/api/stats").json()
    assert (stats["total"], stats["shadow"], len(stats["by_day"])) == (3, 1, 30)
    assert [day["checks"] for day in stats["by_day"] if day["trips"]] == [{"spiral": 2}, {"context": 1}]
    assert stats["by_check"] == [{"check": "spiral", "trips": 2}, {"check": "context", "trips": 1}]
    assert stats["by_app"] == [{"app_id": "shop", "trips": 3}]
    assert stats["by_tool"] == [{"tool_name": "search", "trips": 2}]
    assert [event["shadow"] for event in app.events()] == [True, False, False]


def test_events_are_kept_for_30_days(stores):
    with ThreadServer(**stores) as server:
        app = server.new_app()
        start = server.clock()
        app.trip("old")
        server.clock.advance(29 * 86_400)
        app.trip("new")
        assert sessions(app.events()) == ["new", "old"]
        server.clock.advance(2 * 86_400)
        assert sessions(app.events()) == ["new"]

        server.run(Jobs(server.services).prune())
        reach = server.services.keys.known(app.key).reach
        stored, _ = server.run(server.services.database.read(find_events, reach, EventFilter(), start))
        assert sessions(stored) == ["new"]


def test_a_trip_names_its_model_and_flow(any_server, any_app):
    app = any_server.services.keys.known(any_app.key).app
    any_server.run(any_server.services.guard.decide(Request(app, "s", Step(flow="Refund desk"), app.policy)))
    any_app.guard(usage={"model": "gpt-4o", "cost_usd": 0})
    event = any_app.admin.get(f"/api/events/{any_app.trip()['event_id']}").json()
    assert (event["model"], event["flow"]) == ("gpt-4o", "Refund desk")
    assert sessions(any_app.events(q='"refund desk" gpt-4o')) == ["s"]


def test_an_event_says_so_when_its_repeats_halt_the_run(any_app):
    first = any_app.trip()
    assert [event["halt"] for event in any_app.events()] == [False]
    repeats = [any_app.guard(tool_name="search", tool_args="refund policy").json() for _ in range(3)]
    assert [answer["halt"] for answer in repeats] == [False, True, True]
    [event] = any_app.events()
    assert (event["halt"], event["decision_id"]) == (True, first["decision_id"])
    assert any_app.admin.get("/api/stats").json()["total"] == 1


@pytest.mark.parametrize("batches", [[[0, 1]], [[1, 0]], [[0], [1]], [[1], [0]], [[0], [1, 0, 1], [0]]])
def test_a_halt_is_kept_in_any_order_and_is_no_new_trip(any_server, any_app, batches):
    uid = any_server.services.keys.known(any_app.key).app.uid
    refusal = TripEvent(uid, any_server.clock(), "first", None, "spiral", "Refused.", {})
    versions = [
        Trip(uid, "s", event) for event in (refusal, replace(refusal, halt=True, decision_id="third"))
    ]
    new = []
    for batch in batches:
        trips = [(versions[index], []) for index in batch]
        new += any_server.run(any_server.services.database.write(store_trips, trips))[0]
    assert new == [versions[min(batches[0])]]  # alerts are queued for these alone
    assert [event["halt"] for event in any_app.events()] == [True]
    assert any_app.admin.get("/api/stats").json()["total"] == 1

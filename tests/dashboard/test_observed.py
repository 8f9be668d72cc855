"""No page may say or suggest that an agent which only sends spans was stopped, or can be."""

import pytest

from tests.dashboard.test_browser import click
from tests.history.test_verdicts import mark
from tests.observing.exports import ROOMY, Agent, runs, send
from tests.replay.exports import replayed


def observe(app, session="watched"):
    app.set_policy(budget=ROOMY)
    agent = Agent()
    send(app, *agent.loop(8), agent.root(session))
    [trip] = app.events(observed=True)
    return trip["id"]


def controls(page):
    return {"Stop", "Stop session", "Resume", "Resume session"} & {
        *page.texts("button"),
        *page.texts("summary"),
    }


def test_the_pages_of_its_trip_run_and_session_offer_set_up_and_no_stop(app, admin):
    trip_id = observe(app)
    trip = admin.open(f"/trips/{trip_id}")
    for page in (trip, admin.open(f"/runs/{runs(app)[0]['id']}"), admin.open("/sessions", id="watched")):
        [main] = page.all("main")
        assert "Observed" in main.texts(".badge") and not controls(main)
        assert not {"Refused", "Run halted", "Halted", "Shadow"} & set(main.texts(".badge"))
        assert "allowed" not in main.text and "Warned" not in main.text
        assert admin.open(page.link("put RunGuard in its path")).status == 200
    assert trip.texts(".told")[0].startswith("Nothing was stopped. A guarded agent would have been told")
    assert "Observed trip: Spiral" in trip.texts(".badge")
    assert "Calls in this run since: 4 seen." in trip.text
    assert trip.stats["Running for"] == "7 s"  # from the first model call, by the spans, which arrived later


def test_history_and_the_overview_tell_observed_trips_from_stops(app, admin):
    observe(app)
    app.trip()

    def outcomes(**filters):
        return admin.open("/trips", **filters).texts(".badges")

    assert sorted(outcomes()) == ["Observed", "Refused"]
    assert outcomes(observed="true") == outcomes(shadow="true") == ["Observed"]
    assert outcomes(observed="false") == outcomes(shadow="false") == ["Refused"]
    overview = admin.open("/")
    assert [overview.stats[name] for name in ("Trips", "Enforced", "Not stopped")] == ["2", "1", "1"]
    assert admin.open(overview.link("1 observed")).texts(".badges") == ["Observed"]


@pytest.mark.parametrize("stopped", ["app", "session"])
def test_a_stop_does_not_show_an_observed_run_as_stopped(any_app, sign_in, stopped):
    admin = sign_in(any_app)
    observe(any_app, "both")
    any_app.http.post("/api/guard", json={"session_id": "both", "tool_name": "look"}).raise_for_status()
    assert "Stop session" in controls(admin.open("/sessions", id="both"))  # it has a guarded run too
    assert admin.open("/runs").texts("button").count("Stop") == 1
    path = f"/api/apps/{any_app.app_id}/stop" if stopped == "app" else "/api/sessions/both/stop"
    any_app.admin.post(path).raise_for_status()
    assert {run["observed"]: run["state"] for run in runs(any_app)} == {True: "live", False: "halted"}


def test_it_is_marked_exported_and_replayed(app, admin, tmp_path):
    trip_id = observe(app)
    mark(app.admin, trip_id).raise_for_status()
    for url in (f"/trips/{trip_id}/replay.jsonl", "/sessions/replay.jsonl?id=watched&app_id=" + app.app_id):
        report = replayed(admin, url, tmp_path)
        assert [(stop["call"], stop["reason"]) for stop in report["stops"]] == [(4, "spiral")]
        assert [(export["difference"], export["caveats"]) for export in report["exports"]] == [(None, [])]
    assert replayed(admin, "/trips/replay.jsonl", tmp_path)["verdicts"]["wrong"] == {"trips": 1, "stopped": 1}
    exempt = {"spiral": {"ignore_tools": ["search"]}}
    printed = replayed(admin, "/trips/replay.jsonl", tmp_path, exempt, as_json=False)
    assert "was observed with a trip of spiral, and in the replay is observed with no trip" in printed
    assert "no longer stopped" in printed


def test_from_the_overview_to_set_up_on_a_phone(page, app):
    observe(app)
    page.set_viewport_size({"width": 375, "height": 740})
    page.goto("/")
    for link in ("1 observed", "search", "put RunGuard in its path"):
        click(page, "link", link)
        assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert page.url.endswith(f"/apps/{app.app_id}/setup")

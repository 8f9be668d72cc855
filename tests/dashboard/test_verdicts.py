"""Marks on a trip's page, in History and on the Overview."""

import csv
import io
import json

from playwright.sync_api import expect

from tests.accounts.conftest import member  # noqa: F401
from tests.dashboard import stories
from tests.dashboard.test_browser import click
from tests.history.test_verdicts import mark
from tests.replay.exports import replayed
from tests.replay.test_marked_trips import over_a_shared_cap

NOTE = '=1+1 </textarea><script>alert("x")</script>\nSecond line'


def test_mark_a_trip_on_a_phone_change_the_mark_and_take_it_back(page, app):
    page.set_viewport_size({"width": 375, "height": 740})
    page.goto(f"/trips/{app.trip()['event_id']}")
    page.get_by_label("Note").fill(NOTE)
    click(page, "button", "Mark wrong")
    expect(page.get_by_role("status")).to_contain_text("This trip is marked wrong")
    assert page.locator(".verdict-note").inner_text() == NOTE
    assert page.evaluate("document.documentElement.scrollWidth") == 375

    page.get_by_text("Change the mark").click()
    click(page, "button", "Mark right")
    expect(page.get_by_role("status")).to_contain_text("This trip is marked right")
    assert [(event["verdict"], event["verdict_note"]) for event in app.events()] == [("right", NOTE)]
    page.get_by_text("Change the mark").click()
    click(page, "button", "Unmark")
    expect(page.get_by_role("status")).to_have_text("The mark is taken back.")
    assert app.events(verdict="marked") == []


def test_a_viewer_sees_who_marked_a_trip_and_no_form(app, member, sign_in):  # noqa: F811
    event_id, viewer = app.trip()["event_id"], sign_in(url=app.url)
    viewer.sign_in(member(app, "viewer").key)
    mark(member(app, "operator", "On-call"), event_id, note="Paging")
    [shown] = viewer.open(f"/trips/{event_id}").all(".verdict")
    assert shown.text.startswith("Marked wrong by On-call, ") and shown.text.endswith("Paging")
    assert shown.all("form") == []


def test_a_note_that_is_too_long_stays_in_the_form(app, admin):
    page = admin.open(f"/trips/{app.trip()['event_id']}")
    refused = admin.submit(page, "Mark wrong", {"verdict": "wrong", "note": "x" * 1001})
    assert refused.status == 422 and "at most 1000 characters" in refused.texts(".problem")[0]
    assert refused.form("Mark wrong").values()["note"] == "x" * 1001 and app.events(verdict="marked") == []


def test_history_filters_and_exports_by_verdict(any_app, sign_in, tmp_path):
    admin, wrong = sign_in(any_app), stories.delegations(any_app)["event_id"]
    assert "Export marked trips" not in admin.open("/trips").text
    mark(any_app.admin, wrong, note=NOTE)
    mark(any_app.admin, any_app.trip("looping")["event_id"], "right")
    any_app.trip("another", "fetch")
    assert admin.open("/trips").texts(".badges") == [
        "Refused",
        "Refused Marked right",
        "Refused Marked wrong",
    ]
    unmarked = admin.open("/trips", verdict="unmarked")
    assert unmarked.texts(".cover") == ["fetch"] and "Export marked trips" not in unmarked.text

    page = admin.open("/trips", verdict="wrong")
    [row] = csv.DictReader(io.StringIO(admin.http.get(page.link("Export CSV")).text))
    assert (row["verdict"], row["verdict_note"]) == ("wrong", f"'{NOTE}")
    export = admin.http.get(page.link("Export marked trips"))
    assert json.loads(export.text)["id"] == wrong
    assert export.text == any_app.admin.get("/api/events/replay.jsonl?verdict=wrong").text
    for url in (page.link("Export marked trips"), f"/trips/{wrong}/replay.jsonl"):
        assert replayed(admin, url, tmp_path)["verdicts"]["wrong"] == {"trips": 1, "stopped": 1}


def test_a_trips_page_says_when_it_cannot_be_scored(app, admin):
    for refusal, is_left_out in ((app.trip("looping"), False), (over_a_shared_cap(app), True)):
        mark(app.admin, refusal["event_id"])
        assert ("leaves it out" in admin.open(f"/trips/{refusal['event_id']}").text) == is_left_out


def test_the_overview_gives_the_wrong_share_of_marked_trips(app, admin):
    trips = [app.trip(name)["event_id"] for name in "abcde"]
    assert "No trip of the last 30 days is marked" in admin.open("/").text
    for event_id, verdict in zip(trips, ("wrong", "right", "right", "right"), strict=False):
        mark(app.admin, event_id, verdict)
    page = admin.open("/", days=7)
    assert page.texts(".wrong-stops") == ["Spiral 25% wrong 1 of 4 marked"]
    assert "marked trips in the last 7 days. Marked so far: 4 of 5 trips." in page.text
    assert len(admin.open(page.link("Trips not yet marked")).all(".cover")) == 1

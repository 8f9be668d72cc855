"""Marking trips right or wrong, by API."""

import pytest

from runguard.history.trips.events import RETENTION
from tests.accounts.conftest import member  # noqa: F401

UNMARKED = dict.fromkeys(["verdict", "verdict_note", "verdict_by", "verdict_at"])


def mark(client, event_id, verdict="wrong", **body):
    return client.put(f"/api/events/{event_id}/verdict", json={"verdict": verdict, **body})


def audited(app):
    entries = app.admin.get("/api/audit", params={"action": "trip"}).json()["entries"]
    return [
        (entry["action"], entry["before"]["verdict"], entry["after"]["verdict"]) for entry in entries[::-1]
    ]


def test_a_mark_is_set_changed_and_taken_back(any_app, member):  # noqa: F811
    operator, event_id = member(any_app, "operator", "On-call"), any_app.trip()["event_id"]
    marked = mark(operator, event_id, " Wrong", note=" It was paging.\r\nTwice \0 ").json()
    assert (marked["verdict"], marked["verdict_by"]) == ("wrong", "On-call")
    assert marked["verdict_note"] == "It was paging.\nTwice ␀" and marked["verdict_at"] >= marked["at"]
    assert any_app.events() == [marked]
    assert marked.items() <= operator.get(f"/api/events/{event_id}").json().items()

    assert mark(operator, event_id).json()["verdict_note"] is None
    assert mark(any_app.admin, event_id).json()["verdict_by"] == "On-call"  # which changes nothing
    assert mark(any_app.admin, event_id, "right").json()["verdict_by"] != "On-call"
    for _ in range(2):
        assert operator.delete(f"/api/events/{event_id}/verdict").status_code == 204
    assert UNMARKED.items() <= any_app.events()[0].items()
    assert audited(any_app) == [
        ("trip.marked", None, "wrong"),
        ("trip.note_changed", "wrong", "wrong"),
        ("trip.marked", "wrong", "right"),
        ("trip.unmarked", "right", None),
    ]


def test_trips_are_found_and_counted_by_verdict(any_server, any_app):
    old = any_app.trip("old")["event_id"]
    any_server.clock.advance(3 * 86_400)
    wrong, right, unmarked = (any_app.trip(name)["event_id"] for name in "abc")
    budget = any_app.guard("d", tool_name="pay", usage={"cost_usd": 11}).json()["event_id"]
    for event_id, verdict in ((old, "wrong"), (wrong, "wrong"), (right, "right"), (budget, "right")):
        mark(any_app.admin, event_id, verdict).raise_for_status()
    for verdict, expected in {
        "wrong": {old, wrong},
        "RIGHT": {right, budget},
        "marked": {old, wrong, right, budget},
        "unmarked": {unmarked},
    }.items():
        assert {event["id"] for event in any_app.events(verdict=verdict)} == expected

    def counts(**query):
        return [
            tuple(row.values()) for row in any_app.admin.get("/api/stats", params=query).json()["verdicts"]
        ]

    assert counts() == [("spiral", 1, 2), ("budget", 1, 0)]
    assert counts(days=2) == [("spiral", 1, 1), ("budget", 1, 0)]
    assert counts(app_id="another") == []


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ({}, "verdict: it is required"),
        ({"verdict": None}, "verdict: it is required"),
        ({"verdict": "maybe"}, "'right' or 'wrong'"),
        ({"verdict": True}, "'right' or 'wrong'"),
        ({"verdict": "wrong", "note": "x" * 1001}, "at most 1000 characters"),
        ({"verdict": "wrong", "note": ["x"]}, "note"),
        ({"verdict": "wrong", "comment": "x"}, "comment: there is no such field"),
    ],
)
def test_a_bad_mark_is_refused_and_the_old_one_stays(app, body, advice):
    event_id = app.trip()["event_id"]
    before = mark(app.admin, event_id, "right", note="x" * 1000).json()
    answer = app.admin.put(f"/api/events/{event_id}/verdict", json=body)
    assert answer.status_code == 422 and advice in answer.json()["detail"]
    assert app.events() == [before]


def test_a_bad_filter_is_refused(app):
    for path, verdict in (("/api/events", "false"), ("/api/events/replay.jsonl", "unmarked")):
        answer = app.admin.get(path, params={"verdict": verdict})
        assert answer.status_code == 422 and "right" in answer.json()["detail"]


def test_a_mark_outlives_its_runs_halt(any_app):
    event_id = any_app.trip()["event_id"]
    marked = mark(any_app.admin, event_id, note="Polling").json()
    assert any(any_app.guard(tool_name="search", tool_args="refund policy").json()["halt"] for _ in range(9))
    assert not marked["halt"] and any_app.events() == [marked | {"halt": True}]


def test_a_note_is_masked_and_is_erased_with_its_trip(any_app):
    event_id = any_app.trip()["event_id"]
    note = mark(any_app.admin, event_id, note="Acme retried with password=hunter2secret").json()[
        "verdict_note"
    ]
    assert note.startswith("Acme retried") and "hunter2" not in note
    any_app.admin.delete("/api/sessions/s?erase=true").raise_for_status()
    assert mark(any_app.admin, event_id).status_code == 404
    assert any_app.admin.get("/api/stats").json()["verdicts"] == []
    assert audited(any_app) == [("trip.marked", None, "wrong")]
    assert "Acme" not in any_app.admin.get("/api/audit").text


def test_a_marked_trip_expires_like_any_other(server, app):
    event_id = app.trip()["event_id"]
    mark(app.admin, event_id).raise_for_status()
    server.clock.advance(RETENTION.total_seconds() + 1)
    assert app.admin.get("/api/events/replay.jsonl").text == ""
    assert "30 days" in mark(app.admin, event_id).json()["detail"]

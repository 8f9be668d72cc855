"""From a trip to its mark, to an export, to a policy's score."""

import json

import pytest
from typer.testing import CliRunner

from runguard.cli import app as cli
from runguard.replay.export import CAVEATS
from runguard.web import replay_files
from tests.dashboard import stories
from tests.history.test_verdicts import mark
from tests.repeats.runs import doom

LOOSER = {"delegation": {"max_per_worker": 9}}


@pytest.fixture
def score(tmp_path):
    """Export an app's marked trips into a folder, and replay the folder."""

    def run(app, policy=None, file="marked.jsonl", as_json=True, **filters):
        download = app.admin.get("/api/events/replay.jsonl", params=filters).raise_for_status()
        (tmp_path / file).write_bytes(download.content)
        if policy is None:
            policy = app.admin.get(f"/api/apps/{app.app_id}/policy?effective=true").json()
        arguments = ["replay", str(tmp_path), "--policy", json.dumps(policy), *["--json"] * as_json]
        result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)["verdicts"] if as_json else result.stdout

    return run


def marked(app, refusal, verdict="wrong", **body):
    return mark(app.admin, refusal["event_id"], verdict, **body).raise_for_status().json()["id"]


def tally(found):
    return [(found[verdict]["stopped"], found[verdict]["trips"]) for verdict in ("wrong", "right")]


def changes(found):
    return {trip["id"]: trip["change"] for trip in found["changed"]}


def test_a_looser_policy_ends_the_wrong_stop_and_keeps_the_right_ones(any_app, score, monkeypatch):
    monkeypatch.setattr(replay_files, "_PAGE", 2)
    wrong = marked(any_app, stories.delegations(any_app), note="Five\x1b[2J different tasks")
    runaways = [stories.long_texts, stories.spent_budget, stories.large_context, stories.failing_service]
    right = [marked(any_app, story(any_app, story.__name__), "right") for story in runaways]
    stories.identical_calls(any_app, "not marked")

    same = score(any_app)
    assert (tally(same), same["changed"], same["left_out"]) == ([(1, 1), (4, 4)], [], [])
    looser = score(any_app, LOOSER)
    assert (tally(looser), changes(looser)) == ([(0, 1), (4, 4)], {wrong: "no longer stopped"})
    assert tally(looser["checks"]["delegation"]) == [(0, 1), (0, 0)]
    too_loose = score(any_app, LOOSER | {"budget": {"max_usd": 50}})
    assert (tally(too_loose), set(changes(too_loose))) == ([(0, 1), (3, 4)], {wrong, right[1]})

    printed = score(any_app, LOOSER, as_json=False)
    assert f"{wrong} (delegation, marked wrong): no longer stopped\n    Note: Five [2J different" in printed
    assert printed.split("\n")[-2].split() == "all 0 of 1 4 of 4".split()  # noqa: SIM905
    assert tally(score(any_app, verdict="right", reason="budget")) == [(0, 0), (1, 1)]


def test_a_stop_that_moves_is_still_a_stop(app, score):
    trip = marked(app, stories.delegations(app))
    tighter = score(app, {"delegation": {"max_per_worker": 1}})
    assert (tally(tighter)[0], changes(tighter)) == (
        (1, 1),
        {trip: "stopped earlier, at call 3 by delegation"},
    )
    app.admin.delete(f"/api/events/{trip}/verdict")
    trip = marked(app, app.trip("looping"))
    another = score(app, {"spiral": {"mode": "off"}, "budget": {"max_calls": 2}})
    assert (tally(another)[0], changes(another)) == ((1, 1), {trip: "stopped by budget instead"})


def test_a_stop_of_another_run_is_not_this_trips(app, score):
    app.guard(run_id="earlier", tool_name="read", context={"tokens": 5000})
    trip = marked(app, app.trip(run_id="later"))
    found = score(app, {"spiral": {"mode": "off"}, "context": {"max_tokens": 1000}})
    assert changes(found) == {trip: "no longer stopped"}


def test_a_trip_is_still_scored_after_its_policies_have_changed(any_server, any_app, score):
    any_app.admin.put("/api/account/policy", json={"budget": {"max_usd": 1}}).raise_for_status()
    any_app.set_policy(delegation={"max_per_worker": 1})
    any_server.clock.advance(1)
    marked(any_app, stories.delegations(any_app))
    marked(any_app, stories.spent_budget(any_app, "spender"))
    for limit in (2, 9):
        any_server.clock.advance(1)
        any_app.set_policy(delegation={"max_per_worker": limit})
        any_app.admin.put("/api/account/policy", json={"budget": {"max_usd": 10 * limit}}).raise_for_status()
    found = score(any_app)
    assert (tally(found), found["left_out"]) == ([(0, 2), (0, 0)], [])


def test_a_shadow_trip_counts_while_its_check_trips(app, score):
    app.set_policy(spiral={"mode": "shadow"})
    for _ in range(3):
        app.guard(tool_name="search", tool_args="refunds")
    mark(app.admin, app.events()[0]["id"], "right")
    for policy in (None, {}):
        found = score(app, policy)
        assert (tally(found)[1], found["changed"]) == ((1, 1), [])
    assert tally(score(app, {"spiral": {"ignore_tools": ["search"]}}))[1] == (0, 1)


def test_shadow_mode_ends_an_enforced_stop(app, score):
    marked(app, app.trip())
    assert tally(score(app, {"spiral": {"mode": "shadow"}}))[0] == (0, 1)


def without_previews(app):
    app.set_policy(store_previews=False)
    return stories.rephrasing(app)


def over_a_shared_cap(app):
    app.set_policy(budget={"app_daily_usd": 3})
    app.guard("other", usage={"cost_usd": 3})
    return app.guard(tool_name="read").json()


def with_its_start_cut_off(app):
    app.set_policy(delegation={"max_total": 1})
    app.guard(worker="writer", tool_args="Draft it")
    for _ in range(128):
        app.guard(usage={"cost_usd": "0.001"})
    return app.guard(worker="critic", tool_args="Find flaws").json()


def across_runs(app):
    doom(app)
    return {"event_id": app.events()[0]["id"]}


@pytest.mark.parametrize(
    ("story", "gap"),
    [
        (without_previews, "absent"),
        (over_a_shared_cap, "shared_cap"),
        (with_its_start_cut_off, "lost_start"),
        (across_runs, "runs"),
    ],
)
def test_a_trip_that_cannot_be_replayed_is_named_and_not_scored(app, score, story, gap):
    trip = marked(app, story(app))
    found = score(app)
    [left_out] = found["left_out"]
    assert (tally(found), found["changed"], left_out["id"]) == ([(0, 0), (0, 0)], [], trip)
    assert CAVEATS[gap] in left_out["why"] and left_out["why"] in score(app, as_json=False)


def test_a_trip_in_two_exports_counts_once_with_its_later_mark(app, score):
    refusal = app.trip()
    marked(app, refusal)
    score(app, file="2030-01.jsonl")
    marked(app, refusal, "right")
    assert tally(score(app, file="2030-02.jsonl")) == [(0, 0), (1, 1)]

import json
import os
import subprocess
import sys
from decimal import Decimal

import pytest
from typer.testing import CliRunner

from runguard.cli import app as cli
from runguard.replay.export import CAVEATS, export_timeline
from runguard.web.auth import authorize_agent
from tests.dashboard import stories
from tests.proxy.agents import FORMATS, REFUSED, Agent, ask, looping, user
from tests.proxy.test_caps import priced_app
from tests.proxy.test_collapse import read_stream
from tests.replay.exports import replayed
from tests.support.upstream import Say, Upstream


def page_of(admin, refusal):
    return admin.open(f"/trips/{refusal['event_id']}")


@pytest.mark.parametrize("previews", [True, False])
@pytest.mark.parametrize(
    "story",
    [
        stories.identical_calls,
        stories.rephrasing,
        stories.unchanged_result,
        stories.long_texts,
        stories.loop_after_work_that_looks_alike,
        stories.loop_after_masked_paging,
        stories.hashed_arguments,
        stories.parallel_calls,
        stories.delegations,
        stories.spent_budget,
        stories.large_context,
        stories.failing_service,
    ],
)
def test_replaying_the_export_reproduces_the_trip(app, admin, tmp_path, story, previews):
    app.set_policy(store_previews=previews)
    refusal = story(app)
    page = page_of(admin, refusal)
    run, policy = tmp_path / "trip.jsonl", tmp_path / "policy.json"
    run.write_bytes(admin.http.get(page.link("Export for replay")).content)
    policy.write_bytes(admin.http.get(page.link("the app's policy")).content)
    report = json.loads(
        CliRunner().invoke(cli, ["replay", str(run), "--policy", str(policy), "--json"]).stdout
    )
    assert (json.loads(run.read_bytes())["outcome"], report["problems"]) == (None, [])
    if story is stories.rephrasing and not previews:
        assert report["stops"] == []  # digests keep equality, and no wording
    else:
        [stop] = report["stops"]
        assert (stop["id"], stop["reason"]) == (refusal["event_id"], refusal["reason"])
        assert stop["evidence"].get("calls") == refusal["evidence"].get("calls")
        assert not previews or stop["detail"] == refusal["detail"]


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def told(tmp_path):
    """A trip's caveats, which the page, the file and the command must all give, and the replay's report."""

    def tell(admin, event_id):
        url = f"/trips/{event_id}/replay.jsonl"
        page, report = admin.open(f"/trips/{event_id}"), replayed(admin, url, tmp_path)
        caveats = admin.http.get(url).json().get("caveats", [])
        printed = replayed(admin, url, tmp_path, as_json=False)
        assert page.texts(".caveat") == report["exports"][0]["caveats"] == caveats
        assert all(f"Caveat: {caveat}" in printed for caveat in caveats)
        assert bool(page.all(".faithful")) != bool(caveats)
        return caveats, report

    return tell


def stops(report):
    return [(stop["call"], stop["reason"]) for stop in report["stops"]]


def test_a_trip_after_earlier_refusals_is_the_one_that_is_replayed(any_app, sign_in, told):
    stories.identical_calls(any_app)
    refusal = any_app.guard(tool_name="pay", reserve_usd=2, overrides={"budget": {"max_usd": 1}}).json()
    caveats, report = told(sign_in(any_app), refusal["event_id"])
    assert (caveats, stops(report)) == ([], [(4, "budget")])


def test_another_policy_says_where_it_parts_from_what_happened(app, admin, tmp_path):
    url = f"/trips/{stories.delegations(app)['event_id']}/replay.jsonl"
    looser, tighter = ({"delegation": {"max_per_worker": limit}} for limit in (9, 1))
    printed = replayed(admin, url, tmp_path, looser, as_json=False)
    assert "call 5 was refused by delegation, and in the replay is allowed" in printed
    assert stops(replayed(admin, url, tmp_path, looser)) == []
    assert stops(replayed(admin, url, tmp_path, tighter)) == [(3, "delegation")]


def test_a_shadow_trip_is_compared_and_stops_once_it_is_enforced(app, admin, told, tmp_path):
    app.set_policy(spiral={"mode": "shadow"})
    for _ in range(3):
        app.guard(tool_name="search", tool_args="refunds")
    [event] = app.events()
    caveats, report = told(admin, event["id"])
    assert (caveats, stops(report), report["exports"][0]["difference"]) == ([], [], None)
    assert stops(replayed(admin, f"/trips/{event['id']}/replay.jsonl", tmp_path, {})) == [(3, "spiral")]


def test_a_session_is_exported_under_a_safe_name(any_server, any_app, sign_in, tmp_path):
    admin, session_id = sign_in(any_app), 'a "b"; $(c) é/&'
    stories.identical_calls(any_app, session_id)
    page = admin.open(admin.open("/sessions", id=session_id).link("Export for replay"))
    name = admin.http.get(page.link("Download")).headers["content-disposition"].split('"')[1]
    assert page.texts("pre")[0].endswith(f" replay {name} --policy policy.json") and "$" not in name
    assert stops(replayed(admin, page.link("Download"), tmp_path)) == [(3, "spiral")]
    for visitor, wanted in ((admin, "nobody"), (sign_in(any_server.new_app()), session_id)):
        assert visitor.open("/sessions/replay.jsonl", id=wanted, app_id=any_app.app_id).status == 404


def test_the_pages_command_runs_with_nothing_on_the_path(app, admin, tmp_path):
    refusal = stories.identical_calls(app)
    page = page_of(admin, refusal)
    for text in ("the run", "the app's policy"):
        download = admin.http.get(page.link(text))
        (tmp_path / download.headers["content-disposition"].split('"')[1]).write_bytes(download.content)
    [command] = [text for text in page.texts("pre") if " replay " in text]
    bare = {"PATH": "/nonexistent", "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    ran = subprocess.run(["/bin/sh", "-c", command], cwd=tmp_path, env=bare, capture_output=True, text=True)
    assert "stopped at call 3 of 3 by spiral" in ran.stdout, ran.stderr


@pytest.mark.parametrize("headers", [{"x-forwarded-for": "203.0.113.9"}, {"host": "runguard.example"}])
def test_a_visitor_from_elsewhere_sees_no_path_of_the_server(app, admin, headers):
    event_id = stories.identical_calls(app)["event_id"]
    cookies = "; ".join(f"{name}={value}" for name, value in admin.http.cookies.items())
    text = admin.http.get(f"/trips/{event_id}", headers=headers | {"cookie": cookies}).text
    assert f">runguard replay trip-{event_id[:8]}.jsonl" in text and sys.prefix not in text


@pytest.mark.parametrize(
    ("story", "gap"), [(stories.long_texts, "clipped"), (stories.loop_after_masked_paging, "masked")]
)
def test_lossy_previews_are_named(app, admin, told, story, gap):
    assert told(admin, story(app)["event_id"])[0] == [CAVEATS[gap]]


@pytest.mark.parametrize("budget", [{"max_calls": 139}, {"max_usd": 7}])
def test_a_timeline_that_has_lost_its_start_still_counts_calls_and_spend(app, admin, told, budget):
    app.set_policy(budget=budget)
    app.guard(usage={"cost_usd": 6})
    for n in range(139):
        app.guard(tool_name="read", tool_args={"id": n})
    refusal = app.guard(tool_name="write", usage={"cost_usd": 1}).json()
    caveats, report = told(admin, refusal["event_id"])
    assert caveats == [f"Only the last 128 of 141 steps are kept. {CAVEATS['lost_start']}"]
    assert stops(report) == [(140, "budget")]


@pytest.mark.parametrize("cap", ["app_daily_usd", "customer_monthly_usd"])
def test_a_cap_that_other_sessions_share_is_named_only_if_it_tripped(app, admin, told, cap):
    app.set_policy(budget={cap: 5})
    assert told(admin, app.trip("looping", customer_id="acme")["event_id"])[0] == []
    app.guard("other", customer_id="acme", usage={"cost_usd": 5})
    caveats, report = told(admin, app.guard(customer_id="acme", tool_name="read").json()["event_id"])
    assert (caveats[1:], stops(report)) == ([CAVEATS["shared_cap"]], [])
    assert "call 1 was refused by budget, and in the replay is allowed" in caveats[0]


def test_a_resume_is_found_by_replaying(server, app, admin, told):
    stories.spent_budget(app)
    stored, _ = server.run(authorize_agent(server.services, app.key))
    assert server.run(server.services.guard.sessions.resume(stored, "s", Decimal(20)))
    [caveat], _ = told(admin, app.trip(tool_name="look")["event_id"])
    assert "was allowed, and in the replay is refused by budget" in caveat and "a resume" in caveat


def test_overrides_that_are_too_large_are_left_out_and_named(app, admin, told):
    overrides = {"spiral": {"ignore_tools": [f"a tool with a long name {n}" for n in range(100)]}}
    assert told(admin, app.trip(overrides=overrides)["event_id"])[0] == [CAVEATS["overrides"]]


def test_a_timeline_of_an_earlier_release_is_named_as_such(app):
    stories.delegations(app)
    newer = ("opens_run", "particulars")
    older = [{name: line[name] for name in line if name not in newer} for line in app.session()["timeline"]]
    export = export_timeline(older)
    assert export.caveats == [CAVEATS["older"]] and all(step.task and not step.calls for step in export.steps)


def test_the_usual_step_stores_nothing_for_a_replay(app):
    stories.unchanged_result(app)
    later = app.session()["timeline"][1:]
    assert later and not any("particulars" in line or "opens_run" in line for line in later)


@pytest.mark.parametrize("session", ["s", None])
@pytest.mark.parametrize("format", FORMATS)
def test_a_proxied_loop_is_replayed_exactly(server, upstream, sign_in, told, format, session):
    app = server.new_app(openai_upstream=upstream.url, anthropic_upstream=upstream.url)
    upstream.script = looping
    with pytest.raises(REFUSED):
        Agent(app, format, session=session).run()
    [event] = app.events()
    caveats, report = told(sign_in(app), event["id"])
    assert (caveats, [stop["detail"] for stop in report["stops"]]) == ([], [event["detail"]])


def test_a_stream_that_was_cut_for_its_cost_is_named(server, upstream, sign_in, told):
    app = priced_app(server, upstream, max_usd=8)
    upstream.script = lambda request: Say("word", repeat=10**7)
    read_stream(Agent(app, "chat"))
    caveats, report = told(sign_in(app), app.events()[0]["id"])
    assert CAVEATS["stream"] in caveats and [stop["reason"] for stop in report["stops"]] == ["budget"]


def test_a_loop_of_chat_turns_is_named(server, upstream, sign_in, told):
    app = server.new_app(openai_upstream=upstream.url)
    turns = [
        {"role": "assistant", "content": "Action: search\nAction Input: refunds"},
        user("Observation: none"),
    ]
    ask(app, "chat", [user(), *turns * 8])
    caveats, report = told(sign_in(app), app.events()[0]["id"])
    assert (caveats, stops(report)) == ([CAVEATS["recap"]], [])

from decimal import Decimal

import pytest
from msgspec.structs import replace

from runguard.guard.history import History
from runguard.guard.history_rows import RunSummary
from runguard.history.writer import _Steps, _store
from runguard.jobs import Jobs
from runguard.state.sql.store import OutboxRow

DAY = 86_400


def page(client, **query):
    return client.get("/api/runs", params=query).raise_for_status().json()


def sessions(client, **query):
    return [run["session_id"] for run in page(client, **query)["runs"]]


def test_a_run_is_one_row_that_follows_it(any_app):
    usage = {"cost_usd": "0.1", "model": "gpt-4o"}
    any_app.guard(run_id="r\0", customer_id="acme", tool_name="search", tool_args="secret", usage=usage)
    assert sessions(any_app.admin) == ["s"]
    any_app.guard(run_id="r\0", tool_name="fetch", usage={"cost_usd": "0.2"})
    (run,) = page(any_app.admin)["runs"]
    expected = {"app_id": "shop", "run_id": "r␀", "customer_id": "acme", "state": "live", "calls": 2}
    assert run == run | expected | {"cost_usd": "0.3", "model": "gpt-4o", "last_tool": "fetch"}
    assert run["started_at"] < run["last_at"]
    assert "secret" not in str(run)


def test_states_and_filters(any_server, any_app):
    any_app.guard("old", run_id="r", tool_name="a", customer_id="acme")
    any_app.guard("spent", tool_name="a", usage={"cost_usd": 11})
    any_server.clock.advance(301)
    any_app.guard("new", tool_name="a", usage={"cost_usd": 2})
    http = any_app.admin
    assert sessions(http) == ["new", "spent", "old"]
    assert sessions(http, sort="cost") == ["spent", "new", "old"]
    assert [sessions(http, state=state) for state in ("live", "halted", "ended")] == [
        ["new"],
        ["spent"],
        ["old"],
    ]
    assert page(http, state="halted")["runs"][0]["halted_by"] == "budget"
    assert sessions(http, customer_id="acme") == sessions(http, session_id="old") == ["old"]
    assert sessions(http, peaks="budget.spent_usd>=2") == ["new", "spent"]
    assert sessions(http, peaks="budget.spent_usd>2") == ["spent"]
    any_app.guard("old", run_id="r", tool_name="b")
    assert sessions(http, state="live") == ["new", "old"]


@pytest.mark.parametrize("sort", ["newest", "cost"])
def test_pages_cover_every_run_of_the_account_once(any_server, sort):
    apps = [any_server.new_app(name, account=f"paged-{sort}") for name in ("shop", "desk")]
    any_server.new_app().guard("stranger", tool_name="a")
    for number in range(11):
        apps[number % 2].guard(f"s{number}", tool_name="a", usage={"cost_usd": number % 3 * 5.1})
    seen, cursor = [], ""
    while cursor is not None:
        found = page(apps[0].admin, sort=sort, limit=3, cursor=cursor)
        seen, cursor = seen + found["runs"], found["next_cursor"]
    assert seen == page(apps[0].admin, sort=sort)["runs"]
    assert sorted(run["session_id"] for run in seen) == sorted(f"s{number}" for number in range(11))
    assert len(sessions(apps[0].admin, app_id="desk")) == 5


def test_runs_are_kept_for_thirty_days(any_server, any_app):
    any_app.guard(tool_name="a")
    any_server.clock.advance(29 * DAY)
    assert sessions(any_app.admin) == ["s"]
    any_server.clock.advance(2 * DAY)
    assert sessions(any_app.admin) == []
    any_server.run(Jobs(any_server.services).prune())
    any_server.clock.offset = 0
    assert sessions(any_app.admin) == []


@pytest.mark.parametrize("query", [{"state": "gone"}, {"cursor": "x"}, {"peaks": "calls<1"}, {"sort": "age"}])
def test_a_bad_filter_is_named(app, query):
    answer = app.admin.get("/api/runs", params=query)
    assert answer.is_client_error
    assert next(iter(query)) in answer.text


def test_the_preview_counts_and_links_and_stores_nothing(any_server, any_app):
    any_app.guard("too old", tool_name="a", usage={"cost_usd": 9})
    any_server.clock.advance(7 * DAY + 1)
    for cost in ("0.1", "0.3", "4"):
        any_app.guard(cost, tool_name="a", usage={"cost_usd": cost})
    policy = {"budget": {"max_usd": "0.3", "app_daily_usd": 1}, "spiral": {"window": 5}}
    preview = any_app.admin.post("/api/apps/shop/policy/preview", json=policy).raise_for_status().json()
    assert preview == preview | {"runs": 3, "would_stop": 2, "by_check": {"budget": 2}, "sample_size": None}
    assert sorted(preview["not_previewed"]) == ["budget.app_daily_usd", "spiral.window"]
    assert sessions(any_app.admin, peaks=preview["peaks"]) == ["4", "0.3"]
    assert any_app.admin.get("/api/apps/shop/policy").json() == {}


def test_stopped_runs_read_as_halted_until_they_are_resumed(any_server, any_app):
    any_app.guard("past", tool_name="a")
    any_server.clock.advance(301)
    for name in ("one", "two"):
        any_app.guard(name, tool_name="a")

    def states_after(path):
        any_app.admin.post(path, params={"app_id": "shop"}).raise_for_status()
        return [sessions(any_app.admin, state=state) for state in ("live", "halted", "ended")]

    assert states_after("/api/sessions/one/stop") == [["two"], ["one"], ["past"]]
    assert states_after("/api/apps/shop/stop") == [[], ["two", "one"], ["past"]]
    assert [run["halted_by"] for run in page(any_app.admin)["runs"]] == ["stopped", "stopped", None]
    assert states_after("/api/apps/shop/resume") == [["two"], ["one"], ["past"]]
    assert states_after("/api/sessions/one/resume") == [["two", "one"], [], ["past"]]


def test_a_batch_that_is_carried_twice_does_not_undo_a_later_one(any_server, any_app):
    services, now = any_server.services, any_server.clock()
    stored = services.keys.known(any_app.key).app
    uid = stored.uid

    def carry(number, *summaries):
        steps = _Steps(OutboxRow(stored.account_id, number, []), [History(now, runs=list(summaries))])
        any_server.run(services.database.write(_store, [steps], [], now))

    halted = RunSummary(
        uid, "s", uid, None, now, now, 1, Decimal(1), None, None, None, None, "spiral", True, {}
    )
    carry(1, halted)
    unstorable, of_no_app = (
        replace(halted, epoch="big", calls=2**63),
        replace(halted, epoch="x", app_uid="gone"),
    )
    carry(2, unstorable, replace(halted, halted_by=None), of_no_app)
    carry(1, halted)
    assert [run["state"] for run in page(any_app.admin)["runs"]] == ["live"]

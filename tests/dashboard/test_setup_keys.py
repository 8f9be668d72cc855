"""Set-up is not green for an agent that could not be stopped, and judges each key by itself."""

import pytest

from tests.dashboard.test_apps import SETUP, wirings
from tests.dashboard.test_setup import DAY, HOUR, codes, report, work
from tests.observing.exports import ROOMY, Agent, send

SPEND = {"usage": {"cost_usd": "0.01"}}


def new_key(app, name="worker"):
    """Its id, and a way to ask with it."""
    key = app.admin.post("/api/apps/shop/keys", json={"name": name}).json()

    def ask(session_id="theirs", **body):
        body = {"session_id": session_id} | body
        app.http.post("/api/guard", json=body, headers={"X-RunGuard-Key": key["key"]}).raise_for_status()

    return key["id"], ask


def search(ask, *queries, **more):
    for query in queries:
        ask(tool_name="search", tool_args={"q": query}, **more)


def of_keys(app):
    return [(finding["code"], finding["key_id"]) for finding in report(app)["findings"]]


@pytest.mark.parametrize("empty", [None, "", {}, "{}", [], " ", "undefined", {"query": "", "filter": [None]}])
def test_empty_arguments_are_found_until_a_call_has_some(app, empty):
    work(app, tool_args=empty)
    assert codes(app) == ["empty_arguments"] and not report(app)["ok"]
    work(app, tool_args={"page": 0})
    assert report(app)["ok"]


def test_a_tool_without_arguments_is_fine_among_others_until_all_have_lost_theirs(server, app):
    work(app, tool_args=None, tool_args_hash="a1")
    for hours, calls, expected in ((0, 12, []), (2, 3, []), (0, 7, ["empty_arguments"])):
        server.clock.advance(hours * HOUR)
        for n in range(calls):
            app.guard("s", run_id=f"{calls}", tool_name=f"clock{n}", tool_args={})
        assert codes(app) == expected


def test_a_key_that_reports_spend_does_not_hide_one_that_never_does(any_server, any_app, sign_in):
    (silent, ask), (_, report_spend) = new_key(any_app), new_key(any_app)
    search(ask, "cats", "tax law", "Oslo")
    assert report(any_app)["ok"]
    report_spend("other", **SPEND)
    assert of_keys(any_app) == [("no_spend", silent)]
    page = sign_in(any_app).open(SETUP)
    assert (
        f"Key worker ({silent})" in page.texts(".finding")[0]
        and page.all(".notice")[0]["class"] == "notice warn"
    )
    assert f"{silent} A key reports no spend" in page.text and "No call seen" in page.text
    ask(**SPEND)
    assert report(any_app)["ok"]

    any_server.clock.advance(2 * HOUR)
    search(ask, "bread", "the moon", "Peru")
    report_spend("other", **SPEND)
    assert of_keys(any_app) == [("spend_stopped", silent)]
    assert wirings(sign_in(any_app).open(SETUP))["Budget"] == "Input is faulty"
    any_app.admin.delete(f"/api/apps/shop/keys/{silent}")
    assert report(any_app)["ok"]


def test_one_agent_may_report_spend_with_one_key_and_ask_with_another(app):
    _, ask = new_key(app)
    app.guard("theirs", **SPEND)
    search(ask, "cats", "tax law", "Oslo", "bread")
    assert report(app)["ok"]


def test_a_key_that_was_only_tried_is_forgotten(server, app):
    key_id, ask = new_key(app)
    ask(tool_name="search")
    work(app)
    assert of_keys(app) == [("empty_arguments", key_id)]
    ask(tool_name="search", tool_args="cats")
    other_id, other = new_key(app)
    other()
    assert of_keys(app) == [("nothing_checked", other_id)]
    server.clock.advance(DAY + HOUR)
    work(app)
    assert report(app)["ok"]


@pytest.mark.parametrize("field", ["session_id", "run_id"])
def test_a_new_id_in_every_request_is_found(app, field):
    key_id, ask = new_key(app)
    for n in range(20):
        assert n != 10 or report(app)["ok"]
        search(ask, "cats", **{field: f"id-{n}"})
    assert of_keys(app) == [("new_sessions", key_id)]
    ask(results={"output": "Nine lives"}, **{field: "id-19"})
    for n in range(20, 45):
        search(ask, "cats", **{field: f"id-{n}"})
    assert report(app)["ok"]


def test_a_key_that_asks_does_not_hide_one_that_only_sends_spans(server):
    app = server.new_app(budget=ROOMY)
    send(app, *Agent().loop(1))
    new_key(app)[1](**SPEND)
    assert codes(app) == ["only_watched"]
    work(app)
    assert report(app)["ok"]


def test_an_app_is_not_green_once_the_key_that_called_is_revoked(app):
    key_id, ask = new_key(app)
    search(ask, "cats")
    app.admin.delete(f"/api/apps/shop/keys/{key_id}")
    assert codes(app) == ["no_live_key"]
    work(app)
    assert report(app)["ok"]


def test_checks_that_can_refuse_neither_a_loop_nor_spend_are_not_green(app):
    app.guard(**SPEND)
    app.set_policy(budget={"mode": "shadow"})
    assert codes(app) == ["nothing_checked"]
    work(app, results={"status_code": 200})
    assert report(app)["ok"]
    app.set_policy(budget={"mode": "shadow"}, spiral={"mode": "off"})
    assert codes(app) == ["nothing_enforced"]

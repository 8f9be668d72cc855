"""Stopping and resuming through the API, on both kinds of store."""

import uuid

import pytest

from tests.guard.stops.on_call import obstacles, resume, resume_app, stop, stop_app
from tests.support.backends import wait_until
from tests.support.servers import TestApp, ThreadServer, run_cli


@pytest.mark.parametrize("session_id", ["s", "team/a/stop", "null", "nul\0é", "😀" * 256], ids=range(5))
def test_a_stop_holds_for_that_session_until_it_is_resumed(any_app, session_id):
    assert stop(any_app, session_id).json()["stopped"] is True
    refusal = any_app.guard(session_id, tool_name="search")
    assert (refusal.status_code, refusal.json()["reason"], refusal.json()["halt"]) == (409, "stopped", True)
    assert any_app.guard("another", tool_name="search").status_code == 200
    assert [row["session_id"] for row in any_app.admin.get("/api/stops").json()["stops"]] == [session_id]

    assert obstacles(resume(any_app, session_id)) == []
    assert any_app.guard(session_id, tool_name="search").status_code == 200
    assert any_app.admin.get("/api/stops").json() == {"stops": []}


def test_a_stop_reaches_another_server_and_outlasts_a_restart(stores):
    with ThreadServer(**stores) as first, ThreadServer(**stores) as second:
        app = first.new_app()
        elsewhere = TestApp(second.url, app.app_id, app.key, app.admin_key)
        assert elsewhere.guard(reserve_usd=0).status_code == 200
        stop(app).raise_for_status()
        wait_until(lambda: elsewhere.guard(reserve_usd=0).status_code == 409)
        elsewhere.close()
    with ThreadServer(**stores) as first, ThreadServer(**stores) as second:
        here, there = (TestApp(server.url, app.app_id, app.key, app.admin_key) for server in (first, second))
        assert here.guard(reserve_usd=0).json()["reason"] == "stopped"
        resume(there).raise_for_status()
        wait_until(lambda: here.guard(reserve_usd=0).status_code == 200)
        here.close()
        there.close()


def test_resume_keeps_the_spend_and_may_add_budget(any_app):
    assert any_app.guard(usage={"cost_usd": "10"}, tool_name="search").json()["halt"] is True
    assert obstacles(resume(any_app)) == ["max_usd"]
    assert any_app.guard(tool_name="search").json()["reason"] == "budget"

    assert obstacles(resume(any_app, add_usd="2.50")) == []
    budget = any_app.guard(tool_name="search").raise_for_status().json()["budget"]
    assert (budget["spent_usd"], budget["max_usd"]) == ("10", "12.5")
    assert any_app.guard("another", tool_name="search").json()["budget"]["max_usd"] == "10"


@pytest.mark.parametrize("mode", ["enforce", "shadow", "off"])
def test_a_stop_holds_whatever_is_checked_and_spend_still_counts(any_app, mode):
    checks = ("spiral", "budget", "context", "delegation", "http_failure")
    any_app.set_policy(**{check: {"mode": mode} for check in checks})
    stop_app(any_app).raise_for_status()
    refusal = any_app.guard(guard_types=["context"], tool_name="search", usage={"cost_usd": "2"}).json()
    assert (refusal["reason"], refusal["halt"]) == ("stopped", True)
    assert any_app.session()["stopped"] is True
    assert any_app.session()["runs"][0]["cost_usd"] == "2"
    resume_app(any_app).raise_for_status()
    assert any_app.guard(tool_name="search").status_code == 200


def test_resuming_says_what_still_stands_in_the_way(any_app):
    any_app.set_policy(budget={"app_daily_usd": 3, "customer_monthly_usd": 3, "max_tokens": 5})
    any_app.guard(customer_id="ada", usage={"cost_usd": "4", "input_tokens": 9}, tool_name="search")
    stop(any_app, "other")
    stop_app(any_app)
    answer = resume(any_app)
    assert obstacles(answer) == ["app_stopped", "max_tokens", "app_daily_usd", "customer_monthly_usd"]
    assert answer.json()["stopped"] is True
    assert obstacles(resume_app(any_app)) == ["sessions_stopped", "app_daily_usd"]
    assert obstacles(resume(any_app, "other", add_usd=1)) == ["not_live", "app_daily_usd"]


def test_a_halted_loop_goes_on_and_is_guarded_again(any_app):
    def repeat():
        return any_app.guard(run_id="r", tool_name="search", tool_args="refund policy").json()

    assert [repeat().get("halt") for _ in range(5)][-1] is True
    resume(any_app).raise_for_status()
    assert [repeat()["allowed"] for _ in range(3)] == [True, True, False]
    wait_until(lambda: len(any_app.events()) == 2)


@pytest.mark.parametrize("is_override", [False, True])
def test_a_run_that_is_out_of_calls_gets_as_many_again(any_app, is_override):
    limit = {"budget": {"max_calls": 3}}
    any_app.set_policy(**{} if is_override else limit)

    def calls():
        overrides = limit if is_override else None
        return [any_app.guard(tool_name=uuid.uuid4().hex, overrides=overrides).status_code for _ in range(4)]

    for _ in range(3):
        assert calls() == [200, 200, 200, 409]
        resume(any_app).raise_for_status()


def test_a_pardon_waits_for_a_run_with_no_id(any_server):
    app = any_server.new_app(context={"max_tokens": 1000})
    step = {"tool_name": "search", "context": {"tokens": 5000}}
    assert app.guard(**step).json()["reason"] == "context"
    any_server.clock.advance(600)
    resume(app).raise_for_status()
    assert app.guard(**step).status_code == 200


def test_the_app_must_be_clear(any_server):
    account = uuid.uuid4().hex
    shop, blog = (any_server.new_app(name, account) for name in ("shop", "blog"))
    assert stop(shop).status_code == 404
    blog.guard(tool_name="search")
    assert stop(shop).json()["app_id"] == "blog"
    assert shop.guard(tool_name="search").status_code == 200
    assert stop(shop).json()["detail"].startswith("app_id: name one of")
    assert stop(shop, "later", app_id="shop").status_code == 200
    assert resume(shop, "later").json()["app_id"] == "shop"


def test_only_the_accounts_admin_may_stop_or_resume(server):
    app, stranger = server.new_app(), server.new_app("blog")
    for path in ("/api/sessions/s", "/api/apps/shop"):
        assert [app.http.post(f"{path}/{verb}").status_code for verb in ("stop", "resume")] == [403, 403]
    assert stranger.admin.post("/api/apps/shop/stop").status_code == 404
    stop(stranger).raise_for_status()
    assert app.guard(tool_name="search").status_code == 200
    assert app.admin.get("/api/stops").json() == {"stops": []}


def test_a_wrong_request_to_resume_changes_nothing(app):
    stop(app), stop_app(app)
    for answer, field in [
        (resume(app, add_usd=-1), "add_usd"),
        (resume(app, add_usd="five"), "add_usd"),
        (resume(app, add_dollars=5), "add_dollars"),
        (resume_app(app, add_usd=5), "add_usd"),
        (resume_app(app, session_id="s"), "session_id"),
        (stop(app, "x" * 257), "id"),
    ]:
        assert (answer.status_code, answer.json()["detail"].partition(":")[0]) == (422, field)
    assert len(app.admin.get("/api/stops").json()["stops"]) == 2
    assert resume(app, "unknown").status_code == 404


def test_a_refusal_has_a_sentence_for_the_end_user_and_its_trip_names_the_flow(any_app):
    refusal = any_app.trip(flow="support", context={"tokens": 5, "model": "gpt-4o"})
    assert refusal["user_message"] == "I could not finish this, so please try asking in another way."
    [event] = wait_until(any_app.events)
    assert (event["model"], event["flow"]) == ("gpt-4o", "support")
    any_app.set_policy(stop_message="Please write to us.")
    assert any_app.trip("another")["user_message"] == "Please write to us."


def test_the_commands(stores):
    with ThreadServer(**stores) as server:
        app = server.new_app(account="default")
        server.new_app("blog", "default")
        app.guard("a/b", usage={"cost_usd": 10}, tool_name="search")

        assert run_cli("stop", "--app", "shop", **stores).stdout == "Stopped the app shop.\n"
        wait_until(lambda: app.guard("new", reserve_usd=0).status_code == 409)
        assert run_cli("resume", "a/b", "--add-usd", "5", **stores).stdout == (
            "Resumed session a/b of the app shop.\nThe whole app shop is stopped. Resume the app too.\n"
        )
        assert run_cli("resume", "--app", "shop", **stores).returncode == 0
        wait_until(lambda: app.guard("a/b", reserve_usd=0).status_code == 200)
        assert app.session("a/b")["checks"]["budget"]["max_usd"] == "15"

        unclear = run_cli("stop", "unknown", **stores)
        assert (unclear.returncode, "blog, shop" in unclear.stderr) == (2, True)

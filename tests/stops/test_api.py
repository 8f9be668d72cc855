"""Stopping and resuming through the API, on both kinds of store."""

from urllib.parse import quote

import pytest

from tests.support.backends import wait_until
from tests.support.servers import TestApp, ThreadServer


def stop(app, session_id="s", **query):
    return app.admin.post(f"/api/sessions/{quote(session_id)}/stop", params=query)


def resume(app, session_id="s", **body):
    return app.admin.post(f"/api/sessions/{quote(session_id)}/resume", json=body)


def obstacles(answer):
    return [obstacle["code"] for obstacle in answer.raise_for_status().json()["obstacles"]]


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

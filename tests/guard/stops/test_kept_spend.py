"""Being idle gives a session a fresh budget, unless it is idle because it was stopped or halted."""

import pytest

HOUR, DAY = 3600, 86_400


def spend(app, usd, session_id="s"):
    return app.guard(session_id, run_id="r", customer_id="ann", usage={"cost_usd": usd})


def act(app, session_id="s", run_id="next"):
    return app.guard(session_id, run_id=run_id, tool_name="read", tool_args="notes")


def spent(app, session_id="s"):
    return act(app, session_id).json()["budget"]["spent_usd"]


@pytest.mark.parametrize("path", ["/api/sessions/s", "/api/apps/shop"])
def test_a_stop_keeps_the_spend_until_the_session_goes_on(any_server, any_app, path):
    spend(any_app, "3.5")
    any_app.admin.post(f"{path}/stop").raise_for_status()
    any_server.clock.advance(3 * HOUR)
    session = any_app.session()
    assert (session["checks"]["budget"]["spent_usd"], session["customer_id"]) == ("3.5", "ann")
    any_app.admin.post(f"{path}/resume").raise_for_status()
    assert spent(any_app) == "3.5"
    any_server.clock.advance(3 * HOUR)
    assert spent(any_app) == "0"


def test_a_stop_of_months_keeps_the_spend_and_the_added_budget(any_server, any_app):
    spend(any_app, "3.5")
    any_app.admin.post("/api/sessions/s/resume", json={"add_usd": 5}).raise_for_status()
    any_app.admin.post("/api/sessions/s/stop").raise_for_status()
    for _ in range(3):
        any_server.clock.advance(25 * DAY)
        any_server.run(any_server.services.stopped_spend.renew())
    any_app.admin.post("/api/sessions/s/resume").raise_for_status()
    budget = act(any_app).json()["budget"]
    assert (budget["spent_usd"], budget["max_usd"]) == ("3.5", "15")


def test_a_session_that_spent_its_budget_waits_for_a_resume(any_server, any_app):
    assert spend(any_app, "10").json()["halt"]
    any_server.clock.advance(10 * HOUR)
    assert act(any_app).json()["reason"] == "budget"
    any_server.clock.advance(10 * HOUR)
    any_app.admin.post("/api/sessions/s/resume", json={"add_usd": 5}).raise_for_status()
    budget = act(any_app).json()["budget"]
    assert (budget["spent_usd"], budget["remaining_usd"]) == ("10", "5")


def test_a_halted_session_is_forgotten_after_a_week(any_server, any_app):
    spend(any_app, "10")
    any_server.clock.advance(7 * DAY + HOUR)
    assert spent(any_app) == "0"


def test_a_halted_loop_keeps_its_spend_but_not_its_halt(any_server, any_app):
    spend(any_app, "2")
    assert [act(any_app, run_id="r").json().get("halt") for _ in range(5)][-1]
    any_server.clock.advance(3 * HOUR)
    answer = act(any_app, run_id="r")
    assert (answer.status_code, answer.json()["budget"]["spent_usd"]) == (200, "2")


def test_a_reset_ends_the_keeping(any_server, any_app):
    spend(any_app, "10")
    any_app.admin.delete("/api/sessions/s").raise_for_status()
    spend(any_app, "1")
    any_server.clock.advance(3 * HOUR)
    assert spent(any_app) == "0"

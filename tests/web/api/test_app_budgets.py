from datetime import UTC, datetime, timedelta

import pytest


@pytest.fixture
def next_month(any_server):
    """The clock stands at noon on the first of a month, so that no test crosses midnight by chance."""
    start = (datetime.now(UTC).replace(day=1, hour=12) + timedelta(days=32)).replace(day=1)
    any_server.clock.advance(start.timestamp() - any_server.clock())
    return any_server


def test_sessions_share_the_daily_cap_until_the_day_ends(next_month):
    app = next_month.new_app(budget={"app_daily_usd": 3})
    assert app.guard("a", usage={"cost_usd": 2}).json()["budget"]["app_remaining_usd"] == "1"
    assert app.guard("b", usage={"cost_usd": 1}).json()["evidence"]["limit"] == "app_daily_usd"
    refused = app.guard("c", tool_name="search").json()
    assert (refused["reason"], refused["halt"]) == ("budget", True)
    assert next_month.new_app(budget={"app_daily_usd": 3}).guard("c", tool_name="search").status_code == 200
    next_month.clock.advance(86_400)
    assert app.guard("d", tool_name="search").status_code == 200


def test_the_monthly_cap_outlasts_the_day(next_month):
    app = next_month.new_app(budget={"app_monthly_usd": 3})
    app.guard("a", usage={"cost_usd": 3})
    next_month.clock.advance(27 * 86_400)
    assert app.guard("b", reserve_usd=1).json()["evidence"]["limit"] == "app_monthly_usd"
    next_month.clock.advance(4 * 86_400)
    assert app.guard("c", reserve_usd=1).status_code == 200


def test_holds_are_shared_settle_once_and_expire(next_month):
    app = next_month.new_app(budget={"app_daily_usd": 5})
    hold_id = app.guard("a", reserve_usd=4).json()["hold_id"]
    assert app.guard("b", reserve_usd=2).json()["retryable"] is True
    for _ in range(2):
        settled = app.guard("a", usage={"cost_usd": 1, "hold_id": hold_id}).json()
    assert settled["budget"]["app_remaining_usd"] == "4"
    assert app.guard("b", reserve_usd=4).json()["budget"]["app_remaining_usd"] == "0"
    next_month.clock.advance(600)
    assert app.guard("c", reserve_usd=4).status_code == 200


def test_a_step_refused_by_another_check_leaves_no_hold(next_month):
    app = next_month.new_app(budget={"app_daily_usd": 5})
    assert app.guard("a", reserve_usd=4, context={"tokens": 90_000}).json()["reason"] == "context"
    assert app.guard("b", reserve_usd=5).status_code == 200


def test_an_idempotent_repeat_reaches_the_ledger_once(next_month):
    app = next_month.new_app(budget={"app_daily_usd": 5})
    body = {"session_id": "a", "usage": {"cost_usd": 1}, "reserve_usd": 1}
    for _ in range(3):
        app.http.post("/api/guard", json=body, headers={"Idempotency-Key": "k"})
    assert app.guard("b", tool_name="search").json()["budget"]["app_remaining_usd"] == "3"


def test_a_reused_idempotency_key_charges_and_holds_nothing(next_month):
    app = next_month.new_app(budget={"app_daily_usd": 5})
    for body, status in (({"tool_name": "a"}, 200), ({"usage": {"cost_usd": 1}, "reserve_usd": 1}, 422)):
        answer = app.http.post(
            "/api/guard", json={"session_id": "a", **body}, headers={"Idempotency-Key": "k"}
        )
        assert answer.status_code == status
    assert app.guard("b", tool_name="search").json()["budget"]["app_remaining_usd"] == "5"


def test_resetting_a_session_does_not_refund_the_app(next_month):
    app = next_month.new_app(budget={"app_daily_usd": 5})
    app.guard(usage={"cost_usd": 5})
    app.admin.delete("/api/sessions/s").raise_for_status()
    assert app.guard(tool_name="search").status_code == 409

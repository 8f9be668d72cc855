"""Limits of every scope in the dashboard."""

from uuid import uuid4

import pytest

from tests.dashboard.test_remedies import buttons, obstacles
from tests.dashboard.test_trip import page_of
from tests.guard.test_limits import act, set_limits, spend, with_new_key


@pytest.fixture
def app(server):
    app = server.new_app(account=(account := uuid4().hex))
    server.new_app("desk", account)
    return app


def test_caps_right_now_has_the_account_once_and_each_key_by_name(server, app, admin):
    set_limits(app, account_weekly_usd=100)
    set_limits(app, key_monthly_usd=10)
    spend(with_new_key(server, app, "<i>nightly")[0], 5)
    rows = admin.open("/spend").texts(".gauges")[0]
    assert rows.startswith("<i>nightly (") and ") this month $5.00 of $10.00" in rows
    assert rows.count("The account this week $5.00 of $100.00") == 1


def test_only_an_admin_of_the_whole_account_can_raise_its_limit_from_a_trip(app, admin, sign_in):
    set_limits(app, account_monthly_usd=5)
    refusal = spend(app, 6, session="s")
    page = page_of(admin, refusal)
    assert "The account has spent $6.00 of the monthly cap" in obstacles(page)[-1]
    admin_key = app.admin_key
    app.admin_key = app.admin.post(
        "/api/keys", json={"name": "Shop", "role": "admin", "app_id": "shop"}
    ).json()["key"]
    assert buttons(page_of(sign_in(app), refusal)) == []
    assert "The account this month" not in sign_in(app).open("/spend").text
    assert "The account this month" in admin.open("/spend").text
    app.admin_key = admin_key

    admin.submit(page, "Raise the limit to $10.00")
    assert app.admin.get("/api/account/policy").json() == {"budget": {"account_monthly_usd": "10"}}
    assert act(app, session="s")["allowed"]

"""The pages say when an app has the default limit, and take the word that lifts a limit."""

from tests.dashboard.test_trip import page_of
from tests.dashboard.visitor import policy_of

NOTICE = "This app has the default limit of $100.00 a day."


def test_the_default_is_named_until_a_remedy_raises_it(app, admin):
    app.set_policy(budget={"max_usd": "unlimited"})
    refusal = app.guard(tool_name="search", usage={"cost_usd": 105}).json()
    assert NOTICE in admin.open("/apps/shop/setup").text
    assert "The default limit." in admin.open("/spend").text
    assert "with no limit" in admin.open("/sessions", id="s").text

    admin.submit(page_of(admin, refusal), "Raise the limit to $200.00")
    assert app.guard(tool_name="read").json()["budget"]["app_remaining_usd"] == "95"
    assert NOTICE not in admin.open("/apps/shop/setup").text
    assert "The default limit." not in admin.open("/spend").text


def test_the_forms_take_unlimited_and_an_empty_field_brings_the_default_back(app, admin):
    app.guard(customer_id="acme", usage={"cost_usd": 1})
    typed = {"budget.app_daily_usd": " Unlimited", "budget.max_usd": "UNLIMITED"}
    page = admin.submit(admin.open("/apps/shop/policy"), "Save policy", typed)
    assert policy_of(app) == {"budget": {"max_usd": "unlimited", "app_daily_usd": "unlimited"}}
    assert NOTICE in admin.submit(page, "Save policy", {"budget.app_daily_usd": ""}).text

    page = admin.submit(admin.open("/spend", customer_id="acme"), "Save caps", {"daily_usd": "Unlimited"})
    assert page.form("Save caps").values()["daily_usd"] == "unlimited"

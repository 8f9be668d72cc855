"""The account's Policy page, and what an app's pages show and store of it."""

from tests.accounts.test_account_policy import ACCOUNT, price, read, set_account
from tests.dashboard.test_remedies import page_of
from tests.dashboard.visitor import policy_of

OF_ACCOUNT, OF_APP = "/account/policy", "/apps/shop/policy"
INHERITED = {
    "budget": {"max_usd": "3", "max_calls": 2, "prices": {"a": price(1)}},
    "spiral": {"mode": "shadow", "sensitivity": "eager"},
    "store_previews": False,
}


def save(admin, path, changes=()):
    return admin.submit(admin.open(path), "Save policy", changes)


def test_the_accounts_form_saves_and_its_history_restores(app, admin):
    app.set_policy(budget={"max_calls": 7})
    page = save(admin, OF_ACCOUNT, {"budget.max_calls": "5", "context.mode": "shadow"})
    assert read(app, ACCOUNT) == {"budget": {"max_calls": 5}, "context": {"mode": "shadow"}}
    assert "Set by shop for itself." in page.text
    admin.submit(admin.open(f"{OF_ACCOUNT}/history"), "Restore")
    assert (read(app, ACCOUNT), policy_of(app)) == ({}, {"budget": {"max_calls": 7}})


def test_a_conflict_with_an_app_is_shown_beside_its_field(app, admin):
    app.set_policy(spiral={"window": 4})
    page = save(admin, OF_ACCOUNT, {"spiral.window": "12", "spiral.min_pairs": "60"})
    assert page.status == 422 and page.texts(".problem")[0].startswith(
        "Together with the policy of the app shop"
    )


def test_an_apps_page_says_where_each_value_comes_from(app, admin):
    set_account(app, **INHERITED)
    app.set_policy(budget={"max_calls": 9, "prices": {"b": price(2)}})
    page = admin.open(OF_APP)
    sources = dict(zip((each["id"] for each in page.all(".source")), page.texts(".source"), strict=True))
    assert {name.removesuffix("-source"): text for name, text in sources.items() if text != "default"} == {
        **dict.fromkeys(("budget.max_usd", "spiral.mode", "spiral.sensitivity", "store_previews"), "account"),
        "budget.max_calls": "app",
        "budget.prices": "account + app",
    }
    fields = {field.attributes.get("name"): field for field in page.all("input")}
    assert fields["budget.max_usd"]["placeholder"] == "3 (account)"
    assert (
        read(app, effective=True)["spiral"]["mode"]
        == admin.http.get(f"{OF_APP}.json").json()["spiral"]["mode"]
    )


def test_an_apps_form_stores_only_differences(app, admin):
    set_account(app, **INHERITED)
    assert save(admin, OF_APP).status == 200 and policy_of(app) == {}
    save(admin, OF_APP, {"spiral.mode": "enforce", "store_previews": "on", "budget.max_usd": "4"})
    assert policy_of(app) == {
        "spiral": {"mode": "enforce"},
        "store_previews": True,
        "budget": {"max_usd": "4"},
    }
    save(admin, OF_APP, {"spiral.mode": "shadow", "store_previews": "", "budget.max_usd": ""})
    assert policy_of(app) == {}


def test_an_apps_pages_show_the_accounts_limit_and_cannot_lift_it(app, admin):
    set_account(app, budget={"account_daily_usd": 50})
    fields = {field.attributes.get("id"): field.attributes for field in admin.open(OF_APP).all("input")}
    assert "disabled" in fields["budget.account_daily_usd"]
    page = save(admin, OF_APP, {"budget.mode": "off"})
    assert page.status == 422 and page.texts(".problem")[0].startswith("The mode off would free the app")
    assert save(admin, OF_APP).status == 200 and policy_of(app) == {}
    trip = page_of(admin, app.guard(usage={"cost_usd": 11}).json())
    assert "Raise the limit" in trip.text and "Switch to shadow mode" not in trip.text


def test_an_open_form_does_not_undo_a_change_of_the_accounts_policy(app, admin):
    page = admin.open(OF_APP)
    set_account(app, **INHERITED)
    assert (admin.submit(page, "Save policy").status, policy_of(app)) == (409, {})


def test_a_remedy_and_a_price_store_nothing_inherited(app, admin):
    set_account(app, **INHERITED)
    admin.submit(page_of(admin, app.guard(usage={"cost_usd": 4}).json()), "Raise the limit to $6.00")
    csrf = admin.open(OF_APP).form("Save policy").values()["csrf"]
    admin.http.post("/apps/shop/prices", data={"csrf": csrf, "model": "b"} | price(2))
    assert policy_of(app) == {"budget": {"max_usd": "6", "prices": {"b": price(2)}}}
    assert read(app, ACCOUNT) == INHERITED

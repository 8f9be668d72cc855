"""Fields and filters take input as people type it."""

import pytest

from tests.dashboard.test_spend import card

POLICY = "/apps/shop/policy"


def test_every_field_of_money_takes_a_dollar_sign_and_separators(app, admin):
    typed = {
        "budget.max_usd": "$2",
        "budget.app_daily_usd": " 1,000.50 USD",
        "budget.max_tokens": "10,000",
        "budget.hold_seconds": "5 min",
        "http_failure.max_rate": "80%",
    }
    assert admin.submit(admin.open(POLICY), "Save policy", typed).status == 200
    policy = app.admin.get(f"/api{POLICY}").json()
    assert policy == {
        "budget": {"max_usd": "2", "app_daily_usd": "1000.5", "max_tokens": 10_000, "hold_seconds": 300},
        "http_failure": {"max_rate": 0.8},
    }
    answer = app.guard("s", customer_id="acme", usage={"cost_usd": "$2,50", "input_tokens": "1,200"})
    assert answer.json()["budget"]["spent_usd"] == "2.5"
    page = admin.submit(admin.open("/spend", customer_id="acme"), "Save caps", {"daily_usd": "1,875"})
    assert "1,875 could mean 1875 or 1.875" in page.text
    assert "$2.50 of $7.50" in card(admin.submit(page, "Save caps", {"daily_usd": "7,50 $"}), "caps").text
    app.admin.post("/api/sessions/stop", json={"app_id": "shop", "session_id": "s"})
    app.guard("s", tool_name="search")
    admin.submit(admin.open("/sessions", id="s"), "Resume session", {"add_usd": "$1,000"})
    assert app.guard("s", tool_name="search").json()["budget"]["max_usd"] == "1002"


def test_filters_ignore_letter_case_and_stray_spaces(any_app, sign_in):
    app, admin = any_app, sign_in(any_app)
    app.trip("Chat-Ü1", customer_id="Müller AG", usage={"model": "GPT-x", "cost_usd": 1})
    spent = admin.open("/spend").stats["Spent"]
    for typed in ({"customer_id": " MÜLLER  ag"}, {"model": "gpt-X "}, {"app_id": "SHOP", "period": "Today"}):
        assert admin.open("/spend", **typed).stats["Spent"] == spent != "$0.00", typed
    for typed in (
        {"customer_id": "müller ag"},
        {"session_id": " chat-ü1"},
        {"app_id": "Shop", "sort": "COST"},
    ):
        assert "Chat-Ü1" in admin.open("/runs", **typed).texts("tbody")[0], typed
    assert admin.open("/sessions", id="CHAT-ü1 ").stats["Spent"] == spent
    assert len(app.events(app_id=" SHOP", shadow="False ", since="1 Jan 2020")) == 1
    assert len(app.admin.get("/api/usage?group_by=model&model=gpt-x+&since=2020/1/31").json()["rows"]) == 1


def test_a_name_that_is_stored_as_typed_is_not_taken_for_another(app, admin):
    for customer_id, usd in (("ACME", 1), ("acme", 2)):
        app.guard(customer_id, customer_id=customer_id, usage={"cost_usd": usd})
    assert [admin.open("/spend", customer_id=c).stats["Spent"] for c in ("ACME", "acme")] == [
        "$1.00",
        "$2.00",
    ]


@pytest.mark.parametrize("path", ["/trips", "/spend"])
def test_a_day_may_be_spelt_and_must_be_clear(admin, path):
    assert admin.open(path, **{"from": "31 Jan 2030", "to": "2030/2/1"}).status == 200
    assert "either number may be the month" in admin.open(path, **{"from": "01/02/2030"}).text


def test_two_keys_with_one_name_are_told_apart(any_app, sign_in):
    app, admin, ids = any_app, sign_in(any_app), []
    event_id = app.trip()["event_id"]
    for usd, verdict in ((1, "right"), (2, "wrong")):
        key = app.admin.post("/api/keys", json={"name": "Émile", "role": "admin"}).json()
        as_key = {"headers": {"X-RunGuard-Key": key["key"]}}
        app.admin.put(f"/api{POLICY}", json={"budget": {"max_usd": usd}}, **as_key).raise_for_status()
        app.admin.put(f"/api/events/{event_id}/verdict", json={"verdict": verdict}, **as_key)
        ids.append(key["id"])
    by_name = admin.open("/audit", actor=" éMILE ", action="Policy")
    assert len(by_name.all("tr")[1:]) == 2
    for page in (by_name, admin.open("/team"), admin.open(f"{POLICY}/history")):
        assert all(key_id in page.text for key_id in ids), page.url
    latest = admin.open(by_name.link("Émile")).text
    assert ids[1] in latest and f"Émile {ids[0]}" not in latest
    assert f"Émile ({ids[1]})" in admin.open(f"/trips/{event_id}").text

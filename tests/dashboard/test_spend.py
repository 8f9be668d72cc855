import csv
import io
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from runguard.dashboard.spend.periods import read_period
from runguard.history.spend.spikes import watch_for_spikes
from runguard.web import spend_csv
from tests.dashboard.visitor import policy_of
from tests.support.backends import LocalRedis
from tests.support.servers import ThreadServer

DAY = 86_400


def charge(app, usd, customer_id=None, model="gpt-4o", session_id=None):
    usage = {"cost_usd": usd, "model": model, "input_tokens": 1000, "output_tokens": 10}
    return app.guard(session_id or f"{customer_id} {usd}", customer_id=customer_id, usage=usage)


def act(app, customer_id, session_id="new"):
    return app.guard(session_id, customer_id=customer_id, tool_name="search")


def card(page, name):
    return next(section for section in page.all("section") if section.attributes.get("id") == name)


def amounts(page, name):
    rows = card(page, name).all("tbody")[0].all("tr")
    return [(row.all(".clip")[0].text, row.all(".amount")[0].text) for row in rows]


def exported(admin, **query):
    text = admin.http.get("/spend.csv", params=query).raise_for_status().content.decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text, newline="")))


def move_to(server, hour):
    """To that hour of the 11th of next month."""
    day = (datetime.now(UTC).replace(day=1) + timedelta(32)).replace(day=11, hour=hour, minute=0, second=0)
    server.clock.advance(day.timestamp() - server.clock())


def test_rows_narrow_the_page_and_lead_to_their_trips(any_server, sign_in):
    shop, desk, _ = (any_server.new_app(name, "spend-rows") for name in ("shop", "desk", "idle"))
    move_to(any_server, 12)
    charge(shop, 4, "acme")
    any_server.clock.advance(10 * DAY)
    charge(shop, 2, "acme", "o3", session_id="looping")
    charge(shop, "0.5")
    charge(desk, 3, "globex")
    shop.trip("looping")
    desk.trip(tool_name="other")
    admin = sign_in(shop)

    overview = admin.open("/")
    assert (overview.stats["Spent"], overview.stats["Trips"]) == ("$9.50", "2")
    assert amounts(overview, "apps") == [("shop", "$6.50"), ("desk", "$3.00"), ("idle", "$0.00")]
    page = admin.open("/spend")
    assert (page.stats["Spent"], page.stats["Tokens"]) == ("$9.50", "4.0K")
    assert amounts(page, "apps") == [("shop", "$6.50"), ("desk", "$3.00")]
    assert amounts(page, "models") == [("gpt-4o", "$7.50"), ("o3", "$2.00")]
    assert amounts(page, "customers") == [
        ("acme", "$6.00"),
        ("globex", "$3.00"),
        ("No customer named", "$0.50"),
    ]
    assert admin.open(page.link("7 days")).stats["Spent"] == "$5.50"
    assert [admin.open(a["href"]).stats["Spent"] for a in page.all(".chart")[0].all("a")] == [
        "$4.00",
        "$5.50",
    ]

    acme = admin.open(card(page, "customers").link("acme"))
    assert amounts(acme, "models") == [("gpt-4o", "$4.00"), ("o3", "$2.00")]
    assert admin.open(card(acme, "models").link("o3")).stats["Spent"] == "$2.00"
    trips = admin.open(card(page, "customers").link("Trips"))
    assert trips.texts(".cover") == admin.open("/trips", model="o3").texts(".cover") == ["search"]
    for path in (trips.link("search"), "/sessions?id=looping"):
        assert "Customer acme Model o3" in admin.open(path).texts(".meta")[0]


def test_each_cap_says_how_long_it_will_last(server, sign_in):
    app = server.new_app(budget={"app_daily_usd": 10, "app_monthly_usd": 96, "customer_daily_usd": 6})
    move_to(server, 10)
    charge(app, 7, "acme")
    charge(app, 1, "globex")
    spent, nearly, lasting, monthly = card(sign_in(app).open("/spend"), "caps").texts("li")
    assert spent.startswith("acme today $7.00 of $6.00 Spent. Resets in 1")
    assert spent.endswith("The daily cap of each customer of shop.")
    assert nearly.startswith("shop today $8.00 of $10.00 80% used. Runs out in 2 h 3")
    assert lasting.startswith("globex today $1.00 of $6.00 17% used. On course for $2.40.")
    # The month's average would last; the $8 of the last 34 hours would not.
    assert monthly.startswith("shop this month $8.00 of $96.00 8% used. Runs out in 15 d 14 h at this rate.")


def test_fallback_priced_spend_leads_to_where_the_price_is_set(app, admin):
    charge(app, 1)
    app.guard(usage={"model": "our-own", "input_tokens": 100_000})
    page = admin.open("/spend")
    guessed = page.stats["At a fallback price"]
    assert Decimal(guessed[1:]) == Decimal(page.stats["Spent"][1:]) - 1 > 0
    assert card(page, "models").link(f"{guessed} at fallback price") == page.link("Set prices")
    assert admin.open(page.link("Set prices")).form("Set price").values()["model"] == "our-own"


@pytest.mark.parametrize("customer_id", ["acme", '<b>"a/b?c=d&e\n#</b>'])
def test_a_customers_own_cap_counts_what_they_have_spent(any_app, sign_in, customer_id):
    app, admin = any_app, sign_in(any_app)
    charge(app, 3, customer_id, session_id="old")
    page = admin.open("/spend", customer_id=customer_id)
    refused = admin.submit(page, "Save caps", {"daily_usd": "-1", "monthly_usd": "90"})
    assert refused.status == 422 and refused.form("Save caps").values()["monthly_usd"] == "90"
    assert [e["name"] for e in refused.all("input") if "aria-invalid" in e.attributes] == ["daily_usd"]

    page = admin.submit(page, "Save caps", {"daily_usd": "$2.50"})
    assert "$3.00 of $2.50" in card(page, "caps").text
    assert (act(app, customer_id).status_code, act(app, "other", "theirs").status_code) == (409, 200)
    admin.submit(page, "Save caps", {"daily_usd": ""})
    assert act(app, customer_id, "newer").status_code == 200


@pytest.mark.parametrize(
    ("setting", "word"), [("customer_daily_usd", "daily"), ("customer_monthly_usd", "monthly")]
)
def test_a_customers_trip_offers_to_raise_their_cap_alone(app, admin, setting, word):
    app.set_policy(budget={setting: 2})
    page = admin.open(f"/trips/{charge(app, 3, 'acme').json()['event_id']}")
    assert page.texts("h1") == [f"The customer reached their {word} budget"]
    assert page.form("Raise the limit to $4.00")
    after = admin.submit(page, "Raise this customer's cap to $4.00")
    assert "Raise th" not in " ".join(after.texts("button")) and policy_of(app) == {"budget": {setting: "2"}}
    assert (act(app, "acme").status_code, charge(app, 3, "globex").status_code) == (200, 409)


def test_a_day_is_shown_by_hour_and_spend_by_key(server, sign_in):
    app = server.new_app()
    move_to(server, 9)
    charge(app, 1)
    key = app.admin.post("/api/apps/shop/keys", json={"name": "<b>batch</b>"}).json()
    app.http.headers["X-RunGuard-Key"] = key["key"]
    server.clock.advance(2 * 3600)
    charge(app, 2)
    admin = sign_in(app)
    page = admin.open("/spend", period="today")
    assert "Spend by hour" in page.texts("h2") and amounts(page, "keys")[0] == ("<b>batch</b>", "$2.00")
    assert [text[:21] for text in page.texts("title")[1:]] == [
        "09:00 to 09:59: $1.00",
        "11:00 to 11:59: $2.00",
    ]
    assert admin.open(page.link("<b>batch</b>")).stats["Spent"] == "$2.00"


def test_a_spike_is_shown_and_leaves_with_its_customer(any_server, sign_in):
    server, app = any_server, any_server.new_app(budget={"mode": "off"})
    charge(app, 303, "<i>acme</i>")
    admin = sign_in(app)
    assert admin.open("/spend").stats["Spent"] == "$303.00"
    server.run(watch_for_spikes(server.services.database, server.clock(), lambda: None))
    for path in ("/", "/spend"):
        assert "customer <i>acme</i> ($303.00)" in admin.open(path).text
    assert "faster than usual" not in sign_in(server.new_app()).open("/").text
    app.admin.delete("/api/apps/shop/customers/%3Ci%3Eacme%3C%2Fi%3E?erase=true").raise_for_status()
    assert "acme" not in admin.open("/").text


def test_customers_are_paged_and_the_export_has_them_all(any_app, sign_in, monkeypatch):
    monkeypatch.setattr(spend_csv, "_ROWS_AT_ONCE", 7)
    app, admin = any_app, sign_in(any_app)
    for number in range(1, 25):
        charge(app, f"0.{number:02}", f"c{number}")
    charge(app, "0.000000000001", "=1+1", "@model")
    first = admin.open("/spend")
    second = admin.open(first.link("Next"))
    names = [name for page in (first, second) for name, _ in amounts(page, "customers")]
    assert names == [*(f"c{number}" for number in range(24, 0, -1)), "=1+1"] and "Next" not in second.texts(
        "a"
    )

    rows = exported(admin)
    assert len(rows) == 25 and sum(Decimal(row["cost_usd"]) for row in rows) == Decimal("3.000000000001")
    (row,) = exported(admin, customer_id="=1+1")
    assert list(row.values())[1:] == ["shop", "'@model", "'=1+1", "0.000000000001", "0", "1000", "10"]
    assert exported(admin, period="last-month") == []


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ({"from": "soon"}, "from"),
        ({"to": "9999-12-31"}, "to"),
        ({"from": "2030-02-02", "to": "2030-02-01"}, "from"),
        ({"from": "2030-01-01", "to": "2031-02-05"}, "from"),
        ({"period": "ever"}, "period"),
        ({"page": "0"}, "page"),
    ],
)
def test_a_bad_period_is_named(admin, query, field):
    page = admin.open("/spend", **query)
    assert page.status == 422 and page.texts(".notice")[0].startswith(f"{field}: ")


@pytest.mark.parametrize(
    ("query", "first", "last"),
    [
        ({}, "2028-02-05", "2028-03-05"),
        ({"period": "today"}, "2028-03-05", "2028-03-05"),
        ({"period": "month"}, "2028-03-01", "2028-03-05"),
        ({"period": "last-month"}, "2028-02-01", "2028-02-29"),
        ({"from": "2027-01-31"}, "2027-01-31", "2028-03-05"),
    ],
)
def test_periods(query, first, last):
    period = read_period(query, date(2028, 3, 5))
    assert (str(period.first), str(period.last)) == (first, last)


def test_another_accounts_spend_and_caps_are_out_of_reach(server, admin):
    charge(server.new_app("private-app"), 5, "acme")
    assert admin.open("/spend", customer_id="acme").stats["Spent"] == "$0.00" and exported(admin) == []
    assert {admin.open(path, app_id="private-app").status for path in ("/spend", "/spend.csv")} == {404}
    assert admin.post("/spend/caps?app_id=private-app&customer_id=acme", daily_usd="0").status == 404


def test_without_redis_spend_and_caps_are_shown_and_the_page_says_what_is_missing(tmp_path, sign_in):
    with LocalRedis() as redis, ThreadServer(data_dir=tmp_path, redis_url=redis.url) as server:
        app = server.new_app(budget={"customer_daily_usd": 5})
        admin = sign_in(app)
        charge(app, 2, "acme")
        assert "may be missing" not in admin.open("/spend").text
        redis.stop()
        page = admin.open("/spend")
        assert amounts(page, "customers") == [("acme", "$2.00")] and "$5.00" in page.text
        assert "Caps cannot be read" not in page.text
        assert "may be missing" in page.text and "may be missing" in admin.open("/").text

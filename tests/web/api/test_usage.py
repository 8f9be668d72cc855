import csv
import io
import uuid

import pytest

from runguard.common.times import utc
from runguard.web import spend_csv
from runguard.web.api import usage as route


def usage(client, **query):
    return client.get("/api/usage", params=query).raise_for_status().json()


def costs(client, **query):
    return [row["cost_usd"] for row in usage(client, **query)["rows"]]


def charge(app, cost, customer_id=None, **reported):
    body = {"customer_id": customer_id, "usage": {"cost_usd": cost, **reported}}
    app.guard(uuid.uuid4().hex, **body).raise_for_status()


def test_spend_is_grouped_and_filtered(any_server, any_app):
    day = utc(any_server.clock()).date().isoformat()
    charge(any_app, "0.1", "=1+1", model="gpt-4o", input_tokens=7, output_tokens=2)
    charge(any_app, "0.2", "=1+1", model="gpt-4o", input_tokens=1, output_tokens=1)
    any_server.clock.advance(86_400)
    charge(any_app, "1e-12")
    first, second = usage(any_app.admin, group_by="customer_id, model,day,app_id")["rows"]
    assert first == {
        "day": day,
        "app_id": "shop",
        "model": "gpt-4o",
        "customer_id": "=1+1",
        "cost_usd": "0.3",
        "fallback_usd": "0",
        "input_tokens": 8,
        "output_tokens": 3,
    }
    assert (second["model"], second["customer_id"], second["cost_usd"]) == (None, None, "0.000000000001")
    assert costs(any_app.admin) == ["0.300000000001"]
    for only_first in (
        {"customer_id": "=1+1"},
        {"model": "gpt-4o"},
        {"until": second["day"]},
        {"until": second["day"].replace("-", "")},
        {"since": f"{day}T11:00:00Z", "until": f"{day}T12:00:00Z"},
    ):
        assert costs(any_app.admin, **only_first) == ["0.3"]
    assert costs(any_app.admin, since=second["day"]) == ["0.000000000001"]


def test_spend_is_grouped_by_key_hour_and_month(any_server, any_app):
    clock, admin = any_server.clock, any_app.admin
    year = utc(clock()).year + 1
    clock.advance(utc(0).replace(year, 1, 31, 22, 30).timestamp() - clock())
    (first,) = (key["id"] for key in admin.get("/api/apps/shop/keys").json()["keys"])
    second = admin.post("/api/apps/shop/keys").json()
    for cost in (1, 2, 4):
        charge(any_app, cost)
        any_app.http.headers["X-RunGuard-Key"] = second["key"]
        clock.advance(3600)

    def by(group, **query):
        return {row[group.lower()]: row["cost_usd"] for row in usage(admin, group_by=group, **query)["rows"]}

    assert by("key_id") == {first: "1", second["id"]: "6"}
    assert by("Month") == {f"{year}-01": "3", f"{year}-02": "4"}
    hours = [f"{year}-01-31T22:00:00Z", f"{year}-01-31T23:00:00Z", f"{year}-02-01T00:00:00Z"]
    assert by("hour") == dict(zip(hours, "124", strict=True))
    assert by("hour", since=f"{year}-01-31T23:10:00Z", until=f"{year}-02-01T01:00:00+01:00") == {
        hours[1]: "2"
    }
    assert by("hour", key_id=first, until=f"{year}-01-31T22:01:00Z") == {hours[0]: "1"}


@pytest.mark.parametrize(
    "query",
    [
        {"group_by": "hour,customer_id"},
        {"group_by": "month,customer_id"},
        {"group_by": "customer_id", "sort": "cost"},
    ],
)
def test_csv_has_every_row_and_users_text_stays_text(any_app, monkeypatch, query):
    monkeypatch.setattr(spend_csv, "_ROWS_AT_ONCE", 2)
    for cost, customer_id in enumerate([None, "=1+1", 'a,"b"', "返", "c"], 1):
        charge(any_app, cost, customer_id)
    answer = any_app.admin.get("/api/usage", params=query | {"format": "CSV"})
    assert answer.headers["content-type"].startswith("text/csv")
    rows = list(csv.DictReader(io.StringIO(answer.content.decode("utf-8-sig"), newline="")))
    assert [row["cost_usd"] for row in rows] == costs(any_app.admin, **query)
    assert {row["customer_id"] for row in rows} == {"", "'=1+1", 'a,"b"', "返", "c"}


def test_a_key_reads_only_what_is_its_own(server):
    account = uuid.uuid4().hex
    shop, blog = server.new_app("shop", account), server.new_app("blog", account)
    for app, cost in ((shop, 1), (blog, 2), (server.new_app("shop"), 4)):
        charge(app, cost)
    assert (costs(shop.admin), costs(shop.admin, app_id="blog")) == (["3"], ["2"])
    assert shop.http.get("/api/usage").json()["code"] == "admin_key_required"


@pytest.mark.parametrize("sort", ["day", "cost"])
@pytest.mark.parametrize(
    "group_by", ["customer_id", "day,app_id,model,customer_id", "month,hour,customer_id,key_id"]
)
def test_pages_hold_every_row_once(any_app, sort, group_by):
    for n, customer_id in enumerate([None, "a", "B", "é", "b", "返", "c"]):
        charge(any_app, n % 3 + 1, customer_id)
    query = {"group_by": group_by, "sort": sort}
    pages = [usage(any_app.admin, **query, limit=2)]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(usage(any_app.admin, **query, limit=2, cursor=cursor))
    assert len(pages) == 4
    assert [row for page in pages for row in page["rows"]] == usage(any_app.admin, **query)["rows"]


def test_an_answer_is_never_cut_short_unasked(app, monkeypatch):
    monkeypatch.setattr(route, "MAX_ROWS", 1)
    charge(app, 1, "a")
    charge(app, 1, "b")
    answer = app.admin.get("/api/usage?group_by=customer_id")
    assert (answer.status_code, answer.json()["detail"][:6]) == (422, "limit:")


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("group_by=day,week", 'group_by: "week"'),
        ("since=yesterday", "since:"),
        ("until=2026-02-30", "until:"),
        ("until=9999-12-31T12:00:00", "until:"),
        ("since=2026-03-02&until=2026-03-01", "until:"),
        ("format=xml", "format:"),
        ("format=csv&limit=5", "limit:"),
        ("limit=0", "limit:"),
        ("sort=name", "sort:"),
        ("cursor=x", "cursor:"),
        ("cursor=W10", "cursor:"),
        ("cursor=LTE&sort=cost", "cursor:"),
    ],
)
def test_a_bad_parameter_is_named(app, query, field):
    answer = app.admin.get(f"/api/usage?{query}")
    assert answer.status_code == 422
    assert answer.json()["detail"].startswith(field)


def test_trips_are_found_by_customer_and_model(any_app):
    charge_as = {"customer_id": "acme", "usage": {"model": "gpt-4o", "input_tokens": 1}}
    theirs = any_app.trip("theirs", **charge_as)["event_id"]
    any_app.trip("other")
    for wanted in ({"customer_id": "acme"}, {"model": "gpt-4o"}, {"q": "acme"}):
        (event,) = any_app.events(**wanted)
        assert (event["id"], event["customer_id"], event["model"]) == (theirs, "acme", "gpt-4o")

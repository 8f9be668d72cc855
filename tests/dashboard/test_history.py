import csv
import io
import json

import pytest

from runguard.common.times import utc
from tests.dashboard import stories


def titles(page):
    return page.texts(".cover")


def rows_of(answer):
    return list(csv.DictReader(io.StringIO(answer.content.decode("utf-8-sig"), newline="")))


def test_the_overview_counts_trips_and_shows_spend(any_server, sign_in):
    shop = any_server.new_app(
        "shop", "dashboard-overview", budget={"app_daily_usd": 20, "app_monthly_usd": 100}
    )
    quiet = any_server.new_app("quiet", "dashboard-overview", spiral={"mode": "shadow"})
    any_server.clock.offset = -10 * 86_400
    shop.trip("old")
    any_server.clock.offset = 0
    shop.trip("new")
    stories.spent_budget(shop)
    for _ in range(3):
        quiet.guard(tool_name="poll", tool_args="job")
    admin = sign_in(shop)

    page = admin.open("/")
    assert (page.stats["Enforced"], page.stats["In shadow mode"]) == ("3", "1")
    apps, tools, budgets = (ranking.texts("li") for ranking in page.all(".ranking"))
    assert (apps, tools) == (["shop 3", "quiet 1"], ["search 2", "poll 1"])
    assert budgets == [
        "shop today $12.00 of $20.00",
        "shop this month $12.00 of $100.00",
        "quiet today $0.00 of $100.00",
    ]
    oldest = page.all(".chart")[0].all("a")[0]
    assert oldest.text.endswith("Spiral 1") and titles(admin.open(oldest["href"])) == ["search"]
    assert admin.open("/", days=7).stats["Enforced"] == "2"
    assert admin.open("/", app_id="quiet").stats["Enforced"] == "0"


def test_search_and_filters_span_the_accounts_apps(server, sign_in):
    shop, desk = server.new_app("shop", "dashboard-filters"), server.new_app("desk", "dashboard-filters")
    server.clock.offset = -3 * 86_400
    shop.trip("a", "search", "Refund policy")
    then = utc(server.clock()).date()
    server.clock.offset = 0
    desk.trip("b", "lookup", "退款政策")
    stories.failing_service(desk, "c")
    admin = sign_in(shop)
    for query, expected in (
        ({}, ["fetch", "lookup", "search"]),
        ({"q": "EFUN poli"}, ["search"]),
        ({"q": "款政"}, ["lookup"]),
        ({"app_id": "desk", "reason": "spiral"}, ["lookup"]),
        ({"tool_name": "fetch"}, ["fetch"]),
        ({"session_id": "a"}, ["search"]),
        ({"shadow": "true"}, []),
        ({"from": str(then), "to": str(then)}, ["search"]),
    ):
        page = admin.open("/trips", **query)
        assert titles(page) == expected, query
        assert {name: value for name, value in page.form("Search").values().items() if value} == query


@pytest.mark.parametrize(
    "wrong", [{"from": "yesterday"}, {"to": "9999-12-31"}, {"cursor": "x"}, {"shadow": "x"}]
)
def test_a_wrong_filter_is_named_and_the_search_is_kept(admin, wrong):
    page = admin.open("/trips", q="refund", **wrong)
    assert page.status == 422 and page.texts(".problem")[0].startswith(f"{next(iter(wrong))}: ")
    assert page.form("Search").values()["q"] == "refund"


def test_paging_and_exports_keep_the_filter_and_miss_nothing(any_app, sign_in):
    def newest_first(numbers):
        return [any_app.guard(f"s{n}", context={"tokens": 90_000}).json()["event_id"] for n in numbers][::-1]

    ids = newest_first(range(53))
    any_app.trip()
    admin = sign_in(any_app)
    first = admin.open("/trips", reason="context")
    second = admin.open(first.link("Older"))
    assert [a["href"] for page in (first, second) for a in page.all(".cover")] == [
        f"/trips/{id}" for id in ids
    ]
    assert "Older" not in second.texts("a")

    ids = newest_first(range(53, 503)) + ids  # an export reads 500 at a time
    as_csv, as_lines = (admin.http.get(second.link(f"Export {kind}")) for kind in ("CSV", "JSON Lines"))
    assert [row["id"] for row in rows_of(as_csv)] == ids
    exported = [json.loads(line) for line in as_lines.text.splitlines()]
    assert [event["id"] for event in exported] == ids
    assert exported[:500] == any_app.events(reason="context", limit=500)
    assert as_csv.headers["transfer-encoding"] == "chunked"


def test_formulas_stay_text_in_a_spreadsheet(app, admin):
    names = ["=SUM(A1)", "+1", "-1", "@A1", "＝A1", 'a","=A1', "a\r\n=A1", "搜索"]
    for name in names:
        app.trip(name, name)
    rows = rows_of(admin.http.get("/trips.csv"))[::-1]
    expected = [f"'{name}" for name in names[:5]] + names[5:]
    assert [row["tool_name"] for row in rows] == [row["session_id"] for row in rows] == expected
    assert (rows[0]["shadow"], rows[0]["worker"], rows[0]["at"][-1]) == ("false", "", "Z")

"""A figure covers all that it claims to, or says what it covers."""

from decimal import Decimal

import pytest

from runguard.common.money import dollars
from runguard.dashboard.excerpts import excerpts

HOUR = 3600


def test_a_long_run_has_its_true_totals_and_says_which_steps_are_shown(server, app, admin):
    app.set_policy(budget={"max_calls": 199}, spiral={"mode": "off"})
    app.guard(run_id="earlier", usage={"cost_usd": 1})
    for number in range(200):
        answer = app.guard(run_id="r", tool_name="read", tool_args=number, usage={"cost_usd": "0.01"}).json()
        server.clock.advance(HOUR if number == 0 else 0)
    trip = admin.open(f"/trips/{answer['event_id']}")
    assert (trip.stats["Calls"], trip.stats["Running for"][:3]) == ("200", "1 h")
    assert "$3.00by this session, $2.00 by this run" in trip.texts(".stats")[0]
    assert "the last 128 of 201 steps in this session. This run made 200 of the 201" in trip.text
    assert "None of its last 128 calls repeated another" in trip.text
    assert "the run's last steps only" in trip.texts("figcaption")[0]
    assert "the last 128 of 201 steps." in admin.open("/sessions", id="s").text

    event = app.admin.get(f"/api/events/{answer['event_id']}").json()
    totals = event["timeline"][-1]["run_totals"]
    assert (event["total_steps"], totals["steps"], totals["calls"], totals["cost_usd"]) == (
        201,
        200,
        200,
        "2",
    )
    assert (app.session()["total_steps"], app.session()["runs"][0]["steps"]) == (201, 200)


def test_a_short_run_claims_no_loss(app, admin):
    page = admin.open(f"/trips/{app.trip()['event_id']}")
    assert page.texts(".coverage") == [] and "last steps" not in page.text


def test_a_session_counts_the_refusals_after_its_halt(app, admin):
    for _ in range(9):
        app.guard(tool_name="search", tool_args="refund policy")
    assert "2 calls allowed and 7 refusals" in admin.open("/sessions", id="s").text


def test_a_session_says_that_it_has_more_runs_and_trips(app, admin):
    for number in range(11):
        app.trip(run_id=f"run {number}")
    text = admin.open("/sessions", id="s").text
    assert "Its latest 10 trips" in text and "These are its latest 10 runs" in text


def test_a_stopped_session_is_shown_after_its_steps_are_gone(server, app, admin):
    app.guard(usage={"cost_usd": 3})
    app.admin.post("/api/sessions/s/stop").raise_for_status()
    server.clock.advance(3 * HOUR)
    page = admin.open("/sessions", id="s")
    assert page.stats["Spent"] == "$3.00" and "Its steps are no longer kept." in page.text


@pytest.mark.parametrize(
    ("earlier", "status", "is_same_request", "counts"),
    [(200, 503, False, "2 of 12"), (200, 400, True, "2 of 12"), (404, 503, False, "12 of 12")],
)
def test_an_http_failure_counts_every_result(app, admin, earlier, status, is_same_request, counts):
    app.set_policy(spiral={"mode": "off"})
    for number in range(13):
        url = f"https://shop.example/{min(number, 10) if is_same_request else number}"
        answer = app.guard(tool_name="fetch", tool_args={"url": url})
        if answer.is_success:
            answer = app.guard(results=[{"status_code": earlier if number < 10 else status}])
        if not answer.is_success:
            break
    assert f"{counts} calls to it failed." in admin.open(f"/trips/{answer.json()['event_id']}").text


def caps_shown(page):
    (card,) = (section for section in page.all("section") if section.attributes.get("id") == "caps")
    return card


def refused_for(app, customer_id, **body):
    answer = app.guard(customer_id, customer_id=customer_id, tool_name="read", **body)
    assert answer.json()["reason"] == "budget"


def test_a_refused_customer_is_listed_and_their_view_names_the_cap(any_app, sign_in):
    app, admin = any_app, sign_in(any_app)
    app.admin.post("/api/apps", json={"app_id": "other"}).raise_for_status()
    app.admin.put("/api/account/policy", json={"budget": {"customer_daily_usd": 2}}).raise_for_status()
    app.admin.put("/api/apps/shop/customers/barred", json={"monthly_usd": 0}).raise_for_status()
    for number in range(6):
        app.guard(f"s{number}", customer_id=f"busy {number}", usage={"cost_usd": "1.5"})
    refused_for(app, "barred")
    refused_for(app, "dear", reserve_usd=3)
    app.guard("first", customer_id="holder", reserve_usd="1.5").raise_for_status()
    refused_for(app, "holder", reserve_usd=1)
    refused_for(app, "trial", reserve_usd=1, overrides={"budget": {"customer_hourly_usd": "0.5"}})

    inherited = "The daily cap of each customer of shop, from the account's policy."
    expected = {
        "barred": ("Cut off.", "Their own monthly cap in shop."),
        "dear": ("that needed $3.00.", inherited),
        "holder": ("that needed $1.00, while $1.50 was held for others.", inherited),
        "trial": ("of $0.50", "The customer's hourly cap in shop, set by the request's overrides."),
    }
    everyone = caps_shown(admin.open("/spend"))
    assert "Other customers have caps too" in everyone.text
    for customer_id, parts in expected.items():
        for card in (everyone, caps_shown(admin.open("/spend", customer_id=customer_id))):
            row = next(text for text in card.texts("li") if text.startswith(customer_id))
            assert all(part in row for part in parts), row

    app.set_policy(budget={"customer_daily_usd": 5})
    assert "Refused" not in caps_shown(admin.open("/spend", customer_id="dear")).text


def test_a_customer_that_the_default_limit_refuses_sees_it(app, admin):
    app.admin.post("/api/apps", json={"app_id": "other"}).raise_for_status()
    app.guard("big", usage={"cost_usd": 100})
    refused_for(app, "ann")
    (row,) = caps_shown(admin.open("/spend", customer_id="ann")).texts("li")
    assert "Spent." in row and "The default limit." in row


@pytest.mark.parametrize("usd", ["0.005", "0.014", "0.00000012"])
def test_a_small_amount_is_shown_as_it_is(app, admin, usd):
    app.set_policy(budget={"customer_daily_usd": usd})
    refusal = app.guard(customer_id="ann", model="tiny", usage={"cost_usd": usd}).json()
    assert f"has spent ${usd} of its ${usd} budget" in refusal["detail"]
    for path in ("/", "/spend", "/runs"):
        assert f"${usd}" in admin.open(path).texts("td"), path


def test_only_nothing_reads_as_nothing():
    assert [dollars(Decimal(usd)) for usd in ("0", "0E-12", "1e-12")] == ["$0.00", "$0.00", "$0.000000000001"]


def test_a_change_inside_a_long_value_is_shown(app, admin):
    tools = [f"tool_number_{number}" for number in range(60)]
    app.set_policy(spiral={"ignore_tools": tools})
    app.set_policy(spiral={"ignore_tools": [*tools[:30], "renamed", *tools[31:], "added"]})
    for path in ("/audit", "/apps/shop/policy/history"):
        change = admin.open(path).all(".changes")[0]
        first, second = change.all(".excerpt")
        assert first.texts("b") == ["tool_number_30", "renamed"] and "added" in second.texts("b")[1]
        assert all(tool in change.all("details")[0].text for tool in tools)


def test_values_with_nothing_in_common_are_one_change():
    (only,) = excerpts("a " * 50_000 + "a", "b,c" * 50_000)
    assert (only.lead, only.tail) == ("", "")


def test_a_revoked_key_is_still_sent_only_for_a_while(server, app, admin):
    (key,) = app.admin.get("/api/apps/shop/keys").json()["keys"]
    app.admin.delete(f"/api/apps/shop/keys/{key['id']}").raise_for_status()
    server.clock.advance(60)
    assert app.guard().status_code == 401
    assert "Still sent" in admin.open("/apps/shop/keys").text
    server.clock.advance(2 * HOUR)
    text = admin.open("/apps/shop/keys").text
    assert "Still sent" not in text and "Last refused 2 h ago" in text


@pytest.mark.parametrize(("run_id", "lasts_minutes"), [("r", 120), (None, 5)])
def test_a_run_is_shown_as_halted_only_while_its_halt_refuses_it(server, app, admin, run_id, lasts_minutes):
    def badges():
        (run,) = app.admin.get("/api/runs").json()["runs"]
        pages = admin.open("/runs"), admin.open(f"/runs/{run['id']}"), admin.open("/sessions", id="s")
        return [
            [text for text in page.texts(".badge") if text in ("Halted", "Was halted")][:1] for page in pages
        ]

    app.guard(run_id=run_id, call_count=501)
    server.clock.advance(60 * (lasts_minutes - 3))
    assert badges() == [["Halted"]] * 3
    server.clock.advance(60 * 6)
    assert badges() == [["Was halted"], ["Was halted"], []]
    assert app.guard(run_id=run_id, tool_name="write").status_code == 200


def test_a_spent_budget_can_be_added_to_from_its_row_hours_later(server, app, admin):
    app.guard(run_id="r", tool_name="write", usage={"cost_usd": 12})
    server.clock.advance(3 * 3600)
    admin.submit(admin.open("/runs"), "Resume session", {"add_usd": "$5"})
    assert app.guard(run_id="r", tool_name="write").json()["budget"]["remaining_usd"] == "3"

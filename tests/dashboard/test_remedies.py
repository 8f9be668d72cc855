"""A remedy lets the refused step through in one round, or the page says what else is needed."""

import pytest

from runguard.guard.request import Request
from runguard.wire import Step
from tests.dashboard import stories
from tests.dashboard.test_trip import page_of
from tests.dashboard.visitor import policy_of

FETCH = {"tool_name": "fetch", "tool_args": {"url": "https://api.example.com/next"}}


def obstacles(page):
    return [text for card in page.all(".obstacles") for text in card.texts("li")]


def buttons(page):
    return [form.texts("button")[0] for form in page.all(".remedy")]


def test_an_ignored_status_closes_the_circuits_of_every_session(any_app, sign_in):
    admin = sign_in(any_app)
    refusal = stories.failing_service(any_app)
    stories.failing_service(any_app, "other")
    assert [any_app.guard(**FETCH).json()["halt"] for _ in range(2)] == [False, True]
    page = admin.submit(page_of(admin, refusal), "Ignore status 503")
    assert "is resumed" in page.texts(".notice")[0] and obstacles(page) == []
    assert [any_app.guard(session, **FETCH).status_code for session in ("s", "other")] == [200, 200]


def test_a_raised_limit_trips_again_in_the_same_run_with_its_own_button(any_app, sign_in):
    admin, first = sign_in(any_app), stories.spent_budget(any_app)
    admin.submit(page_of(admin, first), "Raise the limit to $20.00")
    assert any_app.guard(tool_name="write").json()["budget"]["spent_usd"] == "12"
    second = any_app.guard(usage={"cost_usd": 9}).json()
    assert [event["id"] for event in any_app.events()] == [second["event_id"], first["event_id"]]
    assert buttons(page_of(admin, second))[0] == "Raise the limit to $40.00"
    assert buttons(page_of(admin, first)) == buttons(page_of(admin, second))


def test_a_limit_raised_in_the_policy_trips_again_without_a_resume(any_app, sign_in):
    first = stories.large_context(any_app)
    any_app.set_policy(context={"max_tokens": 200_000})
    second = any_app.guard(context={"tokens": 210_000}).json()
    assert second["event_id"] != first["event_id"] and len(any_app.events()) == 2
    assert buttons(page_of(sign_in(any_app), second))[0] == "Raise the limit to 400,000"


def test_a_budget_that_was_added_to_can_be_raised(app, admin):
    stories.spent_budget(app)
    app.admin.post("/api/sessions/s/resume", json={"add_usd": 5}).raise_for_status()
    refusal = app.guard(usage={"cost_usd": 4}).json()
    admin.submit(page_of(admin, refusal), "Raise the limit to $20.00")
    assert app.guard(tool_name="write").json()["budget"]["remaining_usd"] == "9"


def test_compactions_can_be_raised(app, admin):
    def compact():
        return [app.guard(context={"tokens": tokens}) for tokens in (40_000, 5000)][-1].json()

    refusal = [compact() for _ in range(3)][-1]
    page = admin.submit(page_of(admin, refusal), "Raise the limit to 4")
    assert policy_of(app) == {"context": {"max_compactions": 4}} and compact()["allowed"]
    assert buttons(page) == ["Switch to shadow mode"]


@pytest.mark.parametrize(
    ("policy", "step", "raised"),
    [
        (
            {"budget": {"app_daily_usd": 11}},
            {"usage": {"cost_usd": 12}},
            {"budget": {"max_usd": "20", "app_daily_usd": "22"}},
        ),
        (
            {"budget": {"max_tokens": 100}},
            {"usage": {"cost_usd": 0, "input_tokens": 150}, "call_count": 501},
            {"budget": {"max_tokens": 200, "max_calls": 1000}},
        ),
        (
            {"budget": {"app_daily_usd": 15}},
            {"reserve_usd": 16},
            {"budget": {"max_usd": "20", "app_daily_usd": "30"}},
        ),
        (
            {},
            {"usage": {"cost_usd": 12}, "context": {"tokens": 90_000}},
            {"budget": {"max_usd": "20"}, "context": {"max_tokens": 160_000}},
        ),
        (
            {"delegation": {"max_total": 0, "max_per_worker": 0}},
            {"worker": "writer"},
            {"delegation": {"max_total": 2, "max_per_worker": 2}},
        ),
    ],
)
def test_one_button_raises_both_limits_that_a_step_passed(app, admin, policy, step, raised):
    app.set_policy(**policy)
    page = admin.submit(page_of(admin, app.guard(**step).json()), "Raise the 2 limits")
    assert (policy_of(app), obstacles(page)) == (raised, [])
    action = {name: value for name, value in step.items() if name not in ("usage", "reserve_usd")}
    assert app.guard(**step | {"usage": None}, tool_name="read").status_code == 200
    assert app.guard(**action, tool_name="write").status_code == 200


def test_a_customers_cap_is_raised_with_the_sessions_budget(app, admin):
    app.set_policy(budget={"customer_daily_usd": 11})
    refusal = app.guard(usage={"cost_usd": 12}, customer_id="acme").json()
    admin.submit(page_of(admin, refusal), "Raise this customer's cap to $22.00")
    assert policy_of(app) == {"budget": {"customer_daily_usd": "11", "max_usd": "20"}}
    assert app.guard(tool_name="read").status_code == 200


def test_a_reset_under_a_spent_app_cap_says_that_it_is_not_enough(any_app, sign_in):
    any_app.set_policy(budget={"app_daily_usd": 5})
    admin = sign_in(any_app)
    page = admin.submit(page_of(admin, any_app.guard(usage={"cost_usd": 6}).json()), "Reset session")
    assert "not enough" in page.texts(".notice")[0] and "full budget" not in page.text
    [obstacle] = obstacles(page)
    assert obstacle.startswith("The app has spent $6.00 of the daily cap of $5.00.")
    assert obstacles(admin.submit(page, "Raise the limit to $10.00")) == []
    assert any_app.guard(tool_name="read").status_code == 200


def test_a_remedy_names_the_limit_that_it_must_raise_too_and_leaves_a_stop(app, admin):
    refusal = app.trip()
    app.guard(usage={"cost_usd": 12})
    app.admin.post("/api/sessions/s/stop").raise_for_status()
    page = page_of(admin, refusal)
    assert obstacles(page) == [
        "The session is stopped until you resume it. See what is stopped",
        "The budget check has halted a run. Resume the session, or ease that check. See why",
        "The session has spent $12.00 of its $10.00 budget. Resume it and add budget. Edit the policy",
    ]
    page = admin.submit(page, "Exempt this tool, and raise the limit to $20.00")
    assert "not enough" in page.texts(".notice")[0] and len(obstacles(page)) == 1
    assert app.guard(tool_name="read").json()["reason"] == "stopped"


def test_a_halted_run_is_resumed_from_its_trip_with_its_spend(any_app, sign_in):
    admin = sign_in(any_app)
    page = admin.submit(page_of(admin, stories.spent_budget(any_app)), "Resume session", {"add_usd": "5"})
    assert page.url.path.startswith("/trips/") and obstacles(page) == []
    assert any_app.guard(tool_name="write").json()["budget"]["remaining_usd"] == "3"


def test_a_limit_that_only_warns_is_not_filled_in(server, app, admin):
    app.set_policy(delegation={"max_total": 3})
    known = server.services.keys.known(app.key).app
    step = Step(worker="writer", delegations_per_worker={"writer": 4}, advisory=frozenset({"delegation"}))
    decision = server.run(server.services.guard.decide(Request(known, "s", step, known.policy)))
    admin.submit(admin.open(f"/trips/{decision.event_id}"), "Raise the limit to 6")
    assert policy_of(app) == {"delegation": {"max_total": 6}}

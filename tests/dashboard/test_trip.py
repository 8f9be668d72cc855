import pytest

from tests.dashboard import stories
from tests.dashboard.visitor import policy_of


def page_of(admin, refusal):
    return admin.open(f"/trips/{refusal['event_id']}")


def numbers(page, kind):
    return [step.texts(".number")[0] for step in page.all(kind)]


def test_a_loop_is_explained(any_app, sign_in):
    refusal = stories.unchanged_result(any_app)
    page = page_of(sign_in(any_app), refusal)
    assert page.texts("h1") == ["“search” kept returning the same result"]
    assert refusal["detail"] in page.texts(".told")[0]
    assert (page.stats["Spent"], page.stats["Calls"], page.stats["Context"]) == ("$1.25", "5", "5,000")
    assert (numbers(page, ".marked"), numbers(page, ".refused")) == (["2", "3", "4", "5"], ["5"])
    assert page.texts(".similarity") == ["similarity 1.00"] * 4
    assert "Ticket 7 asks about a refund" in page.texts(".step")[0]
    assert page.texts(".for") == [
        "All 4 marked calls have identical arguments.",
        "Their 3 results are identical.",
    ]
    spend, context = (plot.texts("circle") for plot in page.all("figure"))
    assert (spend, context[-1]) == (["$0.25", "$0.50", "$0.75", "$1.00", "$1.25"], "5,000")


def test_only_the_tripping_run_is_marked_and_counted(server, app, admin):
    app.guard(tool_name="earlier", tool_args="task")
    server.clock.advance(400)
    for turn in range(3):
        app.guard(run_id="other", tool_name="read", tool_args={"id": turn})
        refusal = app.guard(tool_name="search", tool_args="refunds").json()
    page = page_of(admin, refusal)
    assert [step.texts("b") for step in page.all(".marked")] == [["search"]] * 3
    assert page.stats["Calls"] == "3" and "Run other" in page.texts(".run")


def test_delegations_are_counted(app, admin):
    page = page_of(admin, stories.delegations(app))
    assert numbers(page, ".marked") == ["1", "3", "4", "5"]
    assert "delegation 5 · 4 to writer" in page.texts(".refused")[0]
    assert page.stats["Delegations"] == "5"


def test_a_trip_by_a_report_alone_shows_its_limit(app, admin):
    page = page_of(admin, stories.spent_budget(app))
    assert (page.stats["Spent"], page.texts(".limit-key")) == ("$12.00", ["limit $10.00"])
    assert page.texts(".refused")[0].startswith("Model call Tripped +$3.00")


def test_uneventful_reports_join_the_call_that_follows_them(app, admin):
    for turn in (1, 2, 3):
        hold_id = app.guard(reserve_usd=1, context={"tokens": 1000 * turn}).json()["hold_id"]
        app.guard(usage={"cost_usd": turn, "hold_id": hold_id})
        refusal = app.guard(tool_name="search", tool_args="refunds").json()
    figures = [found.texts("span") for found in page_of(admin, refusal).all(".figures")]
    assert figures == [[f"+${turn}.00", f"{turn},000 tokens"] for turn in (1, 2, 3)]


def test_a_shadow_trip_says_that_nothing_was_refused(app, admin):
    app.set_policy(spiral={"mode": "shadow"})
    for _ in range(5):
        app.guard(tool_name="search", tool_args="refunds")
    page = admin.open(f"/trips/{app.events()[0]['id']}")
    assert not page.all(".refused") and "Would be refused" in page.texts(".marked")[-1]
    assert "Calls in this run since: 2 allowed." in page.text and "page no one" in page.text


def test_a_long_run_shows_its_end_first(app, admin):
    for number in range(140):
        app.guard(tool_name="read", tool_args={"id": number}, usage={"cost_usd": "0.01"})
    page = page_of(admin, app.trip())
    assert (page.stats["Calls"], page.stats["Spent"]) == ("143", "$1.40")
    assert numbers(page.all(".timeline")[-1], ".step") == [str(number) for number in range(136, 144)]


def test_a_reset_lifts_a_halt(app, admin):
    refusal = stories.spent_budget(app, "a/b c?&#\nd")
    page = page_of(admin, refusal)
    assert "It is halted." in page.text
    page = admin.submit(page, "Reset session")
    assert "has ended or was reset" in page.text and "Reset session" not in page.texts("button")
    assert app.guard("a/b c?&#\nd", tool_name="read").status_code == 200


@pytest.mark.parametrize(
    ("story", "button", "change"),
    [
        (stories.identical_calls, "Exempt this tool", {"spiral": {"ignore_tools": ["search"]}}),
        (stories.unchanged_result, "Allow polling", {"spiral": {"polling_tools": ["search"]}}),
        (stories.delegations, "Raise the limit to 6", {"delegation": {"max_per_worker": 6}}),
        (stories.spent_budget, "Raise the limit to $20.00", {"budget": {"max_usd": "20"}}),
        (stories.large_context, "Raise the limit to 240,000", {"context": {"max_tokens": 240_000}}),
        (stories.failing_service, "Ignore status 503", {"http_failure": {"ignore_statuses": [503]}}),
        (stories.failing_service, "Switch to shadow mode", {"http_failure": {"mode": "shadow"}}),
    ],
)
def test_a_remedy_lets_the_same_work_through_and_applies_once(app, admin, story, button, change):
    app.set_policy(on_store_failure="deny")
    page = page_of(admin, story(app))
    assert button not in admin.submit(page, button).texts("button")
    assert "Nothing was changed" in admin.submit(page, button).text
    assert policy_of(app) == {"on_store_failure": "deny"} | change
    with pytest.raises(stories.NotRefusedError):
        story(app, "again")


def test_exempting_a_name_with_a_star_exempts_no_other_tool(app, admin):
    admin.submit(page_of(admin, app.trip(tool_name="s*")), "Exempt this tool")
    assert {app.guard("b", tool_name="s*", tool_args="x").status_code for _ in range(4)} == {200}
    assert app.trip("c", "search")["reason"] == "spiral"


def test_polling_can_be_allowed_for_longer(server, app, admin):
    app.set_policy(spiral={"polling_tools": ["status"]})
    while (answer := app.guard(run_id="r", tool_name="status", tool_args="job")).status_code == 200:
        server.clock.advance(16 * 60)
    admin.submit(page_of(admin, answer.json()), "Allow longer polling")
    assert app.guard(run_id="r", tool_name="status", tool_args="job").status_code == 200


def test_a_limit_that_the_request_set_is_not_raised_in_the_policy(app, admin):
    refusal = app.guard(usage={"cost_usd": 2}, overrides={"budget": {"max_usd": 1}}).json()
    assert [form.texts("button") for form in page_of(admin, refusal).all(".remedy")] == [
        ["Add $2.00 to this session's budget"],
        ["Switch to shadow mode"],
    ]


@pytest.mark.parametrize("previews", [True, False])
def test_only_the_failing_hosts_calls_are_marked(any_app, sign_in, previews):
    any_app.set_policy(store_previews=previews)
    for number, (host, status) in enumerate([("a", 200), ("b", 503), ("a", 503), ("b", 200), ("a", 503)]):
        any_app.guard(tool_name="fetch", tool_args={"url": f"https://{host}.example/{number}"})
        answer = any_app.guard(results={"status_code": status})
    page = page_of(sign_in(any_app), answer.json())
    assert numbers(page, ".marked") == ["3", "5"]
    same = [result.texts(".tag") for result in page.all(".result")]
    assert same == [[], [], ["same as result 2"], ["same as result 1"], ["same as result 2"]]


def test_spend_outlasts_the_step_that_reported_it(any_app, sign_in):
    any_app.guard(usage={"cost_usd": 6})
    for number in range(140):
        any_app.guard(tool_name="read", tool_args={"id": number})
    page = page_of(sign_in(any_app), any_app.trip())
    assert page.stats["Spent"] == "$6.00" and "not reported" not in page.texts(".stats")[0]


def test_a_loop_that_halts_its_run_is_shown_as_halted(any_app, sign_in):
    for _ in range(5):
        any_app.guard(tool_name="search", tool_args="refunds")
    assert sign_in(any_app).open("/trips").all("tbody")[0].texts(".badge") == ["Run halted"]

"""Every button that a trip's page offers lets the refused request through, whatever the trip and the door."""

import pytest

from runguard.common.limits import LIMITS
from tests.dashboard.test_remedies import buttons, obstacles
from tests.mcp.conftest import call, is_refusal
from tests.proxy.agents import ask, turn, user
from tests.repeats.runs import migration, passes, play
from tests.support.backends import wait_until
from tests.support.servers import DEAD_URL
from tests.support.upstream import Upstream

SEARCH, READ = ({"tool_name": name, "tool_args": "refunds"} for name in ("search", "read"))
FETCH = {"tool_name": "fetch", "tool_args": {"url": "https://api.example.com/a"}}
SHADOW = "Switch to shadow mode"


def guarded(*cycle, before=(), halts=True, **always):
    """A run that repeats these steps until it is halted, and can then repeat them again."""

    def story(app):
        def send(step):
            return app.guard(run_id="r", **always | step).json()

        for step in before:
            send(step)
        assert next(True for step in cycle * 30 if send(step).get("halt" if halts else "reason"))
        return lambda: all(send(step)["allowed"] for step in cycle)

    return story


def spent(usd, **always):
    return guarded(SEARCH, before=[{"usage": {"cost_usd": usd}}], **always)


def beside_another_halt(app):
    app.guard(run_id="other", call_count=501)
    again = guarded(SEARCH)(app)
    return lambda: again() and app.guard(run_id="other", **READ).json()["reason"] == "budget"


def proxied(rounds):
    def story(app):
        history = [user(), *(message for n in range(rounds) for message in turn("chat", n))]
        assert ask(app, "chat", history).json()["reason"]
        return lambda: ask(app, "chat", history).status_code == 200

    return story


def through_mcp(app):
    def is_refused():
        answer = app.http.post("/mcp/docs", json=call(), headers={"X-Session-ID": "s"})
        return answer.status_code == 200 and is_refusal(answer.json()["result"])

    assert [is_refused() for _ in range(8)][-1]
    return lambda: not is_refused()


def repeated_runs(app):
    for night in range(4):
        play(app, migration(), f"night-{night}")
    return lambda: passes(app, migration(), "night-3")


def overriding(check, **values):
    return {"overrides": {check: values}}


CASES = {
    "another run is halted": ({}, beside_another_halt, ["Allow polling", "Exempt this tool", SHADOW]),
    "two tools in turn": ({}, guarded(SEARCH, READ), ["Allow polling", "Exempt these 2 tools", SHADOW]),
    "two tools at once": (
        {},
        guarded({"tool_calls": [SEARCH, READ]}),
        ["Allow polling", "Exempt these 2 tools", SHADOW],
    ),
    "exemptions overridden": (
        {},
        guarded(SEARCH, **overriding("spiral", ignore_tools=["x"])),
        ["Allow polling", SHADOW],
    ),
    "a circuit": (
        {},
        guarded(FETCH, before=[FETCH, {"results": {"status_code": 503}}] * 2),
        ["Retry after a minute", "Ignore status 503", SHADOW],
    ),
    "budget overridden": (
        {},
        spent(2, **overriding("budget", max_usd=1)),
        ["Add $2.00 to this session's budget", SHADOW],
    ),
    "an override as high as the policy": (
        {},
        spent(12, **overriding("budget", max_usd=10)),
        ["Add $10.00 to this session's budget", SHADOW],
    ),
    "calls overridden": ({}, guarded({"call_count": 6}, **overriding("budget", max_calls=5)), [SHADOW]),
    "context overridden": (
        {},
        guarded({"context": {"tokens": 120_000}}, **overriding("context", max_tokens=100_000)),
        [SHADOW],
    ),
    "two checks at one step": (
        {},
        spent(12, context={"tokens": 90_000}),
        ["Raise the 2 limits", f"{SHADOW}, and raise the limit to 160,000"],
    ),
    "no room for a hold": ({}, guarded({"reserve_usd": 25}), ["Raise the limit to $30.00", SHADOW]),
    "the caller's delegations": (
        {},
        guarded({"worker": "w", "delegation_data": {"total": 30, "per_worker": {"w": 5}}}),
        ["Raise the 2 limits", SHADOW],
    ),
    "repeated runs": (
        {"spiral": {"max_repeated_runs": 2}},
        repeated_runs,
        ["Allow more repeats", "Exempt this tool", SHADOW],
    ),
    "a proxied loop": ({}, proxied(4), ["Allow polling", "Exempt this tool", SHADOW]),
    "proxied calls": ({"budget": {"max_calls": 1}}, proxied(2), ["Raise the limit to 3", SHADOW]),
    "an MCP loop": ({}, through_mcp, ["Allow polling", "Exempt this tool", SHADOW]),
}


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as upstream:
        yield upstream


def latest_trip(app, admin):
    return admin.open(f"/trips/{wait_until(app.events)[0]['id']}")


@pytest.mark.parametrize("name", CASES)
def test_every_remedy_lets_the_refused_request_through(server, sign_in, upstream, name):
    policy, story, offered = CASES[name]
    for button in offered:
        app = server.new_app(openai_upstream=upstream.url, mcp_servers={"docs": {"url": DEAD_URL}}, **policy)
        goes_on, admin = story(app), sign_in(app)
        page = latest_trip(app, admin)
        assert buttons(page) == offered
        page = admin.submit(page, button)
        assert "not enough" not in page.texts(".notice")[0] and obstacles(page) == []
        assert goes_on(), button


def test_a_loop_of_two_tools_may_go_on_for_good(any_app, sign_in):
    goes_on, admin = guarded(SEARCH, READ)(any_app), sign_in(any_app)
    admin.submit(latest_trip(any_app, admin), "Exempt these 2 tools")
    assert all(goes_on() for _ in range(10))


@pytest.mark.parametrize("setting", LIMITS)
def test_every_limit_is_raised_also_where_the_account_sets_it(app, admin, setting):
    app.admin.put("/api/account/policy", json={"budget": {setting: 1}}).raise_for_status()
    goes_on = spent(2, customer_id="ada")(app)
    admin.submit(latest_trip(app, admin), "Raise the limit to $3.00")
    assert goes_on()


def test_where_nothing_can_work_the_page_says_so(app, admin):
    app.admin.put("/api/account/policy", json={"budget": {"account_daily_usd": 99}}).raise_for_status()
    spent(2, **overriding("budget", app_hourly_usd=1))(app)
    page = latest_trip(app, admin)
    assert buttons(page) == [] and "No change of the policy can let this call through." in page.text
    assert "The request sets budget.app_hourly_usd in its own overrides" in page.text


def test_a_button_whose_amount_is_outdated_changes_nothing(app, admin):
    spent(12)(app)
    page = latest_trip(app, admin)
    app.guard(run_id="r", usage={"cost_usd": 12})
    page = admin.submit(page, "Raise the limit to $20.00")
    assert "Nothing was changed" in page.texts(".notice")[0]
    assert buttons(page)[0] == "Raise the limit to $30.00"

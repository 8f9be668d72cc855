"""A halt ends when the owner eases the setting behind it, and every row and view follows."""

import pytest

from tests.guard.stops.on_call import obstacles, resume
from tests.proxy.agents import ask, turn, user
from tests.web.hooks import test_claude_code

LOOP = {"tool_name": "search", "tool_args": "refunds"}
HEADERS = {"X-Session-ID": "s", "X-Run-ID": "r"}


def halt(app, step, session_id="s"):
    return next(
        answer for _ in range(9) if (answer := app.guard(session_id, run_id="r", **step).json()).get("halt")
    )


def goes_on(app, session_id="s", **step):
    return app.guard(session_id, run_id="r", **step or {"tool_name": "write"}).status_code == 200


def rows(app):
    return [(run["state"], run["halted_by"]) for run in app.admin.get("/api/runs").json()["runs"]]


def patch(app, policy, owner=None):
    app.admin.patch(f"/api/{owner or f'apps/{app.app_id}'}/policy", json=policy).raise_for_status()


@pytest.mark.parametrize(
    ("policy", "step", "unrelated", "eased"),
    [
        ({}, {"usage": {"cost_usd": 12}}, {"budget": {"max_calls": 900}}, {"budget": {"max_usd": 20}}),
        ({}, {"usage": {"cost_usd": 12}}, {"budget": {"max_usd": 9}}, {"budget": {"mode": "shadow"}}),
        ({}, {"call_count": 501}, {"budget": {"max_usd": 99}}, {"budget": {"max_calls": 501}}),
        (
            {"budget": {"app_hourly_usd": 1}},
            {"usage": {"cost_usd": 2}},
            {"budget": {"app_weekly_usd": 99}},
            {"budget": {"app_hourly_usd": None}},
        ),
        (
            {"budget": {"key_weekly_usd": 1}},
            {"usage": {"cost_usd": 2}},
            {"spiral": {"mode": "off"}},
            {"budget": {"key_weekly_usd": "unlimited"}},
        ),
        (
            {},
            {"context": {"tokens": 90_000}},
            {"context": {"max_compactions": 9}},
            {"context": {"max_tokens": 99_000}},
        ),
        (
            {},
            {"worker": "writer"},
            {"delegation": {"max_total": 99}},
            {"delegation": {"max_per_worker": 9}},
        ),
        (
            {},
            LOOP,
            {"spiral": {"ignore_tools": ["other"], "sensitivity": "eager"}},
            {"spiral": {"ignore_tools": ["sea*"]}},
        ),
        ({}, LOOP, {"budget": {"max_usd": 99}}, {"spiral": {"window": 8, "min_pairs": 20}}),
    ],
)
def test_only_easing_its_own_setting_ends_a_halt(any_app, policy, step, unrelated, eased):
    any_app.set_policy(**policy)
    reason = halt(any_app, step)["reason"]
    patch(any_app, unrelated)
    assert not goes_on(any_app) and rows(any_app) == [("halted", reason)]
    patch(any_app, eased)
    assert rows(any_app) == [("live", None)] and any_app.session()["runs"][0]["halt"] is None
    assert goes_on(any_app, **{name: value for name, value in step.items() if name != "usage"})


def test_the_accounts_policy_and_a_customers_cap_end_a_halt(any_app):
    patch(any_app, {"budget": {"max_usd": 1, "customer_daily_usd": 3}}, "account")
    halt(any_app, {"usage": {"cost_usd": 2}})
    patch(any_app, {"budget": {"max_usd": 9}}, "account")
    assert goes_on(any_app)
    halt(any_app, {"usage": {"cost_usd": 4}, "customer_id": "ada"})
    assert not goes_on(any_app)
    any_app.admin.put("/api/apps/shop/customers/ada", json={"daily_usd": 9}).raise_for_status()
    assert rows(any_app) == [("live", None)] and goes_on(any_app)


def test_a_raise_that_is_too_small_trips_again_with_the_new_limit(app):
    first = halt(app, {"usage": {"cost_usd": 12}})
    patch(app, {"budget": {"max_usd": 11}})
    second = halt(app, {"tool_name": "write"})
    assert second["event_id"] != first["event_id"] and second["evidence"]["max_usd"] == "11"


def test_a_request_cannot_end_its_own_halt(app):
    halt(app, {"context": {"tokens": 90_000}})
    assert not goes_on(app, tool_name="write", overrides={"context": {"max_tokens": 200_000}})
    halt(app, {"call_count": 6, "overrides": {"budget": {"max_calls": 5}}}, "other")
    assert not goes_on(app, "other")


def test_a_proxied_run_goes_on(proxied):
    app, history = proxied(budget={"max_calls": 1}), [user(), *turn("chat", 0), *turn("chat", 1)]
    assert ask(app, "chat", history, headers=HEADERS).json()["reason"] == "budget"
    assert rows(app) == [("halted", "budget")]
    patch(app, {"budget": {"max_calls": 9}})
    assert ask(app, "chat", history, headers=HEADERS).status_code == 200


def test_claude_code_goes_on(app):
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Bash", "tool_input": {}}
    app.set_policy(budget={"max_calls": 0})
    assert app.http.post(test_claude_code.PATH, json=event).json()["continue"] is False
    app.set_policy(budget={"max_calls": 9})
    assert app.http.post(test_claude_code.PATH, json=event).json() == {}


@pytest.mark.parametrize("idle_minutes", [0, 6, 130])
def test_after_a_resume_no_row_says_halted(any_server, any_app, idle_minutes):
    for _ in range(5):
        any_app.guard(**LOOP)
    any_server.clock.advance(60 * idle_minutes)
    if idle_minutes == 6:  # a run with no id has ended by now, and the next takes its place
        any_app.guard(tool_name="write")
    assert ("halted", "spiral") in rows(any_app)
    assert obstacles(resume(any_app)) == []
    assert {halted_by for _, halted_by in rows(any_app)} == {None}


def test_after_a_reset_no_row_says_halted(any_app):
    halt(any_app, LOOP)
    any_app.admin.delete("/api/sessions/s").raise_for_status()
    assert rows(any_app) == [("live", None)]


@pytest.mark.parametrize(
    ("step", "codes"),
    [
        ({"reserve_usd": 11}, ["max_usd"]),
        ({"tool_name": "read", "context": {"tokens": 90_000}}, ["context.max_tokens"]),
        ({"worker": "writer", "delegation_data": {"total": 40}}, ["delegation.max_total"]),
        (
            {"usage": {"cost_usd": 0, "input_tokens": 9}, "overrides": {"budget": {"max_tokens": 5}}},
            ["max_tokens"],
        ),
        ({"usage": {"cost_usd": 2}, "overrides": {"budget": {"app_hourly_usd": 1}}}, ["app_hourly_usd"]),
        ({"worker": "writer"}, []),
        ({"call_count": 501}, []),
        (LOOP, []),
    ],
)
def test_a_resume_names_what_would_refuse_the_step_again(app, step, codes):
    halt(app, step)
    answer = resume(app)
    later = [obstacle["code"] for obstacle in answer.json().get("later_obstacles", ())]
    assert obstacles(answer) + later == codes
    again = {name: value for name, value in step.items() if name != "usage"}
    again = again if again.keys() - {"overrides"} else again | {"tool_name": "write"}
    assert [goes_on(app, **again), goes_on(app, **again)] == [not obstacles(answer), not codes]

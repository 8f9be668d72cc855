"""A request can tighten a limit, but cannot loosen or skip one that the policy sets."""

import pytest

SEARCH = {"tool_name": "search", "tool_args": "refund policy"}


def is_ignored(app, check, override):
    answer = app.guard(overrides={check: override}).raise_for_status().json()
    told = " ".join(warning["message"] for warning in answer["warnings"])
    return f"{check}.{next(iter(override))}" in told


@pytest.mark.parametrize(
    ("check", "chosen", "ignored", "taken"),
    [
        (
            "budget",
            {},
            [
                *({name: "unlimited"} for name in ("max_usd", "app_daily_usd")),
                *({"app_daily_usd": 101}, {"max_calls": 501}, {"max_wait_seconds": 600}),
                {"fallback_request_usd": 0},
                {"fallback_price": {"input_mtok": 0, "output_mtok": 0}},
            ],
            [{"max_usd": 1}, {"app_daily_usd": 99}, {"max_tokens": 9}, {"hold_seconds": 1}],
        ),
        ("budget", {"hold_seconds": 60}, [{"hold_seconds": 1}], [{"hold_seconds": 900}]),
        ("budget", {"customer_daily_usd": 5}, [{"customer_daily_usd": 6}], [{"customer_daily_usd": 4}]),
        ("delegation", {"max_total": 2}, [{"max_total": 3}], [{"max_total": 1}, {"max_per_worker": 9}]),
        ("delegation", {"required": True}, [{"max_minutes": 11}], [{"max_minutes": 9}]),
        ("context", {"max_tokens": 80_000}, [{"max_tokens": 80_001}], [{"max_compactions": 9}]),
        (
            "spiral",
            {"max_repeats": 2, "ignore_tools": ["clock"]},
            [
                *({"max_repeats": 3}, {"window": 3}, {"threshold": 1}, {"min_pairs": 4}, {"max_polls": 41}),
                *({"sensitivity": "cautious"}, {"ignore_tools": ["*"]}, {"polling_tools": ["search"]}),
            ],
            [
                *({"max_repeats": 1}, {"window": 6}, {"threshold": 0.5}, {"min_pairs": 1}),
                *({"sensitivity": "eager"}, {"ignore_tools": []}),
            ],
        ),
        (
            "spiral",
            {"sensitivity": "cautious"},
            [{"max_repeats": 9}, {"sensitivity": "balanced", "max_repeats": 8}],
            [{"max_repeats": 5}, {"sensitivity": "balanced"}],
        ),
        ("spiral", {"polling_tools": ["job"], "mode": "shadow"}, [], [{"ignore_tools": ["*"]}]),
        (
            "http_failure",
            {"max_consecutive": 2},
            [{"max_consecutive": 3}, {"ignore_statuses": [503]}, {"cooldown_seconds": 0}],
            [{"max_consecutive": 1}, {"max_rate": 1}, {"min_calls": 99}],
        ),
        ("http_failure", {"min_calls": 3}, [{"min_calls": 4}, {"max_rate": 1}], [{"max_consecutive": 9}]),
        ("http_failure", {"cooldown_seconds": 60}, [{"cooldown_seconds": 1}], [{"cooldown_seconds": 99}]),
    ],
)
def test_which_overrides_are_ignored(server, check, chosen, ignored, taken):
    app = server.new_app(**{check: chosen})
    assert [each for each in (*ignored, *taken) if is_ignored(app, check, each)] == ignored


def test_a_loop_is_refused_whatever_the_request_says(server):
    ways_out = {"guard_types": ["context"], "overrides": {"spiral": {"ignore_tools": "search"}}}
    for name, value in ways_out.items():
        assert server.new_app(spiral={"window": 4}).trip(**{name: value})["reason"] == "spiral"
        unset = server.new_app()
        assert {unset.guard(**SEARCH, **{name: value}).status_code for _ in range(3)} == {200}


def test_a_requests_own_limit_does_not_bring_back_a_check_that_it_left_out(app):
    body = {"guard_types": ["spiral"], "overrides": {"delegation": {"max_total": 0}}}
    assert app.guard(worker="a", **body).json()["checks"]["delegation"] == "skipped"


def test_money_is_limited_whatever_guard_types_says(any_app):
    assert any_app.guard(guard_types=["spiral"], reserve_usd=11).json()["reason"] == "budget"
    assert any_app.guard(guard_types=["spiral"], usage={"cost_usd": 10}).json()["halt"] is True


def test_only_the_default_count_of_calls_can_be_left_out(server):
    body = {"guard_types": ["spiral"], "call_count": 501}
    assert server.new_app().guard(**body).status_code == 200
    assert server.new_app(budget={"max_calls": 500}).guard(**body).json()["reason"] == "budget"


def test_a_requests_monthly_limit_does_not_replace_the_default(server):
    app = server.new_app(budget={"max_usd": 500})
    answer = app.guard(reserve_usd=101, overrides={"budget": {"app_monthly_usd": 5000}}).json()
    assert answer["evidence"]["limit"] == "app_daily_usd"

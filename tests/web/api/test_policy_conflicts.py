"""Settings that can never trip are refused, unless they are stored already. Choices are read as people type them."""

from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel

from runguard.accounts import queries as accounts
from runguard.common.choices import tidy_choices

POLICY = "/api/apps/shop/policy"
CONFLICTS = [
    ("spiral", {"min_pairs": 60, "window": 4}, "Lower min_pairs to 6 or less, or raise window to 12"),
    ("spiral", {"min_pairs": 7}, "raise window to 5"),
    ("spiral", {"window": 2, "min_pairs": 3}, "Lower min_pairs to 1"),
]


@pytest.mark.parametrize(("check", "settings", "fix"), CONFLICTS)
def test_a_conflict_is_refused_with_its_field_and_fix(app, check, settings, fix):
    for answer in (
        app.admin.put(POLICY, json={check: settings}),
        app.admin.post(f"{POLICY}/preview", json={check: settings}),
        app.guard(tool_name="t", overrides={check: settings}),
    ):
        assert answer.status_code == 422
        assert f"{check}.{next(iter(settings))}" in answer.text and fix in answer.text
    assert app.admin.get(POLICY).json() == {}


@pytest.mark.parametrize(
    "policy",
    [
        {"spiral": {"mode": "off", "required": True}},
        {"spiral": {"polling_tools": ["job_status"], "ignore_tools": ["job_*"]}},
        {"budget": {"app_daily_usd": "50", "app_monthly_usd": "20"}},
        {"http_failure": {"cooldown_seconds": 0}},
    ],
)
def test_a_setting_that_is_merely_redundant_is_accepted(app, policy):
    assert app.admin.put(POLICY, json=policy).json() == policy


def test_a_lone_small_window_works_and_a_cap_can_always_be_lowered(app):
    app.set_policy(spiral={"window": 2}, budget={"app_daily_usd": 50})
    app.trip()
    app.set_policy(**app.admin.get(POLICY, params={"effective": True}).json())
    assert app.guard("other", tool_name="t", overrides={"budget": {"app_monthly_usd": 5}}).status_code == 200


def test_a_stored_conflict_loads_whole_and_blocks_no_other_change(any_server, any_app):
    stored = {"spiral": {"min_pairs": 60, "window": 4}}
    keys = any_server.services.keys
    uid = keys.known(any_app.key).app.uid
    any_server.run(keys.change(accounts.save_policy, uid, stored))
    assert any_app.admin.get(POLICY).json() == stored
    overrides = {"spiral": {"threshold": 0.9}}
    answers = [
        any_app.guard(tool_name="t", tool_args="x", overrides=overrides).status_code for _ in range(12)
    ]
    assert answers == [200] * 11 + [409]
    any_app.set_policy(spiral=stored["spiral"] | {"sensitivity": "eager"})
    assert any_app.admin.put(POLICY, json={"spiral": {"min_pairs": 61}}).status_code == 422


def test_choices_in_any_case(app):
    app.set_policy(spiral={"sensitivity": " Cautious ", "mode": "SHADOW"}, proxy_on_trip="Reply\n")
    assert app.admin.get(POLICY).json() == {
        "spiral": {"sensitivity": "cautious", "mode": "shadow"},
        "proxy_on_trip": "reply",
    }
    answer = app.guard(
        tool_name="t", overrides={"on_store_failure": " Deny", "spiral": {"sensitivity": "EAGER"}}
    )
    assert (answer.status_code, answer.json()["warnings"]) == (200, [])
    assert app.admin.put(POLICY, json={"spiral": {"sensitivity": "high"}}).status_code == 422


def test_choices_of_a_plug_in():
    class Settings(BaseModel):
        region: Literal["EU", "US"] | None = None
        days: list[Annotated[Literal["mon", "tue"], "a day"]] = []
        level: Enum("Level", {"LOW": "low"}) = "low"
        note: str = ""

    typed = {"region": " eu", "days": ["Mon "], "level": "LOW", "note": " Mon "}
    assert tidy_choices(Settings, typed) == {"region": "EU", "days": ["mon"], "level": "low", "note": " Mon "}

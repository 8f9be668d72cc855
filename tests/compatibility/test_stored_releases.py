"""Today's server opens what each release left in its stores, and carries on. `freeze.py` did the first half."""

import base64
import contextlib
import hmac
import json
from decimal import Decimal

import httpx
import pytest

from tests.compatibility import traffic
from tests.compatibility.traffic import SEARCH
from tests.compatibility.upgrading import (
    FROZEN,
    load_stores,
    money,
    name_of,
    read_facts,
    refusal,
    todays_server,
)
from tests.support.backends import wait_until
from tests.support.servers import TestApp
from tests.support.upstream import Upstream


@pytest.fixture(params=FROZEN, ids=name_of)
def folder(request):
    return request.param


@pytest.fixture
def facts(folder):
    return read_facts(folder)


@pytest.fixture
def alerts(facts):
    with traffic.webhook(facts["webhook_port"]) as received:
        yield received


@pytest.fixture
def upstream():
    with Upstream(traffic.looping_model) as upstream:
        yield upstream


@pytest.fixture
def upgraded(folder, facts, new_stores, upstream, alerts):
    """Today's server on a copy of the stores, at the moment when the release stopped."""
    with todays_server(load_stores(folder, new_stores), facts, upstream) as server:
        yield server


def opened_app(server, facts, app_id):
    return contextlib.closing(TestApp(server.url, app_id, facts["keys"][app_id], facts["admin_key"]))


@pytest.fixture
def shop(upgraded, facts):
    with opened_app(upgraded, facts, "shop") as app:
        yield app


@pytest.fixture
def capped(upgraded, facts):
    with opened_app(upgraded, facts, "capped") as app:
        yield app


def without_new_fields(today, then):
    if isinstance(today, dict) and isinstance(then, dict):
        return {name: without_new_fields(value, then[name]) for name, value in today.items() if name in then}
    if isinstance(today, list) and isinstance(then, list) and len(today) == len(then):
        return list(map(without_new_fields, today, then))
    return today


def calls_by_run(app, session_id):
    return [run["calls"] for run in app.session(session_id)["runs"]]


def test_the_first_release_is_frozen_on_both_kinds_of_store():
    assert {folder.name for folder in FROZEN if folder.parent.name == "8c31be7"} == {
        "sqlite",
        "redis+postgres",
    }


def test_apps_keys_policies_channels_trips_and_sessions_read_as_they_did(shop, facts):
    for path, then in facts["answers"].items():
        assert without_new_fields(shop.admin.get(path).raise_for_status().json(), then) == then, path


def test_keys_keep_their_rights(shop, facts):
    assert shop.guard("new", **SEARCH).status_code == 200
    assert shop.http.get("/api/apps").status_code == 403
    revoked = shop.http.get("/api/events", headers={"X-RunGuard-Key": facts["revoked_key"]})
    assert (revoked.status_code, revoked.json()["code"]) == (401, "invalid_key")
    new_key = shop.admin.post("/api/apps/shop/keys", json={}).raise_for_status().json()["key"]
    assert shop.http.post(
        "/api/guard", json={"session_id": "s"}, headers={"X-RunGuard-Key": new_key}
    ).is_success


def test_a_login_still_opens_the_dashboard(upgraded, facts):
    with httpx.Client(base_url=upgraded.url, trust_env=False) as browser:
        for session_id, event_id in facts["trips"].items():
            assert browser.get(f"/trips/{event_id}").status_code == 303
            page = browser.get(f"/trips/{event_id}", headers={"Cookie": facts["login_cookie"]})
            assert page.status_code == 200
            assert session_id in page.text


def test_the_history_gains_the_queued_trip_and_new_ones(shop, facts):
    new_trip = shop.trip("new")["event_id"]
    newest_first = [new_trip, facts["queued_trip"], facts["trips"]["halted"], facts["trips"]["refused"]]
    assert [event["id"] for event in shop.events()] == newest_first
    assert [event["id"] for event in shop.events(q="RÜCKGABE 返品")] == [facts["trips"]["refused"]]
    timeline = shop.admin.get(f"/api/events/{facts['queued_trip']}").json()["timeline"]
    assert [step["allowed"] for step in timeline] == [True, True, False]


def test_the_channel_signs_the_queued_trip_with_its_secret_and_repeats_no_alert(shop, facts, alerts):
    path = f"/api/apps/shop/channels/{facts['channel']['id']}/deliveries"

    def statuses():
        return [delivery["status"] for delivery in shop.admin.get(path).json()["deliveries"]]

    wait_until(lambda: statuses() == ["delivered"] * 3, what="the queued trip's alert")
    ((url_path, headers, body),) = [alert for alert in alerts if alert[0] != "/storm"]  # another app's
    assert (url_path, json.loads(body)["data"]["id"]) == ("/on-call", facts["queued_trip"])
    secret = base64.b64decode(facts["channel"]["secret"].removeprefix("whsec_"))
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    signature = base64.b64encode(hmac.digest(secret, signed, "sha256")).decode()
    assert headers["webhook-signature"] == f"v1,{signature}"


def test_half_finished_loops_are_stopped(shop):
    assert refusal(shop.guard("looping", **SEARCH))["reason"] == "spiral"
    third = shop.guard("delegating", worker="researcher", tool_args="Translate the catalogue")
    assert refusal(third)["reason"] == "delegation"


def test_a_refused_run_keeps_its_episode_and_halts_at_the_third_refusal(shop, facts):
    again = [refusal(shop.guard("refused", tool_name="search", tool_args="Rückgabe 返品")) for _ in range(2)]
    assert [answer["halt"] for answer in again] == [False, True]
    assert {answer["event_id"] for answer in again} == {facts["trips"]["refused"]}


def test_a_halted_run_stays_halted_and_the_next_run_is_free(shop, facts):
    halted = refusal(shop.guard("halted", run_id="first", tool_name="read", tool_args="terms"))
    assert (halted["halt"], halted["reason"], halted["event_id"]) == (
        True,
        "spiral",
        facts["trips"]["halted"],
    )
    assert shop.guard("halted", run_id="second", tool_name="read", tool_args="terms").status_code == 200


def test_a_sessions_hold_blocks_and_then_settles(shop, facts):
    """Of $5, $1.50 is spent and $2 is held."""
    assert refusal(shop.guard("holding", reserve_usd="2"))["retryable"]
    settled = shop.guard("holding", usage={"cost_usd": "0.5", "hold_id": facts["session_hold"]})
    assert money(settled, "spent_usd", "held_usd", "remaining_usd") == [2, 0, 3]


def test_the_apps_ledger_keeps_its_spend_and_its_hold(capped, facts):
    """Of $8 a day, $4.25 is spent and $3 is held."""
    assert refusal(capped.guard("other", reserve_usd="1"))["retryable"]
    capped.guard("spender", usage={"cost_usd": "0.75", "hold_id": facts["app_hold"]}).raise_for_status()
    assert money(capped.guard("other", **SEARCH), "app_remaining_usd") == [3]


def test_stored_holds_expire(upgraded, shop, capped):
    upgraded.clock.advance(601)
    assert money(shop.guard("holding", **SEARCH), "spent_usd", "held_usd") == [Decimal("1.5"), 0]
    assert money(capped.guard("other", **SEARCH), "app_remaining_usd") == [Decimal("3.75")]


def test_a_retry_gets_its_first_answer_and_counts_once(shop, facts):
    assert without_new_fields(traffic.retried_request(shop).json(), facts["receipt"]) == facts["receipt"]
    assert traffic.retried_request(shop, cost_usd="1").json()["code"] == "idempotency_conflict"
    assert calls_by_run(shop, "retried") == [1]
    assert money(shop.guard("retried", tool_name="read"), "spent_usd") == [Decimal("0.25")]


def test_a_coding_session_takes_the_running_commands_result_and_denies_the_next(shop):
    traffic.finish_command(shop, 3)
    assert traffic.hook(shop, "PreToolUse", 4)["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert calls_by_run(shop, "coding") == [3]


def test_a_proxied_conversation_goes_on_from_its_third_round(shop, upstream):
    # The history is trimmed, so only the stored session knows that the fourth round is the fourth.
    answers = [traffic.chat(shop, rounds) for rounds in ([2, 3], [3, 4])]
    assert [answer.status_code for answer in answers] == [200, 429]
    assert (answers[1].json()["reason"], len(upstream.requests)) == ("spiral", 1)
    assert calls_by_run(shop, "with-history") == [3]
    spent = shop.guard("with-history", run_id="other", tool_name="read")
    assert money(spent, "spent_usd") == [4 * Decimal("0.02")]


def test_a_chained_conversation_finds_the_calls_of_its_last_response(shop, facts, upstream):
    third = traffic.respond(shop, facts["last_response"])
    fourth = traffic.respond(shop, third.raise_for_status().json())
    assert (fourth.status_code, fourth.json()["reason"], len(upstream.requests)) == (429, "spiral", 1)
    assert calls_by_run(shop, "chained") == [3]

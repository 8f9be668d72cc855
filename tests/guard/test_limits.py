"""A limit is a scope and a period."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from uuid import uuid4

import pytest

from runguard.common.limits import LIMITS, PERIODS
from runguard.guard.counters import ledger_scopes, spans_at
from runguard.state.base import Change, Commit, Query
from tests.alerts.receiver import Receiver
from tests.proxy.agents import ask, user
from tests.support.servers import TestApp, ThreadServer
from tests.support.state import app_of
from tests.support.upstream import Upstream


def moment(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


NOON = moment("2031-04-30T12:10")  # a Wednesday
ENDS = {
    "hour": moment("2031-04-30T13:00"),
    "day": moment("2031-05-01"),
    "week": moment("2031-05-05"),
    "month": moment("2031-05-01"),
}


def go_to(server, at):
    server.clock.offset = at - time.time()


@pytest.fixture
def shop(server):
    go_to(server, NOON)
    app = server.new_app(account=(account := uuid4().hex))
    app.account = account
    return app


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream


def set_limits(app, **limits):
    of_account = any(setting.startswith("account_") for setting in limits)
    path = "/api/account/policy" if of_account else f"/api/apps/{app.app_id}/policy"
    app.admin.put(path, json={"budget": limits}).raise_for_status()


def with_new_key(server, app, name="nightly"):
    made = app.admin.post(f"/api/apps/{app.app_id}/keys", json={"name": name}).raise_for_status().json()
    other = TestApp(server.url, app.app_id, made["key"], app.admin_key)
    server._apps.append(other)
    return other, made["id"]


def post(app, session=None, customer="ann", **body):
    body |= {"session_id": session or uuid4().hex, "customer_id": customer}
    return app.http.post("/api/guard", json=body).json()


def spend(app, usd, **ids):
    return post(app, usage={"cost_usd": usd}, **ids)


def act(app, **ids):
    return post(app, tool_name="search", tool_args=uuid4().hex, **ids)


@pytest.mark.parametrize(
    ("period", "at", "began", "end"),
    [
        ("hour", "2027-12-31T23:59:59", "2027-12-31T23:00:00Z", "2028-01-01"),
        ("day", "2028-02-28T00:00", "2028-02-28", "2028-02-29"),
        ("week", "2027-01-03T23:59:59", "2026-12-28", "2027-01-04"),
        ("week", "2027-01-04T00:00", "2027-01-04", "2027-01-11"),
        ("month", "2027-01-31T12:00", "2027-01-01", "2027-02-01"),
        ("month", "2027-02-28T12:00", "2027-02-01", "2027-03-01"),
    ],
)
def test_periods_follow_the_calendar(period, at, began, end):
    assert (PERIODS[period].began(moment(at)), PERIODS[period].end(moment(at))) == (began, moment(end))


@pytest.mark.parametrize("setting", LIMITS)
def test_a_limit_counts_what_its_scope_has_already_spent_until_its_period_ends(server, shop, setting):
    scope, period = LIMITS[setting]
    other_key, _ = with_new_key(server, shop)
    other_app = server.new_app("desk", shop.account)
    spend(shop, 3)
    set_limits(shop, **{setting: 3})

    refusal = act(shop)
    assert (refusal["evidence"]["limit"], refusal["evidence"]["spent_usd"]) == (setting, "3")
    assert f"this {scope.name} has spent $3" in refusal["message"]
    assert period.current in refusal["message"].lower()
    assert refusal["budget"][f"{scope.name}_remaining_usd"] == "0"
    others = [act(other_app), act(other_key), act(shop, customer="bob")]
    assert [decision["allowed"] for decision in others] == {
        "account": [False, False, False],
        "app": [True, False, False],
        "key": [True, True, False],
        "customer": [True, False, True],
    }[scope.name]

    go_to(server, ENDS[period.name] - 120)
    assert act(shop, session="long", run_id="r")["halt"]
    go_to(server, ENDS[period.name] + 1)
    assert shop.session("long")["runs"][0]["halt"] is None
    assert act(shop, session="long", run_id="r")["allowed"]


def test_a_run_that_spends_the_next_hours_limit_too_trips_anew(server, shop):
    set_limits(shop, app_hourly_usd=1)
    first = spend(shop, 1, session="s", run_id="r")
    assert shop.session()["runs"][0]["halt"]["until"] == "2031-04-30T13:00:00Z"
    go_to(server, ENDS["hour"])
    second = spend(shop, 1, session="s", run_id="r")
    assert first["halt"]
    assert second["halt"]
    assert {event["id"] for event in shop.events()} == {first["event_id"], second["event_id"]}
    assert first["event_id"] != second["event_id"]


def test_a_sessions_own_budget_does_not_start_afresh(server, shop):
    set_limits(shop, max_usd=1, app_hourly_usd=1)
    spend(shop, 1, session="s", run_id="r")
    go_to(server, ENDS["hour"])
    assert act(shop, session="s", run_id="r")["halt"]


@pytest.mark.parametrize(
    ("setting", "keeps_default"),
    [("account_monthly_usd", False), ("app_hourly_usd", False), ("key_daily_usd", True)],
)
def test_the_default_gives_way_to_a_limit_on_the_app_or_the_account(shop, setting, keeps_default):
    set_limits(shop, max_usd=1000, **{setting: 500})
    assert spend(shop, 101)["allowed"] != keeps_default


def test_a_request_cannot_set_the_accounts_limit(shop):
    decision = spend(shop, 1, overrides={"budget": {"account_daily_usd": 1}})
    assert decision["allowed"]
    assert "budget.account_daily_usd" in decision["warnings"][0]["message"]


def test_a_resume_names_the_limit_of_the_sessions_own_key_alone(server, shop):
    set_limits(shop, key_weekly_usd=1)
    nightly, key_id = with_new_key(server, shop)
    assert spend(nightly, 1, session="spent")["evidence"]["key_id"] == key_id
    act(shop, session="other")

    def obstacles(session):
        answer = shop.admin.post(f"/api/sessions/{session}/resume", params={"app_id": "shop"})
        return [obstacle["code"] for obstacle in answer.raise_for_status().json()["obstacles"]]

    assert (obstacles("spent"), obstacles("other")) == (["key_weekly_usd"], [])


def test_of_200_holds_across_apps_and_servers_exactly_those_that_fit_the_account_are_granted(stores):
    with ExitStack() as stack:
        servers = [stack.enter_context(ThreadServer(**stores)) for _ in range(3)]
        account = uuid4().hex
        apps = [servers[0].new_app(f"app-{n}", account) for n in range(4)]
        set_limits(apps[0], account_monthly_usd=5)
        clients = []
        for server in servers:
            go_to(server, NOON)
            server.run(server.services.keys.poll())
            clients += [TestApp(server.url, app.app_id, app.key, app.admin_key) for app in apps]
        with ThreadPoolExecutor(200) as pool:
            answers = list(pool.map(lambda n: post(clients[n % len(clients)], reserve_usd="0.1"), range(200)))
        for client in clients:
            client.close()
    refusals = [answer for answer in answers if not answer["allowed"]]
    assert len(refusals) == 150
    assert {(each["evidence"]["limit"], each["retryable"]) for each in refusals} == {
        ("account_monthly_usd", True)
    }


def test_a_ledger_with_no_weeks_and_no_account_gets_them_from_the_history_once(stores):
    with ThreadServer(**stores) as server:
        app = server.new_app()
        spend(app, 3)
        app.admin.get("/api/usage").raise_for_status()
        stored, now = app_of(server, app), server.clock()
        scopes = ledger_scopes(stored.account_id, stored.uid, None, "ann").values()
        cleared = [spans_at(now)["week"].counter(scope) for scope in scopes]
        commit = Commit(Query(now), change=Change(now, cleared=cleared))
        server.run(server.services.state.commit(stored.account_id, commit))
        set_limits(app, account_weekly_usd=10, app_daily_usd=10, customer_weekly_usd=10)
    for remaining in ("6", "5"):
        with (
            ThreadServer(**stores) as server,
            closing(TestApp(server.url, "shop", app.key, app.admin_key)) as again,
        ):
            budget = spend(again, 1)["budget"]
            assert [budget[f"{scope}_remaining_usd"] for scope in ("account", "app", "customer")] == [
                remaining
            ] * 3


@pytest.mark.parametrize("run_id", [None, "r"])
def test_a_proxied_request_that_an_hourly_limit_refused_goes_in_the_next_hour(server, shop, upstream, run_id):
    shop.set_policy(openai_upstream=upstream.url, budget={"key_hourly_usd": 1})
    headers = {"X-Run-ID": run_id} if run_id else {}
    spend(shop, 1)

    def statuses():
        chat = ask(shop, "chat", [user("Hello")], "s", headers)
        embedding = shop.http.post("/v1/embeddings", json={"model": "m", "input": "x"}, headers=headers)
        return chat.status_code, embedding.status_code

    assert statuses() == (429, 429)
    assert upstream.requests == []
    go_to(server, ENDS["hour"])
    statuses()
    assert len(upstream.requests) == 2


def test_the_accounts_limit_alerts_its_channel_once_and_each_app_hears_of_its_own_trips(server, shop):
    apps = [shop, server.new_app("desk", shop.account), server.new_app("mail", shop.account)]
    set_limits(shop, account_hourly_usd=10)
    with closing(Receiver()) as receiver:
        paths = {}
        for owner in ("/api/account", "/api/apps/desk"):
            made = shop.admin.post(f"{owner}/channels", json={"kind": "webhook", "url": receiver.url})
            paths[owner] = f"{owner}/channels/{made.raise_for_status().json()['id']}/deliveries"
        for usd in (3, 1, 0, 0):
            for app in apps:
                spend(app, usd)
                shop.events()
        heard = {
            owner: sorted(each["type"] for each in shop.admin.get(path).json()["deliveries"])
            for owner, path in paths.items()
        }
        assert heard == {
            "/api/account": ["cap.spent", "cap.warning"],
            "/api/apps/desk": ["trip.created", "trip.summary"],
        }
        receiver.wait_for(3)
        warning = next(each.json["data"] for each in receiver.requests if each.json["type"] == "cap.warning")
    assert (warning["limit"], warning["began"], warning["resets_at"]) == (
        "account_hourly_usd",
        "2031-04-30T12:00:00Z",
        "2031-04-30T13:00:00Z",
    )
    assert warning["detail"].startswith("The account has spent $9.00 of $10.00.")


def test_each_key_alerts_for_itself_by_name(server, shop):
    set_limits(shop, key_daily_usd=5)
    with closing(Receiver()) as receiver:
        shop.admin.post("/api/apps/shop/channels", json={"kind": "webhook", "url": receiver.url})
        for count, name in enumerate(("nightly", "chat"), 1):
            keyed, key_id = with_new_key(server, shop, name)
            spend(keyed, 5)
            alert = receiver.wait_for(count).json
            assert (alert["type"], alert["data"]["key_id"]) == ("cap.spent", key_id)
            assert alert["data"]["detail"].startswith(f"The key {name} ({key_id}) has spent $5.00")

"""Today's server carries on from a release's spend, stops, team and erasures. `spending.py` did the first half.

Everything goes through HTTP, so these tests hold whatever becomes of the stores' formats.
"""

import contextlib
import json
import time
from datetime import date, timedelta
from decimal import Decimal

import pytest

from tests.compatibility import traffic
from tests.compatibility.spending import MANY_HOLDS
from tests.compatibility.traffic import MODEL, SEARCH, answer, spend
from tests.compatibility.upgrading import (
    FROZEN,
    load_stores,
    name_of,
    read_facts,
    refusal,
    todays_server,
)
from tests.support.backends import wait_until
from tests.support.servers import TestApp
from tests.support.upstream import Upstream

DAY = 86_400
WITH_SPENDING = [folder for folder in FROZEN if "spending" in read_facts(folder)]


class Upgrade:
    """One copy of the frozen stores."""

    def __init__(self, folder, new_stores, upstream, alerts):
        self.facts = read_facts(folder)
        self.facts |= self.facts["spending"]
        self.upstream, self.alerts = upstream, alerts
        self._stores = load_stores(folder, new_stores)

    @contextlib.contextmanager
    def serving(self, seconds_later=0):
        """Yields the apps, by id."""
        with contextlib.ExitStack() as stack:
            url = stack.enter_context(
                todays_server(self._stores, self.facts, self.upstream, seconds_later)
            ).url
            yield {
                app_id: stack.enter_context(
                    contextlib.closing(TestApp(url, app_id, key, self.facts["admin_key"]))
                )
                for app_id, key in self.facts["keys"].items()
            }

    def day(self, days_later=0):
        return time.strftime("%Y-%m-%d", time.gmtime(self.facts["frozen_at"] + days_later * DAY))


@pytest.fixture(scope="class", params=WITH_SPENDING, ids=name_of)
def upgrade(request, new_stores):
    """Each class has its own copy."""
    with (
        traffic.webhook(read_facts(request.param)["webhook_port"]) as alerts,
        Upstream(traffic.looping_model) as upstream,
    ):
        yield Upgrade(request.param, new_stores, upstream, alerts)


@pytest.fixture(scope="class")
def apps(request, upgrade):
    with upgrade.serving(request.cls.seconds_later) as apps:
        yield apps


@pytest.fixture
def facts(upgrade):
    return upgrade.facts


def figures(response, *names):
    """Amounts from an answer's budget, with no trailing zeros."""
    return [_plain(answer(response)["budget"][f"{name}_usd"]) for name in names]


def look(app, session_id, customer_id=None):
    """An action that costs nothing and repeats no other."""
    return app.guard(
        session_id, customer_id=customer_id, tool_name="look", tool_args={"n": time.monotonic_ns()}
    )


def left(app, customer_id):
    """What a new session finds left of the app's caps and of the customer's."""
    return figures(_new_session(app, customer_id), "app_remaining", "customer_remaining")


def customer_left(app, customer_id):
    return figures(_new_session(app, customer_id), "customer_remaining")[0]


def usage(app, group_by, **filters):
    """{group: (cost, input tokens, output tokens)}"""
    rows = answer(
        app.admin.get("/api/usage", params={"app_id": app.app_id, "group_by": group_by, **filters})
    )["rows"]
    return {
        row[group_by]: (_plain(row["cost_usd"]), row["input_tokens"], row["output_tokens"]) for row in rows
    }


def runs(app, session_id):
    found = answer(app.admin.get("/api/runs", params={"app_id": app.app_id, "session_id": session_id}))[
        "runs"
    ]
    return [(run["state"], run["calls"], _plain(run["cost_usd"]), run["customer_id"]) for run in found]


def limit(response):
    """The setting that refused it."""
    return refusal(response)["evidence"]["limit"]


def _new_session(app, customer_id):
    return look(app, f"new-{time.monotonic_ns()}", customer_id)


def _plain(amount):
    return f"{Decimal(amount).normalize():f}"


def test_7f39144_is_frozen_with_its_spending_on_both_kinds_of_store():
    assert {"7f39144-sqlite", "7f39144-redis+postgres"} <= set(map(name_of, WITH_SPENDING))


class TestWiderLimits:
    seconds_later = 0

    def test_weeks_and_the_account_count_what_the_release_had_charged(self, apps, upgrade):
        app, today = apps["tenants"], date.fromisoformat(upgrade.day())
        starts = {
            "daily": today,
            "weekly": today - timedelta(today.weekday()),
            "monthly": today.replace(day=1),
        }

        def since(first, owners, **filters):
            days = (row for owner in owners for row in usage(owner, "day", **filters).items())
            return sum(Decimal(cost) for day, (cost, *_) in days if day >= str(first))

        for period, first in starts.items():
            answer(app.admin.put("/api/account/policy", json={"budget": {f"account_{period}_usd": 1}}))
            spent = refusal(_new_session(app, None))["evidence"]["spent_usd"]
            assert Decimal(spent) == since(first, apps.values())
        answer(app.admin.put("/api/account/policy", json={}))
        app.set_policy(budget={"app_weekly_usd": 100, "customer_weekly_usd": 100})
        week = since(starts["weekly"], [app]), since(starts["weekly"], [app], customer_id="acme")
        assert left(app, "acme") == [_plain(100 - usd) for usd in week]


class TestAtOnce:
    """These share a server that starts when the release was killed. No two change the same app's or session's money."""

    seconds_later = 0

    def test_a_customer_is_held_to_what_is_left_of_the_policys_caps(self, apps, upgrade):
        """Of $6 a day, acme has spent $2 today, after $3 yesterday."""
        app = apps["tenants"]
        assert usage(app, "day", customer_id="acme") == {
            upgrade.day(-1): ("3", 100, 20),
            upgrade.day(): ("2", 100_100, 10_020),
        }
        assert customer_left(app, "acme") == "4"
        # The session knows its customer.
        assert figures(spend(app, "acme-1", "1"), "spent", "customer_remaining") == ["2.25", "3"]
        assert limit(spend(app, "acme-3", "3", "acme")) == "customer_daily_usd"
        assert usage(app, "model", customer_id="acme") == {
            MODEL: ("8.25", 400, 80),
            "unpriced-model": ("0.75", 100_000, 10_000),
        }
        answer(app.admin.put("/api/apps/tenants/customers/acme", json={"daily_usd": 100}))
        assert customer_left(app, "acme") == "21"  # of $30 a month

    def test_a_customers_own_caps_count_the_month_and_the_day(self, apps):
        """Of $9 a day and $10 a month, globex has spent $2.50 today, after $4 yesterday."""
        app = apps["tenants"]
        assert customer_left(app, "globex") == "3.5"
        answer(app.admin.put("/api/apps/tenants/customers/globex", json={"daily_usd": 9, "monthly_usd": 100}))
        assert customer_left(app, "globex") == "6.5"

    def test_a_customer_whose_cap_is_spent_stays_refused(self, apps):
        app = apps["tenants"]
        assert refusal(look(app, "overspent"))["halt"]
        evidence = refusal(_new_session(app, "Müller & Söhne"))["evidence"]
        assert (evidence["limit"], _plain(evidence["spent_usd"])) == ("customer_daily_usd", "6.5")
        assert customer_left(app, "newcomer") == "6"

    def test_an_apps_caps_count_the_month_and_the_day_though_its_session_was_reset(self, apps):
        """Of $20 a day and $21 a month, $1.50 is spent today, after $7 yesterday."""
        app = apps["monthly"]
        assert figures(look(app, "today"), "spent", "app_remaining") == ["0", "12.5"]
        app.set_policy(budget={"app_daily_usd": "20"})
        assert figures(look(app, "another"), "app_remaining") == ["18.5"]

    def test_a_cap_that_is_set_now_counts_what_was_spent_without_one(self, apps):
        """$1.75 today, $1.25 of it for acme, after $2 for acme yesterday."""
        app = apps["uncapped"]
        app.set_policy(budget={"app_daily_usd": "10", "customer_daily_usd": "5"})
        assert left(app, "acme") == ["8.25", "3.75"]
        app.set_policy(budget={"app_monthly_usd": "10", "customer_monthly_usd": "5"})
        assert left(app, "acme") == ["6.25", "1.75"]

    def test_an_open_hold_counts_against_the_app_and_the_customer_until_it_is_settled(self, apps, facts):
        """$1 is spent and $2 is held, of the app's $20 and acme's $6."""
        app = apps["reserving"]
        assert (left(app, "acme"), left(app, "globex")) == (["17", "3"], ["17", "6"])
        assert refusal(app.guard("other", customer_id="acme", reserve_usd="4"))["retryable"]
        for _ in range(2):
            settled = app.guard("open", usage={"cost_usd": "0.5", "hold_id": facts["open_hold"]})
            assert figures(settled, "spent", "held") == ["1.5", "0"]
            assert left(app, "acme") == ["18.5", "4.5"]
        assert usage(app, "customer_id") == {"acme": ("1.5", 100, 20)}

    def test_a_settled_hold_does_not_count_again(self, apps, facts):
        app = apps["settling"]
        again = app.guard("settled", usage={"cost_usd": "0.5", "hold_id": facts["settled_hold"]})
        assert figures(again, "spent", "held") == ["0.5", "0"]
        assert left(app, "acme") == ["19.5", "5.5"]
        assert usage(app, "customer_id") == {"acme": ("0.5", 0, 0)}

    def test_neither_the_first_nor_the_last_of_many_settled_holds_counts_again(self, apps):
        app = apps["sessions"]
        for number, spent in ((0, "2.57"), (MANY_HOLDS - 1, "2.57"), (MANY_HOLDS, "2.58")):
            settled = app.guard("many-holds", usage={"cost_usd": "0.01", "hold_id": f"hold-{number}"})
            assert figures(settled, "spent") == [spent]

    def test_a_retry_gets_its_first_answer_and_charges_and_holds_once(self, apps, facts):
        """The request charged $0.25 and held $1."""
        app, first = apps["retrying"], facts["customer_receipt"]
        again = answer(traffic.retried_charge(app))
        assert {name: again[name] for name in first} == first
        assert traffic.retried_charge(app, cost_usd="2").json()["code"] == "idempotency_conflict"
        assert figures(look(app, "retried"), "spent", "held") == ["0.25", "1"]
        assert left(app, "acme") == ["18.75", "4.75"]
        assert usage(app, "customer_id") == {"acme": ("0.25", 0, 0)}

    @pytest.mark.parametrize("app_id", ["queued-capped", "queued-uncapped"])
    def test_queued_spend_and_runs_count_once(self, apps, app_id):
        """$3 was in the database, $0.50 in a batch on its way there, and $0.25 behind that batch.

        On Redis, the batch of $1 out of the $3 was still in the queue too.
        """
        app = apps[app_id]
        if app_id == "queued-uncapped":
            app.set_policy(budget={"app_daily_usd": "20", "customer_daily_usd": "6"})
        assert left(app, "acme") == ["16.25", "2.25"]
        assert usage(app, "customer_id") == {"acme": ("3.75", 400, 80)}
        assert runs(app, "earlier") == [("live", 1, "1", "acme")]
        assert runs(app, "worker") == [("live", 2, "2.75", "acme")]
        assert figures(spend(app, "worker", "0.125"), "spent") == ["2.875"]
        assert usage(app, "customer_id") == {"acme": ("3.875", 500, 100)}
        assert runs(app, "worker") == [("live", 2, "2.875", "acme")]
        assert left(app, "acme") == ["16.125", "2.125"]

    def test_a_halt_that_the_database_had_not_heard_of_holds_and_is_stored(self, apps, facts):
        app = apps["queued-uncapped"]
        refused = refusal(look(app, "late-loop"))
        assert (refused["halt"], refused["event_id"]) == (True, facts["queued_halt"])
        assert [(event["id"], event["halt"]) for event in app.events()] == [(facts["queued_halt"], True)]
        assert runs(app, "late-loop") == [("halted", 2, "0", None)]

    def test_a_resumed_session_keeps_its_added_budget_and_is_not_halted_again(self, apps):
        """It spent $5.50 of $5, and was given $3 more."""
        app = apps["sessions"]
        assert figures(look(app, "resumed"), "max", "spent", "remaining") == ["8", "5.5", "2.5"]
        assert limit(app.guard("resumed", usage={"cost_usd": "2.5"})) == "max_usd"

    def test_a_session_keeps_its_tokens(self, apps):
        """700 of 1,000 are used."""
        app = apps["sessions"]
        answer(app.guard("wordy", usage={"cost_usd": "0.1", "input_tokens": 299}))
        assert limit(app.guard("wordy", usage={"cost_usd": "0.1", "output_tokens": 1})) == "max_tokens"

    def test_a_proxied_run_stays_halted_until_it_is_resumed(self, apps, facts, upgrade):
        app, asked = apps["sessions"], len(upgrade.upstream.requests)
        refused = traffic.chat(app, range(7), "proxy-halted", other_tool_at=6)
        assert (refused.status_code, refused.json()["event_id"]) == (429, facts["proxy_trip"])
        assert len(upgrade.upstream.requests) == asked
        answer(app.admin.post("/api/sessions/proxy-halted/resume"))
        answer(traffic.chat(app, range(7), "proxy-halted", other_tool_at=6))
        assert figures(app.guard("proxy-halted", usage={"cost_usd": "0"}), "spent") == ["0.1"]

    @pytest.mark.parametrize(("session_id", "spent"), [("stopped", "0.75"), ("not-begun", "0")])
    def test_a_stopped_session_waits_to_be_resumed(self, apps, session_id, spent):
        app = apps["sessions"]
        assert refusal(look(app, session_id))["reason"] == "stopped"
        answer(app.admin.post(f"/api/sessions/{session_id}/resume?app_id=sessions"))
        assert figures(look(app, session_id), "spent") == [spent]

    def test_the_team_resumes_a_stopped_app_and_restores_its_policy_as_their_roles_allow(self, apps, facts):
        app = apps["paused"]

        def send(name, method, path, **body):
            headers = {"X-RunGuard-Key": facts["team_keys"][name]}
            return app.admin.request(method, f"/api/apps/paused/{path}", headers=headers, json=body or None)

        assert refusal(app.guard("new", **SEARCH))["reason"] == "stopped"
        assert send("Former", "GET", "policy").json()["code"] == "invalid_key"
        assert send("Finance", "POST", "resume").json()["code"] == "role_required"
        answer(send("On-call", "POST", "resume"))
        assert figures(look(app, "new"), "max") == ["2"]

        earlier = answer(send("Finance", "GET", "policy/history"))["versions"][1]["version"]
        assert send("On-call", "POST", "policy/restore", version=earlier).json()["code"] == "role_required"
        answer(app.admin.post("/api/apps/paused/policy/restore", json={"version": earlier}))
        assert figures(look(app, "newer"), "max") == ["1"]

        before = facts["answers"]["/api/audit?app_id=paused"]["entries"]
        restored, resumed, *older = answer(app.admin.get("/api/audit?app_id=paused"))["entries"]
        assert (restored["action"], resumed["action"], resumed["actor"]) == (
            "policy.restored",
            "app.resumed",
            "On-call",
        )
        assert [entry["id"] for entry in older] == [entry["id"] for entry in before]

    def test_a_cap_that_has_warned_says_only_that_it_is_spent(self, apps, facts):
        """$8 of $10 is spent. The channel that was gone stays disabled."""
        app, channels = apps["alerting"], facts["cap_channels"]
        answer(spend(app, "second", "1"))
        assert usage(app, "app_id") == {"alerting": ("9", 200, 40)}
        assert limit(spend(app, "second", "1")) == "app_daily_usd"

        def about_caps(name):
            return [sent for sent in traffic.deliveries(app, channels[name]) if sent[0].startswith("cap.")]

        wait_until(lambda: ("cap.spent", "delivered") in about_caps("caps"), what="the alert")
        assert about_caps("caps") == [("cap.spent", "delivered"), ("cap.warning", "delivered")]
        assert {status for _, status in about_caps("gone")} == {"failed"}

    def test_background_responses_are_charged_once_to_whoever_started_them(self, apps):
        """Each costs $0.20, of which its input was charged. The one for globex has no session."""
        app = apps["background"]
        assert left(app, "acme") == ["19.9988", "5.9994"]
        for customer_id in ("acme", "globex") * 2:
            answer(traffic.retrieve(app, customer_id))
        assert usage(app, "customer_id") == {"acme": ("0.2", 1000, 200), "globex": ("0.2", 1000, 200)}
        assert (left(app, "acme"), left(app, "globex")) == (["19.6", "5.8"], ["19.6", "5.8"])
        assert figures(look(app, "owing"), "spent") == ["0.2"]

    def test_what_was_erased_stays_erased_and_its_spend_still_counts(self, apps):
        """The customer leaver had spent $2, and stayer's erased session $1. Each owes a response of $0.20."""
        app = apps["erasing"]
        for customer_id in ("leaver", "stayer"):
            answer(traffic.retrieve(app, customer_id))
        assert usage(app, "customer_id") == {None: ("2.2", 1100, 220), "stayer": ("1.2", 1100, 220)}
        assert app.events() == answer(app.admin.get("/api/runs?app_id=erasing"))["runs"] == []
        assert answer(app.admin.get("/api/apps/erasing/customers"))["customers"] == []
        for session_id in ("of-leaver", "forgotten"):
            assert app.admin.get(f"/api/sessions/{session_id}").status_code == 404
        # Only its tombstone tells a repeated erasure from that of an unknown session.
        repeats = [app.admin.delete(f"/api/sessions/{name}?erase=true") for name in ("forgotten", "unknown")]
        assert [repeat.status_code for repeat in repeats] == [204, 404]
        assert (left(app, "leaver"), left(app, "stayer")) == (["16.6", "6"], ["16.6", "4.8"])

    def test_a_removed_app_stays_removed(self, apps):
        app = apps["removed"]
        assert look(app, "last").json()["code"] == "invalid_key"
        answer(app.admin.post("/api/apps", json={"app_id": "removed"}))
        app.set_policy(budget={"app_daily_usd": "20", "customer_daily_usd": "6"})
        app.http.headers["X-RunGuard-Key"] = answer(app.admin.post("/api/apps/removed/keys", json={}))["key"]
        assert figures(look(app, "last", "acme"), "spent", "app_remaining", "customer_remaining") == [
            "0",
            "20",
            "6",
        ]


class TestRestarted:
    def test_a_second_start_counts_nothing_again_and_undoes_nothing(self, upgrade, facts):
        with upgrade.serving() as apps:
            answer(spend(apps["queued-capped"], "worker", "0.125"))
            answer(apps["reserving"].guard("open", usage={"cost_usd": "0.5", "hold_id": facts["open_hold"]}))
            answer(apps["queued-uncapped"].admin.post("/api/sessions/late-loop/resume"))
        with upgrade.serving(seconds_later=200) as apps:
            capped, uncapped = apps["queued-capped"], apps["queued-uncapped"]
            assert usage(capped, "customer_id") == {"acme": ("3.875", 500, 100)}
            assert usage(uncapped, "customer_id") == {"acme": ("3.75", 400, 80)}
            uncapped.set_policy(budget={"app_daily_usd": "20", "customer_daily_usd": "6"})
            assert (left(capped, "acme"), left(uncapped, "acme")) == (["16.125", "2.125"], ["16.25", "2.25"])
            assert left(apps["reserving"], "acme") == ["18.5", "4.5"]
            answer(look(uncapped, "late-loop"))
            assert [event["id"] for event in uncapped.events()] == [facts["queued_halt"]]


class TestElevenMinutesLater:
    seconds_later = 660

    def test_a_hold_has_expired_and_its_late_usage_counts(self, apps, facts):
        app = apps["reserving"]
        assert left(app, "acme") == ["19", "5"]
        settled = app.guard("open", usage={"cost_usd": "0.5", "hold_id": facts["open_hold"]})
        assert figures(settled, "spent", "held") == ["1.5", "0"]
        assert left(app, "acme") == ["18.5", "4.5"]

    def test_a_storms_waiting_summary_is_sent(self, apps, upgrade):
        """Of its three trips, the first had its own alert."""
        (body,) = wait_until(
            lambda: [json.loads(body) for path, _, body in upgrade.alerts if path == "/storm"],
            what="the summary",
        )
        assert (body["type"], body["data"]["count"]) == ("trip.summary", 2)


class TestADayLater:
    def test_queued_spend_belongs_to_its_own_day_and_daily_caps_start_afresh(self, upgrade):
        with upgrade.serving(seconds_later=DAY) as apps:
            apps["queued-uncapped"].set_policy(budget={"app_daily_usd": "20", "customer_daily_usd": "6"})
            for app in (apps["queued-capped"], apps["queued-uncapped"]):
                assert usage(app, "day") == {upgrade.day(): ("3.75", 400, 80)}
                assert left(app, "acme") == ["20", "6"]
            assert refusal(look(apps["sessions"], "stopped"))["reason"] == "stopped"

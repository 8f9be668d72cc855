"""What the freezer does about money, stops, the team and erasure. `test_stored_spending.py` carries on from it.

Each topic has an app of its own, so that the tests can share a server.
"""

from tests.compatibility import traffic
from tests.compatibility.traffic import SEARCH, answer, spend
from tests.support.backends import wait_until

CAPS = {"app_daily_usd": "20", "customer_daily_usd": "6"}
POLICIES = {
    "tenants": {"budget": {"customer_daily_usd": "6", "customer_monthly_usd": "30"}},
    "monthly": {"budget": {"app_daily_usd": "20", "app_monthly_usd": "21"}},
    "uncapped": {},
    "reserving": {"budget": CAPS},
    "settling": {"budget": CAPS},
    "retrying": {"budget": CAPS},
    "alerting": {"budget": {"app_daily_usd": "10"}},
    "storming": {},
    "background": {"budget": CAPS | {"prices": traffic.PRICES}},
    "erasing": {"budget": CAPS | {"prices": traffic.PRICES}},
    "sessions": {"budget": {"max_usd": "5", "max_tokens": 1000, "prices": traffic.PRICES}},
    "paused": {"budget": {"max_usd": "1"}},
    "removed": {},
    "queued-capped": {"budget": CAPS},
    "queued-uncapped": {},
}
MANY_HOLDS = 257  # one more than a session remembers by itself


def spend_yesterday(apps):
    """So that a month's total differs from the day's."""
    answer(spend(apps["tenants"], "yesterday-acme", "3", "acme"))
    answer(spend(apps["tenants"], "yesterday-globex", "4", "globex"))
    answer(spend(apps["monthly"], "yesterday", "7"))
    answer(spend(apps["uncapped"], "yesterday", "2", "acme"))


def use(apps, webhook_url):
    """Returns the facts."""
    charge_customers(apps["tenants"])
    answer(spend(apps["monthly"], "today", "1.5"))
    answer(apps["monthly"].admin.delete("/api/sessions/today?app_id=monthly"))
    answer(spend(apps["uncapped"], "today", "1.25", "acme"))
    answer(spend(apps["uncapped"], "anonymous", "0.5"))
    answer(traffic.start_in_background(apps["background"], "owing", "acme"))
    answer(traffic.start_in_background(apps["background"], None, "globex"))
    for app in _queueing(apps):
        answer(spend(app, "worker", "2", "acme"))
    erase(apps["erasing"], apps["removed"])
    begin_storm(apps["storming"], webhook_url)
    return {
        "customer_receipt": answer(traffic.retried_charge(apps["retrying"])),
        "cap_channels": warn_of_cap(apps["alerting"], webhook_url),
        **hold(apps["reserving"], apps["settling"], apps["sessions"]),
        **limit_sessions(apps["sessions"]),
        **manage_team(apps["paused"]),
    }


def charge_customers(app):
    answer(app.admin.put("/api/apps/tenants/customers/globex", json={"daily_usd": 9, "monthly_usd": 10}))
    answer(spend(app, "acme-1", "1.25", "acme"))
    unpriced = {"model": "unpriced-model", "input_tokens": 100_000, "output_tokens": 10_000}
    answer(app.guard("acme-2", customer_id="acme", usage=unpriced))
    answer(spend(app, "globex-1", "2.5", "globex"))
    assert spend(app, "overspent", "6.5", "Müller & Söhne").json()["halt"]


def hold(reserving, settling, uncapped):
    answer(spend(reserving, "open", "1", "acme"))
    settled = answer(settling.guard("settled", customer_id="acme", reserve_usd="2"))["hold_id"]
    answer(settling.guard("settled", usage={"cost_usd": "0.5", "hold_id": settled}))
    for number in range(MANY_HOLDS):
        answer(uncapped.guard("many-holds", usage={"cost_usd": "0.01", "hold_id": f"hold-{number}"}))
    return {"open_hold": answer(reserving.guard("open", reserve_usd="2"))["hold_id"], "settled_hold": settled}


def limit_sessions(app):
    assert app.guard("resumed", usage={"cost_usd": "5.5"}).json()["halt"]
    answer(app.admin.post("/api/sessions/resumed/resume", json={"add_usd": "3"}))
    answer(app.guard("wordy", usage={"cost_usd": "0.1", "input_tokens": 600, "output_tokens": 100}))
    answer(app.guard("stopped", usage={"cost_usd": "0.75"}, **SEARCH))
    for session_id in ("stopped", "not-begun"):
        answer(app.admin.post(f"/api/sessions/{session_id}/stop?app_id=sessions"))
    looping = [traffic.chat(app, range(rounds), "proxy-halted") for rounds in range(7)]
    assert [reply.status_code for reply in looping] == [200] * 4 + [429] * 3
    assert answer(app.admin.get("/api/runs?session_id=proxy-halted"))["runs"][0]["halted_by"] == "spiral"
    return {"proxy_trip": looping[-1].json()["event_id"]}


def warn_of_cap(app, webhook_url):
    """One channel takes the warning, and the other says that it is gone."""
    channels = {}
    for name in ("caps", "gone"):
        wanted = {"kind": "webhook", "name": name, "url": f"{webhook_url}/{name}"}
        channels[name] = answer(app.admin.post("/api/apps/alerting/channels", json=wanted))["id"]
    answer(spend(app, "first", "8"))
    for name, status in (("caps", "delivered"), ("gone", "failed")):
        wanted = [("cap.warning", status)]
        wait_until(lambda: traffic.deliveries(app, channels[name]) == wanted, what="the warning")  # noqa: B023
    return channels


def begin_storm(app, webhook_url):
    """Trips with one cause, whose summary is due in a minute."""
    wanted = {"kind": "webhook", "name": "storm", "url": f"{webhook_url}/storm"}
    channel_id = answer(app.admin.post("/api/apps/storming/channels", json=wanted))["id"]
    for session_id in ("first", "second", "third"):
        app.trip(session_id)
    wait_until(lambda: ("trip.created", "delivered") in traffic.deliveries(app, channel_id), what="the alert")


def manage_team(paused):
    keys = {
        name: answer(paused.admin.post("/api/keys", json={"name": name, "role": role}))
        for name, role in (("Finance", "viewer"), ("On-call", "operator"), ("Former", "admin"))
    }
    answer(paused.admin.delete(f"/api/keys/{keys['Former']['id']}"))
    paused.set_policy(budget={"max_usd": "2"})
    answer(paused.admin.post("/api/apps/paused/stop", headers={"X-RunGuard-Key": keys["On-call"]["key"]}))
    return {"team_keys": {name: key["key"] for name, key in keys.items()}}


def erase(app, removed):
    """The erased customer and the erased session each leave a trip, spend, and a response that is still owed."""
    answer(app.admin.put("/api/apps/erasing/customers/leaver", json={"daily_usd": 3}))
    for session_id, cost_usd, customer_id in (("of-leaver", "2", "leaver"), ("forgotten", "1", "stayer")):
        answer(spend(app, session_id, cost_usd, customer_id))
        app.trip(session_id)
        answer(traffic.start_in_background(app, session_id, customer_id))
    answer(spend(removed, "last", "4", "acme"))
    answer(app.admin.delete("/api/apps/erasing/customers/leaver"))
    answer(app.admin.delete("/api/sessions/forgotten?erase=true"))
    answer(app.admin.delete("/api/apps/removed"))


def paths_to_read_back(facts):
    return [
        "/api/keys",
        "/api/stops",
        *(f"/api/audit?action={about}" for about in ("session", "customer", "app.removed")),
        "/api/audit?app_id=paused",
        "/api/apps/paused/policy/history",
        "/api/apps/tenants/customers",
        "/api/apps/alerting/channels",
        *(f"/api/apps/alerting/channels/{channel}/deliveries" for channel in facts["cap_channels"].values()),
        "/api/usage?app_id=tenants&group_by=day,model,customer_id",
        "/api/runs?app_id=sessions",
        "/api/events?app_id=tenants",
    ]


def queue_spend(apps, session_id, cost_usd):
    """A charge and a call, in an app with caps and in one without."""
    for app in _queueing(apps):
        answer(spend(app, session_id, cost_usd, "acme", tool_name="read", tool_args=cost_usd))


def queue_halt(apps):
    """Returns the id of the trip."""
    app = apps["queued-uncapped"]
    app.trip("late-loop", tool_args=SEARCH["tool_args"])
    last = [app.guard("late-loop", **SEARCH).json() for _ in range(2)][-1]
    assert last["halt"]
    return last["event_id"]


def _queueing(apps):
    return apps["queued-capped"], apps["queued-uncapped"]

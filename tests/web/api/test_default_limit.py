"""Every app has a limit on money, until its owner lifts it in so many words."""

import pytest

from tests.proxy.agents import ask
from tests.support.upstream import Upstream

DEFAULT_NOTE = "default daily limit"


def spend(app, usd, **body):
    """In sessions of $5, each under its own budget. Returns the last answer."""
    return [app.guard(f"s{n}", usage={"cost_usd": 5}, **body) for n in range(usd // 5)][-1].json()


def effective(app):
    return app.admin.get(f"/api/apps/{app.app_id}/policy", params={"effective": True}).json()["budget"]


def test_a_new_app_stops_at_a_hundred_dollars_a_day(any_server):
    app = any_server.new_app()
    assert spend(app, 95)["budget"]["app_remaining_usd"] == "5"
    refusal = app.guard("last", usage={"cost_usd": 5}).json()
    assert (refusal["reason"], refusal["evidence"]["limit"]) == ("budget", "app_daily_usd")
    assert DEFAULT_NOTE in refusal["message"] and "budget.app_daily_usd" in refusal["message"]
    assert app.admin.get("/api/apps/shop/policy").json() == {}

    app.set_policy(budget={"app_daily_usd": 100})
    assert DEFAULT_NOTE not in app.guard("chosen", tool_name="search").json()["message"]
    app.set_policy()
    any_server.clock.advance(86_400)
    assert app.guard("tomorrow", tool_name="search").json()["budget"]["app_remaining_usd"] == "100"


@pytest.mark.parametrize(
    ("budget", "daily", "left"),
    [
        ({"app_daily_usd": None}, "100", "100"),
        ({"app_daily_usd": ""}, "100", "100"),
        ({"customer_daily_usd": 5, "max_usd": "unlimited"}, "100", "100"),
        ({"app_monthly_usd": None}, "100", "100"),
        ({"app_monthly_usd": "unlimited"}, "100", "100"),
        ({"app_monthly_usd": 5000}, None, "5000"),
        ({"app_daily_usd": 7}, "7", "7"),
        ({"app_daily_usd": " UnLimited "}, "unlimited", None),
        ({"app_daily_usd": "unlimited", "app_monthly_usd": 9}, "unlimited", "9"),
    ],
)
def test_only_a_chosen_limit_or_the_word_unlimited_ends_the_default(server, budget, daily, left):
    app = server.new_app(budget=budget)
    for _ in range(2):  # the effective policy, saved as it is, means the same
        assert effective(app)["app_daily_usd"] == daily
        assert app.guard(tool_name="search").json()["budget"].get("app_remaining_usd") == left
        app.set_policy(budget=effective(app))


def test_every_limit_on_money_can_be_lifted(any_server):
    lifted = dict.fromkeys(("max_usd", "app_daily_usd"), "Unlimited")
    app = any_server.new_app(budget=lifted | {"customer_daily_usd": 1})
    path = "/api/apps/shop/customers/acme"
    assert app.admin.put(path, json={"daily_usd": "UNLIMITED"}).json()["daily_usd"] == "unlimited"
    assert app.admin.get(path).json()["daily_usd"] == "unlimited"
    answer = app.guard("a", customer_id="acme", usage={"cost_usd": 9000}, reserve_usd=9000).json()
    assert (answer["allowed"], answer["warnings"]) == (True, [])
    assert app.guard("b", customer_id="bob", usage={"cost_usd": 1}).status_code == 409


@pytest.mark.parametrize("word", ["none", "infinity", "no limit", -1])
def test_no_other_word_lifts_a_limit(app, word):
    answer = app.admin.put("/api/apps/shop/policy", json={"budget": {"app_daily_usd": word}})
    assert answer.status_code == 422 and "budget.app_daily_usd" in answer.json()["detail"]


def test_the_proxy_keeps_to_the_default_except_at_a_free_upstream(server):
    with Upstream() as upstream:
        app = server.new_app(
            openai_upstream=upstream.url, upstreams={"local": {"url": upstream.url, "free": True}}
        )
        spend(app, 100)
        assert DEFAULT_NOTE in ask(app, "chat").json()["error"]["message"]
        asked = {"model": "llama", "messages": [{"role": "user", "content": "Hello."}]}
        assert app.http.post("/to/local/v1/chat/completions", json=asked).status_code == 200

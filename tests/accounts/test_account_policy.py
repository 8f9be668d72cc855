"""Every app inherits its account's policy, and stores only what it sets itself."""

import contextlib
import uuid

import pytest

from tests.accounts import test_policy_urls as urls
from tests.support.servers import DEAD_URL, TestApp, ThreadServer, run_cli

ACCOUNT, POLICY = "/api/account/policy", "/api/apps/shop/policy"
upstream = urls.upstream


def set_account(app, **policy):
    return app.admin.put(ACCOUNT, json=policy).raise_for_status().json()


def read(app, path=POLICY, **query):
    return app.admin.get(path, params=query).raise_for_status().json()


def price(usd):
    return {"input_mtok": str(usd), "output_mtok": str(usd)}


def calls_allowed(app, **body):
    session = uuid.uuid4().hex
    return sum(app.guard(session, tool_name=f"tool_{n}", **body).is_success for n in range(4))


def test_present_and_later_apps_follow_it_and_other_accounts_do_not(any_server):
    account = uuid.uuid4().hex
    shop, stranger = any_server.new_app("shop", account), any_server.new_app()
    assert read(shop, ACCOUNT) == {}
    set_account(shop, budget={"max_calls": 2})
    later, own = (
        any_server.new_app("later", account),
        any_server.new_app("own", account, budget={"max_calls": 3}),
    )
    assert [calls_allowed(app) for app in (shop, later, own, stranger)] == [2, 2, 3, 4]
    assert (read(shop), read(shop, effective=True)["budget"]["max_calls"]) == ({}, 2)
    set_account(shop, budget={"max_calls": 1})
    assert [calls_allowed(app) for app in (shop, later, own)] == [1, 1, 3]


def test_maps_join_by_name_and_all_else_is_replaced_whole(app):
    cached = price(1) | {"cached_input_mtok": "0.5"}
    set_account(
        app,
        budget={"prices": {"a": price(1), "b": cached}, "fallback_price": cached, "max_usd": 3},
        spiral={"ignore_tools": ["a"], "polling_tools": ["a"]},
        upstreams={"a": {"url": DEAD_URL}, "b": {"url": DEAD_URL, "free": True}},
    )
    app.set_policy(
        budget={"prices": {"b": price(2)}, "fallback_price": price(2)},
        spiral={"ignore_tools": ["b"]},
        upstreams={"b": {"url": DEAD_URL}},
    )
    found, uncached = read(app, effective=True), {"cached_input_mtok": None}
    assert found["budget"]["prices"] == {"a": price(1) | uncached, "b": price(2) | uncached}
    assert (found["budget"]["fallback_price"], found["budget"]["max_usd"]) == (price(2) | uncached, "3")
    assert (found["spiral"]["ignore_tools"], found["spiral"]["polling_tools"]) == (["b"], ["a"])
    assert found["upstreams"] == {name: {"url": DEAD_URL, "free": False} for name in "ab"}


def test_a_request_cannot_loosen_or_skip_what_is_inherited(app):
    set_account(app, context={"max_tokens": 100})
    for body in ({"overrides": {"context": {"max_tokens": 9999}}}, {"guard_types": ["spiral"]}):
        assert app.guard(uuid.uuid4().hex, context={"tokens": 500}, **body).json()["reason"] == "context"


def test_a_preview_judges_the_sent_policy_over_the_accounts(app):
    assert calls_allowed(app) == 4
    set_account(app, budget={"max_calls": 2})
    previews = [app.admin.post(f"{POLICY}/preview", json=own) for own in ({}, {"budget": {"max_calls": 9}})]
    assert [preview.json()["would_stop"] for preview in previews] == [1, 0]


@pytest.mark.parametrize("limit", ["app_monthly_usd", "account_monthly_usd"])
def test_the_default_daily_limit_gives_way_to_an_inherited_one(app, limit):
    set_account(app, budget={"max_usd": 500})
    assert read(app, effective=True)["budget"]["app_daily_usd"] == "100"
    set_account(app, budget={"max_usd": 500, limit: 5000})
    assert app.guard(usage={"cost_usd": 150}).status_code == 200


def test_a_change_that_conflicts_with_the_other_policy_is_refused_from_either_side(app):
    app.set_policy(spiral={"window": 4})
    refused = app.admin.put(ACCOUNT, json={"spiral": {"window": 12, "min_pairs": 60}})
    assert refused.status_code == 422 and read(app, ACCOUNT) == {}
    assert refused.json()["detail"].startswith("spiral.min_pairs: together with the policy of the app shop, ")
    app.set_policy()
    set_account(app, spiral={"window": 12, "min_pairs": 60})
    assert app.admin.put(POLICY, json={"spiral": {"window": 4}}).status_code == 422
    app.set_policy(spiral={"min_pairs": 50})  # which the default window could not hold
    assert app.admin.put(ACCOUNT, json={}).status_code == 422


def test_no_app_sets_or_escapes_the_accounts_limit(app):
    limit = {"account_daily_usd": 5}
    for send in (app.admin.put, app.admin.patch):
        refused = send(POLICY, json={"budget": limit})
        assert refused.json()["detail"].startswith("budget.account_daily_usd: only the account's policy may")
    app.set_policy(budget={"mode": "off"})
    assert "the app shop, the mode off would free" in app.admin.put(ACCOUNT, json={"budget": limit}).text
    app.set_policy(budget={"mode": "shadow"})
    set_account(app, budget=limit | {"mode": "shadow"})
    app.set_policy()
    set_account(app, budget=limit)
    assert app.admin.put(POLICY, json={"budget": {"mode": "shadow"}}).status_code == 422
    lifted = {"budget": {"account_daily_usd": "unlimited"}}
    assert app.guard(usage={"cost_usd": 6}, overrides=lifted).json()["reason"] == "budget"


def test_joined_maps_keep_within_their_limit(app):
    set_account(app, upstreams={f"u{n}": {"url": DEAD_URL} for n in range(64)})
    refused = app.admin.put(POLICY, json={"upstreams": {"more": {"url": DEAD_URL}}})
    assert (refused.status_code, refused.json()["detail"].partition(":")[0]) == (422, "upstreams")


def test_history_restore_and_audit_keep_the_two_policies_apart(any_app):
    first = set_account(any_app, budget={"max_calls": 1})
    any_app.set_policy(budget={"max_calls": 7})
    second = set_account(any_app, budget={"max_calls": 2})
    versions, own = (read(any_app, f"{path}/history")["versions"] for path in (ACCOUNT, POLICY))
    assert [version["policy"] for version in versions] == [second, first, {}]
    assert len(own) == 2

    def restore(path, version):
        return any_app.admin.post(f"{path}/restore", json={"version": version["version"]})

    assert [restore(ACCOUNT, own[0]).status_code, restore(POLICY, versions[0]).status_code] == [404, 404]
    assert restore(ACCOUNT, versions[1]).json() == read(any_app, ACCOUNT) == first
    entry = read(any_app, "/api/audit", action="policy")["entries"][0]
    assert (entry["action"], entry["target"], entry["app_id"]) == ("policy.restored", "account", None)


def test_its_urls_are_secret_and_change_only_when_named(server, app, upstream):
    shown = set_account(app, **urls.routing(upstream.url))
    assert set_account(app, **shown) == set_account(app) == shown
    assert urls.paths_reached(app, upstream) == urls.ROUTED
    seen = [shown, read(app, effective=True), read(app, "/api/audit"), urls.all_that_is_stored(server)]
    assert "hush" not in str(seen)
    assert app.admin.put(POLICY, json={"upstreams": shown["upstreams"]}).status_code == 422
    set_account(app, mcp_servers=None)
    assert app.http.get("/mcp/crm").status_code == 404


def test_a_move_carries_it_and_encrypts_its_urls_with_the_new_key(new_stores, upstream):
    trial, production = new_stores(), new_stores("redis+postgres") | {"secret_key": urls.NEW}
    with ThreadServer(**trial) as server:
        made = server.new_app()
        policy = set_account(made, budget={"max_calls": 2}, **urls.routing(upstream.url))
    moved = run_cli("move", **production | trial)
    assert moved.returncode == 0, moved.stderr
    with (
        ThreadServer(**production, allow_private_urls=True) as server,
        contextlib.closing(TestApp(server.url, "shop", made.key, made.admin_key)) as app,
    ):
        assert (read(app, ACCOUNT), calls_allowed(app)) == (policy, 2)
        assert urls.paths_reached(app, upstream) == urls.ROUTED

import uuid

import httpx
import pytest

from runguard.app import ENDPOINTS
from tests.support.files import bytes_of


def test_the_life_of_a_key(any_app):
    admin = any_app.admin
    assert [admin.post("/api/apps", json={"app_id": "billing"}).status_code for _ in range(2)] == [201, 200]
    assert [app["app_id"] for app in admin.get("/api/apps").json()["apps"]] == ["billing", "shop"]
    created = admin.post("/api/apps/billing/keys", json={"name": "staging"}).json()

    def use():
        headers = {"X-RunGuard-Key": created["key"]}
        return httpx.post(f"{any_app.url}/api/guard", json={"session_id": "s"}, headers=headers).status_code

    assert use() == 200
    listing = admin.get("/api/apps/billing/keys")
    assert [(key["id"], key["name"]) for key in listing.json()["keys"]] == [(created["id"], "staging")]
    assert created["key"] not in listing.text
    assert admin.delete(f"/api/apps/shop/keys/{created['id']}").status_code == 404
    assert admin.delete(f"/api/apps/billing/keys/{created['id']}").status_code == 204
    assert use() == 401


def test_keys_are_stored_only_as_hashes(server, app):
    stored = bytes_of(*server.settings.data_dir.glob("*.sqlite3*"))
    assert app.key[:10].encode() in stored
    assert app.key.encode() not in stored


def test_a_policy_is_replaced_whole_and_holds_at_once(any_app):
    path = "/api/apps/shop/policy"
    any_app.set_policy(budget={"maxUsd": 0.5}, on_store_failure="deny")
    assert any_app.admin.get(path).json() == {"on_store_failure": "deny", "budget": {"max_usd": "0.5"}}
    effective = any_app.admin.get(path, params={"effective": "true"}).json()
    assert (effective["budget"]["max_calls"], effective["spiral"]["window"]) == (500, 4)
    assert any_app.guard(reserve_usd=1).status_code == 409
    any_app.set_policy(**effective)
    assert any_app.admin.get(path, params={"effective": "true"}).json() == effective
    any_app.set_policy()
    assert any_app.guard(reserve_usd=1).status_code == 200


@pytest.mark.parametrize(
    ("policy", "detail"),
    [
        ({"budget": {"max_usd": -1}}, "budget.max_usd: "),
        ({"budget": {"max_used": 1}}, "budget.max_used: no such setting; did you mean max_usd?"),
        ({"spiral": {"mode": "on"}}, "spiral.mode: "),
        ({"budgets": {}}, "budgets: no such setting; did you mean budget?"),
        ({"openai_upstream": "file:///etc/passwd"}, "openai_upstream: "),
        (None, "The body"),
    ],
)
def test_a_wrong_policy_is_named_and_the_old_one_stays(app, policy, detail):
    app.set_policy(store_previews=False)
    response = app.admin.put("/api/apps/shop/policy", json=policy)
    assert response.json()["detail"].startswith(detail)
    assert app.admin.get("/api/apps/shop/policy").json() == {"store_previews": False}


def test_a_session_is_inspected_and_reset(any_app):
    session_id = "team/a b?"
    path = "/api/sessions/team%2Fa%20b%3F"
    any_app.guard(session_id, usage={"cost_usd": 1}, run_id="r")
    refused = any_app.trip(session_id, run_id="r")
    session = any_app.admin.get(path).json()
    assert session["checks"]["budget"]["spent_usd"] == "1"
    assert [(run["run_id"], run["calls"], run["refusals"]) for run in session["runs"]] == [("r", 2, 1)]

    assert any_app.admin.delete(path).status_code == 204
    assert any_app.admin.get(path).status_code == 404
    assert any_app.trip(session_id, run_id="r")["event_id"] != refused["event_id"]
    assert len(any_app.events()) == 2


@pytest.mark.parametrize(
    "endpoint",
    [e for e in ENDPOINTS if e.access in ("viewer", "operator", "admin")],
    ids=lambda e: f"{e.method} {e.path}",
)
def test_a_guard_key_opens_no_admin_route(app, endpoint):
    path = endpoint.path.replace("{app_id}", "shop").replace("{", "").replace("}", "")
    assert app.http.request(endpoint.method, path).status_code == 403
    assert httpx.request(endpoint.method, app.url + path).status_code == 401


def test_nothing_crosses_accounts_even_under_one_app_id(any_server):
    ours, theirs = any_server.new_app("shop"), any_server.new_app("shop")
    event_id = theirs.trip()["event_id"]
    their_key_id = theirs.admin.get("/api/apps/shop/keys").json()["keys"][0]["id"]
    theirs.set_policy(budget={"max_usd": 0})

    assert ours.admin.get("/api/events").json()["events"] == []
    assert ours.admin.get(f"/api/events/{event_id}").status_code == 404
    assert ours.admin.get("/api/sessions/s").status_code == 404
    assert ours.admin.get("/api/stats").json()["total"] == 0
    assert ours.admin.delete("/api/sessions/s").status_code == 404
    assert ours.admin.delete(f"/api/apps/shop/keys/{their_key_id}").status_code == 404
    assert ours.trip()["event_id"] != event_id


def test_a_session_id_that_two_apps_have_needs_its_app_named(any_server):
    account = uuid.uuid4().hex
    shop, billing = any_server.new_app("shop", account), any_server.new_app("billing", account)
    billing.trip()
    assert shop.events() == []
    assert shop.admin.get("/api/sessions/s").json()["app_id"] == "billing"

    shop.guard()
    assert shop.admin.delete("/api/sessions/s").json()["detail"].startswith("app_id: ")
    assert shop.admin.delete("/api/sessions/s?app_id=shop").status_code == 204
    assert billing.session()["app_id"] == "billing"


def test_unknown_routes_and_methods_answer_in_the_error_shape(app):
    assert app.http.get("/api/nothing").json()["code"] == "not_found"
    wrong_method = app.http.get("/api/guard")
    assert (wrong_method.status_code, wrong_method.headers["allow"]) == (405, "POST")

"""Team keys that are limited to one app. test_permissions.py tries them on every route."""

import re
import uuid

import pytest
from sqlalchemy import select

from runguard.accounts.queries import hash_key
from runguard.accounts.tables import keys
from tests.support.servers import ThreadServer, run_cli


@pytest.fixture
def apps(any_server):
    account = uuid.uuid4().hex
    return [any_server.new_app(name, account) for name in ("shop", "blog")]


def test_a_read_needs_no_app_id(apps, member):
    for cost, app in enumerate(apps, 1):
        app.guard(usage={"cost_usd": cost})
        app.trip(tool_args=f"refund in {app.app_id}")
    viewer = member(apps[1], "viewer", app_id="blog")
    assert viewer.get("/api/sessions/s").json()["app_id"] == "blog"
    assert [row["cost_usd"] for row in viewer.get("/api/usage").json()["rows"]] == ["2"]
    assert viewer.get("/api/stats").json()["by_app"] == [{"app_id": "blog", "trips": 1}]
    for path, name in (
        ("events", "events"),
        ("events?q=refund", "events"),
        ("runs", "runs"),
        ("apps", "apps"),
    ):
        assert [item["app_id"] for item in viewer.get(f"/api/{path}").json()[name]] == ["blog"]


def test_a_session_id_that_two_apps_share_is_changed_in_its_own(apps, member):
    for app in apps:
        app.trip()
    admin = member(apps[1], "admin", app_id="blog")
    assert admin.post("/api/sessions/s/stop").json()["app_id"] == "blog"
    assert admin.delete("/api/sessions/s?erase=true").status_code == 204
    apps[0].trip("only in shop")
    assert admin.delete("/api/sessions/only in shop?erase=true").status_code == 404
    assert ([len(app.events()) for app in apps], apps[0].session()["stopped"]) == ([2, 0], False)


def test_it_makes_and_lists_only_keys_of_its_own_app(apps, member):
    shop = apps[0]
    admin = member(shop, "admin", "Lead", app_id=" shop ")
    made = admin.post("/api/keys", json={"name": "Deputy", "role": "admin"}).json()
    assert (made["app_id"], made["role"]) == ("shop", "admin")
    for app_id in ("blog", "absent", "", "\0"):
        refused = admin.post("/api/keys", json={"name": "Wider", "role": "viewer", "app_id": app_id})
        assert (refused.status_code, refused.json()["detail"][:8]) == (422, "app_id: ")
    assert admin.post("/api/apps", json={"app_id": "new"}).json()["code"] == "account_key_required"

    assert [key["name"] for key in admin.get("/api/keys").json()["keys"]] == ["Lead", "Deputy"]
    everyone = shop.admin.get("/api/keys").json()["keys"]
    assert [key["app_id"] for key in everyone] == [None, None, "shop", "shop"]
    assert admin.delete(f"/api/keys/{everyone[0]['id']}").status_code == 404
    assert [key["role"] for key in admin.get("/api/apps/shop/keys").json()["keys"]] == [None]
    assert admin.delete(f"/api/apps/shop/keys/{made['id']}").status_code == 404
    assert admin.delete(f"/api/keys/{made['id']}").status_code == 204
    assert "was revoked" in admin.get("/api/runs", headers={"X-RunGuard-Key": made["key"]}).json()["detail"]
    entry = admin.get("/api/audit").json()["entries"][0]
    assert (entry["action"], entry["target"]) == ("key.revoked", f"apps/shop/keys/{made['id']}")


def test_a_limited_admin_does_not_stand_in_for_the_last_admin(app, member):
    admin = member(app, "admin", app_id="shop")
    first = app.admin.get("/api/keys").json()["keys"][0]["id"]
    assert app.admin.delete(f"/api/keys/{first}").json()["code"] == "last_admin_key"
    assert app.admin.delete(f"/api/keys/{admin.key_id}").status_code == 204


def test_it_goes_with_its_app_and_a_namesake_starts_afresh(any_app, member, sign_in):
    viewer, visitor = member(any_app, "viewer", app_id="shop"), sign_in(url=any_app.url)
    assert visitor.sign_in(viewer.key).texts(".who") == ["viewer viewer of shop"]
    any_app.admin.delete("/api/apps/shop").raise_for_status()
    any_app.admin.post("/api/apps", json={"app_id": "shop"}).raise_for_status()
    assert (viewer.get("/api/runs").status_code, visitor.open("/runs").url.path) == (401, "/sign-in")
    assert len(any_app.admin.get("/api/keys").json()["keys"]) == 1
    entries = member(any_app, "viewer", app_id="shop").get("/api/audit").json()["entries"]
    assert [entry["action"] for entry in entries] == ["key.created", "app.created"]


def test_an_earlier_release_cannot_find_it(server, app, member):
    """It looks a key up by the bare hash, and would take this one for a guard key."""
    viewer = member(app, "viewer", app_id="shop")
    stored = server.run(server.services.database.read(lambda db: db.scalars(select(keys.c.hash)).all()))
    assert hash_key(app.key) in stored and hash_key(viewer.key) not in stored


def test_the_team_page_makes_one(app, sign_in):
    admin = sign_in(app)
    page = admin.submit(admin.open("/team"), "Create key", {"name": "Shop report", "app_id": "shop"})
    assert re.search(r"Shop report\s+[0-9a-f]{12}\s+Viewer\s+shop", page.text)
    refused = admin.submit(page, "Create key", {"name": "Late", "app_id": "removed"})
    assert refused.status == 422 and "App: this account has no app" in refused.text


def test_the_commands_make_list_and_revoke_one(tmp_path):
    def run(*arguments):
        return run_cli("keys", *arguments, data_dir=tmp_path).stdout.strip()

    with ThreadServer(data_dir=tmp_path) as server:
        app = server.new_app("shop", "default")
        header = {"X-RunGuard-Key": run("create", "--role", "viewer", "--app", "shop")}
        assert [each["app_id"] for each in app.http.get("/api/apps", headers=header).json()["apps"]] == [
            "shop"
        ]
        assert "shop (viewer)" in run("list", "--app", "shop")
        assert run("revoke", header["X-RunGuard-Key"]).startswith("Revoked")
        assert app.http.get("/api/apps", headers=header).status_code == 401

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.support.servers import ThreadServer, run_cli


def test_a_team_key_is_shown_once_listed_and_revoked(any_app, member):
    viewer = member(any_app, " Viewer ", " Support desk ")
    assert viewer.get("/api/apps").status_code == 200
    listing = any_app.admin.get("/api/keys")
    assert [(key["name"], key["role"]) for key in listing.json()["keys"]] == [
        ("", "admin"),
        ("Support desk", "viewer"),
    ]
    assert viewer.key not in listing.text

    assert any_app.admin.delete(f"/api/keys/{viewer.key_id}").status_code == 204
    assert viewer.get("/api/apps").status_code == 401
    assert any_app.admin.get("/api/keys").json()["keys"][1]["revoked_at"]


def test_keys_show_their_last_use(any_app, member):
    idle, busy = member(any_app, "viewer"), member(any_app, "viewer")
    assert any_app.admin.get("/api/apps/shop/keys").json()["keys"][0]["last_used_at"] is None
    busy.get("/api/apps")
    any_app.guard()
    used = {key["id"]: key["last_used_at"] for key in any_app.admin.get("/api/keys").json()["keys"]}
    assert (used[idle.key_id], bool(used[busy.key_id])) == (None, True)
    assert any_app.admin.get("/api/apps/shop/keys").json()["keys"][0]["last_used_at"]


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/api/keys", {"name": "Support"}, "role"),
        ("/api/keys", {"name": "Support", "role": "owner"}, "role"),
        ("/api/keys", {"role": "viewer"}, "name"),
        ("/api/keys", {"name": "  ", "role": "viewer"}, "name"),
        ("/api/keys", {"name": "x" * 101, "role": "viewer"}, "name"),
        ("/api/keys", {"name": "Support", "role": "viewer", "app_id": "absent"}, "app_id"),
        ("/api/apps/shop/keys", {"role": "viewer"}, "role"),
        ("/api/apps/shop/keys", {"Role": "admin"}, "role"),
    ],
)
def test_a_wrong_key_request_names_the_field_and_makes_no_key(app, path, body, field):
    answer = app.admin.post(path, json=body)
    assert (answer.status_code, answer.json()["detail"].partition(":")[0]) == (422, field)
    assert len(app.admin.get(path).json()["keys"]) == 1


def test_the_two_kinds_of_key_are_revoked_on_their_own_routes(app):
    guard_id = app.admin.get("/api/apps/shop/keys").json()["keys"][0]["id"]
    admin_id = app.admin.get("/api/keys").json()["keys"][0]["id"]
    assert app.admin.delete(f"/api/keys/{guard_id}").status_code == 404
    assert app.admin.delete(f"/api/apps/shop/keys/{admin_id}").status_code == 404


def test_an_id_that_no_key_could_have_is_not_found(any_app):
    assert any_app.admin.delete("/api/keys/%00").status_code == 404


def test_the_last_admin_key_stays(any_app, member, sign_in):
    member(any_app, "operator")
    first = any_app.admin.get("/api/keys").json()["keys"][0]["id"]
    refused = any_app.admin.delete(f"/api/keys/{first}")
    assert (refused.status_code, refused.json()["code"]) == (409, "last_admin_key")
    visitor = sign_in(any_app)
    assert "The last admin key" in visitor.open("/team").text
    assert visitor.post(f"/team/{first}/revoke").status == 409

    second = member(any_app, "admin")
    assert visitor.post(f"/team/{first}/revoke").url.path == "/sign-in"
    assert second.delete(f"/api/keys/{second.key_id}").status_code == 409


def test_admins_who_revoke_themselves_at_once_leave_one(any_app, member):
    admins = [member(any_app, "admin") for _ in range(5)]
    any_app.admin.delete(f"/api/keys/{any_app.admin.get('/api/keys').json()['keys'][0]['id']}")
    with ThreadPoolExecutor(5) as pool:
        answers = pool.map(lambda admin: admin.delete(f"/api/keys/{admin.key_id}").status_code, admins)
    assert sorted(answers) == [204, 204, 204, 204, 409]


def test_the_commands_manage_roles_and_may_revoke_the_last_admin(tmp_path, member):
    def keys(*arguments):
        return run_cli("keys", *arguments, data_dir=tmp_path)

    admin = keys("create", "--admin").stdout.strip()
    operator = keys("create", "--role", "Operator", "--name", "On-call").stdout.strip()
    assert "viewer, operator or admin" in keys("create", "--role", "owner").stderr
    assert keys("create", "--role", "viewer", "--app", "shop").returncode == 2
    assert keys("revoke", admin).returncode == 0
    assert re.search(r"\(admin\).* never +revoked\n.*\(operator\).* active +On-call", keys("list").stdout)

    with ThreadServer(data_dir=tmp_path) as server:
        client = member(server.new_app(), "viewer")
        entries = client.get("/api/audit", headers={"X-RunGuard-Key": operator}).json()["entries"]
    assert [entry["action"] for entry in entries] == ["key.revoked", "key.created", "key.created"]
    assert all(entry["actor"].startswith("Command line") for entry in entries)


def test_the_team_page_makes_a_key_that_signs_in_with_its_role(app, page):
    page.get_by_role("link", name="Team").click()
    page.get_by_label("Name").fill("<b>Night shift</b>")
    page.get_by_label("Role").select_option("operator")
    page.get_by_role("button", name="Create key").click()
    key = page.locator("[data-shown-once] pre").inner_text()
    page.get_by_role("button", name="Sign out").click()
    page.locator("input[name=key]").fill(key)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Team").click()

    expect(page.get_by_role("row", name="<b>Night shift</b> You")).to_contain_text("Operator")
    page.wait_for_load_state()
    assert page.locator("main form").count() == 0

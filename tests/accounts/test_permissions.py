"""Each role against each route, across two accounts. What a role may do is stated here, apart from the table."""

import re

import httpx
import pytest

from runguard.app import ENDPOINTS
from runguard.dashboard.routes import PAGES
from runguard.web.permissions import PERMISSIONS, route_name
from tests.support.servers import DEAD_URL

ROLES = ["viewer", "operator", "admin"]
DOORS = [e for e in ENDPOINTS if e.access == "guard"]
MANAGEMENT = [e for e in ENDPOINTS if e.path.startswith("/api/") and e not in DOORS]
PRIVATE_PAGES = [page for page in PAGES if page.path not in ("/sign-in", "/sign-out")]


def least_role(method, path):
    if path.endswith("/data"):
        return "admin"
    if method == "GET" or path.endswith("/preview"):
        return "viewer"
    is_reset = method == "DELETE" and path.startswith("/api/sessions/")
    return "operator" if is_reset or path.endswith(("/stop", "/resume", "/reset")) else "admin"


def should_pass(role, route):
    return ROLES.index(role) >= ROLES.index(least_role(route.method, route.path))


def filled(path, app_id="absent", thing="absent"):
    return re.sub(r"\{.*?\}", thing, path.replace("{app_id}", app_id))


def test_the_table_has_every_route_but_the_doors():
    routes = [route for route in (*ENDPOINTS, *PAGES) if route not in DOORS]
    assert sorted(route_name(route.method, route.path) for route in routes) == sorted(PERMISSIONS)


def test_only_probes_the_schema_and_signing_in_are_public():
    public = {route.split()[1] for route, access in PERMISSIONS.items() if access == "public"}
    assert public == {"/healthz", "/readyz", "/metrics", "/openapi.json", "/sign-in"}


@pytest.mark.parametrize("role", ROLES)
def test_each_role_against_each_api_route(any_app, member, role):
    client = member(any_app, role)
    for route in MANAGEMENT:
        answer = client.request(route.method, filled(route.path))
        assert (answer.status_code != 403) == should_pass(role, route), (route.method, route.path)
        assert answer.status_code not in (401, 500), (route.method, route.path)
        if answer.status_code == 403:
            assert f"needs an {least_role(route.method, route.path)} key" in answer.json()["detail"]


@pytest.mark.parametrize("role", ROLES)
def test_each_role_against_each_page(any_app, member, sign_in, role):
    visitor = sign_in(url=any_app.url)
    visitor.sign_in(member(any_app, role).key)
    for route in PRIVATE_PAGES:
        answer = (visitor.open if route.method == "GET" else visitor.post)(filled(route.path))
        assert (answer.status != 403) == should_pass(role, route), (route.method, route.path)
        assert answer.status != 500 and answer.url.path != "/sign-in", (route.method, route.path)


@pytest.mark.parametrize("role", ROLES)
def test_no_role_opens_an_agents_door(app, member, role):
    client = member(app, role)
    for route in DOORS:
        answer = client.request(route.method, filled(route.path), json={})
        assert "guard key" in answer.text, (route.method, route.path, answer.text)


def test_no_key_opens_nothing(app):
    with httpx.Client(base_url=app.url, trust_env=False) as stranger:
        for route in MANAGEMENT:
            assert stranger.request(route.method, filled(route.path, "shop")).status_code == 401


def test_only_an_admin_erases_a_session(any_app, member):
    any_app.trip()
    operator = member(any_app, "operator")
    assert operator.delete("/api/sessions/s?erase=true").json()["code"] == "role_required"
    assert any_app.session()["session_id"] == "s"
    assert operator.delete("/api/sessions/s").status_code == 204
    assert len(any_app.events()) == 1


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("our_app_id", ["shop", "other"])
def test_no_role_sees_or_changes_another_account(any_server, member, sign_in, role, our_app_id):
    theirs, ours = any_server.new_app("shop"), any_server.new_app(our_app_id)
    theirs.set_policy(stop_message="private policy")
    theirs.guard(
        "their-session", customer_id="their-customer", usage={"cost_usd": 1, "model": "private-model"}
    )
    event_id = theirs.trip("their-session", tool_name="private_tool")["event_id"]
    assert theirs.events()  # stored before there is a channel, whose health an alert would change
    theirs.admin.put("/api/apps/shop/customers/their-customer", json={"daily_usd": 7}).raise_for_status()
    channel = {"kind": "webhook", "url": DEAD_URL, "name": "private channel"}
    things = [
        event_id,
        "their-session",
        "their-customer",
        theirs.admin.post("/api/apps/shop/channels", json=channel).json()["id"],
        theirs.admin.post("/api/apps/shop/keys", json={"name": "private key"}).json()["id"],
        member(theirs, "viewer", "private person").key_id,
        theirs.admin.get("/api/runs").json()["runs"][0]["id"],
    ]
    version = theirs.admin.get("/api/apps/shop/policy/history").json()["versions"][0]["version"]
    views = ["keys", "audit", "events", "stops", "usage", "apps"]
    views += [f"apps/shop/{part}" for part in ("policy", "customers", "channels")]

    def their_state():
        state = [theirs.admin.get(f"/api/{view}").raise_for_status().text for view in views]
        return [re.sub(r'"last_used_at":[^,}]*', "", text) for text in state], theirs.session("their-session")

    before, client, visitor = their_state(), member(ours, role), sign_in(url=ours.url)
    visitor.sign_in(client.key)
    form = visitor.open("/apps").form("Sign out").values() | {"version": version, "confirm": "shop"}
    # Removing our own app of that name comes last, so that the other routes still find it.
    routes = sorted(
        (*MANAGEMENT, *PRIVATE_PAGES), key=lambda r: r.path.endswith(("{app_id}", "{app_id}/remove"))
    )
    for route in routes:
        for thing in things if re.search(r"\{(?!app_id)", route.path) else ["their-session"]:
            path, query = filled(route.path, "shop", thing), {"app_id": "shop", "id": thing}
            if route in MANAGEMENT:
                body = {"version": version} if path.endswith("/restore") else {}
                answer = client.request(route.method, path, params=query, json=body)
            else:
                answer = visitor.http.request(
                    route.method, path, params=query, data={"csrf": form["csrf"]} | form
                )
            assert answer.status_code != 500, (route.method, path)
            assert not re.search("private[ _-](policy|model|tool|channel|key|person)", answer.text), path
    assert their_state() == before
    assert theirs.guard("new", tool_name="search").status_code == 200

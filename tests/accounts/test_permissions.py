"""Every route against every kind of key. routes.py says what each route needs."""

import re
import uuid
from types import SimpleNamespace

import httpx
import pytest
from starlette.routing import Route

from runguard.app import ENDPOINTS, routes
from runguard.dashboard.frame.logins import Logins
from runguard.web.permissions import PERMISSIONS, route_name
from tests.accounts.routes import API, NEEDS, PAGES, call, furnish

ROLES = ["viewer", "operator", "admin"]
DOORS = [(endpoint.method, endpoint.path) for endpoint in ENDPOINTS if endpoint.door]
# Removing an app comes last, so that the other routes still find it.
SIGNED_IN = sorted((r for r in (*API, *PAGES) if r[1] != "/sign-out"), key=lambda r: NEEDS[r] == "account")
MARK = "confidential"


@pytest.fixture
def account():
    return uuid.uuid4().hex


@pytest.fixture
def stranger(server):
    with httpx.Client(base_url=server.url, trust_env=False) as client:
        yield client


@pytest.fixture
def callers(sign_in):
    """For a member: a function that calls any API route or page with their key."""

    def make(client):
        visitor = sign_in(url=str(client.base_url))
        csrf = visitor.sign_in(client.key).form("Sign out").values()["csrf"]
        return lambda route, things, **options: call(
            client if route in API else visitor.http, route, things, csrf, **options
        )

    return make


def may(role, is_limited, route):
    if is_limited and NEEDS[route].startswith("account"):
        return False
    return ROLES.index(role) >= ROLES.index(least_role(route))


def least_role(route):
    return {"account": "admin", "account_viewer": "viewer"}.get(NEEDS[route], NEEDS[route])


def knock(client, door):
    return client.request(door[0], re.sub(r"\{.*?\}", "models", door[1]), json={})


def state_of(app, things):
    views = ["events", "stops", "usage", "audit", f"sessions/{things.session}"]
    views += [f"apps/{app.app_id}/{part}" for part in ("policy", "customers", "channels", "keys")]
    texts = [
        app.admin.get(f"/api/{view}", params={"app_id": app.app_id}).raise_for_status().text for view in views
    ]
    return [re.sub(r'"last_used_at":[^,}]*', "", text) for text in texts]


def test_the_matrix_has_every_route(server):
    served = {
        route_name(method, route.path)
        for route in routes(server.services, Logins(server.services))
        if isinstance(route, Route)  # the rest are static files
        for method in route.methods - {"HEAD"}
    }
    assert served == {route_name(*route) for route in (*NEEDS, *DOORS)}
    assert {route_name(*route): access for route, access in NEEDS.items()} == PERMISSIONS


@pytest.mark.parametrize("routes", [API, PAGES], ids=["api", "pages"])
@pytest.mark.parametrize("limited_to", [None, "shop"])
@pytest.mark.parametrize("role", ROLES)
def test_a_role_does_what_it_may_and_no_more(app, member, callers, role, limited_to, routes):
    things, ask = furnish(app, MARK), callers(member(app, role, app_id=limited_to))
    before = state_of(app, things)
    for route in routes:
        if not may(role, limited_to, route):
            answer = ask(route, things)
            needed = "a team" if least_role(route) == "viewer" else f"an {least_role(route)}"
            assert (answer.status_code, f"needs {needed} key" in answer.text) == (403, True), route
    assert state_of(app, things) == before
    for route in routes:
        if may(role, limited_to, route):
            answer = ask(route, things)
            assert answer.is_success, (route, answer.status_code)
            assert (answer.url.path == "/sign-in") == (route[1] == "/sign-out"), route


@pytest.mark.parametrize(
    "any_server, role, limited_to",
    [
        *(("sqlite", role, "blog") for role in ROLES),
        ("redis+postgres", "admin", "blog"),
        ("sqlite", "admin", None),
    ],
    indirect=["any_server"],
)
def test_what_is_out_of_reach_looks_absent(any_server, account, member, callers, role, limited_to):
    """The key is limited to another app of the account, or is another account's."""
    bakery, blog = any_server.new_app("bakery", account), any_server.new_app("blog", limited_to and account)
    theirs, ours = furnish(bakery, MARK), furnish(blog, "harmless")
    owner = member(bakery, "admin", f"{MARK} owner")
    absent = SimpleNamespace(**dict.fromkeys(vars(theirs), "absent"))
    theirs_in_our_app = SimpleNamespace(**vars(theirs) | {"app_id": "blog"})
    ask, before = callers(member(blog, role, app_id=limited_to)), state_of(bakery, theirs)
    for route in SIGNED_IN:
        answers = [ask(route, theirs)]
        # These name nothing of theirs, and a second try would find what the first has made or removed.
        if route[1] not in ("/api/apps", "/apps") and "{upstream}" not in route[1]:
            assert answers[0].status_code == ask(route, absent).status_code, route
        if route[0] == "GET":
            answers.append(ask(route, ours, name_app=False))
            assert "bakery" not in answers[-1].text, route
        if "{id}" in route[1] or "/sessions" in route[1]:
            answers.append(ask(route, theirs_in_our_app, name_app=False))
        for answer in answers:
            assert answer.status_code < 500 and MARK not in answer.text, route
            assert answer.url.path != "/sign-in", route
    assert state_of(bakery, theirs) == before
    assert bakery.guard("new", tool_name="search").is_success and owner.get("/api/apps").is_success


def test_nothing_crosses_accounts_under_one_app_id(any_server, member, callers):
    shop, namesake = any_server.new_app("shop"), any_server.new_app("shop")
    theirs, ask = furnish(shop, MARK), callers(member(namesake, "admin"))
    before = state_of(shop, theirs)
    for route in SIGNED_IN:
        answer = ask(route, theirs)
        assert answer.status_code < 500 and MARK not in answer.text, route
    assert state_of(shop, theirs) == before


@pytest.mark.parametrize("app_id", ["shop", "blog", None], ids=["this app's", "another app's", "no key"])
def test_a_guard_key_or_none_reads_and_changes_nothing(server, account, stranger, sign_in, app_id):
    apps = {name: server.new_app(name, account) for name in ("shop", "blog")}
    things, client = furnish(apps["shop"], MARK), apps[app_id].http if app_id else stranger
    before = state_of(apps["shop"], things)
    for route in API:
        answer = call(client, route, things)
        expected = (403, "admin_key_required") if app_id else (401, "missing_key")
        assert (answer.status_code, answer.json()["code"]) == expected, route
        assert not app_id or "runguard keys create --role" in answer.json()["detail"]
    for route in PAGES:
        answer = call(client, route, things)
        assert answer.headers.get("location", "").startswith("/sign-in") or answer.status_code == 403, route
        assert MARK not in answer.text, route
    for method, path in (route for route, access in NEEDS.items() if access == "public"):
        answer = client.request(method, path)
        assert answer.is_success == (method == "GET") and MARK not in answer.text, path
        assert things.session not in answer.text and things.customer not in answer.text, path
    if app_id:
        assert "That is a guard key" in sign_in(url=server.url).sign_in(apps[app_id].key).text
    assert state_of(apps["shop"], things) == before


def test_only_a_guard_key_opens_a_door(server, account, member, stranger):
    shop, blog = server.new_app("shop", account), server.new_app("blog", account)
    members = [member(shop, role, app_id=app_id) for role in ROLES for app_id in (None, "shop", "blog")]
    for door in DOORS:
        for app in (shop, blog):
            answer = knock(app.http, door)
            assert answer.status_code not in (401, 403, 500) and "guard key" not in answer.text, door
        assert "key was sent" in knock(stranger, door).text, door
        for client in members:
            assert "only an app's guard key can guard" in knock(client, door).text, door


@pytest.mark.parametrize("limited_to", [None, "shop"])
def test_only_an_admin_erases_a_session(any_app, member, limited_to):
    any_app.trip()
    operator = member(any_app, "operator", app_id=limited_to)
    assert operator.delete("/api/sessions/s?erase=true").json()["code"] == "role_required"
    assert any_app.session()["session_id"] == "s"
    assert operator.delete("/api/sessions/s").status_code == 204
    assert len(any_app.events()) == 1

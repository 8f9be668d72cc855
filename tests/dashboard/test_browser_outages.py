"""Every page in real Chromium, during each store's outage."""

import contextlib
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from runguard.dashboard.routes import PAGES
from tests.dashboard.crawler import route_of
from tests.faults.support import first_app, readiness
from tests.support.backends import LocalPostgres, LocalRedis, new_database, wait_until
from tests.support.outages import full_disk, locked, read_only
from tests.support.servers import DEAD_URL, ProcessServer

STATE = "The session store is not answering"
DATABASE = "The database is not answering"
WRITES = "The database takes no changes"
WITHOUT_DATABASE = {"/sessions", "/sessions/export", "/stops", "/sign-in", "/account/provider-keys"}


@contextlib.contextmanager
def furnished(browser, **settings):
    """A server with something on every page, and a browser that is signed in to it."""
    with (
        ProcessServer(**settings, allow_private_urls=True, store_timeout_seconds=0.5) as server,
        contextlib.closing(first_app(server)) as app,
    ):
        app.set_policy(budget={"app_daily_usd": 50})
        for name, policy in (("strict", "deny"), ("lax", "allow")):
            app.admin.post("/api/apps", json={"app_id": name}).raise_for_status()
            app.admin.put(f"/api/apps/{name}/policy", json={"on_store_failure": policy}).raise_for_status()
        trip = app.trip("looping")["event_id"]
        app.guard("working", tool_name="read", customer_id="acme", usage={"cost_usd": 0.25})
        app.events()
        channel = app.admin.post("/api/apps/demo/channels", json={"kind": "webhook", "url": DEAD_URL}).json()
        shared = app.admin.post("/api/account/channels", json={"kind": "webhook", "url": DEAD_URL}).json()
        run = app.admin.get("/api/runs", params={"session_id": "working"}).json()["runs"][0]
        tabs = ("setup", "policy", "policy/history", "keys", "alerts", f"alerts/{channel['id']}", "data")
        addresses = [
            *("/", "/runs", f"/runs/{run['id']}", "/spend", "/trips", f"/trips/{trip}", "/stops", "/apps"),
            *("/sessions?id=working", "/sessions/export?id=working&app_id=demo", "/team", "/audit"),
            *(f"/apps/demo/{tab}" for tab in tabs),
            *("/account/policy", "/account/policy/history", "/account/provider-keys"),
            *("/account/alerts", f"/account/alerts/{shared['id']}"),
        ]
        with browser.new_context(base_url=server.url) as context:
            context.set_default_timeout(60_000)
            page, errors = context.new_page(), []
            page.on("pageerror", errors.append)
            page.on("dialog", lambda dialog: dialog.accept())
            page.goto("/")
            page.get_by_label("Admin key").fill(app.admin_key)
            page.keyboard.press("Enter")
            expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
            yield SimpleNamespace(server=server, app=app, page=page, addresses=addresses)
        assert errors == []


@pytest.fixture(scope="module")
def deployed(browser, tmp_path_factory):
    with LocalRedis("--appendonly", "yes") as redis, LocalPostgres() as postgres:
        url = new_database(postgres.url)
        with furnished(
            browser, data_dir=tmp_path_factory.mktemp("data"), redis_url=redis.url, database_url=url
        ) as site:
            site.faults = {
                "redis down": lambda: between(redis.stop, redis.start),
                "redis frozen": lambda: between(redis.freeze, redis.thaw),
                "postgres down": lambda: between(postgres.stop, postgres.start),
                "postgres frozen": lambda: between(postgres.freeze, postgres.thaw),
                "postgres read-only": lambda: read_only(url),
            }
            yield site


@pytest.fixture(scope="module")
def single(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    with furnished(browser, data_dir=folder) as site:
        site.faults = {
            "disk full": lambda: full_disk(site.server),
            "state file locked": lambda: locked(folder / "state.sqlite3"),
            "database file locked": lambda: locked(folder / "runguard.sqlite3"),
        }
        yield site


@contextlib.contextmanager
def between(begin, end):
    begin()
    try:
        yield
    finally:
        end()


@contextlib.contextmanager
def during(site, fault):
    try:
        with site.faults[fault]():
            yield
    finally:
        wait_until(lambda: readiness(site.server)[1] == "ok", what="the recovery")


def click(page, name):
    page.get_by_role("button", name=name).first.click()


def test_the_walk_covers_every_page(single):
    redirects = {"/sign-in", "/sign-on", "/sign-on/callback", "/setup", "/apps/{app_id}"}
    pages = {page.path for page in PAGES if page.method == "GET" and "." not in page.path}
    assert {route_of("GET", address) for address in single.addresses} == pages - redirects


@pytest.mark.parametrize(
    ("kind", "fault", "said"),
    [
        ("deployed", "redis down", [STATE]),
        ("deployed", "redis frozen", [STATE]),
        ("deployed", "postgres down", [DATABASE]),
        ("deployed", "postgres frozen", [DATABASE]),
        ("deployed", "postgres read-only", [WRITES]),
        ("single", "disk full", [STATE, WRITES]),
        ("single", "state file locked", [STATE]),
        ("single", "database file locked", [WRITES]),
    ],
)
def test_every_page_says_what_is_unavailable(request, kind, fault, said):
    site = request.getfixturevalue(kind)
    page = site.page
    with during(site, fault):
        if fault == "disk full":  # only a write shows it
            site.app.guard("writer", tool_name="write").raise_for_status()
            wait_until(lambda: readiness(site.server)[2:] == ("down", "down"))
        wait_until(lambda: readiness(site.server)[1] == "degraded")
        for address in site.addresses:
            route, status = route_of("GET", address), page.goto(address).status
            is_out = (
                route not in WITHOUT_DATABASE
                if DATABASE in said
                else STATE in said and route == "/sessions/export"
            )
            assert status == (503 if is_out else 200), address
            notices = page.locator(".outage").all_inner_texts()
            assert [re.split("[.:]", notice)[0] for notice in notices] == said, address
            if STATE in said:
                for meaning in (
                    "demo (local): Still guarded",
                    "lax (allow): Unguarded",
                    "strict (deny): Every request is refused",
                ):
                    assert meaning in notices[0]
            else:
                assert "Your agents are still guarded" in notices[0]
            assert ("Stop still works" in notices[0]) == (said == [STATE])
            green = set(page.locator("main .good:is(.badge, .notice)").all_inner_texts()) - {"Current"}
            assert green <= (set() if STATE in said else {"Live session"}), address
            assert not re.search("No (runs|trips|call) yet|No live session", page.inner_text("main")), address
    wait_until(
        lambda: page.goto("/runs") and page.locator(".outage").count() == 0, what="a page with no notice"
    )


def test_an_agent_is_stopped_while_redis_is_frozen(deployed):
    page, app = deployed.page, deployed.app
    with during(deployed, "redis frozen"):
        assert app.guard("newcomer", tool_name="read").status_code == 200
        page.goto("/runs")
        page.get_by_role("link", name="stop a session by its id").click()
        page.get_by_label("Session id").fill("newcomer")
        click(page, "Find session")
        page.get_by_text("Stop it in demo").click()
        expect(page.get_by_role("status")).to_contain_text("The session is stopped")
        assert app.guard("newcomer", tool_name="write").json()["reason"] == "stopped"

        page.goto("/apps")
        click(page, "Stop app demo")
        expect(page.get_by_role("status")).to_contain_text("The app is stopped")
        assert app.guard("another", tool_name="read").json()["reason"] == "stopped"
        click(page, "Resume app demo")
        expect(page.get_by_role("heading", level=1)).to_have_text("Resumed, but there is more to do")
        assert app.guard("another", tool_name="read").status_code == 200
    app.admin.post("/api/sessions/newcomer/resume?app_id=demo").raise_for_status()


@pytest.mark.parametrize("fault", ["postgres down", "postgres frozen", "postgres read-only"])
def test_a_form_is_kept_and_sent_afterwards(deployed, fault):
    page, name = deployed.page, fault.replace(" ", "-")
    page.goto("/apps")
    page.get_by_label("App id").fill(name)
    with during(deployed, fault):
        click(page, "Create app")
        expect(page.get_by_role("heading", level=1)).to_have_text("Nothing was changed")
        expect(page.locator(".facts")).to_contain_text(name)
    click(page, "Send it now")
    expect(page).to_have_url(f"/apps/{name}/keys")


def test_a_reset_says_that_it_did_not_happen(deployed):
    page = deployed.page
    page.goto("/sessions?id=working")
    with during(deployed, "redis frozen"):
        click(page, "Reset session")
        expect(page.get_by_role("heading", level=1)).to_have_text("Nothing was changed")
    assert deployed.app.session("working")["runs"]


@pytest.mark.parametrize(("fault", "said"), [("redis down", STATE), ("postgres down", DATABASE)])
def test_live_updates_say_when_they_have_stopped(deployed, fault, said):
    page = deployed.page
    page.goto("/runs")
    status = page.locator("[data-refresh] span")
    expect(status).to_have_text("Updating")
    with during(deployed, fault):
        expect(status).to_have_text("Out of date: a store is unavailable")
        expect(page.locator(".outage")).to_contain_text(said)
    expect(status).to_contain_text("Updating")
    expect(page.locator(".outage")).to_have_count(0)


def test_a_login_that_ended_does_not_come_back_in_an_outage(deployed, sign_in):
    visitor = sign_in(deployed.app)
    cookies = dict(visitor.http.cookies)
    visitor.submit(visitor.open("/"), "Sign out")
    visitor.http.cookies.update(cookies)
    with during(deployed, "postgres down"):
        page = visitor.open("/sessions", id="working")
    assert page.status == 503 and "demo" not in page.text

"""RunGuard behind a reverse proxy, under a path prefix."""

import contextlib

import httpx
import pytest
from playwright.sync_api import expect

from runguard.app import create_app
from tests.dashboard.crawler import addresses, crawl, furnish, route_of
from tests.dashboard.reverse_proxy import ReverseProxy
from tests.support.servers import ThreadServer
from tests.support.upstream import Upstream

PREFIX = "/tools/guard"


@pytest.fixture
def proxy():
    with ReverseProxy() as proxy:
        yield proxy


@pytest.fixture
def host(proxy, new_stores):
    """Starts servers behind the proxy, which learn their prefix from the public URL or from a header."""
    with contextlib.ExitStack() as servers:

        def start(prefix=PREFIX, source="url", strips=False, **settings):
            public_url = f"{proxy.url}{prefix}/" if source == "url" else None
            server = ThreadServer(**new_stores(), public_url=public_url, allow_private_urls=True, **settings)
            proxy.mount(
                prefix, server.url, strips, {"X-Forwarded-Prefix": prefix} if source == "header" else {}
            )
            return servers.enter_context(server)

        yield start


@pytest.mark.parametrize(("source", "strips"), [("url", False), ("header", True)])
def test_no_page_form_or_redirect_leaves_the_prefix(proxy, host, sign_in, source, strips):
    server = host(source=source, strips=strips)
    furnish(server, app := server.new_app())
    visitor = sign_in(url=proxy.url)
    assert visitor.sign_in(app.admin_key, PREFIX).url.path == f"{PREFIX}/"

    pages = list(crawl(visitor, PREFIX).values())
    forms = {
        route_of("POST", form["action"].removeprefix(PREFIX)): form
        for page in pages
        for form in page.all("form")
        if form.attributes.get("method") == "post"
    }
    assert len(pages) > 30 and len(forms) > 15
    for route, form in sorted(forms.items(), key=lambda item: item[0] in ("/team/{id}/revoke", "/sign-out")):
        pages.append(visitor.send(form))
        assert pages[-1].status < 500, route

    found = {(address, page.url.path) for page in pages for _, address in addresses(page)}
    assert {
        each for each in found if not each[0].startswith(f"{PREFIX}/") or each[0].count(PREFIX) > 1
    } == set()
    assert all(visitor.http.get(address).is_success for address in {a for a, _ in found if "/static/" in a})
    assert proxy.strays == []


@pytest.mark.parametrize("source", ["url", "header"])
@pytest.mark.parametrize("strips", [False, True])
def test_every_door_works_through_the_prefix_and_directly(proxy, host, sign_in, source, strips):
    with Upstream() as upstream:
        server = host(source=source, strips=strips, openai_upstream=upstream.url)
        app = server.new_app()
        for number, base in enumerate((proxy.url + PREFIX, server.url)):
            call = {"session_id": f"a/{number}", "tool_name": "search", "tool_args": "x"}
            assert [app.http.post(f"{base}/api/guard", json=call).status_code for _ in "123"] == [
                200,
                200,
                409,
            ]
            assert app.admin.get(f"{base}/api/sessions/a%2F{number}").json()["session_id"] == f"a/{number}"
            assert app.http.get(f"{base}/healthz").is_success
            chat = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}
            answer = app.http.post(
                f"{base}/v1/chat/completions", json=chat, headers={"Authorization": "Bearer x"}
            )
            assert answer.status_code == 200
        assert len({request.path for request in upstream.requests}) == 1

    assert app.http.get(f"{proxy.url}{PREFIX}/openapi.json").json()["servers"] == [{"url": PREFIX}]
    visitor = sign_in(url=proxy.url)
    page = visitor.sign_in(app.admin_key, f"{PREFIX}/apps/shop/setup/?a=b")
    assert page.url == f"{proxy.url}{PREFIX}/apps/shop/setup?a=b"
    assert f"{proxy.url}{PREFIX}/api/guard" in page.text


def test_a_root_path_is_a_prefix(server):
    async def first_redirect(path):
        transport = httpx.ASGITransport(create_app(server.services), root_path="/mounted")
        async with httpx.AsyncClient(transport=transport, base_url=server.url) as client:
            return (await client.get(path)).headers["location"]

    for path in ("/mounted/apps", "/apps"):
        assert server.run(first_redirect(path)) == "/mounted/sign-in?next=%2Fapps"


@pytest.mark.parametrize(
    "header",
    [
        "//example.com",
        "/\\example.com",
        "https://example.com",
        "x",
        "/a/../b",
        "/%2e%2E",
        "/a;Domain=x",
        '/"><b>',
        "/a?b",
    ],
)
def test_a_header_that_is_no_plain_path_is_ignored(app, header):
    assert app.http.get("/", headers={"X-Forwarded-Prefix": header}).headers["location"] == "/sign-in"


def test_next_cannot_climb_out_of_the_prefix(proxy, host, sign_in):
    app, visitor = host().new_app(), sign_in(url=proxy.url)
    for place in ("/../other", "/%2e%2e/other", "/apps/../..#x", "//example.com"):
        page = visitor.submit(
            visitor.open(f"{PREFIX}/sign-in", next=place), "Sign in", {"key": app.admin_key}
        )
        assert page.url.path == f"{PREFIX}/"


def test_in_a_browser_the_servers_of_one_host_keep_their_own_logins(proxy, host, browser):
    apps = {prefix: host(prefix, strips=prefix == "/b").new_app() for prefix in ("/a", "/b", "")}
    with browser.new_context(base_url=proxy.url) as context:
        page, failures = context.new_page(), []
        page.on("response", lambda answer: answer.status < 400 or failures.append(answer.url))
        page.on("dialog", lambda dialog: dialog.accept())
        for prefix, app in apps.items():
            app.guard(f"session{prefix}", tool_name="read")
            page.goto(f"{prefix}/runs")
            page.get_by_label("admin key").fill(app.admin_key)
            page.keyboard.press("Enter")
            expect(page.get_by_role("heading", level=1)).to_have_text("Runs")
        assert {cookie["path"] for cookie in context.cookies()} == {"/a", "/b", "/"}

        page.goto("/a/runs")
        page.get_by_role("button", name="Sign out").click()
        expect(page).to_have_url("/a/sign-in")
        for prefix in ("", "/b"):
            page.goto(f"{prefix}/runs")
            page.get_by_role("button", name=f"Stop session session{prefix}").click()
            expect(page.get_by_role("status")).to_contain_text("The session is stopped")
            expect(page).to_have_url(f"{prefix}/runs")

        apps["/b"].guard("newcomer", tool_name="read")
        expect(page.get_by_role("link", name="newcomer")).to_be_visible()
        context.clear_cookies()
        expect(page.get_by_text("Out of date: you are signed out")).to_be_visible()
    assert failures == []

"""Whatever address a person lands on, they get a page."""

import httpx
import pytest
from playwright.sync_api import expect

from runguard.dashboard.routes import PAGES
from tests.support.servers import DEAD_URL


def test_every_forms_address_leads_to_a_page_and_changes_nothing(app, admin):
    channel = app.admin.post("/api/apps/shop/channels", json={"kind": "webhook", "url": DEAD_URL}).json()
    own = app.admin.post("/api/account/channels", json={"kind": "webhook", "url": DEAD_URL}).json()
    ids = {"trips": app.trip()["event_id"], "apps": channel["id"], "account": own["id"]}
    forms = [
        page.path.format(app_id="shop", upstream="openai", id=ids.get(page.path.split("/")[1], "key"))
        for page in PAGES
        if page.method == "POST"
    ]
    before = app.admin.get("/api/audit").json()
    pages = {address: admin.open(address) for address in forms}
    assert {address: page.status for address, page in pages.items() if page.status != 200} == {}
    assert app.admin.get("/api/audit").json() == before
    assert pages["/apps/shop/policy/restore"].url.path == "/apps/shop/policy"
    assert pages["/sign-out"].texts("h1") == ["Overview"]


def test_a_forms_address_leads_through_the_sign_in_and_never_to_another_site(app, sign_in):
    visitor = sign_in(url=app.url)
    page = visitor.sign_in(app.admin_key, "/spend/caps?customer_id=a%26b&app_id=shop")
    assert page.url.raw_path == b"/spend?customer_id=a%26b&app_id=shop"
    assert visitor.open("/sessions/stop", next="/runs").url.path == "/runs"
    assert visitor.open("/sessions/stop", next="//example.com").url.path == "/sessions"


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/nowhere", 404),
        ("GET", "/apps/shop/polcy", 404),
        ("GET", "/static/gone.css", 404),
        ("POST", "/nowhere", 404),
        ("POST", "/runs", 405),
        ("POST", "/static/base.css", 405),
    ],
)
def test_a_person_gets_a_page_and_a_program_gets_json(app, admin, method, path, status):
    html = {"Accept": "text/html,*/*"}
    with httpx.Client(base_url=app.url, trust_env=False) as stranger:
        answers = [admin.http.request(method, path), stranger.request(method, path, headers=html)]
    for answer in answers:
        assert answer.status_code == status and "Go to the overview" in answer.text
        assert "default-src 'none'" in answer.headers["content-security-policy"]
    assert ["Sign out" in answer.text for answer in answers] == [True, False]
    assert app.http.request(method, path, headers=html).json()["allowed"] is False
    assert admin.http.get("/api/nowhere", headers=html).json()["code"] == "not_found"


def test_reload_and_back_after_an_error_show_the_forms_page(page, app):
    page.goto("/spend?app_id=shop&customer_id=acme")
    for leave_and_return in (page.reload, lambda: (page.goto("/runs"), page.go_back())):
        page.get_by_label("Daily cap").fill("lots")
        page.get_by_role("button", name="Save caps").click()
        expect(page.locator("[aria-invalid]")).to_have_value("lots")
        page.wait_for_load_state()
        leave_and_return()
        expect(page.get_by_label("Daily cap")).to_have_value("")
        assert "/spend?" in page.url and "customer_id=acme" in page.url


def test_a_form_that_is_too_large_gets_a_page(page):
    page.goto("/account/policy")
    page.get_by_label("Ignore tools").first.evaluate("field => { field.value = 'x'.repeat(3e6) }")
    page.get_by_role("button", name="Save policy").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("That form is too large")

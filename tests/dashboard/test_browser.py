"""The dashboard in real Chromium."""

import re

from playwright.sync_api import expect

from tests.dashboard.visitor import policy_of


def click(page, role, name):
    page.get_by_role(role, name=name, exact=True).first.click()
    page.wait_for_load_state()  # a page shows its buttons before its script has run


def tab_to(page, text):
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent.trim()") == text:
            assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
            return
    raise AssertionError(f"Tab never reached {text}")


def test_find_a_trip_reset_its_session_change_the_policy_and_manage_a_key(page, app):
    page.on("dialog", lambda dialog: dialog.accept())
    app.trip("chat-1", "search", "refund policy")
    app.trip("chat-2", "weather", "Oslo")
    assert page.evaluate("document.cookie") == ""

    click(page, "link", "History")
    page.get_by_role("searchbox").fill("efun")
    click(page, "button", "Search")
    expect(page).to_have_url("/trips?q=efun")
    expect(page.locator(".cover")).to_have_text(["search"])
    click(page, "link", "search")
    expect(page.locator(".step.marked")).to_have_count(3)

    click(page, "button", "Reset session")
    expect(page.get_by_role("status")).to_contain_text("The session is reset")
    assert app.guard("chat-1", tool_name="search", tool_args="refund policy").status_code == 200

    click(page, "link", "Edit the policy")
    page.get_by_role("radiogroup", name="Spiral").get_by_label("Shadow").check()
    page.get_by_label("Max USD").fill("lots")
    click(page, "button", "Save policy")
    expect(page.locator("[aria-invalid]")).to_be_focused()
    page.get_by_label("Max USD").fill("2.50")
    click(page, "button", "Save policy")
    expect(page.get_by_role("status")).to_contain_text("The policy is saved")
    assert policy_of(app) == {"spiral": {"mode": "shadow"}, "budget": {"max_usd": "2.5"}}

    click(page, "link", "Keys")
    page.get_by_label("Name").fill("staging")
    click(page, "button", "Create key")
    click(page, "button", "Copy the key")
    expect(page.get_by_text("Copied")).to_be_visible()
    app.http.headers["X-RunGuard-Key"] = page.evaluate("navigator.clipboard.readText()")
    assert app.guard(tool_name="search").status_code == 200
    page.reload()
    expect(page.get_by_role("row", name="staging")).to_have_count(1)
    page.get_by_role("button", name="Revoke staging (").click()
    expect(page.get_by_role("status")).to_contain_text("The key is revoked")
    assert app.guard(tool_name="search").status_code == 401

    click(page, "button", "Sign out")
    expect(page).to_have_url(re.compile("/sign-in"))


def test_a_trip_is_handled_by_keyboard_alone(page, app):
    app.trip()
    tab_to(page, "History")
    page.keyboard.press("Enter")
    page.wait_for_url("/trips")
    tab_to(page, "Skip to content")
    page.keyboard.press("Enter")
    tab_to(page, "search")
    page.keyboard.press("Enter")
    page.wait_for_url("/trips/*")
    tab_to(page, "Exempt this tool")
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.keyboard.press("Enter")
    assert policy_of(app) == {}
    page.once("dialog", lambda dialog: dialog.accept())
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("The policy is changed")
    assert policy_of(app) == {"spiral": {"ignore_tools": ["search"]}}


def test_find_the_costliest_customer_cap_them_and_export_their_spend(page, app):
    for customer_id, usd in (("acme", 6), ("globex", 2)):
        app.guard(customer_id, customer_id=customer_id, usage={"model": "gpt-4o", "cost_usd": usd})
    click(page, "link", "Spend")
    click(page, "link", "Today")
    expect(page.locator("#customers .cover")).to_have_text(["acme", "globex"])
    click(page, "link", "acme")
    page.get_by_label("Daily cap").fill("5")
    click(page, "button", "Save caps")
    expect(page.locator("#caps")).to_contain_text("$6.00 of $5.00")
    assert app.guard("new", customer_id="acme", tool_name="search").status_code == 409
    with page.expect_download() as download:
        click(page, "link", "Export CSV")
    _, row = download.value.path().read_text("utf-8-sig").splitlines()
    assert '"shop","gpt-4o","acme","6"' in row

    click(page, "link", "Customer acme")
    page.get_by_label("Customer id").fill("globex")
    click(page, "button", "Find")
    expect(page.locator(".stats b").first).to_have_text("$2.00")
    page.get_by_text("Dates").click()
    page.get_by_label("From", exact=True).fill("2020-01-01")
    page.get_by_label("To", exact=True).fill("2020-01-31")
    click(page, "button", "Show")
    expect(page).to_have_url(re.compile("customer_id=globex&from=2020-01-01&to=2020-01-31"))
    expect(page.get_by_text("No spend matches")).to_be_visible()

"""The MCP gateway's setting and trips, in real Chromium."""

import json

from playwright.sync_api import expect

from tests.mcp.conftest import call
from tests.support.backends import wait_until
from tests.support.servers import DEAD_URL


def test_name_a_server_in_the_form_and_read_its_trip(page, app):
    page.goto("/apps/shop/policy")
    page.get_by_label("MCP servers", exact=True).fill(json.dumps({"docs": {"url": DEAD_URL}}))
    page.get_by_role("button", name="Save policy").first.click()
    expect(page.get_by_role("status")).to_contain_text("The policy is saved")

    assert [app.http.post("/mcp/docs", json=call()).status_code for _ in range(4)] == [502, 502, 502, 200]
    wait_until(app.events)
    page.goto(f"/trips/{app.events()[0]['id']}")
    expect(page.locator(".step.marked")).to_have_count(4)
    expect(page.get_by_role("main")).to_contain_text('"docs/search" has returned the same result 3 times')

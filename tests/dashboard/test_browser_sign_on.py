"""Single sign-on in Chromium, against `oidc-provider-mock`."""

from playwright.sync_api import expect

from runguard.accounts.logins import PERSON_LOGIN_SECONDS
from tests.support.oidc import running_provider
from tests.support.servers import ThreadServer


def test_a_person_signs_on_and_is_refused_once_their_group_is_gone(browser, new_stores):
    with (
        running_provider() as provider,
        ThreadServer(**new_stores(), **provider.settings) as server,
        browser.new_context(base_url=server.url) as context,
    ):
        page = context.new_page()
        page.goto("/apps")
        provider.sign_on(page, "admin")
        expect(page.locator(".who")).to_have_text("admin@example.com admin")
        page.locator("[name=app_id]").fill("billing")
        page.get_by_role("button", name="Create app").click()
        expect(page.get_by_text("The app is created")).to_be_visible()
        page.goto("/audit")
        expect(page.get_by_role("link", name="admin@example.com")).to_be_visible()

        page.goto("/runs")
        provider.set_groups("admin", ["sales"])
        server.clock.advance(PERSON_LOGIN_SECONDS)
        # The live page goes to the provider by itself. This one, unlike a real one, remembers nobody.
        page.get_by_role("button", name="admin", exact=True).first.click()
        expect(page.get_by_role("alert")).to_contain_text("none of your groups (sales) has a role here")

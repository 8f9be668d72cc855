"""From an empty server to a governed company, in Chromium and with the real OpenAI SDK."""

import openai
import pytest
from aiohttp import web
from playwright.sync_api import expect

from tests.dashboard.test_browser import click
from tests.support.backends import wait_until
from tests.support.oidc import running_provider
from tests.support.servers import ThreadServer
from tests.support.upstream import Say, Upstream

PROVIDER_KEY = "sk-proj-Made4Up8For3This6Test1Only"


def govern(page, hook_url):
    """Returns the new app's guard key."""
    page.goto("/account/policy")
    page.locator("[name='budget.account_monthly_usd']").fill("2.50")
    click(page, "button", "Save policy")
    expect(page.get_by_role("status")).to_contain_text("saved")

    page.goto("/account/alerts")
    webhook = page.locator("form:has([name=kind][value=webhook])")
    page.locator("details:has([name=kind][value=webhook]) summary").first.click()
    webhook.locator("[name=url]").fill(hook_url)
    webhook.get_by_role("button").click()
    expect(page.get_by_role("status").first).to_be_visible()

    page.goto("/account/provider-keys")
    page.get_by_label("Upstream").select_option("openai")
    page.locator("[name=provider_key]").fill(PROVIDER_KEY)
    click(page, "button", "Store key")
    expect(page.get_by_role("row", name="openai")).to_have_count(1)
    assert PROVIDER_KEY not in page.content()

    page.goto("/apps")
    page.get_by_label("App id").fill("support")
    click(page, "button", "Create app")
    page.goto("/apps/support/keys")
    page.get_by_label("Expires").fill("30d")
    click(page, "button", "Create key")
    return page.locator("[data-shown-once] pre").inner_text().strip()


def test_an_agent_with_only_a_guard_key_works_until_the_accounts_limit_stops_it(browser, new_stores):
    with (
        running_provider() as provider,
        Upstream(lambda request: Say(input_tokens=400_000, output_tokens=0)) as model,  # a dollar
        Upstream(lambda request: web.Response()) as receiver,
        ThreadServer(
            **new_stores(), **provider.settings, openai_upstream=model.url, allow_private_urls=True
        ) as server,
        browser.new_context(base_url=server.url) as context,
    ):
        page = context.new_page()
        page.goto("/")
        provider.sign_on(page, "admin")
        key = govern(page, receiver.url)

        http = openai.DefaultHttpxClient(trust_env=False)
        with openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, http_client=http) as client:

            def ask(number):
                messages = [{"role": "user", "content": f"Question {number}"}]
                return client.chat.completions.create(model="gpt-4o", messages=messages)

            assert [ask(number).choices[0].message.content for number in range(3)] == ["Done."] * 3
            with pytest.raises(openai.RateLimitError, match=r"account has spent \$3\.00 of its \$2\.50"):
                ask(3)
            assert [seen.headers["Authorization"] for seen in model.requests] == [
                f"Bearer {PROVIDER_KEY}"
            ] * 3
            wait_until(lambda: "cap.spent" in [seen.json["type"] for seen in receiver.requests])

            page.goto("/spend")
            expect(page.get_by_text("$3.00 of $2.50").first).to_be_visible()
            page.goto("/audit")
            expect(page.get_by_role("link", name="admin@example.com").first).to_be_visible()

            server.clock.advance(31 * 86_400)
            with pytest.raises(openai.AuthenticationError, match="expired"):
                ask(4)

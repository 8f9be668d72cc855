import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.visitor import Visitor
from tests.support.backends import require_program
from tests.support.oidc import NO_LOOKUPS

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    NO_LOOKUPS,
]
_REFUSED_FORM = re.compile("status of (409|413|422)")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    program = require_program("chromium")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=["--disable-gpu", *OFFLINE])
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser, app):
    """Signed in. The test fails on a script error, a breach of the CSP or a request to another host."""
    context = browser.new_context(base_url=app.url, permissions=["clipboard-read", "clipboard-write"])
    context.set_default_timeout(60_000)
    page, complaints = context.new_page(), []
    page.on("console", lambda message: _REFUSED_FORM.search(message.text) or complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: request.url.startswith(app.url) or complaints.append(request.url))
    page.goto("/")
    page.get_by_label("Admin key").fill(app.admin_key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
    page.wait_for_load_state()
    yield page
    context.close()
    assert complaints == []


@pytest.fixture
def sign_in():
    """Makes visitors, signed in to an app's account if one is given."""
    visitors = []

    def make(app=None, url=None):
        visitors.append(Visitor(url or app.url))
        if app is not None:
            assert visitors[-1].sign_in(app.admin_key).url.path == "/"
        return visitors[-1]

    yield make
    for visitor in visitors:
        visitor.http.close()


@pytest.fixture
def admin(app, sign_in):
    return sign_in(app)

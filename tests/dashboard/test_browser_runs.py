"""The Runs page, the stop buttons and the policy preview in real Chromium, on both stores."""

import pytest
from playwright.sync_api import expect

from tests.dashboard import stories
from tests.dashboard.visitor import policy_of

SCREENS = {"desk-light": (1280, "light"), "phone-dark": (360, "dark")}
BACKGROUNDS = {"light": "rgb(246, 247, 249)", "dark": "rgb(14, 17, 23)"}


@pytest.fixture
def app(any_app):
    return any_app


@pytest.fixture(params=SCREENS)
def screen(request, page):
    width, scheme = SCREENS[request.param]
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    expect(page.locator("body")).to_have_css("background-color", BACKGROUNDS[scheme])
    page.on("dialog", lambda dialog: dialog.accept())
    return page


def assert_fits(page):
    page.wait_for_load_state()  # its text can be read before its styles have arrived
    width = page.viewport_size["width"]
    assert page.evaluate("document.documentElement.scrollWidth") == width
    for panel in page.locator(".menu[open] > div").all():
        box = panel.bounding_box()
        assert 0 <= box["x"] <= width - box["width"]


def open_runs(page):
    """With a clock that the test moves."""
    page.clock.install()
    page.goto("/runs")


def refresh_until(page, is_done):
    for _ in range(40):
        # The clock waits for each answer, or the page would give up on a slow one.
        with page.expect_request_finished():
            page.clock.run_for(3000)
        page.wait_for_timeout(50)
        if is_done():
            return
    raise AssertionError("The page never refreshed.")


def test_stop_and_resume_a_session_and_then_its_app(screen, app):
    page, session_id = screen, "chat-" + "W" * 200
    app.guard(session_id, tool_name=session_id, customer_id=session_id, usage={"cost_usd": 9})
    page.get_by_role("link", name="Runs", exact=True).click()
    page.get_by_role("button", name="Stop session").click()
    expect(page.locator("#halted")).to_contain_text("Stopped")
    assert app.guard(session_id, tool_name="read").json()["reason"] == "stopped"
    page.locator("#halted").get_by_text("Resume", exact=True).click()
    assert_fits(page)
    page.locator("#halted").get_by_label("Add budget").fill("2.5")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("The session is resumed")
    page.locator("#live .cover").click()
    expect(page.locator(".stats")).to_contain_text("of $12.50")
    page.get_by_text("Add budget", exact=True).click()
    assert_fits(page)

    page.goto("/apps")
    page.get_by_role("button", name="Stop app shop").click()
    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".stop-sign")).to_contain_text("All agents of shop")
    assert_fits(page)
    page.get_by_role("button", name="Resume app shop").click()
    expect(page.get_by_role("status")).to_contain_text("The app is resumed")
    assert app.guard(session_id, tool_name="read").status_code == 200


def test_the_preview_follows_the_typing_and_leads_to_the_runs(screen, app, any_server):
    page = screen
    for usd in (1, 2, 3):
        app.guard(f"spent-{usd}", tool_name="read", usage={"cost_usd": usd})
    any_server.clock.advance(600)
    page.goto("/apps/shop/policy")
    expect(page.get_by_role("button", name="Preview")).to_be_hidden()
    field = page.get_by_label("Max USD")
    field.fill("1.5")
    expect(page.locator("#verdict")).to_contain_text("would have stopped 2 runs of 3")
    expect(page.get_by_text("limit $1.50")).to_be_visible()
    expect(field).to_be_focused()
    assert_fits(page)
    with page.expect_popup() as opened:
        page.locator("#verdict a").click()
    runs = opened.value
    expect(runs.locator(".cover")).to_have_text(["spent-3", "spent-2"])
    runs.set_viewport_size(page.viewport_size)
    runs.get_by_role("link", name="spent-3").click()
    expect(runs.locator(".peaks")).to_contain_text("$3.00 of $10.00")
    assert_fits(runs)
    assert policy_of(app) == {}
    field.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("The policy is saved")
    assert policy_of(app) == {"budget": {"max_usd": "1.5"}}


def test_a_refresh_brings_new_runs_but_moves_nothing_that_is_in_use(page, app):
    app.guard("first", tool_name="read")
    open_runs(page)
    app.guard("second", tool_name="read")
    refresh_until(page, lambda: page.locator(".cover").all_inner_texts() == ["second", "first"])

    stop = page.get_by_role("button", name="Stop session first")
    for usd, use in ((1, stop.hover), (2, lambda: (page.mouse.move(0, 0), stop.focus()))):
        use()
        app.guard(f"newer-{usd}", tool_name="read")
        app.guard("first", usage={"cost_usd": 1})
        refresh_until(page, lambda usd=usd: f"${usd}.00" in page.locator("#live").inner_text())
        expect(page.locator(".cover")).to_have_text(["second", "first"])
    expect(stop).to_be_focused()

    stop.hover()
    page.mouse.down()
    answers = []
    page.on("requestfinished", lambda request: answers.append(request))
    refresh_until(page, lambda: len(answers) > 3)
    page.once("dialog", lambda dialog: dialog.accept())
    page.mouse.up()
    expect(page.locator("#halted .cover")).to_have_text(["first"])


def test_a_half_typed_amount_outlasts_a_refresh_and_a_sign_out_is_told(page, app):
    stories.spent_budget(app)
    open_runs(page)
    page.get_by_text("Resume", exact=True).click()
    page.get_by_label("Add budget").fill("4")
    refresh_until(page, lambda: "held in place" in page.locator(".refresh").inner_text())
    expect(page.get_by_label("Add budget")).to_have_value("4")
    page.context.clear_cookies()
    refresh_until(page, lambda: "Out of date: you are signed out" in page.locator(".refresh").inner_text())

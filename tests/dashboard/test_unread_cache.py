"""An operator sees a prompt cache that is never read."""

from playwright.sync_api import expect

from tests.dashboard.test_apps import SETUP


def test_the_timeline_shows_the_loss_and_set_up_the_cause(app, page):
    usage = {"model": "claude-sonnet-4-5", "input_tokens": 30_010, "cache_write_tokens": 30_000}
    for _ in range(6):
        app.guard("s", usage=usage).raise_for_status()
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("/sessions?id=s&app_id=shop")
    expect(page.get_by_text("Cache never read")).to_have_count(2)
    expect(page.get_by_text("write 6 · $0.5175 lost")).to_be_visible()
    page.goto(SETUP)
    expect(page.get_by_text("A prompt cache is never read").first).to_be_visible()

"""Real Flowise as it comes, with a deny list that blocks a local RunGuard: `make test-flowise`."""

from itertools import combinations

import pytest
from playwright.sync_api import expect

from tests.dashboard.conftest import browser  # noqa: F401
from tests.integrations.flowise.flows import FLOWS, gives_both_variables
from tests.integrations.flowise.real_flowise import ACCOUNT, running_flowise
from tests.integrations.flowise.scripted_model import HEALTHY_ANSWER, healthy, looping
from tests.support.backends import new_database

pytestmark = [pytest.mark.flowise, pytest.mark.timeout(3600)]

guarded = pytest.mark.parametrize("name", ["guarded-chatflow", "guarded-agentflow"])
streamed_or_not = pytest.mark.parametrize("streaming", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def flowise(installed, postgres_url, tmp_path_factory):
    with running_flowise(new_database(postgres_url), tmp_path_factory.mktemp("flowise")) as flowise:
        yield flowise


@pytest.fixture(scope="module")
def builder(browser, flowise):  # noqa: F811
    """A browser page that is signed in to Flowise."""
    page = browser.new_page(base_url=flowise.url, viewport={"width": 1600, "height": 1000})
    page.set_default_timeout(45_000)
    page.goto("/signin")
    page.locator("input[name=username]").fill(ACCOUNT["email"])
    page.locator("input[name=password]").fill(ACCOUNT["password"])
    page.locator("button[type=submit]").click()
    page.wait_for_url(lambda url: "signin" not in url)
    yield page
    page.close()


def open_canvas(page, name, flow):
    page.goto(f"/canvas/{flow}" if name.endswith("chatflow") else f"/v2/agentcanvas/{flow}")
    page.locator(".react-flow__node-stickyNote textarea").first.wait_for()


@streamed_or_not
@guarded
def test_the_test_chat_gives_the_fix_before_any_model_call(flowise, model, app, imported, name, streaming):
    model.play(looping)
    turn = flowise.chat(imported(name), streaming=streaming, test_chat=True)
    assert "NOT GUARDED" in turn.error and gives_both_variables(turn.error)
    assert model.calls == 0
    assert app.admin.get("/api/runs").json()["runs"] == []


@streamed_or_not
@guarded
def test_an_end_user_gets_the_answer_and_no_internals(flowise, model, imported, name, streaming):
    model.play(healthy)
    turn = flowise.chat(imported(name), streaming=streaming)
    assert (turn.text, turn.error) == (HEALTHY_ANSWER, "")
    assert f"{turn.session}: NOT GUARDED" in flowise.log.read_text()


@pytest.mark.parametrize("name", ["http-tool-loop", "http-supervisor"])
def test_an_http_flow_fails_with_the_words_that_its_note_explains(flowise, model, imported, name):
    answer = [("extract", {"next": "researcher", "task": "Look."})]
    model.play(lambda n, request: answer if request.get("tools") else "kettle")
    assert "denied by policy" in flowise.chat(imported(name), test_chat=True).error
    assert model.calls == 1


@guarded
def test_the_builder_sees_the_fix_on_the_canvas(builder, model, imported, tmp_path, name):
    model.play(looping)
    open_canvas(builder, name, imported(name))
    builder.get_by_role("button", name="chat", exact=True).click()
    builder.locator("#userInput").fill("What is 6 times 7?")
    builder.keyboard.press("Enter")
    message = builder.locator(".markdownanswer", has_text="NOT GUARDED").last
    expect(message).to_be_visible(timeout=60_000)
    builder.screenshot(path=tmp_path / "chat.png")
    assert gives_both_variables(message.inner_text())
    assert message.evaluate("e => e.scrollWidth <= e.clientWidth")
    assert model.calls == 0


@pytest.mark.parametrize("name", sorted(path.stem for path in FLOWS.glob("*.json")))
def test_the_note_is_shown_whole_and_nothing_overlaps(builder, imported, tmp_path, name):
    open_canvas(builder, name, imported(name))
    builder.locator(".react-flow__controls-fitview").click()
    builder.screenshot(path=tmp_path / "canvas.png")
    note = builder.locator(".react-flow__node-stickyNote textarea").first
    assert note.evaluate("e => e.scrollHeight <= e.clientHeight + 1 && e.scrollWidth <= e.clientWidth")
    boxes = builder.locator(".react-flow__node").evaluate_all(
        "nodes => nodes.map(node => ({id: node.dataset.id, ...node.getBoundingClientRect().toJSON()}))"
    )
    assert not [
        (a["id"], b["id"])
        for a, b in combinations(boxes, 2)
        if a["left"] < b["right"]
        and b["left"] < a["right"]
        and a["top"] < b["bottom"]
        and b["top"] < a["bottom"]
    ]

"""The page that `runguard replay --html` writes."""

import pytest

from tests.replay.test_spend import NOON, loop, replay, work

KEY = "sk-proj-" + "Zq7Lm2Xw9Rt4Vb8Nc3Hd" * 3
MARKUP = "<img src=x onerror=alert(1)>"


def timed(calls, start):
    return [call | {"at": start + 20 * n} for n, call in enumerate(calls)]


ONE = [{"id": "stuck", "calls": loop(9)}]
MANY = [
    {"id": f"ticket-{n}", "calls": timed(loop(9) if n % 7 == 0 else work(n % 15), NOON + 20_000 * n)}
    for n in range(60)
]
NO_USAGE = [{"calls": loop(9, None)}]


@pytest.mark.parametrize(
    ("runs", "words", "plots"),
    [(ONE, "saving up to $5.00", 1), (MANY, "And 42 more.", 7), (NO_USAGE, "their cost is unknown", 0)],
    ids=["one run", "many runs", "no usage"],
)
def test_it_fits_a_phone_and_fetches_nothing(browser, tmp_path, runs, words, plots):
    file = tmp_path / "look.html"
    assert replay(tmp_path, runs, "--html", str(file)).exit_code == 0
    with browser.new_context(viewport={"width": 360, "height": 740}) as context:
        page, fetched = context.new_page(), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(file.as_uri())
        assert words in page.inner_text("main") and "“search” kept returning" in page.inner_text("main")
        assert page.locator("svg[role=img]").count() == plots
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert fetched == [file.as_uri()]


def test_names_stay_text_and_neither_secrets_nor_contents_are_shown(tmp_path):
    calls = [{"tool": MARKUP, "args": "a private question", "result": "a private answer", "cost_usd": 1}] * 6
    runs = [
        {"id": f"job {KEY}", "source": MARKUP, "calls": calls},
        {"id": "\ud800", "source": KEY, "calls": calls},
    ]
    replay(tmp_path, runs, "--html", str(tmp_path / "look.html"))
    text = (tmp_path / "look.html").read_text("utf-8")
    assert "&lt;img" in text
    assert not any(unwanted in text for unwanted in ("<img", "<script", KEY[12:40], "private"))

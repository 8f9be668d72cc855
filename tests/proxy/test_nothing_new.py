"""Reworded chats and flickering pictures, through the doors. The rules' own cases are in tests/checks/spiral."""

import itertools
import random

import pytest

from tests.checks.spiral.test_chat import acknowledgement
from tests.checks.spiral.test_watching import SAME, encoded
from tests.proxy.agents import REFUSED, Agent, ask, calls, results, user
from tests.proxy.test_text_loops import converse
from tests.support.backends import wait_until
from tests.support.upstream import Say


@pytest.mark.parametrize(
    ("format", "stream", "chained"),
    [("chat", False, False), ("responses", True, True), ("messages", True, True)],
)
def test_bots_that_reword_their_thanks_are_stopped(app, upstream, format, stream, chained):
    rng, agent = random.Random(0), Agent(app, format, stream, chained=chained)
    with pytest.raises(REFUSED, match="only reworded earlier messages"):
        converse(agent, upstream, lambda n: (acknowledgement(rng), acknowledgement(rng)), 25)
    agent.say("Book a room for Tuesday.")
    assert [event["tool_name"] for event in wait_until(app.events)] == ["chat turn"]


def image(format, n):
    url = f"data:image/png;base64,{encoded(n, 30)}"
    return {
        "chat": {"type": "image_url", "image_url": {"url": url}},
        "responses": {"type": "input_image", "image_url": url},
        "messages": {"type": "image", "source": {"type": "base64", "data": encoded(n, 30)}},
    }[format]


def look(format, n, remark):
    (call,) = calls(format, [(str(n), "screenshot", {})])
    if format == "chat":  # its results cannot hold a picture
        return [call | {"content": remark}, *results(format, [(str(n), "Taken.")]), user([image(format, n)])]
    answer = results(format, [(str(n), [image(format, n)])])
    if format == "responses":
        return [{"role": "assistant", "content": remark}, call, *answer]
    return [call | {"content": [{"type": "text", "text": remark}, *call["content"]]}, *answer]


@pytest.mark.parametrize("format", ["chat", "responses", "messages"])
def test_the_models_words_tell_a_stuck_screen_from_a_changing_one(app, format):
    def status(looks, remark):
        messages = [user(), *(message for n in range(looks) for message in look(format, n, remark(n)))]
        return ask(app, format, messages, session=None).status_code

    assert status(30, lambda n: SAME) == 200
    assert status(45, lambda n: SAME) == 429
    assert status(45, lambda n: f"This is scene {n}.") == 200
    assert status(45, lambda n: "") == 200


def test_the_words_are_known_where_the_provider_keeps_the_history(proxied, upstream):
    upstream.script = lambda request: Say(SAME, [("screenshot", {})])
    agent, frames = (
        Agent(proxied(spiral={"max_polls": 10}), "responses", True, chained=True),
        itertools.count(),
    )
    with pytest.raises(REFUSED, match="only the picture changes"):
        agent.run(tool=lambda name, args: [image("responses", next(frames))])


def test_the_guard_api_takes_the_words_as_a_remark(proxied):
    app, reported, statuses = proxied(spiral={"max_polls": 10}), [], []
    for n in range(11):
        statuses.append(
            app.guard(tool_name="screenshot", tool_args={}, remark=SAME, results=reported).status_code
        )
        reported = [{"output": {"image": encoded(n)}}]
    assert statuses == [200] * 10 + [409]

"""A stream that has collapsed into repetition is cut, and the real SDKs read its end."""

from decimal import Decimal

import pytest

from tests.proxy.agents import FORMATS, MODELS, Agent, user
from tests.support.backends import wait_until
from tests.support.upstream import Say

LINE = "Checking the config once more.\n"
LIMIT_REACHED = {"chat": "length", "responses": "incomplete", "messages": "max_tokens"}


def read_stream(agent, messages=None):
    """The answer's text, how it ended, and the SDK's final object."""
    client, asked = agent.client, {"model": MODELS[agent.format]}
    messages = messages or [user("Fix the config.")]
    if agent.format == "chat":
        chunks = client.chat.completions.create(**asked, messages=messages, stream=True)
        choices = [chunk.choices[0] for chunk in chunks]
        return "".join(choice.delta.content or "" for choice in choices), choices[-1].finish_reason, None
    if agent.format == "responses":
        with client.responses.stream(**asked, input=messages) as stream:
            response = list(stream)[-1].response
        return response.output_text, response.status, response
    with client.messages.stream(**asked, max_tokens=64_000, messages=messages) as stream:
        message = stream.get_final_message()
    return (
        "".join(block.text for block in message.content if block.type == "text"),
        message.stop_reason,
        message,
    )


@pytest.mark.parametrize("thinks", [False, True], ids=["text", "reasoning"])
@pytest.mark.parametrize("format", FORMATS)
def test_it_is_cut_cancelled_charged_and_recorded(app, upstream, format, thinks):
    upstream.script = lambda request: Say(LINE, repeat=10**7, thinks=thinks)
    text, ending, _ = read_stream(Agent(app, format))

    assert ending == LIMIT_REACHED[format]
    assert "[RunGuard] This answer was cut short." in text
    assert text.count(LINE) == 0 if thinks else 120 < text.count(LINE) < 400
    wait_until(lambda: upstream.requests[0].is_abandoned)
    budget = app.session()["checks"]["budget"]
    assert (Decimal("0.009") < Decimal(budget["spent_usd"]) < Decimal("0.05"), budget["held_usd"]) == (
        True,
        "0",
    )
    (event,) = app.events()
    evidence = app.admin.get(f"/api/events/{event['id']}").json()["evidence"]
    assert (event["reason"], evidence["pattern"]) == ("spiral", "collapsed_output")


def test_it_needs_no_session(app, upstream):
    upstream.script = lambda request: Say(LINE, repeat=10**7)
    assert read_stream(Agent(app, "chat", session=None))[1] == "length"
    assert [event["reason"] for event in app.events()] == ["spiral"]


@pytest.mark.parametrize(("mode", "trips"), [("shadow", [True]), ("off", [])])
def test_only_an_enforced_check_cuts(proxied, upstream, mode, trips):
    app = proxied(spiral={"mode": mode})
    upstream.script = lambda request: Say(LINE, repeat=1000)
    assert read_stream(Agent(app, "chat"))[:2] == (LINE * 1000, "stop")
    assert [event["shadow"] for event in app.events()] == trips


@pytest.mark.parametrize("format", FORMATS)
def test_a_tools_arguments_may_repeat(app, upstream, format):
    upstream.script = lambda request: Say(
        calls=[("write_file", {"content": LINE * 2000, "text": LINE * 2000})]
    )
    assert read_stream(Agent(app, format))[1] != LIMIT_REACHED[format]
    assert app.events() == []


def test_the_conversation_goes_on_without_its_unsigned_thinking(app, upstream):
    upstream.script = lambda request: Say(LINE, repeat=10**7, thinks=True)
    agent = Agent(app, "messages")
    blocks = [block.model_dump(exclude_none=True) for block in read_stream(agent)[2].content]
    upstream.script = lambda request: Say()
    read_stream(agent, [user("Fix it."), {"role": "assistant", "content": blocks}, user("Try again.")])
    assert [block["type"] for block in blocks] == ["thinking", "text"]
    assert [block["type"] for block in upstream.requests[1].json["messages"][1]["content"]] == ["text"]

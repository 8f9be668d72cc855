"""After a resume, the request that the proxy refused goes through. And what an end user reads."""

import pytest

from tests.guard.stops.on_call import obstacles, resume, stop
from tests.proxy.agents import FORMATS, REFUSED, Agent, ask, looping, orders, paging, user
from tests.support.backends import wait_until
from tests.support.upstream import Say

every_way = pytest.mark.parametrize(
    ("format", "chained"), [*((format, False) for format in FORMATS), ("responses", True), ("messages", True)]
)
ACTION = "Thought: look.\nAction: search\nAction Input: refund policy"
OBSERVATION = "Observation: Returns are taken for 30 days."


def retry(agent):
    return getattr(agent, f"_{agent.format}")()


def passes_only_once_resumed(app, agent, upstream, **body):
    asked = len(upstream.requests)
    with pytest.raises(REFUSED):
        retry(agent)
    assert obstacles(resume(app, **body)) == []
    retry(agent)
    assert len(upstream.requests) == asked + 1


@every_way
def test_a_tool_loop(proxied, upstream, format, chained):
    app, upstream.script = proxied(), looping
    agent = Agent(app, format, chained=chained)
    with pytest.raises(REFUSED):
        agent.run()
    passes_only_once_resumed(app, agent, upstream)


@every_way
def test_a_text_loop(proxied, upstream, format, chained):
    app, upstream.script = proxied(), lambda request: Say(ACTION)
    agent = Agent(app, format, chained=chained)
    with pytest.raises(REFUSED):
        [agent.say(OBSERVATION) for _ in range(12)]
    passes_only_once_resumed(app, agent, upstream)
    with pytest.raises(REFUSED):
        [agent.say(OBSERVATION) for _ in range(12)]


@every_way
def test_a_run_that_is_out_of_calls(proxied, upstream, format, chained):
    app, upstream.script = proxied(budget={"max_calls": 3}), paging(30)
    agent = Agent(app, format, chained=chained)
    with pytest.raises(REFUSED, match="may make 3"):
        agent.run(tool=orders)
    passes_only_once_resumed(app, agent, upstream)


@every_way
def test_a_context_that_is_too_large(proxied, upstream, format, chained):
    app = proxied(context={"max_tokens": 1000})
    agent = Agent(app, format, chained=chained)
    with pytest.raises(REFUSED, match="context"):
        agent.run("kettle " * 3000)
    passes_only_once_resumed(app, agent, upstream)


@every_way
def test_a_spent_budget(proxied, upstream, format, chained):
    app, upstream.script = proxied(), paging(30)
    agent = Agent(app, format, chained=chained)

    def costly(name, args):
        app.guard(usage={"cost_usd": 10})
        return orders(name, args)

    with pytest.raises(REFUSED, match="budget"):
        agent.run(tool=costly)
    assert obstacles(resume(app)) == ["max_usd"]
    passes_only_once_resumed(app, agent, upstream, add_usd=5)


@every_way
def test_a_stop_in_mid_run_counts_each_call_once(proxied, upstream, format, chained):
    app, upstream.script = proxied(), paging(30)
    agent = Agent(app, format, chained=chained)

    def stopping(name, args):
        if args["page"] == 2:
            stop(app)
        return orders(name, args)

    with pytest.raises(REFUSED, match="operator"):
        agent.run(tool=stopping)
    passes_only_once_resumed(app, agent, upstream)
    assert [run["calls"] for run in app.session()["runs"]] == [2]


def test_a_reply_tells_the_end_user_no_amounts(proxied):
    app = proxied(proxy_on_trip="reply", budget={"max_usd": 0})
    expected = "RunGuard stopped this run. I have reached a usage limit and cannot go on right now."
    assert Agent(app, "chat").run() == expected


def test_a_loop_stays_stopped_under_the_apps_own_message(proxied, upstream):
    app = proxied(proxy_on_trip="reply", stop_message="Please write to us.")
    upstream.script = lambda request: Say(ACTION)
    agent = Agent(app, "chat")
    said = [agent.say(OBSERVATION)[0] for _ in range(10)]
    assert said == [ACTION] * len(upstream.requests) + ["Please write to us."] * (10 - len(upstream.requests))
    assert len(upstream.requests) < 7


def test_a_trip_names_its_model_and_flow(proxied, upstream):
    app = proxied(context={"max_tokens": 1000})
    ask(app, "chat", headers={"X-RunGuard-Flow": "support"})
    assert "X-RunGuard-Flow" not in upstream.requests[0].headers
    ask(app, "chat", [user("kettle " * 3000)], headers={"X-RunGuard-Flow": "support"})
    [event] = wait_until(app.events)
    assert (event["model"], event["flow"]) == ("gpt-4o", "support")

"""A provider's own rate limit, and a tool's that shows in the conversation."""

import pytest
from aiohttp import web

from tests.proxy.agents import FORMATS, REFUSED, Agent, looping
from tests.support.upstream import Say


@pytest.mark.parametrize("format", FORMATS)
def test_the_sdk_waits_as_the_provider_says_and_its_retries_are_no_loop(app, upstream, format):
    limited = [web.Response(status=429, headers={"retry-after-ms": "1"}) for _ in range(8)]
    answers = iter([looping(None), *limited, Say("Within 30 days.")])
    upstream.script = lambda request: next(answers)
    agent = Agent(app, format)
    agent.client = agent.client.with_options(max_retries=8)
    assert agent.run() == "Within 30 days."
    assert agent.statuses == [200, *[429] * 8, 200]


@pytest.mark.parametrize(("wait", "calls"), [(31, range(9, 14)), (0, range(5))])
def test_a_tools_rate_limit_may_be_waited_out_but_not_for_ever(app, server, upstream, wait, calls):
    made = []

    def tool(name, args):
        made.append(name)
        server.clock.advance(wait)
        return "429 Too Many Requests. Retry after 30 seconds."

    upstream.script = looping
    with pytest.raises(REFUSED):
        Agent(app, "chat").run(tool=tool)
    assert len(made) in calls

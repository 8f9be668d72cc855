"""The proxy and the hooks during an outage. The gateway's case is with its other tests."""

from decimal import Decimal

import pytest

from tests.hooks.test_claude_code import Claude, is_denied
from tests.outage.conftest import CAPS, frozen, usage_by_customer
from tests.proxy.agents import REFUSED, Agent, ask, looping
from tests.proxy.test_background_responses import DONE, PRICE, QUEUED
from tests.proxy.test_money import FLAT, ledger, purse
from tests.proxy.test_other_routes import answering, sdk
from tests.support.backends import wait_until


@pytest.mark.parametrize("session", ["s", None])
@pytest.mark.parametrize("stream", [False, True])
def test_model_requests_are_charged_once(servers, redis, upstream, session, stream):
    app = servers[0].new_app(openai_upstream=upstream.url, budget=CAPS | FLAT)
    ask(app, "chat", session=session, stream=stream).raise_for_status()
    each = wait_until(lambda: usage_by_customer(app).get(None))
    with frozen(redis, *servers):
        for _ in range(3):
            assert ask(app, "chat", session=session, stream=stream).headers["X-RunGuard-Degraded"] == "true"

    wait_until(lambda: usage_by_customer(app) == {None: 4 * each}, 20)
    assert (ledger(servers[0], app).day_usd, ledger(servers[0], app).held_usd) == (4 * each, 0)
    assert session is None or purse(app) == (4 * each, 0)


@pytest.mark.parametrize("session", ["s", None])
def test_a_loop_through_the_proxy_is_stopped(servers, redis, upstream, session):
    app, upstream.script = servers[0].new_app(openai_upstream=upstream.url), looping
    with frozen(redis, *servers), pytest.raises(REFUSED):
        Agent(app, "chat", session=session).run()
    assert [event["reason"] for event in app.events()] == ["spiral"]


@pytest.mark.parametrize(("created", "retrieved"), [(0, 1), (1, 1), (1, 2)])
def test_a_background_response_is_charged_once(servers, redis, upstream, created, retrieved):
    """The phases: before the outage, during it, and after it."""
    app = servers[0].new_app(openai_upstream=upstream.url, budget=CAPS)

    def act(phase):
        if phase == created:
            upstream.script = answering(QUEUED)
            sdk(app).responses.create(model="gpt-5", input="Research this", background=True)
        if phase >= retrieved:
            upstream.script = answering(DONE)
            sdk(app).responses.retrieve("resp_Ab1")

    act(0)
    with frozen(redis, *servers):
        act(1)
    if retrieved == 1:
        assert purse(app) == (PRICE, 0)
    act(2)
    assert (purse(app), ledger(servers[0], app).day_usd) == ((PRICE, Decimal(0)), PRICE)


def test_claude_code_stays_guarded(servers, redis):
    claude = Claude(app := servers[0].new_app())
    with frozen(redis, *servers):
        assert claude.post("UserPromptSubmit", prompt="Hello") == {}
        assert is_denied(claude.loop(8)[-1])
    assert app.events()

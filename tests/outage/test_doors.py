"""The proxy and the hooks during an outage. The gateway's case is with its other tests."""

from decimal import Decimal

import pytest

from tests.outage.support import CAPS, becomes
from tests.proxy.agents import REFUSED, Agent, ask, looping
from tests.proxy.test_background_responses import DONE, PRICE, QUEUED
from tests.proxy.test_money import FLAT, purse
from tests.proxy.test_other_routes import answering, sdk
from tests.support.backends import wait_until
from tests.support.customers import spend_by_customer
from tests.support.state import spent_today
from tests.web.hooks.test_claude_code import Claude, is_denied


@pytest.mark.parametrize("session", ["s", None])
@pytest.mark.parametrize("stream", [False, True])
def test_model_requests_are_charged_once(site, upstream, session, stream):
    app = site.servers[0].new_app(openai_upstream=upstream.url, budget=CAPS | FLAT)
    ask(app, "chat", session=session, stream=stream).raise_for_status()
    each = wait_until(lambda: spend_by_customer(app).get(None))
    with site.without(site.redis):
        for _ in range(3):
            assert ask(app, "chat", session=session, stream=stream).headers["X-RunGuard-Degraded"] == "true"

    becomes(lambda: spend_by_customer(app), {None: 4 * each})
    today = spent_today(site.servers[0], app)
    assert (today.usd, today.held_usd) == (4 * each, 0)
    assert session is None or purse(app) == (4 * each, 0)


@pytest.mark.parametrize("session", ["s", None])
def test_a_loop_through_the_proxy_is_stopped(site, upstream, session):
    app, upstream.script = site.servers[0].new_app(openai_upstream=upstream.url), looping
    with site.without(site.redis), pytest.raises(REFUSED):
        Agent(app, "chat", session=session).run()
    assert [event["reason"] for event in app.events()] == ["spiral"]


@pytest.mark.parametrize(("created", "retrieved"), [(0, 1), (1, 1), (1, 2)])
def test_a_background_response_is_charged_once(site, upstream, created, retrieved):
    """The phases: before the outage, during it, and after it."""
    app = site.servers[0].new_app(openai_upstream=upstream.url, budget=CAPS)

    def act(phase):
        if phase == created:
            upstream.script = answering(QUEUED)
            sdk(app).responses.create(model="gpt-5", input="Research this", background=True)
        if phase >= retrieved:
            upstream.script = answering(DONE)
            sdk(app).responses.retrieve("resp_Ab1")

    act(0)
    with site.without(site.redis):
        act(1)
    if retrieved == 1:
        assert purse(app) == (PRICE, 0)
    act(2)
    assert (purse(app), spent_today(site.servers[0], app).usd) == ((PRICE, Decimal(0)), PRICE)


def test_claude_code_stays_guarded(site):
    claude = Claude(app := site.servers[0].new_app())
    with site.without(site.redis):
        assert claude.post("UserPromptSubmit", prompt="Hello") == {}
        assert is_denied(claude.loop(8)[-1])
    assert app.events()

"""The real SDKs, with only their base URL changed."""

import anthropic
import openai
import pytest

from tests.proxy.agents import FORMATS, REFUSED, Agent, looping, orders, paging
from tests.support.backends import wait_until

every_way = pytest.mark.parametrize(
    ("format", "stream"), [(format, stream) for format in FORMATS for stream in (False, True)]
)
LONG_PROMPT = "Follow the shop's rules on refunds, shipping and returns in every answer you give. " * 250


@every_way
@pytest.mark.parametrize("session", ["s", None])
def test_a_looping_agent_is_stopped_with_one_refused_request(app, upstream, format, stream, session):
    upstream.script = looping
    agent = Agent(app, format, stream, session)

    with pytest.raises(REFUSED, match=r"RunGuard stopped this run.*same result 3 times") as refusal:
        agent.run()

    assert agent.statuses == [200, 200, 200, 200, 429]
    assert len(upstream.requests) == 4
    headers = refusal.value.response.headers
    assert headers["X-Shield-Circuit-Breaker"] == "TRIPPED"
    assert headers["x-should-retry"] == "false"
    assert "Retry-After" not in headers
    assert refusal.value.response.json()["error"]["code"] == "insufficient_quota"
    wait_until(app.events)
    assert [(event["id"], event["reason"]) for event in app.events()] == [
        (headers["X-RunGuard-Event-ID"], "spiral")
    ]


@every_way
@pytest.mark.parametrize("session", ["s", None])
def test_an_agent_that_pages_under_a_long_prompt_finishes(app, upstream, format, stream, session):
    assert len(LONG_PROMPT) > 20_000
    upstream.script = paging(12)
    agent = Agent(app, format, stream, session, LONG_PROMPT)

    assert agent.run("List my orders.", orders) == "Done."
    assert agent.statuses == [200] * 13
    if session:
        assert app.session()["runs"][0]["calls"] == 12


@every_way
def test_a_trip_can_be_a_400(proxied, upstream, format, stream):
    upstream.script = looping
    agent = Agent(proxied(proxy_on_trip="bad_request"), format, stream)

    with pytest.raises(
        (openai.BadRequestError, anthropic.BadRequestError), match="RunGuard stopped"
    ) as refusal:
        agent.run()

    assert agent.statuses == [200, 200, 200, 200, 400]
    assert refusal.value.response.headers["x-runguard-reason"] == "spiral"


def test_a_route_with_no_conversation_is_refused_with_400_too(proxied, upstream):
    app = proxied(proxy_on_trip="bad_request", budget={"app_daily_usd": 0})
    answer = app.http.post(
        "/v1/embeddings", json={"model": "text-embedding-3-small", "input": "refund policy"}
    )
    assert (answer.status_code, answer.json()["reason"], upstream.requests) == (400, "budget", [])


@every_way
def test_a_trip_can_end_the_run_with_an_ordinary_reply(proxied, upstream, format, stream):
    upstream.script = looping
    agent = Agent(proxied(proxy_on_trip="reply"), format, stream)

    assert agent.run().startswith("RunGuard stopped this run.")
    assert agent.statuses == [200] * 5
    assert len(upstream.requests) == 4

    upstream.script = paging(2)
    assert agent.run("Then list my orders.", orders) == "Done."
    assert b"msg_runguard" not in upstream.requests[-1].body


@pytest.mark.parametrize("stream", [False, True])
def test_calls_are_taken_from_responses_when_the_provider_keeps_the_history(app, upstream, stream):
    upstream.script = paging(8)
    agent = Agent(app, "responses", stream, chained=True)
    assert agent.run("List my orders.", orders) == "Done."

    upstream.script = looping
    with pytest.raises(REFUSED):
        agent.run()

    assert agent.statuses == [200] * 9 + [200, 200, 200, 200, 429]
    assert [run["calls"] for run in app.session()["runs"]] == [3, 8]


def test_a_chain_goes_on_from_runguards_own_reply(proxied, upstream):
    upstream.script = looping
    agent = Agent(proxied(proxy_on_trip="reply"), "responses", chained=True)
    assert agent.run().startswith("RunGuard stopped this run.")

    upstream.script = paging(0)
    assert agent.run("Never mind.") == "Done."

    resumed = upstream.requests[-1].json
    assert len(resumed["previous_response_id"]) == len("resp_") + 32
    assert [item.get("type") or item["role"] for item in resumed["input"]] == ["function_call_output", "user"]

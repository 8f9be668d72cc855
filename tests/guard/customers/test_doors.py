"""The customer's id through the proxy, the hooks and the Python clients."""

import asyncio
import threading
from decimal import Decimal

import openai
import pytest
from agents import Agent as OpenAIAgent
from agents import Runner
from langchain.agents import create_agent

from runguard.client import RunGuard, Tripped
from runguard.client.langchain import RunGuardMiddleware
from runguard.client.openai_agents import RunGuardHooks
from tests.client import test_langchain, test_openai_agents
from tests.proxy.agents import FORMATS, REFUSED, Agent, body, user
from tests.proxy.test_background_responses import DONE, PRICE, QUEUED
from tests.proxy.test_caps import priced_app
from tests.proxy.test_other_routes import EMBEDDED, PICTURE, answering, embed, sdk
from tests.support.backends import wait_until
from tests.support.customers import set_caps, spend_by_customer
from tests.support.upstream import ROUTES, Say, gemini_route
from tests.web.hooks import test_claude_code, test_litellm

ACME = {"X-Customer-ID": "acme"}
ANSWER_USD = Decimal("0.02")  # the mock's 20 tokens, in a `priced_app`
with_or_without_a_session = pytest.mark.parametrize("session", ["s", None])


def for_acme(client):
    return client.with_options(default_headers=ACME)


@with_or_without_a_session
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_the_proxy_charges_and_caps_the_customer_in_the_header(server, upstream, format, stream, session):
    def chat(session):
        agent = Agent(app, format, stream, session)
        agent.client = for_acme(agent.client)
        return agent.run()

    app = priced_app(server, upstream)
    assert chat(session) == "Done."
    assert "x-customer-id" not in upstream.requests[0].headers
    assert spend_by_customer(app) == {"acme": ANSWER_USD}
    set_caps(app, "acme", daily_usd=str(ANSWER_USD))
    with pytest.raises(REFUSED, match="customer"):
        chat(session and "a new chat")
    assert Agent(app, format, stream, session and "of another").run() == "Done."


def test_gemini_takes_the_header_too(proxied):
    app = proxied()
    asked = {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}
    app.http.post(gemini_route(), json=asked, headers={"X-Customer-ID": "zoë".encode()}).raise_for_status()
    assert list(spend_by_customer(app)) == ["zoë"]


@pytest.mark.parametrize(
    ("fields", "customer_id"),
    [
        ({"user": "a"}, "a"),
        ({"user": "a", "safety_identifier": "b"}, "b"),
        ({"user": "a", "safety_identifier": "b", "extra_headers": ACME}, "acme"),
        ({"user": 7, "safety_identifier": "{{user.id}}"}, "7"),
        ({"user": {"id": 1}, "safety_identifier": " "}, None),
    ],
)
def test_openais_own_fields_stand_in_for_the_header(server, upstream, fields, customer_id):
    app = priced_app(server, upstream)
    sdk(app).chat.completions.create(model="gpt-4o", messages=[user()], **fields)
    assert spend_by_customer(app) == {customer_id: ANSWER_USD}
    assert upstream.requests[0].json["user"] == fields["user"]


def test_long_user_fields_stay_apart(server, upstream):
    app = priced_app(server, upstream)
    for end in "aab":
        sdk(app, None).responses.create(model="gpt-4o", input="Hello", user="x" * 300 + end)
    spend = spend_by_customer(app)
    assert (sorted(spend.values()), set(map(len, spend))) == ([ANSWER_USD, 2 * ANSWER_USD], {256})


def test_a_template_in_the_header_is_refused(proxied, upstream):
    with pytest.raises(openai.BadRequestError, match="X-Customer-ID"):
        sdk(proxied()).responses.create(model="gpt-4o", input="Hi", extra_headers={"X-Customer-ID": "{{id}}"})
    assert not upstream.requests


@with_or_without_a_session
def test_a_streams_instalments_are_the_customers(server, upstream, session):
    app, gate = priced_app(server, upstream), threading.Event()
    upstream.script = lambda request: Say("word" * 3000, output_tokens=2500, gate=gate)
    headers = ACME | {"X-Session-ID": session or ""}
    with app.http.stream("POST", ROUTES["chat"], json=body("chat", stream=True), headers=headers) as answer:
        wait_until(lambda: spend_by_customer(app) == {"acme": 3})
        gate.set()
        answer.read()
    assert spend_by_customer(app) == {"acme": Decimal("2.5")}


@with_or_without_a_session
def test_other_routes_charge_and_cap_the_customer(proxied, upstream, session):
    app, upstream.script = proxied(), answering(EMBEDDED)
    embed(for_acme(sdk(app, session)))
    sdk(app, session and "2").embeddings.create(model="text-embedding-3-large", input="a", user="globex")
    assert spend_by_customer(app) == dict.fromkeys(["acme", "globex"], Decimal("0.0325"))
    set_caps(app, "acme", monthly_usd="0.03")
    with pytest.raises(REFUSED, match="customer"):
        sdk(app, session and "3").images.edit(model="gpt-image-1", image=PICTURE, prompt="Hat", user="acme")


@with_or_without_a_session
def test_a_background_response_is_charged_to_who_started_it(server, proxied, upstream, session):
    app, upstream.script = proxied(), answering(QUEUED)
    for_acme(sdk(app, session)).responses.create(model="gpt-5", input="Research this", background=True)
    server.clock.advance(3 * 3600)  # the session is forgotten
    upstream.script = answering(DONE)
    sdk(app, None).responses.retrieve("resp_Ab1", extra_headers={"X-Customer-ID": "globex"})
    assert spend_by_customer(app) == {"acme": PRICE}


def test_a_background_response_goes_to_the_sessions_customer(server, proxied, upstream):
    app, upstream.script = proxied(budget={"customer_monthly_usd": 100}), answering(QUEUED)
    app.guard(customer_id="acme")
    sdk(app).responses.create(model="gpt-5", input="Research this", background=True)
    server.clock.advance(3 * 3600)
    upstream.script = answering(DONE)
    sdk(app).responses.retrieve("resp_Ab1")
    assert spend_by_customer(app) == {"acme": PRICE}


@with_or_without_a_session
@pytest.mark.parametrize("route", ["/v1/embeddings", ROUTES["chat"]])
def test_a_refused_request_passes_once_the_cap_is_raised(proxied, route, session):
    app = proxied()
    for usd, status in [(0, 429), (5, 200)]:
        set_caps(app, "acme", daily_usd=usd)
        headers = ACME | {"X-Session-ID": session or ""}
        assert app.http.post(route, json=body("chat"), headers=headers).status_code == status


def test_a_free_upstream_serves_a_customer_whose_own_cap_is_spent(proxied, upstream):
    app = proxied(upstreams={"local": {"url": upstream.url, "free": True}})
    set_caps(app, "acme", daily_usd=0)
    for route, asked in [(ROUTES["chat"], body("chat")), ("/v1/embeddings", {"model": "m", "input": "a"})]:
        assert app.http.post(f"/to/local{route}", json=asked, headers=ACME).status_code == 200
        assert app.http.post(route, json=asked, headers=ACME).status_code == 429


def test_claude_code_is_refused_once_its_customers_cap_is_spent(app):
    def begin(session_id, customer_id):
        app.http.headers["X-Customer-ID"] = customer_id
        return test_claude_code.Claude(app, session_id=session_id).begin("Read", {"file_path": "/a"})[1]

    set_caps(app, "acme", daily_usd=1)
    app.guard(customer_id="acme", usage={"cost_usd": 1})
    assert begin("1", "acme")["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert begin("2", "globex") == begin("3", "") == {}


@pytest.mark.parametrize(
    ("header", "end_user", "action"),
    [
        ("acme", "globex", "BLOCKED"),
        ("globex", "acme", "NONE"),
        ("[present]", "acme", "BLOCKED"),
        ("", "{{user}}", "NONE"),
        ("{{user}}", None, "BLOCKED"),
    ],
)
def test_litellm_names_the_customer_by_header_or_end_user(app, header, end_user, action):
    set_caps(app, "acme", daily_usd=0)
    told = {
        "request_headers": {"X-Customer-ID": header},
        "request_data": {"user_api_key_end_user_id": end_user},
    }
    assert test_litellm.post(app, [user()], **told).json()["action"] == action


@pytest.fixture
def guard(app):
    return RunGuard(app.url, app.key, deadline=60, fail_open=False)


def test_the_python_client_caps_a_customer_across_runs(app, guard):
    set_caps(app, "42", daily_usd=2)
    spent = guard.run(customer_id=42).report(usage={"cost_usd": 1.5})
    assert spent.budget["customer_remaining_usd"] == "0.5"
    with pytest.raises(Tripped, match="customer"):
        guard.run(customer_id="42").check(reserve_usd=1)


def through_langchain(guard, **settings):
    agent = create_agent(test_langchain.saying("Done."), middleware=[RunGuardMiddleware(guard, **settings)])
    agent.invoke(test_langchain.QUESTION, {"configurable": {"thread_id": f"chat {settings}"}})


def through_openai_agents(guard, **settings):
    agent = OpenAIAgent("Support", model=test_openai_agents.saying("Done."))
    asyncio.run(Runner.run(agent, "Refund?", hooks=RunGuardHooks(guard, **settings)))


@pytest.mark.parametrize("invoke", [through_langchain, through_openai_agents])
def test_an_adapter_takes_its_own_customer_or_the_enclosing_runs(app, guard, invoke):
    invoke(guard, customer_id="acme")
    with guard.run(customer_id="globex"):
        invoke(guard)
    assert spend_by_customer(app) == dict.fromkeys(["acme", "globex"], Decimal("0.0026"))

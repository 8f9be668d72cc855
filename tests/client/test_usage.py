"""An answer costs the same whether the proxy reads it or an adapter reports it."""

import json
from decimal import Decimal
from importlib.util import find_spec

import agents
import anthropic
import openai
import pydantic_ai
import pytest
import smolagents
from google import genai
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.native_tools import AdvisorTool
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider

from runguard.client._usage import provider_hints
from runguard.client.langchain import RunGuardMiddleware
from runguard.client.openai_agents import RunGuardHooks
from runguard.client.pydantic_ai import RunGuardCapability
from runguard.client.smolagents import guard_agent
from tests.support.priced_answers import ANSWERS, SECRET, answers_at, provider_of

CHAT, RESPONSES, MESSAGES = "chat/completions", "responses", "messages"
GROQ = "https://api.groq.com/openai/v1"

pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated")
streamed_or_not = pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])


@pytest.fixture
def provider(name):
    with provider_of(ANSWERS[name]) as provider:
        yield provider


@pytest.fixture
def assert_charged(app, relay, provider):
    def check(session_id="s"):
        (usage,) = relay.sent("usage")
        assert SECRET not in json.dumps(usage)
        assert usage["response_id"] == provider.response_id
        decision = app.guard(session_id, call_count=0).json()
        assert Decimal(decision["budget"]["spent_usd"]) == Decimal(provider.answer.due)

    return check


def sdk_settings(provider, kind=openai.DefaultHttpxClient):
    """The SDK believes that it calls the answer's host. Each request is turned to the mock before it connects."""

    def to_mock(request):
        request.url = request.url.copy_with(scheme="http", host="127.0.0.1", port=provider.server_port)

    async def to_mock_async(request):
        to_mock(request)

    hook = to_mock if kind is openai.DefaultHttpxClient else to_mock_async
    http = kind(event_hooks={"request": [hook]}, trust_env=False)
    return {"api_key": "k", "base_url": GROQ if provider.answer.host else provider.url, "http_client": http}


def async_openai(provider):
    return openai.AsyncOpenAI(**sdk_settings(provider, openai.DefaultAsyncHttpxClient))


@streamed_or_not
@pytest.mark.parametrize("name", [name for name, answer in ANSWERS.items() if not answer.host])
def test_the_proxy(server, provider, streams):
    answer = provider.answer
    app = server.new_app(**{f"{name}_upstream": provider.url for name in ("openai", "anthropic", "gemini")})
    said = [{"role": "user", "content": "Hi"}]
    body = {
        "model": answer.model,
        "stream": streams,
        "input" if answer.route == RESPONSES else "messages": said,
    }
    route = (
        answer.route.replace(":generateContent", ":streamGenerateContent?alt=sse")
        if streams
        else answer.route
    )
    assert app.http.post(f"/v1/{route}", json=body, headers={"X-Session-ID": "s"}).status_code == 200
    assert Decimal(app.guard("s", call_count=0).json()["budget"]["spent_usd"]) == Decimal(answer.due)


@pytest.mark.parametrize("name", ANSWERS)
def test_an_sdks_own_answer_through_the_plain_client(guard, provider, assert_charged):
    model, route, said = provider.answer.model, provider.answer.route, [{"role": "user", "content": "Hi"}]
    if route == CHAT:
        raw = openai.OpenAI(**sdk_settings(provider)).chat.completions.create(model=model, messages=said)
    elif route == RESPONSES:
        raw = openai.OpenAI(**sdk_settings(provider)).responses.create(model=model, input=said)
    elif route == MESSAGES:
        client = anthropic.Anthropic(api_key="k", base_url=provider.url)
        raw = client.beta.messages.create(model=model, messages=said, max_tokens=10)
    else:
        client = genai.Client(api_key="k", http_options={"base_url": provider.url})
        raw = client.models.generate_content(model=model, contents="Hi")
    guard.run("s").report(usage={"raw": raw, "provider": provider.answer.host})
    assert_charged()


@streamed_or_not
@pytest.mark.parametrize(
    "name", answers_at(CHAT, RESPONSES, *[MESSAGES] * bool(find_spec("langchain_anthropic")))
)
def test_langchain(guard, provider, streams, assert_charged):
    answer = provider.answer
    if answer.route == MESSAGES:
        model = init_chat_model(answer.model, api_key="k", base_url=provider.url)
    else:
        settings = sdk_settings(provider) | {"use_responses_api": answer.route == RESPONSES}
        model = init_chat_model(answer.model, model_provider="openai", stream_usage=True, **settings)
    agent = create_agent(model, middleware=[RunGuardMiddleware(guard, session_id="s")])
    list(agent.stream({"messages": "Hi"}, stream_mode="messages" if streams else "values"))
    assert_charged()


@pytest.mark.parametrize("layout", ["v0", "v1"])
@pytest.mark.parametrize("name", ["page opens", "image tool", "container"])
def test_langchains_other_layouts_of_a_message(guard, provider, layout, assert_charged):
    model = init_chat_model("gpt-5", use_responses_api=True, output_version=layout, **sdk_settings(provider))
    create_agent(model, middleware=[RunGuardMiddleware(guard, session_id="s")]).invoke({"messages": "Hi"})
    assert_charged()


@streamed_or_not
@pytest.mark.parametrize("name", answers_at(CHAT, RESPONSES))
async def test_openai_agents(guard, name, provider, streams, assert_charged):
    answer = provider.answer
    kind = agents.OpenAIResponsesModel if answer.route == RESPONSES else agents.OpenAIChatCompletionsModel
    settings = agents.ModelSettings(
        # The SDK does not tell hooks which tier served a call, and drops the raw usage by default.
        extra_args={"service_tier": answer.fields.get("service_tier")},
        preserve_raw_usage=name in ("stated cost", "audio"),
    )
    agent = agents.Agent("a", model=kind(answer.model, async_openai(provider)), model_settings=settings)
    hooks = RunGuardHooks(guard, session_id="s")
    if streams:
        async for _ in agents.Runner.run_streamed(agent, "Hi", hooks=hooks).stream_events():
            pass
    else:
        await agents.Runner.run(agent, "Hi", hooks=hooks)
    assert_charged()


@streamed_or_not
@pytest.mark.parametrize(
    "name", [name for name in ANSWERS if name != "stated cost"]
)  # OpenRouter's own model
async def test_pydantic_ai(guard, name, provider, streams, assert_charged):
    answer, direct = provider.answer, {"api_key": "k", "base_url": provider.url}
    if answer.route in (CHAT, RESPONSES):
        kind = OpenAIChatModel if answer.route == CHAT else OpenAIResponsesModel
        model = kind(answer.model, provider=OpenAIProvider(openai_client=async_openai(provider)))
    elif answer.route == MESSAGES:
        model = AnthropicModel(answer.model, provider=AnthropicProvider(**direct))
    else:
        model = GoogleModel(answer.model, provider=GoogleProvider(**direct))
    advisors = [NativeTool(AdvisorTool(model="claude-opus-4-8"))] if name == "advisor" else []
    settings = {"anthropic_inference_geo": "us"} if name == "region" else {}
    capabilities = [RunGuardCapability(guard, session_id="s"), *advisors]
    agent = pydantic_ai.Agent(model, capabilities=capabilities, model_settings=settings)
    if streams:
        async with agent.run_stream("Hi") as result:
            await result.get_output()
    else:
        await agent.run("Hi")
    assert_charged()


@streamed_or_not
@pytest.mark.parametrize("name", answers_at(CHAT))
def test_smolagents(guard, provider, streams, assert_charged):
    settings = sdk_settings(provider)
    http = {"http_client": settings["http_client"]}
    model = smolagents.OpenAIModel(provider.answer.model, settings["base_url"], "k", client_kwargs=http)
    agent = smolagents.ToolCallingAgent([], model, stream_outputs=streams, verbosity_level=-1)
    steps = guard_agent(agent, guard, session_id="s").run("Hi", stream=True)
    next(step for step in steps if isinstance(step, smolagents.ActionStep))
    assert_charged()


@pytest.mark.parametrize("name", ["audio"])
def test_a_streamed_answer_that_both_the_proxy_and_langchain_see_is_charged_once(
    server, app, guard, provider
):
    app = server.new_app(openai_upstream=provider.url)
    headers = {"X-RunGuard-Key": app.key, "X-Session-ID": "s"}
    model = init_chat_model(
        "gpt-audio", api_key="k", base_url=f"{app.url}/v1", default_headers=headers, stream_usage=True
    )
    middleware = RunGuardMiddleware(
        type(guard)(app.url, app.key, deadline=60, fail_open=False), session_id="s"
    )
    list(create_agent(model, middleware=[middleware]).stream({"messages": "Hi"}, stream_mode="messages"))
    assert app.guard("s", call_count=0).json()["budget"]["spent_usd"] == "0.96"


def test_an_answer_that_cannot_be_read_leaves_the_plain_counts(guard):
    class Broken:
        def model_dump(self, **_):
            raise RuntimeError

    for raw in (Broken(), {"usage": {"cost": float("nan")}}, SECRET):
        decision = guard.run().report(usage={"model": "gpt-4o", "input_tokens": 1000, "raw": raw})
        assert decision.budget["spent_usd"] == "0.0025"


def test_a_providers_address_is_sent_without_credentials():
    assert provider_hints("https://me:pw@api.groq.com/v1?key=k", "x") == ["https://api.groq.com/v1", "x"]

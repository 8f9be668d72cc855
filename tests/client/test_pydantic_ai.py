"""Real Pydantic AI runs, on a scripted provider on loopback."""

import asyncio
import uuid
from decimal import Decimal

import pytest
from aiohttp import web
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, FunctionToolset, ModelRetry, Tool
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.exceptions import FallbackExceptionGroup, ModelHTTPError, UsageLimitExceeded
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.usage import UsageLimits

from runguard.client import ConfigurationError, RunGuard, Tripped
from runguard.client.pydantic_ai import RunGuardCapability
from tests.support.servers import DEAD_URL
from tests.support.upstream import Say, Upstream

REFUND = [("search", {"query": "refund policy"})]
PAGES = [[("search", {"query": f"page {number}"})] for number in range(40)]
WAYS = ["run", "run_stream", "run_stream_events"]


class Policy(BaseModel):
    days: int


def chat_model(url, name="gpt-4o", **headers):
    client = AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, default_headers=headers)
    return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=client))


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def saying(upstream):
    """Each step is an answer or a list of tool calls, and the last is repeated."""

    def saying(*steps, **options):
        def script(request):
            if request.json["model"] == "down":
                return web.json_response({"error": {"message": "Down."}}, status=503)
            taken = sum(message["role"] == "assistant" for message in request.json["messages"])
            step = steps[min(taken, len(steps) - 1)]
            said = {"text": step} if isinstance(step, str) else {"text": "", "calls": step}
            return Say(**said, input_tokens=1000, output_tokens=10, **options)

        upstream.script = script
        return chat_model(upstream.url)

    return saying


@pytest.fixture
def ran():
    return []


@pytest.fixture
def search(ran):
    def search(query: str) -> str:
        ran.append(query)
        return "No results." if "refund" in query else f"An article on {query}: {uuid.uuid4()}"

    return search


@pytest.fixture
def build(guard, search):
    def build(model, *capabilities, **options):
        options = {"toolsets": [FunctionToolset([search])], "retries": 0} | options
        return Agent(model, capabilities=[*capabilities, RunGuardCapability(guard)], **options)

    return build


async def run(agent, way="run", **options):
    options = {"conversation_id": "chat"} | options
    if way == "run":
        return (await agent.run("Refund?", **options)).output
    async with getattr(agent, way)("Refund?", **options) as stream:
        if way == "run_stream":
            return await stream.get_output()
        return [event async for event in stream][-1].result.output


async def stopped(*arguments, **options):
    with pytest.raises(Tripped) as raised:
        await run(*arguments, **options)
    return raised.value.decision


def spent(app, session_id="chat"):
    return Decimal(app.guard(session_id, call_count=0).json()["budget"]["spent_usd"])


async def test_the_docs_example_stops_a_loop(snippets, saying, search, ran, app):
    with pytest.raises(Tripped):
        await asyncio.to_thread(
            exec, snippets("pydantic-ai.md")[0], {"model": saying(REFUND), "search": search}
        )
    assert len(ran) == 3 and spent(app, "chat-42") == 6 * Decimal("0.0026")


@pytest.mark.parametrize("way", WAYS)
async def test_a_loop_is_stopped_and_no_fallback_catches_that(build, saying, upstream, ran, way):
    backup = chat_model(upstream.url, "backup")
    model = FallbackModel(saying(REFUND, call_id="same"), backup, fallback_on=Exception)
    decision = await stopped(build(model, ModelFallback(backup, fallback_on=Exception)), way)
    assert (decision.reason, decision.halt, len(ran)) == ("spiral", True, 3)
    assert [request.json["model"] for request in upstream.requests] == ["gpt-4o"] * 6
    assert "Do not retry" in upstream.requests[4].json["messages"][-1]["content"]


@pytest.mark.parametrize("way", WAYS)
async def test_forty_healthy_steps_pass_and_are_reported(build, saying, relay, app, way):
    assert (
        await run(build(saying(*PAGES, "30 days.")), way, usage_limits=UsageLimits(request_limit=99))
        == "30 days."
    )
    assert len(relay.results()) == 40 and spent(app) == 41 * Decimal("0.0026")


async def test_parallel_calls_are_one_attempt(build, saying, relay, ran):
    calls = [("search", {"query": f"refund policy {word}"}) for word in ("EU", "US", "UK", "CH")]
    await stopped(build(saying(calls)))
    assert {len(batch) for batch in relay.sent("tool_calls")} == {4}
    assert len(relay.results()) == len(ran) in (8, 12)


@pytest.mark.parametrize("call", [("no_such_tool", {}), ("search", {"words": 1}), ("final_result", {"a": 1})])
async def test_calls_that_reach_no_tool_are_errors_and_are_stopped(build, saying, upstream, relay, call):
    await stopped(build(saying([call]), output_type=Policy, retries=30))
    assert len(upstream.requests) <= 6 and len(relay.results()) >= 2
    assert all(result["error"] for result in relay.results())


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("beside", [[], REFUND])
async def test_a_spent_budget_delivers_the_paid_output_and_pays_for_no_other(
    build, saying, upstream, app, way, beside
):
    app.set_policy(budget={"max_usd": "0.001"})
    agent = build(saying([*beside, ("final_result", {"days": 30})]), output_type=Policy)
    assert await run(agent, way) == Policy(days=30)
    assert (await stopped(agent, way)).reason == "budget" and len(upstream.requests) == 1


async def test_a_tools_http_error_is_reported(build, saying, http_error):
    def search(query: str) -> str:
        raise ModelRetry("Try again.") from http_error(503)

    agent = build(saying(REFUND), toolsets=[], tools=[search], retries=30)
    assert (await stopped(agent)).reason == "http_failure"


def falling_back(build, kind, first, second, **options):
    if kind is FallbackModel:
        return build(FallbackModel(first, second, **options))
    return build(first, ModelFallback(second, **options))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", [FallbackModel, ModelFallback])
async def test_usage_is_that_of_the_model_that_answered(build, saying, upstream, relay, kind, way):
    model = saying("Done.", cached_tokens=600, model="gpt-4o-mini")
    await run(falling_back(build, kind, chat_model(upstream.url, "down"), model), way)
    assert [(u["model"], u["input_tokens"], u["cached_input_tokens"]) for u in relay.sent("usage")] == [
        ("gpt-4o-mini", 1000, 600)
    ]


@pytest.mark.parametrize("rejected", [{"first"}, {"first", "gpt-4o"}])
@pytest.mark.parametrize("kind", [FallbackModel, ModelFallback])
async def test_rejected_responses_are_charged_once(build, saying, upstream, relay, kind, rejected):
    def is_rejected(response: ModelResponse) -> bool:
        return response.model_name in rejected

    first = chat_model(upstream.url, "first")
    agent = falling_back(build, kind, first, saying("Done."), fallback_on=is_rejected)
    (outcome,) = await asyncio.gather(run(agent), return_exceptions=True)
    assert isinstance(outcome, str if len(rejected) == 1 else FallbackExceptionGroup)
    assert [usage["model"] for usage in relay.sent("usage")] == ["first", "gpt-4o"]


@pytest.mark.parametrize("is_abandoned", [False, True])
async def test_a_streams_cache_writes_count_even_if_it_is_abandoned(build, upstream, relay, is_abandoned):
    lifetimes = {"ephemeral_1h_input_tokens": 30, "ephemeral_5m_input_tokens": 20}
    upstream.script = lambda _: Say(usage={"cache_creation_input_tokens": 50, "cache_creation": lifetimes})
    provider = AnthropicProvider(base_url=upstream.url, api_key="none")
    agent = build(AnthropicModel("claude-sonnet-4-6", provider=provider))

    async def read():
        async with agent.run_stream("Refund?") as stream:
            if is_abandoned:
                raise LookupError
            return await stream.get_output()

    (outcome,) = await asyncio.gather(read(), return_exceptions=True)
    assert isinstance(outcome, LookupError if is_abandoned else str)
    (usage,) = relay.sent("usage")
    assert (usage["input_tokens"], usage["cache_write_tokens"], usage["cache_write_1h_tokens"]) == (
        150,
        50,
        30,
    )


async def test_conversations_on_one_agent_stay_apart(build, saying, relay, app, ran):
    agent = build(saying(REFUND, REFUND, "Sorry.", call_id="same"))
    await asyncio.gather(*(run(agent, conversation_id=f"chat-{n}") for n in range(5)))
    assert len(ran) == len(relay.results()) == 10 and len(set(relay.sent("run_id"))) == 5
    assert {spent(app, f"chat-{n}") for n in range(5)} == {Decimal("0.0078")}


async def test_a_runs_capability_replaces_the_agents(build, saying, guard, relay):
    await run(build(saying("Done.")), capabilities=[RunGuardCapability(guard, customer_id="acme")])
    assert len(relay.sent("usage")) == 1 and relay.sent("customer_id") == ["acme"] * 2


async def test_an_agent_in_a_tool_joins_the_session(build, saying, guard, relay):
    model = saying([("research", {})], "Done.")
    helper = build(model, retries=1)

    async def research() -> str:
        return (await helper.run("Look.")).output

    await run(Agent(model, tools=[research], capabilities=[RunGuardCapability(guard, workers="research")]))
    assert relay.sent("worker") == ["research"] and len(set(relay.sent("run_id"))) == 2
    assert set(relay.sent("session_id")) == {"chat"}


async def test_an_approved_call_is_checked_and_runs(build, saying, search, relay, ran):
    tools = [Tool(search, requires_approval=True)]
    agent = build(saying(REFUND, "Done."), toolsets=[], tools=tools, output_type=[str, DeferredToolRequests])
    paused = await agent.run("Refund?")
    approved = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: True})
    result = await agent.run(message_history=paused.all_messages(), deferred_tool_results=approved)
    assert result.output == "Done." and len(ran) == len(relay.results()) == 1
    assert len(set(relay.sent("session_id"))) == 1


async def test_an_outage_is_logged_and_a_wrong_key_is_raised(saying, search, app, caplog):
    def agent(guard):
        return Agent(saying(REFUND, "Done."), tools=[search], capabilities=[RunGuardCapability(guard)])

    assert await run(agent(RunGuard(DEAD_URL, "key"))) == "Done." and caplog.text.count("UNGUARDED") == 1
    with pytest.raises(ConfigurationError, match="401"):
        await run(agent(RunGuard(app.url, "wrong", deadline=60)))


@pytest.fixture
def behind_proxy(server, saying, upstream):
    def models(on_trip, name="gpt-4o"):
        saying(REFUND)
        app = server.new_app(openai_upstream=upstream.url, proxy_on_trip=on_trip)
        proxied = chat_model(app.url, name, **{"X-RunGuard-Key": app.key, "X-Session-ID": "chat"})
        return {"proxied_model": proxied, "backup_model": chat_model(upstream.url, "backup")}

    return models


def backup_calls(upstream):
    return sum(request.json["model"] == "backup" for request in upstream.requests)


@pytest.mark.parametrize("on_trip", ["error", "bad_request", "reply"])
@pytest.mark.parametrize("kind", [FallbackModel, ModelFallback])
async def test_by_default_only_a_reply_keeps_a_loop_off_the_backup(
    behind_proxy, upstream, search, kind, on_trip
):
    def build(model, *capabilities):
        return Agent(model, tools=[search], capabilities=capabilities)

    agent = falling_back(build, kind, *behind_proxy(on_trip).values())
    limits = UsageLimits(request_limit=8)
    (outcome,) = await asyncio.gather(run(agent, usage_limits=limits), return_exceptions=True)
    if on_trip == "reply":
        assert "RunGuard" in outcome and not backup_calls(upstream)
    else:
        assert isinstance(outcome, UsageLimitExceeded) and backup_calls(upstream) >= 4


@pytest.mark.parametrize("way", ["run", "run_stream"])
@pytest.mark.parametrize("on_trip", ["error", "bad_request"])
async def test_the_docs_fallback_stops_at_a_refusal(snippets, behind_proxy, upstream, search, on_trip, way):
    exec(snippets("pydantic-ai.md")[1], names := behind_proxy(on_trip))
    with pytest.raises(ModelHTTPError, match="RunGuard"):
        await run(Agent(names["model"], tools=[search]), way)
    assert not backup_calls(upstream)


async def test_the_docs_fallback_still_covers_an_outage(snippets, behind_proxy, saying, upstream):
    exec(snippets("pydantic-ai.md")[1], names := behind_proxy("error", "down"))
    saying("Done.")
    assert await run(Agent(names["model"])) == "Done." and backup_calls(upstream) == 1

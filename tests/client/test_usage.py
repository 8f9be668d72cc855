"""What the adapters and the Flowise node report of a model call, priced as the server prices it."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from agents import ModelResponse, ModelSettings, Usage
from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from openai.types.responses import ResponseFunctionWebSearch
from openai.types.responses.response_usage import InputTokensDetails

from runguard.checks.budget import BudgetSettings
from runguard.client import langchain, openai_agents
from runguard.web.doors.guard.request import GuardRequest

SONNET, OPUS = "claude-sonnet-4-5", "claude-opus-4-8"
NODE = Path(__file__).parents[2] / "deploy/flowise/node/messages.js"


def cost(usage):
    request = GuardRequest.model_validate({"session_id": "s", "usage": usage})
    assert not list(request.unknown_fields())
    return float(BudgetSettings().price(request.to_step().usage, 1_798_000_000).cost_usd)


@pytest.mark.parametrize(
    ("model", "fields", "due"),
    [
        ("gpt-5", {"service_tier": "Priority"}, 0.27),
        ("gpt-5", {"service_tier": "batch"}, 0.0675),
        ("gpt-5", {"web_searches": 10}, 0.235),
        (OPUS, {"speed": "fast"}, 1.05),
        (SONNET, {"cache_write_1h_tokens": 100_000}, 0.615),
        (SONNET, {"cache_write_tokens": 100_000, "cache_write_1h_tokens": 50_000}, 0.5025),
    ],
)
def test_the_guard_api_takes_what_changes_a_price(model, fields, due):
    assert cost({"model": model, "input_tokens": 100_000, "output_tokens": 1000, **fields}) == due


def langchain_cost(reply, **settings):
    model = ChatOpenAI(api_key="unused", base_url="http://127.0.0.1:1", **settings)
    return cost(langchain._usage(reply, ModelRequest(model=model, messages=[])))


@pytest.mark.parametrize(
    ("stated", "more", "due"),
    [
        ("flex", {}, 0.016875),
        ("priority", {}, 0.0675),
        ("default", {}, 0.03375),
        (None, {}, 0.0675),
        (None, {"cost": 4.5}, 4.5),
    ],
)
def test_langchain_with_openai(stated, more, due):
    usage = {
        "prompt_tokens": 100_000,
        "completion_tokens": 1000,
        "prompt_tokens_details": {"cached_tokens": 90_000},
    }
    choice = {"message": {"role": "assistant", "content": "Hi"}}
    body = {"model": "gpt-5", "service_tier": stated, "choices": [choice], "usage": usage | more}
    result = ChatOpenAI(api_key="unused", base_url="http://127.0.0.1:1")._create_chat_result(body)
    reply = result.generations[0].message
    reply.response_metadata = result.llm_output
    assert langchain_cost(reply, service_tier="priority") == due


@pytest.mark.parametrize(
    ("details", "raw", "due"),
    [
        ({"cache_creation": 0, "ephemeral_1h_input_tokens": 100_000}, {}, 1.0025),
        ({"cache_creation": 0, "ephemeral_5m_input_tokens": 100_000}, {}, 0.6275),
        ({}, {"speed": "fast"}, 1.005),
        ({}, {"server_tool_use": {"web_search_requests": 3}}, 0.5325),
        ({}, {"iterations": [{"type": "compaction", "input_tokens": 50_000, "output_tokens": 1000}]}, 0.7775),
    ],
)
def test_langchain_with_anthropic(details, raw, due):
    tokens = {
        "input_tokens": 100_000,
        "output_tokens": 100,
        "total_tokens": 100_100,
        "input_token_details": details,
    }
    reply = AIMessage("Hi", usage_metadata=tokens, response_metadata={"model_name": OPUS, "usage": raw})
    assert langchain_cost(reply) == due


def test_openai_agents():
    written = InputTokensDetails(cached_tokens=0, cache_write_tokens=100_000)
    response = ModelResponse([], Usage(1, 100_000, written), None)
    assert cost(openai_agents._usage(response, SONNET, ModelSettings())) == 0.375
    search = ResponseFunctionWebSearch(
        id="s", type="web_search_call", status="completed", action={"type": "search", "query": "q"}
    )
    response = ModelResponse([search], Usage(1, 100_000), None)
    assert (
        cost(openai_agents._usage(response, "gpt-5", ModelSettings(extra_args={"service_tier": "flex"})))
        == 0.0725
    )


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
@pytest.mark.parametrize(
    ("model", "stated", "due"),
    [
        ("gpt-5", {}, 0.25),
        ("gpt-5", {"service_tier": "default"}, 0.125),
        (
            "gpt-5",
            {"usage": {"cost": 0.5, "is_byok": True, "cost_details": {"upstream_inference_cost": 4}}},
            4.5,
        ),
        (SONNET, {"usage": {"cache_creation": {"ephemeral_1h_input_tokens": 100_000}}}, 0.6),
    ],
)
def test_the_flowise_node(model, stated, due):
    message = {"usage_metadata": {"input_tokens": 100_000}, "response_metadata": stated}
    arguments = json.dumps([{"generations": [[{"message": message}]]}, model, {"service_tier": "priority"}])
    script = f"console.log(JSON.stringify(require({json.dumps(str(NODE))}).usageOf(...{arguments})))"
    assert cost(json.loads(subprocess.check_output(["node", "-e", script]))) == due

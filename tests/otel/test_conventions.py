"""Each convention's attributes, also those of versions that the real frameworks in the tests no longer write."""

import json

import pytest

from tests.otel.spans import span


def prefixed(prefix, **values):
    return {prefix + name.replace("__", "."): value for name, value in values.items()}


CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
LLM = {"openinference.span.kind": "LLM", "llm.model_name": "m"}
VERCEL = {"ai.operationId": "ai.streamText.doStream", "ai.model.id": "m"}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}


@pytest.mark.parametrize(
    "attributes",
    [
        CHAT
        | prefixed(
            "gen_ai.usage.",
            input_tokens=1000,
            output_tokens=50,
            cache_read__input_tokens=300,
            cache_creation__input_tokens=100,
            reasoning__output_tokens=30,
        ),
        CHAT
        | prefixed(
            "gen_ai.usage.",
            input_tokens="1000",
            output_tokens=50.0,
            cache_read__input_tokens=300,
            cache_write__input_tokens=100,
        ),
        {"gen_ai.request.model": "m"}
        | prefixed(
            "gen_ai.usage.",
            prompt_tokens=1000,
            completion_tokens=50,
            cache_read_input_tokens=300,
            cache_creation_input_tokens=100,
        ),
        LLM
        | prefixed(
            "llm.token_count.",
            prompt=1000,
            completion=50,
            total=1050,
            prompt_details__cache_read=300,
            prompt_details__cache_write=100,
        ),
        # Anthropic's and Gemini's own counts, which leave out the cache and the reasoning.
        LLM
        | prefixed(
            "llm.token_count.",
            prompt=600,
            completion=50,
            total=1050,
            prompt_details__cache_read=300,
            prompt_details__cache_write=100,
        ),
        LLM
        | prefixed(
            "llm.token_count.",
            prompt=1000,
            completion=30,
            total=1050,
            completion_details__reasoning=20,
            prompt_details__cache_read=300,
            prompt_details__cache_write=100,
        ),
        VERCEL
        | prefixed(
            "ai.usage.",
            inputTokens=1000,
            outputTokens=50,
            cachedInputTokens=300,
            inputTokenDetails__cacheWriteTokens=100,
        ),
    ],
)
def test_every_convention_gives_the_same_usage(attributes):
    usage = span(attributes).usage
    counts = usage.input_tokens, usage.output_tokens, usage.cached_input_tokens, usage.cache_write_tokens
    assert (usage.model, counts) == ("m", (1000, 50, 300, 100))


@pytest.mark.parametrize("count", [-5, float("nan"), float("inf"), 10**15, "many", "9" * 5000, [1], {}, None])
def test_a_count_that_is_none_is_left_out(count):
    usage = span(CHAT | prefixed("gen_ai.usage.", input_tokens=count, output_tokens=7)).usage
    assert (usage.input_tokens, usage.output_tokens) == (0, 7)


@pytest.mark.parametrize(
    ("attributes", "provider"),
    [
        ({"gen_ai.provider.name": "aws.bedrock"}, "aws"),
        ({"gen_ai.provider.name": "azure.ai.openai"}, "azure"),
        ({"gen_ai.system": "anthropic.messages"}, "anthropic"),
        ({"gen_ai.system": "openai", "server.address": "api.groq.com"}, "groq"),
        ({"gen_ai.system": "langchain"}, None),
    ],
)
def test_the_provider(attributes, provider):
    assert span(CHAT | {"gen_ai.usage.input_tokens": 1} | attributes).usage.provider == provider


@pytest.mark.parametrize(
    "answer",
    [{"id": "r1"}, {"generations": [[{"message": {"kwargs": {"response_metadata": {"id": "r1"}}}}]]}],
    ids=["SDK", "LangChain"],
)
def test_openinference_has_the_response_id_in_the_answer(answer):
    assert (
        span(LLM | {"llm.token_count.prompt": 1, "output.value": json.dumps(answer)}).usage.response_id
        == "r1"
    )


MESSAGE = {"content": "none", "type": "tool", "id": "lc_1", "tool_call_id": "call_1", "status": "success"}
ARGS = '{"q": "x"}'


@pytest.mark.parametrize(
    "attributes",
    [
        TOOL | prefixed("gen_ai.tool.call.", arguments=ARGS, result="none"),
        TOOL | prefixed("gen_ai.tool.call.", arguments={"q": "x"}, result="none"),
        {"gen_ai.tool.name": "search", "tool_arguments": ARGS, "tool_response": "none"},
        TOOL | prefixed("gcp.vertex.agent.", tool_call_args=ARGS, tool_response="none"),
        {"ai.operationId": "ai.toolCall"} | prefixed("ai.toolCall.", name="search", args=ARGS, result="none"),
        {
            "openinference.span.kind": "TOOL",
            "tool.name": "search",
            "input.value": ARGS,
            "output.value": json.dumps({"type": "tool", "data": MESSAGE}),
        },
        TOOL
        | {
            "input.value": ARGS,
            "output.value": json.dumps({"id": "adk-1", "name": "search", "response": "none"}),
        },
        {"traceloop.span.kind": "tool"}
        | prefixed(
            "traceloop.entity.",
            name="search",
            input=json.dumps(
                {"input_str": "{'q': 'x'}", "metadata": {"step": 2}, "inputs": {"q": "x"}, "kwargs": {}}
            ),
            output=json.dumps({"output": {"lc": 1, "kwargs": MESSAGE}, "kwargs": {}}),
        ),
    ],
)
def test_every_convention_gives_the_same_tool_call(attributes):
    read = span(attributes)
    assert (read.call.tool, read.call.args, read.result.text) == ("search", {"q": "x"}, "none")
    assert not read.result.error and read.missing_switch is None


@pytest.mark.parametrize(
    ("attributes", "scope", "switch"),
    [
        ({}, "any", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"),
        ({}, "pydantic-ai", "include_content"),
        (
            {"openinference.span.kind": "TOOL", "input.value": "__REDACTED__"},
            "any",
            "OPENINFERENCE_HIDE_INPUTS",
        ),
        ({"traceloop.span.kind": "tool"}, "any", "TRACELOOP_TRACE_CONTENT"),
        ({"gen_ai.execute_tool.duration": 0.1}, "gen_ai", "recordInputs"),
        (prefixed("gcp.vertex.agent.", tool_call_args="{}", tool_response="{}"), "any", "ADK_CAPTURE"),
    ],
)
def test_missing_arguments_name_their_switch(attributes, scope, switch):
    read = span(TOOL | attributes, scope=scope)
    assert read.call.args is None and switch in read.missing_switch


def test_a_failed_tool():
    assert span(TOOL, error="").result.error
    for read in (span(TOOL, error="Timeout"), span(TOOL | {"error.type": "Timeout"})):
        assert (read.result.error, read.result.text) == (True, "Timeout")


@pytest.mark.parametrize(
    ("attributes", "scope", "kind"),
    [
        ({"http.request.method": "GET"}, "any", "other"),
        ({"gen_ai.operation.name": ["chat"]}, "any", "other"),
        (CHAT | {"gen_ai.usage.input_tokens": 1}, "runguard", "other"),
        (TOOL | {"gen_ai.tool.name": "(merged tools)"}, "any", "agent"),
        (VERCEL | {"ai.operationId": "ai.streamText", "ai.usage.inputTokens": 1}, "ai", "agent"),
        (CHAT | {"gen_ai.operation.name": "create_agent"}, "any", "other"),
    ],
)
def test_spans_that_make_no_step(attributes, scope, kind):
    read = span(attributes, scope=scope)
    assert (read.kind, read.usage, read.call) == (kind, None, None)


@pytest.mark.parametrize(
    ("roles", "opening"),
    [
        (["system", "user"], ("1", False)),
        (["user", "assistant", "user", "user"], ("2\n3", True)),
        (["user", "assistant", "tool"], None),
    ],
)
def test_the_opening_prompt(roles, opening):
    listed = [{"role": role, "content": str(at)} for at, role in enumerate(roles)]
    numbered = {
        f"llm.input_messages.{at}.message.{key}": one[key] for at, one in enumerate(listed) for key in one
    }
    for attributes in (CHAT | {"gen_ai.input.messages": json.dumps(listed)}, LLM | numbered):
        start = span(attributes).opening
        assert (start and (start.prompt, start.is_continued)) == opening

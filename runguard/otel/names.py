"""The table of attribute names. Where a span has several of one row, the first counts.

A name's beginning tells its convention:

- `gen_ai.`: OpenTelemetry's GenAI conventions, current and earlier
- `llm.`, `tool.`, `input.`, `output.`: OpenInference
- `traceloop.`, `llm.request.`, `llm.usage.`: OpenLLMetry
- `ai.`: the Vercel AI SDK's legacy integration
- `gcp.vertex.agent.`: Google's ADK
- `tool_`, `gen_ai.usage.details.`: Pydantic AI
"""

from typing import Literal

Kind = Literal["model", "tool", "agent", "other"]

# What a span is, by an attribute's value in lower case. "agent" is whatever frames model and tool calls.
KINDS: dict[str, dict[str, Kind]] = {
    "gen_ai.operation.name": {
        **dict.fromkeys(("chat", "generate_content", "text_completion", "embeddings"), "model"),
        **dict.fromkeys(("invoke_agent", "invoke_workflow", "agent_step", "execute_task"), "agent"),
        "execute_tool": "tool",
    },
    "ai.operationId": {
        **{
            f"ai.{operation}": "model"
            for operation in (
                "generatetext.dogenerate",
                "streamtext.dostream",
                "generateobject.dogenerate",
                "streamobject.dostream",
                "embed.doembed",
                "embedmany.doembed",
            )
        },
        **{
            f"ai.{operation}": "agent"
            for operation in ("generatetext", "streamtext", "generateobject", "streamobject")
        },
        "ai.toolcall": "tool",
    },
    "openinference.span.kind": {
        "llm": "model",
        "embedding": "model",
        "tool": "tool",
        "agent": "agent",
        "chain": "agent",
    },
    "llm.request.type": dict.fromkeys(("chat", "completion", "embedding"), "model"),
    "traceloop.span.kind": {"tool": "tool", "agent": "agent", "workflow": "agent", "task": "agent"},
}

CONVERSATION = (
    "gen_ai.conversation.id",
    "session.id",
    "traceloop.association.properties.session_id",
    "traceloop.association.properties.thread_id",
    "ai.telemetry.metadata.sessionId",
    "gcp.vertex.agent.session_id",
)
CUSTOMER = (
    "runguard.customer_id",
    "traceloop.association.properties.customer_id",
    "user.id",
    "enduser.id",
    "traceloop.association.properties.user_id",
    "ai.telemetry.metadata.userId",
)
FLOW = (
    "gen_ai.workflow.name",
    "traceloop.workflow.name",
    "ai.telemetry.functionId",
    "gen_ai.agent.name",
    "agent.name",
    "agent_name",
)
ERROR_TYPE = ("error.type",)

# Model calls.
REQUEST_MODEL = ("gen_ai.request.model", "ai.model.id")
RESPONSE_MODEL = ("gen_ai.response.model", "ai.response.model", "llm.model_name", "embedding.model_name")
ADDRESS = ("gen_ai.openai.api_base", "server.address")
PROVIDER = ("gen_ai.provider.name", "ai.model.provider", "llm.provider", "gen_ai.system", "llm.system")
RESPONSE_ID = ("gen_ai.response.id", "ai.response.id")
MADE_UP_RESPONSE_IDS = ("lc_run-", "run-")  # how LangChain's own begin, which it gives to a stream
SERVICE_TIER = ("openai.response.service_tier", "gen_ai.openai.response.service_tier")
INPUT_TOKENS = (
    "gen_ai.usage.input_tokens",
    "gen_ai.usage.prompt_tokens",
    "llm.token_count.prompt",
    "ai.usage.inputTokens",
    "ai.usage.promptTokens",
    "ai.usage.tokens",
)
OUTPUT_TOKENS = (
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
    "ai.usage.outputTokens",
    "ai.usage.completionTokens",
)
TOTAL_TOKENS = (
    "gen_ai.usage.total_tokens",
    "llm.usage.total_tokens",
    "llm.token_count.total",
    "ai.usage.totalTokens",
)
CACHE_READ_TOKENS = (
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "gen_ai.usage.details.cache_read_tokens",
    "gen_ai.usage.details.cache_read_input_tokens",
    "llm.token_count.prompt_details.cache_read",
    "ai.usage.inputTokenDetails.cacheReadTokens",
    "ai.usage.cachedInputTokens",
)
CACHE_WRITE_TOKENS = (
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "gen_ai.usage.details.cache_write_tokens",
    "gen_ai.usage.details.cache_creation_input_tokens",
    "llm.token_count.prompt_details.cache_write",
    "ai.usage.inputTokenDetails.cacheWriteTokens",
)
REASONING_TOKENS = (
    "gen_ai.usage.reasoning.output_tokens",
    "gen_ai.usage.reasoning_tokens",
    "llm.usage.reasoning_tokens",
    "llm.token_count.completion_details.reasoning",
    "ai.usage.outputTokenDetails.reasoningTokens",
    "ai.usage.reasoningTokens",
)
# Further units, by the price list's name for each.
UNITS = {
    "input_audio_tokens": ("gen_ai.usage.details.input_audio_tokens", "llm.token_count.prompt_details.audio"),
    "output_audio_tokens": (
        "gen_ai.usage.details.output_audio_tokens",
        "llm.token_count.completion_details.audio",
    ),
}
ANSWER = ("output.value",)  # the provider's whole answer, for what OpenInference has no attribute for
MESSAGES = ("gen_ai.input.messages", "ai.prompt.messages", "gcp.vertex.agent.llm_request")
# Messages that are spread over numbered attributes: the role's name, then the text's.
NUMBERED_MESSAGES = {
    "llm.input_messages.{}.message.role": (
        "llm.input_messages.{}.message.content",
        "llm.input_messages.{}.message.contents.0.message_content.text",
    ),
    "gen_ai.prompt.{}.role": ("gen_ai.prompt.{}.content",),
}
# The tool calls that the model asks for: in its messages, as a list, or in numbered attributes.
OUTPUT_MESSAGES = ("gen_ai.output.messages",)
PROPOSED_CALLS = ("ai.response.toolCalls",)
NUMBERED_CALLS = (
    "llm.output_messages.0.message.tool_calls.{}.tool_call.function.name",
    "gen_ai.completion.0.tool_calls.{}.name",
)
INSTRUCTIONS = ("gen_ai.system_instructions",)

# Tool calls.
TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
TOOL_CALL_ID = ("gen_ai.tool.call.id", "tool.id", "tool_call.id", "ai.toolCall.id")
TOOL_ARGUMENTS = (
    "gen_ai.tool.call.arguments",
    "ai.toolCall.args",
    "gcp.vertex.agent.tool_call_args",
    "tool_arguments",
    "traceloop.entity.input",
    "input.value",
)
TOOL_RESULT = (
    "gen_ai.tool.call.result",
    "ai.toolCall.result",
    "gcp.vertex.agent.tool_response",
    "tool_response",
    "traceloop.entity.output",
    "output.value",
)
# What stands in for content that is not recorded.
PLACEHOLDERS = ("__REDACTED__", "<not specified>", "<not serializable>", "N/A")
# When ADK records no content, it writes this pair, which would make all of a tool's calls look the same.
BLANKED = {"gcp.vertex.agent.tool_call_args": "{}", "gcp.vertex.agent.tool_response": "{}"}
NO_TOOLS = ("(merged)", "(merged tools)")  # ADK's summary of parallel calls, which have their own spans too

_VERCEL_SWITCH = "telemetry: { recordInputs: true }"
# What records a tool's arguments, by how the name of the instrumentation or of an attribute begins.
SWITCHES = {
    "openinference.": "OPENINFERENCE_HIDE_INPUTS=false",
    "traceloop.": "TRACELOOP_TRACE_CONTENT=true",
    "gcp.vertex.agent.tool_call_args": "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true",
    "pydantic-ai": "InstrumentationSettings(include_content=True)",
    "ai.": _VERCEL_SWITCH,
    "gen_ai.execute_tool.duration": _VERCEL_SWITCH,
}
STANDARD_SWITCH = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"

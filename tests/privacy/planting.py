"""A healthy request for each route of each door, and every place in it where a secret can stand."""

import copy
import itertools
import re
from pathlib import Path

import runguard
from runguard.web import headers as id_headers
from tests.observing.exports import Agent, export

MARK = "zq7xv"  # sought in lower case, since hosts, headers and search texts are folded
_SOURCE = Path(runguard.__file__).parent
_numbers = itertools.count(1000)
places = {}  # by the number in each secret


def secret(place):
    places[number := str(next(_numbers))] = place
    return f"sk-proj-Zq7xV{number}Kd8Wm3Tb6Yh1Rc5Lp9Gn2"


def leaks(text):
    return {places.get(number, "?") for number in re.findall(rf"{MARK}(\d{{0,4}})", text.lower())}


def _call(id):
    return {"id": id, "type": "function", "function": {"name": "search", "arguments": '{"q": "refund"}'}}


def _rounds(one):
    return [entry for number in range(4) for entry in one(f"call_{number}")]


_ASK = {"role": "user", "content": "Hello"}
_CHAT = [
    {"role": "system", "content": "Be brief."},
    _ASK | {"name": "ann"},
    *_rounds(
        lambda id: (
            {"role": "assistant", "content": "Looking.", "tool_calls": [_call(id)]},
            {"role": "tool", "tool_call_id": id, "content": "Nothing."},
        )
    ),
]
_RESPONSES = _rounds(
    lambda id: (
        {"type": "function_call", "id": "fc", "call_id": id, "namespace": "shop", **_call(id)["function"]},
        {"type": "function_call_output", "call_id": id, "output": "Nothing."},
    )
)
_MESSAGES = _rounds(
    lambda id: (
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": id, "name": "search", "input": {"q": "a"}}],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": "Nothing."}]},
    )
)
_GEMINI = _rounds(
    lambda id: (
        {"role": "model", "parts": [{"functionCall": {"id": id, "name": "search", "args": {"q": "a"}}}]},
        {
            "role": "user",
            "parts": [{"functionResponse": {"id": id, "name": "search", "response": {"a": "b"}}}],
        },
    )
)
_GEMINI_BODY = {
    "systemInstruction": {"parts": [{"text": "Be brief."}]},
    "contents": [{"role": "user", "parts": [{"text": "Hello"}]}, *_GEMINI],
}
_TOOL = {"tool_name": "search", "tool_args": {"q": "refund"}}
_HOOK = {"session_id": "s", "tool_name": "Task", "tool_input": {"subagent_type": "helper", "prompt": "Go"}}
_MCP = {"name": "search", "arguments": {"q": "refund"}, "_meta": {"progressToken": "t"}}
_TICKET = {"call_id": "c", "mark": 1}
_OTHER = [{"model": "gpt-4o", "input": "Hello"}]
_AGENT = Agent()
TRACE_ID = _AGENT.trace_id
_OPERATION = "gen_ai.operation.name"
_SPANS = [  # each with four attributes, since only so many are planted
    _AGENT.span(
        {
            _OPERATION: "chat",
            "gen_ai.request.model": "m",
            "gen_ai.response.id": "r",
            "gen_ai.usage.input_tokens": 9,
        }
    ),
    _AGENT.span(
        {
            _OPERATION: "chat",
            "gen_ai.system": "a",
            "gen_ai.input.messages": "Hello",
            "gen_ai.usage.input_tokens": 8,
        }
    ),
    _AGENT.span(
        {
            _OPERATION: "invoke_agent",
            "gen_ai.conversation.id": "c",
            "user.id": "u",
            "gen_ai.agent.name": "helper",
        }
    ),
    _AGENT.span(
        {_OPERATION: "execute_tool", "gen_ai.tool.name": "a", "gen_ai.tool.call.id": "c"},
        status={"code": 2, "message": "No."},
    ),
]

# By each route's path. What its schema declares is added to these, and need not be listed.
BODIES = {
    "/api/guard": [
        {
            "session_id": "s",
            **_TOOL,
            "tool_calls": [{"tool_name": "fetch", "tool_args": {"url": "https://shop.example/a"}}],
            "results": [{"output": "Nothing."}],
            "usage": {"input_tokens": 9, "output_tokens": 9, "raw": {"model": "m", "id": "r", "usage": {}}},
            "context": {"tokens": 9},
            "delegation_data": {"per_worker": {"helper": 1}},
            "overrides": {
                "spiral": {"ignore_tools": ["wait"], "polling_tools": ["poll"]},
                "budget": {"prices": {"mine": {"input_mtok": 1, "output_mtok": 1}}},
            },
        }
    ],
    "/v1/chat/completions": [{"model": "gpt-4o", "messages": _CHAT}],
    "/v1/responses": [{"model": "gpt-4o", "instructions": "Be brief.", "input": [_ASK, *_RESPONSES]}],
    "/v1/messages": [{"model": "claude-sonnet-4-5", "system": "Be brief.", "messages": [_ASK, *_MESSAGES]}],
    "/v1/models/{model}:generateContent": [_GEMINI_BODY],
    "/v1/models/{model}:streamGenerateContent": [_GEMINI_BODY],
    "/api/hooks/claude-code": [
        _HOOK | {"hook_event_name": name}
        for name in ("PreToolUse", "PostToolUse", "PostToolUseFailure", "UserPromptSubmit", "PostCompact")
    ],
    "/api/hooks/litellm/beta/litellm_basic_guardrail_api": [
        {
            "input_type": "request",
            "model": "gpt-4o",
            "structured_messages": _CHAT,
            "request_headers": dict.fromkeys(("x-litellm-session-id", "x-run-id", "x-runguard-flow"), "a"),
            "request_data": {"user_api_key_hash": "h", "user_api_key_end_user_id": "ann"},
        }
    ],
    "/mcp/{name}": [{"jsonrpc": "2.0", "id": "1", "method": "tools/call", "params": _MCP}],
    "/api/hooks/mcp": [
        {"server": "tools", "call": {"tool": "search", "arguments": {"q": "refund"}}},
        {"server": "tools", "result": {"text": "Nothing."}, "ticket": _TICKET},
    ],
    "/v1/traces": [export(_AGENT.tool(result="Nothing.") for _ in range(4)), export(_SPANS)],
    "/v1/metrics": [{"resourceMetrics": [{"name": "a"}]}],
    "/v1/logs": [{"resourceLogs": [{"body": "a"}]}],
    **{f"/{root}/{{path:path}}": _OTHER for root in ("v1", "v1alpha", "v1beta", "v1beta1", "openai", "to")},
}
PATH_VALUES = {"model": "gemini-2.5-flash", "name": "tools", "path:path": "embeddings"}


def _read_by_source(pattern, *folders):
    """Bodies that are relayed have no schema of ours, so the code that reads them stands for it."""
    files = (path for folder in folders for path in (_SOURCE / folder).rglob("*.py"))
    return sorted({name for path in files for name in re.findall(pattern, path.read_text())})


READ_FIELDS = ["user", "safety_identifier"]
READ_FIELDS += _read_by_source(r'(?:request|self|values)\.get\("(\w+)"', "proxy", "web/doors")
HEADERS = {
    *(name.lower() for name in vars(id_headers).values() if isinstance(name, str) and name.startswith("X-")),
    *id_headers.AGENT_SESSION_HEADERS,
    *_read_by_source(r'b"((?:[a-z]+-)+[a-z]+|authorization)"', "proxy", "mcp", "web/doors"),
    *("cookie", "user-agent", "referer", "host", "x-runguard-key"),
} - {"content-length", "transfer-encoding"}
KEY = object()  # as a path's last step: a new member's name


def in_schema(schema, definitions, path=()):
    if reference := schema.get("$ref"):
        schema = definitions[reference.rpartition("/")[2]]
    yield path
    for option in schema.get("anyOf", ()):
        yield from in_schema(option, definitions, path)
    for name, field in schema.get("properties", {}).items():
        yield from in_schema(field, definitions, (*path, name))
    if "items" in schema:
        yield from in_schema(schema["items"], definitions, (*path, 0))


def in_value(value, path=()):
    """Of a long list, the first four stand for the rest."""
    if isinstance(value, dict):
        yield (*path, KEY)
        for name, member in value.items():
            yield from in_value(member, (*path, name))
    elif isinstance(value, list):
        for index, item in enumerate(value[:4]):
            yield from in_value(item, (*path, index))
    else:
        yield path


def planted(value, path, text):
    """A copy with the text at that path. A new member is like its neighbour, so that it may be accepted."""
    if not path:
        return text
    step, *rest = path
    if isinstance(step, int):
        items = list(value) if isinstance(value, list) else [None]
        items[step] = planted(items[step], rest, text)
        return items
    members = dict(value) if isinstance(value, dict) else {}
    if step is KEY:
        return members | {text: copy.deepcopy(next(iter(members.values()), text))}
    return members | {step: planted(members.get(step), rest, text)}

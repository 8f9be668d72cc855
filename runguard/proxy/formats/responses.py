"""OpenAI Responses."""

import re

from runguard.common.bodies.lenient_json import as_text
from runguard.proxy.formats.base import (
    NOT_BLANK,
    Answer,
    Cut,
    Format,
    Json,
    Message,
    ToolCall,
    ToolResult,
    count_of,
    generated_text,
    name_of,
    named_events,
    object_of,
    objects_of,
    text_of,
    user_message,
    written,
)
from runguard.proxy.formats.charges import (
    hosted_fees,
    hosted_images,
    hosted_searches,
    long_cache_writes,
    note_hosted_tools,
    note_tier,
    with_stated_cost,
)
from runguard.proxy.formats.providers import OpenAI
from runguard.wire import Usage

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_UNFINISHED = ("queued", "in_progress")
_CLIENT_CALLS = ("function_call", "custom_tool_call")
CLIENT_TOOLS = ("tool_search", "shell", "local_shell", "apply_patch", "computer")
_ARGUMENT_FIELDS = ("arguments", "input", "action", "actions", "operation")
# Those between an event's type and its delta. Stopping at another type keeps the search linear.
_OTHER_FIELDS = rb'(?:[^\n"]++|"(?!delta":|response\.\w*text\.delta")|(?!))*+'


class Responses(Format):
    route = "responses"
    provider = OpenAI()
    history_field = "input"
    system_field = "instructions"
    limit_fields = ("max_output_tokens",)
    notable = re.compile(
        rb'"(?:response\.(?:created|output_item\.(?:added|done)|completed|incomplete|failed)"'
        rb'|error":\s*[{"]|type":\s*"error")'
    )
    generated = generated_text("delta")
    content = re.compile(rb'"response\.output_text\.delta"%b"delta":%b' % (_OTHER_FIELDS, NOT_BLANK))
    prose = generated_text("delta", after=rb'"response\.\w*text\.delta"' + _OTHER_FIELDS)

    def read_message(self, message: Json) -> Message | None:
        if message.get("role") == "user":
            return user_message(message.get("content"))
        kind = name_of(message.get("type"))
        if kind.endswith("_call_output") or (kind == "tool_search_output" and not _is_hosted(message)):
            return Message(results=[_result(message, kind)])
        if kind == "mcp_approval_response":
            proposal = name_of(message.get("approval_request_id"))
            if message.get("approve"):
                return Message(approves=proposal)
            return Message(results=[ToolResult(proposal, f"Denied. {as_text(message.get('reason'))}", True)])
        if calls := _calls([message]):
            return Message(calls=calls, is_proposal=kind == "mcp_approval_request")
        for call, result in _approved([message]):
            return Message(calls=[call], results=[result])
        is_reference = kind == "item_reference" or (not kind and "id" in message and "role" not in message)
        return Message(is_reference=True) if is_reference else None

    def read_event(self, event: Json, answer: Answer) -> None:
        if event.get("type") == "response.created":
            answer.opening = event
            response = object_of(event.get("response"))
            note_tier(response, answer)
            note_hosted_tools(response, answer)
            if response.get("background") is True:  # it goes on if the stream is dropped
                answer.id, answer.is_deferred = name_of(response.get("id")), True
        elif event.get("type") == "response.output_item.added":
            answer.open_part, answer.is_finishing = event, False
        elif event.get("type") == "response.output_item.done":
            answer.open_part, answer.is_finishing = {}, True
            answer.closed_parts.append(object_of(event.get("item")))
            answer.calls += _calls([object_of(event.get("item"))])
        elif event.get("type") in _ENDINGS:
            self.read_response(object_of(event.get("response")), answer)
            answer.is_complete, answer.is_deferred = True, False
            answer.has_failed |= event["type"] == "response.failed"
        elif event.get("type") == "error" or event.get("error"):
            answer.has_failed = True

    def read_response(self, response: Json, answer: Answer) -> None:
        super().read_response(response, answer)
        items = objects_of(response.get("output")) or answer.closed_parts
        answer.items = answer.billing["output"] = items
        note_tier(response, answer)
        note_hosted_tools(response, answer)
        answer.is_deferred = response.get("status") in _UNFINISHED
        answer.is_cut_off = response.get("status") == "incomplete"
        answer.has_failed |= response.get("status") == "failed" or bool(response.get("error"))
        answer.calls, answer.approved = answer.calls or _calls(items), _approved(items)
        parts = [
            part
            for item in items
            if item.get("type") == "message"
            for part in objects_of(item.get("content"))
        ]
        answer.text = written(parts)
        answer.has_content |= (
            bool(answer.text.strip())
            or any(part.get("refusal") for part in parts)
            or any(item.get("type") not in ("message", "reasoning") for item in items)
            or response.get("status") in (*_UNFINISHED, "failed")  # it is no answer at all
        )

    def usage(self, answer: Answer) -> Usage:
        reported = answer.usage
        read = object_of(reported.get("input_tokens_details"))
        usage = Usage(
            input_tokens=count_of(reported.get("input_tokens")),
            output_tokens=count_of(reported.get("output_tokens")),
            cached_input_tokens=count_of(read.get("cached_tokens")),
            cache_write_tokens=count_of(read.get("cache_write_tokens")),
            details=(hosted_searches(answer) or {}) | long_cache_writes(read) or None,
            service_tier=answer.billing.get("service_tier"),
            extras=[*hosted_images(answer), *hosted_fees(answer)],
        )
        return with_stated_cost(usage, reported)

    def with_warning(self, last: Json, text: str) -> list[Json]:
        return [last, {"role": "developer", "content": text}]

    def reply(self, text: str, model: str, reply_id: str, now: int) -> Json:
        return {
            "id": f"resp_{reply_id}",
            "object": "response",
            "created_at": now,
            "status": "completed",
            "model": model,
            "output": [_message(f"msg_{reply_id}", text)],
            "error": None,
            "incomplete_details": None,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": _usage(0, 0),
        }

    def stream(self, reply: Json, with_usage: bool) -> bytes:
        created: tuple[str, Json] = (
            "created",
            {"response": reply | {"status": "in_progress", "output": [], "usage": None}},
        )
        return _numbered(
            [created, *_message_events(reply["output"][0], 0), ("completed", {"response": reply})], 0
        )

    def ending(self, answer: Answer, cut: Cut, with_usage: bool) -> bytes:
        events: list[tuple[str, Json]] = []
        output = [*answer.closed_parts]
        if item := object_of(answer.open_part.get("item")):
            if item.get("type") == "message":
                item |= _message(name_of(item.get("id")), cut.open_text)
            output.append(item | {"status": "incomplete"})
            events.append(("output_item.done", {"output_index": len(output) - 1, "item": output[-1]}))
        note = _message(f"msg_{cut.reply_id}", f"\n\n{cut.note}")
        response = object_of(answer.opening.get("response")) | {
            "status": "incomplete",
            "incomplete_details": {"reason": "max_output_tokens"},
            "output": [*output, note],
            "usage": _usage(cut.input_tokens, cut.output_tokens),
        }
        events += [*_message_events(note, len(output)), ("incomplete", {"response": response})]
        return _numbered(events, count_of(cut.last_event.get("sequence_number")) + 1)


def _message(item_id: str, text: str) -> Json:
    part = {"type": "output_text", "text": text, "annotations": []}
    return {"type": "message", "id": item_id, "role": "assistant", "status": "completed", "content": [part]}


def _usage(input_tokens: int, output_tokens: int) -> Json:
    return {
        "input_tokens": input_tokens,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": input_tokens + output_tokens,
    }


def _message_events(item: Json, index: int) -> list[tuple[str, Json]]:
    part = item["content"][0]
    place = {"item_id": item["id"], "output_index": index, "content_index": 0}
    return [
        (
            "output_item.added",
            {"output_index": index, "item": item | {"status": "in_progress", "content": []}},
        ),
        ("content_part.added", place | {"part": part | {"text": ""}}),
        ("output_text.delta", place | {"delta": part["text"], "logprobs": []}),
        ("output_text.done", place | {"text": part["text"], "logprobs": []}),
        ("content_part.done", place | {"part": part}),
        ("output_item.done", {"output_index": index, "item": item}),
    ]


def _numbered(events: list[tuple[str, Json]], first: int) -> bytes:
    return named_events(
        [
            {"type": f"response.{kind}", "sequence_number": number, **fields}
            for number, (kind, fields) in enumerate(events, first)
        ]
    )


def _calls(items: list[Json]) -> list[ToolCall]:
    """The calls that the client must answer. Tools that the provider runs by itself have no `call_id`."""
    calls = []
    for item in items:
        kind = name_of(item.get("type"))
        if kind == "mcp_approval_request":
            calls.append(_call(item, kind, item.get("id")))
        elif kind in _CLIENT_CALLS or (kind.endswith("_call") and _is_for_client(item, kind)):
            calls.append(_call(item, kind, item.get("call_id")))
    return calls


def _is_for_client(item: Json, kind: str) -> bool:
    if kind == "tool_search_call":
        return not _is_hosted(item)
    return bool(item.get("call_id")) or ("call_id" in item and kind.removesuffix("_call") in CLIENT_TOOLS)


def _is_hosted(search: Json) -> bool:
    return name_of(search.get("execution")) == "server" or not (
        search.get("execution") or search.get("call_id")
    )


def _call(item: Json, kind: str, call_id: object) -> ToolCall:
    arguments = next((item[field] for field in _ARGUMENT_FIELDS if field in item), None)
    return ToolCall(name_of(call_id), name_of(item.get("name")) or kind.removesuffix("_call"), arguments)


def _approved(items: list[Json]) -> list[tuple[ToolCall, ToolResult]]:
    """The MCP calls that the provider has run, once the client had approved them."""
    return [
        (
            call := _call(item, "mcp_call", item.get("id")),
            ToolResult(call.id, _output(item), bool(item.get("error"))),
        )
        for item in items
        if item.get("type") == "mcp_call" and item.get("approval_request_id")
    ]


def _result(item: Json, kind: str) -> ToolResult:
    call_id = item.get("call_id") or (item.get("id") if kind == "local_shell_call_output" else None)
    tool = kind.removesuffix("_output").removesuffix("_call")
    return ToolResult(name_of(call_id), _output(item), item.get("status") == "failed", tool)


def _output(item: Json) -> str:
    output = item.get("output") or item.get("error") or item.get("tools", item.get("output"))
    return text_of([output] if isinstance(output, dict) else output)

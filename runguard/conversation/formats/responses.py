"""OpenAI Responses."""

import re

from runguard.conversation.formats.base import (
    Answer,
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
)
from runguard.wire import Usage

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_ARGUMENT_FIELDS = ("arguments", "input", "action", "actions", "operation")


class Responses(Format):
    route = "responses"
    provider = "openai"
    history_field = "input"
    system_field = "instructions"
    limit_fields = ("max_output_tokens",)
    notable = re.compile(rb'"response\.(?:output_item\.done|completed|incomplete|failed)"')
    generated = generated_text("delta")

    def read_message(self, message: Json) -> Message | None:
        if message.get("role") == "user":
            return user_message(message.get("content"))
        if name_of(message.get("type")).endswith("_call_output"):
            return Message(results=[ToolResult(name_of(message.get("call_id")), _output(message))])
        calls = _calls([message])
        return Message(calls=calls) if calls else None

    def read_event(self, event: Json, answer: Answer) -> None:
        if event.get("type") == "response.output_item.done":
            answer.calls += _calls([object_of(event.get("item"))])
        elif event.get("type") in _ENDINGS:
            self.read_response(object_of(event.get("response")), answer)
            answer.is_complete = True

    def read_response(self, response: Json, answer: Answer) -> None:
        super().read_response(response, answer)
        answer.id = name_of(response.get("id"))
        answer.calls = answer.calls or _calls(objects_of(response.get("output")))

    def usage(self, reported: Json) -> Usage:
        read = object_of(reported.get("input_tokens_details"))
        return Usage(
            input_tokens=count_of(reported.get("input_tokens")),
            output_tokens=count_of(reported.get("output_tokens")),
            cached_input_tokens=count_of(read.get("cached_tokens")),
            cache_write_tokens=count_of(read.get("cache_write_tokens")),
        )

    def with_warning(self, last: Json, text: str) -> list[Json]:
        return [last, {"role": "developer", "content": text}]

    def reply(self, text: str, model: str, reply_id: str, now: int) -> Json:
        part = {"type": "output_text", "text": text, "annotations": []}
        item = {"type": "message", "id": f"msg_{reply_id}", "role": "assistant", "status": "completed"}
        return {
            "id": f"resp_{reply_id}",
            "object": "response",
            "created_at": now,
            "status": "completed",
            "model": model,
            "output": [item | {"content": [part]}],
            "error": None,
            "incomplete_details": None,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": 0,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": 0,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": 0,
            },
        }

    def stream(self, reply: Json, with_usage: bool) -> bytes:
        item = reply["output"][0]
        part = item["content"][0]
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        begun = {"status": "in_progress"}
        events: list[tuple[str, Json]] = [
            ("created", {"response": reply | begun | {"output": [], "usage": None}}),
            ("output_item.added", {"output_index": 0, "item": item | begun | {"content": []}}),
            ("content_part.added", place | {"part": part | {"text": ""}}),
            ("output_text.delta", place | {"delta": part["text"], "logprobs": []}),
            ("output_text.done", place | {"text": part["text"], "logprobs": []}),
            ("content_part.done", place | {"part": part}),
            ("output_item.done", {"output_index": 0, "item": item}),
            ("completed", {"response": reply}),
        ]
        return named_events(
            [
                {"type": f"response.{kind}", "sequence_number": number, **fields}
                for number, (kind, fields) in enumerate(events)
            ]
        )


def _calls(items: list[Json]) -> list[ToolCall]:
    """The calls that the client must answer. Tools that the provider runs by itself have no `call_id`."""
    return [
        ToolCall(
            name_of(item["call_id"]),
            name_of(item.get("name")) or kind.removesuffix("_call"),
            next((item[field] for field in _ARGUMENT_FIELDS if field in item), None),
        )
        for item in items
        if (kind := name_of(item.get("type"))).endswith("_call") and "call_id" in item
    ]


def _output(item: Json) -> str:
    output = item.get("output")
    return text_of([output] if isinstance(output, dict) else output)

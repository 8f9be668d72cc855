"""OpenAI Responses."""

import re

from runguard.conversation.formats.base import (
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
    notable = re.compile(rb'"response\.(?:created|output_item\.(?:added|done)|completed|incomplete|failed)"')
    generated = generated_text("delta")
    prose = generated_text("delta", after=rb'"response\.\w*text\.delta"[^\n]*?')

    def read_message(self, message: Json) -> Message | None:
        if message.get("role") == "user":
            return user_message(message.get("content"))
        if name_of(message.get("type")).endswith("_call_output"):
            return Message(results=[ToolResult(name_of(message.get("call_id")), _output(message))])
        calls = _calls([message])
        return Message(calls=calls) if calls else None

    def read_event(self, event: Json, answer: Answer) -> None:
        if event.get("type") == "response.created":
            answer.opening = event
        elif event.get("type") == "response.output_item.added":
            answer.open_part = event
        elif event.get("type") == "response.output_item.done":
            answer.open_part = {}
            answer.closed_parts.append(object_of(event.get("item")))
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

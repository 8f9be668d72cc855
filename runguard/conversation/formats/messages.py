"""Anthropic Messages."""

import re

from runguard.conversation.formats.base import (
    WARNING_PREFIX,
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
    usage_details,
    user_message,
)
from runguard.wire import Usage


class Messages(Format):
    route = "messages"
    provider = "anthropic"
    system_field = "system"
    limit_fields = ("max_tokens",)
    notable = re.compile(rb'"usage":\s*\{|"message_stop"')
    generated = generated_text("text", "partial_json", "thinking")

    def read_message(self, message: Json) -> Message | None:
        blocks = objects_of(message.get("content"))
        if message.get("role") != "user":
            calls = [
                ToolCall(name_of(block.get("id")), name_of(block.get("name")), block.get("input"))
                for block in blocks
                if block.get("type") == "tool_use"
            ]
            return Message(calls=calls) if calls else None
        results = [
            ToolResult(
                name_of(block.get("tool_use_id")), text_of(block.get("content")), bool(block.get("is_error"))
            )
            for block in blocks
            if block.get("type") == "tool_result"
        ]
        if not results:
            return user_message(message.get("content"))
        return Message(results=results, remarks=sum(map(_is_remark, blocks)))

    def read_event(self, event: Json, answer: Answer) -> None:
        kind = event.get("type")
        if kind == "message_start":
            self.read_response(object_of(event.get("message")), answer)
            answer.usage_is_final = False
        elif kind == "message_delta":
            totals = object_of(event.get("usage"))
            answer.usage |= {name: total for name, total in totals.items() if total}
            answer.usage_is_final = True
        elif kind == "message_stop":
            answer.is_complete = True

    def usage(self, reported: Json) -> Usage:
        read = count_of(reported.get("cache_read_input_tokens"))
        written = count_of(reported.get("cache_creation_input_tokens"))
        lifetimes = object_of(reported.get("cache_creation"))
        return Usage(
            input_tokens=count_of(reported.get("input_tokens")) + read + written,
            output_tokens=count_of(reported.get("output_tokens")),
            cached_input_tokens=read,
            cache_write_tokens=written,
            details=usage_details(
                cache_write_1h_tokens=lifetimes.get("ephemeral_1h_input_tokens"),
                web_searches=object_of(reported.get("server_tool_use")).get("web_search_requests"),
            ),
        )

    def with_warning(self, last: Json, text: str) -> list[Json]:
        content = last.get("content")
        if last.get("role") != "user" or not content:
            return [last]
        blocks = content if isinstance(content, list) else [{"type": "text", "text": content}]
        return [last | {"content": [*blocks, {"type": "text", "text": text}]}]

    def reply(self, text: str, model: str, reply_id: str, now: int) -> Json:
        return {
            "id": f"msg_{reply_id}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [{"type": "text", "text": text}],
            "stop_reason": "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def stream(self, reply: Json, with_usage: bool) -> bytes:
        block = reply["content"][0]
        ending = {"stop_reason": "end_turn", "stop_sequence": None}
        return named_events(
            [
                {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}},
                {"type": "content_block_start", "index": 0, "content_block": block | {"text": ""}},
                {"type": "content_block_delta", "index": 0, "delta": block | {"type": "text_delta"}},
                {"type": "content_block_stop", "index": 0},
                {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 0}},
                {"type": "message_stop"},
            ]
        )


def _is_remark(block: Json) -> bool:
    """Agent frameworks wrap their own reminders in tags."""
    text = block.get("text")
    return isinstance(text, str) and not text.lstrip().startswith(("<", WARNING_PREFIX))

"""Anthropic Messages."""

import re
from typing import Any

from msgspec.structs import replace

from runguard.proxy.formats.base import (
    NOT_BLANK,
    WARNING_PREFIX,
    Answer,
    Asked,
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
    usage_details,
    user_message,
    written,
)
from runguard.proxy.formats.charges import with_stated_cost
from runguard.proxy.formats.providers import Anthropic
from runguard.wire import Usage

CUT_SIGNATURE = "cut-by-runguard"


class Messages(Format):
    route = "messages"
    provider = Anthropic()
    system_field = "system"
    has_wait_tool = True
    limit_fields = ("max_tokens",)
    notable = re.compile(rb'"usage":\s*\{|"(?:message_stop|content_block_start|content_block_stop|error)"')
    generated = generated_text("text", "partial_json", "thinking")
    content = re.compile(rb'"text":%b|"type":\s*"(?:\w*tool_use|\w*tool_result|compaction)"' % NOT_BLANK)
    fragments = re.compile(rb'"(?:input_json|text)_delta"')
    prose = generated_text("text", "thinking")

    def signs_prefix(self, request: Asked) -> bool:
        """A thinking block is signed together with all that came before it. Some models think unasked."""
        thinks = object_of(request.get("thinking")).get("type") not in (None, "disabled")
        return thinks or request.mentions(b'"signature"') or request.mentions(b'"redacted_thinking"')

    def read_message(self, message: Json) -> Message | None:
        blocks = objects_of(message.get("content"))
        if message.get("role") != "user":
            calls = _calls(blocks)
            return Message(calls=calls) if calls else None
        results = [
            ToolResult(
                name_of(block.get("tool_use_id")),
                text_of(block.get("content")),
                bool(block.get("is_error")) or block.get("status") == "failed",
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
            answer.usage |= {name: total for name, total in totals.items() if total or name == "cost"}
            answer.usage_is_final = answer.has_finish_reason = True
            answer.is_cut_off = object_of(event.get("delta")).get("stop_reason") == "max_tokens"
        elif kind == "content_block_start":
            answer.open_part, answer.is_finishing = event, False
            answer.calls += _calls([object_of(event.get("content_block"))])
        elif kind == "content_block_delta":
            _add_fragment(object_of(event.get("delta")), answer)
        elif kind == "content_block_stop":
            answer.open_part, answer.is_finishing = {}, True
        elif kind == "message_stop":
            answer.is_complete = True
        elif kind == "error" or event.get("error"):
            answer.has_failed = True

    def read_response(self, response: Json, answer: Answer) -> None:
        super().read_response(response, answer)
        blocks = objects_of(response.get("content"))
        answer.calls, answer.text = _calls(blocks), written(blocks)
        answer.is_cut_off = response.get("stop_reason") == "max_tokens"
        answer.has_failed |= response.get("type") == "error" or bool(response.get("error"))

    def usage(self, answer: Answer) -> Usage:
        reported = answer.usage
        usage, extras = _tokens(reported), _billed_beside(objects_of(reported.get("iterations")))
        if extras and not (usage.input_tokens or usage.output_tokens or extras[0].model):
            usage = extras.pop(0)  # it paused after compacting, so that is all it used
        usage = replace(
            usage,
            service_tier=name_of(reported.get("service_tier")) or None,
            speed=name_of(reported.get("speed")) or None,
            region=name_of(reported.get("inference_geo")) or None,
            extras=extras,
        )
        return with_stated_cost(usage, reported)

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
        start = {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
        return named_events([start, *_last_events(0, reply["content"][0]["text"], "end_turn", 0)])

    def ending(self, answer: Answer, cut: Cut, with_usage: bool) -> bytes:
        events: list[Json] = []
        index = count_of((answer.open_part or cut.last_event).get("index"))
        if object_of(answer.open_part.get("content_block")).get("type") == "thinking":
            delta = {"type": "signature_delta", "signature": CUT_SIGNATURE}
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
        if answer.open_part:
            events.append({"type": "content_block_stop", "index": index})
        index += bool(answer.open_part) or "index" in cut.last_event
        return named_events(
            [*events, *_last_events(index, f"\n\n{cut.note}", "max_tokens", cut.output_tokens)]
        )


def _tokens(reported: Json) -> Usage:
    read = count_of(reported.get("cache_read_input_tokens"))
    stored = count_of(reported.get("cache_creation_input_tokens"))
    lifetimes = object_of(reported.get("cache_creation"))
    return Usage(
        input_tokens=count_of(reported.get("input_tokens")) + read + stored,
        output_tokens=count_of(reported.get("output_tokens")),
        cached_input_tokens=read,
        cache_write_tokens=stored,
        details=usage_details(
            cache_write_1h_tokens=lifetimes.get("ephemeral_1h_input_tokens"),
            web_searches=object_of(reported.get("server_tool_use")).get("web_search_requests"),
        ),
    )


def _billed_beside(iterations: list[Json]) -> list[Usage]:
    """The top-level counts leave out compactions, advisors, and what a model wrote before another took over."""
    successor = next(
        (step.get("model") for step in iterations if step.get("type") == "fallback_message"), None
    )

    def is_left_out(step: Json) -> bool:
        if step.get("type") == "message" and successor:
            return step.get("model") not in (None, successor) and bool(step.get("output_tokens"))
        return step.get("type") in ("compaction", "advisor_message")

    return [
        replace(_tokens(step), model=name_of(step.get("model")) or None)
        for step in iterations
        if is_left_out(step)
    ]


def _calls(blocks: list[Json]) -> list[ToolCall]:
    return [
        ToolCall(name_of(block.get("id")), name_of(block.get("name")), block.get("input"))
        for block in blocks
        if block.get("type") == "tool_use"
    ]


def _add_fragment(delta: Json, answer: Answer) -> None:
    text, arguments = delta.get("text"), delta.get("partial_json")
    if isinstance(text, str):
        answer.text += text
    is_in_call = object_of(answer.open_part.get("content_block")).get("type") == "tool_use"
    if is_in_call and arguments and isinstance(arguments, str):
        call = answer.calls[-1]
        call.args = call.args + arguments if isinstance(call.args, str) else arguments


def without_cut_thinking(message: Any) -> Any:
    """The provider refuses a thinking block that it has not signed."""
    if blocks := objects_of(object_of(message).get("content")):
        return message | {"content": [block for block in blocks if block.get("signature") != CUT_SIGNATURE]}
    return message


def _last_events(index: int, text: str, stop_reason: str, output_tokens: int) -> list[Json]:
    ending = {"stop_reason": stop_reason, "stop_sequence": None}
    return [
        {"type": "content_block_start", "index": index, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": index, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": index},
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": output_tokens}},
        {"type": "message_stop"},
    ]


def _is_remark(block: Json) -> bool:
    """Agent frameworks wrap their own reminders in tags."""
    text = block.get("text")
    return isinstance(text, str) and not text.lstrip().startswith(("<", WARNING_PREFIX))

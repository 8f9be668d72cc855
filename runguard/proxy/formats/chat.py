"""OpenAI Chat Completions."""

import re

from runguard.common.bodies.lenient_json import as_text
from runguard.proxy.formats.base import (
    CALL_NAME,
    NOT_BLANK,
    Answer,
    Cut,
    Format,
    Json,
    Message,
    ToolCall,
    ToolResult,
    count_of,
    encode,
    generated_text,
    name_of,
    object_of,
    objects_of,
    text_of,
    usage_details,
    user_message,
    written,
)
from runguard.proxy.formats.charges import long_cache_writes, note_tier, with_stated_cost
from runguard.proxy.formats.providers import OpenAI
from runguard.wire import Usage


class Chat(Format):
    route = "chat/completions"
    provider = OpenAI()
    streams_usage_on_request = True
    limit_fields = ("max_completion_tokens", "max_tokens")
    notable = re.compile(rb'"(?:usage":\s*\{|error":\s*[{"]|finish_reason":\s*")')
    last_data = b"[DONE]"
    generated = generated_text("content", "arguments", "reasoning_content", "reasoning", "refusal")
    content = re.compile(
        rb'"(?:content|refusal|name|arguments|transcript|data|url)":%b|"content":\s*\[\s*\{' % NOT_BLANK
    )
    prose = generated_text("content", "reasoning_content", "reasoning")
    call_name = CALL_NAME
    fragments = re.compile(rb'"(?:content|tool_calls|function_call)":\s*(?:"[^"]|[\[{])')

    def read_message(self, message: Json) -> Message | None:
        role = message.get("role")
        if role == "user":
            return user_message(message.get("content"))
        if role in ("tool", "function"):
            result = ToolResult(name_of(message.get("tool_call_id")), text_of(message.get("content")))
            return Message(results=[result])
        calls = _calls(message)
        return Message(calls=calls) if calls else None

    def read_event(self, event: Json, answer: Answer) -> None:
        self.read_response(event, answer)
        choices = objects_of(event.get("choices"))
        is_last = not choices or any(choice.get("finish_reason") for choice in choices)
        if is_last and choices:
            answer.is_finishing = answer.has_finish_reason = True
        if _has_counts(event):  # some providers keep a running total on every chunk
            answer.usage_is_final = is_last

    def read_response(self, response: Json, answer: Answer) -> None:
        super().read_response(response if _has_counts(response) else response | {"usage": None}, answer)
        note_tier(response, answer)
        answer.has_failed |= bool(response.get("error"))
        for choice in objects_of(response.get("choices")):
            answer.has_failed |= bool(choice.get("error")) or choice.get("finish_reason") == "error"
            answer.is_cut_off |= choice.get("finish_reason") == "length"
            if not choice.get("index") and not answer.is_start_known:
                _add_fragment(object_of(choice.get("delta") or choice.get("message")), answer)

    def usage(self, answer: Answer) -> Usage:
        reported = answer.usage
        read = object_of(reported.get("prompt_tokens_details"))
        wrote = object_of(reported.get("completion_tokens_details"))
        prompt, total = count_of(reported.get("prompt_tokens")), count_of(reported.get("total_tokens"))
        details = usage_details(
            input_audio_tokens=read.get("audio_tokens"),
            output_audio_tokens=wrote.get("audio_tokens"),
            web_searches=object_of(reported.get("server_tool_use")).get("web_search_requests"),
        )
        usage = Usage(
            input_tokens=prompt,
            # Some providers count reasoning only in the total.
            output_tokens=max(count_of(reported.get("completion_tokens")), total - prompt if prompt else 0),
            cached_input_tokens=count_of(
                read.get("cached_tokens") or reported.get("prompt_cache_hit_tokens")
            ),
            # LiteLLM passes Anthropic's count on under Anthropic's name.
            cache_write_tokens=count_of(
                read.get("cache_write_tokens") or reported.get("cache_creation_input_tokens")
            ),
            details=(details or {}) | long_cache_writes(read) or None,
            service_tier=answer.billing.get("service_tier"),
        )
        return with_stated_cost(usage, reported)

    def with_warning(self, last: Json, text: str) -> list[Json]:
        # Many chat templates take a system message only at the start, and no two user messages in a row.
        content = last.get("content")
        if last.get("role") in ("tool", "function"):
            return [last, {"role": "user", "content": text}]
        if last.get("role") == "user" and isinstance(content, str):
            return [last | {"content": f"{content}\n\n{text}"}]
        if last.get("role") == "user" and isinstance(content, list):
            return [last | {"content": [*content, {"type": "text", "text": text}]}]
        return [last]

    def reply(self, text: str, model: str, reply_id: str, now: int) -> Json:
        message = {"role": "assistant", "content": text}
        return {
            "id": f"chatcmpl-{reply_id}",
            "object": "chat.completion",
            "created": now,
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        }

    def stream(self, reply: Json, with_usage: bool) -> bytes:
        return _last_chunks(
            reply, reply["choices"][0]["message"], "stop", reply["usage"] if with_usage else None
        )

    def ending(self, answer: Answer, cut: Cut, with_usage: bool) -> bytes:
        usage = {
            "prompt_tokens": cut.input_tokens,
            "completion_tokens": cut.output_tokens,
            "total_tokens": cut.input_tokens + cut.output_tokens,
        }
        return _last_chunks(
            cut.last_event, {"content": f"\n\n{cut.note}"}, "length", usage if with_usage else None
        )


def _last_chunks(like: Json, delta: Json, finish_reason: str, usage: Json | None) -> bytes:
    head = {key: like.get(key) for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    chunks: list[Json] = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]},
    ]
    if usage:
        chunks.append({"choices": [], "usage": usage})
    return b"".join(b"data: %b\n\n" % encode(head | chunk) for chunk in chunks) + b"data: [DONE]\n\n"


def _add_fragment(message: Json, answer: Answer) -> None:
    """A stream names each call once, and then sends its arguments in pieces."""
    content = message.get("content")
    answer.text += content if isinstance(content, str) else written(objects_of(content))
    for call in _calls(message):
        latest = answer.calls[-1] if answer.calls else None
        if latest is None or (call.name and not (call.id and call.id == latest.id)):
            answer.calls.append(call)
        elif isinstance(call.args, str):
            latest.args = as_text(latest.args) + call.args


def _has_counts(response: Json) -> bool:
    """Vertex puts a `usage` on every chunk, which until the last holds only its traffic type."""
    return bool(object_of(response.get("usage")).keys() - {"extra_properties"})


def _calls(message: Json) -> list[ToolCall]:
    calls = objects_of(message.get("tool_calls"))
    if not calls and message.get("function_call"):
        calls = [{"function": message["function_call"]}]
    return [_call(call) for call in calls]


def _call(call: Json) -> ToolCall:
    tool = object_of(call.get("function") or call.get("custom"))
    return ToolCall(
        name_of(call.get("id")), name_of(tool.get("name")), tool.get("arguments", tool.get("input"))
    )

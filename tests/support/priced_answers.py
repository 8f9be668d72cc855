"""Answers whose price depends on more than two counts, and a provider that gives one, streamed or not."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from uuid import uuid4

SECRET = "tangerine"  # in every text of an answer, and never in a report of its usage


class Priced(NamedTuple):
    route: str
    model: str
    fields: dict  # of the answer
    due: str
    host: str = ""  # who serves it, if not the model's maker


def _chat(model, due, host="", tier=None, **usage):
    usage = {"prompt_tokens": 10_000, "completion_tokens": 10_000, "total_tokens": 20_000} | usage
    return Priced("chat/completions", model, {"usage": usage, "service_tier": tier}, due, host)


def _responses(due, *calls, **fields):
    usage = {
        "input_tokens": 10_000,
        "input_tokens_details": {"cached_tokens": 4000},
        "output_tokens": 1000,
        "output_tokens_details": {"reasoning_tokens": 500},
        "total_tokens": 11_000,
    }
    output = [{"id": f"ig_{at}", "status": "completed"} | call for at, call in enumerate(calls)]
    return Priced("responses", "gpt-5", {"usage": usage, "output": output} | fields, due)


def _messages(model, due, **usage):
    return Priced("messages", model, {"usage": {"input_tokens": 100_000, "output_tokens": 1000} | usage}, due)


def _gemini(model, due, grounding=None, **usage):
    usage = {"promptTokenCount": 10_000, "candidatesTokenCount": 1290, "totalTokenCount": 11_290} | usage
    return Priced(
        f"models/{model}:generateContent", model, {"usageMetadata": usage, "grounding": grounding}, due
    )


def _step(kind, read, wrote, **more):
    uncached = {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
    return {"type": kind, "input_tokens": read, "output_tokens": wrote} | uncached | more


def _search(kind, **action):
    return {"type": "web_search_call", "action": {"type": kind, **action}}


_PAGE = f"https://{SECRET}.invalid/"
_OWN_STEP = _step("message", 100_000, 1000)

ANSWERS = {
    "audio": _chat(
        "gpt-audio",
        "0.96",
        prompt_tokens_details={"audio_tokens": 10_000},
        completion_tokens_details={"audio_tokens": 10_000},
    ),
    "cached flex": _chat("gpt-5", "0.0511875", tier="flex", prompt_tokens_details={"cached_tokens": 9000}),
    "stated cost": _chat("gpt-5", "4.5", cost=0.5, is_byok=True, cost_details={"upstream_inference_cost": 4}),
    "llama at groq": _chat("llama-3.3-70b-versatile", "0.0138", "groq"),
    "gpt-oss at groq": _chat("openai/gpt-oss-120b", "0.0104", "groq"),
    "priority": _responses("0.036", service_tier="priority"),
    "page opens": _responses(
        "0.028",
        _search("search", query=SECRET),
        _search("open_page", url=_PAGE),
        _search("find_in_page", url=_PAGE, pattern=SECRET),
    ),
    "image tool": _responses(
        "0.1844",
        {"type": "image_generation_call", "quality": "high", "result": "aGk=", "revised_prompt": SECRET},
    ),
    "container": _responses(
        "0.048", {"type": "code_interpreter_call", "container_id": "cntr_1", "code": SECRET, "outputs": None}
    ),
    "advisor": _messages(
        "claude-sonnet-4-6",
        "1.065",
        iterations=[_OWN_STEP, _step("advisor_message", 100_000, 10_000, model="claude-opus-4-8")],
    ),
    "compaction": _messages(
        "claude-opus-4-8", "0.8", iterations=[_step("compaction", 50_000, 1000), _OWN_STEP]
    ),
    "hour's cache and searches": _messages(
        "claude-sonnet-4-5",
        "0.645",
        cache_creation_input_tokens=50_000,
        cache_creation={"ephemeral_1h_input_tokens": 50_000, "ephemeral_5m_input_tokens": 0},
        server_tool_use={"web_search_requests": 3, "web_fetch_requests": 0},
    ),
    "region": _messages("claude-opus-4-8", "0.5775", inference_geo="us"),
    "fast": _messages("claude-opus-4-8", "1.05", speed="fast"),
    "gemini image": _gemini(
        "gemini-2.5-flash-image",
        "0.0417",
        candidatesTokensDetails=[{"modality": "IMAGE", "tokenCount": 1290}],
    ),
    "gemini grounding": _gemini(
        "gemini-2.5-flash-lite", "0.036516", {"webSearchQueries": [SECRET, f"{SECRET}s", SECRET, ""]}
    ),
    "gemini audio": _gemini(
        "gemini-2.5-flash-lite", "0.003516", promptTokensDetails=[{"modality": "AUDIO", "tokenCount": 10_000}]
    ),
}


def answers_at(*routes):
    return [name for name, answer in ANSWERS.items() if answer.route in routes]


def _chat_reply(answer, key):
    head = {"id": f"chatcmpl-{key}", "created": 1, "model": answer.model, "object": "chat.completion"}
    said = {"role": "assistant", "content": SECRET}
    chunk = head | {"object": "chat.completion.chunk", "service_tier": answer.fields["service_tier"]}
    last = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
    if answer.host == "groq":
        last["x_groq"] = {"usage": answer.fields["usage"]}
    events = [
        chunk | {"choices": [{"index": 0, "delta": said, "finish_reason": None}]},
        chunk | last,
        chunk | {"choices": []} | answer.fields,
    ]
    return head | {
        "choices": [{"index": 0, "message": said, "finish_reason": "stop"}]
    } | answer.fields, events


def _responses_reply(answer, key):
    part = {"type": "output_text", "text": SECRET, "annotations": []}
    said = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
    head = {"id": f"resp_{key}", "object": "response", "created_at": 1, "model": answer.model}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "instructions": SECRET}
    reply = head | answer.fields | {"status": "completed", "output": [*answer.fields["output"], said]}
    events = [("created", {"response": head | {"status": "in_progress", "output": []}})]
    for at, item in enumerate(reply["output"]):
        events.append(("output_item.added", {"output_index": at, "item": item | {"content": []}}))
        if item is said:
            place = {"output_index": at, "item_id": "msg_1", "content_index": 0}
            events.append(("output_text.delta", place | {"delta": SECRET, "logprobs": []}))
        if "code" in item:
            place = {"output_index": at, "item_id": item["id"], "code": SECRET}
            events.append(("code_interpreter_call_code.done", place))
        events.append(("output_item.done", {"output_index": at, "item": item}))
    events.append(("completed", {"response": reply}))
    return reply, [{"type": f"response.{kind}", "sequence_number": 0} | event for kind, event in events]


def _messages_reply(answer, key):
    head = {"id": f"msg_{key}", "type": "message", "role": "assistant", "model": answer.model}
    usage = answer.fields["usage"]
    at_start = {name: usage[name] for name in usage.keys() - {"iterations", "server_tool_use"}}
    at_end = {name: usage[name] for name in usage.keys() - {"cache_creation", "speed"}}
    events = [
        {
            "type": "message_start",
            "message": head | {"content": [], "usage": at_start | {"output_tokens": 1}},
        },
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": SECRET}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": at_end},
        {"type": "message_stop"},
    ]
    return head | {
        "content": [{"type": "text", "text": SECRET}],
        "stop_reason": "end_turn",
        "usage": usage,
    }, events


def _gemini_reply(answer, key):
    candidate = {
        "content": {"role": "model", "parts": [{"text": SECRET}]},
        "finishReason": "STOP",
        "index": 0,
    }
    reply = {"responseId": key, "modelVersion": answer.model, "candidates": [candidate]}
    reply["usageMetadata"] = answer.fields["usageMetadata"]
    if grounding := answer.fields["grounding"]:
        candidate["groundingMetadata"] = grounding
    return reply, [reply]


_REPLIES = {"chat/completions": _chat_reply, "responses": _responses_reply, "messages": _messages_reply}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked, answer = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.answer
        reply, events = _REPLIES.get(answer.route, _gemini_reply)(answer, uuid4().hex)
        self.server.response_id = reply.get("id") or reply["responseId"]
        body, kind = json.dumps(reply), "application/json"
        if asked.get("stream") or ":stream" in self.path:
            names = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
            body = "".join(f"{name}data: {json.dumps(e)}\n\n" for name, e in zip(names, events, strict=True))
            body += "data: [DONE]\n\n" if answer.route == "chat/completions" else ""
            kind = "text/event-stream"
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextmanager
def provider_of(answer):
    """Its `url` serves the answer at any path, and its `response_id` is that of the latest."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as provider:
        provider.answer, provider.url = answer, f"http://127.0.0.1:{provider.server_port}"
        threading.Thread(target=provider.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield provider
        finally:
            provider.shutdown()

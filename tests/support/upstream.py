"""A model provider on loopback that speaks Chat Completions, Responses, Messages and Gemini, streamed or not.

    with Upstream() as upstream:
        upstream.script = lambda request: Say(calls=[("search", {"q": "x"})])
        ...  # point a client at upstream.url
        assert len(upstream.requests) == 4

A script may be async, and may return an aiohttp response of its own.
"""

import asyncio
import inspect
import itertools
import json
import re
import socket
import threading
import uuid
from dataclasses import dataclass, field

from aiohttp import web
from multidict import CIMultiDict

ROUTES = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
_GEMINI = re.compile(r"/([^/:]+):(generateContent|streamGenerateContent)$")
_CLAUDE_ON_VERTEX = re.compile(r"/publishers/anthropic/models/(claude[^/:]+):(?:rawPredict|streamRawPredict)")


def gemini_route(model="gemini-2.5-flash", stream=False):
    return f"/v1beta/models/{model}:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}"


@dataclass
class Say:
    """What the model answers."""

    text: str = "Done."
    calls: list = field(default_factory=list)  # of (tool, arguments)
    items: list = field(default_factory=list)  # further output items, in Responses only
    call_id: str | None = None  # one id for every call, as some providers give; default: unique ids
    input_tokens: int = 100  # cached tokens included
    output_tokens: int = 20
    cached_tokens: int = 0
    usage: dict | None = None  # in the format's own fields, on top of the above
    model: str | None = None
    chat_id: str = "chatcmpl-1"  # of an answer in Chat Completions
    thinks: bool = False  # a stream sends its text as reasoning
    repeat: int = 1  # a stream sends its text this many times
    gate: threading.Event | None = None  # a stream waits for it after its first text; a body, before
    cut: bool = False  # drop the connection there
    gzip: bool = False


@dataclass
class Request:
    method: str
    path: str  # as it was sent, with the query
    headers: CIMultiDict
    body: bytes
    is_abandoned: bool = False  # the caller hung up before the answer was complete

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def format(self):
        path = self.path.partition("?")[0]
        if _GEMINI.search(path):
            return "gemini"
        if _CLAUDE_ON_VERTEX.search(path):
            return "messages"
        return next((name for name, route in ROUTES.items() if path.endswith(route[3:])), None)


class Upstream:
    def __init__(self, script=None):
        self.script = script or (lambda request: Say())
        self.requests = []
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *_):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(30)
        self._loop.close()

    def _run(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    async def _start(self):
        app = web.Application(client_max_size=64 << 20)
        app.router.add_route("*", "/{path:.*}", self._serve)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.SockSite(self._runner, self._listener, backlog=1024).start()

    async def _serve(self, incoming):
        request = Request(incoming.method, incoming.raw_path, incoming.headers.copy(), await incoming.read())
        self.requests.append(request)
        try:
            answer = self.script(request)
            answer = await answer if inspect.isawaitable(answer) else answer
            if not isinstance(answer, Say):
                return answer
            if request.format is None or request.method != "POST":
                return web.json_response({"object": "list", "data": [], "has_more": False})
            return await _answer(incoming, request, answer)
        except (asyncio.CancelledError, ConnectionError):
            request.is_abandoned = True
            raise asyncio.CancelledError from None


async def _answer(incoming, request, say):
    asked = request.json
    if request.format == "gemini":
        model, method = _GEMINI.search(request.path.partition("?")[0]).groups()
        asked |= {"model": model, "stream": method != "generateContent"}
    if on_vertex := _CLAUDE_ON_VERTEX.search(request.path):
        asked["model"] = on_vertex[1].replace("@", "-")
    calls = [(say.call_id or f"call_{uuid.uuid4().hex[:12]}", name, args) for name, args in say.calls]
    body, opening, text, ending = _FORMATS[request.format](asked, say, say.model or asked.get("model"), calls)
    streams = bool(asked.get("stream"))
    is_array = request.format == "gemini" and "alt=sse" not in request.path
    frame = _event
    if request.format == "gemini":
        frame = _array_item if is_array else lambda data: f"data: {json.dumps(data)}\r\n\r\n".encode()
    response = web.StreamResponse(
        headers={"Content-Type": "application/json" if is_array else "text/event-stream"}
    )
    if not streams:
        response = web.json_response(body)
    if say.gzip:
        response.enable_compression(web.ContentCoding.gzip)
    if streams:
        await response.prepare(incoming)
        start = b"".join(map(frame, [*opening, text]))
        await response.write(b"[" + start.lstrip(b",\r\n") if is_array else start)
    while say.gate and not say.gate.is_set():
        await asyncio.sleep(0.005)
    if say.cut:
        incoming.transport.close()
    elif streams:
        for event in itertools.chain(itertools.repeat(frame(text), say.repeat - 1), map(frame, ending)):
            await response.write(event)
        if is_array:
            await response.write(b"]")
    return response


def _array_item(data):
    return f",\r\n{json.dumps(data, indent=2)}\n".encode()


def _event(data):
    if isinstance(data, str):
        return f"data: {data}\n\n".encode()
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data, separators=(',', ':'))}\n\n".encode()


# Each format gives its whole body, and as a stream: the opening events, one of text, and the ending events.


def _chat(asked, say, model, calls):
    usage = {
        "prompt_tokens": say.input_tokens,
        "completion_tokens": say.output_tokens,
        "total_tokens": say.input_tokens + say.output_tokens,
        "prompt_tokens_details": {"cached_tokens": say.cached_tokens},
    } | (say.usage or {})
    tool_calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        for id, name, args in calls
    ]
    head = {"id": say.chat_id, "object": "chat.completion", "created": 1, "model": model}
    finish = "tool_calls" if calls else "stop"
    message = {"role": "assistant", "content": say.text} | ({"tool_calls": tool_calls} if calls else {})
    body = head | {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}
    with_usage = (asked.get("stream_options") or {}).get("include_usage")
    head["object"] = "chat.completion.chunk"

    def chunk(finish_reason=None, **delta):
        choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
        return head | {"choices": choices} | ({"usage": None} if with_usage else {})

    ending = []
    for index, call in enumerate(tool_calls):
        function = call["function"]
        ending += [
            chunk(tool_calls=[call | {"index": index, "function": function | {"arguments": ""}}]),
            chunk(tool_calls=[{"index": index, "function": {"arguments": function["arguments"]}}]),
        ]
    ending += [chunk(finish), *([head | {"choices": [], "usage": usage}] if with_usage else []), "[DONE]"]
    return (
        body,
        [chunk(role="assistant", content="")],
        chunk(**{"reasoning_content" if say.thinks else "content": say.text}),
        ending,
    )


def _responses(asked, say, model, calls):
    part = {"type": "output_text", "text": say.text, "annotations": []}
    message = {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "status": "completed",
        "content": [part],
    }
    items = [
        {
            "type": "function_call",
            "id": f"fc_{id}",
            "status": "completed",
            "call_id": id,
            "name": name,
            "arguments": json.dumps(args),
        }
        for id, name, args in calls
    ] + say.items
    body = {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "model": model,
        "output": [message, *items],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": say.input_tokens,
            "input_tokens_details": {"cached_tokens": say.cached_tokens},
            "output_tokens": say.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": say.input_tokens + say.output_tokens,
        }
        | (say.usage or {}),
    }
    numbers = itertools.count()
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}

    def event(kind, **fields):
        return {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}

    opening = [
        event("created", response=body | {"status": "in_progress", "output": [], "usage": None}),
        event("output_item.added", output_index=0, item=message | {"content": []}),
        event("content_part.added", **place, part=part | {"text": ""}),
    ]
    text = event("output_text.delta", **place, delta=say.text, logprobs=[])
    if say.thinks:
        message = {"type": "reasoning", "id": "rs_1", "summary": []}
        opening[1:] = [event("output_item.added", output_index=0, item=message)]
        text = event(
            "reasoning_summary_text.delta", item_id="rs_1", output_index=0, summary_index=0, delta=say.text
        )
    ending = [event("output_item.done", output_index=0, item=message)]
    for index, item in enumerate(items, 1):
        ending += [event(f"output_item.{kind}", output_index=index, item=item) for kind in ("added", "done")]
    return body, opening, text, [*ending, event("completed", response=body)]


def _messages(asked, say, model, calls):
    usage = {
        "input_tokens": say.input_tokens - say.cached_tokens,
        "cache_read_input_tokens": say.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": say.output_tokens,
    } | (say.usage or {})
    blocks = [{"type": "tool_use", "id": id, "name": name, "input": args} for id, name, args in calls]
    stop = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    id = f"msg_{uuid.uuid4().hex}" if "thread" in asked else "msg_1"
    head = {"id": id, "type": "message", "role": "assistant", "model": model}
    body = head | stop | {"content": [{"type": "text", "text": say.text}, *blocks], "usage": usage}
    begun = head | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    opening = [
        {"type": "message_start", "message": begun},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    ]
    text = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": say.text}}
    if say.thinks:
        opening[1]["content_block"] = {"type": "thinking", "thinking": "", "signature": ""}
        text["delta"] = {"type": "thinking_delta", "thinking": say.text}
    ending = [{"type": "content_block_stop", "index": 0}]
    for index, block in enumerate(blocks, 1):
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        ending += [
            {"type": "content_block_start", "index": index, "content_block": block | {"input": {}}},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    totals = {"type": "message_delta", "delta": stop, "usage": {"output_tokens": say.output_tokens}}
    return body, opening, text, [*ending, totals, {"type": "message_stop"}]


def _gemini(asked, say, model, calls):
    usage = {
        "promptTokenCount": say.input_tokens,
        "candidatesTokenCount": say.output_tokens,
        "totalTokenCount": say.input_tokens + say.output_tokens,
    }
    usage |= ({"cachedContentTokenCount": say.cached_tokens} if say.cached_tokens else {}) | (say.usage or {})
    made = [
        {"functionCall": {"name": name, "args": args}, "thoughtSignature": "c2lnbmVk"}
        for _, name, args in calls
    ]
    said = {"text": say.text} | ({"thought": True} if say.thinks else {})

    def response(parts, usage, **finish):
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0} | finish
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model, "responseId": "r1"}

    so_far = {"promptTokenCount": say.input_tokens, "totalTokenCount": say.input_tokens}
    last = response(made or [{"text": ""}], usage, finishReason="STOP")
    return response([said, *made], usage, finishReason="STOP"), [], response([said], so_far), [last]


_FORMATS = {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini}

"""A model provider that streams 300 events as OpenAI does, one write each: some text, and then a tool call."""

import asyncio
import itertools
import json
import os
import random
from typing import Any

from starlette.types import Receive, Scope, Send

from benchmarks.speed.text import code, prose

_EVENTS = 300
_TEXT_EVENTS = 150
_CHARACTERS_PER_EVENT = 5
_PAUSE_SECONDS = float(os.environ["EVENT_PAUSE_SECONDS"])
_HEAD = {
    "id": "chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG",
    "object": "chat.completion.chunk",
    "created": 1_790_000_000,
    "model": "gpt-4.1-mini-2025-04-14",
    "service_tier": "default",
    "system_fingerprint": "fp_fc9f1d7035",
}
_USAGE = {
    "prompt_tokens": 100_000,
    "completion_tokens": _EVENTS,
    "total_tokens": 100_000 + _EVENTS,
    "prompt_tokens_details": {"cached_tokens": 98_304},
}


def _answer(rng: random.Random) -> list[bytes]:
    text = f"{prose(rng, 300)} → naïve “{prose(rng, 500)}”"
    arguments = json.dumps({"path": "src/app.py", "text": code(rng, 1000)})
    call = {"index": 0, "id": "call_1", "type": "function", "function": {"name": "edit", "arguments": ""}}
    deltas: list[dict[str, Any]] = [
        {"role": "assistant", "content": ""},
        *({"content": piece} for piece in _pieces(text, _TEXT_EVENTS)),
        {"tool_calls": [call]},
    ]
    for piece in _pieces(arguments, _EVENTS - len(deltas) - 3):
        deltas.append({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]})
    return [
        *(_chunk(delta, None) for delta in deltas),
        _chunk({}, "tool_calls"),
        _event({"choices": [], "usage": _USAGE}),
        b"data: [DONE]\n\n",
    ]


def _pieces(text: str, count: int) -> list[str]:
    """The last piece takes what is left."""
    starts = [place * _CHARACTERS_PER_EVENT for place in range(count)]
    return [text[start:end] for start, end in itertools.pairwise([*starts, len(text)])]


def _chunk(delta: dict[str, Any], finish_reason: str | None) -> bytes:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
    return _event({"choices": [choice], "usage": None})


def _event(fields: dict[str, Any]) -> bytes:
    return f"data: {json.dumps(_HEAD | fields, separators=(',', ':'), ensure_ascii=False)}\n\n".encode()


_answers = itertools.cycle([_answer(random.Random(seed)) for seed in range(20)])


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    while (await receive()).get("more_body"):
        pass
    headers = [(b"content-type", b"text/event-stream")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    for event in next(_answers):
        await send({"type": "http.response.body", "body": event, "more_body": True})
        await asyncio.sleep(_PAUSE_SECONDS)
    await send({"type": "http.response.body"})

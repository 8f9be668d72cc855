"""Answers that hold nothing for the client, and yet are no fault."""

import itertools

import pytest
from aiohttp import web

GEMINI = "/v1beta/models/gemini-2.5-flash:generateContent"


def thoughts(token, finish_reason="CONTINUATION"):
    candidate = {
        "content": {"role": "model", "parts": [{"text": "Let me see.", "thought": True}]},
        "finishReason": finish_reason,
        "continuationToken": token,
    }
    usage = {"promptTokenCount": 9, "thoughtsTokenCount": 50}
    return web.json_response({"candidates": [candidate], "usageMetadata": usage})


def statuses(app, path, bodies):
    return [app.http.post(path, json=body, headers={"X-Session-ID": "s"}).status_code for body in bodies]


def asking(**more):
    return {"contents": [{"role": "user", "parts": [{"text": "Prove it."}]}], **more}


@pytest.mark.parametrize("field", ["continuationToken", "continuation_token"])
def test_the_parts_of_one_long_answer_pass(app, upstream, field):
    tokens = itertools.count()
    upstream.script = lambda request: thoughts(f"t{next(tokens)}")
    bodies = [*[asking()] * 5, *(asking(**{field: f"t{n}"}) for n in range(4, 10))]
    assert statuses(app, GEMINI, bodies) == [200] * 11


@pytest.mark.parametrize(("token", "finish_reason"), [("same", "CONTINUATION"), ("checkpoint", "STOP")])
def test_a_continuation_that_gets_no_further_is_stopped(app, upstream, token, finish_reason):
    upstream.script = lambda request: thoughts(token, finish_reason)
    assert statuses(app, GEMINI, [asking(continuationToken="same")] * 5) == [200] * 4 + [400]
    assert statuses(app, GEMINI, [asking(continuationToken="other")]) == [200]


@pytest.mark.parametrize(
    ("fields", "last"),
    [
        ({"prompt_cache_options": {"prewarm": True}}, 200),
        ({"generate": False}, 200),
        ({"prompt_cache_options": {"prewarm": False}}, 429),
    ],
)
def test_warming_a_cache_asks_for_no_answer(app, upstream, fields, last):
    nothing = {"id": "", "status": "completed", "output": [], "usage": {"input_tokens": 9}}
    upstream.script = lambda request: web.json_response(nothing)
    body = {"model": "gpt-5", "input": "The manual.", **fields}
    assert statuses(app, "/v1/responses", [body] * 5) == [200] * 4 + [last]

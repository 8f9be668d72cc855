"""Requests that stop work, and paid routes whose prices take more than the price list."""

import asyncio
import json
import threading
from decimal import Decimal

import pytest
from aiohttp import web

from tests.proxy.leaving import connected_to
from tests.proxy.test_money import purse
from tests.proxy.test_other_routes import answering, sdk
from tests.proxy.test_providers import gemini
from tests.support.backends import wait_until

SESSION = {"X-Session-ID": "s"}
INTERRUPT, MESSAGE = {"type": "user.interrupt"}, {"type": "user.message", "content": "Go on"}
STOPPING = [
    ("POST /v1/sessions/s1/events?beta=true", {"events": [INTERRUPT]}),
    ("POST /v1/agents/sessions/s1/events", {"events": [{"type": "agent.session.input.cancel"}]}),
    ("POST /v1/sessions/s1/archive", {}),
    ("POST /v1/environments/e1/work/w1/stop", {}),
    ("POST /v1/realtime/calls/c1/reject", {}),
    ("POST /v1beta/interactions/i1/cancel", {}),
    ("PATCH /v1beta/triggers/t1", {"status": "paused"}),
    ("DELETE /v1/agents/sessions/s1", {}),
]
STARTING = [
    *(
        ("POST /v1/sessions/s1/events", {"events": events})
        for events in ([INTERRUPT, MESSAGE], [MESSAGE], [], [[INTERRUPT]], [{"type": {}}], INTERRUPT)
    ),
    ("POST /v1/agents/sessions", {"events": [INTERRUPT]}),
    ("PATCH /v1beta/triggers/t1", {"status": "active"}),
]


def send(app, request, body):
    return app.http.request(*request.split(), json=body, headers=SESSION)


@pytest.mark.parametrize("obstacle", ["budget", "stop", "rate"])
def test_what_only_stops_work_always_passes(proxied, upstream, server, monkeypatch, obstacle):
    app, upstream.script = proxied(budget={"max_usd": 0 if obstacle == "budget" else 10}), answering({})
    if obstacle == "stop":
        app.admin.post("/api/apps/shop/stop").raise_for_status()
    if obstacle == "rate":
        monkeypatch.setattr(server.services.rate_limiter, "allows", lambda *_: False)
    assert [request for request in STARTING if send(app, *request).status_code not in (400, 429)] == []
    assert upstream.requests == []
    assert [request for request in STOPPING if send(app, *request).status_code != 200] == []
    assert [request.json for request in upstream.requests] == [body for _, body in STOPPING]


def test_only_new_work_is_charged(app, upstream):
    upstream.script = answering({})
    for request in STOPPING + STARTING:
        assert send(app, *request).status_code == 200
    assert purse(app) == (Decimal("0.1") * len(STARTING), 0)


@pytest.mark.parametrize("streams", [False, True])
def test_azures_header_names_the_model_behind_a_deployment(app, upstream, streams):
    answer = {"model": "prod", "output": [], "usage": {"input_tokens": 100_000, "output_tokens": 10_000}}
    event = f"data: {json.dumps({'type': 'response.completed', 'response': answer})}\n\n"
    upstream.script = lambda request: web.Response(
        text=event if streams else json.dumps(answer),
        content_type="text/event-stream" if streams else "application/json",
        headers={"x-ms-served-model": "gpt-5-nano-2025-08-07"},
    )
    response = send(app, "POST /openai/v1/responses", {"model": "prod", "input": "Hi", "stream": streams})
    assert "fallback" not in response.headers.get("x-runguard-warning", "")
    assert purse(app) == (Decimal("0.009"), 0)


COUNTED = {
    "total_input_tokens": 100_000,
    "total_cached_tokens": 50_000,
    "total_output_tokens": 4000,
    "total_thought_tokens": 6000,
    "grounding_tool_count": [{"type": "google_search", "count": 2}],
}
INTERACTION = {"id": "v1_Ab", "status": "completed", "model": "gemini-3.5-flash", "usage": COUNTED}
INTERACTION_USD = Decimal("0.2005")


@pytest.mark.filterwarnings("ignore:Interactions usage")
@pytest.mark.parametrize("streams", [False, True])
def test_an_interaction_is_charged_its_usage(app, upstream, streams):
    ending = {"event_type": "interaction.completed", "interaction": INTERACTION}
    upstream.script = answering([ending] if streams else INTERACTION)
    with gemini(app) as client:
        answer = client.interactions.create(model="gemini-3.5-flash", input="Hi", stream=streams)
        assert (list(answer)[-1].interaction if streams else answer).status == "completed"
    assert purse(app) == (INTERACTION_USD, 0)


def test_an_interaction_holds_its_longest_answer_and_is_charged_though_its_client_leaves(app, upstream):
    has_left = threading.Event()

    async def slowly(request):
        while not has_left.is_set():
            await asyncio.sleep(0.005)
        return web.json_response(INTERACTION)

    upstream.script = slowly
    with connected_to(app, "/v1beta/interactions", {"model": "gemini-3.5-flash", "input": "Hi"}):
        wait_until(lambda: upstream.requests)
        held = purse(app)[1]
    app.session()  # by when the server has seen it leave
    has_left.set()

    wait_until(lambda: purse(app)[1] == 0)
    assert held > purse(app)[0] == INTERACTION_USD


@pytest.mark.parametrize("in_background", [False, True])
def test_only_a_background_interaction_stays_held_when_its_stream_breaks_off(app, upstream, in_background):
    started = {"event_type": "interaction.start", "interaction": {"id": "v1_Ab", "status": "in_progress"}}
    upstream.script = answering([started])
    asked = {"model": "gemini-3.5-flash", "input": "Hi", "stream": True, "background": in_background}
    send(app, "POST /v1beta/interactions", asked)
    assert [usd > 0 for usd in purse(app)] == [not in_background, in_background]

    upstream.script = answering(INTERACTION)
    app.http.get("/v1beta/interactions/v1_Ab")
    assert (purse(app) == (INTERACTION_USD, 0)) is in_background


def test_a_background_interaction_is_held_until_it_is_retrieved(app, upstream):
    upstream.script = answering({"id": "v1_Ab", "status": "in_progress"})
    send(app, "POST /v1beta/interactions", {"model": "gemini-3.5-flash", "input": "Hi", "background": True})
    app.http.get("/v1beta/interactions/v1_Ab")
    spent, held = purse(app)
    assert spent == 0 < held
    upstream.script = answering(INTERACTION)
    for _ in range(2):
        app.http.get("/v1beta/interactions/v1_Ab")
        assert purse(app) == (INTERACTION_USD, 0)


def test_openai_bills_only_the_input_of_a_decision(app, upstream):
    usage = {"input_tokens": 200_000, "output_tokens": 50_000}
    upstream.script = answering({"model": "gpt-6-luna", "answers": [], "usage": usage})
    sdk(app).decisions.create(model="gpt-6-luna", input="Hi", questions=[])
    assert purse(app) == (Decimal("0.02"), 0)


@pytest.mark.parametrize(
    ("path", "body", "answer", "due"),
    [
        (
            "/v1beta/decisions",
            {"model": "gemini-decision-1"},
            {"usage": {"total_input_tokens": 10**6}},
            "0.1",
        ),
        ("/v1/images/generations", {"model": "dall-e-3", "quality": "hd", "size": "1792x1024"}, {}, "0.12"),
        ("/v1/images/generations", {"model": "dall-e-2", "n": 10, "size": "512x512"}, {}, "0.18"),
        ("/v1/containers", {"name": "c", "memory_limit": "64g"}, {}, "1.92"),
        ("/v1/videos", {"prompt": "A cat"}, {}, "0.4"),
        ("/v1/videos/v1/remix", {}, {"model": "sora-2-pro", "seconds": "12", "size": "1792x1024"}, "6"),
        ("/v1beta/models/veo-3.1-generate-001:predictLongRunning", {}, {}, "3.2"),
        (
            "/v1beta/models/veo-3.1-fast-generate-001:predictLongRunning",
            {"parameters": {"durationSeconds": 4, "resolution": "4k"}},
            {},
            "1.2",
        ),
    ],
)
def test_what_is_sold_by_the_piece(app, upstream, path, body, answer, due):
    upstream.script = answering(answer)
    assert send(app, f"POST {path}", body).status_code == 200
    assert purse(app) == (Decimal(due), 0)

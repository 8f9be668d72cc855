"""Claude and chat on Vertex AI, through the SDKs that call them."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import anthropic
import openai
import pytest
from aiohttp import web

from runguard.proxy.formats import PROVIDERS
from tests.proxy import agents
from tests.proxy.agents import REFUSED, Agent, looping, orders, paging, user
from tests.proxy.test_money import purse
from tests.proxy.test_stored_keys import KEYS, keys_sent
from tests.support.backends import wait_until
from tests.support.upstream import Say, Upstream

TOKEN = "ya29.made-up"
PLACE = "projects/p/locations/us-east5"
MODELS = {"messages": "claude-sonnet-4-5@20250929", "chat": "google/gemini-3.1-pro-preview"}
CLAUDE = f"/v1/{PLACE}/publishers/anthropic/models/{MODELS['messages']}"
ASKED = {"messages": [user()], "max_tokens": 1000}
SESSION = {"X-Session-ID": "s"}

both_formats = pytest.mark.parametrize("format", MODELS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def others():
    """Stands for OpenAI and Anthropic."""
    with Upstream() as others:
        yield others


@pytest.fixture
def proxied(server, upstream, others, monkeypatch):
    monkeypatch.setattr(agents, "MODELS", MODELS)
    urls = {"gemini_upstream": upstream.url, "openai_upstream": others.url, "anthropic_upstream": others.url}
    yield lambda **policy: server.new_app(**urls | policy)
    assert not others.requests


def agent_on(app, format, stream=False, version="v1", region="us-east5", session="s", token=TOKEN):
    agent = Agent(app, format, stream, session)
    headers = {"X-RunGuard-Key": app.key} | ({"X-Session-ID": session} if session else {})
    shared = {"default_headers": headers, "http_client": agent.client._client}
    url = f"{app.url}/{version}"
    if format == "chat":
        url += f"/projects/p/locations/{region}/endpoints/openapi"
        agent.client = openai.OpenAI(base_url=url, api_key=token, **shared)
    else:
        agent.client = anthropic.AnthropicVertex(
            base_url=url, region=region, project_id="p", access_token=token, **shared
        )
    return agent


def spent(app):
    wait_until(lambda: purse(app)[1] == 0)
    return purse(app)[0]


@both_formats
@pytest.mark.parametrize(("stream", "version", "session"), [(False, "v1", "s"), (True, "v1beta1", None)])
def test_a_loop_is_stopped_and_the_sdk_does_not_retry(app, upstream, format, stream, version, session):
    upstream.script = looping
    agent = agent_on(app, format, stream, version, session=session)
    with pytest.raises(REFUSED) as refused:
        agent.run()
    assert agent.statuses == [200] * len(upstream.requests) + [429]
    error = refused.value.response.json()
    assert (error["reason"], error["error"]["type"]) == ("spiral", "rate_limit_error")
    assert error.get("type") == ("error" if format == "messages" else None)
    method = "streamRawPredict" if stream else "rawPredict"
    route = f"publishers/anthropic/models/{MODELS[format]}:{method}"
    route = route if format == "messages" else "endpoints/openapi/chat/completions"
    assert {request.path for request in upstream.requests} == {f"/{version}/{PLACE}/{route}"}
    assert keys_sent(upstream) == {"authorization": f"Bearer {TOKEN}"}
    assert ("model" in upstream.requests[-1].json) == (format == "chat")


@both_formats
@streamed_or_not
def test_a_trip_can_be_a_reply(proxied, upstream, format, stream):
    upstream.script = looping
    answer = agent_on(proxied(proxy_on_trip="reply"), format, stream).run()
    assert answer.startswith("RunGuard stopped this run.")


@both_formats
def test_healthy_work_is_one_session_without_an_id(app, upstream, format):
    upstream.script = paging(6)
    assert agent_on(app, format, session=None).run(tool=orders) == "Done."
    assert len(upstream.requests) == 7
    wait_until(lambda: app.admin.get("/api/runs").json()["runs"])
    assert len(app.admin.get("/api/runs").json()["runs"]) == 1


@streamed_or_not
@pytest.mark.parametrize(
    ("format", "region", "usd"),
    [
        ("messages", "global", "0.048"),  # at $3, $0.30 and $15 a million
        ("messages", "us-east5", "0.0528"),
        ("chat", "global", "0.034"),  # at $2, $0.20 and $12
        ("chat", "eu", "0.0374"),
    ],
)
def test_a_region_costs_a_tenth_more(app, upstream, format, stream, region, usd):
    usage = {"inference_geo": "not_available"} if format == "messages" else None
    say = Say(input_tokens=20_000, cached_tokens=10_000, output_tokens=1000, usage=usage)
    upstream.script = lambda request: say
    agent_on(app, format, stream, region=region).run()
    assert spent(app) == Decimal(usd)


@pytest.mark.parametrize("has_counts", [True, False])
def test_chat_is_charged_for_its_traffic_type_and_its_reasoning(app, upstream, has_counts):
    traffic = {"extra_properties": {"google": {"traffic_type": "ON_DEMAND_PRIORITY"}}}
    counts = {"prompt_tokens": 10_000, "completion_tokens": 100, "total_tokens": 11_000} if has_counts else {}
    chunks = [
        {"choices": [{"index": 0, "delta": {"role": "assistant", "content": "Done."}}], "usage": traffic},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": traffic | counts},
    ]
    stream = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    upstream.script = lambda request: web.Response(text=stream, content_type="text/event-stream")
    client = agent_on(app, "chat", region="global").client
    assert len(list(client.chat.completions.create(model=MODELS["chat"], stream=True, **ASKED))) == 2
    assert spent(app) == Decimal("0.0576") if has_counts else spent(app) > 0


def test_the_hold_is_for_the_model_in_the_path(app, upstream):
    gate = threading.Event()
    upstream.script = lambda request: Say(gate=gate)
    body = ASKED | {"model": "claude-3-haiku"}
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(app.http.post, f"{CLAUDE}:rawPredict", json=body, headers=SESSION)
        try:
            wait_until(lambda: upstream.requests)
            held = purse(app)[1]
        finally:
            gate.set()
    assert answer.result().status_code == 200
    assert Decimal("0.0165") < held < Decimal("0.02")


@both_formats
def test_allowed_models_apply(proxied, upstream, format):
    assert agent_on(proxied(allowed_models=[MODELS[format]]), format).run() == "Done."
    with pytest.raises((anthropic.PermissionDeniedError, openai.PermissionDeniedError), match=MODELS[format]):
        agent_on(proxied(allowed_models=["claude-haiku-*"]), format).run()
    assert len(upstream.requests) == 1


def test_a_deployed_endpoint_is_its_own_model(proxied):
    app = proxied(allowed_models=["123", "google/*"])
    body = ASKED | {"model": MODELS["chat"]}
    answers = [app.http.post(f"/v1/{PLACE}/endpoints/{id}/chat/completions", json=body) for id in (123, 456)]
    assert [answer.status_code for answer in answers] == [200, 403]


def test_only_counting_passes_a_spent_budget(proxied, upstream):
    app = proxied(allowed_models=["claude-sonnet-*", "mistral-*"], budget={"max_usd": "0.05"})
    upstream.script = lambda request: web.json_response({"input_tokens": 7})
    mistral = f"/v1/{PLACE}/publishers/mistralai/models/mistral-large-2411:rawPredict"
    for _ in range(2):
        answer = app.http.post(mistral, json=ASKED, headers=SESSION)
    assert answer.json()["reason"] == "budget"
    before, messages = spent(app), agent_on(app, "messages").client.messages
    assert messages.count_tokens(model=MODELS["messages"], messages=[user()]).input_tokens == 7
    with pytest.raises(anthropic.PermissionDeniedError, match="claude-opus-4-6"):
        messages.count_tokens(model="claude-opus-4-6", messages=[user()])
    with pytest.raises(anthropic.RateLimitError):
        messages.create(model=MODELS["messages"], **ASKED)
    assert spent(app) == before


@both_formats
@pytest.mark.parametrize(
    ("key", "sent"),
    [(TOKEN, {"authorization": f"Bearer {TOKEN}"}), ("AQ.made-up-key", {"x-goog-api-key": "AQ.made-up-key"})],
)
def test_googles_stored_key_is_used(app, upstream, format, key, sent):
    app.admin.put("/api/account/policy", json={"gemini_upstream": upstream.url}).raise_for_status()
    for name, stored in (("gemini", key), ("openai", "sk-proj-made-up"), ("anthropic", "sk-ant-made-up")):
        app.admin.put(f"{KEYS}/{name}", json={"key": stored}).raise_for_status()
    assert agent_on(app, format, token=app.key).run() == "Done."
    assert keys_sent(upstream) == sent


@both_formats
@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_without_a_vertex_upstream_nobody_gets_the_request(app, upstream, monkeypatch, format, version):
    monkeypatch.setattr(type(PROVIDERS["gemini"]), "url", upstream.url)
    with pytest.raises((anthropic.NotFoundError, openai.NotFoundError), match="gemini_upstream"):
        agent_on(app, format, version=version).run()
    assert not upstream.requests


def test_a_named_upstream_may_be_a_region_or_an_endpoint(proxied, upstream):
    endpoint = f"/v1beta1/{PLACE}/endpoints/openapi"
    app = proxied(upstreams={"east": {"url": upstream.url}, "chat": {"url": upstream.url + endpoint}})
    assert agent_on(app, "messages", version="to/east/v1").run() == "Done."
    app.http.post("/to/chat/chat/completions", json=ASKED | {"model": MODELS["chat"]}).raise_for_status()
    paths = [request.path for request in upstream.requests]
    assert paths == [f"{CLAUDE}:rawPredict", f"{endpoint}/chat/completions"]

"""Routes that carry no conversation, through the real OpenAI SDK, on both stores."""

import asyncio
import contextlib
import io
import json
import threading
import wave
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import openai
import pytest
from aiohttp import web
from google import genai

from tests.dashboard.visitor import Visitor, policy_of
from tests.proxy.agents import REFUSED, Agent, looping
from tests.proxy.test_money import purse
from tests.support.backends import wait_until
from tests.support.state import spent_today

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")  # the SDK, of old routes

CAPPED = {"app_daily_usd": 1000}
PICTURE = ("a.png", b"\x89PNG" * 100)
DRAWN = {"input_tokens": 3000, "output_tokens": 4000, "input_tokens_details": {"image_tokens": 2000}}
HEARD = {"input_tokens": 1100, "output_tokens": 500, "input_token_details": {"audio_tokens": 1000}}
WRITTEN = {"prompt_tokens": 1000, "completion_tokens": 2000}
EMBEDDED = {"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 250_000}}
TEXT = {"choices": [{"text": "Once", "index": 0}]}


def sound(seconds):
    with wave.open(file := io.BytesIO(), "wb") as recording:
        recording.setparams((1, 1, 8000, 0, "NONE", ""))
        recording.writeframes(bytes(8000 * seconds))
    return "a.wav", file.getvalue()


def answering(reply, status=200):
    """A dict is JSON, a list is a stream of events, and bytes are sent as they are."""
    if isinstance(reply, dict):
        return lambda request: web.json_response(reply, status=status)
    if isinstance(reply, bytes):
        return lambda request: web.Response(body=reply)
    events = "".join(f"data: {json.dumps(event)}\n\n" for event in reply)
    return lambda request: web.Response(text=events, content_type="text/event-stream")


def sdk(app, session="s"):
    return Agent(app, "chat", session=session).client.with_options(max_retries=0)


def embed(client, model="text-embedding-3-large", text="a chapter"):
    return client.embeddings.with_raw_response.create(model=model, input=[text])


def complete(client, **more):
    return client.completions.create(model="gpt-3.5-turbo-instruct", prompt="Tell a story", **more)


def setup_page(app, then=lambda visitor, page: page):
    visitor = Visitor(app.url)
    with contextlib.closing(visitor.http):
        visitor.sign_in(app.admin_key)
        return then(visitor, visitor.open("/apps/shop/setup"))


@pytest.fixture
def server(any_server):
    return any_server


PAID = {
    "embeddings": (embed, EMBEDDED, "0.0325"),
    "completions": (complete, TEXT | {"usage": WRITTEN}, "0.0055"),
    "streamed completions": (
        lambda c: [chunk.choices[0].text for chunk in complete(c, stream=True)],
        [TEXT, {"choices": [], "usage": WRITTEN}],
        "0.0055",
    ),
    "compact": (
        lambda c: c.responses.compact(model="gpt-5", input="Hello"),
        {"usage": {"input_tokens": 100_000, "output_tokens": 1000}},
        "0.135",
    ),
    "image": (lambda c: c.images.generate(model="gpt-image-1", prompt="A cat"), {"usage": DRAWN}, "0.185"),
    "streamed edit": (
        lambda c: list(c.images.edit(model="gpt-image-1.5", prompt="A cat", image=PICTURE, stream=True)),
        [{"type": "image_edit.partial_image"}, {"type": "image_edit.completed", "usage": DRAWN}],
        "0.149",
    ),
    "variation": (
        lambda c: c.images.create_variation(model="gpt-image-1", image=PICTURE),
        {"usage": DRAWN},
        "0.185",
    ),
    "speech": (lambda c: c.audio.speech.create(model="tts-1", voice="ash", input="é" * 4000), b"mp3", "0.06"),
    "streamed speech": (
        lambda c: c.audio.speech.create(
            model="gpt-4o-mini-tts", voice="ash", input="Hi", stream_format="sse"
        ),
        [{"type": "speech.audio.done", "usage": {"input_tokens": 1000, "output_tokens": 5000}}],
        "0.0606",
    ),
    "transcription in seconds": (
        lambda c: c.audio.transcriptions.create(model="whisper-1", file=sound(1)),
        {"text": "Hi", "usage": {"type": "duration", "seconds": 600}},
        "0.06",
    ),
    "streamed transcription in tokens": (
        lambda c: list(c.audio.transcriptions.create(model="gpt-4o-transcribe", file=sound(1), stream=True)),
        [{"type": "transcript.text.done", "text": "Hi", "usage": HEARD}],
        "0.01125",
    ),
    "translation with no usage": (
        lambda c: c.audio.translations.create(model="whisper-1", file=sound(180), response_format="text"),
        b"Hi",
        "0.018",
    ),
}


@pytest.mark.parametrize("case", PAID)
def test_a_paid_route_is_charged_its_price_until_the_budget_is_spent(server, proxied, upstream, case):
    call, reply, price = PAID[case]
    app, upstream.script = proxied(budget=CAPPED), answering(reply)
    call(sdk(app))
    assert purse(app) == (Decimal(price), 0)
    call(sdk(app, session=None))
    spend = spent_today(server, app)
    assert (spend.usd, spend.held_usd) == (2 * Decimal(price), 0)

    app.set_policy(openai_upstream=upstream.url, budget={"app_daily_usd": price})
    for session in ("s", None):
        with pytest.raises(openai.RateLimitError, match="Today this app"):
            call(sdk(app, session))
    assert len(upstream.requests) == 2


@pytest.mark.parametrize("status", [200, 500])
def test_an_error_costs_nothing(app, upstream, status):
    upstream.script = answering({"error": {"message": "Overloaded"}}, status)
    app.http.post("/v1/images/generations", json={"model": "gpt-image-1"}, headers={"X-Session-ID": "s"})
    assert purse(app) == (0, 0)


@pytest.mark.parametrize(
    "route", ["embeddings", "completions", "images/edits", "audio/speech", "audio/translations"]
)
def test_a_bad_body_is_left_to_the_provider(app, upstream, route):
    upstream.script = answering({"error": {"message": "Bad"}}, 400)
    odd = {"model": [], "input": {"a": None}, "prompt": [[], 1], "n": "9" * 99, "max_tokens": 1e300}
    for kind, content in [
        ("multipart/form-data", b"--"),
        ("multipart/form-data; boundary=x", b"--x\r\n\xff"),
        ("application/json", b"[1"),
        ("application/json", json.dumps(odd)),
    ]:
        assert (
            app.http.post(f"/v1/{route}", content=content, headers={"content-type": kind}).status_code == 400
        )


def test_parallel_requests_hold_their_cost(proxied, upstream):
    app, gate = proxied(budget={"max_usd": "0.2", "max_wait_seconds": 0}), threading.Event()

    async def slowly(request):
        while not gate.is_set():
            await asyncio.sleep(0.005)
        return web.Response(body=b"mp3")

    def speak():
        speech = {"model": "tts-1", "input": "a" * 4000}
        return app.http.post("/v1/audio/speech", json=speech, headers={"X-Session-ID": "s"})

    upstream.script = slowly
    with ThreadPoolExecutor(10) as pool:
        calls = [pool.submit(speak) for _ in range(10)]
        wait_until(lambda: sum(call.done() for call in calls) + len(upstream.requests) == 10)
        gate.set()
    refused = [call.result().json()["code"] for call in calls if not call.result().is_success]
    assert (refused, purse(app)) == (["budget_held"] * 6, (Decimal("0.24"), 0))


@pytest.mark.parametrize(("seconds", "usd"), [(0, "0"), (30, "0.06")])
def test_a_connection_that_breaks_once_the_provider_has_worked_is_charged(
    server, app, upstream, seconds, usd
):
    def hang_up(request):
        server.clock.advance(seconds)
        raise ConnectionError

    upstream.script = hang_up
    with pytest.raises(openai.InternalServerError):
        sdk(app).audio.speech.create(model="tts-1", voice="ash", input="a" * 4000)
    assert purse(app) == (Decimal(usd), 0)


def test_a_request_whose_client_gives_up_is_charged_its_estimate(app, upstream):
    async def never(request):
        await asyncio.Event().wait()

    upstream.script = never
    with pytest.raises(openai.APITimeoutError):
        sdk(app).audio.speech.create(model="tts-1", voice="ash", input="a" * 4000, timeout=1)
    wait_until(lambda: purse(app) == (Decimal("0.06"), 0))


def test_what_cannot_be_priced_is_marked_listed_and_refused_but_reads_stay_free(proxied, upstream):
    app, upstream.script = proxied(budget=CAPPED), answering({"data": []})
    paid = ["evals/eval_123/runs", "evals/eval_456/runs", "images/generations"]
    free = ["GET models", "DELETE files/f1", "POST batches/b1/cancel", "POST messages/count_tokens"]

    def send(method, route):
        response = app.http.request(method, f"/v1/{route}", json={"model": "my-painter"})
        return response.status_code, "x-runguard-unmetered" in response.headers

    assert {send("POST", route) for route in paid} == {(200, True)}
    listed = {text for text in setup_page(app).texts("code") if text.startswith("POST /")}
    assert listed == {"POST /evals/{id}/runs", "POST /images/generations"}
    app.set_policy(openai_upstream=upstream.url, anthropic_upstream=upstream.url, budget={"app_daily_usd": 0})
    assert {send("POST", route) for route in paid} == {(429, False)}
    assert {send(*request.split()) for request in free} == {(200, False)}


def test_a_halted_run_is_refused_until_it_has_been_idle(server, app, upstream):
    upstream.script = answering(EMBEDDED)
    while not app.guard(run_id="r", tool_name="search", tool_args="refund policy").json().get("halt"):
        embed(sdk(app))
    for run, status in [("r", 429), ("", 429), ("another", 200)]:
        assert (
            app.http.post("/v1/videos", headers={"X-Session-ID": "s", "X-Run-ID": run}).status_code == status
        )
    app.guard(run_id="r", tool_name="search")
    server.clock.advance(301)
    assert embed(sdk(app)).status_code == 200


def test_a_raised_budget_lets_requests_go_again(proxied, upstream):
    app, upstream.script = proxied(budget={"max_usd": 0}), answering(EMBEDDED)
    for _ in range(2):
        with pytest.raises(openai.RateLimitError):
            embed(sdk(app))
    app.set_policy(openai_upstream=upstream.url)
    assert embed(sdk(app)).status_code == 200


def test_a_loop_whose_tool_embeds_is_stopped_just_as_soon(app, upstream):
    upstream.script = lambda request: looping(request) if request.format else web.json_response(EMBEDDED)
    plain, embedding = Agent(app, "chat", session="plain"), Agent(app, "chat")
    for agent, tool in [(plain, lambda *_: "Nothing"), (embedding, lambda *_: embed(sdk(app)) and "Nothing")]:
        with pytest.raises(REFUSED):
            agent.run(tool=tool)
    assert embedding.statuses == plain.statuses


def test_a_fallback_price_is_told_and_can_be_set_on_the_setup_page(app, upstream):
    upstream.script = answering(EMBEDDED)
    warning = embed(sdk(app), "in-house<b>").headers["x-runguard-warning"]
    assert warning.startswith("budget: The model in-house<b> has no known price")

    def set_price(visitor, page):
        assert "in-house<b>" in page.texts("code")
        page = visitor.submit(page, "Set price", {"input_mtok": "0.2", "output_mtok": "cheap"})
        assert page.texts(".problem")[0].startswith("Output: give US dollars")
        return visitor.submit(page, "Set price", {"output_mtok": "0"})

    assert "in-house<b>" not in setup_page(app, set_price).texts("code")
    assert policy_of(app)["budget"]["prices"]["in-house<b>"]["input_mtok"] == "0.2"
    assert "x-runguard-warning" not in embed(sdk(app, "next"), "in-house<b>").headers
    assert purse(app, "next") == (Decimal("0.05"), 0)


def test_the_guard_api_fills_a_bounded_list_of_fallback_prices(server, app):
    for batch in range(2):
        for n in range(15):
            app.guard(usage={"model": f"own-{batch}-{n}", "input_tokens": 1})
        listed = [text for text in setup_page(app).texts("code") if text.startswith("own-")]
        server.clock.advance(1)
    assert (len(listed), sum(name.startswith("own-1-") for name in listed)) == (20, 15)


def test_an_azure_deployment_is_charged_as_the_model_that_answers(app, upstream):
    upstream.script = answering(EMBEDDED | {"model": "text-embedding-3-large"})
    with openai.AzureOpenAI(
        azure_endpoint=app.url,
        api_key=f"{app.key}:azure-key",
        api_version="2024-10-21",
        default_headers={"X-Session-ID": "s"},
        http_client=openai.DefaultHttpxClient(trust_env=False),
    ) as client:
        assert "x-runguard-warning" not in embed(client, "search-index").headers
    assert purse(app) == (Decimal("0.0325"), 0)


def test_gemini_embeddings_are_charged(server, upstream):
    app = server.new_app(gemini_upstream=upstream.url)
    options = {"base_url": app.url, "headers": {"X-Session-ID": "s"}, "client_args": {"trust_env": False}}
    upstream.script = answering({"embeddings": [{"values": [0.5]}] * 2})
    with genai.Client(api_key=f"{app.key}:google-key", http_options=options) as client:
        client.models.embed_content(model="gemini-embedding-001", contents=["word " * 5000] * 2)
    assert purse(app) == (Decimal("0.00195"), 0)  # an estimated 13,000 tokens

    upstream.script = answering({"embedding": {}, "usageMetadata": {"promptTokenCount": 1_000_000}})
    app.http.post("/v1beta/models/gemini-embedding-001:embedContent", json={}, headers={"X-Session-ID": "t"})
    assert purse(app, "t") == (Decimal("0.15"), 0)


def test_a_free_upstream_is_neither_charged_nor_unmetered(server, upstream):
    app = server.new_app(
        upstreams={"local": {"url": upstream.url, "free": True}}, budget={"app_daily_usd": 0}
    )
    upstream.script = answering(EMBEDDED)
    for route in ("embeddings", "images/generations", "rerank"):
        response = app.http.post(f"/to/local/v1/{route}", json={"model": "nomic"})
        assert (response.status_code, response.headers.get("x-runguard-unmetered")) == (200, None)
    assert spent_today(server, app).usd == 0

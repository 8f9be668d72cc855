import json
from decimal import Decimal

import pytest

from runguard.checks.budget import BudgetSettings, prices
from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.formats.chat import Chat
from runguard.proxy.formats.messages import Messages
from runguard.proxy.formats.responses import Responses
from runguard.proxy.meters import BodyMeter, StreamMeter
from runguard.proxy.pricing import Tariff
from runguard.wire import Usage

CHAT, MESSAGES, RESPONSES = Chat(), Messages(), Responses()
SONNET, OPUS = "claude-sonnet-4-5", "claude-opus-4-8"
streamed_or_not = pytest.mark.parametrize("streams", [False, True])


def tariff(url="http://127.0.0.1/v1", **budget):
    return Tariff(BudgetSettings(**budget), url, False, lambda: 1_798_000_000)


def request(shape, model, **fields):
    return ModelRequest(shape, json.dumps({"model": model, **fields}).encode())


def read_events(shape, *events):
    meter = StreamMeter(shape, hides_usage=False)
    for event in events:
        meter.feed(b"data: %b\n\n" % json.dumps(event).encode())
    meter.finish()
    return meter.answer


def read(shape, body, streams=False):
    if not streams:
        meter = BodyMeter(shape)
        meter.feed(json.dumps(body).encode())
        meter.finish()
        return meter.answer
    if shape is CHAT:
        last = body | {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": None}
        return read_events(shape, last, {"choices": [], "usage": body["usage"]})
    if shape is MESSAGES:
        start = {"type": "message_start", "message": body | {"usage": {}}}
        return read_events(shape, start, {"type": "message_delta", "usage": body["usage"]})
    items = [{"type": "response.output_item.done", "item": item} for item in body.get("output", [])]
    return read_events(shape, *items, {"type": "response.completed", "response": body})


def charge(shape, model, streams=False, asked=None, **body):
    answer = read(shape, {"model": model, **body}, streams)
    usage = tariff().price_answer(request(shape, model, **asked or {}), shape.usage(answer), answer.model)
    return float(usage.cost_usd)


def tokens(read, written, **more):
    return {"input_tokens": read, "output_tokens": written, **more}


def chat_tokens(read, written, **more):
    return {"prompt_tokens": read, "completion_tokens": written, **more}


@streamed_or_not
@pytest.mark.parametrize(("shape", "counts"), [(CHAT, chat_tokens), (RESPONSES, tokens)])
@pytest.mark.parametrize(
    ("asked", "stated", "due"),
    [
        (None, None, 0.1),
        ("flex", "flex", 0.05),
        ("auto", "priority", 0.2),
        ("priority", "default", 0.1),
        ("priority", None, 0.2),
        ("flex", "auto", 0.05),
        (None, "unheard-of", 0.1),
    ],
)
def test_the_stated_tier_wins_over_the_one_asked_for(shape, counts, streams, asked, stated, due):
    usage = counts(40_000, 5000)
    assert charge(shape, "gpt-5", streams, {"service_tier": asked}, service_tier=stated, usage=usage) == due


@streamed_or_not
@pytest.mark.parametrize(("stated", "due"), [("fast", 1.5), ("standard", 0.75), (None, 1.5)])
def test_fast_mode(streams, stated, due):
    assert (
        charge(MESSAGES, OPUS, streams, {"speed": "fast"}, usage=tokens(100_000, 10_000, speed=stated)) == due
    )


@streamed_or_not
@pytest.mark.parametrize(
    ("iterations", "due"),
    [
        ([tokens(23_000, 1000, type="message")], 0.14),
        ([tokens(180_000, 3500, type="compaction"), tokens(23_000, 1000, type="message")], 1.1275),
        ([tokens(10_000, 1000, type="advisor_message", model=SONNET)], 0.185),
        (
            [tokens(10_000, 1000, type="message", model=SONNET), {"type": "fallback_message", "model": OPUS}],
            0.185,
        ),
        (
            [tokens(10_000, 0, type="message", model=SONNET), {"type": "fallback_message", "model": OPUS}],
            0.14,
        ),
    ],
)
def test_iterations_outside_the_top_level_counts(streams, iterations, due):
    assert charge(MESSAGES, OPUS, streams, usage=tokens(23_000, 1000, iterations=iterations)) == due


def test_an_answer_that_only_compacts_has_its_usage():
    usage = tokens(0, 0, iterations=[tokens(180_000, 3500, type="compaction")])
    assert MESSAGES.usage(read(MESSAGES, {"usage": usage})).input_tokens == 180_000
    assert charge(MESSAGES, OPUS, usage=usage) == 0.9875


SEARCH = {"type": "web_search_call", "status": "completed", "action": {"type": "search"}}


@streamed_or_not
@pytest.mark.parametrize(
    ("body", "fee"),
    [
        ({"output": [SEARCH] * 10}, 0.1),
        ({"output": [SEARCH | {"action": {"type": "open_page"}}, SEARCH | {"status": "failed"}]}, 0),
        ({"output": [SEARCH], "tool_usage": {"web_search": {"num_requests": 3}}}, 0.03),
        ({"output": [SEARCH], "tool_usage": {"web_search": {"num_requests": 0}}}, 0),
        ({"output": [{"type": "file_search_call"}] * 4}, 0.01),
        ({"tool_usage": {"image_gen": tokens(100, 1000)}}, 0.0405),
        ({"output": [{"type": "image_generation_call", "quality": "medium"}]}, 0.04224),
    ],
)
def test_hosted_tools(streams, body, fee):
    assert charge(RESPONSES, "gpt-5-mini", streams, usage=tokens(16_000, 1000), **body) == pytest.approx(
        0.006 + fee
    )


@pytest.mark.parametrize("model", ["gpt-4.1-nano", "mine", "unknown"])
def test_a_search_is_never_free_for_want_of_a_listed_fee(model):
    own = tariff(prices={"mine": {"input_mtok": 1, "output_mtok": 1}})
    assert own.price(Usage(details={"web_searches": 2}), model).cost_usd == Decimal("0.02")


@streamed_or_not
@pytest.mark.parametrize(("shape", "counts"), [(CHAT, chat_tokens), (RESPONSES, tokens), (MESSAGES, tokens)])
@pytest.mark.parametrize(
    ("stated", "due"),
    [
        ({"cost": 4.5}, 4.5),
        ({"cost": 0}, 0),
        ({"cost": {"total_cost": 0.3}}, 0.3),
        ({"cost": 2, "is_byok": False, "cost_details": {"upstream_inference_cost": 2}}, 2),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.1),
        ({"cost": 0, "cost_details": {"upstream_inference_cost": 2}}, 2),
        ({"cost": 0.005, "is_byok": True}, 0.105),
        ({"cost": -1}, 0.1),
        ({"cost": "much"}, 0.1),
    ],
)
def test_a_stated_cost(shape, counts, streams, stated, due):
    assert charge(shape, "openai/gpt-5", streams, usage=counts(40_000, 5000, **stated)) == due


@pytest.mark.parametrize("model", ["newlab/wren:free", "deepseek/deepseek-r1:free", "openrouter/free"])
def test_free_models(model):
    usage = tariff().price(Usage(input_tokens=10**6), model, "deepseek/deepseek-r1")
    assert (usage.cost_usd, usage.price_is_fallback) == (0, False)
    assert tariff().worst_case(request(CHAT, model), 10**6, 10**5) == 0


def test_the_provider_is_found_by_its_url():
    usage, groq = Usage(input_tokens=10**6), tariff("https://api.groq.com/openai/v1")
    assert tariff().price(usage, "llama-3.3-70b-versatile").price_is_fallback
    assert groq.price(usage, "llama-3.3-70b-versatile").cost_usd == Decimal("0.59")
    assert groq.price(usage, "gpt-5").cost_usd == Decimal("1.25")


ERROR = {"error": {"message": "Overloaded"}}


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        (CHAT, ERROR),
        (CHAT, {"choices": [{"finish_reason": "error"}]}),
        (CHAT, {"choices": [ERROR]}),
        (MESSAGES, {"type": "error", **ERROR}),
        (RESPONSES, ERROR),
        (RESPONSES, {"type": "error", **ERROR}),
    ],
)
def test_an_error_inside_a_200(shape, body):
    assert read(shape, body).has_failed
    assert read_events(shape, body).has_failed


def test_a_failed_response_but_not_a_failed_tool_is_a_failure():
    assert read(RESPONSES, {"status": "failed"}).has_failed
    assert read_events(RESPONSES, {"type": "response.failed", "response": {}}).has_failed
    assert read_events(RESPONSES, {"type": "error", "message": "Overloaded"}).has_failed
    assert not read(RESPONSES, {"error": None, "output": [{"type": "mcp_call", **ERROR}]}, True).has_failed


def test_a_background_response_is_deferred_until_it_ends():
    queued = {"id": "resp_1", "status": "queued", "background": True}
    created = {"type": "response.created", "response": queued}
    assert read(RESPONSES, queued).is_deferred
    assert read_events(RESPONSES, created).is_deferred
    assert not read_events(RESPONSES, created, {"type": "response.completed", "response": {}}).is_deferred
    assert not read_events(RESPONSES, created | {"response": {"status": "in_progress"}}).is_deferred


@pytest.mark.parametrize(
    ("asked", "estimate", "worst"),
    [
        (request(CHAT, "gpt-5"), 0.135, 0.135),
        (request(CHAT, "gpt-5", service_tier="flex"), 0.0675, 0.135),
        (request(CHAT, "gpt-5", service_tier="auto"), 0.135, 0.27),
        (request(MESSAGES, OPUS, speed="fast"), 1.05, 1.155),
        (request(MESSAGES, OPUS, inference_geo="global"), 0.525, 0.525),
        (request(MESSAGES, OPUS, inference_geo="us"), 0.5775, 0.5775),
        (request(RESPONSES, "gpt-6-sol", prompt_cache_options={"ttl": "12h"}), 0.21, 0.51),
        (request(RESPONSES, "gpt-6-sol", service_tier="ultrafast"), 1.26, 1.56),
        (request(CHAT, "gpt-4o-search-preview"), 0.285, 0.285),
        (request(MESSAGES, SONNET), 0.315, 0.315),
        (request(MESSAGES, SONNET, cache_control={"type": "ephemeral"}), 0.315, 0.39),
        (request(MESSAGES, SONNET, cache_control={"type": "ephemeral", "ttl": "1h"}), 0.315, 0.615),
    ],
)
def test_estimates_and_worst_cases(asked, estimate, worst):
    assert float(tariff().estimate(asked, 100_000, 1000).cost_usd) == estimate
    assert float(tariff().worst_case(asked, 100_000, 1000)) == worst


def test_the_most_that_a_model_can_write():
    most = {
        "gpt-4": 8192,
        "gpt-4o-mini-2024-07-18": 16_384,
        "openai/gpt-4.1": 32_768,
        "gemini-2.5-pro": 65_536,
        "o3": 100_000,
        "gpt-4o-audio-preview": 128_000,
        "gpt-5": 128_000,
        "?": 128_000,
    }
    assert {model: tariff().most_output_tokens(model) for model in most} == most


def test_tiers_and_surcharges_come_from_the_rate_cache(monkeypatch):
    details = {"cache_write_1h_tokens": 10, "web_searches": 1}
    usage = Usage(input_tokens=100, cache_write_tokens=10, speed="fast", details=details)
    first = tariff().price(usage, OPUS)
    monkeypatch.setattr(prices, "_calculate", None)
    assert tariff().price(usage, OPUS) == first

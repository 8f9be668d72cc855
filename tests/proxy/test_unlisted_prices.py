"""What providers bill beyond genai-prices' list."""

import pytest

from runguard.checks.budget import BudgetSettings
from runguard.proxy.formats.gemini import Gemini
from runguard.wire import Usage
from tests.proxy.test_prices import (
    CHAT,
    MESSAGES,
    OPUS,
    RESPONSES,
    SEARCH,
    SONNET,
    charge,
    chat_tokens,
    read,
    read_events,
    streamed_or_not,
    tariff,
    tokens,
)

GEMINI = Gemini()
GEMINI_API = "https://generativelanguage.googleapis.com/v1beta/models/x:generateContent"
VERTEX = "http://127.0.0.1/v1/projects/p/locations/{}/publishers/google/models/x:generateContent"


def priced(model, url="http://127.0.0.1/v1", **terms):
    """100,000 tokens in and 10,000 out."""
    return tariff(url).price(Usage(input_tokens=100_000, output_tokens=10_000, **terms), model)


@pytest.mark.parametrize(
    ("model", "terms", "factor"),
    [
        ("gpt-6-astra", {"service_tier": "ultrafast"}, 6),
        ("gpt-6.2-astra", {"service_tier": "ultrafast"}, 3),  # which is listed
        ("gpt-6.2-astra", {"service_tier": " Flex"}, 0.5),
        ("gpt-5-nano", {"service_tier": "priority"}, 2),
        ("gemini-2.5-flash", {"service_tier": "priority"}, 1.8),
        ("gemini-3.5-flash", {"service_tier": "flex"}, 0.5),
        ("gemini-3.5-flash", {"service_tier": "batch"}, 0.5),
        ("claude-opus-4-7", {"speed": "fast"}, 2),
        (SONNET, {"service_tier": "priority"}, 1),
        ("groq/llama-3.3-70b-versatile", {"service_tier": "flex"}, 1),
        ("unknown", {"service_tier": "ultrafast"}, 6),
        ("unknown", {"service_tier": "flex"}, 1),
    ],
)
def test_a_tier_has_its_price_whether_or_not_it_is_listed(model, terms, factor):
    assert float(priced(model, **terms).cost_usd / priced(model).cost_usd) == factor


@pytest.mark.parametrize(
    ("model", "due"),
    [
        ("claude-mythos-5-1", 2.4),  # twice claude-mythos-5-2
        ("openai/gpt-9-pro-2031-01-01", 9.6),  # twice gpt-5.5-pro
        ("claude-haiku-9", 0.75),
        ("my-model-2", 0.75),
    ],
)
def test_a_new_version_of_a_dear_model_is_charged_more_than_the_fallback(model, due):
    usage = priced(model)
    assert (float(usage.cost_usd), usage.price_is_fallback) == (due, True)
    chosen = BudgetSettings(fallback_price={"input_mtok": 1, "output_mtok": 1})
    assert chosen.price(Usage(model=model, input_tokens=1_000_000), 1_798_000_000).cost_usd == 1


@streamed_or_not
def test_twelve_hour_cache_writes_cost_twice_as_much(streams):
    def written(hours_12):
        lifetimes = {"ttl_12h_tokens": hours_12, "ttl_30m_tokens": 100_000 - hours_12}
        details = {"cache_write_tokens": 100_000, "cache_write_tokens_details": lifetimes}
        return charge(
            RESPONSES, "gpt-5.6-sol", streams, usage=tokens(100_000, 0, input_tokens_details=details)
        )

    assert [written(count) for count in (0, 40_000, 100_000)] == [0.625, 0.875, 1.25]
    unsplit = chat_tokens(100_000, 0, prompt_tokens_details={"cache_write_tokens": 100_000})
    for ttl, due in (("30m", 0.625), ("12h", 1.25)):
        asked = {"prompt_cache_options": {"ttl": ttl}}
        assert charge(CHAT, "gpt-5.6-sol", streams, asked, usage=unsplit) == due


def test_vertex_has_its_own_price_for_a_model_that_the_gemini_api_reroutes():
    assert float(priced("gemini-2.5-pro", GEMINI_API).cost_usd) == 0.1125
    counts = {"promptTokenCount": 100_000, "candidatesTokenCount": 10_000, "trafficType": "ON_DEMAND"}
    on_vertex = [
        priced("gemini-2.5-pro", VERTEX.format("us-central1")),
        priced("gemini-2.5-pro", "https://aiplatform.googleapis.com/v1"),
        priced("gemini-2.5-pro", provider="google-vertex"),
        priced("vertex_ai/gemini-2.5-pro"),
        tariff().price(GEMINI.usage(read(GEMINI, {"usageMetadata": counts})), "gemini-2.5-pro"),
    ]
    assert {float(usage.cost_usd) for usage in on_vertex} == {0.225}


@pytest.mark.parametrize(
    ("model", "url", "factor"),
    [
        ("gpt-5.5", "https://eu.api.openai.com/v1", 1.1),
        ("gpt-5.5", "https://api.openai.com/v1", 1),
        ("gpt-4o", "https://eu.api.openai.com/v1", 1),
        ("gemini-3.5-flash", VERTEX.format("europe-west4"), 1.1),
        ("gemini-3.5-flash", "https://us-central1-aiplatform.googleapis.com/v1", 1.1),
        ("gemini-3.5-flash", VERTEX.format("global"), 1),
        ("gemini-2.0-flash", VERTEX.format("europe-west4"), 1),
        ("claude-sonnet-4-5@20250929", VERTEX.format("us-east5"), 1.1),
    ],
)
def test_a_regional_endpoint_costs_a_tenth_more_for_newer_models(model, url, factor):
    assert float(priced(model, url).cost_usd / priced(model).cost_usd) == factor


@streamed_or_not
@pytest.mark.parametrize(("geo", "due"), [("us", 0.56), ("global", 0.51), ("not_available", 0.51)])
def test_anthropics_region_raises_the_tokens_but_not_the_searches(streams, geo, due):
    usage = tokens(100_000, 0, inference_geo=geo, server_tool_use={"web_search_requests": 1})
    assert charge(MESSAGES, OPUS, streams, usage=usage) == due


@pytest.mark.parametrize(
    ("model", "queries", "source", "due"),
    [
        ("gemini-3.5-flash", ["a", "", "b", "a"], "web", 0.028),
        ("gemini-3.5-flash", [], "retrievedContext", 0),
        ("gemini-3.5-flash", ["a", "b"], "maps", 0.028),
        ("gemini-2.5-flash", ["a", "b"], "web", 0.035),
        ("gemini-2.5-flash", [], "maps", 0.025),
    ],
)
def test_gemini_grounding(model, queries, source, due):
    grounding = {"webSearchQueries": queries, "groundingChunks": [{source: {"uri": "x"}}]}
    chunk = {"candidates": [{"groundingMetadata": grounding}]}
    for answer in (read(GEMINI, chunk), read_events(GEMINI, chunk, chunk)):
        assert float(tariff().price(GEMINI.usage(answer), model).cost_usd) == due


@pytest.mark.parametrize(
    ("model", "due"),
    [
        ("gpt-4o-search-preview", 0.0275),
        ("gpt-4o-mini-search-preview", 0.02515),
        ("gpt-5-search-api", 0.01125),
    ],
)
def test_a_search_model_pays_for_a_search_in_each_request(model, due):
    assert charge(CHAT, model, usage=chat_tokens(1000, 0)) == due


CODE = {"type": "code_interpreter_call", "container_id": "cntr_1"}
SHELL = {"type": "shell_call", "environment": {"type": "container_reference", "container_id": "cntr_2"}}
AUTO = {"type": "code_interpreter", "container": {"type": "auto"}}


@streamed_or_not
@pytest.mark.parametrize(
    ("tool", "output", "history", "fee"),
    [
        (AUTO, [CODE, CODE], [], 0.03),
        (AUTO, [], [], 0),
        (AUTO, [CODE], [CODE], 0),
        (AUTO | {"container": "cntr_1"}, [CODE], [], 0),
        (
            {"type": "shell", "environment": {"type": "container_auto", "memory_limit": "16g"}},
            [SHELL],
            [],
            0.48,
        ),
        ({"type": "shell"}, [SHELL | {"environment": {"type": "local"}}], [], 0),
        ({"type": "web_search_preview"}, [SEARCH] * 2, [], 0.05),
    ],
)
def test_containers_and_preview_searches(streams, tool, output, history, fee):
    due = charge(
        RESPONSES, "gpt-4.1", streams, {"input": history}, usage=tokens(1000, 0), tools=[tool], output=output
    )
    assert due == pytest.approx(0.002 + fee)

"""What the guard API's `usage` takes beside two counts."""

import json
from decimal import Decimal
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runguard.checks.budget import BudgetSettings
from runguard.checks.budget.provider_names import identify_provider
from runguard.web.doors.guard.usage import UsageReport
from tests.support.priced_answers import ANSWERS

SONNET, OPUS = "claude-sonnet-4-5", "claude-opus-4-8"
COUNTS = {"input_tokens": 100_000, "output_tokens": 1000}


def charge(app, **usage):
    answer = app.guard(uuid4().hex, usage=usage).json()
    assert not answer["warnings"]
    return answer["budget"]["spent_usd"]


@pytest.mark.parametrize(
    ("model", "fields", "due"),
    [
        ("gpt-5", {"service_tier": "Priority"}, "0.27"),
        ("gpt-5", {"service_tier": "batch"}, "0.0675"),
        ("gpt-5", {"web_searches": 10, "file_searches": 2}, "0.24"),
        (OPUS, {"speed": "fast"}, "1.05"),
        (SONNET, {"cache_write_1h_tokens": 100_000}, "0.615"),
        (SONNET, {"cache_write_tokens": 100_000, "cache_write_1h_tokens": 50_000}, "0.5025"),
        ("gpt-audio", {"audio_input_tokens": 100_000, "outputAudioTokens": 1000}, "3.264"),
        ("gemini-2.5-flash-image", {"image_output_tokens": 1000}, "0.06"),
        ("gpt-audio", {"audio_input_tokens": 200_000}, "0.26"),  # more than the whole, so it is ignored
        ("llama-3.3-70b-versatile", {"provider": "Groq"}, "0.05979"),
        ("llama-3.3-70b-versatile", {"provider": ["openai", "HTTPS://api.groq.com/openai/v1"]}, "0.05979"),
        ("gpt-5", {"provider": {"odd": 1}, "response_id": "x" * 1000}, "0.135"),
        ("gpt-5", {"service_tier": "priority", "raw": {"service_tier": "default"}}, "0.135"),
        ("gpt-5", {"cost_usd": 2, "raw": {"cost": 3}}, "2"),
        ("my-deployment", {"raw": {"model": "gpt-5"}}, "0.135"),
        (SONNET, {"raw": {"output_tokens": 1, "server_tool_use": {"web_search_requests": 1}}}, "0.325"),
    ],
)
def test_what_changes_a_price(app, model, fields, due):
    assert charge(app, model=model, **COUNTS, **fields) == due


@pytest.mark.parametrize("name", ["audio", "advisor", "gemini image"])
def test_a_bare_usage_object_is_enough_even_as_text(app, name):
    answer = ANSWERS[name]
    raw = answer.fields.get("usage") or answer.fields["usageMetadata"]
    assert charge(app, model=answer.model, raw=raw) == answer.due
    assert charge(app, model=answer.model, rawUsage=json.dumps(raw)) == answer.due


def test_the_apps_own_price_goes_by_the_model_that_was_asked_for():
    budget = BudgetSettings(prices={"gpt-4o": {"input_mtok": 1, "output_mtok": 0}})
    report = UsageReport.model_validate({"model": "gpt-4o", "raw": {"model": "gpt-4o-2024-08-06"}} | COUNTS)
    assert report.to_usage(budget, lambda: 1_798_000_000).cost_usd == Decimal("0.1")


@pytest.mark.parametrize(
    "raw",
    [
        "{{ $json.usage }}",
        "[object Object]",
        '{"usage": ',
        [1],
        {"inputTokens": 5},
        {"prompt_tokens": "many", "cost": -1, "model": "\0\ud83d"},
        {"usage": {"iterations": [{"type": "advisor_message", "model": f"m{n}"} for n in range(5000)]}},
    ],
    ids=range(7),
)
def test_odd_raw_usage_leaves_the_plain_counts(app, raw):
    body = json.dumps({"session_id": "s", "usage": {"model": "gpt-5", "raw": raw} | COUNTS})
    assert app.http.post("/api/guard", content=body).json()["budget"]["spent_usd"] == "0.135"


def test_raw_usage_with_no_counts_anywhere_is_refused(app):
    answer = app.guard("s", usage={"model": "gpt-5", "raw": {"inputTokens": 5}})
    assert answer.status_code == 422 and "usage.raw" in answer.json()["detail"]


_NAMES = st.sampled_from(
    "usage usageMetadata output tools tool_usage candidates groundingMetadata groundingChunks webSearchQueries "  # noqa: SIM905
    "type action status quality iterations prompt_tokens input_tokens output_tokens promptTokenCount image_gen "
    "prompt_tokens_details audio_tokens cached_tokens cache_creation content choices container environment "
    "web_search num_requests cost_details is_byok service_tier".split()
)
_LEAVES = st.sampled_from([None, True, -1, 7, 1e300, 2**80, "", "web_search_call", "compaction", "message"])
_JSON = st.recursive(_LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_NAMES, inner))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.dictionaries(_NAMES, _JSON))
def test_no_raw_usage_makes_an_answer_free(raw):
    report = UsageReport.model_validate({"model": "gpt-5", "raw": raw} | COUNTS)
    assert report.to_usage(BudgetSettings(), lambda: 1_798_000_000).cost_usd > 0


@pytest.mark.parametrize(
    ("provider", "names"),
    [
        ("groq", ["groq.chat", "ChatGroq", "chatgroq", "GROQ"]),
        (
            "google",
            ["google_genai", "google-gla", "ChatGoogleGenerativeAI", "google.generative-ai", "Gemini"],
        ),
        ("google-vertex", ["ChatVertexAI", "google.vertex.chat", "vertex_ai"]),
        ("azure", ["AzureChatOpenAI", "azure.responses"]),
        ("openai", ["ChatOpenAI", "Open AI", "openai.responses"]),
        ("aws", ["amazon-bedrock", "ChatBedrockConverse"]),
        ("x-ai", ["xai.chat", "ChatXAI"]),
        ("together", ["togetherai.chat", "together_ai"]),
        ("openrouter", ["ChatOpenRouter"]),
        ("moonshotai", ["moonshot"]),
        (None, ["ollama", "metadata", "open", "chat", "http://localhost/openai/v1", ""]),
    ],
)
def test_a_provider_is_known_however_it_is_spelled(provider, names):
    assert {identify_provider([name]) for name in names} == {("", provider)}

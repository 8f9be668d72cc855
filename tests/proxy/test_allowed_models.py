"""The policy's allowed_models."""

import pytest

from tests.support.upstream import gemini_route

HI = {"messages": [{"role": "user", "content": "Hi"}]}
CHAT, HOOK = "/v1/chat/completions", "/api/hooks/litellm/beta/litellm_basic_guardrail_api"
GOOD = {"model": "gpt-4o-mini"}


@pytest.fixture
def app(proxied):
    return proxied(allowed_models=["GPT-4o-*", " gemini-2.5-flash, sonnet[1m]"])


def test_listed_models_and_routes_without_one_pass(app, upstream):
    for method, path, body in [
        ("POST", CHAT, HI | {"model": "gpt-4O-mini"}),
        ("POST", CHAT, HI | GOOD | {"tools": [{"function": {"parameters": {"model": "a car's"}}}]}),
        ("POST", "/v1/messages", HI | {"model": "sonnet[1m]", "max_tokens": 9}),
        ("POST", gemini_route(), {"contents": []}),
        (
            "POST",
            "/v1beta/models/gemini-2.5-flash:batchEmbedContents",
            {"requests": [{"model": "models/gemini-2.5-flash"}]},
        ),
        ("POST", "/openai/deployments/gpt-4o-eu/chat/completions", HI),
        ("POST", "/v1/embeddings", GOOD | {"input": "x"}),
        ("POST", "/v1/files", {}),
        ("POST", "/v1/batches/batch_1/cancel", None),
        ("GET", "/v1/models", None),
    ]:
        assert app.http.request(method, path, json=body).status_code == 200, path


def test_no_way_leads_to_another_model(app, upstream):
    claude = {"anthropic-version": "2023-06-01"}
    for path, body in [
        *((CHAT, HI | {"model": model}) for model in ("o1", "gpt-4o", "x/gpt-4o-1", "gpt-4o-1,o1", None, 7)),
        (CHAT, HI | GOOD | {"Model": "o1"}),
        (CHAT, HI | GOOD | {"models": ["gpt-4o-1", "o1"]}),
        (CHAT, HI | GOOD | {"fallbacks": [{"gpt-4o-mini": ["o1"]}]}),
        (CHAT, HI | GOOD | {"providerOptions": {"gateway": {"models": ["o1"]}}}),
        ("/v1/messages", HI | GOOD | {"fallbacks": [{"model": "opus"}]}),
        ("/v1/responses", GOOD | {"tools": [{"type": "image_generation", "model": "gpt-image-1"}]}),
        ("/v1/responses", {"prompt": {"id": "pmpt_1"}, "tools": [GOOD]}),
        ("/openai/deployments/big/chat/completions", HI | GOOD),
        (gemini_route("gemini-2.5-pro"), GOOD),
        ("/v1beta/models/veo-3:predictLongRunning", {}),
        ("/v1/embeddings", {"model": "large", "input": "x"}),
        ("/v1/images/generations", {"prompt": "A cat"}),
        ("/v1/fine_tuning/jobs", {"model": "o1"}),
        ("/v1/batches", {"input_file_id": "file-1"}),
        ("/v1/messages/batches", {"requests": [{"params": GOOD}, {"params": {"model": "opus"}}]}),
        ("/v1/threads/t/runs", {"assistant_id": "a"}),
    ]:
        answer = app.http.post(path, json=body, headers=claude if "messages" in path else {})
        assert (answer.status_code, answer.json()["code"]) == (403, "model_not_allowed"), (path, body)
        assert "GPT-4o-*" in answer.json()["error"]["message"]
    for models in (["whisper-1"], ["whisper-1", "gpt-4o-transcribe"]):
        form = {"data": {"model": models}, "files": {"file": b"sound"}}
        assert app.http.post("/v1/audio/transcriptions", **form).status_code == 403
    assert upstream.requests == []


@pytest.mark.parametrize("path", [CHAT, "/v1/embeddings"])
def test_the_provider_gets_only_the_model_that_was_checked(app, upstream, path):
    assert app.http.post(path, content='{"model": "o1", "model": "gpt-4o-mini"}').status_code == 200
    assert b"o1" not in upstream.requests[0].body


def test_the_litellm_hook_blocks_another_model(app):
    asked = {"input_type": "request", "structured_messages": HI["messages"]}
    bodies = [asked | GOOD, asked | {"model": "o1"}, asked, {"input_type": "request", "model": "large"}]
    actions = [app.http.post(HOOK, json=body).json()["action"] for body in bodies]
    assert actions == ["NONE", "BLOCKED", "BLOCKED", "BLOCKED"]


def test_a_request_cannot_lift_the_list_and_an_empty_one_is_refused(app):
    assert "allowed_models" in app.guard(overrides={"allowed_models": ["*"]}).text
    assert app.http.post(CHAT, json=HI | {"model": "o1"}).status_code == 403
    answer = app.admin.put("/api/apps/shop/policy", json={"allowed_models": []})
    assert (answer.status_code, answer.json()["detail"][:14]) == (422, "allowed_models")

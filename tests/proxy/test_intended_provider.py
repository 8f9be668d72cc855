"""A request goes only to the provider that it was meant for."""

import re
from contextlib import ExitStack
from pathlib import Path

import anthropic
import openai
import pytest
from google import genai

from runguard.proxy.formats import PROVIDERS
from tests.support.upstream import Upstream

VERTEX = "/v1/projects/p/locations/us-east5"
CLAUDE_ON_VERTEX = f"{VERTEX}/publishers/anthropic/models/claude-sonnet-4-5@20250929"
CHAT = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 9}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


CLIENTS = {
    "openai": bearer("mock"),
    "anthropic": {"x-api-key": "mock", "anthropic-version": "2023-06-01"},
    "gemini": {"x-goog-api-key": "mock"},
}


@pytest.fixture(scope="module")
def mocks():
    with ExitStack() as stack:
        yield {name: stack.enter_context(Upstream()) for name in (*PROVIDERS, "named")}


@pytest.fixture
def app(server, mocks):
    own = {f"{name}_upstream": mocks[name].url for name in PROVIDERS}
    return server.new_app(**own, upstreams={"named": {"url": mocks["named"].url}})


@pytest.fixture
def send(app, mocks):
    """Returns who got the request, or else the refusal."""

    def send(path, headers, method="POST"):
        for mock in mocks.values():
            mock.requests.clear()
        response = app.http.request(method, path, headers=headers, json=CHAT if method == "POST" else None)
        return next((name for name, mock in mocks.items() if mock.requests), response)

    return send


@pytest.fixture
def own_hosts(mocks, monkeypatch):
    """The mocks stand for the providers' own hosts."""
    for name, provider in PROVIDERS.items():
        monkeypatch.setattr(type(provider), "url", mocks[name].url)


def routes_in(package, folder, pattern):
    sources = (path.read_text() for path in (Path(package.__file__).parent / folder).rglob("*.py"))
    found = {route for source in sources for route in re.findall(pattern, source)}
    return {re.sub(r"\{.*?\}", "id1", route) for route in found}


SDK_ROUTES = {
    "openai": lambda: routes_in(openai, "resources", r'(?:\(|\n)\s*f?"/(?!v1/)([a-z][^"?]*)'),
    "anthropic": lambda: routes_in(anthropic, "resources", r'"/v1/([^"?]*)'),
    "gemini": lambda: (
        routes_in(genai, "_gaos", r'path="/\{api_version\}/([^"?]*)')
        | routes_in(genai, "", r"\n +path = f?'(?!upload/|v1beta|test/)([a-z][^'?]*[^'?/])'")
        | {f"models/m:{name}" for name in routes_in(genai, "", r"path = '\{model\}:(\w+)")}
    ),
}


@pytest.mark.parametrize("name", PROVIDERS)
def test_every_route_of_a_real_sdk_reaches_its_provider(send, own_hosts, name):
    routes = SDK_ROUTES[name]()
    assert len(routes) > 30
    assert {route for route in routes if send(f"/v1/{route}", CLIENTS[name], "GET") != name} == set()


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        *((f"/v1/{signal}", bearer("sk-proj-made-up")) for signal in ("Traces", "profiles", "Logs/")),
        ("/v1/profiles", CLIENTS["anthropic"]),
        ("/v1/rerank", {}),
        ("/v1/rerank", bearer("sk-made-up")),
        ("/v1/rerank", bearer("gsk_made_up")),
        ("/v1/chat", bearer("mock")),
        ("/v1/search", {"x-api-key": "mock"}),
        ("/v1/search?key=mock", {}),
        ("/v1/embeddings", {"x-api-key": "mock"}),
        ("/v1/new", CLIENTS["anthropic"] | bearer("sk-or-made-up")),
    ],
)
def test_a_route_of_no_certain_provider_goes_nowhere_until_one_is_named(send, path, headers):
    refusal = send(path, headers)
    assert refusal.status_code == 404 and "/to/NAME" in refusal.json()["error"]["message"]
    assert send(f"/to/named{path}", headers) == "named"


@pytest.mark.parametrize(
    ("path", "headers", "provider"),
    [
        ("/v1/new", bearer("sk-proj-made-up"), "openai"),
        ("/v1/new", bearer("sk-ant-made-up"), "anthropic"),
        ("/v1/new", CLIENTS["anthropic"], "anthropic"),
        ("/v1/new?key=AIzaMadeUp", {}, "gemini"),
        ("/v1/new", bearer("ya29.made-up"), "gemini"),
        ("/v1beta/new", {}, "gemini"),
        ("/openai/new", {}, "openai"),
        ("/v1/traces/ingest", bearer("mock"), "openai"),
        ("/v1/files", {"x-api-key": "mock"}, "anthropic"),
        (f"{CLAUDE_ON_VERTEX}:rawPredict", bearer("mock") | {"anthropic-version": "1"}, "gemini"),
        (f"{VERTEX}/endpoints/openapi/chat/completions", bearer("mock"), "gemini"),
        # An upstream that someone has set may be anybody's.
        ("/v1/chat/completions", bearer("gsk_made_up"), "openai"),
        ("/v1/embeddings", bearer("AIzaMadeUp"), "openai"),
        ("/v1/messages", bearer("sk-or-made-up"), "anthropic"),
    ],
)
def test_the_path_or_the_credentials_name_the_provider(send, path, headers, provider):
    assert send(path, headers) == provider


@pytest.mark.parametrize(
    ("path", "headers", "issuer"),
    [
        ("/v1/chat/completions", bearer("sk-ant-made-up"), "anthropic"),
        ("/v1/responses", {"Authorization": "bearer  gsk_made_up"}, "groq"),
        ("/v1/embeddings", {"api-key": "AIzaMadeUp"}, "gemini"),
        ("/v1/chat/completions?key=AIzaMadeUp", {}, "gemini"),
        ("/v1/messages", {"x-api-key": "sk-or-made-up"}, "openrouter"),
        ("/v1beta/openai/chat/completions", bearer("sk-proj-made-up"), "openai"),
    ],
)
def test_a_providers_own_host_never_gets_anothers_key(send, own_hosts, path, headers, issuer):
    refusal = send(path, headers)
    assert refusal.status_code == 400 and f"a key for {issuer}" in refusal.text
    assert "made" not in refusal.text.lower()
    assert send(f"/to/named{path}", headers) == "named"


def test_a_joined_key_is_judged_by_the_providers_part(app, send, own_hosts):
    assert send("/v1/chat/completions", bearer(f"{app.key}:sk-proj-made-up")) == "openai"
    assert send("/v1/chat/completions", bearer(f"{app.key}:sk-ant-made-up")).status_code == 400


@pytest.mark.parametrize("method", ["rawPredict", "generateContent"])
def test_the_gemini_api_gets_nothing_that_is_for_vertex(send, own_hosts, method):
    refusal = send(f"{CLAUDE_ON_VERTEX}:{method}", bearer("ya29.made-up"))
    assert refusal.status_code == 404 and "gemini_upstream" in refusal.text

"""Gemini, Azure OpenAI and named upstreams, through the providers' own clients."""

import json
import logging
from decimal import Decimal

import httpx
import openai
import pytest
from google import genai
from google.genai import errors, types

from runguard.dashboard.policy.form import from_form, to_form
from runguard.logs import _Formatter, _secrets
from runguard.policy import Policy, PolicyError
from runguard.settings import SettingsError, load_settings
from tests.proxy.agents import PROVIDER_KEY, ask, body, looping, turn, user
from tests.support.servers import DEAD_URL, ThreadServer
from tests.support.upstream import Say, Upstream, gemini_route

MODEL = "gemini-2.5-flash"  # $0.30 in, $0.03 cached, $2.50 out
HELLO = {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}
SESSION = {"X-Session-ID": "s"}
LINE = "I will now check the refund policy once more before I answer.\n"
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


def gemini(app, version=None, path="", **options):
    options = types.HttpOptions(
        base_url=app.url + path,
        api_version=version,
        headers=SESSION,
        client_args={"trust_env": False, "verify": False},
        async_client_args={"verify": False},
        **options,
    )
    return genai.Client(api_key=f"{app.key}:{PROVIDER_KEY}", http_options=options)


def generate(client, contents="Hello", stream=False, **config):
    """The chunks of one answer."""
    method = client.models.generate_content_stream if stream else client.models.generate_content
    answer = method(model=MODEL, contents=contents, config=config)
    return list(answer) if stream else [answer]


def search(query: str) -> str:
    """Search the shop's pages."""
    return "The refund policy allows returns within 30 days."


def run_tools(client, stream):
    """The SDK's own tool loop. Returns the last text."""
    chat = client.chats.create(model=MODEL, config={"tools": [search]})
    if stream:
        return list(chat.send_message_stream("What is the refund policy?"))[-1].text
    return chat.send_message("What is the refund policy?").text


def spent(app):
    answer = app.http.post("/api/guard", json={"session_id": "s", "tool_name": "probe"}).json()
    return Decimal(answer["budget"]["spent_usd"])


def openai_client(app, path, kind=openai.OpenAI, **options):
    place = {"azure_endpoint" if kind is openai.AzureOpenAI else "base_url": app.url + path}
    return kind(
        api_key=f"{app.key}:{PROVIDER_KEY}",
        default_headers=SESSION,
        http_client=openai.DefaultHttpxClient(trust_env=False, verify=False),
        **place,
        **options,
    )


@streamed_or_not
@pytest.mark.parametrize("version", ["v1", "v1beta", "v1beta1"])
def test_gemini_is_relayed_and_charged(app, upstream, version, stream):
    usage = {"thoughtsTokenCount": 60_000, "toolUsePromptTokenCount": 100_000}
    upstream.script = lambda _: Say(
        input_tokens=900_000, cached_tokens=500_000, output_tokens=40_000, usage=usage
    )
    assert generate(gemini(app, version), stream=stream)[0].text == "Done."

    (request,) = upstream.requests
    assert request.path == gemini_route(MODEL, stream).replace("v1beta", version)
    assert request.headers["x-goog-api-key"] == PROVIDER_KEY
    assert spent(app) == Decimal("0.415")


@streamed_or_not
def test_a_gemini_tool_loop_ends_in_a_400_that_is_not_retried(app, upstream, stream):
    upstream.script = looping
    with pytest.raises(errors.ClientError) as refused:
        run_tools(gemini(app, retry_options=types.HttpRetryOptions(attempts=5)), stream)

    assert (refused.value.code, refused.value.status) == (400, "FAILED_PRECONDITION")
    assert refused.value.message.startswith("RunGuard stopped this run.")
    assert refused.value.response.headers["x-runguard-reason"] == "spiral"
    assert len(upstream.requests) == 4


@streamed_or_not
def test_a_gemini_loop_is_warned_and_then_ended_with_a_reply(proxied, upstream, stream):
    upstream.script = looping
    text = run_tools(gemini(proxied(proxy_on_trip="reply", proxy_warnings=True)), stream)

    assert text.startswith("RunGuard stopped this run.")
    result, warning = upstream.requests[-1].json["contents"][-1]["parts"]
    assert "functionResponse" in result
    assert warning["text"].startswith("[RunGuard] ")


@streamed_or_not
def test_a_gemini_action_written_as_text_is_a_loop(app, upstream, stream):
    upstream.script = lambda _: Say('Action: search\nAction Input: {"q": "refunds"}')
    client = gemini(app)
    chat = client.chats.create(model=MODEL)
    with pytest.raises(errors.ClientError):
        for text in ["Find the policy.", *["Observation: No results."] * 9]:
            list(chat.send_message_stream(text)) if stream else chat.send_message(text)
    assert len(upstream.requests) == 4


@streamed_or_not
@pytest.mark.parametrize(("say", "relayed"), [(Say(""), 4), (Say("Hmm.", thinks=True), 4), (Say(), 8)])
def test_gemini_s_empty_answers_are_a_loop(app, upstream, stream, say, relayed):
    upstream.script = lambda _: say
    for _ in range(8):
        app.http.post(gemini_route(stream=stream), json=HELLO, headers=SESSION)
    assert len(upstream.requests) == relayed


def test_a_collapsed_gemini_stream_ends_cleanly(app, upstream):
    upstream.script = lambda _: Say(LINE, repeat=20_000)
    chunks = generate(gemini(app), stream=True)

    assert len(chunks) < 1000
    assert "[RunGuard] This answer was cut short." in chunks[-1].text
    assert chunks[-1].candidates[0].finish_reason == "MAX_TOKENS"
    assert spent(app) > 0


def test_a_gemini_stream_without_sse_is_one_json_array(proxied, upstream):
    path = gemini_route(stream=True).removesuffix("?alt=sse")
    app = proxied(proxy_on_trip="reply", budget={"max_usd": "0.3"})

    def texts():
        answer = app.http.post(path, json=HELLO, headers=SESSION)
        assert answer.headers["content-type"].startswith("application/json")
        return [chunk["candidates"][0]["content"]["parts"][0]["text"] for chunk in answer.json()]

    upstream.script = lambda _: Say('a "}] \\', repeat=2, input_tokens=100_000, output_tokens=10_000)
    assert texts() == ['a "}] \\', 'a "}] \\', ""]
    assert upstream.requests[0].path == path
    assert spent(app) == Decimal("0.055")

    upstream.script = lambda _: Say(LINE, repeat=20_000, input_tokens=1_000_000)
    assert "cut short" in texts()[-1]
    assert texts()[0].startswith("RunGuard stopped this run.")


@pytest.mark.parametrize("key", ["{own}:{theirs}", "{own}%3A{theirs}"])
def test_gemini_s_key_may_be_in_the_query(app, upstream, key):
    path = f"{gemini_route(stream=True)}&key={key.format(own=app.key, theirs=PROVIDER_KEY)}"
    assert httpx.post(app.url + path, json=HELLO, trust_env=False, verify=False).is_success
    assert upstream.requests[0].path == f"{gemini_route(stream=True)}&key={PROVIDER_KEY}"


def test_keys_joined_the_wrong_way_round_do_not_reach_gemini(app, upstream):
    app.http.post(f"{gemini_route()}?key={PROVIDER_KEY}:{app.key}", json=HELLO)
    assert upstream.requests[0].path == gemini_route()


def test_gemini_s_other_spellings_and_the_session_marker(proxied, upstream):
    app = proxied(context={"max_tokens": 1000})
    asked = {"system_instruction": {"parts": {"text": "Be brief. [runguard-session: s]"}}}
    answer = app.http.post(gemini_route(), json=asked | {"contents": {"parts": {"text": "Hi"}}})
    assert "x-runguard-session" not in answer.headers
    assert upstream.requests[0].json["systemInstruction"] == {"parts": {"text": "Be brief."}}

    long = app.http.post(gemini_route(), json=asked | {"contents": {"parts": {"text": "word " * 2000}}})
    assert (long.status_code, long.json()["reason"]) == (400, "context")


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/v1/models/gemini-2.5-flash%3AgenerateContent", 400),
        ("/v1beta//models/gemini-2.5-flash:GENERATECONTENT/", 400),
        ("/v1beta/tunedModels/mine:generateContent", 400),
        ("/v1beta1/projects/p/locations/l/publishers/google/models/gemini-2.5-pro:generateContent", 400),
        ("/v1beta/openai/chat/completions", 429),
        ("/openai/deployments/prod/chat/completions?api-version=2024-10-21", 429),
        ("/openai/responses", 429),
        ("/openai/v1/chat/completions", 429),
        ("/to/other/chat/completions", 429),
        ("/to/other/v1/messages", 429),
    ],
)
def test_no_path_leads_around_a_spent_budget(proxied, upstream, path, status):
    app = proxied(budget={"app_daily_usd": 0}, upstreams={"other": {"url": upstream.url}})
    answer = app.http.post(path, json=HELLO | body("chat") | body("responses"))
    assert (answer.status_code, answer.headers["x-runguard-reason"]) == (status, "budget")
    assert not upstream.requests


@streamed_or_not
@pytest.mark.parametrize("suffix", ["", "/", "/openai", "/openai/v1/"])
def test_azure_is_relayed_and_charged_for_the_model_that_answered(server, upstream, suffix, stream):
    upstream.script = lambda _: Say(model="gpt-4o", input_tokens=100_000, output_tokens=10_000)
    app = server.new_app(openai_upstream=upstream.url + suffix)
    azure = openai_client(app, "", openai.AzureOpenAI, api_version="2025-04-01")
    for create, asked in [
        (azure.chat.completions.create, {"messages": [user()]}),
        (azure.responses.create, {"input": "Hello"}),
        (openai_client(app, "/openai/v1").chat.completions.create, {"messages": [user()]}),
    ]:
        list(create(model="Prod", stream=stream, **asked))

    assert [request.path for request in upstream.requests] == [
        "/openai/deployments/Prod/chat/completions?api-version=2025-04-01",
        "/openai/responses?api-version=2025-04-01",
        "/openai/v1/chat/completions",
    ]
    assert upstream.requests[0].headers["api-key"] == PROVIDER_KEY
    assert not any(app.key in str(request.headers) for request in upstream.requests)
    assert spent(app) == Decimal("1.05")


def test_other_routes_go_to_their_own_provider(server, upstream):
    with Upstream() as google:
        app = server.new_app(openai_upstream=upstream.url, gemini_upstream=google.url)
        client = gemini(app, "v1")
        client.models.count_tokens(model=MODEL, contents="Hello")
        client.models.list()
        app.http.post("/openai/deployments/Embed/embeddings?api-version=1", json={"input": "Hello"})
    assert [request.path for request in google.requests] == [f"/v1/models/{MODEL}:countTokens", "/v1/models"]
    assert [request.path for request in upstream.requests] == [
        "/openai/deployments/Embed/embeddings?api-version=1"
    ]


@pytest.mark.parametrize("path", ["/to/local", "/to/local/v1"])
def test_a_free_upstream_costs_nothing_outlasts_the_budget_and_is_still_checked(proxied, upstream, path):
    with Upstream(lambda _: Say(input_tokens=10_000, output_tokens=100_000)) as local:
        caps = {"max_usd": "0.1", "app_daily_usd": "0.1"}
        app = proxied(budget=caps, upstreams={"local": {"url": local.url, "free": True}})
        create = openai_client(app, path).chat.completions.create
        create(model="llama3", messages=[user()])
        assert spent(app) == 0

        upstream.script = local.script
        assert [ask(app, "chat").status_code for _ in range(2)] == [200, 429]
        assert create(model="llama3", messages=[user()]).choices[0].message.content == "Done."
        with pytest.raises(openai.RateLimitError, match="search"):
            create(model="llama3", messages=[user(), *(m for n in range(4) for m in turn("chat", n))])
    assert [request.path for request in local.requests] == ["/v1/chat/completions"] * 2


def test_only_the_operator_s_upstreams_may_be_private(tmp_path, upstream):
    with ThreadServer(data_dir=tmp_path, upstreams={"shared": {"url": upstream.url}}) as server:
        app = server.new_app(gemini_upstream=upstream.url, upstreams={"own": {"url": upstream.url}})
        assert generate(gemini(app, path="/to/shared"))[0].text == "Done."
        for path, setting in [
            ("/to/own/v1/responses", "upstreams.own.url"),
            (gemini_route(), "gemini_upstream"),
        ]:
            answer = app.http.post(path, json=HELLO)
            assert answer.status_code == 502
            assert f"{setting}: the address is private" in answer.json()["error"]["message"]
        unknown = app.http.post("/to/nowhere/v1/responses", json={})
        assert unknown.status_code == 404
        assert "own, shared" in unknown.json()["error"]["message"]
    assert len(upstream.requests) == 1


def test_a_request_cannot_override_an_upstream():
    policy = Policy({"upstreams": {"a": {"url": "https://a.example"}}})
    wanted = {
        "upstreams": {"a": {"url": "https://a.example", "free": True}},
        "gemini_upstream": "https://b.example",
    }
    overridden, ignored = policy.with_overrides(wanted)
    assert (overridden.document, ignored) == (policy.document, ["upstreams", "gemini_upstream"])


@pytest.mark.parametrize(
    ("upstreams", "field"),
    [
        ({"a/b": {"url": "https://a.example"}}, "upstreams.a/b"),
        ({"a": {"url": "a.example"}}, "upstreams.a.url"),
    ],
)
def test_a_wrong_upstream_is_named(upstreams, field):
    with pytest.raises(PolicyError) as wrong:
        Policy({"upstreams": upstreams})
    assert wrong.value.field == field


def test_upstreams_pass_through_the_policy_form():
    document = {
        "gemini_upstream": "https://g.example",
        "upstreams": {"a": {"url": "https://a.example", "free": True}},
    }
    policy, problems = from_form(to_form(document), {})
    assert (policy.document, problems) == (document, {})


def test_the_operator_s_upstreams_keep_their_passwords_out_of_errors_and_logs(monkeypatch):
    monkeypatch.setenv("RUNGUARD_UPSTREAMS", json.dumps({"a": {"url": "http://me:correct-horse@vllm"}}))
    formatter = _Formatter(False, _secrets(load_settings()))
    assert "horse" not in formatter.format(logging.makeLogRecord({"msg": "correct-horse"}))

    for wrong in ['{"a": "http://me:correct-horse@vllm"', '{"a": {"url": "me:correct-horse@vllm"}}']:
        monkeypatch.setenv("RUNGUARD_UPSTREAMS", wrong)
        with pytest.raises(SettingsError, match="RUNGUARD_UPSTREAMS is wrong") as error:
            load_settings()
        assert "horse" not in str(error.value)


@pytest.mark.parametrize("header", ["x-claude-code-session-id", "session-id"])
def test_coding_agents_name_their_own_session(app, upstream, header):
    upstream.script = lambda _: Say(input_tokens=100_000, output_tokens=0)
    ask(app, "chat", session=None, headers={header: "s"})
    ask(app, "chat", session="named", headers={header: "s"})
    assert spent(app) == Decimal("0.25")
    assert upstream.requests[0].headers[header] == "s"


def test_a_strict_budget_gives_gemini_an_output_limit(proxied, upstream):
    app = proxied(budget={"max_usd": "0.01", "strict": True})
    generate(gemini(app), temperature=0.5, candidate_count=2)

    config = upstream.requests[0].json["generationConfig"]
    assert config["temperature"] == 0.5
    assert 1000 < config["maxOutputTokens"] <= 2000  # two answers of 2,000 tokens cost the whole cent


def test_a_gemini_stream_ends_when_the_money_is_gone(proxied, upstream):
    app = proxied(budget={"max_usd": "0.05"}, spiral={"mode": "off"})
    upstream.script = lambda _: Say(LINE * 5, repeat=2000)
    chunks = generate(gemini(app), stream=True)

    assert "cut short" in chunks[-1].text
    after = app.http.post(gemini_route(), json=HELLO, headers=SESSION)
    assert after.json()["reason"] == "budget"
    assert 0.04 < chunks[-1].usage_metadata.candidates_token_count * 2.5e-6 <= 0.055


def test_a_key_in_the_query_is_in_no_log_or_error(proxied, caplog):
    caplog.set_level(logging.DEBUG, "runguard")
    app = proxied()
    app.set_policy(gemini_upstream=DEAD_URL)
    answer = app.http.post(f"{gemini_route()}?key={app.key}:{PROVIDER_KEY}", json=HELLO)

    assert answer.json()["error"]["status"] == "UNAVAILABLE"
    logged = str([vars(record) for record in caplog.records if record.name.startswith("runguard")])
    assert not any(key in logged + answer.text for key in (app.key, PROVIDER_KEY))

"""Requests that bring only a guard key, and go out with the account's stored key."""

import json
import uuid

import anthropic
import openai
import pytest
from aiohttp import web

from runguard.accounts.key_rotation import rotate_secrets
from runguard.db.database import DatabaseUnavailableError
from tests.support.files import bytes_of
from tests.support.servers import DEAD_URL, ThreadServer
from tests.support.upstream import gemini_route

KEY = "made-up-Qx7vTb2LmN9/pRs4WzK8yHc3"
KEYS, CHAT = "/api/account/provider-keys", "/v1/chat/completions"
HI = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}]}
KEY_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")


def governed(server, upstream, account=None):
    app = server.new_app(account=account)
    urls = {f"{name}_upstream": upstream.url for name in ("openai", "anthropic", "gemini")}
    policy = urls | {"upstreams": {"router": {"url": f"{upstream.url}/team-a/v1"}}}
    app.admin.put("/api/account/policy", json=policy).raise_for_status()
    for name in ("openai", "Anthropic", "gemini", "router"):
        app.admin.put(f"{KEYS}/{name}", json={"key": f" Bearer {KEY}\n"}).raise_for_status()
    return app


@pytest.fixture
def app(server, upstream):
    return governed(server, upstream)


def keys_sent(upstream):
    headers = upstream.requests[-1].headers
    return {name: headers[name] for name in KEY_HEADERS if name in headers}


def test_each_client_works_with_a_guard_key_alone(app, upstream):
    bearer = {"authorization": f"Bearer {KEY}"}
    with openai.OpenAI(base_url=f"{app.url}/v1", api_key=app.key, project="other") as client:
        assert client.chat.completions.create(**HI).choices[0].message.content == "Done."
        assert keys_sent(upstream) == bearer
        assert "openai-project" not in upstream.requests[-1].headers
        assert list(client.chat.completions.create(**HI, stream=True))
    with openai.AzureOpenAI(azure_endpoint=app.url, api_key=app.key, api_version="2024-10-21") as client:
        client.chat.completions.create(**HI)
        assert keys_sent(upstream) == {"api-key": KEY}
    with anthropic.Anthropic(base_url=app.url, api_key=app.key) as client:
        client.messages.create(**HI, max_tokens=9)
        assert keys_sent(upstream) == {"x-api-key": KEY}
    for path, sent in [
        (f"{gemini_route()}?key={app.key}", {"x-goog-api-key": KEY}),
        ("/v1beta/openai/chat/completions", bearer),
        ("/to/router/chat/completions", bearer),
        ("/v1/embeddings", bearer),
    ]:
        assert (app.http.post(path, json=HI).status_code, keys_sent(upstream)) == (200, sent), path
    assert app.key not in str(upstream.requests)


def test_a_request_with_its_own_key_goes_anywhere_with_that_key(app, upstream):
    assert app.http.get("/v1/files", headers={"Authorization": "Bearer own"}).status_code == 200
    assert keys_sent(upstream) == {"authorization": "Bearer own"}


def test_only_inference_gets_the_key(app, upstream):
    for route in (
        *("GET /v1/files", "POST /v1/files", "POST /v1/fine_tuning/jobs", "POST /v1/batches"),
        *("GET /v1/organization/admin_api_keys", "GET /v1/chat/completions", "GET /v1/responses"),
        *("DELETE /v1/models/ft-1", "POST /v1/messages/batches", "GET /v1beta/cachedContents"),
        *("POST /v1beta/models/m:batchGenerateContent", "GET /to/router/keys", "GET /v1/responses/a%2Fb"),
    ):
        answer = app.http.request(*route.split())
        assert (answer.status_code, answer.json()["code"]) == (403, "own_key_required"), route
    assert upstream.requests == []


def test_the_key_stays_with_its_address(app, upstream):
    app.set_policy(openai_upstream=DEAD_URL, upstreams={"router": {"url": f"{upstream.url}/team-b/v1"}})
    app.admin.patch("/api/account/policy", json={"anthropic_upstream": f"{upstream.url}/new"})
    for path in (CHAT, "/to/router/chat/completions", "/v1/messages"):
        answer = app.http.post(path, json=HI)
        assert (answer.status_code, "stored for another address" in answer.text) == (403, True)
    assert upstream.requests == []
    listed = app.admin.get(KEYS).json()["provider_keys"]
    assert [one["upstream"] for one in listed if not one["apps_elsewhere"]] == ["gemini"]
    app.set_policy(openai_upstream=f"{upstream.url}/v1/")
    assert app.http.post(CHAT, json=HI).status_code == 200


def test_an_app_cannot_call_the_accounts_upstream_free(app, upstream):
    app.set_policy(upstreams={"router": {"url": f"{upstream.url}/team-a/v1", "free": True}})
    app.http.post("/to/router/chat/completions", json=HI).raise_for_status()
    assert float(app.admin.get("/api/usage").json()["rows"][0]["cost_usd"]) > 0


def test_replacing_a_key_does_not_follow_an_apps_changed_address(app, upstream):
    app.set_policy(upstreams={"own": {"url": upstream.url}})
    assert app.admin.put(f"{KEYS}/own", json={"key": KEY}).json()["origin"] == upstream.url
    app.set_policy(upstreams={"own": {"url": DEAD_URL}})
    assert app.admin.put(f"{KEYS}/own", json={"key": KEY}).json()["detail"].startswith("url: ")
    assert app.admin.put(f"{KEYS}/own", json={"key": KEY, "url": DEAD_URL}).json()["origin"] == DEAD_URL


@pytest.mark.parametrize("stream", [False, True])
def test_a_stored_response_is_its_own_apps(any_server, upstream, stream):
    account = uuid.uuid4().hex
    app, other = governed(any_server, upstream, account), any_server.new_app("other", account)
    asked = {"model": "gpt-4o-mini", "input": "Hi"}
    made = app.http.post("/v1/responses", json=asked | {"stream": stream, "background": True})
    own = "resp_" + made.text.partition('"resp_')[2].partition('"')[0]
    for client, status in ((other.http, 403), (app.http, 200)):
        assert client.get(f"/v1/responses/{own}").status_code == status
        assert client.post(f"/v1/responses/{own}/cancel").status_code == status
        assert client.post("/v1/responses", json=asked | {"previous_response_id": own}).status_code == status
    assert app.http.post("/v1/responses", json=asked | {"conversation": "conv_1"}).status_code == 403


@pytest.mark.parametrize("status", [200, 401])
def test_an_answer_that_quotes_the_key_is_masked(app, upstream, status):
    parts = f"{KEY[:5]}*****{KEY[-4:]}. {KEY[9:]}" if status == 401 else ""
    body = json.dumps({"error": {"message": f"Incorrect key:\n{KEY} {parts}"}}).encode()

    async def in_pieces():
        for at in range(0, len(body), 7):
            yield body[at : at + 7]

    upstream.script = lambda _: web.Response(body=in_pieces(), status=status, headers={"x-seen": KEY})
    answer = app.http.get("/v1/models")
    assert answer.json()["error"]["message"].startswith("Incorrect key:\n****")
    assert not any(piece in f"{answer.text}{answer.headers}" for piece in (KEY[-4:], KEY[9:17]))


def test_the_key_is_never_shown_and_can_be_removed(server, app, upstream):
    assert app.admin.delete(f"{KEYS}/openai").status_code == 204
    assert app.admin.delete(f"{KEYS}/openai").status_code == 404
    app.http.post(CHAT, json=HI)
    assert keys_sent(upstream) == {}
    audit = app.admin.get("/api/audit", params={"action": "provider_key"})
    assert audit.json()["entries"][0]["target"] == "provider-keys/openai"
    assert KEY[-8:] not in audit.text + app.admin.get(KEYS).text
    assert KEY.encode() not in bytes_of(*server.settings.data_dir.glob("*.*"))


def test_a_wrong_key_is_refused_without_being_quoted(app):
    for name, body, field in [
        *(("openai", {"key": key}, "key") for key in ("", f"{KEY}\nx: y", app.key, "$OPENAI_KEY", KEY * 200)),
        ("openai", {"key": f"sk-ant-{KEY}", "url": "https://api.openai.com/v1"}, "key"),
        ("opnai", {"key": KEY}, "upstream"),
        ("openai", {"key": KEY, "header": "x"}, "header"),
    ]:
        answer = app.admin.put(f"{KEYS}/{name}", json=body)
        assert (answer.status_code, answer.json()["detail"].partition(":")[0]) == (422, field)
        assert KEY not in answer.text


def test_the_key_outlasts_a_change_of_secret_key_and_the_database(new_stores, upstream, monkeypatch):
    old, new = "o" * 32, "n" * 32
    settings = new_stores("redis+postgres") | {"allow_private_urls": True}
    with ThreadServer(**settings, secret_key=old) as first:
        app = governed(first, upstream)
        with ThreadServer(**settings, secret_key=f"{new},{old}") as both:
            both.run(rotate_secrets(both.services.database, both.services.keyring))
            both.run(both.services.keys.poll())

        async def unavailable(*_):
            raise DatabaseUnavailableError("The database is away.")

        last = ThreadServer(**settings, secret_key=new)
        monkeypatch.setattr(last.services.database, "read", unavailable)
        with last:
            assert app.http.post(last.url + CHAT, json=HI).status_code == 200
    assert keys_sent(upstream) == {"authorization": f"Bearer {KEY}"}

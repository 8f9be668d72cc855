"""Set-up is green only when nothing is wrong, and turns green again once the cause has gone."""

import os
import subprocess

import httpx
import pytest
from sqlalchemy import insert

from runguard.accounts.key_uses import last_used
from runguard.accounts.tables import rejections
from runguard.common.times import utc
from runguard.db.database import DatabaseUnavailableError
from tests.alerts.receiver import Receiver
from tests.dashboard.test_apps import SETUP, snippet, wirings
from tests.support.backends import require_program, wait_until
from tests.support.upstream import Upstream
from tests.web.hooks import test_litellm as litellm

HOUR, DAY = 3600, 86_400
CHAT = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}


def report(app):
    return app.admin.get(f"/api/apps/{app.app_id}/setup").raise_for_status().json()


def codes(app):
    return [finding["code"] for finding in report(app)["findings"]]


def work(app, **more):
    answer = app.guard(os.urandom(4).hex(), **{"tool_name": "search", "tool_args": "refunds"} | more)
    return answer.raise_for_status().json()


def caller(server, app):
    return server.services.keys.known(app.key)


def revoked_key(app, name="nightly job"):
    key = app.admin.post("/api/apps/shop/keys", json={"name": name}).json()
    app.admin.delete(f"/api/apps/shop/keys/{key['id']}").raise_for_status()
    return key


def test_the_headline_is_green_only_for_an_app_that_calls_without_fault(app, admin):
    assert report(app) == {"ok": False, "findings": []} | dict.fromkeys(
        ("last_call_at", "coverage", "last_span_at")
    )
    work(app)
    assert report(app)["ok"] and admin.open(SETUP).all(".notice")[0]["class"] == "notice good"
    app.guard(tool_name="search", tool_arg="<b>")
    page = admin.open(SETUP)
    assert page.all(".notice")[0]["class"] == "notice warn"
    assert "tool_arg is ignored. Did you mean tool_args? The spiral check" in page.texts(".finding")[0]
    assert wirings(page)["Spiral"] == "Input is faulty"


@pytest.mark.parametrize(
    "path", ["/api/guard", "/v1/chat/completions", "/api/hooks/claude-code", litellm.PATH, "/api/gaurd"]
)
def test_a_revoked_key_is_named_at_every_door(any_server, any_app, path):
    key = revoked_key(any_app)
    work(any_app)
    answer = any_app.http.post(path, json={}, headers={"X-RunGuard-Key": key["key"]})
    assert answer.status_code == 404 or (answer.status_code == 401 and "was revoked" in answer.text)
    [finding] = report(any_app)["findings"]
    assert finding["code"] == "revoked_key" and "nightly job" in finding["detail"]
    assert key["id"] in any_server.run(any_server.services.database.read(last_used))


def test_guard_and_team_keys_have_a_last_use(any_server, any_app):
    unused = any_app.admin.post("/api/apps/shop/keys").json()["id"]
    any_server.clock.advance(DAY)
    work(any_app)
    report(any_app)
    guard = caller(any_server, any_app)
    used = any_server.run(any_server.services.database.read(last_used, guard.app.account_id))
    assert len(used) == 2 and guard.key_id in used and unused not in used
    assert all(any_server.clock() - at.timestamp() < HOUR for at in used.values())


@pytest.mark.parametrize(
    ("body", "name", "meant", "check"),
    [
        ({"tool_name": "a", "tool_arg": 1}, "tool_arg", "tool_args", "spiral"),
        ({"tool_name": "a", "arguments": 1}, "arguments", "tool_args", "spiral"),
        ({"usgae": {"cost_usd": 1}}, "usgae", "usage", "budget"),
        ({"cost_usd": 1}, "cost_usd", "usage.cost_usd", "budget"),
        ({"usage": {"cost_usd": 1, "input_token": 5}}, "usage.input_token", "usage.input_tokens", "budget"),
        ({"usage": '{"cost_usd": 1, "promptToken": 5}'}, "usage.promptToken", "usage.input_tokens", "budget"),
        ({"results": [{"statuscode": 500}]}, "results.statuscode", "results.status_code", "http_failure"),
        ({"tool_calls": {"tool_name": "a", "args": 1}}, "tool_calls.args", "tool_calls.tool_args", "spiral"),
        ({"context": {"toknes": 5}}, "context.toknes", "context.tokens", "context"),
        ({"result": {"output": 1}}, "result", "results", "spiral"),
        ({"cost": 1}, "cost", "usage.cost_usd", "budget"),
        ({"wroker": "a"}, "wroker", "worker", "delegation"),
        ({"rnu_id": "a"}, "rnu_id", "run_id", "spiral"),
        ({"custmer_id": "a"}, "custmer_id", "customer_id", "budget"),
    ],
)
def test_a_misspelt_field_is_named_with_its_likely_spelling(app, body, name, meant, check):
    work(app)
    assert f"By {name}, did you mean {meant}?" in app.guard(**body).json()["warnings"][-1]["message"]
    [finding] = report(app)["findings"]
    assert f"`{name}` is ignored. Did you mean `{meant}`?" in finding["detail"]
    assert (finding["check"], finding["clears_at"]) == (check, None)


def test_a_rejection_names_the_misspelling_that_caused_it(app):
    assert "did you mean session_id?" in app.http.post("/api/guard", json={"sesion_id": "s"}).json()["detail"]
    assert "did you mean usage.input_tokens?" in app.guard(usage={"input_token": 5}).json()["detail"]


def test_harmless_extra_fields_are_listed_and_are_no_finding(app, admin):
    usage = {"model": "gpt-4o", "prompt_tokens": 5, "total_tokens": 5, "prompt_tokens_details": {}}
    work(app, usage=usage, user_id="u", request_id="r", timestamp=1, metadata={}, tool_arg="also sent")
    assert report(app)["ok"] and "usage.total_tokens" in admin.open(SETUP).text


def test_a_flood_of_odd_names_is_bounded_and_hides_no_misspelling(any_app, sign_in):
    work(any_app, usgae=1)
    for batch in range(4):
        work(any_app, **{f"<i>\0{batch}-{n}" + "x" * 500: 1 for n in range(300)})
        assert codes(any_app) == ["misspelt_field"]
    page = sign_in(any_app).open(SETUP)
    assert "Only the latest 20 are kept" in page.text
    assert page.text.count("<i>") == 20 and "<i>\N{REPLACEMENT CHARACTER}" not in page.response.text


def test_a_misspelt_header_is_named_at_the_proxy_and_the_hooks(server):
    with Upstream() as upstream:
        app = server.new_app(openai_upstream=upstream.url)
        usual = {
            "X-Request-ID": "1",
            "X-Customer-Tier": "a",
            "session_id": "s",
            "session-id": "s",
            "X-Run-ID": "r",
        }
        app.http.post("/v1/chat/completions", json=CHAT, headers=usual).raise_for_status()
        assert codes(app) == []
        app.http.post("/v1/chat/completions", json=CHAT, headers={"X-Sesion-ID": "s"}).raise_for_status()
        wait_until(lambda: codes(app))
    event = {"hook_event_name": "UserPromptSubmit", "session_id": "s"}
    app.http.post("/api/hooks/claude-code", json=event, headers={"X-Customer": "c"})
    litellm.post(app, CHAT["messages"], request_headers={"X-RunID": "[present]"})
    meant = [finding["detail"].split("`")[3] for finding in report(app)["findings"]]
    assert meant == ["X-Run-ID", "X-Customer-ID", "X-Session-ID"]


@pytest.mark.parametrize(
    ("arguments", "field"),
    [
        ({"q": "{{query}}", "lang": "en"}, "tool_args.q"),
        ({"filter": [{"any": ["={{ $json.id }}"]}]}, "tool_args.filter.any"),
        ('{"q": "news of {{#llm.text#}} today"}', "tool_args.q"),
        ({"q": "{{ query | trim }}"}, "tool_args.q"),
        ({"url": "https://a.example/find?q={{query}}&n=1"}, "tool_args.url"),
        ({"ann@example.com": "[object Object]"}, "tool_args.*"),
        ({"zip_code": "{{zip}}"}, "tool_args.zip_code"),
        ({"countryCode": "EU-{{ $json.country }}"}, "tool_args.countryCode"),
        ({"template_id": "{{ id }}"}, "tool_args.template_id"),
        ({"file": "{{ upload }}"}, "tool_args.file"),
        ({"command": "{{ input }}"}, "tool_args.command"),
        ({"pattern": "={{ $json.text }}"}, "tool_args.pattern"),
        ({"path": "notes.txt", "text": "{{text}}"}, "tool_args.text"),
        ({"city": "{city}"}, "tool_args.city"),
        ({"zip_code": "{zip}"}, "tool_args.zip_code"),
        ({"promoCode": "${promo}"}, "tool_args.promoCode"),
        ("find {{ $('Chat').item.json.text }}", "tool_args"),
    ],
)
def test_an_unfilled_template_in_the_arguments_is_named(app, arguments, field):
    assert work(app, tool_name="edit_zip_code", tool_args=arguments)["warnings"][0]["message"].startswith(
        f"{field}: "
    )
    [finding] = report(app)["findings"]
    assert finding["code"] == "unfilled_template" and finding["detail"].startswith(f"`{field}` holds")


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("save", {"text": "Hello {{ name }}!"}),
        ("save", {"text": "{% for a in b %}\n{{ a }}\n{% endfor %}"}),
        ("save", {"text": "name: {{ $name }}"}),
        ("change", {"path": "site/index.html", "old": "{{ name }}", "new": "{{ title }}"}),
        ("send", {"subjectTemplate": "{{ subject }}"}),
        ("run", {"line": "${HOME}", "also": "docker ps --format '{{.Names}}'", "ci": "${{ secrets.A }}"}),
        ("bash", {"command": "echo '{{ $json.id }}' >> flow.json", "home": "${HOME}"}),
        ("grep", {"q": "{{ name }}"}),
        ("find", {"pattern": "[object Object]"}),
        ("search", {"q": "why does it print [object Object]"}),
    ],
)
def test_an_agent_that_writes_templates_is_left_alone(app, tool, arguments):
    assert work(app, tool_name=tool, tool_args=arguments)["warnings"] == []
    assert report(app)["ok"]


def test_spend_reports_that_stop_are_found_though_the_session_once_spent(any_server, any_app, sign_in):
    any_app.guard(usage={"cost_usd": "0.01"})
    assert codes(any_app) == []
    any_server.clock.advance(HOUR + 60)
    for query in "abc":
        assert any_app.guard(tool_name="search", tool_args=query).json()["budget"]["spent_usd"] == "0.01"
    assert codes(any_app) == ["spend_stopped"]
    assert wirings(sign_in(any_app).open(SETUP))["Budget"] == "No spend lately"
    any_app.guard(usage={"cost_usd": "0.01"})
    assert codes(any_app) == []


def test_an_idle_app_has_time_to_report_its_spend(server, app):
    work(app, usage={"cost_usd": "0.01"})
    for _ in range(5):
        work(app)
    assert codes(app) == []
    server.clock.advance(5 * DAY)
    assert codes(app) == []
    work(app)
    assert codes(app) == []
    server.clock.advance(HOUR)
    assert codes(app) == ["spend_stopped"]


def test_a_policy_that_guards_nothing_is_not_green(app):
    app.guard()
    assert codes(app) == ["nothing_checked"]
    work(app)
    app.set_policy(budget={"max_usd": 5})
    assert codes(app) == ["no_spend"]
    app.set_policy(**{name: {"mode": "shadow"} for name in work(app)["checks"]})
    assert codes(app) == ["nothing_enforced"]


def test_a_rejection_stands_until_a_request_is_accepted(any_server, any_app):
    any_app.guard("{{$flow.sessionId}}")
    any_server.clock.advance(20 * DAY)
    assert codes(any_app) == ["rejected"]
    work(any_app)
    assert report(any_app)["ok"]


def test_a_misspelling_clears_once_the_right_field_arrives_and_it_stays_away(server, app):
    work(app, usgae={"cost_usd": 1})
    work(app)
    server.clock.advance(2 * HOUR)
    assert codes(app) == ["misspelt_field"]
    work(app, usgae={"cost_usd": 1})
    work(app, usage={"cost_usd": "0.01"})
    assert report(app)["findings"][0]["clears_at"]
    server.clock.advance(4 * HOUR)
    assert report(app)["ok"]


def test_a_healthy_agent_does_not_hide_a_nightly_job_that_fails(server, app):
    key = revoked_key(app)["key"]
    for _ in range(2):
        app.http.post("/api/guard", headers={"X-RunGuard-Key": key})
        server.clock.advance(DAY)
        work(app)
    assert codes(app) == ["revoked_key"]
    server.clock.advance(DAY)
    assert codes(app) == []


@pytest.mark.parametrize(
    ("method", "path", "said"),
    [
        (
            "POST",
            "/api/gaurd",
            "`/api/gaurd` answered 404. There is no such route. Did you mean POST /api/guard?",
        ),
        ("GET", "/api/guard", "takes POST, not GET"),
        ("POST", "/", "`/` answered 405"),
        ("GET", "/", "This is a page of the dashboard"),
        ("GET", "/trips/ann-4711", "`/trips/{id}` answered 303"),
        ("POST", "/chat/completions", "Did you mean POST /v1/chat/completions?"),
        ("POST", "/v1/v1/chat/completions", "one /v1 too many"),
        ("POST", "/api/hooks/claude", "`/api/hooks/…` answered 404"),
        ("POST", "/api/hooks/claude_code", "`/api/hooks/claude_code` answered 404"),
        ("POST", "/api/sesions/ann-4711", "`/api/sesions/…` answered 404"),
    ],
)
def test_a_valid_key_at_a_wrong_route_is_found(app, method, path, said):
    httpx.request(method, app.url + path, headers={"Authorization": f"Bearer {app.key}"}, trust_env=False)
    [finding] = report(app)["findings"]
    assert finding["code"] == "wrong_route" and said in finding["detail"]


def test_a_slip_that_the_provider_does_not_know_is_found(server):
    provider = Receiver(404)
    try:
        app = server.new_app(openai_upstream=provider.url)
        assert app.http.post("/v1/chat/completion", json=CHAT).status_code == 404
    finally:
        provider.close()
    assert "Did you mean POST /v1/chat/completions?" in report(app)["findings"][0]["detail"]


def test_a_trailing_slash_is_guarded(app):
    body = {"session_id": "s", "tool_name": "search", "tool_args": "refunds"}
    assert [app.http.post("/api/guard/", json=body).status_code for _ in range(3)] == [200, 200, 409]
    assert app.http.post("/api/hooks/claude-code/", json={"hook_event_name": "Stop"}).json() == {}


def test_rejections_are_counted_truly_and_push_out_no_other(any_app, sign_in):
    any_app.guard(call_count="many")
    for n in range(60):
        any_app.guard("{{$flow.sessionId}}")
        any_app.guard(run_id=f"{{{{{chr(97 + n % 26)}}}}}")
        any_app.http.post("/api/guard", content='{"a": "' + "x" * n + '" oops}')
        if n % 25 == 0:
            report(any_app)
    assert [finding["count"] for finding in report(any_app)["findings"]] == [60, 60, 60, 1]
    for n in range(30):
        any_app.http.post(f"/wrong-{n}")
        report(any_app)
    assert (codes(any_app).count("wrong_route"), codes(any_app).count("rejected")) == (20, 4)
    assert "60 times" in sign_in(any_app).open(SETUP).text


def test_rejections_stored_one_to_a_row_are_added_up(any_server, any_app):
    detail = any_app.guard(call_count="many").json()["detail"]
    row = {"at": utc(any_server.clock() - HOUR), "path": "/api/guard", "status": 422, "code": "invalid_field"}
    rows = [row | {"app_uid": caller(any_server, any_app).app.uid, "detail": detail}] * 20
    any_server.run(
        any_server.services.database.write(lambda db: db.execute(insert(rejections), rows).close())
    )
    any_app.guard(call_count="many")
    assert [finding["count"] for finding in report(any_app)["findings"]] == [22]


def test_notes_outlast_a_database_outage(server, app, monkeypatch):
    async def unavailable(*_):
        raise DatabaseUnavailableError("It is down.")

    with monkeypatch.context() as patch:
        patch.setattr(server.services.database, "write", unavailable)
        for _ in range(2):
            app.guard(call_count="many")
            with pytest.raises(DatabaseUnavailableError):
                server.run(server.services.setup_status.flush())
    assert [finding["count"] for finding in report(app)["findings"]] == [2]


def test_a_dead_channel_is_a_finding(app):
    receiver = Receiver(410)
    try:
        work(app)
        channel = app.admin.post("/api/apps/shop/channels", json={"kind": "webhook", "url": receiver.url})
        channel.raise_for_status()
        app.trip()
        wait_until(lambda: codes(app) == ["dead_channel"])
    finally:
        receiver.close()


def test_the_snippets_can_be_pasted_twice_and_keep_the_key(app, admin):
    require_program("curl")
    page = admin.open(SETUP)
    exports = {line for pre in page.all("pre") for line in pre.raw_text.splitlines() if "export " in line}
    script = "\n".join([*exports, snippet(page, "curl"), snippet(page, "curl")])
    environment = {"PATH": os.environ["PATH"], "RUNGUARD_KEY": app.key}
    output = subprocess.run(["sh", "-euc", script], env=environment, capture_output=True, text=True).stdout
    assert [line[-3:] for line in output.splitlines()] == ["200", "200", "409"] * 2
    assert report(app)["ok"]


def test_set_up_opens_the_app_that_is_asked_for(app, admin):
    app.admin.post("/api/apps", json={"app_id": "newer"})
    assert admin.open("/setup", app_id="shop").url.path == SETUP
    assert admin.open("/setup", app_id="gone").status == 404

"""What each door's spans say, as a collector gets them from a real server."""

import asyncio
import threading
import time

import pytest
from aiohttp import web
from opentelemetry.sdk.trace import TracerProvider

from runguard.client import RunGuard
from tests.mcp.conftest import call, text_result
from tests.mcp.test_stdio import ask, wrapped
from tests.support.upstream import Say, Upstream
from tests.tracing.collector import Caller, Collector, TracedServer

CHAT = {"model": "gpt-4o", "messages": [{"role": "user", "content": "hush prompt"}]}
BILL = {"runguard.input_tokens": 100, "runguard.output_tokens": 20, "runguard.cost_usd": 0.00045}


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector
        for request in collector.requests:
            assert b"hush" not in request.body and b"rg_" not in request.body
            assert b"gen_ai" not in request.body


@pytest.fixture(scope="module")
def _provider():
    with Upstream() as provider:
        yield provider


@pytest.fixture
def provider(_provider):
    _provider.script = lambda request: Say("hush answer")
    return _provider


@pytest.fixture(scope="module")
def server(collector, _provider, tmp_path_factory):
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"{collector.url}/", "OTEL_BSP_SCHEDULE_DELAY": "10"}
    settings = {"openai_upstream": _provider.url, "allow_private_urls": True}
    with TracedServer(variables, data_dir=tmp_path_factory.mktemp("data"), **settings) as server:
        yield server
        assert "hush" not in server.log and '"error"' not in server.log


@pytest.fixture
def caller(app):
    caller = Caller()
    app.http.headers.update(caller.headers)
    return caller


def test_a_refusal_names_its_trip_and_is_no_error(app, caller, collector):
    app.http.headers["tracestate"] = "vendor=1"
    refusal = app.trip("hush-session", tool_args="hush arguments", customer_id="hush-customer")
    first, second, third = collector.children(caller, 3)
    assert (first.name, first.state, first.resource["service.name"]) == (
        "POST /api/guard",
        "vendor=1",
        "runguard",
    )
    assert first.attributes["runguard.outcome"] == second.attributes["runguard.outcome"] == "allowed"
    assert not third.is_error
    assert third.attributes == {
        "http.request.method": "POST",
        "http.route": "/api/guard",
        "http.response.status_code": 409,
        "runguard.app_id": "shop",
        "runguard.tool": "search",
        "runguard.outcome": "refused",
        "runguard.reason": "spiral",
        "runguard.decision_id": refusal["decision_id"],
        "runguard.event_id": refusal["event_id"],
    }


def test_a_trip_in_shadow_mode_is_named(app, caller, collector):
    app.set_policy(spiral={"mode": "shadow"})
    for _ in range(3):
        app.guard(tool_name="search", tool_args="refunds")
    last = collector.children(caller, 3)[-1].attributes
    assert (last["runguard.outcome"], last["runguard.shadow"]) == ("allowed", ["spiral"])


def test_reported_usage_is_priced_and_a_retry_costs_nothing(app, caller, collector):
    app.http.headers["Idempotency-Key"] = "once"
    for _ in range(2):
        app.guard(usage={"model": "gpt-4o", "input_tokens": 100, "output_tokens": 20}).raise_for_status()
    first, retry = collector.children(caller, 2)
    assert (BILL | {"runguard.model": "gpt-4o"}).items() <= first.attributes.items()
    assert "runguard.cost_usd" not in retry.attributes


def test_names_are_masked(app, caller, collector):
    name = "https://ann:hush-password@example.com/?api_key=hush-key"
    app.guard(tool_name=name, usage={"model": name, "input_tokens": 1}).raise_for_status()
    (span,) = collector.children(caller)
    assert "example.com" in span.attributes["runguard.tool"]
    assert "example.com" in span.attributes["runguard.model"]
    assert "hush" not in str(span)


@pytest.mark.parametrize(
    "value", ["hush", f"00-{'0' * 32}-{'1' * 16}-01", f"ff-{'1' * 32}-{'1' * 16}-01", b"\xff"]
)
def test_a_malformed_traceparent_starts_a_new_trace(app, collector, value):
    answer = app.http.post("/api/guard", json={"session_id": "s"}, headers={"traceparent": value}).json()
    (span,) = collector.wait_for(
        1, lambda s: s.attributes.get("runguard.decision_id") == answer["decision_id"]
    )
    assert span.parent_id == "" and span.trace_id not in ("0" * 32, "1" * 32)


def test_bad_input_is_no_server_error_and_some_requests_have_no_span(app, caller, collector):
    unsampled = Caller("00")
    app.http.post("/api/guard", json={"session_id": "s"}, headers=unsampled.headers)
    app.http.post("/api/guard", json={"session_id": "s"}, headers={"X-RunGuard-Key": "rg_hush"})
    app.http.post("/v1/v1/traces")
    app.http.post("/api/guard", content=b"{hush", headers={"tracestate": "hush"})
    (span,) = collector.children(caller)
    assert (span.attributes["runguard.outcome"], span.is_error) == ("rejected", False)
    assert span.attributes["runguard.reason"] == "invalid_json"
    assert unsampled.trace_id not in {span.trace_id for span in collector.spans}


def test_a_proxied_call_has_one_span_with_its_bill(app, caller, collector, provider):
    app.http.post("/v1/chat/completions?hush=1", json=CHAT, headers={"Authorization": "Bearer hush-key"})
    (span,) = collector.children(caller)
    expected = BILL | {"runguard.model": "gpt-4o", "runguard.outcome": "allowed"}
    assert span.name == "POST /v1/chat/completions" and expected.items() <= span.attributes.items()


@pytest.mark.parametrize("ending", ["read", "left", "stopped"])
def test_a_streams_span_lasts_until_its_end_and_has_what_was_charged(
    app, caller, collector, provider, ending
):
    gate = threading.Event()
    provider.script = lambda request: Say("hush answer", gate=gate)
    with app.http.stream(
        "POST", "/v1/chat/completions", json=CHAT | {"stream": True}, headers={"X-Session-ID": "s"}
    ) as answer:
        next(lines := answer.iter_lines())
        began = time.time_ns()
        if ending == "read":
            gate.set()
        elif ending == "stopped":
            app.admin.post("/api/sessions/s/stop", params={"app_id": "shop"}).raise_for_status()
        if ending != "left":
            list(lines)
    (span,) = collector.children(caller)
    told = span.attributes
    assert span.ended_ns > began and not span.is_error
    assert told["runguard.cost_usd"] == float(app.session()["checks"]["budget"]["spent_usd"]) > 0
    assert told.get("runguard.incomplete", False) == (ending == "left")
    assert told["runguard.outcome"] == ("refused" if ending == "stopped" else "allowed")


def test_a_providers_failure_is_an_error(app, caller, collector, provider):
    provider.script = lambda request: web.Response(status=503)
    app.http.post("/v1/chat/completions", json=CHAT)
    provider.script = lambda request: Say(cut=True)
    app.http.get("/v1/files/hush-file")
    provider.script = lambda request: web.Response(status=302, headers={"Location": "/hush"})
    app.http.post("/v1/chat/completions", json=CHAT)
    spans = collector.children(caller, 3)
    assert [span.attributes.get("error.type") for span in spans] == ["503", None, "upstream_failed"]
    assert [span.is_error for span in spans] == [True, False, True]
    assert spans[1].name == "GET /v1/{path}"


def test_the_gateway_prefers_the_traceparent_in_meta(app, caller, collector, provider):
    provider.script = lambda _: web.json_response({"jsonrpc": "2.0", "id": 1, "result": text_result("hush")})
    app.set_policy(mcp_servers={"shop": {"url": provider.url}})
    inner = Caller()
    for meta in (inner.headers, {"traceparent": "hush"}, {"traceparent": 7}):
        app.http.post("/mcp/shop", json=call(arguments={"q": "hush"}, _meta=meta)).raise_for_status()
    (span,) = collector.children(inner)
    assert (span.name, span.attributes["runguard.tool"]) == ("POST /mcp/{name}", "shop/search")
    assert len(collector.children(caller, 2)) == 2


def test_a_local_mcp_servers_call_and_result_join_the_trace(app, caller, collector):
    with wrapped(app.url, app.key) as process:
        ask(process, call(_meta=caller.headers))
        assert [span.name for span in collector.children(caller, 2)] == ["POST /api/hooks/mcp"] * 2


def test_a_hook_that_denies_with_200_says_refused(app, caller, collector):
    event = {
        "hook_event_name": "PreToolUse",
        "session_id": "s",
        "tool_name": "Bash",
        "tool_input": {"a": "hush"},
    }
    app.admin.post("/api/apps/shop/stop").raise_for_status()
    assert app.http.post("/api/hooks/claude-code", json=event).status_code == 200
    told = collector.children(caller)[0].attributes
    assert (told["runguard.outcome"], told["runguard.reason"]) == ("refused", "stopped")


def test_litellms_hook_joins_the_trace_of_its_own_caller(app, collector):
    caller = Caller()
    body = {
        "input_type": "request",
        "structured_messages": CHAT["messages"],
        "request_headers": caller.headers,
    }
    app.http.post("/api/hooks/litellm/beta/litellm_basic_guardrail_api", json=body).raise_for_status()
    assert collector.children(caller)[0].attributes["runguard.outcome"] == "allowed"


def test_the_python_client_passes_on_the_current_span(app, collector):
    run = RunGuard(url=app.url, key=app.key, deadline=60).run("s")
    tracer = TracerProvider(shutdown_on_exit=False).get_tracer("agent")
    for check in (run.check, lambda: asyncio.run(run.acheck())):
        with tracer.start_as_current_span("step") as step:
            check()
        caller, ids = Caller(), step.get_span_context()
        caller.trace_id, caller.id = f"{ids.trace_id:032x}", f"{ids.span_id:016x}"
        assert collector.children(caller)[0].name == "POST /api/guard"

"""Set-up for an app that sends OpenTelemetry spans."""

import os
import subprocess
import sys

import pytest

from tests.dashboard.test_apps import SETUP, snippet, wirings
from tests.dashboard.test_setup import DAY, HOUR, codes, report, work
from tests.observing.exports import ROOMY, Agent, export, send

TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}
TRACED = """
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
attributes = {"gen_ai.tool.name": "search", "gen_ai.tool.call.arguments": "refunds"}
provider.get_tracer("shop").start_span("execute_tool search", attributes=attributes).end()
"""


@pytest.fixture
def app(server):
    return server.new_app(budget=ROOMY)


def test_the_variables_connect_a_real_exporter(app, admin):
    script = snippet(admin.open(SETUP), "OpenTelemetry") + '\n"$0" -c "$1"'
    environment = {"RUNGUARD_KEY": app.key, "PATH": os.environ["PATH"]}
    subprocess.run(["sh", "-c", script, sys.executable, TRACED], env=environment, check=True, timeout=120)
    assert report(app)["coverage"] == "watched"


def test_an_app_is_watched_until_it_asks_and_again_once_it_has_stopped_asking(server, app, admin):
    send(app, *Agent().loop(1))
    found, page = report(app), admin.open(SETUP)
    assert (found["ok"], found["coverage"]) == (False, "watched") and found["last_span_at"]
    assert "This app is watched, not guarded" in page.texts(".notice")[0] and not page.all(".good")
    assert (wirings(page)["Spiral"], wirings(page)["Budget"]) == ("Watching", "Watching")
    assert "Watched, not guarded" in admin.open("/apps").text

    app.guard(usage={"cost_usd": 1}, guard_types=["budget"]).raise_for_status()
    page = admin.open(SETUP)
    assert report(app)["coverage"] == "guarded" and page.all(".notice")[0]["class"] == "notice good"
    assert "An agent that sends only spans is watched" in page.texts(".notice")[1]
    assert (wirings(page)["Spiral"], wirings(page)["Budget"]) == ("Watching", "Running")

    server.clock.advance(DAY + HOUR)
    send(app, *Agent().loop(1))
    assert report(app)["coverage"] == "watched"


def test_spans_of_no_agent_are_a_finding_until_an_agent_sends_one(app):
    request = {"http.request.method": "GET"}
    send(app, Agent().span(request))
    assert (codes(app), report(app)["coverage"]) == (["no_agent_spans"], None)
    send(app, Agent().chat())
    send(app, Agent().span(request))
    assert codes(app) == []


@pytest.mark.parametrize(
    ("attributes", "switch"),
    [
        (TOOL, "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"),
        (
            {"openinference.span.kind": "TOOL", "input.value": "__REDACTED__"},
            "OPENINFERENCE_HIDE_INPUTS=false",
        ),
        ({"traceloop.span.kind": "tool"}, "TRACELOOP_TRACE_CONTENT=true"),
        ({"ai.operationId": "ai.toolCall"}, "recordInputs: true"),
    ],
)
def test_missing_arguments_name_their_switch(app, admin, attributes, switch):
    agent = Agent()
    send(app, agent.chat(), agent.span(attributes))
    page = admin.open(SETUP)
    assert codes(app) == ["no_tool_arguments"] and switch in page.texts(".finding")[0]
    assert wirings(page)["Spiral"] == "Input is faulty"


def test_missing_arguments_clear_once_they_are_recorded(server, app):
    agent = Agent()
    send(app, agent.chat(), agent.span(TOOL))
    server.clock.advance(60)
    send(app, *Agent().loop(1))
    assert report(app)["findings"][0]["clears_at"]
    server.clock.advance(HOUR)
    assert codes(app) == []


def test_a_tool_that_takes_no_arguments_is_no_finding_beside_one_that_does(app):
    agent = Agent()
    send(app, *agent.loop(1), agent.span(TOOL))
    assert codes(app) == []


def test_spans_without_token_counts_get_a_remedy_that_fits(app):
    send(app, Agent().tool())
    [finding] = report(app)["findings"]
    assert finding["code"] == "no_spend" and "token counts" in finding["detail"]


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        ({"content": b"\xff\xff", "headers": {"Content-Type": "application/x-protobuf"}}, "answered 400"),
        ({"content": b"spans", "headers": {"Content-Type": "text/plain"}}, "answered 415"),
        ({"json": export([Agent().tool(traceId="short")])}, "trace id"),
    ],
)
def test_a_rejected_export_is_mended_only_by_a_good_one(server, app, sent, cause):
    app.http.post("/v1/traces", **sent)
    server.clock.advance(60)
    work(app, usage={"cost_usd": 1})
    [finding] = report(app)["findings"]
    assert (finding["title"], finding["clears_at"]) == ("Rejected spans", None) and cause in finding["detail"]
    send(app, Agent().chat())
    assert report(app)["findings"][0]["clears_at"]


@pytest.mark.parametrize("path", ["/", "/v1/traces/v1/traces", "/v1/v1/traces"])
def test_an_export_to_a_wrong_path_is_told_the_right_one(app, path):
    app.http.post(
        path, json=export([Agent().chat()]), headers={"User-Agent": "OTel-OTLP-Exporter-Python/1.46"}
    )
    [finding] = report(app)["findings"]
    assert finding["code"] == "wrong_route" and "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT" in finding["detail"]

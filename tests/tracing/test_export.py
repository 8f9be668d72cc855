"""The standard variables, and collectors that fail."""

import asyncio
import subprocess
import sys

import pytest
from aiohttp import web
from opentelemetry import trace

from runguard.tracing import start_tracer
from runguard.tracing.spans import Span
from tests.support.backends import wait_until
from tests.support.forward_proxy import ForwardProxy
from tests.support.servers import DEAD_URL, environment
from tests.tracing.collector import Collector, TracedServer

ENDPOINT, HEADERS = "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_HEADERS"


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture
def start(monkeypatch):
    def start(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return start_tracer()

    return start


async def send(tracer, count=1):
    for _ in range(count):
        with Span(tracer, "test", {}):
            pass
    await tracer.close()


def test_every_worker_sends_its_last_spans_as_it_stops(collector, tmp_path):
    variables = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{collector.url}/own/path",
        ENDPOINT: DEAD_URL,
        HEADERS: "Authorization=Bearer%20token, x-team=a b",
        "OTEL_SERVICE_NAME": "guard-eu",
        "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=test",
        "OTEL_BSP_SCHEDULE_DELAY": "3600000",
    }
    with TracedServer(variables, "--workers", "2", data_dir=tmp_path) as server:
        app = server.new_app()
        app.http.headers["Connection"] = "close"
        ids = [app.guard(f"s{n}").json()["decision_id"] for n in range(20)]
        assert collector.requests == []
        assert server.stop() == 0
    assert sorted(span.attributes["runguard.decision_id"] for span in collector.spans) == sorted(ids)
    request, resource = collector.requests[0], collector.spans[0].resource
    assert request.path == "/own/path"
    assert (request.headers["authorization"], request.headers["x-team"]) == ("Bearer token", "a b")
    assert (resource["service.name"], resource["deployment.environment.name"]) == ("guard-eu", "test")


def test_a_collector_that_never_answers_holds_up_no_request_and_no_shutdown(tmp_path):
    with Collector(lambda request: asyncio.Event().wait()) as collector:
        variables = {ENDPOINT: collector.url, "OTEL_EXPORTER_OTLP_TIMEOUT": "3600"}
        variables |= {"OTEL_BSP_MAX_QUEUE_SIZE": "2", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "1"}
        with TracedServer(variables, data_dir=tmp_path) as server:
            app = server.new_app()
            app.guard()
            wait_until(lambda: collector.requests)
            assert all(app.guard(f"s{n}").is_success for n in range(30))
            assert server.stop() == 0
            assert 1 <= server.log.count("Queue full") <= 3


def test_spans_sent_to_runguard_itself_cause_no_span_and_no_charge(tmp_path, collector):
    with TracedServer(
        {ENDPOINT: collector.url, "OTEL_BSP_SCHEDULE_DELAY": "10"}, data_dir=tmp_path
    ) as server:
        app = server.new_app()
        app.guard(tool_name="search", usage={"model": "gpt-4o", "input_tokens": 1000})
        wait_until(lambda: collector.requests)
        protobuf = {"Content-Type": "application/x-protobuf"}
        app.http.post("/v1/traces", content=collector.requests[0].body, headers=protobuf).raise_for_status()
        assert [float(row["cost_usd"]) for row in app.admin.get("/api/usage").json()["rows"]] == [0.0025]
        server.stop()
    assert len(collector.spans) == 1


def test_without_an_endpoint_the_tracing_sdk_is_not_imported(tmp_path):
    """redis-py imports the metrics SDK wherever it finds it."""
    script = (
        "import sys; from runguard.server.run import _AppFactory; from runguard.settings import Settings;"
        "_AppFactory(Settings(), '')();"
        "print([m for m in sys.modules if m.startswith(('opentelemetry.sdk.trace', 'opentelemetry.exporter'))])"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=environment(data_dir=tmp_path)) == b"[]\n"
    )


@pytest.mark.parametrize(
    "variables", [{ENDPOINT: " "}, {"OTEL_SDK_DISABLED": "TRUE"}, {"OTEL_TRACES_EXPORTER": "none"}]
)
def test_it_can_be_turned_off(start, caplog, variables):
    assert start({ENDPOINT: DEAD_URL, "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"} | variables) is None
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        (ENDPOINT, "localhost:4318"),
        (ENDPOINT, "http://ann:hush/"),
        (HEADERS, "Authorization: Bearer hush"),
    ],
)
def test_a_wrong_variable_is_named_without_its_value(start, caplog, name, value):
    assert start({ENDPOINT: DEAD_URL, name: value}) is None
    (message,) = caplog.messages
    assert message.startswith(f"No spans are sent. {name}: ") and "hush" not in message


async def test_the_sampler_is_the_standard_one_and_nothing_is_global(start, collector):
    await send(start({ENDPOINT: collector.url, "OTEL_TRACES_SAMPLER": "always_off"}))
    assert collector.requests == []
    await send(start({"OTEL_TRACES_SAMPLER": "always_on"}))
    assert len(collector.spans) == 1
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


@pytest.mark.parametrize("problem", ["status 401", "ConnectionError", "the request could not be made"])
async def test_a_failing_collector_is_logged_once_and_without_secrets(start, collector, caplog, problem):
    collector.script = lambda request: web.Response(status=401, reason="hush")
    variables = {
        ENDPOINT: f"{DEAD_URL if problem == 'ConnectionError' else collector.url}/hush",
        HEADERS: "x-key=hush%0Ahush" if "made" in problem else "x-key=hush",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "0.5" if problem == "ConnectionError" else "60",
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "1",
    }
    await send(start(variables), 5)
    wait_until(lambda: caplog.messages)
    (message,) = caplog.messages
    assert f"({problem})" in message and "hush" not in caplog.text


@pytest.mark.parametrize("host", ["collector.example", "127.0.0.1"])
async def test_spans_take_the_forward_proxy_unless_they_stay_on_loopback(start, collector, host):
    with ForwardProxy() as proxy:
        await send(start({ENDPOINT: collector.url.replace("127.0.0.1", host), "HTTP_PROXY": proxy.url}))
        wait_until(lambda: collector.spans)
        assert len(proxy.asked) == (host != "127.0.0.1")

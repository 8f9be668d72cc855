"""Bodies, answers and errors, as the OTLP specification has them."""

import gzip
import json

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from tests.observing.exports import ROOMY, Agent, bill, export, send
from tests.support.state import take_store_away
from tests.support.upstream import Upstream

PROTOBUF, JSON = "application/x-protobuf", "application/json"


def post(app, body, media_type, path="/v1/traces", **headers):
    return app.http.post(path, content=body, headers={"Content-Type": media_type} | headers)


def message_of(answer, media_type, status):
    assert (answer.status_code, answer.headers["content-type"]) == (status, media_type)
    return answer.json()["message"] if media_type == JSON else Status.FromString(answer.content).message


def test_protobuf_is_answered_in_protobuf_and_spans_with_bad_ids_are_rejected(server):
    app, request = server.new_app(budget=ROOMY), ExportTraceServiceRequest()
    spans = request.resource_spans.add().scope_spans.add().spans
    span = spans.add(trace_id=b"t" * 16, span_id=b"s" * 8)
    span.attributes.add(key="gen_ai.request.model").value.string_value = "mine"
    span.attributes.add(key="gen_ai.usage.input_tokens").value.int_value = 3
    bearer = {"X-RunGuard-Key": "", "Authorization": f"Bearer {app.key}", "Content-Encoding": "gzip"}
    answer = post(app, gzip.compress(request.SerializeToString()), PROTOBUF, **bearer)
    assert (answer.status_code, answer.headers["content-type"], answer.content) == (200, PROTOBUF, b"")
    spans.add(trace_id=b"short", span_id=b"s" * 8)
    answer = post(app, request.SerializeToString(), PROTOBUF)
    assert ExportTraceServiceResponse.FromString(answer.content).partial_success.rejected_spans == 1
    assert bill(app) == 3


def test_json_tells_of_rejected_spans_and_takes_the_rest(server):
    app, agent = server.new_app(budget=ROOMY), Agent()
    body = json.dumps(export([agent.chat(), agent.chat() | {"traceId": "0" * 32}]))
    partial = post(app, body, f"{JSON}; charset=utf-8").json()["partialSuccess"]
    assert partial["rejectedSpans"] == "1" and "trace id" in partial["errorMessage"] and bill(app) == 1


@pytest.mark.parametrize(("body", "media_type"), [(b"", PROTOBUF), (b"{}", JSON)])
def test_an_empty_export_is_a_success(app, body, media_type):
    assert post(app, body, media_type).status_code == 200


@pytest.mark.parametrize("media_type", [PROTOBUF, JSON])
def test_errors_are_a_status_in_the_requests_type(app, media_type):
    assert "key" in message_of(post(app, b"", media_type, **{"X-RunGuard-Key": "no"}), media_type, 401)
    assert "OTLP" in message_of(post(app, b"\xff{", media_type), media_type, 400)
    huge = post(app, gzip.compress(bytes(21 << 20), 1), media_type, **{"Content-Encoding": "gzip"})
    assert "OTEL_BSP_MAX_EXPORT_BATCH_SIZE" in message_of(huge, media_type, 413)


def test_a_batch_with_too_many_values_is_too_large(app):
    request = ExportTraceServiceRequest()
    request.resource_spans.add().scope_spans.add().MergeFromString(b"\x12\x00" * 1000)
    assert "attributes" in message_of(post(app, request.SerializeToString() * 600, PROTOBUF), PROTOBUF, 413)
    assert "attributes" in message_of(post(app, json.dumps(export([{"a": 1}] * 340_000)), JSON), JSON, 413)


def test_another_content_type_is_refused(app):
    assert PROTOBUF in message_of(post(app, b"{}", "text/plain"), JSON, 415)


def test_a_batch_over_the_rate_or_without_a_store_may_be_retried(server, monkeypatch):
    app, span = server.new_app(budget=ROOMY, on_store_failure="deny"), Agent().chat()
    with monkeypatch.context() as patch:
        take_store_away(server, patch)
        answer = post(app, json.dumps(export([span])), JSON)
    assert message_of(answer, JSON, 503) and answer.headers["retry-after"]
    send(app, span)
    assert bill(app) == 1
    app.set_policy(max_requests_per_second=1)
    limited = next(answer for _ in range(200) if (answer := post(app, b"", PROTOBUF)).is_error)
    assert message_of(limited, PROTOBUF, 429) and limited.headers["retry-after"]


def test_no_signal_is_relayed_to_a_provider(app):
    with Upstream() as upstream:
        app.set_policy(openai_upstream=upstream.url)
        provider_key = {"Authorization": "Bearer sk-proj-0123456789"}
        for path in ("/v1/traces", "/v1/traces/", "/v1/metrics", "/v1/logs"):
            assert post(app, b"{}", JSON, path, **provider_key).json() == {}
        for path in (
            "/v1/v1/traces",
            "/v1/traces/v1/traces",
            "/v1//traces",
            "/v1/Traces",
            "/v1/traces/v1/logs",
        ):
            assert post(app, b"{}", JSON, path, **provider_key).status_code == 404, path
        assert upstream.requests == []

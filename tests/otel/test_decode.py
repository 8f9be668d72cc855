import base64
import copy

import pytest
from google.protobuf.json_format import ParseDict
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from runguard.otel import names
from runguard.otel.decode import ExportError, Span, from_json, from_protobuf, is_export
from runguard.otel.spans import read_span
from runguard.otel.traces import Trace

TRACE, SPAN = "5b8efff798038103d269b633813fc60c", "eee19b7ec3c1b174"
VALUES = {
    "text": ({"stringValue": "é"}, "é"),
    "count": ({"intValue": "7"}, 7),
    "share": ({"doubleValue": 0.5}, 0.5),
    "flag": ({"boolValue": False}, False),
    "bytes": ({"bytesValue": "AAE="}, "AAE="),
    "list": ({"arrayValue": {"values": [{"intValue": 1}, {}]}}, [1, None]),
    "object": ({"kvlistValue": {"values": [{"key": "a", "value": {"intValue": 1}}]}}, {"a": 1}),
}
EXPECTED = Span(
    TRACE, SPAN, "", "chat", 1.5, 2.0, {key: pair[1] for key, pair in VALUES.items()}, {}, "sdk", "boom"
)


def as_base64(text):
    return base64.b64encode(bytes.fromhex(text)).decode()


def export(spell=str, **fields):
    span = {
        "traceId": spell(TRACE),
        "spanId": spell(SPAN),
        "name": "chat",
        "startTimeUnixNano": "1500000000",
        "endTimeUnixNano": 2_000_000_000,
        "attributes": [{"key": key, "value": pair[0]} for key, pair in VALUES.items()],
        "status": {"code": 2},
        "events": [{"attributes": [{"key": "exception.message", "value": {"stringValue": "boom"}}]}],
    }
    return {"resourceSpans": [{"scopeSpans": [{"scope": {"name": "sdk"}, "spans": [span | fields]}]}]}


def as_protobuf(document):
    return ParseDict(document, ExportTraceServiceRequest(), max_recursion_depth=999).SerializeToString()


def test_every_encoding_gives_the_same_span():
    assert from_protobuf(as_protobuf(export(as_base64))) == [EXPECTED]
    for spell in (str, str.upper, as_base64):
        assert from_json(export(spell, unknown=[1], parentSpanId="0" * 16)) == [EXPECTED]


def test_tempos_exports():
    spans = export(as_base64, status={"code": "STATUS_CODE_ERROR"})["resourceSpans"][0]["scopeSpans"][0][
        "spans"
    ]
    old = {
        "batches": [
            {"instrumentationLibrarySpans": [{"instrumentationLibrary": {"name": "sdk"}, "spans": spans}]}
        ]
    }
    for document in (old, {"trace": export()}):
        assert is_export(document) and from_json(document) == [EXPECTED]
    assert not is_export({"messages": []}) and not is_export([])


@pytest.mark.parametrize("trace_id", ["", None, "abc", "0" * 32, "z" * 32, "é" * 32, TRACE * 2])
def test_a_bad_id_spoils_only_its_span(trace_id):
    assert not from_json(export(traceId=trace_id))[0].is_valid


@pytest.mark.parametrize(
    ("document", "problem"),
    [
        ([], "must be an object with a list named resourceSpans"),
        ({"resourceSpans": {}}, "resourceSpans must be a list"),
        (export(attributes={"a": 1}), "attributes must be a list"),
        (export(status=2), "status must be an object"),
        (export(name=5), "name must be a string"),
        (export(startTimeUnixNano="noon"), "startTimeUnixNano must be a 64-bit"),
        (export(endTimeUnixNano="9" * 400), "endTimeUnixNano must be a 64-bit"),
    ],
)
def test_an_error_names_its_field(document, problem):
    with pytest.raises(ExportError, match=problem):
        from_json(document)


@pytest.mark.parametrize("depth", [40, 60])
def test_nesting_is_bounded(depth):
    value = {"intValue": 1}
    for _ in range(depth):
        value = {"arrayValue": {"values": [value]}}
    document = export(as_base64, attributes=[{"key": "deep", "value": value}])
    with pytest.raises(ExportError, match="nested"):
        from_json(copy.deepcopy(document))
    with pytest.raises(ExportError, match="nested"):
        from_protobuf(as_protobuf(document))


def test_bytes_that_are_no_protobuf():
    with pytest.raises(ExportError, match="not an ExportTraceServiceRequest"):
        from_protobuf(b'{"resourceSpans": []}')


KEYS = [key for row in vars(names).values() if type(row) is tuple for key in row]
FIELDS = [
    "role",
    "parts",
    "content",
    "contents",
    "type",
    "text",
    "data",
    "tool_call_id",
    "input_str",
    "kwargs",
    "id",
]
ANYTHING = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats()
    | st.sampled_from(["user", "tool", "{", "", "\0"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS), inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(["chat", "execute_tool"]), ANYTHING, st.lists(st.sampled_from(KEYS), min_size=20))
def test_an_attribute_of_any_type_loses_no_call(operation, value, keys):
    known = {"gen_ai.operation.name": operation, "gen_ai.usage.output_tokens": 5}
    read = read_span(Span(TRACE, SPAN, SPAN, "x", 0, 1, dict.fromkeys(keys, value) | known))
    step = Trace().add([read])[0].step
    assert step.calls or step.usage.output_tokens >= 5

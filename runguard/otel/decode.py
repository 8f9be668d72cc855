"""An OTLP export, in protobuf or JSON, as plain spans."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from google.protobuf.message import DecodeError
from msgspec import Struct
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

MAX_NESTING = 32  # of one attribute's value. Protobuf's own limit comes to about the same

_TRACE_ID_BYTES, _SPAN_ID_BYTES = 16, 8
_STATUS_ERROR = 2
_HEX = re.compile(r"[0-9a-fA-F]+")
_RESOURCE_LISTS = ("resourceSpans", "batches")
_TOO_DEEP = f"an attribute is nested more than {MAX_NESTING} levels deep"


class ExportError(ValueError):
    """The body is not an OTLP export of spans."""


class Span(Struct, frozen=True):
    """Ids are in lower-case hex, and empty if they are missing or invalid. Times are Unix seconds."""

    trace_id: str
    span_id: str
    parent_id: str
    name: str
    start: float
    end: float
    attributes: Mapping[str, Any]
    resource: Mapping[str, Any] = {}
    scope: str = ""  # the instrumentation that made it
    error: str | None = None  # None unless its status is an error. It may be empty

    @property
    def is_valid(self) -> bool:
        return bool(self.trace_id and self.span_id)


def from_protobuf(body: bytes) -> list[Span]:
    try:
        export = ExportTraceServiceRequest.FromString(body)
    except DecodeError:
        raise ExportError(
            "it is not an ExportTraceServiceRequest in protobuf, or it is nested too deeply"
        ) from None
    spans = []
    for group in export.resource_spans:
        resource = _attributes(group.resource.attributes)
        for scoped in group.scope_spans:
            scope = scoped.scope.name
            for span in scoped.spans:
                error = None
                if span.status.code == _STATUS_ERROR:
                    events = (_attributes(event.attributes) for event in span.events)
                    error = span.status.message or _exception_in(events)
                spans.append(
                    Span(
                        _id(span.trace_id, _TRACE_ID_BYTES),
                        _id(span.span_id, _SPAN_ID_BYTES),
                        _id(span.parent_span_id, _SPAN_ID_BYTES),
                        span.name,
                        span.start_time_unix_nano / 1e9,
                        span.end_time_unix_nano / 1e9,
                        _attributes(span.attributes),
                        resource,
                        scope,
                        error,
                    )
                )
    return spans


def is_export(document: Any) -> bool:
    """Whether parsed JSON is meant as an export: OTLP's own, or what either version of Tempo's API gives."""
    return type(document) is dict and any(name in _unwrapped(document) for name in _RESOURCE_LISTS)


def from_json(document: Any) -> list[Span]:
    """Protobuf's own JSON parser is of no use here: it reads a hex id as base64."""
    if type(document) is not dict:
        raise ExportError("it must be an object with a list named resourceSpans")
    spans = []
    for group in _objects(_unwrapped(document), *_RESOURCE_LISTS):
        resource = _json_attributes(_object(group, "resource"))
        for scoped in _objects(group, "scopeSpans", "instrumentationLibrarySpans"):
            scope = _text(_object(scoped, "scope") or _object(scoped, "instrumentationLibrary"), "name")
            spans += [_json_span(span, resource, scope) for span in _objects(scoped, "spans")]
    return spans


def _id(raw: bytes, size: int) -> str:
    return raw.hex() if len(raw) == size and any(raw) else ""


def _exception_in(events: Iterable[Mapping[str, Any]]) -> str:
    messages = (event.get("exception.message") for event in events)
    return next((message for message in messages if type(message) is str), "")


def _attributes(pairs: Iterable[KeyValue], depth: int = 0) -> dict[str, Any]:
    return {pair.key: _value(pair.value, depth) for pair in pairs}


def _value(value: AnyValue, depth: int) -> Any:
    if depth > MAX_NESTING:
        raise ExportError(_TOO_DEEP)
    match value.WhichOneof("value"):
        case "string_value" | "int_value" | "double_value" | "bool_value" as field:
            return getattr(value, field)
        case "array_value":
            return [_value(item, depth + 1) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values, depth + 1)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()  # as JSON carries them
    return None


def _unwrapped(document: dict[str, Any]) -> dict[str, Any]:
    return inner if type(inner := document.get("trace")) is dict else document


def _json_span(span: dict[str, Any], resource: dict[str, Any], scope: str) -> Span:
    status, error = _object(span, "status"), None
    if status.get("code") in (_STATUS_ERROR, "STATUS_CODE_ERROR"):
        error = _text(status, "message") or _exception_in(map(_json_attributes, _objects(span, "events")))
    return Span(
        _json_id(_text(span, "traceId"), _TRACE_ID_BYTES),
        _json_id(_text(span, "spanId"), _SPAN_ID_BYTES),
        _json_id(_text(span, "parentSpanId"), _SPAN_ID_BYTES),
        _text(span, "name"),
        _integer(span, "startTimeUnixNano") / 1e9,
        _integer(span, "endTimeUnixNano") / 1e9,
        _json_attributes(span),
        resource,
        scope,
        error,
    )


def _json_id(text: str, size: int) -> str:
    """The base64 of an id always ends in `=`, so it is never taken for hex."""
    try:
        raw = bytes.fromhex(text) if _HEX.fullmatch(text) else base64.b64decode(text, validate=True)
    except ValueError:
        return ""
    return _id(raw, size)


def _json_attributes(owner: dict[str, Any], field: str = "attributes", depth: int = 0) -> dict[str, Any]:
    return {_text(pair, "key"): _json_value(_object(pair, "value"), depth) for pair in _objects(owner, field)}


def _json_value(value: dict[str, Any], depth: int) -> Any:
    if depth > MAX_NESTING:
        raise ExportError(_TOO_DEEP)
    for field, held in value.items():
        if held is None:
            continue
        match field:
            case "stringValue" | "bytesValue":
                return _text(value, field)
            case "intValue":
                return _integer(value, field)
            case "doubleValue" | "boolValue" if type(held) not in (dict, list):
                return held
            case "arrayValue":
                return [_json_value(item, depth + 1) for item in _objects(_object(value, field), "values")]
            case "kvlistValue":
                return _json_attributes(_object(value, field), "values", depth + 1)
    return None


def _objects(owner: dict[str, Any], *fields: str) -> Iterator[dict[str, Any]]:
    for field in fields:
        if (items := owner.get(field)) is None:
            continue
        if type(items) is not list or any(type(item) is not dict for item in items):
            raise ExportError(f"{field} must be a list of objects")
        yield from items


def _object(owner: dict[str, Any], field: str) -> dict[str, Any]:
    if type(value := owner.get(field)) is dict:
        return value
    if value is None:
        return {}
    raise ExportError(f"{field} must be an object")


def _text(owner: dict[str, Any], field: str) -> str:
    if type(value := owner.get(field)) is str:
        return value
    if value is None:
        return ""
    raise ExportError(f"{field} must be a string")


def _integer(owner: dict[str, Any], field: str) -> int:
    try:
        if abs(number := int(owner.get(field) or 0)) < 1 << 64:
            return number
    except (ValueError, TypeError, OverflowError):
        pass
    raise ExportError(f"{field} must be a 64-bit whole number, or a string that holds one")

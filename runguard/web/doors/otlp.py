"""OpenTelemetry's spans, over OTLP/HTTP. They tell of what has happened, so nothing is refused here."""

from collections import defaultdict
from collections.abc import Sequence

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)
from starlette.responses import Response

from runguard.accounts.key_cache import App
from runguard.common.bodies.large_bodies import allowance
from runguard.common.bodies.lenient_json import JsonError, TooManyValuesError, parse_json
from runguard.common.bodies.off_loop import off_loop_if_large
from runguard.observing.observation import observe
from runguard.observing.traces import Excerpt, is_work, portions
from runguard.observing.wiring import note_export
from runguard.otel import decode, size
from runguard.otel.spans import AgentSpan, read_span
from runguard.web import customer_ids
from runguard.web.door import Door
from runguard.web.endpoint import Endpoint
from runguard.web.errors import ApiError, json_response
from runguard.web.headers import CUSTOMER_HEADER, FLOW_HEADER

_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_BAD_IDS = (
    "A span needs a trace id of 16 bytes and a span id of 8, in JSON as hex, and neither may be all zeros."
)
_SMALLER_BATCHES = "Lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE"
# google.rpc.Code, by HTTP status. Any other is INVALID_ARGUMENT.
_RPC_CODES = {401: 16, 403: 7, 404: 12, 413: 8, 429: 8, 500: 13, 503: 14}


class OtlpDoor(Door):
    max_body_bytes = 20 << 20

    @property
    def _media_type(self) -> str:
        named = self.header(b"content-type").partition(";")[0].strip().lower()
        return _PROTOBUF if named == "application/protobuf" else named

    async def answer(self) -> Response:
        self.check_rate(is_stopped=False)  # an exporter would do nothing about a stop
        if (media_type := self._media_type) not in (_PROTOBUF, _JSON):
            detail = (
                f"Content-Type: send {_PROTOBUF} or {_JSON}. RunGuard takes OTLP over HTTP, and not gRPC."
            )
            raise ApiError(415, "unsupported_media_type", detail)
        customer_id, flow = self.id_header(CUSTOMER_HEADER), self.id_header(FLOW_HEADER)
        spans = await off_loop_if_large(_read, await self.read_body(), media_type)
        services = self.services
        valid = [span for span in spans if span.trace_id and span.span_id]
        note_export(services.setup_status, self.app.uid, valid)
        for portion in await off_loop_if_large(_portions, valid, customer_id, flow):
            await observe(
                services.guard, services.customer_caps, services.setup_status, self.app, self.key_id, portion
            )
        if rejected := len(spans) - len(valid):
            services.setup_status.rejected(self.app.uid, "/v1/traces", 200, "invalid_span", _BAD_IDS)
        if media_type == _JSON:
            partial = {"rejectedSpans": str(rejected), "errorMessage": _BAD_IDS}
            return json_response({"partialSuccess": partial} if rejected else {})
        answer = ExportTraceServiceResponse()
        if rejected:
            answer.partial_success.rejected_spans, answer.partial_success.error_message = rejected, _BAD_IDS
        return Response(answer.SerializeToString(), media_type=_PROTOBUF)

    def explain(self, error: Exception) -> Exception:
        if isinstance(error, ApiError) and error.status == 413:
            detail = (
                f"The batch is larger than {self.max_body_bytes >> 20} MiB without compression. "
                f"{_SMALLER_BATCHES}, or set OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT."
            )
            return ApiError(413, error.code, detail, error.headers)
        if isinstance(error, TooManyValuesError):
            return ApiError(
                413, "body_too_large", f"The batch has too many spans and attributes. {_SMALLER_BATCHES}."
            )
        if isinstance(error, JsonError | decode.ExportError):
            return ApiError(400, "invalid_export", f"The body cannot be read as OTLP spans: {error}.")
        return error

    async def refuse(self, failure: ApiError, app: App | None) -> Response:
        """With a google.rpc.Status. A batch counts once, so a retry is always safe."""
        code = _RPC_CODES.get(failure.status, 3)
        if self._media_type != _PROTOBUF:
            return json_response({"code": code, "message": failure.detail}, failure.status, failure.headers)
        return Response(_status(code, failure.detail), failure.status, failure.headers, _PROTOBUF)


class OtherSignals(OtlpDoor):
    """An exporter that is given one endpoint sends its metrics and logs there too. They are dropped."""

    async def answer(self) -> Response:
        await self.read_body()
        return Response(media_type=_PROTOBUF) if self._media_type == _PROTOBUF else json_response({})


def _read(body: bytes, media_type: str) -> list[AgentSpan]:
    is_json = media_type == _JSON
    if not is_json and size.is_too_large(body):
        raise TooManyValuesError
    spans = decode.from_json(parse_json(body, allowance())) if is_json else decode.from_protobuf(body)
    return [read_span(span) for span in spans]


def _portions(spans: Sequence[AgentSpan], customer_id: str | None, flow: str | None) -> list[list[Excerpt]]:
    by_trace: defaultdict[str, list[AgentSpan]] = defaultdict(list)
    for span in spans:
        by_trace[span.trace_id].append(span)
    excerpts = []
    for trace_id, own in by_trace.items():
        if any(span.kind != "other" or span.conversation_id or span.customer_id for span in own):
            own.sort(key=lambda span: (is_work(span), span.start, -span.end))  # the outermost names first
            excerpts.append(
                Excerpt(
                    trace_id,
                    own,
                    customer_ids.borrowed_id(*(span.conversation_id for span in own)),
                    customer_ids.borrowed_id(customer_id, *(span.customer_id for span in own)),
                    customer_ids.borrowed_id(flow, *(span.flow for span in own)),
                )
            )
    return [*portions(sorted(excerpts, key=lambda excerpt: excerpt.spans[0].start))]


def _status(code: int, message: str) -> bytes:
    """A google.rpc.Status has the fields of this message, which saves a dependency."""
    return bytes(ExportTracePartialSuccess(rejected_spans=code, error_message=message).SerializeToString())


_ANY = {"type": "object"}
_STATUS = _ANY | {"properties": {"code": {"type": "integer"}, "message": {"type": "string"}}}
_ERRORS = dict.fromkeys((400, 401, 403, 413, 415, 429, 503), _STATUS)

ENDPOINTS = [
    Endpoint(
        "POST",
        "/v1/traces",
        OtlpDoor,
        "Observe an agent's OpenTelemetry spans, as OTLP in protobuf or JSON",
        body=_ANY,
        response=_ANY,
        other_responses=_ERRORS,
        headers={
            CUSTOMER_HEADER: "Whom the work is for. It comes before what the spans say.",
            FLOW_HEADER: "The name of the workflow that the runs belong to.",
        },
        media_types=(_JSON, _PROTOBUF),
    ),
    *(
        Endpoint(
            "POST",
            f"/v1/{signal}",
            OtherSignals,
            f"Drop OTLP {signal}",
            body=_ANY,
            response=_ANY,
            other_responses=_ERRORS,
        )
        for signal in ("metrics", "logs")
    ),
]

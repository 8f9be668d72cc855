"""OTLP exports, as a web service whose agents follow the GenAI conventions and record content would send them."""

import itertools
import json
import random
import time
from collections.abc import Iterator
from decimal import Decimal
from functools import cache
from typing import Any

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from benchmarks.speed import agent
from benchmarks.speed.text import prose
from benchmarks.speed.traffic import http_request

BATCH = 512  # the SDKs' default
ENCODINGS = {"protobuf": "application/x-protobuf", "json": "application/json"}

_RUNS = 256
_TOOL_CALLS = 7  # which makes 32 spans a run
_RUNS_A_SECOND = 2
_MODEL, _INPUT_USD, _OUTPUT_USD = "gpt-4o-mini", Decimal("0.15e-6"), Decimal("0.6e-6")
# Stands for the first half of every trace id, and a part of other ids. Each lap fills in its own.
_LAP = "@@@@@@@@"


class Exporter:
    """Sends prepared batches in laps, and adds up what the provider would bill for them."""

    def __init__(self, key: str, encoding: str) -> None:
        self.usd = Decimal(0)
        self._requests = self._laps({"X-RunGuard-Key": key, "Content-Type": ENCODINGS[encoding]}, encoding)

    def __call__(self) -> bytes:
        return next(self._requests)

    def _laps(self, headers: dict[str, str], encoding: str) -> Iterator[bytes]:
        while True:
            old, new = _LAP.encode(), b"%08x" % random.getrandbits(32)
            for body, usd in batches(encoding):
                self.usd += usd
                if encoding == "json":
                    body = body.replace(old.hex().encode(), new.hex().encode())
                yield http_request("/v1/traces", headers, body.replace(old, new))


@cache
def batches(encoding: str) -> list[tuple[bytes, Decimal]]:
    """With what each costs. Spans go in the order in which they end, so most runs are split over batches."""
    began = time.time() - 2 * _RUNS / _RUNS_A_SECOND
    runs = (_Run(seed, began + seed / _RUNS_A_SECOND).spans() for seed in range(_RUNS))
    spans = sorted(itertools.chain.from_iterable(runs), key=lambda each: each[0].end_time_unix_nano)
    cut = (spans[at : at + BATCH] for at in range(0, len(spans), BATCH))
    return [
        (_encode([span for span, _ in batch], encoding), sum((usd for _, usd in batch), Decimal(0)))
        for batch in cut
    ]


class _Run:
    def __init__(self, seed: int, now: float) -> None:
        self._rng = random.Random(seed)
        self._now = now
        self._trace_id = _LAP.encode() + self._rng.randbytes(8)
        self._conversation = {"gen_ai.conversation.id": f"chat-{_LAP}-{seed}"}

    def spans(self) -> Iterator[tuple[Span, Decimal]]:
        rng = self._rng
        served = self._begin("POST /chat", None)
        invoked = self._begin("invoke_agent support", served)
        history = [_message("user", type="text", content=f"Ticket {_LAP}: {prose(rng, 200)}")]
        for tool, args, result in itertools.islice(agent.steps(rng), _TOOL_CALLS):
            call_id, output = f"call_{rng.getrandbits(64):x}", json.dumps(result.get("output", ""))
            answer = _message("assistant", type="tool_call", id=call_id, name=tool, arguments=args)
            yield from self._model_call(invoked, history, answer)
            executed = self._begin(f"execute_tool {tool}", invoked)
            yield self._request(executed, "GET", "shop.internal", 0.1), Decimal(0)
            if error := result.get("error"):
                executed.status.code, executed.status.message = Status.STATUS_CODE_ERROR, str(error)
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": tool,
                "gen_ai.tool.call.id": call_id,
                "gen_ai.tool.call.arguments": json.dumps(args),
                "gen_ai.tool.call.result": output,
            }
            yield self._end(executed, attributes), Decimal(0)
            history += answer, _message("tool", type="tool_call_response", id=call_id, response=output)
        yield from self._model_call(
            invoked, history, _message("assistant", type="text", content=prose(rng, 400))
        )
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "support"}
        yield self._end(invoked, attributes | self._conversation), Decimal(0)
        yield self._end(served, _http("POST", "support.internal")), Decimal(0)

    def _model_call(self, parent: Span, history: list[Any], answer: Any) -> Iterator[tuple[Span, Decimal]]:
        span, messages = self._begin(f"chat {_MODEL}", parent), json.dumps(history)
        yield self._request(span, "POST", "api.openai.com", self._rng.uniform(0.5, 3)), Decimal(0)
        read, wrote = 1500 + len(messages) // 4, self._rng.randint(20, 400)
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": _MODEL,
            "gen_ai.response.model": f"{_MODEL}-2024-07-18",
            "gen_ai.response.id": f"chatcmpl-{_LAP}{span.span_id.hex()}",
            "gen_ai.usage.input_tokens": read,
            "gen_ai.usage.output_tokens": wrote,
            "gen_ai.input.messages": messages,
            "gen_ai.output.messages": json.dumps([answer]),
            "server.address": "api.openai.com",
        }
        yield self._end(span, attributes | self._conversation), read * _INPUT_USD + wrote * _OUTPUT_USD

    def _request(self, parent: Span, method: str, host: str, seconds: float) -> Span:
        span = self._begin(method, parent)
        self._now += seconds
        return self._end(span, _http(method, host))

    def _begin(self, name: str, parent: Span | None) -> Span:
        self._now += 0.001
        return Span(
            trace_id=self._trace_id,
            span_id=self._rng.randbytes(8),
            parent_span_id=parent.span_id if parent else b"",
            name=name,
            start_time_unix_nano=int(self._now * 1e9),
        )

    def _end(self, span: Span, attributes: dict[str, Any]) -> Span:
        self._now += 0.001
        span.end_time_unix_nano = int(self._now * 1e9)
        for key, value in attributes.items():
            typed = AnyValue(int_value=value) if isinstance(value, int) else AnyValue(string_value=value)
            span.attributes.append(KeyValue(key=key, value=typed))
        return span


def _message(role: str, **part: Any) -> dict[str, Any]:
    return {"role": role, "parts": [part]}


def _http(method: str, host: str) -> dict[str, Any]:
    return {
        "http.request.method": method,
        "http.response.status_code": 200,
        "url.full": f"https://{host}/v1/resource",
        "server.address": host,
        "server.port": 443,
        "network.protocol.version": "1.1",
    }


def _encode(spans: list[Span], encoding: str) -> bytes:
    export = ExportTraceServiceRequest()
    group = export.resource_spans.add()
    group.resource.attributes.add(key="service.name", value=AnyValue(string_value="support"))
    group.scope_spans.add(scope={"name": "support"}, spans=spans)
    if encoding == "protobuf":
        return export.SerializeToString()
    document = MessageToDict(export, use_integers_for_enums=True)
    for written, span in zip(document["resourceSpans"][0]["scopeSpans"][0]["spans"], spans, strict=True):
        # OTLP's JSON has hex where protobuf's has base64.
        written |= {
            "traceId": span.trace_id.hex(),
            "spanId": span.span_id.hex(),
            "parentSpanId": span.parent_span_id.hex(),
        }
    return json.dumps(document, separators=(",", ":")).encode()

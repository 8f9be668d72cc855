"""Hands spans to the OpenTelemetry SDK, which samples them, and sends them in batches from a thread."""

import asyncio
import logging
import math
import os
import threading
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import requests
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.re import parse_env_headers
from requests.adapters import HTTPAdapter

from runguard import __version__
from runguard.common.proxies import Proxies
from runguard.tracing.spans import Span

_FLUSH_SECONDS = 3
_SECONDS_BETWEEN_WARNINGS = 60
# These quote the collector's URL, its headers and a caller's tracestate, at every attempt or request.
_SILENCED = (OTLPSpanExporter.__module__, "opentelemetry.util.re", "opentelemetry.trace.span")

log = logging.getLogger("runguard.tracing")


class SdkTracer:
    def __init__(self, url: str, headers: tuple[str, str], certificate: str) -> None:
        """`headers` is a variable's name and value. Raises ValueError."""
        for name in _SILENCED:
            logging.getLogger(name).disabled = True
        _check_headers(*headers)
        processor = BatchSpanProcessor(_Exporter(url, certificate))
        self._provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
        self._provider.add_span_processor(processor)
        self._tracer = self._provider.get_tracer("runguard", __version__)
        self._propagator = TraceContextTextMapPropagator()

    def send(self, span: Span) -> None:
        carrier = {"traceparent": span.traceparent, "tracestate": span.tracestate}
        parent = self._propagator.extract(carrier, Context())
        started = self._tracer.start_span(
            span.name, parent, SpanKind.SERVER, span.attributes, start_time=span.started_ns
        )
        if "error.type" in span.attributes:
            started.set_status(StatusCode.ERROR)
        started.end(span.ended_ns)

    async def close(self) -> None:
        await asyncio.sleep(0)  # for the spans that have just ended
        # The SDK would wait 30 s for a silent collector.
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        await asyncio.to_thread(flushing.join, _FLUSH_SECONDS)


class _Exporter(OTLPSpanExporter):
    def __init__(self, url: str, certificate: str) -> None:
        self._route = _Route(url)
        self._warned_at = -math.inf
        self._lost = 0
        session = requests.Session()
        session.trust_env = False  # RunGuard's own rules choose the proxy, and .netrc is not read
        session.mount("http://", self._route)
        session.mount("https://", self._route)
        super().__init__(url, certificate or os.environ.get("SSL_CERT_FILE"), session=session)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self._route.problem = "the request could not be made"
        result = super().export(spans)
        if result is SpanExportResult.FAILURE:
            self._lost += len(spans)
            if time.monotonic() - self._warned_at >= _SECONDS_BETWEEN_WARNINGS:
                log.warning(
                    "Spans did not reach the collector (%s). Check the OTEL_EXPORTER_OTLP_ variables.",
                    self._route.problem,
                    extra={"lost": self._lost},
                )
                self._warned_at, self._lost = time.monotonic(), 0
        return result


class _Route(HTTPAdapter):
    """The way to the collector. It keeps the latest attempt's outcome, in words that hold no secret."""

    problem = ""

    def __init__(self, url: str) -> None:
        super().__init__()
        parts = urlsplit(url)
        self._proxy = Proxies().to(parts.scheme, parts.hostname or "", parts.port)

    def proxy_headers(self, proxy: str) -> dict[str, str]:
        return dict(self._proxy.headers) if self._proxy else {}

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        options["proxies"] = {"all": self._proxy.url} if self._proxy else {}
        try:
            response = super().send(request, *args, **options)
        except Exception as error:
            self.problem = type(error).__name__
            raise
        self.problem = f"status {response.status_code}"
        return response


def _check_headers(variable: str, text: str) -> None:
    """The SDK would leave out a header that it cannot read."""
    if not all(parse_env_headers(entry, liberal=True) for entry in text.split(",") if entry.strip()):
        raise ValueError(
            f"{variable}: it must be like name=value,other=value. Write a comma in a value as %2C."
        )


def _resource() -> Resource:
    resource = Resource({SERVICE_VERSION: __version__}).merge(Resource.create())
    is_named = not str(resource.attributes[SERVICE_NAME]).startswith("unknown_service")
    return resource if is_named else resource.merge(Resource({SERVICE_NAME: "runguard"}))

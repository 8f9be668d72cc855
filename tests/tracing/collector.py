"""An OTLP collector on loopback, and servers that send to it."""

import os
import uuid
from types import SimpleNamespace
from unittest import mock

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.backends import wait_until
from tests.support.servers import ProcessServer
from tests.support.upstream import Upstream


class Collector(Upstream):
    def __init__(self, script=None):
        super().__init__(script or (lambda request: web.Response(content_type="application/x-protobuf")))

    @property
    def spans(self):
        return [
            SimpleNamespace(
                name=span.name,
                trace_id=span.trace_id.hex(),
                parent_id=span.parent_span_id.hex(),
                state=span.trace_state,
                is_error=span.status.code == span.status.STATUS_CODE_ERROR,
                ended_ns=span.end_time_unix_nano,
                attributes=_values(span.attributes),
                resource=_values(sent.resource.attributes),
            )
            for request in list(self.requests)
            for sent in ExportTraceServiceRequest.FromString(request.body).resource_spans
            for scope in sent.scope_spans
            for span in scope.spans
        ]

    def wait_for(self, count, is_wanted):
        wait_until(lambda: sum(map(is_wanted, self.spans)) >= count, what="the spans")
        spans = list(filter(is_wanted, self.spans))
        assert len(spans) == count
        return spans

    def children(self, caller, count=1):
        return self.wait_for(
            count, lambda span: (span.trace_id, span.parent_id) == (caller.trace_id, caller.id)
        )


class Caller:
    """An agent's span."""

    def __init__(self, flags="01"):
        self.trace_id, self.id = uuid.uuid4().hex, uuid.uuid4().hex[:16]
        self.headers = {"traceparent": f"00-{self.trace_id}-{self.id}-{flags}"}


class TracedServer(ProcessServer):
    def __init__(self, variables, *arguments, **settings):
        super().__init__(*arguments, **settings)
        self.variables = variables

    def start(self):
        with mock.patch.dict(os.environ, self.variables):
            super().start()


def _values(attributes):
    return {each.key: _value(each.value) for each in attributes}


def _value(value):
    kind = value.WhichOneof("value")
    return (
        [_value(item) for item in value.array_value.values] if kind == "array_value" else getattr(value, kind)
    )

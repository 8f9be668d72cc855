"""Gives each request at a door a span, which lasts until its answer has ended."""

import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from runguard.services import Services
from runguard.tracing.spans import CURRENT_SPAN, Span, Tracer
from runguard.web.door import ENDLESS, Door


def traced(kind: type[Door], path: str, services: Services, tracer: Tracer) -> ASGIApp:
    """In place of `kind.as_asgi`. `path` is the endpoint's, since a request's own may hold a secret."""
    route = path.replace(":path}", "}")

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        # These may be our own spans, whichever door they have been pointed at. Each batch would cause the next.
        if scope["path"].rstrip("/").endswith("/v1/traces"):
            return await kind(services, scope, receive, send).serve()
        method, status, is_complete = scope["method"], 0, False
        span = Span(tracer, f"{method} {route}", {"http.request.method": method, "http.route": route})

        async def watch(message: Message) -> None:
            nonlocal status, is_complete
            if message["type"] == "http.response.start":
                status = message["status"]
            else:
                is_complete = not message.get("more_body")
            await send(message)

        door = kind(services, scope, receive, watch)
        token = CURRENT_SPAN.set(span)
        with span:
            try:
                await door.serve()
            finally:
                CURRENT_SPAN.reset(token)
                _end(span, door, status, is_complete)

    return serve


def _end(span: Span, door: Door, status: int, is_complete: bool) -> None:
    # Without a key, anyone could fill the collector. A client that only listens makes no call.
    if not hasattr(door, "app") or door.scope.get("state", {}).get(ENDLESS):
        span.drop()
        return
    span.ended_ns = time.time_ns()
    header = door.header(b"traceparent")
    span.traceparent = door.traceparent or header
    if span.traceparent == header:
        span.tracestate = door.header(b"tracestate")
    attributes = span.attributes
    attributes["runguard.app_id"] = door.app.app_id
    if status:
        attributes["http.response.status_code"] = status
    if not is_complete:
        attributes["runguard.incomplete"] = True
    if door.failure is not None:  # which a hook may answer with 200
        span.ended_in_error(*door.failure)
    elif status >= 500:  # the provider's or the MCP server's
        attributes["error.type"] = str(status)

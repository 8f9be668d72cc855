"""Limits for the parts of a request that the application never sees: its headers, and a body left unread."""

import asyncio
from collections.abc import Callable
from itertools import chain
from types import SimpleNamespace
from typing import Any, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from runguard.common import metrics
from runguard.server.http10 import for_http10
from runguard.web.body import HAS_ARRIVED
from runguard.web.door import ENDLESS
from runguard.web.errors import ApiError

_READ_TIMEOUT_SECONDS = 5
_MAX_HEADER_BYTES = 64 << 10
_TOO_LARGE = ("headers_too_large", f"The headers are larger than {_MAX_HEADER_BYTES >> 10} KiB. Send less.")
_MAX_DISCARDED_BYTES = 64 << 20
_FRAMING_HEADERS = (b"content-length", b"transfer-encoding")


class LimitedConnection(HttpToolsProtocol):
    """Adds a time-out and a size limit for headers, which uvicorn lacks."""

    # The byte count and timer reset when the stage changes: (last request begun, last with complete headers).
    _stage: tuple[object, object] = (None, None)
    _stray_bytes = 0
    _timer: asyncio.TimerHandle | None = None
    _is_lingering = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._writer = _ResponseWriter(transport, self.linger)
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        self._stop_timer()
        self._writer.forget()

    def shutdown(self) -> None:
        """Close an MCP client's listening stream at once, or it would delay shutdown for the whole grace period."""
        if self.cycle is not None and self.cycle.scope.get("state", {}).get(ENDLESS):
            self.transport.close()
        else:
            super().shutdown()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._writer.begin(cycle)
        if cycle.scope["http_version"] == "1.0":
            app = for_http10(cycle, app, self.transport)
        super()._start_asgi_task(cycle, app)

    def on_headers_complete(self) -> None:
        size = len(self.url) + sum(map(len, chain.from_iterable(self.headers))) + 4 * len(self.headers)
        if size <= _MAX_HEADER_BYTES:
            super().on_headers_complete()
            return
        # Refuse through an ASGI app, so that responses stay in order and any body is drained.
        app, self.app, self.url = self.app, _refuse_large_headers, b"/"
        try:
            super().on_headers_complete()
        finally:
            self.app = app

    def data_received(self, data: bytes) -> None:
        if not self._is_lingering:
            self._unset_keepalive_if_required()
            try:
                try:
                    self.parser.feed_data(data)
                except HttpParserUpgrade as upgrade:
                    self._decline_upgrade(data[upgrade.args[0] :])
            except HttpParserError:
                self.send_400_response("This is not a valid HTTP/1.1 request.")
                return
        cycle = self.cycle
        if cycle is None or cycle.more_body or cycle.response_complete or cycle.scope is not self.scope:
            self._watch(len(data))
        else:
            cycle.scope["state"][HAS_ARRIVED] = True

    def linger(self) -> None:
        """Close once the client has stopped sending. Closing sooner would reset it before it reads the answer."""
        if not (self.cycle.more_body and self.cycle.response_complete) or self.transport.is_closing():
            self.transport.close()
            return
        self._start_lingering()

    def _start_lingering(self) -> None:
        self._is_lingering = True
        self.transport.write_eof()
        self._watch(0)

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 by default. The parser then skips the body, so another one reads it."""
        own_parser = self.parser

        def finish() -> None:
            self.parser = own_parser
            self.on_message_complete()

        self.cycle.more_body = True
        self.cycle.message_event.clear()
        self.parser = HttpRequestParser(SimpleNamespace(on_body=self.on_body, on_message_complete=finish))
        framing = b"".join(b"%b: %b\r\n" % header for header in self.headers if header[0] in _FRAMING_HEADERS)
        self.parser.feed_data(b"POST / HTTP/1.1\r\n%b\r\n%b" % (framing, rest))

    def _watch(self, size: int) -> None:
        cycle = self.cycle
        if self._has_moved_on():
            self._stage, self._stray_bytes = (self.scope, cycle), 0
            self._stop_timer()
            if self._expects_headers():
                size = 0  # this packet may be mostly the end of the previous request
        if self._is_lingering:
            limit = _MAX_DISCARDED_BYTES
        elif self._expects_headers():
            limit = _MAX_HEADER_BYTES
        elif cycle.response_complete:
            limit = _MAX_DISCARDED_BYTES
            if any(name == b"transfer-encoding" for name, _ in self.headers):
                self.linger()  # the parser would keep its trailers
        else:  # the application reads the body within its own limits, but trailers are headers
            self._stray_bytes = 0 if cycle.body else self._stray_bytes + size
            if self._stray_bytes > _MAX_HEADER_BYTES:
                self._refuse_size()
            return
        self._stray_bytes += size
        if self._stray_bytes > limit:
            self._refuse_size()
        elif self._timer is None:
            self._timer = self.loop.call_later(_READ_TIMEOUT_SECONDS, self._expire)

    def _has_moved_on(self) -> bool:
        return self._stage[0] is not self.scope or self._stage[1] is not self.cycle

    def _expects_headers(self) -> bool:
        return self.cycle is None or self.cycle.scope is not self.scope

    def _expire(self) -> None:
        self._timer = None
        if self._has_moved_on():
            return
        if self.cycle is None or self.cycle.response_complete:
            self._refuse(
                "incomplete_headers", "The headers stopped arriving. Send them whole, without pauses."
            )
        else:  # an earlier request is still being answered
            self._watch(0)

    def _refuse_size(self) -> None:
        self._refuse(*_TOO_LARGE, is_still_sending=True)

    def _refuse(self, code: str, detail: str, is_still_sending: bool = False) -> None:
        is_free = not self._is_lingering and (self.cycle is None or self.cycle.response_complete)
        if is_free and self._expects_headers() and not self.transport.is_closing():
            metrics.REJECTED.labels(code).inc()
            body = bytes(ApiError(400, code, detail).response().body)
            self.transport.write(
                b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n"
                b"content-length: %d\r\n\r\n%b" % (len(body), body)
            )
            if is_still_sending:
                self._start_lingering()
                return
        self.transport.close()

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None


async def _refuse_large_headers(scope: Scope, receive: Receive, send: Send) -> None:
    error = ApiError(400, *_TOO_LARGE, {"Connection": "close"})
    metrics.REJECTED.labels(error.code).inc()
    await error.response()(scope, receive, send)


class _ResponseWriter:
    """The transport as a response sees it.

    ASGI sends a head and a body as two messages. Where a body of known length follows, the head waits for it,
    so that both leave in one packet.
    """

    __slots__ = ("_cycle", "_head", "_transport", "close", "is_closing")

    def __init__(self, transport: asyncio.Transport, close: Callable[[], None]) -> None:
        self._transport = transport
        self._cycle: RequestResponseCycle | None = None  # until its head is written
        self._head = b""
        self.is_closing = transport.is_closing
        self.close = close

    def begin(self, cycle: RequestResponseCycle) -> None:
        self._cycle = cycle
        cycle.transport = cast(asyncio.Transport, self)

    def write(self, data: bytes) -> None:
        cycle = self._cycle
        if cycle is not None and cycle.response_started:
            self._cycle = None
            if cycle.expected_content_length and cycle.scope["method"] != "HEAD":
                self._head = data
                return
        self._transport.write(self._head + data)
        self._head = b""

    def forget(self) -> None:
        """So that a closed connection is freed at once, and not by the garbage collector."""
        self._cycle, self.close = None, self._transport.close

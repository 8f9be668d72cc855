"""Answers to HTTP/1.0 clients, such as nginx by default. They know no chunks, so a stream ends by closing."""

import asyncio
import contextlib
import socket
import struct

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import RequestResponseCycle


def for_http10(cycle: RequestResponseCycle, app: ASGIApp, transport: asyncio.Transport) -> ASGIApp:
    """Uvicorn chunks whatever has no length. Here it is told the length of each piece as it comes."""
    cycle.waiting_for_100_continue = False

    async def unchunked(scope: Scope, receive: Receive, send: Send) -> None:
        is_stream = False

        async def send_unchunked(message: Message) -> None:
            nonlocal is_stream
            if message["type"] == "http.response.start":
                if is_stream := all(
                    name.lower() != b"content-length" for name, _ in message.get("headers", ())
                ):
                    cycle.chunked_encoding = False
            elif is_stream:
                cycle.expected_content_length = len(message.get("body", b""))
            await send(message)

        try:
            await app(scope, receive, send_unchunked)
        finally:
            if is_stream and not cycle.response_complete and not transport.is_closing():
                _reset_on_close(transport)

    return unchunked


def _reset_on_close(transport: asyncio.Transport) -> None:
    """Close with a TCP reset. After a normal close, a truncated export would look complete."""
    with contextlib.suppress(OSError):
        connection = transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

"""A client that may hang up at any moment."""

import json
import socket
from contextlib import contextmanager

import httpx

from tests.proxy.agents import body
from tests.support.upstream import ROUTES


def connected(app, format, headers=(), **more):
    return connected_to(app, ROUTES[format], body(format, **more), headers)


@contextmanager
def connected_to(app, path, asked, headers=()):
    """Sends a request, and gives a function that reads until some bytes have come."""
    content = json.dumps(asked)
    headers = {
        "X-RunGuard-Key": app.key,
        "X-Session-ID": "s",
        "Content-Length": len(content),
        **dict(headers),
    }
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection(("127.0.0.1", httpx.URL(app.url).port), timeout=60) as client:
        client.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n{content}".encode())

        def read_until(wanted):
            seen = b""
            while wanted not in seen:
                chunk = client.recv(65536)
                assert chunk, seen
                seen += chunk

        yield read_until

"""The limit on headers, and streams to HTTP/1.0 clients, on the real server's connections."""

import asyncio
import contextlib
import json
import socket
import threading

import pytest
import uvicorn

from runguard.server.connection import LimitedConnection
from tests.dashboard.visitor import Visitor
from tests.faults.support import another_app, connect, read_answer, request_head
from tests.proxy.agents import MODELS, PROVIDER_KEY, user
from tests.support.servers import ProcessServer
from tests.support.upstream import Say, Upstream

BODY = b'{"session_id": "s"}'


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture(scope="module")
def server(tmp_path_factory, upstream):
    settings = {"openai_upstream": f"{upstream.url}/v1", "allow_private_urls": True}
    with ProcessServer(data_dir=tmp_path_factory.mktemp("data"), **settings) as server:
        yield server


@pytest.fixture(scope="module")
def app(server):
    return another_app(server)


def send_in_pieces(connection, data, size):
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for start in range(0, len(data), size):
        connection.sendall(data[start : start + size])


@pytest.mark.parametrize("piece", [100, 1460, 40_000, 65_536, 1 << 20])
@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        (["X-Note: " + "a" * 60_000], (200, None)),
        (["X-Note: " + "a" * 70_000], (400, "headers_too_large")),
        (["X-Note: " + "a" * 700_000], (400, "headers_too_large")),
        (["X: y"] * 12_000, (400, "headers_too_large")),
    ],
    ids=["60 kB", "70 kB", "700 kB", "many"],
)
def test_headers_have_one_limit_however_they_arrive(server, app, headers, expected, piece):
    with connect(server) as connection:
        connection.sendall(request_head(app, f"Content-Length: {len(BODY)}") + BODY)
        assert read_answer(connection)[0] == 200
        send_in_pieces(connection, request_head(app, *headers, f"Content-Length: {len(BODY)}") + BODY, piece)
        status, answer = read_answer(connection)
        assert (status, answer.get("code")) == expected


def test_the_address_counts_as_a_header(server):
    with connect(server) as connection:
        connection.sendall(b"GET /healthz?%b HTTP/1.1\r\n\r\n" % (b"a" * 70_000))
        assert read_answer(connection)[1]["code"] == "headers_too_large"


def test_a_body_does_not_count_towards_the_next_headers(server, app):
    head = request_head(app, f"Content-Length: {len(BODY)}")
    with connect(server) as connection:
        connection.sendall(request_head(app, "Content-Length: 70000") + BODY.ljust(70_000) + head[:20])
        assert read_answer(connection)[0] == 200
        connection.sendall(head[20:] + BODY)
        assert read_answer(connection)[0] == 200


def ask_in_http10(server, line, headers, body=b"", once_begun=lambda: None):
    """The body, read until the server closes."""
    lines = [f"{line} HTTP/1.0", *headers, "Connection: keep-alive", f"Content-Length: {len(body)}", "", ""]
    with connect(server) as connection, connection.makefile("rb") as file:
        connection.sendall("\r\n".join(lines).encode() + body)
        status_line = file.readline()
        once_begun()
        head, _, body = (status_line + file.read()).partition(b"\r\n\r\n")
    assert head.split()[1] == b"200", body
    assert b"transfer-encoding" not in head and b"content-length" not in head and b"connection: close" in head
    return body


def test_a_model_streams_to_an_http10_client(server, app, upstream):
    # A stream that had arrived whole would be sent with its length, so this one waits for the client.
    gate = threading.Event()
    upstream.script = lambda _: Say(gate=gate)
    request = json.dumps({"model": MODELS["chat"], "messages": [user()], "stream": True}).encode()
    headers = [f"X-RunGuard-Key: {app.key}", f"Authorization: Bearer {PROVIDER_KEY}", "X-Session-ID: old"]
    events = ask_in_http10(server, "POST /v1/chat/completions", headers, request, gate.set).split(b"\n\n")
    assert events[-2:] == [b"data: [DONE]", b""]
    assert all(event.startswith(b"data: ") for event in events[:-1])


def test_an_export_reaches_an_http10_client_as_it_is(server, app):
    app.trip("exported")
    visitor = Visitor(server.url)
    with contextlib.closing(visitor.http):
        visitor.sign_in(app.admin_key)
        cookie = "; ".join(f"{name}={value}" for name, value in visitor.http.cookies.items())
        export = ask_in_http10(server, "GET /trips.csv", [f"Cookie: {cookie}"])
        assert b"exported" in export and export == visitor.http.get("/trips.csv").content


async def _broken_stream(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b"half", "more_body": True})
    raise RuntimeError("The database has gone.")


def test_a_broken_stream_does_not_look_whole_to_an_http10_client():
    async def ask():
        config = uvicorn.Config(_broken_stream, http=LimitedConnection, lifespan="off", log_config=None)
        server, listener = uvicorn.Server(config), socket.create_server(("127.0.0.1", 0))
        serving = asyncio.create_task(server.serve([listener]))
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        try:
            writer.write(b"GET / HTTP/1.0\r\n\r\n")
            await reader.read()
        finally:
            writer.close()
            server.should_exit = True
            await serving

    with pytest.raises(ConnectionResetError):
        asyncio.run(ask())
